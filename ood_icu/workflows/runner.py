"""Running trials: from each one's jobs to its chosen model, its scores and its records."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ood_icu.protocol.environments import Rows
from ood_icu.protocol.scenarios import Scenario, Stays
from ood_icu.results.identity import class_code, digest, package_code, release
from ood_icu.results.observer import ModelRecord, Observer
from ood_icu.results.store import Store
from ood_icu.stats.calibration import recalibration
from ood_icu.stats.sample import Sample
from ood_icu.training import fitting
from ood_icu.training.filled import Filled
from ood_icu.training.job import Failure, Job, TrainerSettings
from ood_icu.training.model import Model
from ood_icu.workflows.scheduler import Scheduler
from ood_icu.workflows.trial import Trial


@dataclass(frozen=True, eq=False)
class Result:
    """A trial's model, by its key in the store, and its probability for each of `rows`."""

    trial: Trial
    record: ModelRecord
    key: str
    rows: Rows
    scores: NDArray
    calibration: tuple[float, float] | None = None


class Runner:
    def __init__(
        self,
        store: Store,
        filled: Filled,
        cohort_key: str,
        trainer: TrainerSettings,
        observers: Sequence[Observer],
    ) -> None:
        self.store, self.filled, self.cohort_key = store, filled, cohort_key
        self.trainer, self.observers = trainer, observers
        self.records: list[ModelRecord] = []
        #: Every trial run so far, by its labels; None if it failed.
        self.results: dict[tuple, Result | None] = {}

    def run(self, title: str, trials: Sequence[Trial]) -> list[Result]:
        """The results of the trials that do not fail."""
        new = [trial for trial in trials if _name(trial) not in self.results]
        adapting = [trial for trial in new if trial.scenario.adapts_erm]
        first = [trial for trial in new if not trial.scenario.adapts_erm] + [*map(_erm, adapting)]
        self._fit(title, {_name(t): t for t in first if _name(t) not in self.results})
        self._fit(f"{title}: adapting ERM", {_name(trial): trial for trial in adapting})
        return [result for trial in trials if (result := self.results[_name(trial)])]

    def failed(self) -> list[ModelRecord]:
        """The failed trials. A strength that diverges is no failure if another works."""
        return [record for record in self.records if record.failure and record.chosen]

    def model(self, result: Result) -> Model:
        model = Model.load(self.store.model_folder(result.key))
        return replace(model, calibration=result.calibration or model.calibration)

    def _fit(self, title: str, trials: Mapping[tuple, Trial]) -> None:
        """Fit each trial's jobs, and conclude the trial as soon as the last of them ends."""
        jobs: dict[str, Job] = {}
        plans: dict[Trial, tuple[Stays, list[str]]] = {}
        users: dict[str, list[Trial]] = defaultdict(list)
        for trial in trials.values():
            stays, erm = trial.stays(), None
            if trial.scenario.adapts_erm and not (erm := self.results[_name(_erm(trial))]):
                self._fail(trial, stays, "The ERM model that it starts from failed.")
            elif erm and trial.scenario is Scenario.recalibrate:
                self._recalibrate(trial, stays, erm)
            else:
                start = self.model(erm) if erm else None
                own = {self._key(job, erm): job for job in trial.jobs(stays, start)}
                jobs |= own
                plans[trial] = stays, list(own)
                for key in own:
                    users[key].append(trial)
        ended: dict[str, dict[str, Any]] = {}

        def on_end(key: str, outcome: Model | Failure, reused: bool) -> None:
            ended[key] = _facts(outcome) | {"strength": jobs[key].strength, "reused": reused}
            for trial in users[key]:
                stays, keys = plans[trial]
                if all(key in ended for key in keys):
                    self._conclude(trial, stays, {key: ended[key] for key in keys})

        def on_progress(share: float) -> None:
            for observer in self.observers:
                observer.progress(title, share, len(ended), len(jobs))

        Scheduler(self.store, self.filled, self.trainer, jobs, on_end, on_progress).run()

    def _key(self, job: Job, start: Result | None) -> str:
        model, algorithm, trainer = job.model, job.algorithm, self.trainer
        return digest(
            (self.cohort_key, job.train, job.val, job.environments, job.seed, start and start.key),
            (model.target, model.options, model.batch_size, model.learning_rate),
            (algorithm.target, algorithm.options, algorithm.environments, float(job.strength)),
            (trainer.max_epochs, trainer.patience),
            (package_code("models", "training"), class_code(model.kind)),
            (class_code(type(algorithm.build())), release("torch")),
        )

    def _conclude(self, trial: Trial, stays: Stays, ended: Mapping[str, dict[str, Any]]) -> None:
        """Test the trial's best model on validation, and record all of them."""
        merits = {key: facts.get("merit", -np.inf) for key, facts in ended.items()}
        best = max(merits, key=merits.__getitem__)
        for key, facts in ended.items():
            record = _record(trial, stays, **{k: v for k, v in facts.items() if k != "merit"})
            if key == best:
                self._test(trial, stays, replace(record, chosen=True), key)
            else:
                self._tell(record)

    def _recalibrate(self, trial: Trial, stays: Stays, erm: Result) -> None:
        if len(stays.train) == 0:
            return self._fail(trial, stays, "It has no training stays. Choose another split.")
        scores = self._scores(erm.key, stays.train, None)
        intercept, slope = recalibration(self.filled.labels[stays.train], scores)
        shared = {name: getattr(erm.record, name) for name in ("strength", "epochs", "parameters")}
        record = _record(trial, stays, chosen=True, **shared)
        return self._test(trial, stays, record, erm.key, (float(intercept), float(slope)))

    def _test(
        self,
        trial: Trial,
        stays: Stays,
        record: ModelRecord,
        key: str,
        calibration: tuple[float, float] | None = None,
    ) -> None:
        self.results[_name(trial)] = None
        if not record.failure:
            rows = trial.scored()
            scores = self._scores(key, rows, calibration)
            if np.isnan(scores).any():
                cure = "Look for extreme values in the inputs."
                return self._tell(replace(record, failure=f"It scores some stays as NaN. {cure}"))
            auroc = Sample.of(
                self.filled.labels[stays.test], scores[np.isin(rows, stays.test)]
            ).auroc
            record = replace(record, auroc=None if np.isnan(auroc) else float(auroc))
            self.results[_name(trial)] = Result(trial, record, key, rows, scores, calibration)
        return self._tell(record)

    def _scores(self, key: str, rows: Rows, calibration: tuple[float, float] | None) -> NDArray:
        model = Model.load(self.store.model_folder(key))
        log_odds = self.store.scores(
            key, rows, lambda: fitting.log_odds(model, self.filled, rows, self.trainer)
        )
        return replace(model, calibration=calibration or model.calibration).probability(log_odds)

    def _fail(self, trial: Trial, stays: Stays, reason: str) -> None:
        self._test(
            trial, stays, _record(trial, stays, strength=0.0, failure=reason, chosen=True), ""
        )

    def _tell(self, record: ModelRecord) -> None:
        self.records.append(record)
        for observer in self.observers:
            observer.model(record)


def _name(trial: Trial) -> tuple:
    return trial.split, *trial.labels().values()


def _erm(trial: Trial) -> Trial:
    return replace(trial, scenario=Scenario.erm, local_stays=None)


def _record(trial: Trial, stays: Stays, **facts: Any) -> ModelRecord:
    facts |= {"train_stays": len(stays.train), "val_stays": len(stays.val)}
    return ModelRecord(stage=trial.stage, **trial.labels(), **facts)


def _facts(outcome: Model | Failure) -> dict[str, Any]:
    if isinstance(outcome, Failure):
        return {"failure": outcome.reason}
    best = outcome.validation
    return {
        "merit": best.merit,
        "epochs": outcome.epochs,
        "best_epoch": outcome.best_epoch,
        "stopped_on": "loss" if best.val_auroc is None or not outcome.spec.is_network else "auroc",
        "parameters": outcome.parameters,
        "val_auroc": best.val_auroc,
        "curve": [epoch._asdict() for epoch in outcome.curve],
    }
