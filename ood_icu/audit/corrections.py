"""A correction: the line that turns a model's risks into better ones for one site."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from ood_icu.stats.stays import Array

_ROUND_RISKS = np.array([0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 50, 70, 80, 90, 95]) / 100


def example_risks(mean_risk: float) -> Array:
    """Up to three round risks, around the mean that the model predicts at a site."""
    around = logit(np.clip(mean_risk, 0.002, 0.9)) + np.array([[-1.2], [0], [1.2]])
    return np.unique(_ROUND_RISKS[np.abs(logit(_ROUND_RISKS) - around).argmin(axis=1)])


@dataclass(frozen=True)
class WorkedRisk:
    """What one predicted risk means, and the range that probably holds the true risk."""

    predicted: float
    corrected: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Correction:
    """The corrected risk is expit(intercept + slope * logit(risk))."""

    intercept: float
    slope: float
    worked_risks: tuple[WorkedRisk, ...] = ()

    @classmethod
    def rounded(cls, intercept: float, slope: float) -> Self:
        """The line as a card's formula prints it, so that the card and `correct` agree exactly."""
        odds_factor = float(f"{np.exp(np.clip(intercept, -700, 700)):.4g}")
        return cls(float(np.log(odds_factor)), float(f"{slope:.4g}"))

    def apply(self, risk: Array | float) -> Array:
        return expit(self.intercept + self.slope * logit(risk))

    def threshold(self, issued: float) -> float:
        """The threshold on corrected risks that alerts for the same stays as `issued` does.

        It is a hair lower, so that a score exactly at the threshold still alerts after rounding.
        """
        return float(self.apply(issued)) * (1 - 1e-12)
