"""The LightningModule. It defines how a network trains; the stack only gets there faster."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.func import functional_call
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torchmetrics.classification import BinaryAUROC

from ood_icu.models.batched_gru import trainable
from ood_icu.models.inputs import Inputs
from ood_icu.training import networks
from ood_icu.training.objectives.step import Objective, Step

Batch = tuple[Inputs, Tensor]


class RiskModule(LightningModule):
    """Trains a network that gives two logits for each stay. Its scores are not calibrated.

    It logs `train_loss`, `val_loss`, `val_auroc`, `test_loss` and `test_auroc`. The validation and
    test losses are plain cross-entropy whatever `loss` is, so that models can be compared by them.
    Reload it with `load_from_checkpoint(path, network=...)`, and its `loss` if that has weights.

    Args:
        network: From `Inputs` to logits of shape (stays, 2).
        loss: Of those logits and the labels. By default cross-entropy.
        optimizer: Called with the parameters.
        scheduler: Called with the optimiser, and stepped once an epoch.

    Example:
        >>> from ood_icu.models.gru import Gru
        >>> from ood_icu.models.inputs import Shape
        >>> module = RiskModule(Gru(Shape(48, 10, (), 3, ()), layers=1, hidden=32, embedding=16))
    """

    def __init__(
        self,
        network: nn.Module,
        loss: nn.Module | None = None,
        optimizer: Callable[[Iterable[nn.Parameter]], Optimizer] = torch.optim.Adam,
        scheduler: Callable[[Optimizer], Any] | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.loss = nn.CrossEntropyLoss() if loss is None else loss
        self.make_optimizer, self.make_scheduler = optimizer, scheduler
        self.val_auroc, self.test_auroc = BinaryAUROC(), BinaryAUROC()

    def forward(self, inputs: Inputs) -> Tensor:
        return networks.logits(self.network, inputs)

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        inputs, labels = batch
        loss = self.loss(self(inputs), labels)
        self._log_loss(loss, len(labels))
        return loss

    def validation_step(self, batch: Batch) -> None:
        self._evaluate(batch, "val", self.val_auroc)

    def test_step(self, batch: Batch) -> None:
        self._evaluate(batch, "test", self.test_auroc)

    def predict_step(self, batch: Batch) -> Tensor:
        """Each stay's probability of the outcome, before any calibration."""
        return self(batch[0]).softmax(1)[:, 1]

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer(self.parameters())
        if self.make_scheduler is None:
            return optimizer
        schedule = {"scheduler": self.make_scheduler(optimizer), "interval": "epoch"}
        if isinstance(schedule["scheduler"], ReduceLROnPlateau):
            schedule["monitor"] = "val_loss"
            schedule["frequency"] = self.trainer.check_val_every_n_epoch or 1
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def _log_loss(self, loss: Tensor, stays: int) -> None:
        """Add a step's loss to `train_loss`, which is the mean over the epoch's stays."""
        self.log("train_loss", loss.float(), on_step=False, on_epoch=True, batch_size=stays)

    def _evaluate(self, batch: Batch, stage: str, auroc: BinaryAUROC) -> None:
        inputs, labels = batch
        logits = self(inputs).float()
        auroc.update(logits.softmax(1)[:, 1], labels)
        loss = nn.functional.cross_entropy(logits, labels)
        self.log(f"{stage}_loss", loss, batch_size=len(labels))
        self.log(f"{stage}_auroc", auroc, batch_size=len(labels), prog_bar=True)


class ObjectiveModule(RiskModule):
    """Trains a network under an `Objective`, on equal batches from a few environments at a time.

    Objectives are written for a stack of models, so this hands them a stack of one.
    """

    memory: Tensor

    def __init__(
        self, objective: Objective, strength: float, environments: int, **parts: Any
    ) -> None:
        super().__init__(**parts)
        self.objective, self.strength = objective, strength
        self.register_buffer("memory", torch.zeros(1, environments))

    def training_step(self, batch: tuple, batch_idx: int = 0) -> Tensor:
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
        self._log_loss(loss, len(labels))
        return loss

    def _forward_with(self, weights: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Features, which are what enters the network's `head`, and logits under these weights."""
        trained = trainable(self.network)
        pieces = zip(trained, weights[0].split([p.numel() for p in trained.values()]), strict=True)
        named = {name: piece.view_as(trained[name]) for name, piece in pieces}
        features: list[Tensor] = []
        head = getattr(self.network, "head", nn.Identity())
        with head.register_forward_pre_hook(lambda _, arguments: features.append(arguments[0])):
            logits = functional_call(self.network, named, (Inputs(*(x[0] for x in inputs)),))
        return (features[-1] if features else logits)[None], logits[None]
