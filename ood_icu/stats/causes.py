"""Dividing a site's drop in AUROC between its charting, its case mix, and the rest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ood_icu.stats.intervals import LEVEL, Interval
from ood_icu.stats.strata import Strata
from ood_icu.stats.tally import Array
from ood_icu.stats.verdicts import separation

DRAWS = 200


class SiteScores(NamedTuple):
    """Stays of one site or of several. `log_odds` is (ways of scoring them, stays)."""

    site: Array
    patient: Array
    label: Array
    log_odds: Array

    def resampled(self, rng: np.random.Generator) -> "SiteScores":
        """A bootstrap draw of the patients."""
        patient = np.unique(self.patient, return_inverse=True)[1]
        patients = patient.max() + 1
        counts = np.bincount(rng.integers(patients, size=patients), minlength=patients)
        rows = np.repeat(np.arange(len(patient)), counts[patient])
        return SiteScores(self.site[rows], patient[rows], self.label[rows], self.log_odds[:, rows])

    def auroc_and_spread(self, ways: Sequence[int]) -> tuple[Array, Array]:
        """The sites' mean AUROC and median SD of log odds, averaged over these ways of scoring."""
        figures = []
        for way in ways:
            strata = Strata.of(self.site, self.label, self.log_odds[way])
            weights = strata.events * (strata.stays - strata.events) / np.maximum(strata.stays, 1)
            means = strata.total(strata.score) / np.maximum(strata.stays, 1)
            squares = strata.total((strata.score - means[strata.group]) ** 2)
            spreads = np.sqrt(squares / np.maximum(strata.stays - 1, 1))
            spread = np.quantile(spreads, 0.5, weights=strata.stays, method="inverted_cdf")
            aurocs = np.nan_to_num(strata.auroc()[0])
            figures.append((weights @ aurocs / weights.sum() if weights.any() else np.nan, spread))
        auroc, spread = np.mean(figures, axis=0)
        return auroc, spread


def divide_drop(site: SiteScores, others: SiteScores, typical_auroc: float) -> dict[str, Interval]:
    """`drop`, and the `charting`, `case_mix` and `relation` that add up to it.

    `others` are in-domain stays: scored first as they are, and then, once or more, thinned to the
    site's charting. The intervals are from a bootstrap of both sets of patients.
    """
    offset = typical_auroc - others.auroc_and_spread([0])[0]
    copies = range(1, len(others.log_odds))

    def parts(site: SiteScores, others: SiteScores, thinned: Sequence[int]) -> Array:
        typical = others.auroc_and_spread([0])[0] + offset
        sparse, usual_spread = others.auroc_and_spread(thinned)
        auroc, spread = site.auroc_and_spread([0])
        # What those thinned stays would earn if their scores were spread as the site's are.
        rate, sparse = site.label.mean(), np.clip(sparse + offset, 1e-6, 1 - 1e-6)
        narrowing = separation(spread, rate) / separation(usual_spread, rate).clip(1e-9)
        alike = ndtr(ndtri(sparse) * narrowing)
        return np.array([typical - auroc, typical - sparse, sparse - alike, alike - auroc])

    rng, found = np.random.default_rng(0), parts(site, others, copies)
    drawn = [parts(site.resampled(rng), others.resampled(rng), copies) for _ in range(DRAWS)]
    half = ndtri((1 + LEVEL) / 2) * np.nanstd(drawn, axis=0, ddof=1)
    names = "drop", "charting", "case_mix", "relation"
    return {n: Interval(x, x - h, x + h) for n, x, h in zip(names, found, half, strict=True)}
