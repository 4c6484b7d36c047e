"""One MEDS dataset: which label each event belongs to, and what is known of each stay by then."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ood_icu.data.cohort.builder import Readings, positions_among, shared_index
from ood_icu.data.cohort.contents import ALL_ROWS
from ood_icu.data.reading.formats import parquet_files
from ood_icu.data.reading.input_table import InputTable
from ood_icu.data.reading.names import column_key
from ood_icu.data.reading.outcomes import Outcomes
from ood_icu.data.reading.scan import read_table, scan
from ood_icu.data.reading.times import read_timestamps
from ood_icu.errors import UserError
from ood_icu.privacy.texts import TextCounts

#: The time of a static fact, which comes before everything.
TIMELESS = np.iinfo(np.int64).min
#: In microseconds, as the times of events are.
MINUTE = 60_000_000
EVENT_COLUMNS = ("subject_id", "time", "code")


@dataclass(frozen=True)
class Dataset:
    """The files of one dataset, and of its labels."""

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
        shards = parquet_files(self.events)
        if not shards:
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
        required = ["subject_id", "prediction_time"]
        table = read_table(self.labels, [*required, "boolean_value"] if labelled else required)
        labels = pd.DataFrame(
            {"subject": table.text("subject_id"), "time": microseconds(table, "prediction_time")}
        )
        table.refuse_blanks("prediction_time", labels["time"].to_numpy() == TIMELESS)
        cure = "has two labels at one prediction_time. Keep one, or name the folder of one task."
        table.refuse("subject_id", labels.duplicated().to_numpy(), cure)
        if labelled:
            labels["label"] = Outcomes(table, "boolean_value").labels()
        return labels.sort_values(["subject", "time"], ignore_index=True)


def microseconds(table: InputTable, name: str) -> NDArray[np.int64]:
    """A column's exact times, since an event a moment after a prediction must not be read."""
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
        self.subject_of_label, subjects = pd.factorize(labels["subject"])
        self._subjects = shared_index(subjects)
        self._instants = np.unique(self.times)
        self._keys = self._key(self.subject_of_label, self.times)

    def subjects(self, block: InputTable) -> NDArray[np.intp]:
        """Each row's position among the labelled subjects, or -1."""
        return positions_among(self._subjects, block, "subject_id")

    def next_label(self, subject: NDArray, time: NDArray) -> Matches:
        """Each event with its subject's first label at or after it, if there is one."""
        label = self._keys.searchsorted(self._key(subject, time))
        # An event after the last label gets the subject -2, which is nobody's.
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


class Survey(NamedTuple):
    """What the first pass over the events finds."""

    #: By name, each label's latest such event: its `time`, `number` and `text`, or nulls.
    facts: dict[str, pd.DataFrame]
    #: The codes with a number in the hours before a label.
    numeric_codes: TextCounts


def survey(
    dataset: Dataset,
    timeline: Timeline,
    sources: Mapping[str, Sequence[str]],
    minutes: int,
    min_patients: int,
    first_patient: int,
) -> Survey:
    """The first pass over the events. `sources` lists the columns or codes that give each fact.

    Patients are numbered from `first_patient`, so that those of two datasets count apart.
    """

    def read(block: InputTable) -> tuple[pd.DataFrame, TextCounts]:
        subject = timeline.subjects(block)
        block, subject = block.take(subject >= 0), subject[subject >= 0]
        time = microseconds(block, "time")
        number = numeric_values(block)
        codes, distinct = block.distinct("code")
        facts = []
        for name, places in sources.items():
            for source in places:
                rows, text = _rows_of(block, codes, distinct, source)
                events = pd.DataFrame({"time": time[rows], "number": number[rows], "text": text})
                facts.append(_last_before_labels(events, subject[rows], timeline).assign(fact=name))
        timed = np.flatnonzero((time != TIMELESS) & ~np.isnan(number))
        used = timed[timeline.labels_within(subject[timed], time[timed], minutes).event]
        tally = TextCounts(min_patients)
        tally.count(codes[used], distinct.tolist(), first_patient + subject[used])
        return _latest(pd.concat(facts)), tally

    optional = ["numeric_value", "text_value", *chain.from_iterable(sources.values())]
    parts = []
    numeric_codes = TextCounts(min_patients)
    for part, tally in scan(dataset.events, EVENT_COLUMNS, optional, read):
        parts.append(part)
        numeric_codes.add(tally)
    latest = _latest(pd.concat(parts))
    facts = {name: _carried(latest[latest["fact"] == name], timeline) for name in sources}
    return Survey(facts, numeric_codes)


