"""A model on each core: baselines in threads, and networks in processes of their own."""

import gc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ood_icu.training.baselines import fit_baseline
from ood_icu.training.batches import Batches
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Failure, Job, Outcomes, Progress
from ood_icu.training.model import Model
from ood_icu.training.scaler import ScaledStays
from ood_icu.training.settings import TrainerSettings
from ood_icu.training.stack.scope import why_not_stacked

#: With fewer steps an epoch over all jobs, starting processes costs more than it saves.
STEPS_WORTH_PROCESSES = 600


def fit_baselines(
    jobs: Sequence[Job], imputed: ImputedCohort, trainer: TrainerSettings
) -> Outcomes:
    workers = min(trainer.cores, len(jobs))
    threads = trainer.cores // workers
    with threadpool_limits(threads):
        calls = [(job, imputed, threads) for job in jobs]
        yield from _side_by_side(fit_baseline, calls, n_jobs=workers, backend="threading")


def fit_networks(
    jobs: Sequence[Job],
    imputed: ImputedCohort,
    trainer: TrainerSettings,
    folders: Mapping[Job, Path],
    progress: Progress,
) -> Outcomes:
    """Small batches keep one core busy and no more, so each core takes a model of its own."""
    from ood_icu.training.networks import choose_device, contained

    def arguments(job: Job, settings: TrainerSettings) -> tuple:
        scaled = ScaledStays(job.scaler(imputed), imputed)
        return job, scaled, imputed.labels, settings, folders.get(job)

    workers = min(trainer.cores, len(jobs)) if choose_device(trainer).type == "cpu" else 1
    if workers == 1 or sum(len(Batches.of(job)) for job in jobs) < STEPS_WORTH_PROCESSES:
        for job in jobs:
            yield job, _way_to_fit(job, trainer)(*arguments(job, trainer), progress)
        return
    each = replace(trainer, threads=trainer.cores // workers)
    longest_first = sorted(jobs, key=lambda job: -len(job.stays.train))
    calls = [arguments(job, each) for job in longest_first]
    with contained(1):  # the caller scores each model as it ends, while every core is taken
        # max_nbytes=None sends the stays through a pipe, where joblib would use a temporary file.
        yield from _side_by_side(_in_worker, calls, n_jobs=workers, backend="loky", max_nbytes=None)


def _way_to_fit(job: Job, trainer: TrainerSettings) -> Callable[..., Model | Failure]:
    """It is imported here, by the process that trains, since Lightning takes seconds to load."""
    if why_not_stacked(job, trainer):
        from ood_icu.training.plain import fit_plain

        return fit_plain
    from ood_icu.training.stack.loop import fit_single

    return fit_single


def _in_worker(
    job: Job, scaled: ScaledStays, labels: NDArray, trainer: TrainerSettings, folder: Path | None
) -> Model | Failure:
    try:
        return _way_to_fit(job, trainer)(job, scaled, labels, trainer, folder, None)
    finally:
        gc.collect()  # a Trainer refers to itself, and holds a copy of the stays


def _side_by_side(fit: Callable[..., Any], calls: Sequence[tuple], **how: Any) -> Outcomes:
    """Call `fit` with each of `calls`, whose first argument is the job."""
    pool = Parallel(return_as="generator_unordered", batch_size=1, **how)
    for i, outcome in pool(delayed(_numbered)(i, fit, call) for i, call in enumerate(calls)):
        yield calls[i][0], outcome


def _numbered(number: int, fit: Callable[..., Any], call: tuple) -> tuple[int, Any]:
    return number, fit(*call)
