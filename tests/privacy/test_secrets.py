"""A secret is changed, and nothing that is shared changes with it."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from benchmarks.simulated import hourly
from benchmarks.simulated.questions import draw
from ood_icu import Cohort, leave_one_out, validate
from ood_icu.data.sample import sample_tables
from ood_icu.workflows.summaries import summarise

pytestmark = pytest.mark.filterwarnings("error")
DESIGNS = {
    "plain": {},
    "sampled controls": {"prevalence": 0.01},
    "censored": {"follow_up": "days", "horizon": 28},
}
RANKS = re.compile("auroc|auprc|rank_effect")


def hospitals(seed):
    """Site 2 has 60 stays and no event, and site 3 is too small to show."""
    random = np.random.default_rng(seed)
    stays = draw(random, np.array([600, 600, 60, 6]), False, False)
    stays["label"] &= stays["site"] != 2
    is_lost = ~stays["label"] & (stays.index % 4 == 3)
    days = np.where(stays["label"] | is_lost, random.uniform(1, 27, len(stays)), 40)
    return stays.assign(days=days)


def numbers(content, path=""):
    """Every entry of a summary, by its place."""
    if isinstance(content, dict | list):
        parts = content.items() if isinstance(content, dict) else enumerate(content)
        return {k: v for key, part in parts for k, v in numbers(part, f"{path}/{key}").items()}
    return {path: content}


def summary(stays, folder, **keys):
    path = summarise(
        stays, folder.mktemp("sent"), by="sex", time="time", threshold=0.2, **keys
    ).path
    return numbers(json.loads((path / "summary.json").read_text()))


@pytest.mark.slow
@settings(max_examples=12)
@given(st.sampled_from(list(DESIGNS)), st.integers(0, 100), st.integers(1, 14))
def test_which_patient_had_a_lone_event_shows_only_in_its_rank(
    tmp_path_factory, design, seed, other
):
    found, patients = [], [1200, 1200 + 4 * other]
    for patient in patients:
        stays = hospitals(seed)
        # A group's or a period's number of events is shown, so the two are in the same ones.
        for column in "sex", "time":
            stays.loc[patients, column] = stays.loc[1200, column]
        stays.loc[patient, ["label", "days"]] = True, 9.0
        entries = summary(stays, tmp_path_factory, **DESIGNS[design])
        found.append({name: value for name, value in entries.items() if not RANKS.search(name)})
    first, second = (pd.Series(entries) for entries in found)
    pd.testing.assert_series_equal(first, second, rtol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["plain", "censored"])
def test_a_withheld_sites_outcomes_and_scores_show_nowhere(tmp_path_factory, design):
    stays = hospitals(0)
    is_small = stays["site"] == 3
    other = stays.assign(label=stays["label"] ^ is_small, score=stays["score"].mask(is_small, 0.5))
    first, second = (summary(each, tmp_path_factory, **DESIGNS[design]) for each in (stays, other))
    assert first == second


def test_a_monitored_site_that_gains_one_patient_shows_nothing_new():
    stays = draw(np.random.default_rng(0), np.array([3000, 300]), False, False)
    november = stays[stays["time"] < "2023-11-01"]
    ends = pd.DataFrame(
        {"site": [0, 1], "label": False, "score": 0.1, "time": pd.Timestamp("2023-10-31")}
    )
    november = pd.concat([november, ends])
    december = pd.concat([november, ends[1:].assign(label=True, time=pd.Timestamp("2023-11-30"))])
    before, after = (validate(each, time="time", monitor=60) for each in (november, december))
    for name in before.tables.keys() - {"left_out"}:
        pd.testing.assert_frame_equal(before.table(name), after.table(name))
    assert "wait for their site's next monthly look" in " ".join(after.facts["ranking"]["notes"])


def test_a_site_of_one_hourly_patient_shows_no_count_of_rows(tmp_path):
    rows = hourly.hourly(np.random.default_rng(0), np.array([300]))
    late = pd.DataFrame({"site": 1, "stay": -5, "hour": range(1, 29), "onset": 0.5, "score": 0.1})
    rows = pd.concat([rows, late])
    left_out = validate(rows, **hourly.KEYS).table("left_out").set_index("environment")
    assert left_out.loc["1"].isna().all()
    sent = json.loads((summarise(rows, tmp_path, **hourly.KEYS).path / "summary.json").read_text())
    assert sent["sites"][1] == {"name": "1"}


def flat_cohort(static, **columns):
    stays = draw(np.random.default_rng(0), np.array([900, 900, *[60] * 12]), False, False)
    made = {name: make(stays) for name, make in columns.items()}
    return Cohort.from_frames(stays.assign(**made), static=["age", *static]), stays.assign(**made)


@pytest.mark.slow
def test_a_logistic_equation_shows_no_mean_of_too_few_patients():
    cohort, _ = flat_cohort(["lab"], lab=lambda s: (7 + s["score"]).where(s.index % 100 == 0))
    for min_stays, is_shown in (10, True), (50, False):
        table = leave_one_out(cohort, "logistic", privacy={"min_stays": min_stays}).table(
            "coefficients"
        )
        assert (table.set_index("feature").at["lab", "imputed"] > 7) == is_shown


@pytest.mark.slow
def test_the_others_share_counts_the_sites_that_withhold_theirs():
    """The small sites have too few patients with the sign to show it."""
    cohort, stays = flat_cohort(
        ["sign"], sign=lambda s: 1.0 * (s.index % np.where(s["site"] < 2, 2, 10) == 0)
    )
    shift = leave_one_out(cohort, "logistic").table("feature_shift").query("feature == 'sign'")
    shift = shift.set_index("environment")
    assert shift.at["0", "mean_rest"] == approx(stays.loc[stays["site"] != 0, "sign"].mean())
    assert shift.loc["5", ["mean", "mean_rest"]].isna().all()


@pytest.mark.slow
def test_a_budget_gets_its_thresholds_beside_periods():
    keys = {"stay": "visit", "scored_at": "scored", "event_at": "onset", "alarms": {"budget": 20}}
    rows = sample_tables()["hourly"]
    alone, beside = (
        validate(rows, **keys, **more).table("alarms") for more in ({}, {"time": "scored"})
    )
    pd.testing.assert_frame_equal(alone, beside)
