"""Fitting one network with the plain module and a Lightning Trainer."""

import inspect
import logging
import pickle
import signal
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from numpy.typing import NDArray
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import Tensor, nn

from ood_icu.config import TrainerSettings
from ood_icu.errors import UserError, did_you_mean
from ood_icu.results import files
from ood_icu.training import networks
from ood_icu.training.data_module import SplitDataModule
from ood_icu.training.job import Batches, Failure, Job, Progress
from ood_icu.training.model import Epoch, History, Model
from ood_icu.training.module import ObjectiveModule, RiskModule
from ood_icu.training.networks import seed_epoch
from ood_icu.training.scaler import ScaledStays
from ood_icu.training.stack.scope import adam_settings

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
#: The Trainer's arguments that are not the user's to set, and what to do instead.
RESERVED = dict.fromkeys(
    ("devices", "num_nodes", "strategy", "plugins"),
    "Each model trains on one device. Spread the folds with +sweep=shards.",
) | {"callbacks": "Use +callbacks.NAME._target_=MODULE.CLASS."}


def fit_plain(
    job: Job,
    scaled: ScaledStays,
    labels: NDArray,
    settings: TrainerSettings,
    folder: Path | None,
    progress: Progress | None,
) -> Model | Failure:
    """With a `folder`, each epoch is saved there, and training carries on from the last one."""
    scaler = scaled.scaler
    network = networks.initial_network(job, scaler)
    data = SplitDataModule(scaled, labels, job.stays, Batches.of(job))
    networks.compile_gru_layers(network, settings)
    module = build_module(job, network, labels, settings)
    checkpoint = folder and folder / "checkpoint.ckpt"
    history = History(settings.max_epochs, settings.patience)
    best = KeepBest(history, labels[job.stays.val], checkpoint)
    callbacks = [SeedEachEpoch(job.seed), KeepSigterm(), best]
    if progress:
        callbacks.append(ReportProgress(history, partial(progress, job)))
    callbacks += [_build(f"callbacks.{k}", v) for k, v in job.optimisation.callbacks.items()]

    # An empty root, because under Slurm a Trainer resumes from any checkpoint that it finds there.
    with _quiet(), networks.contained(settings.cores), tempfile.TemporaryDirectory() as root:
        trainer = build_trainer(settings, callbacks, folder or Path(root))
        try:
            trainer.fit(module, data, ckpt_path=_if_sound(checkpoint), weights_only=True)
        except SystemExit as stop:  # Lightning's way of passing on Ctrl-C
            raise stop.__context__ or stop from None
        except Exception as error:
            return Failure.from_error(error)

    if not history:
        return Failure("It never reached validation. Check the trainer.* keys and the callbacks.")
    if not history.epochs[-1].is_finite:
        return Failure.diverged(trainer.current_epoch)
    network.load_state_dict(best.weights)
    sizes = networks.count_parameters(network), trainer.current_epoch, best.epoch
    weights = networks.export_weights(network)
    return Model(job.model, scaler, weights, *sizes, history.epochs, len(job.stays.train))


def build_module(
    job: Job, network: nn.Module, labels: NDArray, settings: TrainerSettings
) -> RiskModule:
    parts = job.optimisation
    weights = parts.class_weights(labels[job.stays.train].mean())
    loss = _build("loss", parts.loss, **{"weight": torch.tensor(weights)} if weights else {})
    optimizer = _build("optimizer", parts.optimizer, _partial_=True)
    optimizer = partial(optimizer, lr=job.model.learning_rate)
    # Under mixed precision, Lightning will not clip the gradients of a fused optimiser.
    if adam_settings(job) and "precision" not in settings.options:
        optimizer = partial(optimizer, fused=networks.is_fusable(network))
    scheduler = _build("scheduler", parts.scheduler, _partial_=True) if parts.scheduler else None
    with _blaming("the optimizer or scheduler"):  # now, so that it is not taken for a model's fault
        trial = optimizer(network.parameters())
        if scheduler:
            scheduler(trial)
    if job.groups is None:
        return RiskModule(network, loss, optimizer, scheduler)
    return ObjectiveModule(
        job.algorithm.build(),
        job.strength,
        int(job.groups.max()) + 1,
        network=network,
        loss=loss,
        optimizer=optimizer,
        scheduler=scheduler,
    )


def build_trainer(settings: TrainerSettings, callbacks: list[Callback], root: Path) -> Trainer:
    known = inspect.signature(Trainer).parameters
    for key in settings.options:
        if key not in known:
            hint = did_you_mean(key, [*known, *vars(settings)])
            raise UserError(f"Unknown key trainer.{key}.{hint}")
        if key in RESERVED:
            raise UserError(f"trainer.{key} cannot be set. {RESERVED[key]}")
    defaults: dict[str, Any] = QUIET | {"num_sanity_val_steps": 0, "default_root_dir": root}
    options = {key: _build(f"trainer.{key}", value) for key, value in settings.options.items()}
    device = networks.choose_device(settings)
    with _blaming("the Trainer"):
        return Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            max_epochs=settings.max_epochs,
            callbacks=callbacks,
            plugins=[LightningEnvironment()],  # a Slurm job is one process here, not one rank
            **defaults | options,
        )


def _build(key: str, part: Any, **arguments: Any) -> Any:
    """What a config names, or a copy of an object, so that no state passes from fold to fold."""
    if not (isinstance(part, Mapping) and "_target_" in part):
        return deepcopy(part)
    with _blaming(key):
        return instantiate(part, _convert_="all", **arguments)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (InstantiationException, MisconfigurationException, TypeError, ValueError) as error:
        cause = str(error.__cause__ or error).splitlines()[0].rstrip(".:")
        raise UserError(f"Cannot build {name}: {cause}. Check its keys.") from None


def _if_sound(checkpoint: Path | None) -> Path | None:
    """A checkpoint is used only if it holds plain values, which load without running code."""
    try:
        return (
            checkpoint if checkpoint and torch.load(checkpoint, "cpu", weights_only=True) else None
        )
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError):
        return None


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence Lightning's advice, which would be repeated for every fold."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            warnings.filterwarnings("ignore", "No (positive|negative) samples")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


class KeepBest(Checkpoint):
    """Stops by the paper's rule, keeps the best weights, and saves each epoch to `path`.

    With validation stays of one class there is no AUROC, and it goes by their loss.
    """

    def __init__(self, history: History, val_labels: NDArray, path: Path | None) -> None:
        self.history, self.path = history, path
        self.has_auroc = val_labels.min() < val_labels.max()
        self.weights: dict[str, Tensor] = {}
        self.epoch = 0
        self._losses: list[Tensor] = []

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        self._losses.append(outputs["loss"] * trainer.accumulate_grad_batches)

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking or not self._losses:
            return
        logged = trainer.callback_metrics
        auroc = float(logged["val_auroc"]) if self.has_auroc else None
        epoch = Epoch(float(torch.stack(self._losses).mean()), float(logged["val_loss"]), auroc)
        self._losses.clear()
        self.history.epochs.append(epoch)
        if self.history.best_epoch == len(self.history):
            self.weights = deepcopy(module.network.state_dict())
            self.epoch = trainer.current_epoch + 1
        if self.history.is_out_of_patience or not epoch.is_finite:
            trainer.should_stop = True

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        # Lightning steps a scheduler that watches validation only after an epoch has been saved.
        for config in trainer.lr_scheduler_configs:
            if config.reduce_on_plateau and self.history:
                scheduler: Any = config.scheduler
                scheduler.step(self.history.epochs[-1].val_loss)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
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
        seed_epoch(self.seed, trainer.current_epoch)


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
