"""Naming a model: a network trained by the Lightning loop, or a baseline that fits itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from torch import nn

from ood_icu.errors import UserError
from ood_icu.models.baseline import Baseline
from ood_icu.models.gru import Gru


@dataclass(frozen=True)
class ModelSpec:
    """`target` is a class's dotted path. It is built with `options`, after a network's `Shape`."""

    name: str
    target: str
    options: Mapping[str, Any] = field(default_factory=dict)
    batch_size: int = 8
    learning_rate: float = 0.001

    def __post_init__(self) -> None:
        if not 1 <= self.batch_size <= 4096:
            raise UserError(f"model.batch_size is {self.batch_size}. Choose from 1 to 4096.")
        if not self.learning_rate > 0:
            raise UserError(f"model.learning_rate is {self.learning_rate}. It must be above 0.")

    @property
    def kind(self) -> type:
        try:
            found = resolve_name(self.target)
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(
                f"Cannot import model {self.target}: {error}. Install its package, or put its "
                "folder on PYTHONPATH."
            ) from None
        if not (isinstance(found, type) and issubclass(found, nn.Module | Baseline)):
            raise UserError(f"model._target_ is {self.target}, which is no torch.nn.Module class.")
        return found

    @property
    def is_network(self) -> bool:
        return issubclass(self.kind, nn.Module)

    @property
    def is_gru(self) -> bool:
        """Whether the batched forms apply. A subclass may compute something else."""
        return self.kind is Gru

    def build(self, *arguments: Any) -> Any:
        try:
            return self.kind(*arguments, **self.options)
        except (TypeError, ValueError) as error:
            raise UserError(f"Cannot build model {self.name}: {error}. Check model.*.") from None


SMALL = ModelSpec("small", "ood_icu.models.gru.Gru", {"layers": 1, "hidden": 32, "embedding": 16})
LARGE = ModelSpec("large", SMALL.target, {"layers": 3, "hidden": 128, "embedding": 16}, 16)
