"""What is known of each stay at its prediction time: its site, age and other static features."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.meds.dataset import TIMELESS, Dataset, Timeline, microseconds
from ood_icu.data.parsing.input_table import InputTable
from ood_icu.data.parsing.names import column_key
from ood_icu.data.parsing.scan import scan
from ood_icu.data.tally import Tally

EVENT_COLUMNS = ("subject_id", "time", "code")


class Survey(NamedTuple):
    #: By name, each label's latest such event: its `time`, `number` and `text`, or nulls.
    facts: dict[str, pd.DataFrame]
    #: The codes with a number in the hours before a label.
    numeric_codes: Tally


def survey(
    dataset: Dataset,
    timeline: Timeline,
    sources: Mapping[str, Sequence[str]],
    minutes: int,
    min_patients: int,
    first_patient: int,
) -> Survey:
    """One pass over the events. Each of `sources` names columns, or codes and their prefixes."""
    names = list(sources)

    def read(block: InputTable) -> tuple[pd.DataFrame, Tally]:
        subject = timeline.subjects(block)
        block, subject = block.take(subject >= 0), subject[subject >= 0]
        time, number = microseconds(block, "time"), numeric_values(block)
        codes, distinct = block.distinct("code")
        found = []
        for fact, name in enumerate(names):
            for source in sources[name]:
                rows, text = _rows_of(block, codes, distinct, source)
                event, label = timeline.next_label(subject[rows], time[rows])
                # A column gives a fact in every row, so most are left out before any is sorted.
                when = pd.Series(time[rows[event]])
                is_last = (when == when.groupby(label).transform("max")).to_numpy()
                values = {"time": time[rows], "number": number[rows], "text": text}
                events = pd.DataFrame(values).iloc[event[is_last]]
                found.append(events.assign(fact=fact, label=label[is_last]))
        timed = np.flatnonzero((time != TIMELESS) & ~np.isnan(number))
        used = timed[timeline.labels_within(subject[timed], time[timed], minutes).event]
        tally = Tally(min_patients).count(
            codes[used], distinct.tolist(), first_patient + subject[used]
        )
        return _latest(pd.concat(found)), tally

    optional = ["numeric_value", "text_value", *(s for each in sources.values() for s in each)]
    parts, numeric_codes = [], Tally(min_patients)
    for part, tally in scan(dataset.events, EVENT_COLUMNS, optional, read):
        parts.append(part)
        numeric_codes.add(tally)
    latest = _latest(pd.concat(parts))
    facts = {name: _carried(latest[latest["fact"] == i], timeline) for i, name in enumerate(names)}
    return Survey(facts, numeric_codes)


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
    prefix = f"{source.removesuffix('//')}//"
    is_own = (distinct == source) | distinct.str.startswith(prefix)
    rows = np.flatnonzero(is_own.to_numpy()[codes])
    text = distinct.str.slice(len(prefix)).take(codes[rows]).reset_index(drop=True)
    text = text.mask(text == "")
    if "text_value" in block and len(rows):
        text = text.fillna(block.take(rows).text("text_value", allow_missing=True))
    return rows, text


def _latest(events: pd.DataFrame) -> pd.DataFrame:
    """Events at one time are put in order by value, so that the files' order cannot matter."""
    events = events.sort_values(["time", "number", "text"], na_position="first")
    return events.drop_duplicates(["fact", "label"], keep="last")


def _carried(events: pd.DataFrame, timeline: Timeline) -> pd.DataFrame:
    """A row for each label. One with no event of its own takes its subject's earlier one."""
    row = pd.Series(np.arange(len(events)), events["label"]).reindex(range(len(timeline.times)))
    row = row.groupby(timeline.subject_of_label).ffill().fillna(-1).astype(int)
    events = events.assign(time=events["time"].where(events["time"] != TIMELESS))
    return events.reset_index(drop=True).reindex(row).reset_index(drop=True)
