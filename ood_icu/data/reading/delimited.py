"""CSV files as people and programs save them, cut into blocks that can be parsed side by side."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from isal import igzip

from ood_icu.config import ParseOptions
from ood_icu.data.reading.input_table import InputTable, wrong_encoding
from ood_icu.data.reading.names import column_key, find_columns
from ood_icu.errors import UserError

SEPARATORS = ",;\t| "
HEADER_WITHIN_LINES = 50
HEADER_WITHIN_BYTES = 1 << 20
BLOCK_BYTES = 1 << 22
#: A line with no data: blank, or the rules and the row count that SQL clients print.
_DECORATION = re.compile(r"[-+,;|\s\x1a]*|\([0-9]+ rows?(?: affected)?\)\s*")

#: A function that parses a block of rows, and the share of the file that has been read so far.
Block = tuple[Callable[[], InputTable], float]


class Header(NamedTuple):
    names: list[str]
    separator: str
    #: The number of the header's line, counted from 1.
    line: int
    #: Whether the next line is a rule of dashes.
    is_underlined: bool = False


def csv_blocks(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str],
    reading: ParseOptions,
    numbers: Sequence[str] = (),
) -> Iterator[Block]:
    """The file's blocks. Naming the likely columns of `numbers` halves the time to read eICU."""
    header = read_csv_header(path, required, optional, reading)
    positions = find_columns(path, header.names, required, optional)
    parser = _Parser(path, header, positions, frozenset(map(column_key, numbers)), reading)
    with _open_text(path, reading) as (file, raw):
        first_row = header.line + header.is_underlined + 1
        for _ in range(first_row - 1):
            file.readline()
        while lines := _next_block(file):
            line_count = _count(lines, "\n") + (not lines.endswith(b"\n"))
            share_read = raw.tell() / path.stat().st_size
            yield partial(parser.parse, lines, first_row, line_count), share_read
            first_row += line_count


def read_csv_header(
    path: Path, required: Sequence[str], optional: Sequence[str], reading: ParseOptions
) -> Header:
    """The first line that holds the most of the wanted names, which also settles the separator."""
    with _open_text(path, reading) as (file, _):
        start = file.read(HEADER_WITHIN_BYTES).removeprefix("\N{BYTE ORDER MARK}")
    first_lines = io.StringIO(start).readlines()[: 2 * HEADER_WITHIN_LINES]
    lines = [line[: csv.field_size_limit()].rstrip("\n") for line in first_lines] or [""]
    wanted = set(map(column_key, [*required, *optional]))

    def plausibility(header: Header) -> tuple[int, bool]:
        matches = len(wanted.intersection(map(column_key, header.names)))
        return matches, len(header.names) > 1 and header.separator != " "

    candidates = (
        Header(_cells(line, separator), separator, number)
        for number, line in enumerate(lines[:HEADER_WITHIN_LINES], 1)
        for separator in SEPARATORS
    )
    header = max(candidates, key=plausibility)
    below = lines[header.line : -1]  # the last may be cut short
    if below and "---" in below[0] and _DECORATION.fullmatch(below[0]):
        return header._replace(is_underlined=True)
    return header._replace(names=_with_unnamed_column(header, list(filter(str.strip, below))))


@contextmanager
def _open_text(path: Path, reading: ParseOptions) -> Iterator[tuple[IO[str], IO[bytes]]]:
    """The file as text, and as stored, whose position shows the progress."""
    with path.open("rb") as raw:
        # ISA-L unpacks three times as fast as zlib, and checks the gzip's length and checksum.
        unpacked = igzip.open(raw) if path.suffix.lower() == ".gz" else raw
        try:
            yield io.TextIOWrapper(unpacked, reading.encoding), raw
        except UnicodeError:
            raise UserError(wrong_encoding(path, reading)) from None


def _count(lines: bytes, character: str) -> int:
    return int(np.count_nonzero(np.frombuffer(lines, np.uint8) == ord(character)))


def _next_block(file: IO[str]) -> bytes:
    """The next block as UTF-8, read on to the end of a line that lies outside quotes."""
    parts = [(file.read(BLOCK_BYTES) + file.readline(BLOCK_BYTES)).encode()]
    quotes = _count(parts[0], '"')
    # The search is bounded, since a lone quote inside a value (5'10") never closes.
    while quotes % 2 and len(parts) < 1000:
        parts.append(file.readline(BLOCK_BYTES).encode())
        quotes += _count(parts[-1], '"')
    return b"".join(parts)


