"""Naming an objective and the settings to try."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from ood_icu.config.keys import named
from ood_icu.errors import UserError


@dataclass(frozen=True)
class Algorithm:
    """A way to train a network. `target`, an `Objective`'s dotted path, is built with `options`.

    A model is trained for each of `strengths`, and the best on validation is kept. Each step draws
    one batch from each of up to `environments` training environments; 0 pools their stays.
    """

    name: str
    target: str
    options: Mapping[str, Any] = field(default_factory=dict)
    strengths: tuple[float, ...] = (0.0,)
    environments: int = 0

    def __post_init__(self) -> None:
        if not self.strengths or min(self.strengths) < 0:
            raise UserError(f"algorithm.strengths is {self.strengths}. List numbers from 0 up.")
        if self.environments < (0 if self.target == ERM_TARGET else 2):
            raise UserError(f"algorithm.environments is too low for {self.name}. Choose 2 or more.")

    @classmethod
    def of(cls, algorithm: Any) -> Algorithm:
        """From the config of a choice of the `algorithm` group."""
        if isinstance(algorithm, cls):
            return algorithm
        name, config = named(algorithm, "own") if isinstance(algorithm, Mapping) else ("own", {})
        match config:
            case {
                "_target_": str(target),
                "strengths": [*strengths],
                "environments": int(count),
                **options,
            } if all(isinstance(strength, int | float) for strength in strengths):
                return cls(name, target, options, tuple(map(float, strengths)), count)
        raise UserError(
            f"Algorithm {name} needs a _target_, a list of numbers as its strengths, and a whole "
            "number of environments."
        )

    def build(self, seed: int = 0) -> Any:
        """The `Objective`. `seed` decides the starting values of any parameters that it has."""
        import torch  # --help must not wait for it

        try:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                objective = resolve_name(self.target)(**self.options)
        except (ImportError, AttributeError, TypeError) as error:
            raise UserError(f"Cannot build algorithm {self.name}: {error}.") from None
        held = getattr(objective, "__dict__", {}).values()
        if any(isinstance(each, torch.nn.Module | torch.nn.Parameter) for each in held):
            raise UserError(
                f"Algorithm {self.name} holds parameters that nothing would train. Make its class "
                "an nn.Module as well as an Objective."
            )
        return objective

    @property
    def has_parameters(self) -> bool:
        """Whether the objective learns too, as an adversary does."""
        return self.target != ERM_TARGET and hasattr(self.build(), "named_parameters")

    @property
    def is_first_order(self) -> bool:
        return self.target == ERM_TARGET or not self.build().needs_second_derivatives

    def matched_erm(self) -> Algorithm:
        """ERM on the very batches that this algorithm draws."""
        return Algorithm("erm_matched", ERM_TARGET, environments=self.environments)


ERM_TARGET = "ood_icu.training.objectives.erm.ERM"
ERM = Algorithm("erm", ERM_TARGET)
