"""What a run keeps of each model: its scores, and its rows of `models.csv` and the other tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.reading.follow_up import with_weights
from ood_icu.protocol.environments import Environments, Part, Rows
from ood_icu.store.contents import Section
from ood_icu.training.calibration import Calibration
from ood_icu.training.job import Failure, Job
from ood_icu.training.model import Model
from ood_icu.training.observer import ModelLabel, ModelRecord, Observer

FAILURES_SHOWN = 20
COUNTS = ("local_stays", "train_stays", "val_stays", "epochs", "best_epoch", "parameters")
#: The columns that are left empty for a model whose test environments have too few patients.
WITHHELD = ("train_stays", "val_stays", "val_auroc", "auroc", "held_out_auroc")


@dataclass(frozen=True, eq=False)
class Scored:
    """The candidate that tuning chose for a job, and its output for each of `rows`."""

    job: Job
    record: ModelRecord
    rows: Rows
    log_odds: NDArray  # before calibration
    calibration: Calibration
    coefficients: Callable[[], pd.DataFrame] | None  # of a linear model
    model: Model | None  # if the runner was asked to keep it

    @property
    def scores(self) -> NDArray:
        return self.calibration.probability(self.log_odds)


def predictions(
    cohort: Cohort, environments: Environments, scored: Sequence[Scored], **columns: Sequence[Any]
) -> pd.DataFrame:
    """A row for each model and stay that it scored. `columns` have a value for each model."""
    rows = np.concatenate([model.rows for model in scored])
    model_of_row = np.repeat(np.arange(len(scored)), [len(model.rows) for model in scored])
    # Categories, because a sweep scores each stay many times over.
    stays = cohort.stays[["stay_id", "site", "patient_id"]].astype("category")
    table = stays.iloc[rows].reset_index(drop=True)
    table.insert(2, "label", cohort.labels[rows])
    table.insert(3, "score", np.concatenate([model.scores for model in scored]))
    table["environment"] = environments.of(rows)
    table["part"] = pd.Categorical.from_codes(environments.parts[rows], [*Part.__members__])
    for name, values in columns.items():
        column = pd.Series(values)
        if column.dtype == str:
            column = column.astype("category")
        table[name] = column.array[model_of_row]
    table["raw_score"] = expit(np.concatenate([model.log_odds for model in scored], dtype=float))
    if not cohort.horizon:
        return table
    weight = np.ones(len(rows)) if environments.censoring is None else environments.censoring[rows]
    return with_weights(table, weight, cohort.horizon)


def coefficient_table(scored: Sequence[Scored]) -> Section:
    """A linear model's log odds ratios: their mean and spread over the models that have each.

    Any further columns, which complete its equation, are means too.
    """
    tables = [model.coefficients() for model in scored if model.coefficients]
    if not tables:
        return Section({}, {})
    combined = pd.concat(tables)
    features = combined.groupby("feature", sort=False)
    table = features["coefficient"].agg(coefficient="mean", sd="std", lowest="min", highest="max")
    table = table.assign(per_sd=features["per_sd"].mean(), models=features.size())
    further = [name for name in combined.columns if name not in ("feature", *table.columns)]
    table = table.join(features[further].mean())
    return Section({}, {"coefficients": table.reset_index()})


def model_record(
    job: Job, outcome: Model | Failure, reused: bool = False, **columns: Any
) -> ModelRecord:
    """A job's row of `models.csv`, with these further `columns`."""
    train, val, calibration = (job.count(rows) for rows in job.stays[:3])
    columns |= {"train_stays": train, "val_stays": val, "reused": reused}
    record = ModelRecord(**vars(job.label), **columns)
    if isinstance(outcome, Failure):
        record = replace(record, failure=outcome.reason)
    else:
        record = replace(record, epochs=outcome.epochs, parameters=outcome.parameters)
        if (outcome.train_stays or 0) > len(job.stays.train):  # it was fitted again, on more
            record = replace(record, train_stays=train + calibration)
        if not job.recalibrates:
            val_auroc = outcome.validation.val_auroc
            record = replace(
                record,
                best_epoch=outcome.best_epoch,
                stopped_on="auroc" if val_auroc is not None and job.model.is_network else "loss",
                val_auroc=val_auroc,
                curve=[epoch._asdict() for epoch in outcome.curve],
            )
    if not record.withheld:
        return record
    # Even a fold's count of training stays would give the held-out site's, by subtraction.
    hidden: dict[str, Any] = dict.fromkeys(WITHHELD)
    return replace(record, curve=[], **hidden)


class Records:
    """A run's models, as a section of its `Result`. Each is recorded once, in its first stage."""

    def __init__(self, observer: Observer) -> None:
        self._records: dict[tuple, ModelRecord] = {}
        self._observer = observer

    def add(self, record: ModelRecord) -> None:
        label = tuple(getattr(record, f.name) for f in fields(ModelLabel) if f.name != "stage")
        if self._records.setdefault(label, record) is record:
            self._observer.model(record)

    @property
    def failed(self) -> list[ModelRecord]:
        """The models that failed. A tuned setting that diverges is no failure if another works."""
        return [record for record in self._in_order() if record.failure and record.chosen]

    def failure_message(self) -> str:
        lines = [f"{record.name} failed. {record.failure}" for record in self.failed]
        if len(lines) > FAILURES_SHOWN:
            lines[FAILURES_SHOWN:] = [f"... and {len(lines) - FAILURES_SHOWN} more."]
        return "\n".join(lines)

    @property
    def facts(self) -> dict[str, Any]:
        return {"failures": {record.name: record.shareable_failure for record in self.failed}}

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        records = self._in_order()
        columns = ["name", *(field.name for field in fields(ModelRecord) if field.name != "curve")]
        models = pd.DataFrame([{"name": r.name} | vars(r) for r in records], columns=columns)
        curves = [
            {"name": record.name, "epoch": epoch, **point}
            for record in records
            for epoch, point in enumerate(record.curve, 1)
        ]
        return {
            "models": models.astype(dict.fromkeys(COUNTS, "Int64")),
            "learning_curves": pd.DataFrame(curves),
        }

    def _in_order(self) -> list[ModelRecord]:
        return sorted(self._records.values(), key=lambda record: (record.stage, record.name))
