"""The LightningModule. It defines how a network trains; the stack only gets there faster."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torchmetrics.classification import BinaryAUROC

from ood_icu.models.inputs import Inputs
from ood_icu.training import networks

Batch = tuple[Inputs, Tensor]


class RiskModule(LightningModule):
    """Trains a network that gives two logits for each stay.

    It logs `train_loss`, `val_loss`, `val_auroc`, `test_loss` and `test_auroc`. The validation and
    test losses are plain cross-entropy whatever `loss` is, so that models can be compared by them.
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

    def training_step(self, batch: Batch) -> Tensor:
        inputs, labels = batch
        loss = self.loss(self(inputs), labels)
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(labels))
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
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def _evaluate(self, batch: Batch, stage: str, auroc: BinaryAUROC) -> None:
        inputs, labels = batch
        logits = self(inputs).float()
        auroc.update(logits.softmax(1)[:, 1], labels)
        loss = nn.functional.cross_entropy(logits, labels)
        self.log(f"{stage}_loss", loss, batch_size=len(labels))
        self.log(f"{stage}_auroc", auroc, batch_size=len(labels), prog_bar=True)
