"""Fitting and scoring any model, by the fastest way that computes what its job asks for.

    a baseline              fits itself, one on each core
    the paper's GRU         trains on the stack, many at once
    any other network       trains as a stack of one on each core
    any other recipe        trains on the plain LightningModule, one on each core

Each way is imported when it is first needed: torch and Lightning take seconds to load.
"""

import gc
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ood_icu.config import Kernel, TrainerSettings
from ood_icu.config.model import NETWORKS, ModelSpec
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Rows
from ood_icu.training.baselines import baseline_log_odds, build_baseline, fit_baseline
from ood_icu.training.calibration import calibrate
from ood_icu.training.job import Batches, Failure, Job, Outcomes, Progress
from ood_icu.training.model import Model, members
from ood_icu.training.preprocessing import ImputedCohort, ScaledStays
from ood_icu.training.stack.eligibility import MAX_WIDTH, shares_a_stack, stack_key, why_not_stacked
from ood_icu.training.workers import in_processes, in_threads

#: With fewer steps an epoch over all jobs, starting processes costs more than it saves.
STEPS_WORTH_PROCESSES = 600
NAN_SCORES = Failure("It scores some stays as NaN. Look for extreme values in the inputs.")


def check_inputs(model: ModelSpec, imputed: ImputedCohort) -> None:
    """Refuse a model that cannot read this cohort."""
    if imputed.cohort.hourly:
        return
    if model.target in NETWORKS:
        raise UserError(
            f"Model {model.name} reads hourly measurements, and this cohort has none. Use "
            "model=logistic, model=lightgbm or model=sklearn."
        )
    if model.masks:
        raise UserError("model.masks describes hourly measurements, and this cohort has none.")


def fit_all(
    jobs: Sequence[Job], imputed: ImputedCohort, trainer: TrainerSettings, progress: Progress
) -> Outcomes:
    """Each job's calibrated model, as soon as it ends."""
    for group, width, settled in group_jobs(jobs, imputed, trainer):
        size = even_chunk_size(len(group), width)
        for start in range(0, len(group), size):
            yield from fit_together(group[start : start + size], imputed, settled, {}, progress)


def even_chunk_size(jobs: int, width: int) -> int:
    """How many jobs to take at once, up to `width`, so that the last chunk is not tiny."""
    chunks = math.ceil(jobs / width)
    return math.ceil(jobs / chunks)


def group_jobs(
    jobs: Sequence[Job], imputed: ImputedCohort, trainer: TrainerSettings
) -> Iterator[tuple[list[Job], int, TrainerSettings]]:
    """Groups of jobs that `fit_together` can take, how many at once, and on what hardware."""
    groups: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        stack = stack_key(job) if shares_a_stack(job, trainer) else None
        # Two kinds of baseline never train at once, since each may set LightGBM's threads.
        baseline = None if job.model.is_network else job.model.target
        groups[baseline, job.model.masks, stack].append(job)
    for group in groups.values():
        first = group[0]
        if not shares_a_stack(first, trainer):
            yield group, trainer.width or MAX_WIDTH, trainer
            continue
        from ood_icu.training.stack import hardware

        inputs = imputed.for_model(first.model.masks)
        settled = hardware.settle_device(group, inputs, trainer)
        largest = max(group, key=lambda job: len(job.stays.train))
        width = hardware.stack_width(largest, inputs, settled)
        for subgroup in hardware.group_by_epoch_length(group, settled):
            yield subgroup, width, settled


def fit_together(
    jobs: Sequence[Job],
    imputed: ImputedCohort,
    trainer: TrainerSettings,
    folders: Mapping[Job, Path],
    progress: Progress,
) -> Outcomes:
    """Fit jobs of one group at once. A network that has a folder resumes from it."""
    if not jobs:
        return
    imputed = imputed.for_model(jobs[0].model.masks)
    if not jobs[0].model.is_network:
        yield from _fit_baselines(jobs, imputed, trainer, to_store=bool(folders))
        return
    if shares_a_stack(jobs[0], trainer):
        from ood_icu.training.stack.loop import fit_stack

        outcomes = fit_stack(jobs, imputed, trainer, folders, progress)
    else:
        outcomes = _fit_networks(jobs, imputed, trainer, folders, progress)
    for job, outcome in outcomes:
        yield job, _calibrated(outcome, job, imputed, trainer)


