"""Fitting and scoring any model, by the fastest way that computes what its job asks for.

    a baseline              fits itself, one on each core
    the paper's GRU         trains on the stack, many at once
    any other network       trains as a stack of one on each core
    any other recipe        trains on the plain LightningModule, one on each core

Each way is imported when it is first needed: torch and Lightning take seconds to load.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ood_icu.errors import UserError
from ood_icu.models.spec import ModelSpec
from ood_icu.protocol.environments import Rows
from ood_icu.training import cores
from ood_icu.training.baselines import baseline_log_odds
from ood_icu.training.calibration import calibrate
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Failure, Job, Outcomes, Progress
from ood_icu.training.model import Model
from ood_icu.training.settings import Kernel, TrainerSettings
from ood_icu.training.stack.scope import WIDEST, shares_a_stack, stack_key


def check_inputs(model: ModelSpec, imputed: ImputedCohort) -> None:
    """Refuse a model that cannot read this cohort."""
    if imputed.cohort.hourly:
        return
    if model.is_gru:
        raise UserError(
            f"Model {model.name} is a GRU, which reads hourly measurements, and this cohort has "
            "none. Use model=logistic, model=lightgbm or model=sklearn."
        )
    if model.masks:
        raise UserError("model.masks describes hourly measurements, and this cohort has none.")


def fit_all(
    jobs: Sequence[Job], imputed: ImputedCohort, trainer: TrainerSettings, progress: Progress
) -> Outcomes:
    """Each job's calibrated model, as soon as it ends."""
    for group, width, settled in group_jobs(jobs, imputed, trainer):
        size = even_size(len(group), width)
        for start in range(0, len(group), size):
            yield from fit_together(group[start : start + size], imputed, settled, {}, progress)


def even_size(jobs: int, width: int) -> int:
    """How many to take at once, up to `width`, so that the last lot is not tiny."""
    return -(-jobs // -(-jobs // width))


def group_jobs(
    jobs: Sequence[Job], imputed: ImputedCohort, trainer: TrainerSettings
) -> Iterator[tuple[list[Job], int, TrainerSettings]]:
    """Groups of jobs that `fit_together` can take, how many at once, and on what hardware."""
    groups: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        stacked = shares_a_stack(job, trainer)
        groups[job.model.is_network, job.model.masks, stacked and stack_key(job)].append(job)
    for group in groups.values():
        first = group[0]
        if not shares_a_stack(first, trainer):
            yield group, trainer.width or WIDEST, trainer
            continue
        from ood_icu.training.stack.choice import like_lengths, stack_width
        from ood_icu.training.stack.probe import settle_device

        inputs = imputed.for_model(first.model.masks)
        settled = settle_device(group, inputs, trainer)
        width = stack_width(max(group, key=lambda job: len(job.stays.train)), inputs, settled)
        for alike in like_lengths(group, settled):
            yield alike, width, settled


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
        yield from cores.fit_baselines(jobs, imputed, trainer)
        return
    if shares_a_stack(jobs[0], trainer):
        from ood_icu.training.stack.loop import fit_stack

        outcomes = fit_stack(jobs, imputed, trainer, folders, progress)
    else:
        outcomes = cores.fit_networks(jobs, imputed, trainer, folders, progress)
    for job, outcome in outcomes:
        yield job, _calibrated(outcome, job, imputed, trainer)


def log_odds(model: Model, imputed: ImputedCohort, rows: Rows, trainer: TrainerSettings) -> NDArray:
    """The model's output for each of these stays, before its calibration."""
    imputed = imputed.for_model(model.spec.masks)
    if len(rows) == 0:
        return np.empty(0)
    if not model.spec.is_network:
        return baseline_log_odds(model, imputed, rows, trainer.cores)
    if model.spec.is_gru and trainer.kernel is not Kernel.stock:
        from ood_icu.training.stack.loop import stack_log_odds

        return stack_log_odds(model, imputed, rows, trainer)
    from ood_icu.training.networks import plain_log_odds

    return plain_log_odds(model, imputed, rows, trainer)


def _calibrated(
    outcome: Model | Failure, job: Job, imputed: ImputedCohort, trainer: TrainerSettings
) -> Model | Failure:
    if isinstance(outcome, Failure):
        return outcome
    stays, labels = job.stays, imputed.labels
    raw = log_odds(outcome, imputed, stays.calibration, trainer)
    if not np.isfinite(raw).all():
        return Failure("It scores some stays as NaN. Look for extreme values in the inputs.")
    return replace(
        outcome, calibration=calibrate(raw, labels[stays.calibration], labels[stays.train])
    )
