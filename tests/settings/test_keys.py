"""Each key that a command accepts reaches it, and Python takes and refuses the same."""

from dataclasses import is_dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import yaml

from benchmarks.simulated.hourly import hourly
from benchmarks.simulated.questions import draw
from benchmarks.simulated.sites import simulate
from ood_icu import Cohort, UserError, leave_one_out, validate
from ood_icu.commands import COMMANDS, reference
from ood_icu.workflows.settings import Settings
from ood_icu.workflows.summaries import summarise

STAYS = draw(np.random.default_rng(0), np.array([500, 400, 300, 12]), uneven=True, planted=True)
#: For every key, a value that is not its default. Further overrides are those that it needs.
VALUES = {
    "accept": "[age] data=table",
    "algorithm": "irm",
    "bands": "{age:[70]} by=[age]",
    "by": "[sex]",
    "callbacks": "time_limit",
    "columns.label": "other",
    "columns.patient": "pair",
    "columns.score": "rival",
    "columns.site": "sex",
    "columns.time": "time",
    "competing": "[2] data=table",
    "data": "physionet2012",
    "encoding": "cp1252 data=table",
    "environment.by": "region",
    "environment.min_stays": "20",
    "event": "[dead] data=table",
    "experiment": "paper data=eicu",
    "holdout": "H1",
    "horizon": "30 data=table",
    "intervals.draws": "60 intervals.method=percentile",
    "intervals.method": "percentile",
    "loss": "weighted",
    "max_dropped": "0.9 data=table",
    "missing": "[-1] data=table",
    "model": "large",
    "monitor": "48 columns.time=time",
    "monitor_sites": "10000 monitor=48 columns.time=time columns.score=low",
    "non_event": "[alive] data=table",
    "optimizer": "adamw",
    "outcome": "sepsis",
    "paper": "true data=eicu",
    "patient_ids": "none data=table",
    "period": "year columns.time=time",
    "predictions": "other.csv",
    "privacy.min_stays": "20",
    "ranking.measure": "auprc",
    "ranking.threshold": "0.7",
    "reference": "[0]",
    "rivals": "[logistic]",
    "sampling": "resampled",
    "scale": "points",
    "scenario": "merged",
    "scheduler": "plateau",
    "seed": "3",
    "selection": "paper",
    "shard.count": "2 shard.index=0",
    "shard.index": "1 shard.count=3",
    "site_table": "sites.csv",
    "split.file": "split.yaml",
    "split.seed": "3",
    "split.test": "[H1]",
    "split.val": "[H2]",
    "study.algorithms": "[erm,irm]",
    "study.local_curve": "true",
    "study.models": "[large]",
    "study.paper_splits": "true",
    "study.rivals": "[logistic]",
    "study.samplings": "[resampled]",
    "study.scenarios": "[erm]",
    "study.seeds": "[5]",
    "study.transfer": "true",
    "task": "long_stay",
    "threshold": "0.3",
    "time_format": "%d/%m/%Y data=table",
    "time_unit": "minutes data=table",
    "tolerance.auroc": "0.2",
    "tolerance.max_auroc": "0.7",
    "tolerance.min_auroc": "0.9",
    "tolerance.odds": "3",
    "trainer.accelerator": "cpu",
    "trainer.gpu": "1",
    "trainer.gradient_clip_val": "1",
    "trainer.kernel": "torch",
    "trainer.max_epochs": "3",
    "trainer.patience": "2",
    "trainer.threads": "1",
    "trainer.width": "2",
    "trust": "[mine]",
    "tune": "{learning_rate:[0.1,0.2]}",
    "unmeasured": "[age]",
    "within": "area",
}
HOURLY = "predictions=hourly.csv columns.stay=stay columns.scored_at=hour threshold=0.15"
FOLLOWED = "columns.follow_up=age horizon=60"
#: How a table is written decides whether it can be read at all.
FOR_A_FILE = {
    "alarms.budget": f"20 {HOURLY}",
    "alarms.lead": f"3 {HOURLY}",
    "alarms.silence": f"2 {HOURLY}",
    "alarms.window": f"12 {HOURLY}",
    "columns.event_at": f"sooner {HOURLY}",
    "columns.scored_at": f"late {HOURLY}",
    "columns.stay": f"half {HOURLY}",
    "events": f"events.csv {HOURLY}",
    "columns.follow_up": f"pair {FOLLOWED}",
    "competing": f"[moved] {FOLLOWED} columns.label=state event=[gone] non_event=[home]",
    "horizon": f"55 {FOLLOWED}",
    "columns.weight": "age",
    "prevalence": "0.05",
    "encoding": "cp1252 predictions=latin.csv",
    "event": "[gone] non_event=[home] columns.label=state",
    "max_dropped": "0.9 columns.score=sparse",
    "patient_ids": "none",
    "missing": "[-999] columns.score=patchy",
    "non_event": "[home] event=[gone] columns.label=state",
    "time_format": "%Y_%j columns.time=day",
    "time_unit": f"days {HOURLY} alarms.window=48",
    "selection": "paper predictions=folds.csv",
    "summaries": "sent predictions=null",
}


