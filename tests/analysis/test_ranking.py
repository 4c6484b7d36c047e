import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit, logit
from sklearn import metrics

from benchmarks.simulated_sites import simulate
from ood_icu.analysis import site_table
from ood_icu.analysis.ranking import rank_folds
from ood_icu.analysis.settings import IntervalMethod, Intervals, Measure, RankingRule, Selection
from ood_icu.errors import UserError
from ood_icu.results.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("error")

STUDY = simulate(0, "degraded", sizes=np.full(8, 900), planted=1)
DEGRADED = f"site_{list(STUDY.kind).index('degraded'):04}"
SCORERS = {
    Measure.auroc: metrics.roc_auc_score,
    Measure.auprc: metrics.average_precision_score,
    Measure.brier: metrics.brier_score_loss,
}


@pytest.fixture
def folds():
    return STUDY.folds().reset_index(drop=True)


def rank(folds, selection="independent", method="small_sample", missing=None, **rule):
    intervals = Intervals(IntervalMethod(method))
    return rank_folds(folds, Selection(selection), RankingRule(**rule), intervals, missing or {})


def row(ranking, name):
    return ranking.table.set_index("environment").loc[name]


def test_the_table_leads_with_the_public_columns_and_documents_them_all(folds):
    table = rank(folds).table
    assert " ".join(table.columns[:14]) == (
        "environment stays events in_domain out_of_domain p_rank candidate p_value q_value "
        "expected verdict oe_ratio calibration_q calibration"
    )
    assert [name for name in table if name not in site_table.__doc__] == []
    assert table["p_rank"].is_monotonic_decreasing
    assert list(table["candidate"]) == [True] * 2 + [False] * 6
    assert list(table.loc[0, ["environment", "stays", "verdict"]]) == [
        DEGRADED,
        900,
        "worse_discrimination",
    ]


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


def test_held_out_test_stays_do_not_touch_the_independent_ranking(folds):
    before = rank(folds)
    hidden = (folds["fold"] == folds["environment"]) & (folds["part"] == "test")
    folds.loc[hidden, "label"] = ~folds.loc[hidden, "label"]
    folds.loc[hidden, "score"] = 0.9
    after, whole = rank(folds), ["events", "p_rank_paper"]
    assert after.table.drop(columns=whole).equals(before.table.drop(columns=whole))
    assert after.calibration.equals(before.calibration)
    assert after.summary == before.summary


def test_each_fold_is_judged_against_its_own_models_calibration(folds):
    before = rank(folds).table
    bias = folds["fold"].cat.codes / 4 - 1
    after = rank(folds.assign(score=expit(logit(folds["score"]) + bias))).table
    assert after["oe_ratio"].max() > 2 * after["oe_ratio"].min()
    assert after[["p_value", "calibration_q"]].equals(before[["p_value", "calibration_q"]])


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


def test_chance_and_the_funnel_hold_sites_that_do_not_differ():
    ranking = rank(simulate(1, sizes=np.arange(150, 550, 5)).folds())
    table, funnel, chance = ranking.table, ranking.funnel, ranking.summary["chance"]
    low, high = (
        np.interp(table["ranked_events"], funnel["events"], funnel[e]) for e in ("low", "high")
    )
    assert 0.88 <= table["auroc"].between(low, high).mean() < 1
    assert chance["sd"]["low"] < table["p_rank"].std() < chance["sd"]["high"]
    assert not ranking.summary["heterogeneity"]["differ"]


@settings(max_examples=15)
@given(st.lists(st.integers(1, 90), min_size=2, max_size=4), st.sampled_from(Selection))
def test_tiny_studies_give_nulls_with_reasons(sizes, selection):
    ranking = rank(simulate(0, sizes=np.array(sizes), cuts=(0.1,)).folds(), selection)
    assert ranking.table.loc[ranking.table["p_value"].isna(), "reason"].notna().all()
    json.dumps(ranking.summary, allow_nan=False)


def test_write_stores_the_tables_and_the_summary(folds, tmp_path):
    ranking, folder = rank(folds), RunFolder.create(tmp_path, "loho", {}, {})
    ranking.write(folder)
    assert folder.facts["ranking"] == ranking.summary
    assert DEGRADED in ranking.summary["sentence"]
    pd.testing.assert_frame_equal(folder.table("ranking"), ranking.table)
    assert folder.table("calibration")["stays"].sum() == ranking.table["ranked_stays"].sum()
    assert (folder.table("funnel")["flag"] < ranking.funnel["low"]).all()


@pytest.mark.parametrize(
    ("build", "key"),
    [
        (lambda: RankingRule(threshold=20), "ranking.threshold"),
        (lambda: RankingRule(measure="f1"), "ranking.measure"),
        (lambda: Intervals(draws=3), "intervals.draws"),
    ],
)
def test_a_bad_setting_is_named(build, key):
    with pytest.raises(UserError, match=key):
        build()
