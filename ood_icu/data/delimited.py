"""CSV files as people save them, read as text so that no value changes on the way in."""

import csv
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from isal import igzip
from isal.igzip_lib import IsalError
from numpy.typing import NDArray

from ood_icu.errors import UserError, listing

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
HEADER_WITHIN_BYTES = 1 << 20


class Header(NamedTuple):
    names: list[str]
    separator: str
    line: int


def column_key(name: str) -> str:
    """What two spellings of a column's name share: `Stay ID` is `stay_id`."""
    return "_".join(name.casefold().replace("-", " ").split())


def require_columns(path: Path, names: Sequence[str], required: Sequence[str]) -> None:
    found = {column_key(name) for name in names}
    if absent := [name for name in required if column_key(name) not in found]:
        raise UserError(
            f"{path} has no column {listing(map(repr, absent))}. Its columns are: "
            f"{listing(name[:40] for name in names) or 'none'}. Rename one, or set its name."
        )


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """Turn whatever a damaged file raises into a message."""
    try:
        try:
            yield
        except UserError:
            # Damage inside a gzip first shows as a bad row. Only its checksum gives the cause.
            if path.suffix.lower() == ".gz":
                with igzip.open(path) as file:
                    file.seek(0, os.SEEK_END)
            raise
    except PermissionError:
        raise UserError(f"{path} cannot be opened. Check its permissions.") from None
    except (OSError, EOFError, IsalError, pa.ArrowException) as error:  # type: ignore[misc]
        cause = str(error)[:200]
        raise UserError(f"{path} is truncated or corrupt ({cause}). Get it again.") from None


def find_header(path: Path, required: Sequence[str]) -> Header:
    """The first line that holds the required names, which also settles the separator."""
    with _open(path) as stream:
        start = stream.read(HEADER_WITHIN_BYTES)
    if b"\0" in start:
        raise UserError(f"{path} is neither Parquet nor UTF-8 text. Save it as CSV UTF-8.")
    wanted = {column_key(name) for name in required}
    headers = [
        Header([name.strip() for name in _cells(line, separator)], separator, number)
        for number, line in enumerate(start.splitlines()[:HEADER_WITHIN_LINES] or [b""], 1)
        for separator in SEPARATORS
    ]

    def likeness(header: Header) -> tuple[int, bool]:
        return len(wanted.intersection(map(column_key, header.names))), len(header.names) > 1

    header = max(headers, key=likeness)
    require_columns(path, header.names, required)
    return header


def read_text_columns(
    path: Path, header: Header, keep: Sequence[int]
) -> tuple[pa.Table, NDArray[np.int64]]:
    """The columns at the positions in `keep`, less empty rows, and each row's place in the file."""
    positions = [str(i) for i in range(len(header.names))]
    blank: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []
    batches, filled = [], []
    try:
        for batch in pyarrow.csv.open_csv(
            _open(path),
            pyarrow.csv.ReadOptions(
                column_names=positions, skip_rows=header.line, use_threads=False, block_size=1 << 22
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=_sort_ragged_rows(header.separator, blank, ragged),
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.large_string())),
        ):
            cells = [pc.utf8_trim_whitespace(column) for column in batch.columns]
            for name, column in zip(header.names, cells, strict=True):
                refuse_open_quote(path, header, name, column)
            has_value = reduce(pc.or_, (pc.not_equal(column, "") for column in cells))
            filled.append(has_value.to_numpy(zero_copy_only=False))
            batches.append(pa.table({positions[i]: cells[i] for i in keep}).filter(has_value))
    except pa.ArrowInvalid as error:
        if ragged:
            raise UserError(ragged_message(path, ragged[0])) from None
        if "UTF8" in str(error):
            raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
        if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
            raise
    if not batches:
        raise UserError(f"{path} has a header and no rows.")
    is_filled = np.concatenate(filled)
    rows = np.arange(len(is_filled) + len(blank)) + header.line + 1
    return pa.concat_tables(batches), rows[~np.isin(rows, blank)][is_filled]


def _open(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, "gzip" if path.suffix.lower() == ".gz" else None)


def _cells(line: bytes, separator: str) -> list[str]:
    text = line[: csv.field_size_limit()].decode("utf-8-sig", "replace")
    return next(csv.reader([text], delimiter=separator), [])


def _sort_ragged_rows(
    separator: str, blank: list[int], ragged: list[pyarrow.csv.InvalidRow]
) -> Callable[[pyarrow.csv.InvalidRow], str]:
    def handle(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f" \t\x1a{separator}"):
            ragged.append(row)
            return "error"
        blank.append(row.number)
        return "skip"

    return handle


def ragged_message(path: Path, row: pyarrow.csv.InvalidRow) -> str:
    if row.actual_columns > row.expected_columns:
        amount, cure = "many", "Put quotes around a value that holds the separator."
    else:
        amount, cure = "few", "Complete or remove the row, and check that the file is whole."
    return (
        f"{path}, row {row.number}: too {amount} fields, {row.actual_columns} where the header "
        f"has {row.expected_columns}. {cure}"
    )


def refuse_open_quote(path: Path, header: Header, name: str, column: pa.Array) -> None:
    """A quote that never closes would swallow the rows after it, with no error."""
    whole_row = rf"\n([^\n]*[{header.separator}]){{{min(len(header.names) - 1, 500)}}}"
    if pc.any(pc.match_substring_regex(column, whole_row)).as_py():
        raise UserError(
            f"{path}: a quote in column {name!r} opens a value that runs over later rows. "
            "Close the quote or remove it."
        )
