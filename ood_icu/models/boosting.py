"""Gradient-boosted trees, stopped by validation loss."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from ood_icu.errors import UserError, did_you_mean
from ood_icu.models.baseline import OPENMP_LIMIT, Baseline, Examples, Fit, StaySummaries

try:
    import lightgbm
except ModuleNotFoundError:
    raise ImportError("LightGBM comes with the `lightgbm` extra") from None
except OSError:  # its library needs OpenMP, which a Mac lacks
    raise ImportError("LightGBM needs OpenMP, as from `brew install libomp` on a Mac") from None

_OPENMP = ThreadpoolController().select(user_api="openmp")


class LightGbm(Baseline):
    """LightGBM. A parameter may go by any of its aliases, and `overrides` replace `parameters`."""

    takes_weights = True

    def __init__(
        self, rounds: int, patience: int, parameters: Mapping[str, Any], **overrides: Any
    ) -> None:
        self.parameters = _by_main_name(parameters) | _by_main_name(overrides)
        self.rounds = self.parameters.pop("num_iterations", rounds)
        self.patience = self.parameters.pop("early_stopping_round", patience)
        self.parameters.setdefault("num_threads", OPENMP_LIMIT)
        if self.parameters.setdefault("objective", "binary") != "binary":
            raise UserError("LightGBM's objective must be binary, for log odds. Leave it out.")

    def read(self, summaries: StaySummaries) -> Any:
        return summaries.matrix()

    def fit(self, train: Examples, val: Examples, seed: int) -> Fit:
        defaults = {"deterministic": True, "seed": seed, "verbosity": -1}
        defaults["force_col_wise"] = not self.parameters.get("force_row_wise")
        with self._limit_threads():
            booster = lightgbm.train(
                defaults | self.parameters,
                lightgbm.Dataset(*train, weight=train.case_weights),
                self.rounds,
                valid_sets=[lightgbm.Dataset(*val, weight=val.case_weights)],
                callbacks=[lightgbm.early_stopping(self.patience, verbose=False)],
            )
            leaves = sum(tree["num_leaves"] for tree in booster.dump_model()["tree_info"])
            text = np.frombuffer(booster.model_to_string().encode(), np.uint8)
        return Fit({"trees": text}, booster.num_trees(), leaves)

    def log_odds(self, weights: Mapping[str, NDArray], summaries: Any) -> NDArray:
        threads = self.parameters["num_threads"]
        with self._limit_threads():
            booster = lightgbm.Booster(model_str=weights["trees"].tobytes().decode())
            return np.asarray(booster.predict(summaries, raw_score=True, num_threads=threads))

    def _limit_threads(self) -> AbstractContextManager:
        # On macOS, LightGBM's OpenMP and PyTorch's crash each other with more than one thread.
        clash = sys.platform == "darwin" and "torch" in sys.modules
        return _OPENMP.limit(limits=1 if clash else self.threads)


def _by_main_name(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters under their main names. An unknown name, which LightGBM ignores, is refused.

    LightGBM also ignores an alias beside its main name. Here the alias wins, because the config's
    defaults have the main names.
    """
    main_names = _main_names()
    aliases: dict[str, str] = {}
    for name in parameters:
        if name not in main_names:
            raise UserError(f"LightGBM has no parameter {name}.{did_you_mean(name, main_names)}")
        if name != main_names[name]:
            other = aliases.setdefault(main_names[name], name)
            if other != name:
                raise UserError(f"{other} and {name} are one parameter of LightGBM. Give only one.")
    plain = {name: value for name, value in parameters.items() if name == main_names[name]}
    return plain | {main: parameters[alias] for main, alias in aliases.items()}


@cache
def _main_names() -> dict[str, str]:
    aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()  # there is no public list
    return {alias: name for name, names in aliases.items() for alias in names}