def read_events(
    dataset: Dataset, timeline: Timeline, feature_of: Mapping[str, int], hours: int
) -> Iterator[tuple[Readings, dict[str, int]]]:
    """Each block's readings, whose `stay` is a label's position, and its rows left by each rule.

    `feature_of` gives each wanted code's position among the hourly features.
    """
    minutes = 60 * hours

    def read(block: InputTable) -> tuple[Readings, dict[str, int]]:
        subject = timeline.subjects(block)
        time = microseconds(block, "time")
        codes, distinct = block.distinct("code")
        feature = np.array([feature_of.get(code, -1) for code in distinct], np.intp)[codes]
        value = numeric_values(block)
        rows = np.flatnonzero((subject >= 0) & (feature >= 0) & ~np.isnan(value))
        timed = rows[time[rows] != TIMELESS]
        event, label = timeline.labels_within(subject[timed], time[timed], minutes)
        event = timed[event]
        # MEDS lets a prediction see an event at its very time, which joins the last hour.
        minutes_before = (timeline.times[label] - time[event]) / MINUTE
        minute = np.minimum(minutes - minutes_before, minutes - 0.01)
        left = {
            ALL_ROWS: len(block),
            "of a subject with a label": int((subject >= 0).sum()),
            "of a feature": len(rows),
            # The events are in order, and one with several labels counts once.
            f"in the {hours} h before a label": int(np.count_nonzero(np.diff(event, prepend=-1))),
        }
        return Readings(label, minute, feature[event], value[event]), left

    return scan(dataset.events, EVENT_COLUMNS, ["numeric_value"], read)


def numeric_values(block: InputTable) -> NDArray[np.float64]:
    if "numeric_value" not in block:
        return np.full(len(block), np.nan)
    return block.readings("numeric_value").values


def _rows_of(
    block: InputTable, codes: NDArray, distinct: pd.Series, source: str
) -> tuple[NDArray[np.intp], pd.Series]:
    """The rows that give a fact, with its text: a column's value, or what follows `PREFIX//`."""
    if source in block and column_key(source) not in EVENT_COLUMNS:
        text = block.text(source, allow_missing=True)
        rows = np.flatnonzero(text.notna())
        return rows, text.iloc[rows].reset_index(drop=True)
    # OMOP's vocabularies end in one slash, as in Gender/F. A unit may have one too, as in mg/dL.
    source = source.rstrip("/")
    separator = "//" if "/" in source else "//?"
    prefix = f"(?i)^{re.escape(source)}(?:{separator}|$)"
    matches = distinct.str.contains(prefix)
    rows = np.flatnonzero(matches.to_numpy()[codes])
    text = distinct.str.replace(prefix, "", regex=True).take(codes[rows]).reset_index(drop=True)
    text = text.mask(text == "")
    if "text_value" in block and len(rows):
        text = text.fillna(block.take(rows).text("text_value", allow_missing=True))
    return rows, text


def _last_before_labels(events: pd.DataFrame, subject: NDArray, timeline: Timeline) -> pd.DataFrame:
    """The events at the last time up to each label, with that `label`.

    A column gives a fact in every row, so this leaves most out before `_latest` sorts any.
    """
    event, label = timeline.next_label(subject, events["time"].to_numpy())
    time = pd.Series(events["time"].to_numpy()[event])
    is_last = (time == time.groupby(label).transform("max")).to_numpy()
    return events.iloc[event[is_last]].assign(label=label[is_last])


def _latest(events: pd.DataFrame) -> pd.DataFrame:
    """Each label's latest event of each fact. Ties go by value, not by the files' order."""
    events = events.sort_values(["time", "number", "text"], na_position="first")
    return events.drop_duplicates(["fact", "label"], keep="last")


def _carried(events: pd.DataFrame, timeline: Timeline) -> pd.DataFrame:
    """A row for each label. One with no event of its own takes its subject's earlier one."""
    row = pd.Series(np.arange(len(events)), events["label"]).reindex(range(len(timeline.times)))
    row = row.groupby(timeline.subject_of_label).ffill().fillna(-1).astype(int)
    events = events.assign(time=events["time"].where(events["time"] != TIMELESS))
    return events.reset_index(drop=True).reindex(row).reset_index(drop=True)
