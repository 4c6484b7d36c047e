"""The one reader of users' tables, CSV or Parquet. Every refusal names the file and the place."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ood_icu.data.delimited import (
    column_key,
    find_header,
    naming_damage,
    read_text_columns,
    require_columns,
)
from ood_icu.data.numerals import parse_numbers
from ood_icu.errors import UserError

NUMBER_TYPES = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)


@dataclass(frozen=True, eq=False)
class Table:
    """Columns by name, in any letter case. Nothing is converted until it is asked for."""

    path: Path
    #: Every name in the file's header, as spelled there, read or not.
    header: list[str]
    columns: dict[str, pa.ChunkedArray]
    #: Each row's number as a spreadsheet would show it.
    rows: NDArray[np.int64]

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self.columns

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> pa.ChunkedArray:
        return self.columns[column_key(name)]

    def where(self, keep: NDArray[np.bool_]) -> "Table":
        columns = {key: column.filter(keep) for key, column in self.columns.items()}
        return Table(self.path, self.header, columns, self.rows[keep])

    def text(self, name: str, *, allow_missing: bool = False) -> pd.Series:
        """The exact text, less spaces around it: `007` and `NA` stay. Only a blank is missing."""
        column = self.column(name)
        try:
            if pa.types.is_floating(column.type):
                column = _without_decimals_if_whole(column)
            column = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
        except pa.ArrowException:
            raise UserError(
                f"{self.path}: column {name!r} holds {column.type}, not text."
            ) from None
        text = pd.Series(pc.if_else(pc.equal(column, ""), None, column), dtype="str", name=name)
        if not allow_missing:
            self._refuse_blanks(name, text.isna().to_numpy())
        return text

    def readings(self, name: str) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The numbers, NaN where there is none, and which of those held something unreadable."""
        column = self.column(name)
        if any(is_type(column.type) for is_type in NUMBER_TYPES):
            values = column.cast(pa.float64(), safe=False).to_numpy()
            return np.where(np.isinf(values), np.nan, values), np.isinf(values)
        texts = (key for key, other in self.columns.items() if pa.types.is_large_string(other.type))
        neighbours = (self.text(key, allow_missing=True) for key in texts)
        parsed = parse_numbers(self.text(name, allow_missing=True), neighbours)
        self.refuse(
            name,
            parsed.ambiguous,
            "could hold a decimal mark or a thousands separator. "
            "Save the file with decimal points and no thousands separators.",
        )
        return parsed.values, parsed.unreadable

    def numbers(self, name: str, *, allow_missing: bool = False) -> NDArray[np.float64]:
        values, not_numbers = self.readings(name)
        self.refuse(name, not_numbers, "is not a number. Correct it.")
        if not allow_missing:
            self._refuse_blanks(name, np.isnan(values))
        return values

    def labels(self, name: str) -> NDArray[np.int8]:
        text = self.text(name).str.lower().replace({"true": "1", "false": "0"})
        values = parse_numbers(text).values
        self.refuse(name, ~np.isin(values, (0, 1)), "is not 0 or 1. Write each label as 0 or 1.")
        return values.astype(np.int8)

    def unique(self, name: str) -> pd.Series:
        """The text of a column that names each row."""
        ids = self.text(name)
        self.refuse(name, ids.duplicated().to_numpy(), "is a duplicate. Give each id one row.")
        return ids

    def refuse(self, name: str, wrong: NDArray[np.bool_], reason: str) -> None:
        """Stop at the first `wrong` row, if any. `reason` continues a sentence about its value."""
        if wrong.any():
            value = str(self.column(name)[int(wrong.argmax())].as_py())
            self._stop(name, wrong, f"{value[:60]!r} {reason}")

    def _refuse_blanks(self, name: str, blank: NDArray[np.bool_]) -> None:
        if blank.any():
            self._stop(name, blank, "the value is missing. Fill it in, or remove the row.")

    def _stop(self, name: str, wrong: NDArray[np.bool_], problem: str) -> NoReturn:
        others = f" (and {wrong.sum() - 1:,} more)" if wrong.sum() > 1 else ""
        row = self.rows[wrong.argmax()]
        raise UserError(f"{self.path}, column {name!r}, row {row}{others}: {problem}")


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Read the named columns and no others."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give the path of a CSV or Parquet table.")
    wanted = [*required, *optional]
    with naming_damage(path):
        if is_parquet(path):
            names = pq.read_schema(path).names
            require_columns(path, names, required)
            keep = _positions(path, names, wanted)
            data = pq.ParquetFile(path).read([names[i] for i in keep.values()])
            rows = np.arange(1, len(data) + 1)
        else:
            header = find_header(path, required)
            names, keep = header.names, _positions(path, header.names, wanted)
            data, rows = read_text_columns(path, header, list(keep.values()))
    if not len(rows):
        raise UserError(f"{path} has a header and no rows.")
    return Table(path, names, dict(zip(keep, data.columns, strict=True)), rows)


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _positions(path: Path, names: list[str], wanted: list[str]) -> dict[str, int]:
    keys = [column_key(name) for name in names]
    chosen = {column_key(name) for name in wanted}
    positions: dict[str, int] = {}
    for i, key in enumerate(keys):
        if key in chosen and positions.setdefault(key, i) != i:
            raise UserError(f"{path} has two columns named {names[i]!r}. Rename or remove one.")
    return positions


def _without_decimals_if_whole(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """pandas stores whole-number ids as floats once one is missing; they must still match."""
    column = pc.if_else(pc.is_nan(column), None, column)
    try:
        return column.cast(pa.int64())
    except pa.ArrowInvalid:
        return column
