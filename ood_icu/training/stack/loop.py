"""The stack's training loop. Each model keeps its own batches, its own stop and its own best."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ood_icu.config import Accelerator, Kernel, TrainerSettings
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Rows
from ood_icu.protocol.scenarios import StayRoles
from ood_icu.store import files
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Batches, Failure, Job, Outcomes, Progress
from ood_icu.training.model import Epoch, History, Model
from ood_icu.training.networks import check_reloads, contained
from ood_icu.training.scaler import ScaledStays
from ood_icu.training.stack.choice import build_stack
from ood_icu.training.stack.schedule import Schedule
from ood_icu.training.stack.single import SingleStack
from ood_icu.training.stack.state import Block, Stack

#: The steps that a model takes between two reports of progress, or two chances for Ctrl-C.
STEPS_PER_BLOCK = 256
CHECKPOINT, BEST = "checkpoint.safetensors", "best/"

Weights = dict[str, NDArray]


def fit_stack(
    jobs: Sequence[Job],
    imputed: ImputedCohort,
    trainer: TrainerSettings,
    folders: Mapping[Job, Path],
    progress: Progress,
) -> Outcomes:
    """The paper's GRU for each of these jobs, all at once."""
    return _fit(build_stack(jobs, imputed, trainer), imputed.labels, trainer, folders, progress)


def fit_single(
    job: Job,
    scaled: ScaledStays,
    labels: NDArray,
    trainer: TrainerSettings,
    folder: Path | None,
    progress: Progress | None,
) -> Model | Failure:
    """A network of the user's, whose code may raise anything."""
    folders, progress = {job: folder} if folder else {}, progress or (lambda *_: None)
    try:
        stack = SingleStack(job, scaled, labels, trainer)
        _, outcome = next(_fit(stack, labels, trainer, folders, progress))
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
    """Each job's model as it ends. One with a folder saves each epoch there, to resume from."""
    jobs, schedules = stack.jobs, [Schedule(job) for job in stack.jobs]
    running = {k: History(trainer.max_epochs, trainer.patience) for k in range(len(jobs))}
    best: dict[int, Weights] = {}
    for k, job in enumerate(jobs):
        if job in folders and (saved := read_checkpoint(folders[job])):
            state, best[k], running[k].epochs = saved
            stack.restore(k, state)

    while running:
        rates = {k: schedules[k].rate_after(history.epochs) for k, history in running.items()}
        with contained(trainer.cores):
            for k, history in running.items():
                stack.start_epoch(k, len(history), rates[k])
            losses = _train_epoch(stack, running, progress)
            validated = stack.log_odds({k: jobs[k].stays.val for k in running})
        for k, log_odds in validated.items():
            job, history = jobs[k], running[k]
            epoch = Epoch.of(log_odds, labels[job.stays.val], losses[k])
            history.epochs.append(epoch._replace(learning_rate=rates[k]))
            if not history.epochs[-1].is_finite:
                yield job, Failure.diverged(len(running.pop(k)))
                continue
            if history.best_epoch == len(history):
                best[k] = stack.export(k)
            if history.is_over:
                sizes = stack.parameters(k), len(running.pop(k)), history.best_epoch
                curve, stays = history.epochs, len(job.stays.train)
                yield job, Model(job.model, stack.scalers[k], best.pop(k), *sizes, curve, stays)
            elif job in folders:
                write_checkpoint(folders[job], stack.snapshot(k), best[k], history.epochs)


def stack_log_odds(
    model: Model, imputed: ImputedCohort, rows: Rows, trainer: TrainerSettings
) -> NDArray:
    if (trainer.accelerator, trainer.kernel) == (Accelerator.auto, Kernel.auto):
        trainer = replace(trainer, accelerator=Accelerator.cpu)  # no GPU has earned its place
    job = Job(model.spec, StayRoles(rows[:0], rows[:0], rows[:0], rows), start=model)
    with contained(trainer.cores):
        return build_stack([job], imputed, trainer).log_odds({0: rows})[0]


def epoch_blocks(jobs: Sequence[Job], epochs: Mapping[int, int]) -> Iterator[Block]:
    """The steps of one epoch of some of `jobs`. `epochs` says which epoch each has reached."""
    drawn = {k: Batches.of(jobs[k]).epoch(number) for k, number in epochs.items()}
    for start in range(0, max(len(rows) for rows, _ in drawn.values()), STEPS_PER_BLOCK):
        models = [k for k, (rows, _) in drawn.items() if start < len(rows)]
        span = slice(start, start + STEPS_PER_BLOCK)
        rows = _padded([drawn[k][0][span] for k in models], -1)
        yield Block(models, rows, _padded([drawn[k][1][span] for k in models], 0))


def write_checkpoint(folder: Path, state: Weights, best: Weights, curve: list[Epoch]) -> None:
    text = np.frombuffer(json.dumps(curve).encode(), np.uint8)
    named = {BEST + name: weights for name, weights in best.items()}
    files.write_arrays(folder / CHECKPOINT, state | named | {"curve": text})


def read_checkpoint(folder: Path) -> tuple[Weights, Weights, list[Epoch]] | None:
    try:
        state = files.read_arrays(folder / CHECKPOINT)
    except UserError:  # missing or damaged, so the model starts again
        return None
    best = {name.removeprefix(BEST): w for name, w in state.items() if name.startswith(BEST)}
    return state, best, [Epoch(*epoch) for epoch in json.loads(state["curve"].tobytes())]


def _train_epoch(
    stack: Stack, running: Mapping[int, History], progress: Progress
) -> dict[int, float]:
    """Each running model's mean loss over its next epoch."""
    losses, done = dict.fromkeys(running, 0.0), dict.fromkeys(running, 0.0)
    for block in epoch_blocks(stack.jobs, {k: len(history) for k, history in running.items()}):
        for k, loss in zip(block.models, stack.train_on(block), strict=True):
            steps = len(Batches.of(stack.jobs[k]))
            share = min(STEPS_PER_BLOCK / steps, 1 - done[k])
            losses[k] += loss / steps
            done[k] += share
            progress(stack.jobs[k], share, running[k].likely_epochs_left - done[k])
    return losses


def _padded(parts: list[Rows], fill: int) -> Rows:
    out = np.full((len(parts), max(map(len, parts)), *parts[0].shape[1:]), fill)
    for row, part in zip(out, parts, strict=True):
        row[: len(part)] = part
    return out
