"""Each figure against an independent reference."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics
from statsmodels.stats.multitest import fdrcorrection
from statsmodels.stats.proportion import proportion_confint

from benchmarks.simulated.sites import stays
from ood_icu.config import Measure
from ood_icu.questions.alerts import alert_figures, net_benefit
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.hypothesis_tests import q_values
from ood_icu.stats.intervals import measure_interval, oe_interval, wilson
from ood_icu.stats.stays import Remainder, Stays, are_probabilities

tied_rows = st.lists(st.tuples(st.booleans(), st.integers(0, 8).map(lambda n: n / 8)), max_size=30)
both_classes = tied_rows.map(lambda rows: [*rows, (True, 0.5), (False, 0.25)])


def sample_of(rows):
    return Stays.of([label for label, _ in rows], [score for _, score in rows])


@given(both_classes)
def test_measures_equal_scikit_learns(rows):
    sample, (label, score) = sample_of(rows), zip(*rows, strict=True)
    assert sample.auroc == approx(metrics.roc_auc_score(label, score))
    assert sample.auprc == approx(metrics.average_precision_score(label, score))
    assert sample.brier == approx(metrics.brier_score_loss(label, score))


@given(tied_rows, both_classes)
def test_a_remainder_equals_the_other_sites_stays(site, others):
    label, score = zip(*site, *others, strict=True)
    found = Remainder(Stays.of(label, score, group=[0] * len(site) + [1] * len(others)))
    direct = sample_of(others)
    for name in ("stays", "events", "auroc", "auprc", "brier"):
        assert getattr(found, name)[0] == approx(getattr(direct, name).item(), abs=1e-12)


@given(both_classes, st.sampled_from(Measure))
def test_an_interval_holds_its_estimate_and_is_never_a_point(rows, measure):
    value, low, high = measure_interval(sample_of(rows), measure).at(0)
    assert 0 <= low <= value <= high <= 1
    assert low < high


@pytest.mark.parametrize("label", [[], [0, 0, 0], [1, 1, 1]])
def test_one_class_has_no_auroc(label):
    sample = Stays.of(label, [0.1, 0.2, 0.3][: len(label)])
    assert np.isnan([sample.auprc, *measure_interval(sample, Measure.auroc)]).all()


def test_auroc_variance_is_delongs():
    label, score = stays(200, np.random.default_rng(0))
    score = score.round(2)
    pairs = (np.sign(score[label][:, None] - score[~label]) + 1) / 2
    delong = sum(pairs.mean(axis).var(ddof=1) / pairs.shape[1 - axis] for axis in (0, 1))
    assert Stays.of(label, score).auroc_variance == approx(delong)


def test_copies_of_a_stay_add_no_certainty():
    label, score = stays(400, np.random.default_rng(0))
    once = Stays.of(label, score)
    thrice = Stays.of(label.repeat(3), score.repeat(3), np.arange(400).repeat(3))
    for measure in Measure:
        assert measure_interval(thrice, measure).at(0) == approx(
            measure_interval(once, measure).at(0), 2e-3
        )
    assert oe_interval(Evidence.of(thrice, True)).at(0) == approx(
        oe_interval(Evidence.of(once, True)).at(0), 2e-3
    )


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_wilson_equals_statsmodels(hits):
    assert wilson(hits / 20, 20)[1:] == approx(proportion_confint(hits, 20, method="wilson"))


def test_alert_figures_follow_the_confusion_matrix():
    label, score = stays(500, np.random.default_rng(0))
    score = score.round(1)  # a score equal to the threshold alerts
    (tn, fp), (fn, tp) = metrics.confusion_matrix(label, score >= 0.2)
    found = {name: v.item() for name, v in alert_figures(Stays.of(label, score), 0.2).items()}
    assert [found[name] for name in ("sensitivity", "specificity", "ppv", "npv")] == approx(
        [tp / (tp + fn), tn / (tn + fp), tp / (tp + fp), tn / (tn + fn)]
    )
    assert found["ppv_low"] == approx(proportion_confint(tp, tp + fp, method="wilson")[0])
    assert net_benefit(500, tp + fp, tp, 0.2).value == approx((tp - fp / 4) / 500)


@pytest.mark.parametrize(
    ("score", "expected"), [([0, 0.4, 1], True), ([0, 1], False), ([0.4, 40], False)]
)
def test_what_counts_as_probabilities(score, expected):
    assert are_probabilities(np.array(score)) is expected


def test_case_weights_give_scikit_learns_weighted_figures():
    random = np.random.default_rng(0)
    label, score = stays(400, random)
    own = replace(Stays.of(label, score.round(2)), weight=random.uniform(0.2, 5, 400))
    columns = {"y_true": own.label, "sample_weight": own.weight}
    assert own.auroc == approx(metrics.roc_auc_score(y_score=own.score, **columns))
    assert own.auprc == approx(metrics.average_precision_score(y_score=own.score, **columns))
    assert own.brier == approx(metrics.brier_score_loss(y_proba=own.score, **columns))
    assert own.patients == 400


def test_q_values_equal_statsmodels_and_skip_the_untested():
    p_value = np.random.default_rng(0).random(30) ** 3
    found = q_values(np.append(p_value, np.nan))
    assert found == approx([*fdrcorrection(p_value)[1], np.nan], nan_ok=True)