def _with_unnamed_column(header: Header, below: list[str]) -> list[str]:
    """The header's names, with a blank one if every line `below` has one field more."""
    rows = [_cells(line, header.separator) for line in below]
    if {len(row) for row in rows} == {len(header.names) + 1}:
        if not any(row[-1] for row in rows):  # the rows end with a separator
            return [*header.names, ""]
        # Unquoted decimal commas also add a field, and must not pass for R's row names.
        may_be_row_names = header.separator != "," or all(line.startswith('"') for line in below)
        if may_be_row_names and len({row[0] for row in rows}) == len(rows):
            return ["", *header.names]
    return header.names


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]


@dataclass(frozen=True)
class _Parser:
    """Turns the blocks of one file into tables, on any thread."""

    path: Path
    header: Header
    #: The position of each wanted column, by its key.
    positions: dict[str, int]
    numbers: frozenset[str]
    reading: ParseOptions

    def parse(self, lines: bytes, first_row: int, line_count: int) -> InputTable:
        as_text = dict.fromkeys(self.positions.values(), pa.string())
        as_numbers = {i: pa.float64() for key, i in self.positions.items() if key in self.numbers}
        try:
            block, skipped = self._read(lines, first_row, as_text | as_numbers)
        except pa.ArrowInvalid:  # not all are plain numbers
            block, skipped = self._read(lines, first_row, as_text)
        rows = first_row + np.delete(np.arange(len(block) + len(skipped)), skipped)
        if len(block) + len(skipped) < line_count:  # a row's number is that of its last line
            rows += self._line_breaks_in_values(lines, first_row).cumsum()
        columns = dict(zip(self.positions, block.columns, strict=True))
        return InputTable(str(self.path), self.header.names, columns, rows, self.reading)

    def _read(
        self, lines: bytes, first_row: int, types: dict[int, pa.DataType]
    ) -> tuple[pa.Table, list[int]]:
        """The columns at the positions in `types`, and the indices of the lines with no data."""
        skipped: list[int] = []
        ragged: list[pyarrow.csv.InvalidRow] = []

        def on_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            if _DECORATION.fullmatch(row.text):
                skipped.append(row.number - 1)
                return "skip"
            ragged.append(row)
            return "error"

        names = [str(i) for i in range(len(self.header.names))]
        read = pyarrow.csv.ReadOptions(
            column_names=names, use_threads=False, block_size=len(lines) + 1
        )
        parse = pyarrow.csv.ParseOptions(
            delimiter=self.header.separator,
            ignore_empty_lines=False,
            invalid_row_handler=on_invalid_row,
        )
        convert = pyarrow.csv.ConvertOptions(
            column_types={names[i]: kind for i, kind in types.items()},
            include_columns=[names[i] for i in types],
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,  # it has just been decoded
        )
        try:
            return pyarrow.csv.read_csv(pa.BufferReader(lines), read, parse, convert), skipped
        except pa.ArrowInvalid:
            if ragged:
                raise UserError(self._ragged_message(ragged[0], first_row)) from None
            raise

    def _ragged_message(self, row: pyarrow.csv.InvalidRow, first_row: int) -> str:
        if row.actual_columns > row.expected_columns:
            amount = "many"
            cure = "Put quotes around a value that holds the separator, and write no row names."
        else:
            amount = "few"
            cure = "Complete or remove the row, and check that the file is whole."
        return (
            f"{self.path}, row {first_row + row.number - 1}: too {amount} fields, "
            f"{row.actual_columns} where the header has {row.expected_columns}. {cure}"
        )

    def _line_breaks_in_values(self, lines: bytes, first_row: int) -> np.ndarray:
        """Each row's count of line breaks. Refuses an open quote that swallows later rows."""
        names = self.header.names
        block, _ = self._read(lines, first_row, dict.fromkeys(range(len(names)), pa.string()))
        whole_row = rf"\n([^\n]*[{self.header.separator}]){{{min(len(names) - 1, 500)}}}"
        for name, column in zip(names, block.columns, strict=True):
            if pc.any(pc.match_substring_regex(column, whole_row)).as_py():
                raise UserError(
                    f"{self.path}: a quote in column {name!r} opens a value that runs over later "
                    "rows. Close the quote or remove it."
                )
        breaks = [pc.count_substring(column, "\n").fill_null(0) for column in block.columns]
        return np.sum([counts.to_numpy() for counts in breaks], axis=0)
