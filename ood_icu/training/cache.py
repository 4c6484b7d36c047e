"""Fitting through the store, so that nothing is trained twice and a kill loses little."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ood_icu.config import Kernel, TrainerSettings
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Rows
from ood_icu.store import files
from ood_icu.store.identity import digest, outside_code, package_code, releases
from ood_icu.store.store import Store
from ood_icu.training import dispatch
from ood_icu.training.job import Failure, Job, Progress
from ood_icu.training.model import CODE_FOLDERS, Model
from ood_icu.training.preprocessing import ImputedCohort

NETWORK_LIBRARIES = ("numpy", "torch", "pytorch-lightning")
BASELINE_LIBRARIES = ("numpy", "scipy", "scikit-learn", "skops", "lightgbm")


class FitResult(NamedTuple):
    """A job that has ended, with its model or its failure."""

    job: Job
    outcome: Model | Failure
    reused: bool = False  # taken from the store


@dataclass
class ModelCache:
    """The models of one cohort, which `cohort_key` stands for."""

    store: Store
    cohort_key: str
    #: For each recipe, the hashes and versions of the code that it runs.
    _code: dict[str, Any] = field(default_factory=dict)

    def fit_all(
        self,
        jobs: Sequence[Job],
        imputed: ImputedCohort,
        trainer: TrainerSettings,
        progress: Progress,
    ) -> Iterator[FitResult]:
        """Each job's model, from the store or newly fitted. Jobs with one key share one model."""
        jobs_by_key: dict[str, list[Job]] = defaultdict(list)
        for job in jobs:
            jobs_by_key[self.key(job, trainer)].append(job)
        keys = {sharing[0]: key for key, sharing in jobs_by_key.items()}
        for first, outcome, reused in self._fit_distinct(keys, imputed, trainer, progress):
            for job in jobs_by_key[keys[first]]:
                named = replace(outcome, spec=job.model) if isinstance(outcome, Model) else outcome
                yield FitResult(job, named, reused)

    def _fit_distinct(
        self,
        keys: dict[Job, str],
        imputed: ImputedCohort,
        trainer: TrainerSettings,
        progress: Progress,
    ) -> Iterator[FitResult]:
        """Fit the jobs that have no stored model, claiming each so that no other run fits it."""
        unfitted = {job: self.store.model_folder(key) for job, key in keys.items()}
        yield from _pop_stored(unfitted)
        for group, width, settled in dispatch.group_jobs(list(unfitted), imputed, trainer):
            waiting = {keys[job]: job for job in group}
            while waiting:
                size = dispatch.even_chunk_size(len(waiting), width)
                with self.store.claim(list(waiting), size) as claimed:
                    folders = {job: unfitted[job] for job in map(waiting.pop, claimed)}
                    yield from _pop_stored(folders)  # another run may have just finished them
                    yield from _fit_and_store(folders, imputed, settled, progress)

    def log_odds(
        self, job: Job, trainer: TrainerSettings, rows: Rows, compute: Callable[[], NDArray]
    ) -> NDArray:
        """The stored log odds of a job's model on these rows, from `compute` the first time.

        They are those of the cohort as it is, with nothing masked.
        """
        folder = self.store.model_folder(self.key(job, trainer))
        path = folder / f"scores-{digest(rows)}.safetensors"
        with suppress(UserError):  # if they are missing or damaged, the model gives them again
            return files.read_arrays(path)["log_odds"]
        log_odds = compute()
        files.write_arrays(path, {"log_odds": log_odds}, durable=False)
        return log_odds

    def key(self, job: Job, trainer: TrainerSettings) -> str:
        """A hash of all that shapes a job's model."""
        model, algorithm, start = job.model, job.algorithm, job.start
        recipe: list[Any] = [{"_target_": model.target}, model.options, model.masks]
        if model.is_network:
            recipe += [model.batch_size, model.learning_rate, model.ensemble]
            recipe += [vars(job.optimisation), trainer.kernel is Kernel.stock]
            recipe += [{"_target_": algorithm.target}, algorithm.options, algorithm.environments]
            recipe += [trainer.max_epochs, trainer.patience, trainer.options]
        recipe_key = digest(recipe)
        if recipe_key not in self._code:
            versions = releases(*NETWORK_LIBRARIES if model.is_network else BASELINE_LIBRARIES)
            self._code[recipe_key] = package_code(*CODE_FOLDERS), outside_code(recipe), versions
        return digest(
            (self.cohort_key, job.stays.train, job.stays.val, job.stays.calibration, job.groups),
            (recipe_key, self._code[recipe_key], job.seed, job.strength, job.policy.min_patients),
            start and (start.weights, start.scaler),
        )


def _pop_stored(folders: dict[Job, Path]) -> Iterator[FitResult]:
    """The models that are in their folders already. Their jobs are removed from `folders`."""
    for job in list(folders):
        if (folders[job] / "model").exists():
            yield FitResult(job, Model.load(folders.pop(job) / "model"), reused=True)


def _fit_and_store(
    folders: dict[Job, Path], imputed: ImputedCohort, trainer: TrainerSettings, progress: Progress
) -> Iterator[FitResult]:
    for folder in folders.values():
        files.clear_drafts(folder)
    for job, outcome in dispatch.fit_together(list(folders), imputed, trainer, folders, progress):
        if isinstance(outcome, Model):
            outcome.save(folders[job] / "model")
        for checkpoint in folders[job].glob("checkpoint.*"):
            checkpoint.unlink()
        yield FitResult(job, outcome)
