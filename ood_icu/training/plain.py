"""Fitting one network with the plain module and a Lightning Trainer."""

import inspect
import logging
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import (
    LearningRateMonitor,
    ModelCheckpoint,
    StochasticWeightAveraging,
)
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import nn

from ood_icu.config import TrainerSettings
from ood_icu.errors import UserError, did_you_mean
from ood_icu.training import networks
from ood_icu.training.callbacks import KeepBest, KeepSigterm, ReportProgress, SeedEachEpoch
from ood_icu.training.components import blaming, build
from ood_icu.training.data_module import SplitDataModule
from ood_icu.training.job import Batches, Failure, Job, Progress
from ood_icu.training.logger_runs import own_runs, run_name
from ood_icu.training.model import Epoch, History, Model
from ood_icu.training.module import ObjectiveModule, RiskModule
from ood_icu.training.scaler import ScaledStays
from ood_icu.training.stack.scope import adam_settings

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
#: The Trainer's arguments that are not the user's to set, and what to do instead.
RESERVED = dict.fromkeys(
    ("devices", "num_nodes", "strategy", "plugins"),
    "Each model trains on one device. Spread the folds with +sweep=shards.",
) | {
    "callbacks": "Use +callbacks.NAME._target_=MODULE.CLASS.",
    "overfit_batches": "To train on only a few batches, use +trainer.limit_train_batches.",
}
#: Where each model's folder is, for the Trainer's files, unless `default_root_dir` says.
ROOT = "lightning_logs"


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
    own = [build(f"callbacks.{k}", v) for k, v in job.optimisation.callbacks.items()]
    # SWA averages the last epochs, and hands its average over only if training reaches its end.
    averages = any(isinstance(callback, StochasticWeightAveraging) for callback in own)
    history = History(settings.max_epochs, settings.max_epochs if averages else settings.patience)
    best = KeepBest(history, labels[job.stays.val], checkpoint)
    callbacks = [SeedEachEpoch(job.seed), KeepSigterm(), best]
    if progress:
        callbacks.append(ReportProgress(history, partial(progress, job)))

    with _quiet(), networks.contained(settings.cores):
        name = run_name(job.label, job.member)
        trainer = build_trainer(settings, callbacks + own, name)
        try:
            with own_runs(trainer.loggers, job.label, name):
                trainer.fit(module, data, ckpt_path=_if_sound(checkpoint), weights_only=True)
            network.float()  # whatever the precision was, as it is stored and scored
            if not history:
                return Failure("It never reached validation. Check trainer.* and the callbacks.")
            if averages and trainer.current_epoch >= settings.max_epochs:
                raw = networks.network_log_odds(network, scaled, job.stays.val, module.device)
                history.epochs.append(Epoch.of(raw, labels[job.stays.val]))
                best.weights, best.epoch = network.state_dict(), trainer.current_epoch + 1
            if not history.epochs[-1].is_finite:
                return Failure.diverged(trainer.current_epoch)
            network.load_state_dict(best.weights)
            sizes = networks.count_parameters(network), trainer.current_epoch, best.epoch
            weights = networks.export_weights(network)
            model = Model(job.model, scaler, weights, *sizes, history.epochs, len(job.stays.train))
            networks.check_reloads(network, model, scaled, job.stays.val)
            return model
        except SystemExit as stop:  # Lightning's way of passing on Ctrl-C
            raise stop.__context__ or stop from None
        except Exception as error:
            return Failure.from_error(error)


def build_module(
    job: Job, network: nn.Module, labels: NDArray, settings: TrainerSettings
) -> RiskModule:
    parts = job.optimisation
    weights = parts.class_weights(labels[job.stays.train].mean())
    loss = build("loss", parts.loss, **{"weight": torch.tensor(weights)} if weights else {})
    optimizer = build("optimizer", parts.optimizer, _partial_=True)
    optimizer = partial(optimizer, lr=job.model.learning_rate)
    # Under mixed precision, Lightning will not clip the gradients of a fused optimiser.
    if adam_settings(job) and "precision" not in settings.options:
        optimizer = partial(optimizer, fused=networks.is_fusable(network))
    scheduler = build("scheduler", parts.scheduler, _partial_=True) if parts.scheduler else None
    with blaming("the optimizer or scheduler"):  # now, so that it is not taken for a model's fault
        trial = optimizer(network.parameters())
        if scheduler:
            scheduler(trial)
    if job.groups is None:
        return RiskModule(network, loss, optimizer, scheduler)
    return ObjectiveModule(
        job.algorithm.build(job.seed),
        job.strength,
        int(job.groups.max()) + 1,
        network=network,
        loss=loss,
        optimizer=optimizer,
        scheduler=scheduler,
    )


def build_trainer(settings: TrainerSettings, callbacks: list[Callback], name: str) -> Trainer:
    """All that it writes goes into folders called `name`."""
    known = inspect.signature(Trainer).parameters
    for key in settings.options:
        if key not in known:
            hint = did_you_mean(key, [*known, *vars(settings)])
            raise UserError(f"Unknown key trainer.{key}.{hint}")
        if key in RESERVED:
            raise UserError(f"trainer.{key} cannot be set. {RESERVED[key]}")
    options = {key: build(f"trainer.{key}", value) for key, value in settings.options.items()}
    if options.get("precision") == "16-true":
        raise UserError("Adam's epsilon is 0 in trainer.precision=16-true. Use bf16-true.")
    if not options.get("logger"):  # it would refuse to run, and each epoch's rate is kept anyway
        callbacks = [each for each in callbacks if not isinstance(each, LearningRateMonitor)]
    # Never the working folder: under Slurm, a Trainer resumes from any checkpoint in its root.
    root = Path(options.pop("default_root_dir", ROOT))
    savers = [callback for callback in callbacks if isinstance(callback, ModelCheckpoint)]
    for saver in savers:
        saver.dirpath = Path(saver.dirpath or root, name).absolute().as_posix()
    # Lightning would take `KeepBest` for a ModelCheckpoint, and refuse it.
    if not options.pop("enable_checkpointing", True) and savers:
        raise UserError("trainer.enable_checkpointing is false. Leave out the ModelCheckpoint.")
    defaults: dict[str, Any] = QUIET | {"num_sanity_val_steps": 0, "default_root_dir": root / name}
    device = networks.choose_device(settings)
    with blaming("the Trainer", MisconfigurationException):
        return Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            max_epochs=settings.max_epochs,
            callbacks=callbacks,
            plugins=[LightningEnvironment()],  # a Slurm job is one process here, not one rank
            **defaults | options,
        )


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
    """Silence Lightning's advice, which would be repeated for every fold, but not a profiler."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    loggers.append(profilers := logging.getLogger("pytorch_lightning.profilers"))
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.INFO if logger is profilers else logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            warnings.filterwarnings("ignore", "No (positive|negative) samples")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
