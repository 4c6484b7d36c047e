"""CSV files as people and programs save them, cut into blocks that can be parsed side by side."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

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

#: Something that parses a block when called, and the share of the file read so far.
Block = tuple[Callable[[], InputTable], float]


class Header(NamedTuple):
    names: list[str]
    separator: str
    #: Its own line, and the last before the first row, which may be a rule. Both count from 1.
    line: int
    lines: int
    has_line_feeds: bool = True


def csv_blocks(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str],
    reading: ParseOptions,
    numbers: Sequence[str] = (),
) -> Iterator[Block]:
    """`numbers` names columns that are likely to be plain numbers, which is only quicker."""
    header = read_csv_header(path, required, optional, reading)
    positions = find_columns(path, header.names, required, optional)
    parser = _Parser(path, header, positions, frozenset(map(column_key, numbers)), reading)

    # Python's text layer is slower, so only another encoding or bare CR line ends go through it.
    as_text = reading.encoding != "utf-8" or not header.has_line_feeds
    with _open(path, reading, as_text) as (file, raw):
        for _ in range(header.lines):
            file.readline()
        first_row = header.lines + 1
        while lines := _whole_rows(file):
            count = _count(lines, "\n") + (not lines.endswith(b"\n"))
            yield partial(parser.parse, lines, first_row, count), raw.tell() / path.stat().st_size
            first_row += count


def read_csv_header(
    path: Path, required: Sequence[str], optional: Sequence[str], reading: ParseOptions
) -> Header:
    with _open(path, reading, as_text=reading.encoding != "utf-8") as (file, _):
        start = _as_utf8(file.read(HEADER_WITHIN_BYTES))
    if b"\0" in start:
        raise UserError(wrong_encoding(path, reading))
    header = _find_header(start, [*required, *optional])
    if "\N{REPLACEMENT CHARACTER}" in "".join(header.names) and not "".join(required).isascii():
        raise UserError(wrong_encoding(path, reading))
    return header._replace(has_line_feeds=b"\n" in start)


@contextmanager
def _open(path: Path, reading: ParseOptions, as_text: bool) -> Iterator[tuple[IO[Any], IO[bytes]]]:
    with path.open("rb") as raw:
        # ISA-L unpacks three times as fast as zlib, and checks the gzip's length and checksum.
        file = igzip.open(raw) if path.suffix.lower() == ".gz" else raw
        try:
            yield io.TextIOWrapper(file, reading.encoding) if as_text else file, raw
        except UnicodeError:
            raise UserError(wrong_encoding(path, reading)) from None


def _as_utf8(content: bytes | str) -> bytes:
    return content if isinstance(content, bytes) else content.encode()


def _count(lines: bytes, character: str) -> int:
    """In pieces that fit the processor's cache, which is several times as fast as `bytes.count`."""
    if character.encode() not in lines:
        return 0
    codes, piece = np.frombuffer(lines, np.uint8), 1 << 17
    pieces = (codes[start : start + piece] for start in range(0, len(codes), piece))
    return sum(int(np.count_nonzero(part == ord(character))) for part in pieces)


def _whole_rows(file: IO[Any]) -> bytes:
    """The next block, read on to the end of a line that lies outside quotes."""
    parts = [_as_utf8(file.read(BLOCK_BYTES)), _as_utf8(file.readline(BLOCK_BYTES))]
    quotes = _count(parts[0], '"') + parts[1].count(b'"')
    # The search is bounded, since a lone quote inside a value (5'10") never closes.
    while quotes % 2 and len(parts) < 1000:
        parts.append(_as_utf8(file.readline(BLOCK_BYTES)))
        quotes += parts[-1].count(b'"')
    return b"".join(parts)


def _find_header(start: bytes, wanted: Sequence[str]) -> Header:
    """The first line that holds the most of the wanted names, which also settles the separator."""
    lines = [
        line[: csv.field_size_limit()].decode("utf-8-sig", "replace")
        for line in start.splitlines()[: 2 * HEADER_WITHIN_LINES] or [b""]
    ]
    keys = set(map(column_key, wanted))

    def likeness(header: Header) -> tuple[int, bool]:
        found = len(keys.intersection(map(column_key, header.names)))
        return found, len(header.names) > 1 and header.separator != " "

    header = max(
        (
            Header(_cells(line, separator), separator, number, number)
            for number, line in enumerate(lines[:HEADER_WITHIN_LINES], 1)
            for separator in SEPARATORS
        ),
        key=likeness,
    )
    below = lines[header.lines :][:-1]  # the last may be cut short
    if below and "---" in below[0] and _DECORATION.fullmatch(below[0]):
        return header._replace(lines=header.lines + 1)
    return header._replace(names=_with_unnamed_column(header, list(filter(str.strip, below))))


