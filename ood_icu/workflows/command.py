"""What a command wraps around a workflow: the store before it, and the output folder after it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ood_icu.config import Experiment
from ood_icu.data.cohort.cohort import Cohort, stored_cohort
from ood_icu.errors import Incomplete
from ood_icu.protocol.environments import Environments, assign_environments
from ood_icu.results.result import Result
from ood_icu.runtime.cores import limited_to
from ood_icu.store.store import Store
from ood_icu.training.cache import ModelCache
from ood_icu.training.job_runner import JobRunner
from ood_icu.training.observer import ModelRecord, Observer
from ood_icu.workflows.settings import Settings

#: A function that adds its findings to the result that it is given.
Workflow = Callable[[Result, JobRunner, Environments, Settings], Result]


def run_command(
    command: str,
    workflow: Workflow,
    settings: Settings,
    config: Mapping[str, Any],
    out: Path | str,
    observers: Sequence[Observer],
    report: bool = False,
) -> Result:
    """Read the cohort through the store, run `workflow` on it, and save the result in `out`.

    If some models fail, the others' results are saved and then `Incomplete` is raised.
    """
    store, out = Store(settings.store), Path(out)
    with limited_to(settings.trainer.threads):
        cohort, key, inputs = stored_cohort(store, settings.data, settings.task)
    result = Result.of(command, config, inputs)
    result = result.add(source=cohort.source, simulated=cohort.simulated)
    result.check_destination(out)
    environments = environments_of(cohort, settings)
    watching = _Observers(observers, replace(result.add(finished=False), path=out))
    runner = JobRunner(cohort, settings.trainer, ModelCache(store, key), watching)
    try:
        result = finish(workflow(result, runner, environments, settings), runner, settings)
        result = result.save(out, report=report)
        watching.result = result
    finally:
        watching.close()
    if runner.records.failed:
        raise Incomplete(runner.records.failure_message())
    return result


def environments_of(cohort: Cohort, settings: Experiment) -> Environments:
    rule, seed = settings.environment, settings.split.seed
    return assign_environments(cohort, rule, seed, settings.privacy.policy)


def finish(result: Result, runner: JobRunner, settings: Experiment) -> Result:
    """Add the table of models and the outcome's name, and withhold the small sites."""
    result = result.add(runner.records)
    if settings.outcome:
        result = result.add(outcome=settings.outcome)
    stays = runner.cohort.stays
    small = settings.privacy.policy.small_groups(stays["patient_id"], stays["site"])
    return result.shareable(small)


class _Observers(Observer):
    """Several observers as one. They start with the first model, so bad input starts none."""

    def __init__(self, observers: Sequence[Observer], result: Result) -> None:
        self.result, self._observers = result, observers
        self._started: list[Observer] = []

    def note(self, message: str) -> None:
        for observer in self._watching():
            observer.note(message)

    def progress(self, title: str, share: float, done: int, models: int) -> None:
        for observer in self._watching():
            observer.progress(title, share, done, models)

    def model(self, record: ModelRecord) -> None:
        for observer in self._watching():
            observer.model(record)

    def close(self) -> None:
        with ExitStack() as ending:
            for observer in self._started:
                ending.callback(observer.end, self.result)

    def _watching(self) -> list[Observer]:
        """The observers, each of which has been started."""
        for observer in self._observers[len(self._started) :]:
            observer.start(self.result)
            self._started.append(observer)
        return self._started
