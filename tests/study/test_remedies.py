"""Remedies and causes on made-up scores, against scikit-learn, statsmodels and known truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.metrics import brier_score_loss, roc_auc_score

from benchmarks import simulated_remedies as simulated
from ood_icu.audit.corrections import Correction
from ood_icu.audit.decision import Decision, RemedyResults, Step, Use, after_remedies
from ood_icu.config import Tolerance
from ood_icu.data.synthetic import Synthetic
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.stats.stays import Stays
from ood_icu.study.causes import changed_relations, divide_drop, shares_to_keep, thinned
from ood_icu.study.remedies import HeldOutStays, Remedy, cross_corrected, divide, remedy_row


def site(count=2000, seed=0):
    rng = np.random.default_rng(seed)
    truth, patient = rng.normal(-2, 1.5, count), np.arange(count) // 2
    noisy = expit(truth + rng.normal(0, 1.5, count))
    label = rng.random(count) < expit(truth)
    return HeldOutStays(label, noisy, patient, divide(patient, 0), np.ones(count)), expit(truth)


def test_a_patient_is_in_one_part_and_a_parts_labels_do_not_shape_its_scores():
    stays, _ = site()
    label, score, part = stays.label, stays.score, stays.part
    assert (part[::2] == part[1::2]).all()
    assert list(np.bincount(part)) == [400] * 5
    sites = (Stays.of(y, score, None, stays.patient % 4) for y in (label, label ^ (part == 0)))
    before, after = (cross_corrected(each, part, (), Tolerance()) for each in sites)
    assert list(before == after) == list(part == 0)


def test_a_correction_that_clearly_does_harm_is_taken_back():
    given = Decision(Use.corrected, Step.apply_correction, correction=Correction(0.5, 1.0))
    assert after_remedies(given, RemedyResults(correction_helps=True)) == given
    revised = after_remedies(given, RemedyResults(correction_hurts=True))
    assert (revised.use, revised.line, revised.advice) == ("provisional", (0, 1), "collect_more")


def test_gains_are_scikit_learns_within_parts():
    stays, truth = site()
    label, part = stays.label, stays.part
    after = truth ** (1 + part)  # each part's model has a scale of its own, which pooling would mix
    row = remedy_row(Remedy.retrain, stays, after, 0.01)
    own = [part == k for k in range(5)]
    within = [
        roc_auc_score(label[r], after[r]) - roc_auc_score(label[r], stays.score[r]) for r in own
    ]
    assert row["delta_auroc"] == pytest.approx(
        np.average(within, weights=[label[r].var() for r in own])
    )
    change = brier_score_loss(label, after) - brier_score_loss(label, stays.score)
    assert row["delta_brier"] == pytest.approx(change)
    assert (row["helps"], row["hurts"]) == (True, False)
    assert remedy_row(Remedy.retrain, stays._replace(score=truth), stays.score, 0.01)["hurts"]
    assert not remedy_row(Remedy.retrain, stays, after, row["delta_auroc"] + 0.001)["helps"]


def test_a_site_with_a_few_events_gets_no_figure():
    stays, truth = site(60)
    row = remedy_row(Remedy.recalibrate, stays._replace(label=np.arange(60) < 4), truth, 0.01)
    assert np.isnan([row["brier"], row["delta_brier"], row["delta_auroc"]]).all()
    assert not row["helps"]


@pytest.mark.slow
def test_intervals_cover_where_adapting_is_all_noise():
    sites = simulated.adapted_sites(simulated.fine_tuned, 500, 0, 0, studies=150)
    assert min(simulated.covered(sites, figure) for figure in ("auroc", "brier")) >= 0.92
    assert (sites["auroc_low"] > 0).mean() <= 0.01


def test_thinned_stays_are_charted_as_the_site_is():
    cohort = Synthetic(4, 3000, shift=0).read("mortality", {})
    rng, hours, stays = np.random.default_rng(0), cohort.hours.copy(), cohort.stays.copy()
    hours[:, :, 0][rng.random(hours.shape[:2]) < 0.8] = np.nan
    hours[rng.random(len(hours)) < 0.6, :, 1] = np.nan
    stays.loc[::2, "weight"] = np.nan
    sparse = replace(cohort, hours=hours, stays=stays)
    keep = shares_to_keep(cohort, sparse)
    alike = thinned(cohort, keep, keep.index, 0)
    np.testing.assert_allclose(alike.measured().mean(), sparse.measured().mean(), atol=0.03)
    counts = [(~np.isnan(each.hours)).sum((0, 1)) for each in (alike, sparse)]
    np.testing.assert_allclose(*counts, rtol=0.07)
    np.testing.assert_array_equal(
        thinned(cohort, keep, ["map"], 0).hours[:, :, 0], cohort.hours[:, :, 0]
    )
    assert (shares_to_keep(sparse, cohort).loc[["heart_rate", "map"], "stays"] == 1).all()


@pytest.mark.parametrize(
    ("cause", "spread", "charted", "slope"),
    [("charting", 1, 0, 1), ("case_mix", 0.55, 1, 1), ("relation", 1, 1, 0.5)],
)
def test_each_cause_gets_the_drop_that_it_makes(monkeypatch, cause, spread, charted, slope):
    monkeypatch.setattr("ood_icu.study.causes.DRAWS", 30)
    rng, count = np.random.default_rng(0), 8000

    def stays(spread, slope, *charting):
        kept, lost = rng.normal(0, spread, (2, count)) * [[0.9], [1.3]]
        label = rng.random(count) < expit(slope * (kept + lost) - 2.3)
        return [Stays.of(label, kept + share * lost, np.arange(count)) for share in charting]

    (here,), others = stays(spread, slope, charted), stays(1, 1, 1, charted)
    parts = divide_drop(here, others, typical := roc_auc_score(others[0].label, others[0].score))
    drop = parts.pop("drop").value
    assert drop == pytest.approx(typical - roc_auc_score(here.label, here.score))
    assert sum(part.value for part in parts.values()) == pytest.approx(drop)
    assert parts.pop(cause).low > 0.75 * drop > 0.05
    assert all(abs(part.value) < 0.025 for part in parts.values())


def test_only_the_input_whose_relation_changed_is_named():
    rng, here = np.random.default_rng(0), np.arange(6000) < 1500
    inputs = pd.DataFrame(rng.normal(size=(6000, 4)), columns=["same", "changed", "idle", "absent"])
    inputs.loc[here, "absent"] = np.nan
    label = rng.random(6000) < expit(
        inputs["same"] + np.where(here, -0.6, 0.6) * inputs["changed"] - 2
    )
    rows = np.flatnonzero(here), np.flatnonzero(~here)
    table = changed_relations(inputs, label.to_numpy(), *rows, DisclosureControl(10), np.ones(6000))
    (found,) = table.to_dict("records")
    theirs = sm.Logit(label[here], sm.add_constant(inputs["changed"][here])).fit(disp=0)
    assert found["feature"] == "changed"
    assert found["odds_here"] == pytest.approx(np.exp(theirs.params["changed"]), rel=0.01)
    assert found["odds_elsewhere"] > 1.4
