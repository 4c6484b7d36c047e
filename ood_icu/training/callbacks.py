"""The callbacks that every Trainer of the plain module gets."""

import signal
import threading
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint
from torch import Tensor

from ood_icu.store import files
from ood_icu.training.model import Epoch, History
from ood_icu.training.networks import epoch_seed


class KeepBest(Checkpoint):
    """Stops by the paper's rule, keeps the best weights, and saves each epoch to `path`.

    With validation stays of one class there is no AUROC, and it goes by their loss.
    """

    def __init__(self, history: History, val_labels: NDArray, path: Path | None) -> None:
        self.history, self.path = history, path
        self.has_auroc = val_labels.min() < val_labels.max()
        self.weights: dict[str, Tensor] = {}
        self.epoch = self._validated_in = 0
        self._rate: float | None = None
        self._losses: list[Tensor] = []
        self._validated: dict[str, Tensor] = {}

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        self._rate = float(trainer.optimizers[0].param_groups[0]["lr"])

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        self._losses.append(outputs["loss"] * trainer.accumulate_grad_batches)

    def on_validation_batch_start(
        self, trainer: Trainer, module: Any, batch: Any, number: int, *_: Any
    ) -> None:
        if number == 0:  # a callback that averages weights puts them in only while it validates
            self._validated = deepcopy(module.network.state_dict())

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking or not self._losses:
            return
        logged = trainer.callback_metrics
        auroc = float(logged["val_auroc"]) if self.has_auroc else None
        train_loss = float(torch.stack(self._losses).mean())
        epoch = Epoch(train_loss, float(logged["val_loss"]), auroc, self._rate)
        self._losses.clear()
        self.history.epochs.append(epoch)
        if self.history.best_epoch == len(self.history):
            self.weights = self._validated
            self.epoch = trainer.current_epoch + 1
        self._validated_in = trainer.current_epoch + 1
        if not epoch.is_finite:
            trainer.should_stop = True

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        # Lightning steps a scheduler that watches validation only after an epoch has been saved.
        for config in trainer.lr_scheduler_configs:
            is_due = self.history and trainer.current_epoch % config.frequency == 0
            if config.reduce_on_plateau and is_due:
                scheduler: Any = config.scheduler
                scheduler.step(self.history.epochs[-1].val_loss)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        # Patience counts epochs, however often the Trainer validates.
        if self._validated_in >= self.epoch + self.history.patience:
            trainer.should_stop = True
        is_last = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        if self.path and not is_last:
            with files.atomic(self.path) as draft:
                trainer.save_checkpoint(draft)

    def state_dict(self) -> dict[str, Any]:
        curve = [tuple(epoch) for epoch in self.history.epochs]
        return {"curve": curve, "weights": self.weights, "epoch": self.epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history.epochs = [Epoch(*epoch) for epoch in state["curve"]]
        self.weights, self.epoch = state["weights"], state["epoch"]


class SeedEachEpoch(Callback):
    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        torch.manual_seed(epoch_seed(self.seed, trainer.current_epoch))


class KeepSigterm(Callback):
    """Puts back the handling of SIGTERM that the process had.

    Lightning's own would exit with 0, as if the work were done, and would end a job that submitit
    means to carry on.
    """

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if threading.current_thread() is threading.main_thread() and self.handler is not None:
            signal.signal(signal.SIGTERM, self.handler)


class ReportProgress(Callback):
    """Calls `report` after each step, with its share of an epoch and about how many are left."""

    def __init__(self, history: History, report: Callable[[float, float], None]) -> None:
        self.history, self.report = history, report

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        self.left: float = self.history.likely_epochs_left

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        share = 1 / trainer.num_training_batches
        self.left = max(0, self.left - share)
        self.report(share, self.left)
