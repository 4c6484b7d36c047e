"""The scenarios' comparison and the local-data curve."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks.simulated.sites import MEAN, SD, mixed, stays
from ood_icu.audit.site_statistics import describe
from ood_icu.config import IntervalMethod, Intervals
from ood_icu.reporting.scenarios import curve_answer, scenario_answer
from ood_icu.study.comparison import compare_scenarios, local_data_curve

pytestmark = pytest.mark.filterwarnings("error")

STAYS = 2000
NORMAL, LUCK, NOISE = np.random.default_rng(0).standard_normal((3, STAYS))
LABEL = np.random.default_rng(1).random(STAYS) < expit(MEAN + SD * NORMAL)
TEST_SET = pd.DataFrame({"stay_id": range(STAYS), "patient_id": range(STAYS), "label": LABEL})


def runs(scenario, *fidelities, bias=0.0, **columns):
    """One seed per fidelity, each with a little noise of its own."""
    tables = []
    for seed, fidelity in enumerate(fidelities):
        noise = mixed(NOISE, 0.99, np.random.default_rng([seed, *scenario.encode()]))
        score = expit(MEAN + bias + SD * (fidelity * NORMAL + np.sqrt(1 - fidelity**2) * noise))
        tables.append(TEST_SET.assign(scenario=scenario, seed=seed, score=score))
    usual = {"split": "loho", "sampling": "imbalanced", "model": "small", "algorithm": "erm"}
    site = np.where(np.tile(LUCK, len(fidelities)) > 0, "a", "b")
    return pd.concat(tables).assign(**usual | {"train_stays": 99, "environment": site} | columns)


def compare(*tables, method="small_sample"):
    return compare_scenarios(pd.concat(tables), Intervals(IntervalMethod(method)))


def answer(found, split="loho"):
    return str(scenario_answer(found.facts["scenario_answers"][split]))


def auroc(table, seed=0):
    return roc_auc_score(LABEL, table.loc[table["seed"] == seed, "score"])


ERM = runs("erm", 0.8, 0.8, 0.8)


@pytest.mark.parametrize("method", IntervalMethod)
def test_runs_are_paired_with_erm_of_the_same_seed(method):
    merged = runs("merged", 0.83, 0.85, 0.84)
    found = compare(merged, ERM, method=method)
    assert " ".join(found.tables["scenarios"].columns[:11]) == (
        "scenario sampling model seed train_stays auroc auroc_low auroc_high delta delta_low "
        "delta_high"
    )
    erm, local = found.tables["scenarios"][:3], found.tables["scenarios"][3:]
    assert erm["delta"].isna().all()
    assert list(local["delta"]) == approx([auroc(merged, s) - auroc(ERM, s) for s in range(3)])
    paired, alone = (local[f"{x}_high"] - local[f"{x}_low"] for x in ("delta", "auroc"))
    assert (paired < alone / 3).all()
    mean = found.tables["comparisons"].iloc[1]
    assert (mean["auroc"], mean["auroc_sd"]) == approx(
        (local["auroc"].mean(), local["auroc"].std())
    )


@pytest.mark.parametrize("method", IntervalMethod)
def test_row_order_changes_nothing(method):
    table = pd.concat([ERM, runs("ermid", 0.7, 0.7, 0.7)])
    first, second = (
        compare(t, method=method) for t in (table, table.sample(frac=1, random_state=0))
    )
    assert first.tables["scenarios"].equals(second.tables["scenarios"])
    assert first.tables["comparisons"].equals(second.tables["comparisons"])


def test_the_two_methods_agree_on_a_large_test_set():
    closed, drawn = (
        compare(ERM, runs("merged", 0.9), method=m).tables["scenarios"] for m in IntervalMethod
    )
    ends = [name for name in closed if name.endswith(("_low", "_high")) and "oe_" not in name]
    assert list(closed[ends].iloc[-1]) == approx(list(drawn[ends].iloc[-1]), abs=0.008)


@pytest.mark.parametrize(
    ("fidelities", "conclusion", "opening"),
    [
        ((0.95, 0.95, 0.95), "helps", "Local data helps to rank patients (AUROC)"),
        ((0.6, 0.6, 0.6), "hurts", "Local data makes the ranking of patients worse (AUROC)"),
        ((0.8, 0.8, 0.8), "cannot_tell", "The scenarios cannot tell"),
        ((0.99, 0.75, 0.95), "cannot_tell", "The scenarios cannot tell"),  # the seeds disagree
    ],
)
def test_the_answer_follows_the_paired_interval(fidelities, conclusion, opening):
    found = compare(ERM, runs("merged", *fidelities))
    merged = found.tables["comparisons"].iloc[1]
    assert merged["conclusion"] == conclusion
    assert answer(found).startswith(opening)
    high = f"{merged['within_delta_high']:+.3f}".replace("-", "\N{MINUS SIGN}")
    assert f"to {high})" in answer(found)


def test_one_good_scenario_is_enough_and_one_bad_is_not():
    starved = runs("ermid", 0.5, 0.5, 0.5)
    said = answer(compare(ERM, starved, runs("finetune", 0.95, 0.95)))
    assert said.startswith("Local data helps")
    assert "Fine-tuning, of 2 tried" in said
    assert "small, imbalanced" in said
    assert "cannot tell" in answer(compare(ERM, starved, runs("merged", 0.8, 0.8, 0.8)))


def test_telling_sites_apart_is_not_counted_as_help():
    site = np.tile(np.where(LUCK + 2 * LABEL > 1, "a", "b"), 3)
    erm = ERM.assign(environment=site)
    found = compare(erm, erm.assign(scenario="merged", score=(erm["score"] + (site == "a")) / 2))
    merged = found.tables["comparisons"].iloc[1]
    assert merged["delta_low"] > 0
    assert (merged["within_delta"], merged["conclusion"]) == (0, "cannot_tell")


def test_other_algorithms_are_paired_with_the_matched_erm():
    matched, irm = runs("erm", 0.7, algorithm="erm_matched"), runs("erm", 0.75, algorithm="irm")
    delta = compare(ERM, matched, irm).tables["comparisons"].set_index("algorithm")["delta"]
    assert delta["irm"] == approx(auroc(irm) - auroc(matched))
    assert delta["erm_matched"] == approx(auroc(matched) - auroc(ERM))
    assert compare(ERM, irm).tables["comparisons"]["delta"].iloc[1] == approx(
        auroc(irm) - auroc(ERM)
    )


def test_without_its_own_erm_a_run_has_no_difference():
    found = compare(
        ERM, runs("merged", 0.9, sampling="resampled"), runs("merged", 0.9, split="age")
    )
    assert found.tables["scenarios"]["delta"].isna().all()
    assert all("need, Result: ERM" in answer(found, split) for split in ("loho", "age"))


@pytest.mark.parametrize("method", IntervalMethod)
@pytest.mark.parametrize(("events", "reason"), [(0, "no events"), (2, "only 2 events")])
def test_too_few_events_give_nulls_and_a_reason(events, reason, method):
    table = pd.concat([ERM, runs("merged", 0.9)])
    found = compare(table.assign(label=table["stay_id"] < events), method=method)
    assert found.tables["scenarios"]["delta_low"].isna().all()
    assert found.tables["comparisons"]["auroc"].isna().all() == (events == 0)
    assert found.tables["scenarios"]["reason"].str.startswith(reason).all()
    assert reason in answer(found)


def test_recalibration_is_judged_by_the_brier_score():
    erm = runs("erm", 0.9, 0.9, bias=1.5)
    found = compare(erm, runs("erm", 0.9, 0.9).assign(scenario="recalibrate"))
    assert answer(found).startswith("Only recalibration was tried, which cannot change AUROC.")
    assert "Better: Brier score \N{MINUS SIGN}" in answer(found)


def test_an_answer_that_cannot_tell_names_its_measure_beside_a_gain_in_another():
    erm, mended = runs("erm", 0.9, 0.9, bias=1.5), runs("erm", 0.9, 0.9)
    found = compare(erm, erm.assign(scenario="merged"), mended.assign(scenario="recalibrate"))
    said = scenario_answer(found.facts["scenario_answers"]["loho"])
    assert said.headline == (
        "The scenarios cannot tell whether local data helps to rank patients (AUROC)."
    )
    assert dict(said.table.rows)["The risks after recalibration"].startswith("Better: Brier score")


def test_describe_gives_none_for_what_is_undefined():
    label, score = stays(300, np.random.default_rng(0))
    found = describe(label, score, [f"p{n}" for n in range(300)], Intervals())
    assert found["auroc_low"] < found["auroc"] == approx(roc_auc_score(label, score))
    assert found["reason"] is None
    found = describe(label & False, score, None, Intervals())
    assert (found["auroc"], found["oe_ratio"]) == (None, 0)
    assert "no events" in found["reason"]


@pytest.mark.parametrize(
    ("biases", "opening"),
    [
        (
            {25: 1.3, 100: 0.2, 400: 0.0},
            "100 local stays were enough.",
        ),
        ({25: 0.1, 100: 1.2, 400: 0.0}, "It took all 400 local stays"),  # 25 was luck
        ({25: 1.5, 100: 1.5, 400: 1.5}, "This study cannot tell"),
    ],
)
def test_how_many_local_stays_were_enough(biases, opening):
    points = [runs("erm", 0.9, 0.9, 0.9, bias=1.5, local_stays=0)] + [
        runs("recalibrate", 0.9, 0.9, 0.9, bias=bias, local_stays=size)
        for size, bias in biases.items()
    ]
    found = local_data_curve(pd.concat(points[::-1]), Intervals())
    said = curve_answer(found.facts["curve_answer"])
    assert said.headline.startswith(opening)
    assert ("Recalibration, with " in str(said)) == ("cannot tell" not in opening)
    assert list(found.tables["local_data"]["local_stays"]) == [0, 25, 100, 400]
    assert found.tables["local_data"]["oe_high"][0] < 0.6
