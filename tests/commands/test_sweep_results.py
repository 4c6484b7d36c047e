"""From a multirun to its table, and from a folder to the same result again."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from ood_icu import Result, validate
from ood_icu.commands import COMMANDS
from ood_icu.data.sample import sample_tables
from ood_icu.training import dispatch

pytestmark = pytest.mark.slow
COHORT = "data.sites=4", "data.stays=2400"
QUICK = *COHORT, "trainer.max_epochs=1"


def held_out(job):
    stays = pd.read_parquet(job / "loho_predictions.parquet").astype({"fold": str, "site": str})
    return dict(list(stays[stays["fold"] == stays["site"]].sort_values("stay_id").groupby("site")))


def placements(stays):
    """DeLong's components: for each event, and for each non-event."""
    events, others = (stays.loc[stays["label"] == k, "score"].to_numpy() for k in (1, 0))
    wins = (events[:, None] > others) + 0.5 * (events[:, None] == others)
    return wins.mean(axis=1), wins.mean(axis=0)


def welch_half_width(stays, differences):
    """Half the interval that joins the variance of the stays to that of the seeds.

    The seeds' variance counts double in the degrees of freedom.
    """
    parts = [placements(each) for each in stays]
    paired = [(parts[2][k] + parts[3][k] - parts[0][k] - parts[1][k]) / 2 for k in (0, 1)]
    of_stays = sum(each.var(ddof=1) / len(each) for each in paired)
    of_seeds = differences.var() / 2
    doubled = 2 * of_seeds
    freedom = (of_stays + doubled) ** 2 / (of_stays**2 / (len(paired[0]) - 1) + doubled**2)
    return stats.t.ppf(0.975, freedom) * np.sqrt(of_stays + of_seeds)


def test_the_table_equals_a_direct_calculation(command):
    swept = "algorithm=erm,irm", "seed=0,1"
    done = command("loho", "-m", *swept, *QUICK)
    table = done.csv("results").set_index(["algorithm", "environment"])
    jobs = [held_out(done.out / str(number)) for number in range(4)]
    aurocs = pd.DataFrame(
        {site: roc_auc_score(own["label"], own["score"]) for site, own in job.items()}
        for job in jobs
    )
    aurocs["mean"] = aurocs.mean(axis=1)
    erm, irm = aurocs[:2].reset_index(drop=True), aurocs[2:].reset_index(drop=True)
    for name, own in ("erm", erm), ("irm", irm):
        found = table.loc[name]
        assert found["auroc"].drop("worst").to_dict() == pytest.approx(own.mean().to_dict())
        assert found["auroc_sd"].drop("worst").to_dict() == pytest.approx(own.std().to_dict())
        assert found.at["worst", "auroc"] == pytest.approx(own.mean().min())
    assert table.loc["erm", "difference"].isna().all()
    gains = (irm - erm).mean().to_dict() | {"worst": irm.mean().min() - erm.mean().min()}
    assert table.loc["irm", "difference"].to_dict() == pytest.approx(gains)
    assert (table["seeds"] == 2).all()

    half = welch_half_width([job["H1"] for job in jobs], (irm - erm)["H1"])
    row = table.loc["irm", "H1"]
    assert row["difference_high"] - row["difference"] == pytest.approx(half, rel=0.01)

    assert "IRM minus ERM" in done.stdout
    assert "IRM" in (done.out / "figures" / "results.tex").read_text()
    assert (done.out / "figures" / "results.pdf").read_bytes().startswith(b"%PDF")

    shutil.rmtree(done.out / "3")  # as if the sweep had been stopped
    again = command("report", f"run={done.out}").csv("results").query("algorithm == 'irm'")
    assert (again["seeds"] == 1).all()
    assert again.set_index("environment").at["H1", "difference"] == pytest.approx(
        irm.at[0, "H1"] - erm.at[0, "H1"]
    )


