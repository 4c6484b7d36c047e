"""The record of each model of a run: `models.csv`, `learning_curves.csv` and its failures."""

from dataclasses import fields, replace
from typing import Any

import pandas as pd

from ood_icu.results.observer import ModelLabel, ModelRecord, Observer
from ood_icu.training.job import Failure, Job
from ood_icu.training.model import Model

FAILURES_SHOWN = 20
COUNTS = ("local_stays", "train_stays", "val_stays", "epochs", "best_epoch", "parameters")


def record_of(job: Job, outcome: Model | Failure, reused: bool = False, **more: Any) -> ModelRecord:
    stays: dict[str, Any] = {"train_stays": len(job.stays.train), "val_stays": len(job.stays.val)}
    record = ModelRecord(**vars(job.label), **stays, reused=reused, **more)
    if isinstance(outcome, Failure):
        record = replace(record, failure=outcome.reason)
    else:
        sizes = outcome.train_stays, outcome.epochs, outcome.parameters
        record = replace(record, train_stays=sizes[0], epochs=sizes[1], parameters=sizes[2])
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
    return replace(record, train_stays=None, val_stays=None, val_auroc=None, auroc=None, curve=[])


class Records:
    """A section of a `Result`. A model is recorded once, under the first stage that asks for it."""

    def __init__(self, observer: Observer) -> None:
        self._records: dict[tuple, ModelRecord] = {}
        self._observer = observer

    def add(self, record: ModelRecord) -> None:
        label = tuple(getattr(record, f.name) for f in fields(ModelLabel) if f.name != "stage")
        if self._records.setdefault(label, record) is record:
            self._observer.model(record)

    @property
    def failed(self) -> list[ModelRecord]:
        """A tuned setting that diverges is no failure if another works."""
        return [record for record in self._in_order() if record.failure and record.chosen]

    def failure_message(self) -> str:
        lines = [f"{record.name} failed. {record.failure}" for record in self.failed]
        more = [f"... and {len(lines) - FAILURES_SHOWN} more."] * (len(lines) > FAILURES_SHOWN)
        return "\n".join(lines[:FAILURES_SHOWN] + more)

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
