"""Reading a table of any format: whole, or as a stream of blocks on several cores.

A gzip can only be unpacked from its start, so one thread unpacks while the others parse. Parsing is
two thirds of the work of reading eICU.
"""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip
from isal.igzip_lib import IsalError

from ood_icu.config import ParseOptions
from ood_icu.data.reading import formats
from ood_icu.data.reading.delimited import Block, csv_blocks
from ood_icu.data.reading.formats import (
    SPREADSHEETS,
    STATISTICAL,
    Frame,
    read_spreadsheet,
    read_statistical,
)
from ood_icu.data.reading.input_table import TEXT_TYPES, InputTable
from ood_icu.data.reading.names import column_key
from ood_icu.errors import UserError
from ood_icu.runtime.console import progress_bars
from ood_icu.runtime.cores import usable_cores

#: One thread unpacks about as fast as three parse.
MOST_THREADS = 4

Result = TypeVar("Result")
TableSource = Path | Frame


def read_table(
    source: TableSource,
    required: Sequence[str],
    optional: Sequence[str] = (),
    reading: ParseOptions | None = None,
) -> InputTable:
    """A table of the named columns, and no others, without its empty rows."""
    blocks = list(scan(source, required, optional, lambda block: block, reading))
    if not sum(map(len, blocks)):
        raise UserError(f"{source} has a header and no rows.")
    first = blocks[0]
    for block in blocks:
        unshared = block.columns.keys() ^ first.columns.keys()
        if unshared:
            raise UserError(
                f"Only one of {first.origin} and {block.origin} has the column "
                f"{min(unshared)!r}. Give all the files the same columns."
            )
    columns = {key: _joined([block.columns[key] for block in blocks]) for key in first.columns}
    rows = np.concatenate([block.rows for block in blocks])
    return replace(first, origin=str(source), columns=columns, rows=rows)


def read_header(source: TableSource, expected: Sequence[str], reading: ParseOptions) -> list[str]:
    """The names of all columns. The `expected` names tell the header from a title."""
    with refusing_damaged_file(source):
        for parse, _ in _blocks(source, (), expected, reading):
            return parse().header
    raise UserError(f"{source} has a header and no rows.")


def read_first_block(source: TableSource, table: InputTable, names: Sequence[str]) -> InputTable:
    """Further columns of the `source` of `table`, for the rows of its first block."""
    times_named = Counter(map(column_key, table.header))
    names = [name for name in names if times_named[column_key(name)] == 1]
    with refusing_damaged_file(source):
        parse, _ = next(_blocks(source, (), [*table.columns, *names], table.reading))
        block = _without_empty_rows(parse(), table.columns)
    return replace(block, columns={column_key(name): block.column(name) for name in names})


def scan(
    source: TableSource,
    required: Sequence[str],
    optional: Sequence[str],
    work: Callable[[InputTable], Result],
    reading: ParseOptions | None = None,
    numbers: Sequence[str] = (),
) -> Iterator[Result]:
    """The result of `work` on each block of rows, in order. For `numbers`, see `csv_blocks`."""
    threads = min(MOST_THREADS, usable_cores())
    progress = progress_bars()
    bar = progress.add_task(f"Reading {source.name}", total=1)

    def run(parse: Callable[[], InputTable], share: float) -> Result:
        progress.update(bar, completed=share)
        return work(_without_empty_rows(parse()))

    # Unlike `pool.map`, this holds only a few blocks in memory at a time.
    with refusing_damaged_file(source), ThreadPoolExecutor(threads) as pool, progress:
        blocks = _blocks(source, required, optional, reading or ParseOptions(), numbers)
        started = (pool.submit(run, *block) for block in blocks)
        waiting = deque(islice(started, 2 * threads))
        while waiting:
            result = waiting.popleft().result()
            waiting.extend(islice(started, 1))
            yield result


@contextmanager
def refusing_damaged_file(source: TableSource) -> Iterator[None]:
    """Turn whatever a damaged file raises into a message."""
    if isinstance(source, Frame):
        yield
        return
    try:
        try:
            yield
        except UserError:
            # Damage inside a gzip first shows as a bad row. Only its checksum gives the cause.
            if source.suffix.lower() == ".gz" and source.is_file():
                with igzip.open(source) as file:
                    file.seek(0, os.SEEK_END)
            raise
    except PermissionError:
        raise UserError(f"{source} cannot be opened. Check its permissions.") from None
    except (OSError, EOFError, IsalError, pa.ArrowException) as error:  # type: ignore[misc]
        cause = str(error)[:200]
        raise UserError(f"{source} is truncated or corrupt ({cause}). Get it again.") from None


def _blocks(
    source: TableSource,
    required: Sequence[str],
    optional: Sequence[str],
    reading: ParseOptions,
    numbers: Sequence[str] = (),
) -> Iterator[Block]:
    """The source's blocks, from the reader of its format."""
    wanted = required, optional, reading
    if isinstance(source, Frame):
        yield from formats.frame_blocks(source, *wanted)
    elif not source.exists():
        raise UserError(f"{source} is not a file. Give the path of a table.")
    elif source.is_dir() or formats.is_parquet(source):
        yield from formats.parquet_blocks(source, *wanted)
    elif source.suffix.lower() in SPREADSHEETS:
        yield lambda: read_spreadsheet(source, *wanted), 0
    elif source.suffix.lower() in STATISTICAL:
        yield lambda: read_statistical(source, *wanted), 0
    else:
        yield from csv_blocks(source, *wanted, numbers)


def _without_empty_rows(block: InputTable, among: Iterable[str] | None = None) -> InputTable:
    """The block without the rows that are blank in all columns, or in all those `among`."""
    empty = np.arange(len(block))
    for column in map(block.column, among or block.columns):
        column = column if len(empty) == len(block) else column.take(empty)
        blank = column.is_null()
        if column.type in TEXT_TYPES:
            blank = pc.or_kleene(blank, pc.ascii_is_space(column.cast(pa.large_string(), False)))
        empty = empty[blank.to_numpy()]
        if not len(empty):
            return block
    return block.take(np.delete(np.arange(len(block)), empty))


def _joined(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """One column from its blocks, as text if the files of a folder give it different types."""
    if len({part.type for part in parts}) > 1:
        parts = [part.cast(pa.large_string()) for part in parts]
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)
