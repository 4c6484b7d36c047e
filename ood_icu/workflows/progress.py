"""How far a stage of training has come, counted in stays trained on."""

from collections.abc import Sequence

from ood_icu.results.observer import Observer
from ood_icu.training.job import Job


class StageProgress:
    """Each job is taken to need `epochs`, until its own training gives a better guess.

    A stage with no title is not shown.
    """

    def __init__(self, title: str, jobs: Sequence[Job], epochs: float, observer: Observer) -> None:
        self.title, self.observer, self.count = title, observer, len(jobs)
        self.ahead = {job: epochs * len(job.stays.train) for job in jobs}
        self.behind = 0.0
        self._report()

    def advance(self, job: Job, epochs_done: float, epochs_left: float) -> None:
        self.behind += epochs_done * len(job.stays.train)
        self.ahead[job] = epochs_left * len(job.stays.train)
        self._report()

    def end(self, job: Job) -> None:
        del self.ahead[job]
        self._report()

    def _report(self) -> None:
        if not (self.title and self.count):
            return
        done, left = self.count - len(self.ahead), sum(self.ahead.values())
        # Baselines, and models in other processes, report nothing until they end.
        share = max(self.behind / (self.behind + left) if left else 0, done / self.count)
        self.observer.progress(self.title, share, done, self.count)
