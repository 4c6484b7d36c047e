"""The stack's training loop. Each model keeps its own batches, its own stop and its own best."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ood_icu.config import Accelerator, Kernel, TrainerSettings
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Rows
from ood_icu.protocol.splits import StayRoles
from ood_icu.store import files
from ood_icu.training.job import Batches, Failure, Job, Outcomes, Progress
from ood_icu.training.model import Epoch, History, Model
from ood_icu.training.networks import build_errors, build_part, check_reloads, limit_threads
from ood_icu.training.preprocessing import ImputedCohort, ScaledStays
from ood_icu.training.stack.autograd import SingleStack
from ood_icu.training.stack.base import STEPS_PER_BLOCK, Stack, epoch_blocks
from ood_icu.training.stack.hardware import build_stack

CHECKPOINT = "checkpoint.safetensors"
#: The prefix, in a checkpoint, of the best epoch's weights.
BEST = "best/"

Weights = dict[str, NDArray]


def fit_stack(
    jobs: Sequence[Job],
    imputed: ImputedCohort,
    trainer: TrainerSettings,
    folders: Mapping[Job, Path],
    progress: Progress,
) -> Outcomes:
    """The paper's GRU for each of these jobs, all at once."""
    with limit_threads(trainer.cores):
        stack = build_stack(jobs, imputed, trainer)
    return _fit(stack, imputed.labels, trainer, folders, progress)


def fit_single(
    job: Job,
    scaled: ScaledStays,
    labels: NDArray,
    trainer: TrainerSettings,
    folder: Path | None,
    progress: Progress | None,
) -> Model | Failure:
    """Any one network. It may be the user's, whose code may raise anything."""
    folders = {job: folder} if folder else {}
    try:
        with limit_threads(trainer.cores):
            stack = SingleStack(job, scaled, labels, trainer)
        _, outcome = next(_fit(stack, labels, trainer, folders, progress or (lambda *_: None)))
        if isinstance(outcome, Model):
            check_reloads(stack.network, outcome, scaled, job.stays.val)
        return outcome
    except Exception as error:
        return Failure.from_error(error)


def _fit(
    stack: Stack,
    labels: NDArray,
    trainer: TrainerSettings,
    folders: Mapping[Job, Path],
    progress: Progress,
) -> Outcomes:
    """Each job's model as it ends. A job with a folder saves each epoch there, to resume from."""
    jobs = stack.jobs
    schedules = [Schedule(job) for job in jobs]
    running = {k: History(trainer.max_epochs, trainer.patience) for k in range(len(jobs))}
    best: dict[int, Weights] = {}
    for k, job in enumerate(jobs):
        checkpoint = read_checkpoint(folders[job]) if job in folders else None
        if checkpoint:
            state, best[k], running[k].epochs = checkpoint
            stack.restore(k, state)

    while running:
        rates = {k: schedules[k].rate_after(history.epochs) for k, history in running.items()}
        with limit_threads(trainer.cores):
            losses = _train_epoch(stack, running, rates, progress)
            for k, log_odds in stack.log_odds({k: jobs[k].stays.val for k in running}).items():
                epoch = Epoch.of(log_odds, labels[jobs[k].stays.val], losses[k])
                running[k].epochs.append(epoch._replace(learning_rate=rates[k]))
        for k, history in list(running.items()):
            job = jobs[k]
            if not history.epochs[-1].is_finite:
                del running[k]
                yield job, Failure.diverged(len(history))
                continue
            if history.best_epoch == len(history):
                best[k] = stack.export(k)
            if history.is_over:
                del running[k]
                yield job, _finished_model(stack, k, best.pop(k), history)
            elif job in folders:
                write_checkpoint(folders[job], stack.snapshot(k), best[k], history.epochs)


def _train_epoch(
    stack: Stack, running: Mapping[int, History], rates: Mapping[int, float], progress: Progress
) -> dict[int, float]:
    """Train each running model for one epoch, and return its mean loss."""
    for k, history in running.items():
        stack.start_epoch(k, len(history), rates[k])
    losses, done = dict.fromkeys(running, 0.0), dict.fromkeys(running, 0.0)
    for block in epoch_blocks(stack.jobs, {k: len(history) for k, history in running.items()}):
        for k, loss in zip(block.models, stack.train_on(block), strict=True):
            steps = len(Batches.of(stack.jobs[k]))
            share = min(STEPS_PER_BLOCK / steps, 1 - done[k])
            losses[k] += loss / steps
            done[k] += share
            progress(stack.jobs[k], share, running[k].likely_epochs_left - done[k])
    return losses


def _finished_model(stack: Stack, k: int, weights: Weights, history: History) -> Model:
    job = stack.jobs[k]
    sizes = stack.parameters(k), len(history), history.best_epoch
    return Model(job.model, stack.scalers[k], weights, *sizes, history.epochs, len(job.stays.train))


def stack_log_odds(
    model: Model, imputed: ImputedCohort, rows: Rows, trainer: TrainerSettings
) -> NDArray:
    """A stored GRU's log odds, from a stack of one."""
    if trainer.accelerator is Accelerator.auto and trainer.kernel is Kernel.auto:
        trainer = replace(trainer, accelerator=Accelerator.cpu)  # no trial has chosen a GPU
    job = Job(model.spec, StayRoles(rows[:0], rows[:0], rows[:0], rows), start=model)
    with limit_threads(trainer.cores):
        return build_stack([job], imputed, trainer).log_odds({0: rows})[0]


def write_checkpoint(folder: Path, state: Weights, best: Weights, curve: list[Epoch]) -> None:
    text = np.frombuffer(json.dumps(curve).encode(), np.uint8)
    named = {BEST + name: weights for name, weights in best.items()}
    files.write_arrays(folder / CHECKPOINT, state | named | {"curve": text})


def read_checkpoint(folder: Path) -> tuple[Weights, Weights, list[Epoch]] | None:
    """A model's latest state, its best weights and its learning curve, if they were saved."""
    try:
        state = files.read_arrays(folder / CHECKPOINT)
    except UserError:  # missing or damaged, so the model starts again
        return None
    best = {name.removeprefix(BEST): w for name, w in state.items() if name.startswith(BEST)}
    return state, best, [Epoch(*epoch) for epoch in json.loads(state["curve"].tobytes())]


class Schedule:
    """One model's learning rate in each epoch, from PyTorch's own scheduler.

    The rate follows from the learning curve alone, so a checkpoint need not hold it.
    """

    def __init__(self, job: Job) -> None:
        self.rate = float(job.model.learning_rate)
        self.epochs = 0
        self.scheduler: Any = None
        if config := job.optimisation.scheduler:
            stand_in = torch.optim.SGD([torch.zeros(1)], self.rate)  # it only carries the rate
            with build_errors("the scheduler"):
                self.scheduler = build_part("scheduler", config, _partial_=True)(stand_in)

    def rate_after(self, curve: Sequence[Epoch]) -> float:
        if self.scheduler is None:
            return self.rate
        for epoch in curve[self.epochs :]:
            self.scheduler.optimizer.step()
            if isinstance(self.scheduler, ReduceLROnPlateau):
                self.scheduler.step(epoch.val_loss)
            else:
                self.scheduler.step()
        self.epochs = len(curve)
        return float(self.scheduler.optimizer.param_groups[0]["lr"])
