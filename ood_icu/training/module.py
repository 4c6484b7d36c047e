"""The LightningModule: the one training loop, for a stack of any width."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from pytorch_lightning import LightningModule
from torchmetrics.functional.classification import binary_auroc

from ood_icu.protocol.environments import Rows
from ood_icu.training.batches import STEPS_PER_BLOCK, count_steps
from ood_icu.training.history import Epoch, History
from ood_icu.training.job import Checkpoint, Failure, Listener, TrainerSettings
from ood_icu.training.model import Model
from ood_icu.training.stack import Block, Stack

BEST = "best/"


def validate(log_odds: NDArray, labels: NDArray, train_loss: float | None = None) -> Epoch:
    loss = float(np.logaddexp(0, np.where(labels, -log_odds, log_odds), dtype=float).mean())
    if labels.min() == labels.max():  # torchmetrics would call this an AUROC of 0
        return Epoch(train_loss, loss, None)
    scores = torch.tensor(log_odds).double().sigmoid()
    auroc = binary_auroc(scores, torch.tensor(labels, dtype=torch.int64), validate_args=False)
    return Epoch(train_loss, loss, float(auroc))


class StackModule(LightningModule):
    """Trains each member to its own stop, and hands it to the listener at its own best epoch."""

    def __init__(self, stack: Stack, settings: TrainerSettings, listener: Listener) -> None:
        super().__init__()
        self.automatic_optimization = False  # the stack holds every member's own Adam
        self.stack, self.listener = stack, listener
        self.running = {
            k: History(settings.max_epochs, settings.patience) for k in range(len(stack))
        }
        self.epoch_steps = [count_steps(member.job) for member in stack.members]
        self.best: dict[int, dict[str, NDArray]] = {}
        self.losses: dict[int, float] = defaultdict(float)
        for k in self.running:
            if checkpoint := listener.resume(k):
                self._resume(k, checkpoint)

    def configure_optimizers(self) -> None:
        return None

    def training_step(self, block: Block, index: int) -> None:
        work = {}
        for k, loss in zip(block.members, self.stack.train_on(block), strict=True):
            steps = self.epoch_steps[k]
            self.losses[k] += loss / steps
            before, after = (min(1, i * STEPS_PER_BLOCK / steps) for i in (index, index + 1))
            work[k] = after - before, self.running[k].likely_epochs_left - after
        self.listener.advance(work)

    def validation_step(self, rows: Mapping[int, Rows], _: int) -> None:
        with np.errstate(invalid="ignore"):
            for k, log_odds in self.stack.log_odds(rows).items():
                labels = self.stack.filled.labels[rows[k]]
                self._end_epoch(k, validate(log_odds, labels, self.losses.pop(k)))
        self.trainer.should_stop = not self.running

    def _end_epoch(self, k: int, epoch: Epoch) -> None:
        history = self.running[k]
        history.epochs.append(epoch)
        if not epoch.is_finite:
            cure = "Lower model.learning_rate, or look for extreme values in the inputs."
            self._finish(k, Failure(f"Its loss turned NaN in epoch {len(history)}. {cure}"))
            return
        if history.best_epoch == len(history):
            self.best[k] = self.stack.export(k)
        if history.is_over:
            job, encoder, _ = self.stack.members[k]
            sizes = len(self.stack.positions[k]), len(history), history.best_epoch
            self._finish(k, Model(job.model, encoder, self.best.pop(k), *sizes, history.epochs))
        else:
            best = {BEST + name: value for name, value in self.best[k].items()}
            facts = {"epochs": history.epochs}
            self.listener.save(k, Checkpoint(self.stack.snapshot(k) | best, facts))

    def _finish(self, k: int, outcome: Model | Failure) -> None:
        del self.running[k]
        self.listener.finish(k, outcome)

    def _resume(self, k: int, checkpoint: Checkpoint) -> None:
        self.stack.restore(k, checkpoint.arrays)
        self.running[k].epochs = [Epoch(*epoch) for epoch in checkpoint.facts["epochs"]]
        self.best[k] = {
            name.removeprefix(BEST): value
            for name, value in checkpoint.arrays.items()
            if name.startswith(BEST)
        }
