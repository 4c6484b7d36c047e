"""The LightningModule for an algorithm that compares environments, such as IRM."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ood_icu.models.inputs import Inputs
from ood_icu.models.layout import trainable
from ood_icu.training.module import RiskModule
from ood_icu.training.objectives.step import Objective, Step


class ObjectiveModule(RiskModule):
    """Each training batch holds as many stays from each of a few environments, and says which.

    Objectives are written for a stack of models, so this hands them a stack of one.
    """

    memory: Tensor

    def __init__(
        self, objective: Objective, strength: float, environments: int, **parts: Any
    ) -> None:
        super().__init__(**parts)
        self.objective, self.strength = objective, strength
        self.register_buffer("memory", torch.zeros(1, environments))

    def training_step(self, batch: tuple) -> Tensor:
        inputs, labels, environments = batch
        grouped = labels.view(1, len(environments), -1)
        class_weights: Any = self.loss.weight
        step = Step(
            self._forward_with,
            nn.utils.parameters_to_vector(trainable(self.network).values())[None],
            Inputs(*(part[None] for part in inputs)),
            grouped,
            torch.ones_like(grouped) if class_weights is None else class_weights[grouped],
            environments[None],
            strength=torch.tensor([self.strength], device=self.device),
            number=torch.tensor([self.global_step], device=self.device),
            memory=self.memory,
        )
        (loss,) = self.objective.loss(step)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(labels))
        return loss

    def _forward_with(self, weights: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Features, which are what enters the network's `head`, and logits under these weights."""
        own = trainable(self.network)
        pieces = zip(own, weights[0].split([p.numel() for p in own.values()]), strict=True)
        named = {name: piece.view_as(own[name]) for name, piece in pieces}
        features: list[Tensor] = []
        head = getattr(self.network, "head", nn.Identity())
        with head.register_forward_pre_hook(lambda _, arguments: features.append(arguments[0])):
            logits = functional_call(self.network, named, (Inputs(*(x[0] for x in inputs)),))
        return (features[-1] if features else logits)[None], logits[None]
