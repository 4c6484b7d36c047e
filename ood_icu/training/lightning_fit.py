"""Fitting one network on the plain module: its Lightning Trainer, callbacks and loggers."""

import inspect
import logging
import pickle
import re
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import (
    Checkpoint,
    LearningRateMonitor,
    ModelCheckpoint,
    StochasticWeightAveraging,
)
from pytorch_lightning.loggers import CSVLogger, MLFlowLogger, TensorBoardLogger, WandbLogger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import Tensor, nn

from ood_icu.config import TrainerSettings
from ood_icu.errors import UserError, did_you_mean
from ood_icu.store import files
from ood_icu.training import networks
from ood_icu.training.data_module import SplitDataModule
from ood_icu.training.job import Batches, Failure, Job, Progress
from ood_icu.training.model import Epoch, History, Model
from ood_icu.training.module import ObjectiveModule, RiskModule
from ood_icu.training.networks import build_errors, build_part, epoch_seed
from ood_icu.training.observer import ModelLabel
from ood_icu.training.preprocessing import ScaledStays
from ood_icu.training.stack.eligibility import adam_settings

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
#: The Trainer's arguments that are not the user's to set, and what to do instead.
RESERVED = {
    **dict.fromkeys(
        ("devices", "num_nodes", "strategy", "plugins"),
        "Each model trains on one device. Spread the folds with +sweep=shards.",
    ),
    "callbacks": "Use +callbacks.NAME._target_=MODULE.CLASS.",
    "overfit_batches": "To train on only a few batches, use +trainer.limit_train_batches.",
}
#: Where each model's folder is, for the Trainer's files, unless `default_root_dir` says.
ROOT = "lightning_logs"


def fit_with_trainer(
    job: Job,
    scaled: ScaledStays,
    labels: NDArray,
    settings: TrainerSettings,
    folder: Path | None,
    progress: Progress | None,
) -> Model | Failure:
    """The job's model. With a `folder`, each epoch is saved there, and training resumes from it."""
    with _quiet(), networks.limit_threads(settings.cores):
        network = networks.initial_network(job, scaled.scaler)
        networks.compile_gru_layers(network, settings)
        module = build_module(job, network, labels, settings)
        data = SplitDataModule(scaled, labels, job.stays, Batches.of(job))
        extra = [build_part(f"callbacks.{k}", v) for k, v in job.optimisation.callbacks.items()]
        # SWA averages the last epochs, and hands its average over only if training reaches its end.
        averages = any(isinstance(callback, StochasticWeightAveraging) for callback in extra)
        patience = settings.max_epochs if averages else settings.patience
        history = History(settings.max_epochs, patience)
        best = KeepBest(history, labels[job.stays.val], folder and folder / "checkpoint.ckpt")
        callbacks = [SeedEachEpoch(job.seed), KeepSigterm(), best]
        if progress:
            callbacks.append(ReportProgress(history, partial(progress, job)))
        name = run_name(job.label, job.member)
        trainer = build_trainer(settings, callbacks + extra, name)
        try:
            with named_runs(trainer.loggers, job.label, name):
                trainer.fit(module, data, ckpt_path=_safe_checkpoint(best.path), weights_only=True)
            network.float()  # whatever the precision was, as it is stored and scored
            if not history:
                return Failure("It never reached validation. Check trainer.* and the callbacks.")
            if averages and trainer.current_epoch >= settings.max_epochs:
                raw = networks.network_log_odds(network, scaled, job.stays.val, module.device)
                history.epochs.append(Epoch.of(raw, labels[job.stays.val]))
                best.weights, best.epoch = network.state_dict(), trainer.current_epoch + 1
            return _best_model(job, network, scaled, best, trainer.current_epoch)
        except SystemExit as stop:  # Lightning's way of passing on Ctrl-C
            raise stop.__context__ or stop from None
        except Exception as error:
            return Failure.from_error(error)


def _best_model(
    job: Job, network: nn.Module, scaled: ScaledStays, best: "KeepBest", epochs: int
) -> Model | Failure:
    """The model of the best epoch, unless training diverged."""
    curve = best.history.epochs
    if not curve[-1].is_finite:
        return Failure.diverged(epochs)
    network.load_state_dict(best.weights)
    weights, parameters = networks.export_weights(network), networks.count_parameters(network)
    stays = len(job.stays.train)
    model = Model(job.model, scaled.scaler, weights, parameters, epochs, best.epoch, curve, stays)
    networks.check_reloads(network, model, scaled, job.stays.val)
    return model


