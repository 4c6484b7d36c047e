"""Ridge logistic regression on standardised columns, and its solver."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from ood_icu.models.baseline import (
    MOST_DENSE_LEVELS,
    NO_FENCE,
    Baseline,
    Examples,
    Fit,
    StaySummaries,
    fences,
    one_hot_matrix,
)
from ood_icu.stats.regression import softplus

MOST_STEPS = 100
#: The solver stops once a step would gain less than this much log likelihood.
TOLERANCE = 1e-5
#: The Hessian is computed afresh after a step that gains more than this.
LARGE_GAIN = 10.0


def log_loss(log_odds: NDArray, labels: NDArray, case_weights: NDArray | None = None) -> float:
    """The negative log likelihood, summed over stays."""
    losses = softplus(log_odds) - log_odds * labels
    return float(losses.sum() if case_weights is None else losses @ case_weights)


class Ridge:
    """Penalised logistic regression by Newton's method, reusing its Hessian between small steps.

    That makes it faster than scikit-learn's `newton-cholesky`, as `benchmarks.statistics` checks.
    A solution has a coefficient for each of `penalties`, and then the intercept.
    `one_hot_columns` is as `StaySummaries` gives it. The intercept is not penalised.
    """

    def __init__(
        self,
        numbers: NDArray,
        one_hot_columns: NDArray,
        labels: NDArray,
        penalties: NDArray,
        case_weights: NDArray | None = None,
    ) -> None:
        self.design = _design_matrix(numbers, one_hot_columns, len(penalties))
        self.labels = labels.astype(float)
        self.penalties = np.append(penalties, 0)
        self.case_weights = np.ones(len(labels)) if case_weights is None else case_weights
        self.steps = 0
        self._hessian: NDArray | None = None

    def solve(self, penalty: float, start: NDArray | None = None) -> NDArray:
        """The solution at this overall penalty, searched for from any earlier solution `start`."""
        ridge, weight = penalty * self.penalties, self.case_weights

        def cost(solution: NDArray, log_odds: NDArray) -> float:
            return log_loss(log_odds, self.labels, weight) + ridge @ solution**2 / 2

        solution = start
        if solution is None:
            solution = np.zeros(len(ridge))
            solution[-1] = np.log(weight @ self.labels / (weight @ (1 - self.labels)))
        log_odds = self.design @ solution
        for taken in range(MOST_STEPS):
            self.steps += 1
            risk = expit(log_odds)
            gradient = (weight * (self.labels - risk)) @ self.design - ridge * solution
            step = self._newton_step(weight * risk * (1 - risk), ridge, gradient)
            gain = gradient @ step / 2
            if gain < TOLERANCE:
                return solution + step
            change = self.design @ step
            if gain > LARGE_GAIN or taken > 4:
                self._hessian = None
                present_cost = cost(solution, log_odds)
                while cost(solution + step, log_odds + change) > present_cost:
                    step, change = step / 2, change / 2
            solution, log_odds = solution + step, log_odds + change
        return solution

    def _newton_step(self, variance: NDArray, ridge: NDArray, gradient: NDArray) -> NDArray:
        design = self.design
        if sparse.issparse(design):  # the Hessian of many levels is too large to form
            shape = (len(ridge),) * 2
            hessian = LinearOperator(
                shape, lambda v: (variance * (design @ v)) @ design + ridge * v
            )
            diagonal = variance @ design.power(2) + ridge
            return cg(hessian, gradient, rtol=1e-4, M=sparse.diags_array(1 / diagonal))[0]
        if self._hessian is None:
            weighted = design * np.sqrt(variance)[:, None]
            self._hessian = weighted.T @ weighted
        return np.linalg.solve(self._hessian + np.diag(ridge), gradient)


def _design_matrix(numbers: NDArray, one_hot_columns: NDArray, width: int) -> Any:
    """`width` columns of numbers and levels, and a last one of ones. Sparse with many levels."""
    stays, count = numbers.shape
    if width - count >= MOST_DENSE_LEVELS:
        levels = one_hot_matrix(one_hot_columns, count, width)
        return sparse.hstack([numbers, levels, np.ones((stays, 1))], "csr")
    design = np.zeros((stays, width + 1), order="F")
    design[:, :count] = numbers
    design[:, -1] = 1
    np.put_along_axis(design, one_hot_columns, 1, axis=1)  # an unknown level falls on the ones
    return design


class Logistic(Baseline):
    """Ridge logistic regression, at whichever of `penalties` has the lowest validation loss.

    Its weights are the `mean`, `scale` and `coefficients` of each column, the `intercept`, the
    chosen `penalty`, and the limits `low` and `high` to which numbers are first clipped.
    """

    needs_stopping = False
    is_calibrated = True
    takes_weights = True

    def __init__(self, penalties: Sequence[float]) -> None:
        if not penalties or min(penalties) <= 0:
            raise ValueError(f"penalties is {penalties}, and must list numbers above 0")
        self.penalties = sorted(penalties, reverse=True)

    def read(self, summaries: StaySummaries) -> StaySummaries:
        return summaries

    def fit(self, train: Examples, val: Examples, seed: int) -> Fit:
        scaler = _scaler(train.summaries)
        ridge = _ridge(scaler, train)
        solution, fits = None, []
        for penalty in self.penalties:  # each solution is a good start for the next
            solution = ridge.solve(penalty, solution)
            fits.append(_weights(scaler, solution, penalty))
        scores = (self.log_odds(fit, val.summaries) for fit in fits)
        best = fits[np.argmin([log_loss(odds, val.labels, val.case_weights) for odds in scores])]
        return Fit(best, ridge.steps, len(best["coefficients"]) + 1)

    def refit(self, stays: Examples, first: Fit, seed: int) -> Fit:
        scaler = _scaler(stays.summaries)
        penalty = float(first.weights["penalty"][0])
        ridge = _ridge(scaler, stays)
        start = _solution(first.weights, stays.summaries.numbers.shape[1])
        weights = _weights(scaler, ridge.solve(penalty, start), penalty)
        return Fit(weights, ridge.steps, first.parameters)

    def log_odds(self, weights: Mapping[str, NDArray], summaries: StaySummaries) -> NDArray:
        count = summaries.numbers.shape[1]
        solution = _solution(weights, count)
        per_level = np.append(solution[:-1], 0)  # an unknown level adds nothing
        categories = per_level.take(summaries.one_hot_columns().T).sum(0)
        return _standardised(weights, summaries) @ solution[:count] + categories + solution[-1]

    def coefficients(self, weights: Mapping[str, NDArray]) -> tuple[NDArray, NDArray]:
        return weights["coefficients"] / weights["scale"], weights["coefficients"]

    def intercept(self, weights: Mapping[str, NDArray]) -> float:
        """The log odds where every column is 0, to go with the coefficients per unit."""
        return float(weights["intercept"][0] - self.coefficients(weights)[0] @ weights["mean"])


def _scaler(summaries: StaySummaries) -> dict[str, NDArray]:
    """Each column's `mean` and `scale`, and each number's fences `low` and `high`."""
    limits, moments = [], []
    for column in summaries.numbers.T.astype(float, order="C"):
        known = ~np.isnan(column)
        if not known.all() and summaries.policy.is_small_cell(summaries.patients[known]):
            low = high = 0.0  # drop the column, or the equation would show a few patients' mean
        else:
            low, high = _rounded_outwards(*fences(column, column))
        inside = column[(low <= column) & (column <= high)]
        limits.append((low, high))
        moments.append((inside.mean(), inside.std()) if len(inside) else (0, 0))
    columns = summaries.one_hot_columns()
    counts = np.bincount(columns.ravel("K"), minlength=len(summaries.names) + 1)
    shares = counts[len(moments) : -1] / len(columns)
    means, spreads = np.reshape(moments, (-1, 2)).T
    spreads = np.concatenate([spreads, np.sqrt(shares * (1 - shares))])
    lows, highs = np.reshape(limits, (-1, 2)).T.copy()
    scale = np.where(spreads > 1e-6, spreads, 1)
    return {"mean": np.concatenate([means, shares]), "scale": scale, "low": lows, "high": highs}


def _rounded_outwards(low: float, high: float) -> tuple[float, float]:
    """Rounded fences. The equation shows them, and exact ones would reveal two patients' values."""
    if high == NO_FENCE:
        return low, high
    step = 10 ** np.floor(np.log10((high - low) / 3))
    return np.floor(low / step) * step, np.ceil(high / step) * step


