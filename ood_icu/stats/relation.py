"""The in-domain relation of score to outcome, and what it predicts at a site.

Tallies here are of shape (sites, bins), on each site's in-domain `Scale`.
"""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import expit, ndtr

from ood_icu.stats.logistic import Fit, fit_logistic
from ood_icu.stats.scale import GRID
from ood_icu.stats.tally import Array, Tally, below, ratio

_KNOTS = np.array([-2.0, -1.0, 0.0, 1.0, 2.0])


def _bends() -> Array:
    """Natural cubic splines, each 1 at one inner knot and 0 at the rest, straight outside."""
    spline = CubicSpline(_KNOTS, np.eye(len(_KNOTS))[:, 1:-1], bc_type="natural")
    inside = GRID.clip(_KNOTS[0], _KNOTS[-1])
    return spline(inside) + spline(inside, 1) * (GRID - inside)[:, None]


_DESIGN = np.column_stack([np.ones_like(GRID), GRID, _bends()])
# The line is all but free. A bend of one logit needs some evidence, which keeps the fit
# determined when the scores take only a few values.
_PENALTY = np.array([1e-4, 1e-2, 1.0, 1.0, 1.0])


class Relation:
    """Risk as a smooth function of the score, fitted on each site's in-domain stays."""

    def __init__(self, in_domain: Tally) -> None:
        self.in_domain = in_domain
        self.fit = fit_logistic(_DESIGN, in_domain, _PENALTY)
        self.risk = _risk(self.fit)

    def outcomes(self, site: Tally) -> Tally:
        """The events and non-events that the site's scores would bring in-domain."""
        return Tally(site.stays * self.risk, site.stays * (1 - self.risk))

    def concordance(self, site: Tally) -> Array:
        """The AUROC that they would earn (model-based concordance)."""
        expected = self.outcomes(site)
        events, others = expected.sizes
        with_itself = np.vecdot(expected.events, 1 - self.risk)
        concordant = np.vecdot(expected.events, below(expected.others)) - with_itself / 2
        return ratio(concordant, (events * others - with_itself) * (site.stays.sum(axis=-1) > 1))

    def offset_test(self, site: Tally) -> Array:
        """Two-sided p-value for the site's log-odds lying off the relation by a constant.

        A likelihood-ratio test on both samples, so the relation's own error counts.
        """
        common = fit_logistic(_DESIGN, self.in_domain + site, _PENALTY, self.fit.coefficients)
        site = _half_an_event_nearer(site, _risk(common))
        common = fit_logistic(_DESIGN, self.in_domain + site, _PENALTY, common.coefficients)
        both = Tally(
            np.hstack([self.in_domain.events, site.events]),
            np.hstack([self.in_domain.others, site.others]),
        )
        design = np.column_stack([np.vstack([_DESIGN, _DESIGN]), np.repeat([0, 1], len(GRID))])
        start = np.pad(common.coefficients, [(0, 0), (0, 1)])
        apart = fit_logistic(design, both, np.append(_PENALTY, 1e-4), start)
        return 2 * ndtr(-np.sqrt(2 * np.maximum(apart.log_likelihood - common.log_likelihood, 0)))


def _risk(fit: Fit) -> Array:
    return expit(fit.coefficients @ _DESIGN.T)


def _half_an_event_nearer(site: Tally, risk: Array) -> Tally:
    """A continuity correction. Without it, small sites with no events are flagged too often."""
    gap = (site.stays * risk - site.events).sum(axis=-1, keepdims=True)
    weight = site.stays * risk * (1 - risk)
    moved = gap.clip(-0.5, 0.5) * np.nan_to_num(ratio(weight, weight.sum(axis=-1, keepdims=True)))
    return Tally(site.events + moved, site.others - moved)
