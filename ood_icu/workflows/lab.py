"""A cohort, its environments and a store: what the commands that train start from."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.errors import Incomplete
from ood_icu.protocol.environments import Part, assign_environments
from ood_icu.results.folder import RunFolder
from ood_icu.results.observer import Observer
from ood_icu.results.store import Store
from ood_icu.training.filled import Filled
from ood_icu.training.hardware import choose_device
from ood_icu.workflows.runner import Result, Runner
from ood_icu.workflows.settings import Settings

FAILURES_SHOWN = 20


class Lab:
    def __init__(self, settings: Settings, observers: Sequence[Observer] = ()) -> None:
        choose_device(settings.trainer)
        self.settings, self.observers, store = settings, observers, Store(Path(settings.store))
        self.cohort, key, self.inputs = store.cohort(settings.data, settings.task)
        self.environments = assign_environments(
            self.cohort, settings.environment, settings.split.seed
        )
        self.labels = self.cohort.labels
        filled = Filled.of(self.cohort)
        self.runner = Runner(store, filled, key, settings.trainer, observers)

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

    def failures(self) -> dict[str, str | None]:
        return {record.name: record.failure for record in self.runner.failed()}

    def failure_message(self) -> str:
        lines = [f"{name} failed. {reason}" for name, reason in self.failures().items()]
        more = [f"... and {len(lines) - FAILURES_SHOWN} more."] * (len(lines) > FAILURES_SHOWN)
        return "\n".join(lines[:FAILURES_SHOWN] + more)

    def predictions(self, results: Sequence[Result], **labels: Sequence[Any]) -> pd.DataFrame:
        """A row for each result and stay that it scored. `labels` are columns, a value a result."""
        rows = np.concatenate([result.rows for result in results])
        which = np.repeat(np.arange(len(results)), [len(result.rows) for result in results])
        # Categories, because a sweep scores each stay many times over.
        stays = self.cohort.stays[["stay_id", "site", "patient_id"]].astype("category")
        table = stays.iloc[rows].reset_index(drop=True)
        table.insert(2, "label", self.labels[rows])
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

    def _write_records(self, folder: RunFolder) -> None:
        records = sorted(self.runner.records, key=lambda record: (record.stage, record.name))
        rows = [{"name": record.name} | asdict(record) for record in records]
        curves = [
            {"name": record.name, "epoch": epoch, **point}
            for record in records
            for epoch, point in enumerate(record.curve, 1)
        ]
        counts = dict.fromkeys(("local_stays", "epochs", "best_epoch", "parameters"), "Int64")
        folder.write_table("models", pd.DataFrame(rows).drop(columns="curve").astype(counts))
        folder.write_table("learning_curves", pd.DataFrame(curves))
