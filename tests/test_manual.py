"""The manual's commands and Python, run as a reader would run them."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra import compose, initialize_config_module

from ood_icu.cli.app import given
from ood_icu.commands import Everywhere, check_keys
from tests.simulated.follow_up import followed
from tests.simulated.hourly import hourly
from tests.simulated.questions import draw

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TASK_PAGES = "README.md", "docs/audit.md", "docs/summaries.md", "docs/own-data.md"
TASK_PAGES += "docs/verdicts.md", "docs/hourly.md", "docs/horizon.md"
#: So that a study takes seconds.
QUICK = "trainer.max_epochs=1", "study.seeds=[0]", "study.scenarios=[erm]"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("ood-icu ")]


def write_inputs():
    """The files that the task pages name, in the layouts that they show."""
    random = np.random.default_rng(0)
    drawn = draw(random, np.full(3, 300), uneven=False, planted=False)
    site = drawn["site"].map({0: "North", 1: "South", 2: "West"})
    drawn = drawn.assign(site=site, age=drawn["age"].clip(18, 89).round())
    scores = drawn.rename(columns={"rival": "old", "time": "admitted"})
    scores.to_csv("scores.csv", index=False)
    for name in ("North", "South"):
        scores[site == name].to_csv(f"{name.lower()}.csv", index=False)

    followed(random, drawn.assign(site=0), np.full(1, 0.3)).assign(site=site).to_csv(
        "followed.csv", index=False
    )
    rows = hourly(random, np.full(2, 150)).rename(columns={"stay": "visit", "hour": "scored"})
    rows.to_csv("hourly.csv", index=False)

    stays = drawn[["site", "label", "age"]].assign(stay_id=drawn.index, gender=drawn["sex"])
    nihss, smoker = random.integers(0, 30, len(stays)), random.choice(["yes", "no"], len(stays))
    stays.assign(nihss=nihss, smoker=smoker).to_csv("stays.csv", index=False)
    hours = pd.merge(stays["stay_id"], pd.Series([0.5, 24, 47.5], name="hour"), how="cross")
    hours["heart_rate"], hours["lactate"] = random.normal((85, 3), (10, 0.5), (len(hours), 2)).T
    for folder in map(Path, ("DIR", "NEW")):
        folder.mkdir()
        stays.to_csv(folder / "stays.csv", index=False)
        hours.to_csv(folder / "measurements.csv", index=False)

    start = pd.Timestamp("2024-03-01 08:00")
    icu = stays.rename(columns={"site": "careunit", "label": "died"})
    icu.assign(intime=start, outtime=start + pd.Timedelta("3D")).to_csv("icustays.csv", index=False)
    events = hours.assign(charttime=start + pd.to_timedelta(hours["hour"], "h"))
    readings = {220045: events["heart_rate"], 223761: 98.6, 223762: 37.0}
    events = pd.concat(events.assign(itemid=item, valuenum=v) for item, v in readings.items())
    events[["stay_id", "charttime", "itemid", "valuenum"]].to_csv("chartevents.csv.gz", index=False)


@pytest.mark.slow
@pytest.mark.parametrize("page", TASK_PAGES)
def test_a_task_page_works_from_top_to_bottom(page, command):
    write_inputs()
    runnable = [words for words in commands(ROOT / page) if "data=eicu" not in words]
    assert runnable
    for name, *arguments in runnable:
        if name == "predict":
            command("train", "data=table", "data.root=DIR", "holdout=West", QUICK[0], out="MODEL")
        out = next((word[4:] for word in arguments if word.startswith("out=")), None)
        arguments = [word for word in arguments if not word.startswith("out=")]
        done = command(name, *arguments, *(QUICK if name == "study" else ()), out=out)
        assert done.json("run")["finished"]
    for code in blocks(ROOT / page, "python"):
        exec(code, {})


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_other_command_has_keys_that_exist(page):
    with initialize_config_module("ood_icu.conf", version_base="1.3"):
        for name, *arguments in commands(page):
            # A sweep's values, and a config folder of the reader's own, compose only when run.
            if not any(word.startswith(("-", "COMMAND")) for word in (name, *arguments)):
                compose("config", arguments)
                check_keys(name, given(arguments), Everywhere)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]
            assert anchor in anchors, f"{file}#{anchor}"
