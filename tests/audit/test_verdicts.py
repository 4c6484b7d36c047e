"""The flags and the advice, at sites whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit, logit
from statsmodels.stats.multitest import multipletests

from benchmarks.simulated.sites import (
    BENDS,
    KINDS,
    Kind,
    narrower,
    simulate,
    slope_of,
    stays,
    true_auroc,
)
from ood_icu.audit.judgement import Circumstances, judge
from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.audit.typical import Typical
from ood_icu.audit.verdicts import Tests
from ood_icu.config import Tolerance
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.hypothesis_tests import q_values, simes
from ood_icu.stats.stays import Stays

pytestmark = pytest.mark.filterwarnings("error")
Tests.__test__ = False


def evidence(*sites):
    site = np.repeat(np.arange(len(sites)), [len(label) for label, _ in sites])
    return Evidence.of(Stays.of(*map(np.concatenate, zip(*sites, strict=True)), group=site), True)


def judged(*sites, reference=(), **options):
    found = evidence(*sites)
    typical = Typical.of(found, evidence(*reference) if reference else None)
    return judge(
        SitePosteriors.of(found, Tolerance()), Circumstances(**options), lambda _: typical
    ).table


def test_each_kind_of_site_gets_its_verdicts_and_advice():
    study = simulate(
        0, *KINDS, slope_of(0.5), each=1, sizes=np.array([3000] * 4 + [8000] * 5 + [90])
    )
    found = study.as_audit()[["verdict", "calibration", "advice"]].to_numpy().tolist()
    assert found == [
        ["worse_discrimination", "wrong_slope", "retrain"],
        ["narrow_scores", "no_evidence", "check_inputs"],
        ["no_evidence", "overpredicts", "recalibrate"],
        ["no_evidence", "wrong_slope", "recalibrate"],
        *[["no_evidence", "no_evidence", "holds"]] * 5,
        ["no_evidence", "no_evidence", "collect_more"],
    ]
    lacking = judge(study.posteriors, Circumstances(lacks_inputs=True)).table
    assert list(np.flatnonzero(lacking["verdict"] == "missing_inputs")) == [0, 1]


@pytest.mark.slow
@settings(max_examples=60)
@given(st.lists(st.tuples(st.floats(-40, 40), st.floats(0.05, 5)), min_size=1, max_size=3))
def test_the_direction_of_a_flag_is_that_of_observed_over_expected(distortions):
    random = np.random.default_rng(0)
    drawn = [stays(300, random) for _ in distortions]
    sites = [
        (y, expit(a + b * logit(p))) for (y, p), (a, b) in zip(drawn, distortions, strict=True)
    ]
    found = judged(*sites, reference=[stays(2000, random)])["calibration"]
    for (label, score), flag in zip(sites, found, strict=True):
        if flag in ("overpredicts", "underpredicts"):
            assert (flag == "overpredicts") == (label.sum() < score.sum())
        else:
            assert score.sum() / 3 < label.sum() < 3 * score.sum()


@pytest.mark.parametrize("seed", range(10))
def test_scores_a_thousand_times_too_small_are_flagged(seed):
    random = np.random.default_rng(seed)
    label, risk = stays(200, random)
    found = judged((label, risk / 1000), reference=[stays(3000, random)])
    assert found["calibration"].item() == "underpredicts"


def test_a_slope_that_is_wrong_everywhere_is_flagged_everywhere():
    found = simulate(0, sizes=np.full(6, 1500), rest=slope_of(0.4)).as_audit()
    assert set(found["calibration"]) == {"wrong_slope"}
    assert set(found["verdict"]) == {"no_evidence"}


def test_a_site_with_no_events_can_still_overpredict():
    random = np.random.default_rng(0)
    quiet = [(np.zeros(size), stays(size, random)[1]) for size in (300, 15)]
    found = judged(*quiet, reference=[stays(5000, random)])
    assert list(found["verdict"]) == ["too_few_events"] * 2
    assert list(found["calibration"]) == ["overpredicts", "too_few_events"]


def test_a_sure_difference_within_the_tolerance_is_no_flag_and_helps_no_other():
    trifle = Kind(distort=lambda logits: logits + 0.15)
    sites = simulate(0, trifle, each=6, sizes=np.array([40_000] * 6 + [100] * 6)).sites
    typical = Typical.of(sites)
    assert (Tests(sites, typical, Tolerance()).level_p[:6] < 1e-6).all()
    usual, strict = (
        judge(SitePosteriors.of(sites, tolerance), Circumstances()).table
        for tolerance in (Tolerance(), Tolerance(odds=1.05))
    )
    assert set(usual["calibration_q"][:6]) == {1}
    assert set(strict["calibration"][:6]) == {"overpredicts"}


def test_a_models_own_calibration_error_weakens_the_evidence():
    label, risk = stays(5000, np.random.default_rng(0))
    site = label, expit(logit(risk) + 0.35)
    assert judged(site)["calibration"].item() == "overpredicts"
    assert judged(site, calibration_errors=(0.3, 0.0))["calibration"].item() == "no_evidence"


def test_neither_a_huge_odd_site_nor_a_few_move_the_typical_one():
    for sizes, odd in ([50_000] + 9 * [1000], 1), (10 * [3000], 3):
        study = simulate(0, "degraded", each=odd, sizes=np.array(sizes))
        found = study.as_audit()["typical_auroc"].to_numpy()
        assert found == approx(study.sites.auroc[odd:].mean(), abs=0.01)  # the odd are 0.16 lower


def test_flagged_sites_have_no_say_in_the_typical_one():
    study = simulate(0, "degraded", each=30, sizes=np.full(100, 400))
    assert Typical.of(study.sites).auroc.mean() < true_auroc() - 0.015
    assert study.as_audit()["typical_auroc"].mean() > true_auroc() - 0.015


def test_a_small_reference_weakens_the_evidence():
    random = np.random.default_rng(0)
    site, (label, score) = stays(1000, random, fidelity=0.6), stays(200, random)
    small, large = (judged(site, reference=[(label.repeat(n), score.repeat(n))]) for n in (1, 50))
    assert small["typical_auroc"].item() == approx(large["typical_auroc"].item())
    assert large["p_value"].item() < small["p_value"].item() / 100


def test_expected_is_the_auroc_that_narrower_true_risks_earn():
    found = simulate(0, narrower(0.15), each=1, sizes=np.full(4, 30_000)).as_audit()
    assert found["expected"][0] == approx(true_auroc() - 0.15, abs=0.015)


def test_a_shared_bend_is_what_spares_sites_of_another_case_mix():
    rest = Kind(sd=1.4, mean_sd=1.0, distort=BENDS["too extreme at high risks"])
    sites = simulate(0, sizes=np.full(10, 20_000), rest=rest).sites
    typical = Typical.of(sites)
    assert np.std(sites.slope - typical.slope_here) < np.std(sites.slope - typical.slope) / 2


@pytest.mark.slow
def test_the_detectable_drop_is_found_four_times_in_five():
    sizes = np.full(400, 400)
    drop = simulate(0, sizes=sizes).as_audit()["detectable_drop"].median()
    shifted = simulate(1, sizes=sizes, rest=Kind(auroc=true_auroc() - drop)).sites
    tests = Tests(shifted, Typical.of(shifted, simulate(2, sizes=sizes).sites), 0.05, 1.25)
    assert np.mean(tests.auroc_p < 0.05 / 400) == approx(0.8, abs=0.08)


def test_sound_sites_of_the_size_needed_mostly_hold():
    needed = simulate(0, sizes=np.full(10, 300)).as_audit()["stays_needed"].median()
    grown = pd.concat(simulate(s, sizes=np.full(20, int(needed))).as_audit() for s in range(3))
    assert 0.65 < (grown["advice"] == "holds").mean() < 0.95


def test_q_values_equal_statsmodels_and_skip_untested_sites():
    p_value = np.random.default_rng(0).random(30) ** 3
    found = q_values(np.append(p_value, np.nan))
    assert found[:-1] == approx(multipletests(p_value, method="fdr_bh")[1])
    assert np.isnan(found[-1])


def test_simes_with_equal_shares_is_the_least_adjusted_p_value():
    table = np.random.default_rng(0).random((4, 20)) ** 2
    table[3] = np.nan
    reference = [multipletests(row, method="fdr_bh")[1].min() for row in table[:3].T]
    assert simes(list(table), [1, 1, 1, 1]) == approx(reference)


def test_simes_with_unequal_shares_keeps_its_level():
    joined = simes(list(np.random.default_rng(0).random((3, 100_000))), [0.6, 0.3, 0.1])
    assert np.mean(joined < 0.05) == approx(0.05, abs=0.003)
