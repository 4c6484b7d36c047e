"""Ridge logistic regression on standardised columns, with its penalty chosen by validation loss."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ood_icu.models.baseline import Baseline, Examples, Fit
from ood_icu.models.ridge import Ridge, log_loss
from ood_icu.models.summaries import Summaries, fences


class Logistic(Baseline):
    """Its weights are `mean`, `scale` and `coefficients` for each column, and an `intercept`.

    The numbers are first clipped to `low` and `high`. `penalty` is the one that was chosen.
    """

    needs_stopping = False
    is_calibrated = True

    def __init__(self, penalties: Sequence[float]) -> None:
        if not penalties or min(penalties) <= 0:
            raise ValueError(f"penalties is {penalties}, and must list numbers above 0")
        self.penalties = sorted(penalties, reverse=True)

    def read(self, summaries: Summaries) -> Summaries:
        return summaries

    def fit(self, train: Examples, val: Examples, seed: int) -> Fit:
        scaler = _scaler(train.summaries)
        ridge, solution, fits = _ridge(scaler, train), None, []
        for penalty in self.penalties:  # each solution is a good start for the next
            solution = ridge.solve(penalty, solution)
            fits.append(_weights(scaler, solution, penalty))
        best = min(fits, key=lambda fit: log_loss(self.log_odds(fit, val.summaries), val.labels))
        return Fit(best, ridge.steps, len(best["coefficients"]) + 1)

    def refit(self, stays: Examples, first: Fit, seed: int) -> Fit:
        scaler, penalty = _scaler(stays.summaries), float(first.weights["penalty"][0])
        ridge = _ridge(scaler, stays)
        start = _solution(first.weights, stays.summaries.numbers.shape[1])
        weights = _weights(scaler, ridge.solve(penalty, start), penalty)
        return Fit(weights, ridge.steps, first.parameters)

    def log_odds(self, weights: Mapping[str, NDArray], summaries: Summaries) -> NDArray:
        count = summaries.numbers.shape[1]
        solution = _solution(weights, count)
        per_level = np.append(solution[:-1], 0)  # an unknown level adds nothing
        categories = per_level[summaries.one_hot_columns()].sum(1)
        return _standardised(weights, summaries) @ solution[:count] + categories + solution[-1]

    def coefficients(self, weights: Mapping[str, NDArray]) -> tuple[NDArray, NDArray]:
        return weights["coefficients"] / weights["scale"], weights["coefficients"]


def _scaler(summaries: Summaries) -> dict[str, NDArray]:
    limits, moments = [], []
    for column in summaries.numbers.T.astype(float):
        low, high = fences(column, column)
        tame = column[(low <= column) & (column <= high)]
        limits.append((low, high))
        moments.append((tame.mean(), tame.std()) if len(tame) else (0, 0))
    columns = summaries.one_hot_columns()
    counts = np.bincount(columns.ravel(), minlength=len(summaries.names) + 1)
    shares = counts[len(moments) : -1] / len(columns)
    means, spreads = np.reshape(moments, (-1, 2)).T
    spreads = np.concatenate([spreads, np.sqrt(shares * (1 - shares))])
    lows, highs = np.reshape(limits, (-1, 2)).T.copy()
    scale = np.where(spreads > 1e-6, spreads, 1)
    return {"mean": np.concatenate([means, shares]), "scale": scale, "low": lows, "high": highs}


def _standardised(scaler: Mapping[str, NDArray], summaries: Summaries) -> NDArray:
    """The numbers alone. An unknown one is the mean."""
    count = summaries.numbers.shape[1]
    numbers = np.clip(summaries.numbers, scaler.get("low", -np.inf), scaler.get("high", np.inf))
    scaled = (numbers - scaler["mean"][:count]) / scaler["scale"][:count]
    return np.where(np.isnan(scaled), 0, scaled)


# The solver leaves the one-hot columns as they are, so that they stay sparse. Standardising them
# would only change their penalties and the intercept, which these three functions allow for.


def _ridge(scaler: Mapping[str, NDArray], stays: Examples) -> Ridge:
    numbers = _standardised(scaler, stays.summaries)
    penalties = np.square(scaler["scale"])
    penalties[: numbers.shape[1]] = 1
    return Ridge(numbers, stays.summaries.one_hot_columns(), stays.labels, penalties)


def _weights(scaler: Mapping[str, NDArray], solution: NDArray, penalty: float) -> dict[str, Any]:
    levels, coefficients = slice(len(scaler["low"]), None), solution[:-1].copy()
    intercept = solution[-1:] + coefficients[levels] @ scaler["mean"][levels]
    coefficients[levels] *= scaler["scale"][levels]
    fitted = {"coefficients": coefficients, "intercept": intercept}
    return {**scaler, **fitted, "penalty": np.array([float(penalty)])}


def _solution(weights: Mapping[str, NDArray], numbers: int) -> NDArray:
    levels, solution = slice(numbers, None), weights["coefficients"].copy()
    solution[levels] /= weights["scale"][levels]
    return np.append(solution, weights["intercept"] - solution[levels] @ weights["mean"][levels])
