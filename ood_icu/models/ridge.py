"""Newton's method for ridge logistic regression on numbers and one-hot categories.

Leaving each site out solves it several times for each site, so a solver that can start from an
earlier answer, and keep its curvature, is worth having.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from ood_icu.models.summaries import MOST_DENSE_LEVELS

MOST_STEPS = 100
#: It stops once a step would gain less than this much log likelihood.
TOLERANCE = 1e-5
#: The curvature is computed afresh after a step that gains more than this.
LARGE_GAIN = 100.0


def log_loss(log_odds: NDArray, labels: NDArray) -> float:
    """The sum over stays."""
    softplus = np.maximum(log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds)))
    return float(softplus.sum() - log_odds @ labels)


class Ridge:
    """A solution has a coefficient for each of `penalties`, and then the intercept.

    `one_hot_columns` is as `Summaries` gives it. The intercept is not penalised.
    """

    def __init__(
        self, numbers: NDArray, one_hot_columns: NDArray, labels: NDArray, penalties: NDArray
    ) -> None:
        self.design = _design(numbers, one_hot_columns, len(penalties) + 1)
        self.labels, self.penalties = labels.astype(float), np.append(penalties, 0)
        self.steps = 0
        self._curvature: NDArray | None = None

    def solve(self, penalty: float, start: NDArray | None = None) -> NDArray:
        ridge, solution = penalty * self.penalties, start
        if solution is None:
            solution = np.zeros(len(ridge))
            solution[-1] = np.log(self.labels.sum() / (1 - self.labels).sum())
        log_odds = self.design @ solution
        for taken in range(MOST_STEPS):
            self.steps += 1
            risk = expit(log_odds)
            gradient = (self.labels - risk) @ self.design - ridge * solution
            step = self._step(risk * (1 - risk), ridge, gradient)
            if (gain := gradient @ step / 2) < TOLERANCE:
                return solution + step
            change = self.design @ step
            if gain > LARGE_GAIN or taken > 4:
                self._curvature = None
                cost = log_loss(log_odds, self.labels) + ridge @ solution**2 / 2
                while (
                    log_loss(log_odds + change, self.labels) + ridge @ (solution + step) ** 2 / 2
                    > cost
                ):
                    step, change = step / 2, change / 2
            solution, log_odds = solution + step, log_odds + change
        return solution

    def _step(self, variance: NDArray, ridge: NDArray, gradient: NDArray) -> NDArray:
        design = self.design
        if sparse.issparse(design):  # the curvature of many levels is too large to form
            shape = (len(ridge),) * 2
            curvature = LinearOperator(
                shape, lambda v: (variance * (design @ v)) @ design + ridge * v
            )
            diagonal = variance @ design.power(2) + ridge
            return cg(curvature, gradient, rtol=1e-4, M=sparse.diags_array(1 / diagonal))[0]
        if self._curvature is None:
            weighted = design * np.sqrt(variance)[:, None]
            self._curvature = weighted.T @ weighted
        return linalg.cho_solve(linalg.cho_factor(self._curvature + np.diag(ridge)), gradient)


def _design(numbers: NDArray, one_hot_columns: NDArray, width: int) -> Any:
    """The numbers, the one-hot columns and a column of ones."""
    stays, count = numbers.shape
    if width - count <= MOST_DENSE_LEVELS:
        design = np.zeros((stays, width))
        design[:, :count], design[:, -1] = numbers, 1
        np.put_along_axis(design, one_hot_columns, 1, axis=1)  # unknown falls on the ones
        return design
    rows, which = np.nonzero(one_hot_columns < width - 1)
    places = rows, one_hot_columns[rows, which] - count
    one_hot = sparse.csr_array((np.ones(len(rows)), places), (stays, width - 1 - count))
    return sparse.hstack([numbers, one_hot, np.ones((stays, 1))], "csr")
