"""The ranking of folds, each of which left one site out."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit, logit
from sklearn import metrics

from benchmarks.simulated.sites import simulate
from ood_icu.audit.pipeline import rank_folds
from ood_icu.config import (
    AuditOptions,
    IntervalMethod,
    Intervals,
    Measure,
    Privacy,
    RankingRule,
    Selection,
    Tolerance,
)
from ood_icu.data.predictions.predictions import Predictions
from ood_icu.errors import UserError
from ood_icu.questions.question import ask

pytestmark = pytest.mark.filterwarnings("error")

STUDY = simulate(0, "degraded", sizes=np.full(8, 900), each=1)
DEGRADED = "site_0000"
SCORERS = {
    Measure.auroc: metrics.roc_auc_score,
    Measure.auprc: metrics.average_precision_score,
    Measure.brier: metrics.brier_score_loss,
}


@pytest.fixture
def folds():
    return STUDY.folds().reset_index(drop=True)


def rank(folds, selection="independent", method="small_sample", missing=None, **rule):
    options = AuditOptions(ranking=rule, intervals={"method": method}, selection=selection)
    return rank_folds(Predictions.of(folds), options, ask(), missing)


def row(ranking, name):
    return ranking.table.set_index("environment").loc[name]


def test_the_table_leads_with_the_released_columns(folds):
    table = rank(folds).table
    assert " ".join(table.columns[:14]) == (
        "environment stays events in_domain out_of_domain p_rank candidate p_value q_value "
        "expected verdict oe_ratio calibration_q calibration"
    )
    assert table["p_rank"].is_monotonic_decreasing
    assert list(table["candidate"]) == [True] * 2 + [False] * 6
    assert list(table.loc[0, ["environment", "stays", "advice"]]) == [DEGRADED, 900, "retrain"]


def test_the_manual_explains_every_column(folds):
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "outputs.md").read_text("utf-8")
    explained = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", manual))))
    for name, table in rank(folds).tables.items():
        columns = {re.sub(r"(oe|new|mean|usual)?_(low|high)$", "", column) for column in table}
        assert {name, *columns} - {""} <= explained


@pytest.mark.parametrize("measure", Measure)
@pytest.mark.parametrize("selection", Selection)
def test_p_rank_is_the_papers_equation_under_both_rules(folds, measure, selection):
    fold = folds[folds["fold"] == DEGRADED]
    own, test = fold["environment"] == DEGRADED, fold["part"] == "test"
    inside, paper, independent = (
        SCORERS[measure](fold["label"][rows], fold["score"][rows])
        for rows in (~own, own & test, own & ~test)
    )
    worse = -1 if measure == Measure.brier else 1
    found = row(rank(folds, selection, measure=measure), DEGRADED)
    assert found["in_domain"] == approx(inside)
    assert found["p_rank_paper"] == approx(worse * (inside - paper))
    assert found["p_rank_independent"] == approx(worse * (inside - independent))
    assert found["p_rank"] == found[f"p_rank_{selection}"]
    assert found["auroc"] == approx(metrics.roc_auc_score(fold["label"][own], fold["score"][own]))


def test_held_out_test_stays_enter_the_verdicts_and_not_the_choice_of_candidates(folds):
    before = rank(folds).table.set_index("environment")
    hidden = (folds["fold"] == folds["environment"]) & (folds["part"] == "test")
    folds.loc[hidden, "label"] = ~folds.loc[hidden, "label"]
    after = rank(folds).table.set_index("environment")
    choice = ["in_domain", "out_of_domain", "p_rank", "candidate"]
    assert after[choice].equals(before[choice])
    assert set(after["calibration"]) == {"underpredicts"}


def test_the_typical_site_is_the_same_models_at_the_other_sites(folds):
    in_domain = (folds["fold"] == "site_0003") & (folds["environment"] != "site_0003")
    before = rank(folds)
    assert before.table.sort_values("environment")["typical_auroc"].to_numpy() == approx(
        STUDY.as_loho()["typical_auroc"], abs=0.01
    )
    folds.loc[in_domain, "score"] = np.random.default_rng(0).random(in_domain.sum())
    after = rank(folds)
    assert row(after, "site_0003")["typical_auroc"] == approx(0.5, abs=0.06)
    assert row(after, "site_0004")["typical_auroc"] == row(before, "site_0004")["typical_auroc"]


def test_a_folds_calibration_error_is_allowed_for(folds):
    folds["score"] = expit(logit(folds["score"]) + 0.7 * (folds["fold"] == "site_0003"))
    assert row(rank(folds), "site_0003")["calibration"] == "overpredicts"
    unsure = folds.assign(level_error=0.5, slope_error=0.1)
    assert row(rank(unsure), "site_0003")["calibration"] == "no_evidence"


@pytest.mark.parametrize("method", IntervalMethod)
def test_row_order_and_column_types_change_nothing(folds, method):
    text = dict.fromkeys(["fold", "environment", "part"], "str")
    shuffled = folds.sample(frac=1, random_state=0).astype(text | {"label": "int8"})
    first, second = rank(folds, method=method), rank(shuffled, method=method)
    assert first.table.equals(second.table)
    assert first.summary == second.summary


def test_missing_inputs_need_a_drop_as_well(folds):
    sound = rank(folds).table["environment"].iloc[-1]
    ranking = rank(folds, missing={DEGRADED: ["gcs_total", "ph"], sound: ["ph"]})
    assert ranking.summary["verdicts"]["missing_inputs"] == [DEGRADED]
    assert row(ranking, DEGRADED)["missing_features"] == "gcs_total, ph"


@pytest.mark.parametrize("measure", Measure)
def test_an_environment_with_no_events_is_null_last_and_no_candidate(folds, measure):
    folds.loc[folds["environment"] == DEGRADED, "label"] = False
    last = rank(folds, measure=measure, threshold=0.99).table.iloc[-1]
    assert (last["environment"], last["verdict"]) == (DEGRADED, "too_few_events")
    assert last[["auroc", "p_rank", "p_value", "shrunken"]].isna().all()
    assert not last["candidate"]
    assert "no events" in last["reason"]


@pytest.mark.slow
def test_chance_and_the_funnels_hold_sites_that_do_not_differ():
    ranking = rank(simulate(1, sizes=np.arange(150, 550, 5)).folds())
    table, chance = ranking.table, ranking.summary["chance"]
    for name, size, figure in (
        ("funnel", "events", "auroc"),
        ("oe_funnel", "expected_events", "oe_ratio"),
    ):
        funnel = ranking.tables[name]
        low, high = (np.interp(table[size], funnel[size], funnel[end]) for end in ("low", "high"))
        assert 0.88 <= table[figure].between(low, high).mean() < 1
    assert chance["low"] < chance["observed"] < chance["high"]
    assert not ranking.summary["heterogeneity"]["differ"]


@pytest.mark.slow
@settings(max_examples=25, deadline=None)
@given(st.lists(st.integers(1, 90), min_size=2, max_size=4), st.sampled_from(Selection))
def test_tiny_studies_give_nulls_with_reasons(sizes, selection):
    ranking = rank(simulate(0, sizes=np.array(sizes), cuts=(0.1,)).folds(), selection)
    assert ranking.table.loc[ranking.table["p_value"].isna(), "reason"].notna().all()
    assert pd.Series(ranking.table["p_value"].isna()).is_monotonic_increasing
    json.dumps(ranking.summary, allow_nan=False)


@pytest.mark.parametrize(
    ("build", "key"),
    [
        (lambda: RankingRule(threshold=20), "ranking.threshold"),
        (lambda: RankingRule(measure="f1"), "ranking.measure"),
        (lambda: Intervals(draws=3), "intervals.draws"),
        (lambda: Tolerance(odds=0.8), "tolerance.odds"),
        (lambda: Privacy(0), "privacy.min_stays"),
    ],
)
def test_a_bad_setting_is_named(build, key):
    with pytest.raises(UserError, match=key):
        build()
