"""A cohort, its environments and a store: all that it takes to run trials."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.errors import Incomplete
from ood_icu.protocol.environments import Part, Rows, assign_environments
from ood_icu.protocol.scenarios import Scenario, Stays
from ood_icu.results.folder import RunFolder
from ood_icu.results.identity import class_code, digest, package_code
from ood_icu.results.observer import ModelRecord, Observer
from ood_icu.results.store import Store
from ood_icu.stats.calibration import recalibration
from ood_icu.stats.sample import Sample
from ood_icu.training import fitting
from ood_icu.training.filled import Filled
from ood_icu.training.hardware import choose_device
from ood_icu.training.job import Failure, Job
from ood_icu.training.model import Model
from ood_icu.workflows.scheduler import Scheduler
from ood_icu.workflows.settings import Settings
from ood_icu.workflows.trial import Trial

FAILURES_SHOWN = 20


@dataclass(frozen=True, eq=False)
class Result:
    """A trial's model, by its key in the store, and its probability for each of `rows`."""

    trial: Trial
    record: ModelRecord
    key: str
    rows: Rows
    scores: NDArray
    calibration: tuple[float, float] | None = None


class Lab:
    def __init__(self, settings: Settings, observers: Sequence[Observer] = ()) -> None:
        choose_device(settings.trainer)
        self.settings, self.observers, self.store = settings, observers, Store(Path(settings.store))
        self.cohort, self.cohort_key, self.inputs = self.store.cohort(settings.data, settings.task)
        self.environments = assign_environments(
            self.cohort, settings.environment, settings.split.seed
        )
        self.filled = Filled.of(self.cohort)
        self.records: list[ModelRecord] = []
        #: Every trial run so far, by its labels; None if it failed.
        self.results: dict[tuple, Result | None] = {}

    @contextmanager
    def writing(self, command: str, out: Path, config: Mapping[str, Any]) -> Iterator[RunFolder]:
        """Claim `out` for a block that fills it."""
        folder = RunFolder.create(Path(out), command, config, self.inputs)
        folder.update(finished=False, source=self.cohort.source, simulated=self.cohort.simulated)
        with ExitStack() as ending:
            ending.callback(folder.release)
            for observer in self.observers:
                observer.start(folder)
                ending.callback(observer.end, folder)
            yield folder
            self._write_records(folder)
            folder.update(failures=self.failures(), finished=True)

    def raise_if_incomplete(self) -> None:
        if self.failures():
            raise Incomplete(self.failure_message())

    def failures(self) -> dict[str, str]:
        """Why each failed trial failed. A strength that diverges is no failure if another works."""
        return {r.name: r.failure for r in self.records if r.failure and r.chosen}

    def failure_message(self) -> str:
        lines = [f"{name} failed. {reason}" for name, reason in self.failures().items()]
        more = [f"... and {len(lines) - FAILURES_SHOWN} more."] * (len(lines) > FAILURES_SHOWN)
        return "\n".join(lines[:FAILURES_SHOWN] + more)

    def run(self, title: str, trials: Sequence[Trial]) -> list[Result]:
        """The results of the trials that do not fail."""
        new = [trial for trial in trials if _name(trial) not in self.results]
        adapting = [trial for trial in new if trial.scenario.adapts_erm]
        first = [trial for trial in new if not trial.scenario.adapts_erm] + [*map(_erm, adapting)]
        self._fit(title, {_name(t): t for t in first if _name(t) not in self.results})
        self._fit(f"{title}: adapting ERM", {_name(trial): trial for trial in adapting})
        return [result for trial in trials if (result := self.results[_name(trial)])]

    def model(self, result: Result) -> Model:
        model = Model.load(self.store.model_folder(result.key))
        return replace(model, calibration=result.calibration or model.calibration)

    def predictions(self, results: Sequence[Result], **labels: Sequence[Any]) -> pd.DataFrame:
        """A row for each result and stay that it scored. `labels` are columns, a value a result."""
        rows = np.concatenate([result.rows for result in results])
        which = np.repeat(np.arange(len(results)), [len(result.rows) for result in results])
        # Categories, because a sweep scores each stay many times over.
        stays = self.cohort.stays[["stay_id", "site", "patient_id"]].astype("category")
        table = stays.iloc[rows].reset_index(drop=True)
        table.insert(2, "label", self.filled.labels[rows])
        table.insert(3, "score", np.concatenate([result.scores for result in results]))
        groups = [result.trial.environments.of(result.rows) for result in results]
        table["environment"] = pd.api.types.union_categoricals(groups)
        table["part"] = pd.Categorical.from_codes(
            self.environments.parts[rows], [*Part.__members__]
        )
        for name, values in labels.items():
            column = pd.Series(values)
            table[name] = (column.astype("category") if column.dtype == str else column).array[
                which
            ]
        return table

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
                own = {
                    self._key(job, erm): job for job in trial.jobs(stays, erm and self.model(erm))
                }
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

        Scheduler(self.store, self.filled, self.settings.trainer, jobs, on_end, on_progress).run()

    def _key(self, job: Job, start: Result | None) -> str:
        model, algorithm, trainer = job.model, job.algorithm, self.settings.trainer
        return digest(
            (self.cohort_key, job.train, job.val, job.environments, job.seed, start and start.key),
            (model.target, model.options, model.batch_size, model.learning_rate),
            (algorithm.target, algorithm.options, algorithm.environments, float(job.strength)),
            (trainer.max_epochs, trainer.patience),
            (package_code("models", "training"), class_code(model.kind)),
            class_code(type(algorithm.build())),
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
            key, rows, lambda: fitting.log_odds(model, self.filled, rows, self.settings.trainer)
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

    def _write_records(self, folder: RunFolder) -> None:
        records = sorted(self.records, key=lambda record: (record.stage, record.name))
        rows = [{"name": record.name} | asdict(record) for record in records]
        curves = [
            {"name": row["name"], "epoch": epoch} | point
            for row in rows
            for epoch, point in enumerate(row.pop("curve"), 1)
        ]
        folder.write_table("models", pd.DataFrame(rows).convert_dtypes(convert_floating=False))
        folder.write_table("learning_curves", pd.DataFrame(curves))


def _name(trial: Trial) -> tuple:
    return trial.split, *trial.labels().values()


def _erm(trial: Trial) -> Trial:
    return replace(trial, scenario=Scenario.erm, local_stays=None)


def _record(trial: Trial, stays: Stays, **facts: Any) -> ModelRecord:
    sizes = {"train_stays": len(stays.train), "val_stays": len(stays.val)}
    return ModelRecord(stage=trial.stage, **trial.labels(), **sizes, **facts)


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
