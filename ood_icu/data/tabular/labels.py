"""A column of outcomes into ones and zeros."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.tabular.names import as_whole_numbers
from ood_icu.data.tabular.numerals import MISSING, parse_numbers
from ood_icu.data.tabular.reading import spellings
from ood_icu.data.tabular.table import InputTable

#: Words such as "dead" are not here: whether they are the event depends on the question.
WORDS = dict.fromkeys(("true", "t", "yes", "y"), 1.0) | dict.fromkeys(("false", "f", "no", "n"), 0)


def read_labels(table: InputTable, name: str) -> NDArray[np.float64]:
    """1 for an event, 0 for none, and NaN where the outcome is not known."""
    if not table.reading.event and not table.reading.non_event:
        cure = "Say which values count, as in event=[EXPIRED] non_event=[ALIVE]."
        return read_flags(table, name, cure)
    codes, shown, stored = _values(table, name)

    def among(values: set[str]) -> NDArray[np.bool_]:
        return (shown.isin(values) | stored.isin(values)).to_numpy()

    event, non_event = (
        among(spellings(values)) for values in (table.reading.event, table.reading.non_event)
    )
    others = ~(event | non_event | among({*MISSING, *spellings(table.reading.missing)}))
    if not (table.reading.event and table.reading.non_event):
        # One list is enough when a single other value is left to be its opposite.
        if shown[others].nunique() > 1:
            table.refuse(
                name,
                others[codes],
                "is one of several values that are not listed. Give both event=[..] and "
                "non_event=[..]; any other value then counts as an unknown outcome.",
            )
        event, non_event = (event, others) if table.reading.event else (others, non_event)
    return np.select([event, non_event], [1.0, 0.0], np.nan)[codes]


def read_known_labels(table: InputTable, name: str) -> NDArray[np.float64]:
    """As `read_labels`, but an outcome is unknown only where the user has said how it looks.

    A blank may as well be how a registry writes "survived".
    """
    labels, reading = read_labels(table, name), table.reading
    if not (reading.event and reading.non_event):
        codes, shown, stored = _values(table, name)
        listed = shown.isin(spellings(reading.missing)) | stored.isin(spellings(reading.missing))
        cure = "Fill it in, or leave such stays out by naming the rest: event=[1] non_event=[0]."
        table.refuse_blanks(name, np.isnan(labels) & ~listed.to_numpy()[codes], cure)
    return labels


def read_flags(table: InputTable, name: str, cure: str = "Correct it.") -> NDArray[np.float64]:
    """A column of 1 and 0, true and false, or yes and no; NaN where it is blank."""
    codes, shown, stored = _values(table, name)
    values = shown.map(WORDS).astype(float).fillna(pd.Series(parse_numbers(stored).values))
    is_flag = values.isin([0, 1])
    unknown = stored.isin([*MISSING, *spellings(table.reading.missing)])
    table.refuse(name, ~(is_flag | unknown).to_numpy()[codes], f"is not 0 or 1. {cure}")
    return values.where(is_flag).to_numpy()[codes]


def _values(table: InputTable, name: str) -> tuple[NDArray[np.intp], pd.Series, pd.Series]:
    """The distinct values as Stata or SPSS shows them, and as they are stored."""
    codes, stored = table.distinct(name)
    shown = table.distinct_names(name)[1].fillna("")
    return codes, shown.str.lower(), as_whole_numbers(stored).str.lower()