def pairs(*commands):
    names = ((command, key) for command in commands for key in COMMANDS[command].entries())
    return [(c, key.replace("*", "gradient_clip_val")) for c, key in names if key != "run"]


def last_of_each(*arguments):
    return {each.partition("=")[0]: each for each in arguments}.values()


def overrides(key, values):
    value, *needed = values[key].split()
    return f"{'+' * value.startswith('{')}{key}={value}", needed


#: What each run gave. Many keys share the run that they are compared with.
GIVEN = {}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "key"), pairs("train", "loho", "study", "prepare", "predict"))
def test_a_key_reaches_the_function_that_its_command_calls(command, monkeypatch, name, key):
    calls = []

    def record(*arguments, **keywords):
        settings = [each for each in arguments if is_dataclass(each)] + [*arguments[4:]]
        calls.append((settings, keywords))

    def called(*arguments):
        if (line := (name, *last_of_each(*base, *needed, *arguments))) not in GIVEN:
            command(*line)
            GIVEN[line] = calls.pop()
        return GIVEN[line]

    monkeypatch.setattr(f"ood_icu.workflows.{name}.{name}", record)
    monkeypatch.setattr("ood_icu.cli.terminal.finish", lambda result: None)
    changed, needed = overrides(key, VALUES)
    base = ["run=.", "data=synthetic"] * (name == "predict")
    usual = {"shard.count": ["shard.count=1"], "shard.index": ["shard.index=0"]}.get(key, [])
    assert called(changed) != called(*usual)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    stays = STAYS.assign(stay_id=STAYS.index, mrn=STAYS.index // 2, other=STAYS["rival"] > 0.3)
    stays = stays.assign(
        area=stays["site"] % 2,
        state=np.select([stays["label"], stays.index % 7 == 0], ["gone", "moved"], "home"),
        day=stays["time"].dt.strftime("%Y_%j"),
        pair=stays.index // 3,
        low=stays["score"] / 4,
        patchy=stays["score"].mask(stays.index % 9 == 0, -999),
        sparse=stays["score"].where(stays.index % 3 == 0),
    )
    stays.to_csv(folder / "scores.csv", index=False)
    stays[:1000].to_csv(folder / "other.csv", index=False)
    stays.assign(site="Hôpital " + stays["sex"]).to_csv(folder / "latin.csv", encoding="cp1252")
    stays[["stay_id"]].assign(site=stays["sex"]).to_csv(folder / "sites.csv", index=False)
    folds = simulate(0, sizes=np.full(3, 300)).folds().eval("site = environment")
    folds.to_csv(folder / "folds.csv")
    summarise(stays[:1000], folder / "sent")
    rows = hourly(np.random.default_rng(0), np.array([120])).rename(columns={"onset": "event_at"})
    rows = rows.assign(half=rows["stay"] * 2 + rows["hour"] % 2, late=rows["hour"] + 2)
    rows.assign(sooner=rows["event_at"] - 2).to_csv(folder / "hourly.csv", index=False)
    rows[["stay", "event_at"]].dropna().drop_duplicates()[1:].to_csv(folder / "events.csv")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("name", "key"), pairs("audit", "summarise"))
