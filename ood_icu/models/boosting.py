"""Gradient-boosted trees, stopped by validation loss."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ood_icu.errors import UserError, did_you_mean
from ood_icu.models.baseline import Baseline, Examples, Fit, StaySummaries

try:
    import lightgbm
except ModuleNotFoundError:
    raise ImportError("LightGBM comes with the `lightgbm` extra") from None


class LightGbm(Baseline):
    def __init__(self, rounds: int, patience: int, parameters: Mapping[str, Any]) -> None:
        self.rounds, self.patience, self.parameters = rounds, patience, parameters
        # LightGBM itself ignores a name that it does not know, and has no public list of them.
        aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()
        known = {alias for names in aliases.values() for alias in names}
        for name in parameters.keys() - known:
            raise UserError(f"LightGBM has no parameter {name}.{did_you_mean(name, known)}")

    def read(self, summaries: StaySummaries) -> Any:
        return summaries.matrix()

    def fit(self, train: Examples, val: Examples, seed: int) -> Fit:
        fixed = {"objective": "binary", "deterministic": True, "force_col_wise": True}
        booster = lightgbm.train(
            {**self._threading(), **self.parameters, **fixed, "seed": seed, "verbosity": -1},
            lightgbm.Dataset(*train),
            self.rounds,
            valid_sets=[lightgbm.Dataset(*val)],
            callbacks=[lightgbm.early_stopping(self.patience, verbose=False)],
        )
        leaves = sum(tree["num_leaves"] for tree in booster.dump_model()["tree_info"])
        text = np.frombuffer(booster.model_to_string().encode(), np.uint8)
        return Fit({"trees": text}, booster.num_trees(), leaves)

    def log_odds(self, weights: Mapping[str, NDArray], summaries: Any) -> NDArray:
        booster = lightgbm.Booster(model_str=weights["trees"].tobytes().decode())
        return np.asarray(booster.predict(summaries, raw_score=True, **self._threading()))

    def _threading(self) -> dict[str, Any]:
        # On macOS, LightGBM's OpenMP and PyTorch's crash each other with more than one thread.
        clash = sys.platform == "darwin" and "torch" in sys.modules
        return {"num_threads": 1 if clash else self.threads}
