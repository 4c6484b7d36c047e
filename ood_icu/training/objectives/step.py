"""What an objective sees of a training step. K models each bring E batches of B stays."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from ood_icu.models.inputs import Inputs

#: From a row of weights and a batch for each model to its features and logits, (K, stays, ...).
Forward = Callable[[Tensor, Inputs], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Step:
    """One training step's weights and batches, and the sums that objectives are built from."""

    forward: Forward
    weights: Tensor  # (K, weights)
    inputs: Inputs  # (K, E * B, ...)
    labels: Tensor  # (K, E, B)
    stay_weights: Tensor  # (K, E, B): the weight of each stay's class, and 0 for padding
    environments: Tensor  # (K, E): where each batch is from
    strength: Tensor  # (K,): the algorithm's setting
    number: Tensor  # (K,): steps taken so far
    memory: Tensor  # (K, environments): zeros at first; an objective may change it in place

    def run(self, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Features (K, E, B, F) and log odds (K, E, B), under these or the models' own weights."""
        features, logits = self.forward(self.weights if weights is None else weights, self.inputs)
        log_odds = (logits[..., 1] - logits[..., 0]).view_as(self.labels)
        return features.flatten(2).unflatten(1, self.labels.shape[1:]), log_odds

    def batches(self, which: slice) -> Self:
        """The same step with only some of its batches."""
        grouped = (part.unflatten(1, self.labels.shape[1:]) for part in self.inputs)
        return replace(
            self,
            inputs=Inputs(*(part[:, which].flatten(1, 2) for part in grouped)),
            labels=self.labels[:, which],
            stay_weights=self.stay_weights[:, which],
            environments=self.environments[:, which],
        )

    def risks(self, log_odds: Tensor) -> Tensor:
        """Each batch's mean cross-entropy, (K, E)."""
        losses = torch.nn.functional.softplus(torch.where(self.labels == 1, -log_odds, log_odds))
        return self.batch_means(losses)

    def batch_means(self, values: Tensor) -> Tensor:
        """Each batch's weighted mean, (K, E), of a value for each stay."""
        total = self.stay_weights.sum(-1)
        return (values * self.stay_weights).sum(-1) / torch.where(total > 0, total, 1)

    def mean_square(self, gaps: Tensor, smoothing: float) -> Tensor:
        """The mean square, (K,), of a figure of each environment that one batch gives only noisily.

        Squaring a batch of 8 stays would penalise its noise far more than any difference between
        environments. So the square is replaced by its tangent at a running mean of the figure,
        kept in `memory`. With no `smoothing`, value and gradient are the plain square's.
        """
        running = gaps.detach().lerp(self.memory.gather(1, self.environments), smoothing)
        self.memory.scatter_(1, self.environments, running)
        return (running * (2 * gaps - running)).mean(1)

    def penalised(self, risk: Tensor, penalty: Tensor, warm_up: int = 0) -> Tensor:
        """`risk + strength * penalty`, once `warm_up` steps have been taken."""
        return risk + self.strength * (self.number >= warm_up) * penalty


class Objective(ABC):
    """What a step minimises. One that has parameters of its own is an `nn.Module` as well."""

    #: Set this if `loss` differentiates anything itself, which the compiled passes cannot do.
    needs_second_derivatives: ClassVar[bool] = False

    @abstractmethod
    def loss(self, step: Step) -> Tensor:
        """One loss per model, (K,). At strength 0 it is ERM's."""