def test_a_key_changes_what_is_found(command, monkeypatch, tables, name, key):
    monkeypatch.setattr("ood_icu.reporting.export.write_report", lambda *_, **__: None)
    monkeypatch.setattr("ood_icu.cli.terminal.finish", lambda result: None)
    monkeypatch.chdir(tables)

    def run(*line):
        try:
            done = command(*line)
        except AssertionError:  # it was refused
            return None
        if name == "summarise":
            return done.json("summary")["sites"], done.json("summary")["settings"]["outcome"]
        files = sorted(done.out.glob("*.csv"))
        return done.json("run")["outcome"], [path.read_text() for path in files]

    def found(*arguments):
        if (line := (name, *last_of_each("predictions=scores.csv", *arguments))) not in GIVEN:
            GIVEN[line] = run(*line)
        return GIVEN[line]

    changed, needed = overrides(key, VALUES | FOR_A_FILE)
    if key == "summaries":
        assert command(name, changed).json("run")["from_summaries"]
    else:
        assert found(*needed, changed) not in (None, found(*needed))


def test_the_reference_of_keys_is_the_trees():
    assert (
        (Path(__file__).parents[2] / "docs/reference/keys.md")
        .read_text("utf-8")
        .endswith(reference())
    )


@pytest.mark.parametrize(
    "line",
    [
        "tolerance.auroc=wide",
        "tolerance.odds=0.5",
        "privacy.min_stays=2.5",
        "ranking.measure=f1",
        "tolerance.auc=0.1",
        "period=week",
        "selection=paper",
        "accept=[age]",
        "environment=region",
        "thresold=0.2",
    ],
)
def test_python_and_the_command_refuse_in_the_same_words(command, line):
    STAYS.to_csv("scores.csv")
    name, _, value = line.partition("=")
    keys = reduce(lambda inner, part: {part: inner}, name.split(".")[::-1], yaml.safe_load(value))
    with pytest.raises(UserError) as refusal:
        validate(STAYS, **keys)
    assert (
        f"Error: {refusal.value}\n"
        in command("audit", "predictions=scores.csv", line, status=1).stderr
    )


def test_a_value_is_read_as_its_keys_type():
    found = validate(STAYS, tolerance={"auroc": "0.03"}, reference=None, by=None, bands=None)
    assert (found.facts["ranking"]["tolerance"]["auroc"], len(found.sites)) == (0.03, 4)
    assert validate(STAYS, reference=np.array([1, 0])).facts["ranking"]["reference"] == ["0", "1"]


def test_a_choice_with_changes_still_follows_the_keys_that_its_file_refers_to():
    settings = Settings(scheduler={"name": "cosine", "eta_min": 1e-5}, trainer={"max_epochs": 7})
    assert (settings.scheduler["T_max"], settings.scheduler["eta_min"]) == (7, 1e-5)


def test_leave_one_out_takes_the_keys_of_loho_and_no_others():
    cohort = Cohort.from_frames(STAYS, static=["age"])
    assert (
        leave_one_out(cohort, "logistic", sampling="resampled").facts["config"]["sampling"]
        == "resampled"
    )
    for keys in {"holdout": "1"}, {"split": {"test": ["1"]}}:
        with pytest.raises(UserError, match="holds out every site in turn"):
            leave_one_out(cohort, "logistic", **keys)
