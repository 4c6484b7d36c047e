"""Ridge logistic regression, with its penalty chosen by validation loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from ood_icu.models.baseline import Baseline, Examples, Fit


@dataclass(frozen=True)
class Logistic(Baseline):
    penalties: Sequence[float]

    def fit(self, train: Examples, val: Examples, seed: int) -> Fit:
        known = np.ma.masked_invalid(train.summaries.astype(float))
        spread = known.std(0).filled(0)
        scaler = {"mean": known.mean(0).filled(0), "scale": np.where(spread > 1e-6, spread, 1)}
        inputs, val_inputs = _scaled(scaler, train.summaries), _scaled(scaler, val.summaries)
        fits = [
            LogisticRegression(C=1 / penalty, solver="newton-cholesky").fit(inputs, train.labels)
            for penalty in self.penalties
        ]
        losses = [log_loss(val.labels, f.predict_proba(val_inputs), labels=[0, 1]) for f in fits]
        best = fits[np.argmin(losses)]
        weights = scaler | {"coefficients": best.coef_[0], "intercept": best.intercept_}
        return Fit(weights, int(best.n_iter_[0]), best.coef_.size + 1)

    def log_odds(self, weights: Mapping[str, NDArray], summaries: NDArray) -> NDArray:
        return _scaled(weights, summaries) @ weights["coefficients"] + weights["intercept"]


def _scaled(scaler: Mapping[str, NDArray], summaries: NDArray) -> NDArray:
    return np.nan_to_num((summaries - scaler["mean"]) / scaler["scale"])
