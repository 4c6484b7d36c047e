"""Gradient-boosted trees, stopped by validation loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ood_icu.models.baseline import Baseline, Examples, Fit

try:
    import lightgbm
except ModuleNotFoundError:
    raise ImportError("LightGBM comes with the `lightgbm` extra") from None


class LightGbm(Baseline):
    def __init__(self, rounds: int, patience: int, parameters: Mapping[str, Any]) -> None:
        self.rounds, self.patience, self.parameters = rounds, patience, parameters

    def fit(self, train: Examples, val: Examples, seed: int) -> Fit:
        fixed = {"objective": "binary", "deterministic": True, "force_col_wise": True}
        booster = lightgbm.train(
            {**self.parameters, **fixed, "seed": seed, "verbosity": -1},
            lightgbm.Dataset(*train),
            self.rounds,
            valid_sets=[lightgbm.Dataset(*val)],
            callbacks=[lightgbm.early_stopping(self.patience, verbose=False)],
        )
        leaves = sum(tree["num_leaves"] for tree in booster.dump_model()["tree_info"])
        text = np.frombuffer(booster.model_to_string().encode(), np.uint8)
        return Fit({"trees": text}, booster.num_trees(), leaves)

    def log_odds(self, weights: Mapping[str, NDArray], summaries: NDArray) -> NDArray:
        booster = lightgbm.Booster(model_str=weights["trees"].tobytes().decode())
        return np.asarray(booster.predict(summaries, raw_score=True))
