"""The manual's commands and Python, run as a reader would run them."""

import doctest
import inspect
import re
import runpy
import shlex
import sys
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pytest
from hydra import compose, initialize_config_module

from ood_icu.cli.arguments import parse_overrides
from ood_icu.commands import Everywhere, check_keys
from ood_icu.data.sample import sample_tables
from tests.reporting.reading import answer_to, card_of, problems

ROOT = Path(__file__).parents[1]
GUIDES = [ROOT / "README.md", *sorted((ROOT / "docs" / "guides").glob("*.md"))]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
#: So that a command takes seconds.
QUICK = {
    "train": ["trainer.max_epochs=1"],
    "loho": ["trainer.max_epochs=1"],
    "study": ["trainer.max_epochs=1", "study.seeds=[0]"],
}
SMALL_COHORT = "data.sites=10", "data.stays=1000"
PUBLIC = [
    *(
        f"ood_icu.{name}"
        for name in ("validate", "leave_one_out", "load_model", "Cohort.from_frames")
    ),
    *(f"ood_icu.Result.{name}" for name in ("open", "save", "table", "correct")),
    *(
        f"ood_icu.workflows.{name}.{name}"
        for name in "audit correct loho predict prepare report sample study train".split()  # noqa: SIM905
    ),
    "ood_icu.workflows.summaries.summarise",
    "ood_icu.workflows.summaries.audit_summaries",
    "ood_icu.workflows.settings.Settings",
    "ood_icu.workflows.grid.Grid",
    "ood_icu.data.synthetic.Synthetic",
    "ood_icu.training.module.RiskModule",
    "ood_icu.training.data_module.SplitDataModule.holding_out",
    "ood_icu.reporting.tracking.tracker.WandbTracker",
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page):
    """Each as its name under `ood_icu`, and its arguments."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if found := re.match(r"(?:PYTHONPATH=\S+ )?(?:ood-icu |python -m ood_icu\.)(.*)", line):
            yield shlex.split(found[1], comments=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::pytorch_lightning")
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_guide_works_from_top_to_bottom(page, command, monkeypatch):
    Path("examples").symlink_to(ROOT / "examples")
    monkeypatch.syspath_prepend(ROOT / "examples" / "own_network")
    monkeypatch.syspath_prepend(ROOT / "examples" / "own_objective")
    lines = list(commands(page))
    assert lines
    for name, *arguments in lines:
        if name == "data.eicu.simulate":
            monkeypatch.setattr(sys, "argv", [name, *arguments])
            runpy.run_module(f"ood_icu.{name}", run_name="__main__")
            continue
        out = next((word[4:] for word in arguments if word.startswith("out=")), None)
        arguments = [word for word in arguments if not word.startswith("out=")]
        if name in (*QUICK, "prepare") and not any(w.startswith("data=") for w in arguments):
            arguments += SMALL_COHORT
        if name == "study" and "experiment=paper" in arguments:
            arguments += ["study.models=[small]"]
        done = command(name, *arguments, *QUICK.get(name, ()), out=out)
        if "-m" in arguments or (done.out / "jobs.csv").exists():  # a sweep, or its report
            assert len(done.csv("jobs")) > 1
        else:
            assert done.json("run")["finished"]
            assert done.json("run").get("simulated", name == "correct")
    for code in blocks(page, "python"):
        exec(code, {})


def test_the_sample_shows_what_was_planted_in_it():
    validate = resolve_name("ood_icu.validate")
    result = validate(sample_tables()["scores"], time="admitted", monitor=36)
    assert answer_to(result, "over time").table.rows == [["West", "More events at the same score"]]
    assert problems(card_of(result, "East"))["Spread of risks"].startswith("Too wide")
    sites = result.sites.set_index("environment")
    assert sites.at["South", "calibration"] == "overpredicts"
    assert sites.at["East", "verdict"] == "worse_discrimination"
    assert "monitor" in sites.at["West", "concerns"]
    assert sites.at["North", "use"] == "as_is"


@pytest.mark.slow
def test_an_export_with_its_own_names_is_read_as_the_reference_shows(command):
    start, tables = pd.Timestamp("2024-03-01 08:00"), sample_tables()
    icu = tables["stays"].rename(columns={"site": "careunit", "label": "died"})
    icu.assign(intime=start, outtime=start + pd.Timedelta("3D")).to_csv("icustays.csv", index=False)
    hours = tables["measurements"]
    events = hours[["stay_id"]].assign(charttime=start + pd.to_timedelta(hours["hour"], "h"))
    readings = {220045: hours["heart_rate"], 223761: 98.6, 223762: 37.0}
    events = pd.concat(events.assign(itemid=item, valuenum=v) for item, v in readings.items())
    events.to_csv("chartevents.csv.gz", index=False)
    (line,) = (c for c in commands(ROOT / "docs/reference/cohorts.md") if "icustays" in str(c))
    done = command(*line)
    assert done.json("run")["stays"] == len(icu)
    assert done.predictions("hours")["temperature"].mean() == pytest.approx(37)


@pytest.mark.slow
def test_the_reference_of_python_runs(command, capfd):
    for code in blocks(ROOT / "docs/reference/python.md", "python"):
        exec(code, {})
    assert "ermid" in capfd.readouterr().out


@pytest.mark.slow
def test_the_references_commands_have_keys_that_exist():
    with initialize_config_module("ood_icu.conf", version_base="1.3"):
        for name, *arguments in (c for page in {*PAGES} - {*GUIDES} for c in commands(page)):
            compose("config", arguments)
            check_keys(name, parse_overrides(arguments), Everywhere)


@pytest.mark.slow
def test_public_docstrings_list_their_parameters_and_their_examples_run(command, monkeypatch):
    for number, path in enumerate(PUBLIC):
        text = inspect.getdoc(found := resolve_name(path))
        names = {*inspect.signature(found).parameters} - {"self"}
        if not path.endswith(("Settings", "Grid")):  # theirs are the keys
            assert {*re.findall(r"^    \**(\w+):", text, re.MULTILINE)} == names, path
        Path(folder := str(number)).mkdir()
        with monkeypatch.context() as patch:
            patch.chdir(folder)
            own = {path.rpartition(".")[2]: found}
            example = doctest.DocTestParser().get_doctest(text, own, path, None, None)
            failed, tried = doctest.DocTestRunner().run(example)
        assert tried and not failed, path


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]
            assert anchor in anchors, f"{file}#{anchor}"