def _with_unnamed_column(header: Header, below: list[str]) -> list[str]:
    """The names, with a blank one where every row has one field more than the header."""
    rows = [_cells(line, header.separator) for line in below]
    if {len(row) for row in rows} == {len(header.names) + 1}:
        # R's row names. Unquoted decimal commas also add a field, and must not pass for them.
        is_safe = header.separator != "," or all(line.startswith('"') for line in below)
        if not any(row[-1] for row in rows):
            return [*header.names, ""]
        if is_safe and len({row[0] for row in rows}) == len(rows):
            return ["", *header.names]
    return header.names


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]


@dataclass(frozen=True)
class _Parser:
    path: Path
    header: Header
    positions: dict[str, int]
    numbers: frozenset[str]
    reading: ParseOptions

    def parse(self, lines: bytes, first_row: int, line_count: int) -> InputTable:
        as_bytes = dict.fromkeys(self.positions.values(), pa.binary())
        as_numbers = {i: pa.float64() for key, i in self.positions.items() if key in self.numbers}
        block = None
        if as_numbers:
            with suppress(pa.ArrowInvalid):
                block, skipped = self._read(lines, first_row, as_bytes | as_numbers)
        if block is None:
            block, skipped = self._read(lines, first_row, as_bytes)
        rows = first_row + np.delete(np.arange(len(block) + len(skipped)), skipped)
        if len(block) + len(skipped) < line_count:  # a row's number is that of its last line
            rows += self._line_breaks_in_values(lines, first_row).cumsum()
        columns = dict(zip(self.positions, block.columns, strict=True))
        return InputTable(str(self.path), self.header.names, columns, rows, self.reading)

    def _read(
        self, lines: bytes, first_row: int, types: dict[int, pa.DataType]
    ) -> tuple[pa.Table, list[int]]:
        """The columns at these positions, and the places of the lines that held no data."""
        skipped: list[int] = []
        ragged: list[pyarrow.csv.InvalidRow] = []

        def handle(row: pyarrow.csv.InvalidRow) -> str:
            if _DECORATION.fullmatch(row.text):
                skipped.append(row.number - 1)
                return "skip"
            ragged.append(row)
            return "error"

        with suppress(pa.ArrowInvalid):
            return self._parse_with_arrow(lines, types, None), []
        try:
            lines.decode()  # Arrow can hand `handle` a row only as UTF-8
            return self._parse_with_arrow(lines, types, handle), skipped
        except UnicodeDecodeError:
            raise UserError(wrong_encoding(self.path, self.reading)) from None
        except pa.ArrowInvalid:
            if ragged:
                raise UserError(self._ragged_message(ragged[0], first_row)) from None
            raise

    def _parse_with_arrow(
        self, lines: bytes, types: dict[int, pa.DataType], on_ragged_row: Callable | None
    ) -> pa.Table:
        names = [str(i) for i in range(len(self.header.names))]
        return pyarrow.csv.read_csv(
            pa.BufferReader(lines),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(lines) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.header.separator,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types={names[i]: kind for i, kind in types.items()},
                include_columns=[names[i] for i in types],
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _ragged_message(self, row: pyarrow.csv.InvalidRow, first_row: int) -> str:
        if row.actual_columns > row.expected_columns:
            amount = "many"
            cure = "Put quotes around a value that holds the separator, and write no row names."
        else:
            amount, cure = "few", "Complete or remove the row, and check that the file is whole."
        return (
            f"{self.path}, row {first_row + row.number - 1}: too {amount} fields, "
            f"{row.actual_columns} where the header has {row.expected_columns}. {cure}"
        )

    def _line_breaks_in_values(self, lines: bytes, first_row: int) -> np.ndarray:
        """For each row. A quote that never closes is refused: it would swallow the later rows."""
        names = self.header.names
        block, _ = self._read(lines, first_row, dict.fromkeys(range(len(names)), pa.binary()))
        whole_row = rf"\n([^\n]*[{self.header.separator}]){{{min(len(names) - 1, 500)}}}"
        for name, column in zip(names, block.columns, strict=True):
            if pc.any(pc.match_substring_regex(column, whole_row)).as_py():
                raise UserError(
                    f"{self.path}: a quote in column {name!r} opens a value that runs over later "
                    "rows. Close the quote or remove it."
                )
        breaks = [pc.count_substring(column, "\n").fill_null(0) for column in block.columns]
        return np.sum([each.to_numpy() for each in breaks], axis=0)
