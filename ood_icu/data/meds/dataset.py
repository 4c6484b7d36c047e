"""One MEDS dataset with its labels, and which label each of its events belongs to."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ood_icu.data.parsing.formats import parquet_files
from ood_icu.data.parsing.input_table import InputTable
from ood_icu.data.parsing.outcomes import read_labels
from ood_icu.data.parsing.scan import read_table
from ood_icu.data.parsing.times import read_timestamps
from ood_icu.errors import UserError

#: The time of a static fact, which comes before everything.
TIMELESS = np.iinfo(np.int64).min
MINUTE = 60_000_000


@dataclass(frozen=True)
class Dataset:
    name: str
    root: Path
    labels: Path

    @property
    def events(self) -> Path:
        return self.root / "data"

    @property
    def description(self) -> Path:
        return self.root / "metadata" / "dataset.json"

    def files(self) -> list[Path]:
        if not (shards := parquet_files(self.events)):
            raise UserError(f"data.root: {self.root} has no data/ folder of Parquet files.")
        if not self.labels.exists():
            raise UserError(f"data.labels: {self.labels} is neither a file nor a folder.")
        labels = parquet_files(self.labels) if self.labels.is_dir() else [self.labels]
        return [*shards, *labels, *filter(Path.is_file, [self.description])]

    def site_column(self) -> str | None:
        """The first of the columns that the dataset lists as holding a site."""
        if not self.description.is_file():
            return None
        try:
            columns = json.loads(self.description.read_bytes()).get("site_id_columns")
            return str(columns[0]) if columns else None
        except (ValueError, AttributeError, LookupError, TypeError) as error:
            raise UserError(f"{self.description} is damaged ({error}). Write it again.") from None

    def read_labels(self, labelled: bool) -> pd.DataFrame:
        """`subject`, `time` and `label`, in order. Each row becomes a stay."""
        required = ["subject_id", "prediction_time", *["boolean_value"] * labelled]
        table = read_table(self.labels, required)
        labels = pd.DataFrame(
            {"subject": table.text("subject_id"), "time": microseconds(table, "prediction_time")}
        )
        table.refuse_blanks("prediction_time", labels["time"].to_numpy() == TIMELESS)
        cure = "has two labels at one prediction_time. Keep one, or name the folder of one task."
        table.refuse("subject_id", labels.duplicated().to_numpy(), cure)
        if labelled:
            labels["label"] = read_labels(table, "boolean_value")
        return labels.sort_values(["subject", "time"], ignore_index=True)


def microseconds(table: InputTable, name: str) -> NDArray[np.int64]:
    """Exact times, since an event a moment after a prediction must not be read."""
    column = table.column(name)
    if pa.types.is_timestamp(column.type):
        return column.to_numpy().astype("datetime64[us]").view(np.int64)
    seconds = read_timestamps(table, name).seconds
    return seconds.astype("datetime64[s]").astype("datetime64[us]").view(np.int64)


class Matches(NamedTuple):
    """Pairs of an event and a label, each as a position."""

    event: NDArray[np.intp]
    label: NDArray[np.intp]


class Timeline:
    """Finds the labels of a subject that come at or after a time. `labels` must be in order."""

    def __init__(self, labels: pd.DataFrame) -> None:
        self.times = labels["time"].to_numpy()
        self.subject_of_label, self._subjects = pd.factorize(labels["subject"])
        self._subjects.get_indexer(self._subjects[:1])  # builds its hash table for all threads
        self._instants = np.unique(self.times)
        self._keys = self._key(self.subject_of_label, self.times)

    def subjects(self, block: InputTable) -> NDArray[np.intp]:
        """Each row's position among the labelled subjects, or -1."""
        codes, ids = block.distinct_names("subject_id")
        return self._subjects.get_indexer(ids)[codes]

    def next_label(self, subject: NDArray, time: NDArray) -> Matches:
        """Each event with its subject's first label at or after it, if there is one."""
        label = self._keys.searchsorted(self._key(subject, time))
        event = np.flatnonzero(np.append(self.subject_of_label, -2)[label] == subject)
        return Matches(event, label[event])

    def labels_within(self, subject: NDArray, time: NDArray, minutes: int) -> Matches:
        """Each event with every label of its subject from its time until `minutes` later."""
        first = self._keys.searchsorted(self._key(subject, time))
        last = self._keys.searchsorted(self._key(subject, time + minutes * MINUTE + 1))
        event = np.arange(len(time)).repeat(last - first)
        starts = np.cumsum(last - first) - (last - first)
        return Matches(event, first[event] + np.arange(len(event)) - starts[event])

    def _key(self, subject: NDArray, time: NDArray) -> NDArray[np.int64]:
        """One number that sorts as (subject, time) does against the labels."""
        return subject * (len(self._instants) + 1) + self._instants.searchsorted(time)
