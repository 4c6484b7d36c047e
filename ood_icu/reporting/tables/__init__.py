"""A table is a function from `Findings` to a `Table`, or to None if the run has no data for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from ood_icu.reporting import words


class Cell(NamedTuple):
    text: str
    spread: str = ""  # its interval or standard deviation
    value: Any = None  # what a number sorts by, or the term behind a word


@dataclass(frozen=True)
class Column:
    """The data's column `key`: numbers written in `form`, or else text, reworded by `names`.

    `ends` is the stem of its interval's `_low` and `_high` columns, and `sd` a column's name.
    `wording` names a column whose text is shown in place of the value.
    """

    key: str
    label: str
    form: str | None = None
    ends: str | None = None
    sd: str | None = None
    names: Mapping[Any, str] = field(default_factory=dict)
    wording: str | None = None

    @property
    def keys(self) -> list[str]:
        ends = [f"{self.ends}_low", f"{self.ends}_high"] if self.ends else []
        return [self.key, *ends, *([self.sd] if self.sd else [])]

    def cell(self, row: Mapping[Any, Any]) -> Cell:
        value, *rest = (row[key] for key in self.keys)
        if self.wording:
            return Cell(words.printable(row[self.wording]), value=value)
        if pd.isna(value):
            return Cell(words.MISSING if self.form else "")
        if not self.form:
            return Cell(words.printable(self.names.get(value, str(value))), value=value)
        spread = " to ".join(words.number(end, self.form) for end in rest if pd.notna(end))
        spread = spread and (f"± {spread}" if self.sd else f"({spread})")
        return Cell(words.number(value, self.form), spread, value)


@dataclass(frozen=True)
class Table:
    """Shows those of `columns` that hold anything. An `anchor` in the data links its row."""

    name: str
    title: str
    caption: str
    data: pd.DataFrame
    columns: Sequence[Column]
    sortable: bool = False

    @cached_property
    def shown(self) -> list[Column]:
        filled = self.data.columns[self.data.notna().any()]
        return [column for column in self.columns if column.key in filled]

    @cached_property
    def rows(self) -> list[list[Cell]]:
        return [[column.cell(row) for column in self.shown] for row in self.data.to_dict("records")]

    def numbers(self, simulated: bool) -> pd.DataFrame:
        """The table unrounded, with a column for each end of an interval."""
        keys = [key for column in self.columns for key in column.keys if key in self.data]
        return self.data[keys].assign(simulated=True) if simulated else self.data[keys]