def build_module(
    job: Job, network: nn.Module, labels: NDArray, settings: TrainerSettings
) -> RiskModule:
    """The LightningModule with the job's loss, optimiser, scheduler and objective."""
    parts = job.optimisation
    class_weights = parts.class_weights(labels[job.stays.train].mean())
    loss_options = {"weight": torch.tensor(class_weights)} if class_weights else {}
    loss = build_part("loss", parts.loss, **loss_options)
    optimizer = build_part("optimizer", parts.optimizer, _partial_=True)
    optimizer = partial(optimizer, lr=job.model.learning_rate)
    # Under mixed precision, Lightning will not clip the gradients of a fused optimiser.
    if adam_settings(job) and "precision" not in settings.options:
        optimizer = partial(optimizer, fused=networks.is_fusable(network))
    scheduler = (
        build_part("scheduler", parts.scheduler, _partial_=True) if parts.scheduler else None
    )
    # Build both now, so that a bad setting is not taken for one model's failure.
    with build_errors("the optimizer or scheduler"):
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
    """A Trainer with the user's options, which writes only into folders called `name`."""
    known = inspect.signature(Trainer).parameters
    for key in settings.options:
        if key not in known:
            hint = did_you_mean(key, [*known, *vars(settings)])
            raise UserError(f"Unknown key trainer.{key}.{hint}")
        if key in RESERVED:
            raise UserError(f"trainer.{key} cannot be set. {RESERVED[key]}")
    options = {key: build_part(f"trainer.{key}", value) for key, value in settings.options.items()}
    if options.get("precision") == "16-true":
        raise UserError("Adam's epsilon is 0 in trainer.precision=16-true. Use bf16-true.")
    if not options.get("logger"):  # it would refuse to run, and each epoch's rate is kept anyway
        callbacks = [hook for hook in callbacks if not isinstance(hook, LearningRateMonitor)]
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
    with build_errors("the Trainer", MisconfigurationException):
        return Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            max_epochs=settings.max_epochs,
            callbacks=callbacks,
            plugins=[LightningEnvironment()],  # a Slurm job is one process here, not one rank
            **defaults | options,
        )


def _safe_checkpoint(checkpoint: Path | None) -> Path | None:
    """The checkpoint, if it exists and holds only plain values, which load with no code run."""
    with suppress(OSError, EOFError, RuntimeError, pickle.UnpicklingError):
        if checkpoint and torch.load(checkpoint, "cpu", weights_only=True):
            return checkpoint
    return None


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence Lightning's advice, which would be repeated for every fold, but not a profiler."""
    levels = {
        logging.getLogger("pytorch_lightning"): logging.ERROR,
        logging.getLogger("lightning_fabric"): logging.ERROR,
        logging.getLogger("pytorch_lightning.profilers"): logging.INFO,
    }
    previous = {logger: logger.level for logger in levels}
    for logger, level in levels.items():
        logger.setLevel(level)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            warnings.filterwarnings("ignore", "No (positive|negative) samples")
            yield
    finally:
        for logger, level in previous.items():
            logger.setLevel(level)


class KeepBest(Checkpoint):
    """Stops by the paper's rule, keeps the best weights, and saves each epoch to `path`.

    With validation stays of one class there is no AUROC, and it goes by their loss.
    """

    def __init__(self, history: History, val_labels: NDArray, path: Path | None) -> None:
        self.history, self.path = history, path
        self.has_auroc = val_labels.min() < val_labels.max()
        self.weights: dict[str, Tensor] = {}
        self.epoch = 0  # of those weights, counted from 1
        self._last_validated_epoch = 0
        self._rate: float | None = None
        self._losses: list[Tensor] = []
        self._validated_weights: dict[str, Tensor] = {}

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        self._rate = float(trainer.optimizers[0].param_groups[0]["lr"])

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        self._losses.append(outputs["loss"] * trainer.accumulate_grad_batches)

    def on_validation_batch_start(
        self, trainer: Trainer, module: Any, batch: Any, number: int, *_: Any
    ) -> None:
        if number == 0:  # a callback that averages weights puts them in only while it validates
            self._validated_weights = deepcopy(module.network.state_dict())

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
            self.weights = self._validated_weights
            self.epoch = trainer.current_epoch + 1
        self._last_validated_epoch = trainer.current_epoch + 1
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
        if self._last_validated_epoch >= self.epoch + self.history.patience:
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
    """Seeds each epoch's dropout, so that a resumed run draws the same."""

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
        self.epochs_left: float = self.history.likely_epochs_left

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        share = 1 / trainer.num_training_batches
        self.epochs_left = max(0, self.epochs_left - share)
        self.report(share, self.epochs_left)


def run_name(label: ModelLabel, member: int | None = None) -> str:
    """A model's name as that of a folder: signs that a path cannot hold are spelled as in a URL."""
    name = label.name
    if label.stage == "train" and label.holdout:  # the jobs of a sweep differ only in this
        name = f"{label.holdout} {name}"
    if member:
        name += f" member {member}"
    return re.sub(r'[\x00-\x1f\\/:*?"<>|%]', lambda sign: f"%{ord(sign[0]):02X}", name)


@contextmanager
def named_runs(loggers: Sequence[Any], label: ModelLabel, name: str) -> Iterator[None]:
    """Name the runs of these fresh loggers, which have no public way to be renamed.

    Every logger, of whatever class, is told the model's label as its hyperparameters.
    """
    with ExitStack() as cleanup:
        for logger in loggers:
            if isinstance(logger, CSVLogger | TensorBoardLogger):
                logger._name = str(Path(logger.name, name))
            elif isinstance(logger, MLFlowLogger):
                logger._run_name = f"{logger._run_name or ''} {name}".strip()
            elif isinstance(logger, WandbLogger):
                logger._experiment = _wandb_run(logger, name)
                cleanup.callback(logger._experiment.finish)
            logger.log_hyperparams({k: v for k, v in vars(label).items() if v is not None})
        yield


def _wandb_run(logger: WandbLogger, name: str) -> Any:
    """A new W&B run. Left to itself, the logger would join any open run, and never finish it."""
    import wandb

    options: dict[str, Any] = logger._wandb_init | {"id": None, "reinit": "create_new"}
    options["name"] = f"{options['name'] or ''} {name}".strip()
    if logger._offline:
        options["mode"] = "offline"
    return wandb.init(**options)
