"""Fitting jobs through the store, so that nothing is trained twice and a kill loses little."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from ood_icu.errors import UserError
from ood_icu.results.store import Store
from ood_icu.training import fitting
from ood_icu.training.filled import Filled
from ood_icu.training.history import History
from ood_icu.training.job import Checkpoint, Failure, Job, TrainerSettings
from ood_icu.training.model import Model


@dataclass
class Scheduler:
    """`on_end(key, outcome, reused)` hears of each job once, and `on_progress(share)` of them all.

    It is also the `Listener` of the stack in training, whose members' keys are `stack`.
    """

    store: Store
    filled: Filled
    settings: TrainerSettings
    jobs: Mapping[str, Job]
    on_end: Callable[[str, Model | Failure, bool], None]
    on_progress: Callable[[float], None]
    stack: list[str] = field(default_factory=list)
    #: For each job that has not ended, about how many epochs lie ahead.
    ahead: dict[str, float] = field(default_factory=dict)
    stays_done: float = 0.0

    def run(self) -> None:
        typical = History(self.settings.max_epochs, self.settings.patience).likely_epochs_left
        self.ahead = dict.fromkeys(self.jobs, typical)
        kin: dict[Hashable, list[str]] = defaultdict(list)
        for key, job in self.jobs.items():
            if reason := job.obstacle(self.filled.labels):
                self._end(key, Failure(reason))
            elif not self._reuse(key):
                kin[fitting.kinship(job)].append(key)
        for keys in kin.values():
            width = fitting.jobs_at_once(self.jobs[keys[0]], self.filled, self.settings)
            while waiting := [key for key in keys if key in self.ahead]:
                stacks = -(-len(waiting) // width)  # of even widths, so that the last is not tiny
                with self.store.claim(waiting, -(-len(waiting) // stacks)) as mine:
                    self.stack = [key for key in mine if not self._reuse(key)]
                    if self.stack:
                        self._fit()

    def resume(self, job: int) -> Checkpoint | None:
        saved = self.store.checkpoint(self.stack[job])
        return saved and Checkpoint(*saved)

    def save(self, job: int, checkpoint: Checkpoint) -> None:
        self.store.save_checkpoint(self.stack[job], *checkpoint)

    def advance(self, work: Mapping[int, tuple[float, float]]) -> None:
        for job, (done, left) in work.items():
            self.stays_done += done * len(self.jobs[self.stack[job]].train)
            self.ahead[self.stack[job]] = left
        self._report()

    def finish(self, job: int, outcome: Model | Failure) -> None:
        key = self.stack[job]
        if isinstance(outcome, Model):
            outcome.save(self.store.model_folder(key))
        self.store.drop_checkpoint(key)
        self._end(key, outcome)

    def _fit(self) -> None:
        jobs = [self.jobs[key] for key in self.stack]
        try:
            fitting.fit(jobs, self.filled, self.settings, self)
        except (UserError, OSError):
            raise  # bad settings or a full disk would fail every other job too
        except Exception as error:
            if jobs[0].model.is_gru or self.stack[0] not in self.ahead:
                raise
            # Other models train alone, so this is one job's failure, perhaps in the user's code.
            self._end(self.stack[0], Failure(f"It raised {type(error).__name__}: {error}"))

    def _reuse(self, key: str) -> bool:
        if found := self.store.model_folder(key).exists():
            self._end(key, Model.load(self.store.model_folder(key)), reused=True)
        return found

    def _end(self, key: str, outcome: Model | Failure, reused: bool = False) -> None:
        del self.ahead[key]
        self.on_end(key, outcome, reused)
        self._report()

    def _report(self) -> None:
        left = sum(epochs * len(self.jobs[key].train) for key, epochs in self.ahead.items())
        self.on_progress(self.stays_done / (self.stays_done + left) if left else 1.0)