def test_a_sweep_over_hospitals_trains_them_together_and_pairs_its_scenarios(command, monkeypatch):
    sizes, fit_together = [], dispatch.fit_together

    def counting(jobs, *arguments):
        sizes.append(len(jobs))
        return fit_together(jobs, *arguments)

    monkeypatch.setattr(dispatch, "fit_together", counting)
    done = command("train", "-m", "+sweep=loho", "scenario=erm,ermid", *COHORT, "model=logistic")
    assert [size for size in sizes if size] == [4, 4]
    table = done.csv("results").query("not overall").set_index(["scenario", "environment"])
    jobs = done.csv("jobs").set_index(["scenario", "holdout"])
    assert table["auroc"].to_dict() == pytest.approx(jobs["auroc"].to_dict())
    assert table.loc["ermid", "difference"].notna().all()


def test_settings_that_test_other_stays_are_not_paired(command):
    done = command("train", "-m", "split.seed=0,1", "holdout=H1", *COHORT, "model=logistic")
    assert done.csv("results")["auroc"].notna().all()
    assert done.csv("results")["difference"].isna().all()


def test_a_search_shows_no_held_out_figure(command):
    done = command("train", "-m", "model.learning_rate=0.001,0.01", "holdout=H1", *QUICK)
    assert not (done.out / "results.csv").exists()
    assert "auroc" not in done.csv("jobs")


def test_a_diverged_trial_does_not_end_a_search_that_is_kept_in_sqlite(command):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    search = "+sweep=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.storage=sqlite:///o.db"
    done = command("train", "-m", *search, "model.learning_rate=choice(1e30,0.01)", *QUICK)
    assert "turned NaN" in done.stderr
    assert "0.01" in (done.out / "optimization_results.yaml").read_text()


def test_a_folds_three_aurocs_say_whose_stays_they_are_of(command):
    done = command("loho", *COHORT, "model=logistic")
    ranking = done.csv("ranking").set_index("environment").sort_index()
    models = done.csv("models").set_index("holdout").sort_index()
    assert models["held_out_auroc"].tolist() == pytest.approx(ranking["auroc"].tolist())
    assert set(ranking["ranked_part"]) == {"train and val"}


def results_in(folder):
    tables = [*folder.glob("*.csv"), *folder.glob("*.parquet"), *folder.glob("summary.json")]
    found = {path.name: path.read_bytes() for path in tables if path.name != "models.csv"}
    return found | {"config": (folder / "config.yaml").read_text()}


def test_every_commands_saved_config_runs_again_to_the_same_result(command, monkeypatch):
    monkeypatch.setattr("ood_icu.reporting.export.write_report", lambda *_, **__: None)
    scores, stays = "predictions=sample/scores.csv", "data.stays=sample/stays.csv"
    table = "data=table", stays, "data.static=[age,sofa]"
    runs = {
        "sample": [],
        "audit": [scores, "threshold=0.2", "by=[gender]", "columns.time=admitted"],
        "summarise": [scores, "outcome=death"],
        "correct": [scores, "run=audit"],
        "prepare": table,
        "train": [*QUICK, "algorithm=vrex", "algorithm.strengths=[1]", "model.hidden=8", "seed=3"],
        "predict": ["run=train"],
        "loho": [*table, "model=logistic", "rivals=[sklearn]", "tolerance.auroc=0.03"],
        "study": [*COHORT, "model=logistic", "study.seeds=[0]", "study.scenarios=[erm,ermid]"],
    }
    assert runs.keys() == COMMANDS.keys() - {"report", "dashboard"}  # those keep no results
    for name, arguments in runs.items():
        first = command(name, *arguments, out=name).out
        again = "--config-path", name, "--config-name", "config", f"store=store-{name}"
        assert results_in(command(name, *again).out) == results_in(first), name


def test_saving_a_commands_result_again_keeps_the_config_that_runs(command):
    folder = command("sample").out
    saved = (folder / "config.yaml").read_text()
    Result.open(folder).save(folder)
    assert (folder / "config.yaml").read_text() == saved


def test_a_config_that_cannot_run_again_says_so(command):
    folder = validate(sample_tables()["scores"]).save("from-python", report=False).path
    done = command("audit", "--config-path", str(folder), "--config-name", "config", status=1)
    assert "only lists its settings" in done.stderr
