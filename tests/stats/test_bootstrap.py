from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy.stats import binom
from sklearn import metrics

from benchmarks.simulated.sites import stays
from ood_icu.stats.bootstrap import bootstrap, percentile_interval, resampled, resamples
from ood_icu.stats.stays import Stays

REFERENCES = {
    "auroc": metrics.roc_auc_score,
    "auprc": metrics.average_precision_score,
    "brier": metrics.brier_score_loss,
    "oe_ratio": lambda label, score: label.sum() / score.sum(),
}


@pytest.mark.parametrize("patients", [1, 20, 5000])
def test_resamples_are_multinomial(patients):
    counts = np.hstack(list(resamples(patients, 501)))
    assert counts.shape == (patients, 501)
    assert (counts.sum(axis=0) == patients).all()
    shares = [(counts == times).mean() for times in range(4)]
    assert shares == approx(binom.pmf(range(4), patients, 1 / patients), abs=2 / counts.size**0.5)
    assert counts.mean(axis=1) == approx(1, abs=0.25)


@pytest.mark.parametrize("name", REFERENCES)
def test_each_draw_equals_the_figure_of_its_patients_stays(name):
    label, score = stays(300, np.random.default_rng(0))
    sample = Stays.of(label, score.round(2), np.arange(300) // 2)
    rows = [np.arange(300).repeat(n[sample.patient].astype(int)) for n in next(resamples(150, 5)).T]
    expected = [REFERENCES[name](sample.label[drawn], sample.score[drawn]) for drawn in rows]
    assert bootstrap(resampled(sample, name, 150), 150, 5) == approx(expected)


def test_row_order_does_not_change_the_draws():
    label, score = stays(300, np.random.default_rng(0))
    forward, backward = Stays.of(label, score), Stays.of(label[::-1], score[::-1])
    assert percentile_interval(forward, "auroc", 200).at(0) == percentile_interval(
        backward, "auroc", 200
    ).at(0)


def test_draws_with_one_class_are_left_out():
    assert percentile_interval(Stays.of([0, 0, 1], [0.1, 0.2, 0.9]), "auroc", 200).at(0) == (
        1,
        1,
        1,
    )


def test_a_draw_within_sites_equals_the_figure_of_its_weighted_stays():
    label, score = stays(300, np.random.default_rng(0))
    sites = Stays.of(label, score.round(2), np.arange(300) // 2, np.arange(300) // 100 * 2)
    weighted = [replace(sites, weight=n[sites.patient]) for n in next(resamples(150, 5)).T]
    drawn = bootstrap(resampled(sites, "within_auroc", 150), 150, 5)
    assert drawn == approx([each.tally.within_auroc for each in weighted])