def log_odds(model: Model, imputed: ImputedCohort, rows: Rows, trainer: TrainerSettings) -> NDArray:
    """The model's output for each of these stays, before its calibration."""
    if model.spec.ensemble > 1:
        return np.mean([log_odds(member, imputed, rows, trainer) for member in members(model)], 0)
    imputed = imputed.for_model(model.spec.masks)
    if len(rows) == 0:
        return np.empty(0)
    if not model.spec.is_network:
        return baseline_log_odds(model, imputed, rows, trainer.cores)
    if model.spec.is_gru and trainer.kernel is not Kernel.stock:
        from ood_icu.training.stack.loop import stack_log_odds

        return stack_log_odds(model, imputed, rows, trainer)
    from ood_icu.training.networks import stock_log_odds

    return stock_log_odds(model, imputed, rows, trainer)


def scores_or_failure(score: Callable[[], NDArray]) -> NDArray | Failure:
    """What `score` returns, or a `Failure` if it raises or gives NaN. Other models carry on."""
    try:
        raw = score()
    except Exception as error:
        return Failure.from_error(error)
    return NAN_SCORES if np.isnan(raw).any() else raw


def _calibrated(
    outcome: Model | Failure, job: Job, imputed: ImputedCohort, trainer: TrainerSettings
) -> Model | Failure:
    if isinstance(outcome, Failure):
        return outcome
    rows, labels = job.stays.calibration, imputed.labels
    raw = scores_or_failure(lambda: log_odds(outcome, imputed, rows, trainer))
    if isinstance(raw, Failure):
        return raw
    if np.isinf(raw).any():
        return NAN_SCORES
    return replace(outcome, calibration=calibrate(raw, labels[rows], labels[job.stays.train]))


def _fit_baselines(
    jobs: Sequence[Job], imputed: ImputedCohort, trainer: TrainerSettings, to_store: bool
) -> Outcomes:
    workers = min(trainer.cores, len(jobs))
    threads = trainer.cores // workers
    calls = []
    for job in jobs:
        baseline = build_baseline(job.model, threads)
        baseline.prepare()  # loads its libraries, so that the limit on threads reaches them
        calls.append((job, imputed, baseline, to_store))
    return in_threads(fit_baseline, calls, workers, threads)


def _fit_networks(
    jobs: Sequence[Job],
    imputed: ImputedCohort,
    trainer: TrainerSettings,
    folders: Mapping[Job, Path],
    progress: Progress,
) -> Outcomes:
    """Fit networks that share no stack, one on each core, as a small batch can use no more."""
    from ood_icu.training.networks import choose_device, limit_threads

    def arguments(job: Job, settings: TrainerSettings) -> tuple:
        scaled = ScaledStays(job.scaler(imputed), imputed)
        return job, scaled, imputed.labels, settings, folders.get(job)

    workers = min(trainer.cores, len(jobs)) if choose_device(trainer).type == "cpu" else 1
    if workers == 1 or sum(len(Batches.of(job)) for job in jobs) < STEPS_WORTH_PROCESSES:
        for job in jobs:
            yield job, _fit_function(job, trainer)(*arguments(job, trainer), progress)
        return
    per_worker = replace(trainer, threads=trainer.cores // workers)
    longest_first = sorted(jobs, key=lambda job: -len(job.stays.train))
    calls = [arguments(job, per_worker) for job in longest_first]
    with limit_threads(1):  # the caller scores each model as it ends, while every core is taken
        yield from in_processes(_in_worker, calls, workers)


def _fit_function(job: Job, trainer: TrainerSettings) -> Callable[..., Model | Failure]:
    """The function that trains this network. Only the process that trains imports it."""
    if why_not_stacked(job, trainer):
        from ood_icu.training.lightning_fit import fit_with_trainer

        return fit_with_trainer
    from ood_icu.training.stack.loop import fit_single

    return fit_single


def _in_worker(
    job: Job, scaled: ScaledStays, labels: NDArray, trainer: TrainerSettings, folder: Path | None
) -> Model | Failure:
    try:
        return _fit_function(job, trainer)(job, scaled, labels, trainer, folder, None)
    finally:
        gc.collect()  # a Trainer refers to itself, and holds a copy of the stays
