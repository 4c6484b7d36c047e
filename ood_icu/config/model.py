"""Naming a model: a network that Lightning trains, or a baseline that fits itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from inspect import signature
from typing import Any, Self

from ood_icu.config.keys import named
from ood_icu.errors import UserError, import_target

GRU = "ood_icu.models.gru.Gru"
#: The networks that come with ood_icu. They all read hourly measurements.
NETWORKS = (
    GRU,
    *(f"ood_icu.models.{name}" for name in ("lstm.Lstm", "tcn.Tcn", "transformer.Transformer")),
)
MOST_MEMBERS = 100
LIGHTGBM = "ood_icu.models.boosting.LightGbm"
SCIKIT_LEARN = "ood_icu.models.scikit.ScikitLearn"
NETWORK, BASELINE = "torch.nn.modules.module.Module", "ood_icu.models.baseline.Baseline"


@dataclass(frozen=True)
class ModelSpec:
    """How to build a model: `target`, a class or its dotted path, is called with `options`.

    A network is also given the `Shape` of its inputs, and trains with `batch_size` and
    `learning_rate`; `ensemble` of them are averaged. `masks` adds, for each hourly feature, whether
    it was measured in each hour and the time since it last was.
    """

    name: str
    target: str | type
    options: Mapping[str, Any] = field(default_factory=dict)
    batch_size: int = 8
    learning_rate: float = 0.001
    masks: bool = False
    ensemble: int = 1

    def __post_init__(self) -> None:
        if not (isinstance(self.batch_size, int) and 1 <= self.batch_size <= 4096):
            raise UserError(f"model.batch_size is {self.batch_size}. Choose from 1 to 4096.")
        if not (isinstance(self.learning_rate, int | float) and self.learning_rate > 0):
            raise UserError(f"model.learning_rate is {self.learning_rate}. It must be above 0.")
        if not isinstance(self.masks, bool):
            raise UserError(f"model.masks is {self.masks}. Give true or false.")
        if not (type(self.ensemble) is int and 1 <= self.ensemble <= MOST_MEMBERS):
            raise UserError(f"model.ensemble is {self.ensemble}. Choose from 1 to {MOST_MEMBERS}.")
        dropout = self.options.get("dropout", 0) if self.target in NETWORKS else 0
        if not (isinstance(dropout, int | float) and 0 <= dropout < 1):
            raise UserError(f"model.dropout is {dropout}. Choose from 0 to below 1.")

    @classmethod
    def of(cls, model: Any) -> Self:
        """From a choice's config, a network's class, or a scikit-learn classifier."""
        if isinstance(model, cls):
            return model
        if isinstance(model, Mapping):
            return cls._from_config(*named(model, str(model.get("_target_")).rpartition(".")[2]))
        if isinstance(model, partial):
            return cls._from_config(model.func.__name__, {"_target_": model.func, **model.keywords})
        if isinstance(model, type):
            return cls._from_config(model.__name__, {"_target_": model})
        if hasattr(model, "get_params"):
            return cls(type(model).__name__, SCIKIT_LEARN, {"estimator": model})
        raise UserError(
            f"model is a {type(model).__name__}. Give a scikit-learn classifier, a name such as "
            '"small", or a network\'s class: each fold builds its own, for its inputs.'
        )

    @classmethod
    def _from_config(cls, name: str, config: Mapping[str, Any]) -> Self:
        options = dict(config)
        if "_target_" not in options:
            raise UserError(f"model/{name}.yaml must name its class with _target_.")
        target, masks = options.pop("_target_"), options.pop("masks", False)
        if target in NETWORKS:  # told by its name, which spares the import of torch
            training = _pop_keys(options, "batch_size", "learning_rate", "ensemble")
            return cls(name, target, options, masks=masks, **training)
        kind = _resolve(target)
        if _derives(kind, NETWORK):
            training = _pop_keys(options, "batch_size", "learning_rate")
            if not _takes(kind, "ensemble"):
                training |= _pop_keys(options, "ensemble")
            # A class that only replaces the `_target_` of `small` need not know of dropout.
            if options.get("dropout") == 0 and not _takes(kind, "dropout"):
                del options["dropout"]
            return cls(name, target, options, masks=masks, **training)
        if _derives(kind, BASELINE):
            return cls(name, target, options, masks=masks)
        return cls(name, SCIKIT_LEARN, {"estimator": {"_target_": target, **options}}, masks=masks)

    @property
    def kind(self) -> type:
        kind = _resolve(self.target)
        if not (_derives(kind, NETWORK) or _derives(kind, BASELINE)):
            raise UserError(f"Model {self.target} is neither a torch.nn.Module nor a Baseline.")
        return kind

    @property
    def is_network(self) -> bool:
        return self.target in NETWORKS or _derives(self.kind, NETWORK)

    @property
    def is_gru(self) -> bool:
        """Whether it is the paper's network itself. A subclass may compute something else."""
        return self.target == GRU

    def build(self, *arguments: Any) -> Any:
        try:
            return self.kind(*arguments, **self.options)
        except (TypeError, ValueError, ArithmeticError, RuntimeError, MemoryError) as error:
            raise UserError(f"Cannot build model {self.name}: {error}. Check model.*.") from None


def _pop_keys(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def _resolve(target: str | type) -> Any:
    return import_target(target, f"model {target}") if isinstance(target, str) else target


def _takes(kind: type, name: str) -> bool:
    return name in signature(kind).parameters


def _derives(kind: Any, base: str) -> bool:
    """Whether it is a subclass of `base`, told without the wait of importing that."""
    return any(f"{b.__module__}.{b.__name__}" == base for b in getattr(kind, "__mro__", ()))


SMALL = ModelSpec("small", GRU, {"layers": 1, "hidden": 32, "embedding": 16, "dropout": 0.0})
LARGE = ModelSpec("large", GRU, {"layers": 3, "hidden": 128, "embedding": 16, "dropout": 0.0}, 16)
