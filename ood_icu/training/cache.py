"""Fitting through the store, so that nothing is trained twice and a kill loses little."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ood_icu.config import Kernel, TrainerSettings
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Rows
from ood_icu.store import files
from ood_icu.store.identity import digest, outside_code, package_code, releases
from ood_icu.store.store import Store
from ood_icu.training import dispatch
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Failure, Job, Progress
from ood_icu.training.model import Model

NETWORK_LIBRARIES = ("numpy", "torch", "pytorch-lightning")
BASELINE_LIBRARIES = ("numpy", "scipy", "scikit-learn", "skops", "lightgbm")


class Ended(NamedTuple):
    job: Job
    outcome: Model | Failure
    reused: bool = False  # taken from the store


@dataclass
class ModelCache:
    """The models of one cohort, which `cohort_key` stands for."""

    store: Store
    cohort_key: str
    _code: dict[str, Any] = field(default_factory=dict)

    def fit_all(
        self,
        jobs: Sequence[Job],
        imputed: ImputedCohort,
        trainer: TrainerSettings,
        progress: Progress,
    ) -> Iterator[Ended]:
        """As `dispatch.fit_all`. Jobs that differ only in their labels share one model."""
        waiting: dict[str, list[Job]] = defaultdict(list)
        for job in jobs:
            waiting[self.key(job, trainer)].append(job)
        keys = {same[0]: key for key, same in waiting.items()}
        folders = {job: self.store.model_folder(key) for job, key in keys.items()}

        def stored(candidates: Sequence[Job]) -> Iterator[Ended]:
            for job in candidates:
                if (folders[job] / "model").exists():
                    model = Model.load(folders[job] / "model")
                    for same in waiting.pop(keys[job]):
                        yield Ended(same, replace(model, spec=same.model), reused=True)

        def unfinished(candidates: Sequence[Job]) -> list[Job]:
            return [job for job in candidates if keys[job] in waiting]

        yield from stored(list(keys))
        for group, width, settled in dispatch.group_jobs(unfinished(list(keys)), imputed, trainer):
            while left := unfinished(group):
                size = dispatch.even_size(len(left), width)
                with self.store.claim([keys[job] for job in left], size) as claimed:
                    mine = [waiting[key][0] for key in claimed]
                    yield from stored(mine)  # another run may have just finished them
                    mine = unfinished(mine)
                    for job in mine:
                        files.clear_drafts(folders[job])
                    for job, outcome in dispatch.fit_together(
                        mine, imputed, settled, folders, progress
                    ):
                        if isinstance(outcome, Model):
                            outcome.save(folders[job] / "model")
                        for checkpoint in folders[job].glob("checkpoint.*"):
                            checkpoint.unlink()
                        yield from (Ended(same, outcome) for same in waiting.pop(keys[job]))

    def log_odds(
        self, job: Job, trainer: TrainerSettings, rows: Rows, compute: Callable[[], NDArray]
    ) -> NDArray:
        """A job's model's output on these rows of the cohort as it is, with nothing masked."""
        path = (
            self.store.model_folder(self.key(job, trainer)) / f"scores-{digest(rows)}.safetensors"
        )
        with suppress(UserError):  # if they are missing or damaged, the model gives them again
            return files.read_arrays(path)["log_odds"]
        files.write_arrays(path, {"log_odds": (log_odds := compute())}, durable=False)
        return log_odds

    def key(self, job: Job, trainer: TrainerSettings) -> str:
        """A hash of all that shapes a job's model."""
        model, algorithm, start = job.model, job.algorithm, job.start
        recipe: list[Any] = [{"_target_": model.target}, model.options, model.masks]
        if model.is_network:
            recipe += [
                model.batch_size,
                model.learning_rate,
                model.ensemble,
                vars(job.optimisation),
            ]
            recipe += [{"_target_": algorithm.target}, algorithm.options, algorithm.environments]
            recipe += [trainer.max_epochs, trainer.patience, trainer.options]
            recipe += [trainer.kernel is Kernel.stock]
        if (name := digest(recipe)) not in self._code:
            libraries = releases(*NETWORK_LIBRARIES if model.is_network else BASELINE_LIBRARIES)
            own = package_code("models", "training", "stats")
            self._code[name] = own, outside_code(recipe), libraries
        return digest(
            (self.cohort_key, job.stays.train, job.stays.val, job.stays.calibration, job.groups),
            (name, self._code[name], job.seed, job.strength, job.policy.min_patients),
            start and (start.weights, start.scaler),
        )