def _standardised(scaler: Mapping[str, NDArray], summaries: StaySummaries) -> NDArray:
    """The numbers, clipped and standardised. An unknown one becomes 0, the mean."""
    count = summaries.numbers.shape[1]
    numbers = np.asfortranarray(summaries.numbers)  # so that NumPy's loops run along the stays
    numbers = np.clip(numbers, scaler.get("low", -np.inf), scaler.get("high", np.inf))
    scaled = (numbers - scaler["mean"][:count]) / scaler["scale"][:count]
    return np.where(np.isnan(scaled), 0, scaled)


# The solver leaves the one-hot columns as they are, so that they stay sparse. Standardising them
# would only change their penalties and the intercept, which these three functions allow for.


def _ridge(scaler: Mapping[str, NDArray], stays: Examples) -> Ridge:
    """The problem for the solver."""
    numbers = _standardised(scaler, stays.summaries)
    penalties = np.square(scaler["scale"])
    penalties[: numbers.shape[1]] = 1
    return Ridge(
        numbers, stays.summaries.one_hot_columns(), stays.labels, penalties, stays.case_weights
    )


def _weights(scaler: Mapping[str, NDArray], solution: NDArray, penalty: float) -> dict[str, Any]:
    """The stored weights for a solution of `Ridge`."""
    levels = slice(len(scaler["low"]), None)
    coefficients = solution[:-1].copy()
    intercept = solution[-1:] + coefficients[levels] @ scaler["mean"][levels]
    coefficients[levels] *= scaler["scale"][levels]
    fitted = {"coefficients": coefficients, "intercept": intercept}
    return {**scaler, **fitted, "penalty": np.array([float(penalty)])}


def _solution(weights: Mapping[str, NDArray], numbers: int) -> NDArray:
    """The inverse of `_weights`."""
    levels = slice(numbers, None)
    solution = weights["coefficients"].copy()
    solution[levels] /= weights["scale"][levels]
    return np.append(solution, weights["intercept"] - solution[levels] @ weights["mean"][levels])
