"""Streaming a table of any size through a function, a block at a time, on several cores.

A gzip can only be unpacked from its start, so one thread unpacks while the others parse.
"""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from isal import igzip

from ood_icu.data import delimited
from ood_icu.data.delimited import Header, column_key
from ood_icu.data.progress import progress_bars
from ood_icu.errors import UserError

BLOCK_BYTES = 1 << 22
BLOCK_ROWS = 1 << 17
#: One thread unpacks about as fast as three parse.
MOST_THREADS = 4

Result = TypeVar("Result")
#: Something that parses a block when called, and the share of the file read so far.
Block = tuple[Callable[[], pa.Table], float]


class _RaggedRow(Exception):
    """Carries a row numbered within its block, to be renumbered within the file."""


def scan(
    path: Path, numbers: Sequence[str], texts: Sequence[str], work: Callable[[pa.Table], Result]
) -> Iterator[Result]:
    """`work` of each block, in order. A block has the named columns, `numbers` as float64."""
    read_blocks = _parquet_blocks if path.suffix.lower() == ".parquet" else _csv_blocks
    threads = min(MOST_THREADS, os.cpu_count() or 1)
    progress = progress_bars()
    bar = progress.add_task(f"Reading {path.name}", total=1)
    rows = 0

    def run(parse: Callable[[], pa.Table], share: float) -> tuple[int, Result]:
        block = parse()
        progress.update(bar, completed=share)
        return len(block), work(block)

    with delimited.naming_damage(path), ThreadPoolExecutor(threads) as pool, progress:
        started = (pool.submit(run, *block) for block in read_blocks(path, numbers, texts))
        waiting = deque(islice(started, 2 * threads))
        while waiting:
            try:
                count, result = waiting.popleft().result()
            except _RaggedRow as error:
                row = error.args[0]._replace(number=1 + rows + error.args[0].number)
                raise UserError(delimited.ragged_message(path, row)) from None
            waiting.extend(islice(started, 1))
            rows += count
            yield result


def _parquet_blocks(path: Path, numbers: Sequence[str], texts: Sequence[str]) -> Iterator[Block]:
    def convert(batch: pa.RecordBatch) -> pa.Table:
        block = pa.table(batch.columns, names=wanted)
        return pa.table(
            {name: block[name].cast(pa.float64()) for name in numbers}
            | {name: block[name] for name in texts}
        )

    wanted = [*numbers, *texts]
    with pq.ParquetFile(path, pre_buffer=False, page_checksum_verification=True) as file:
        delimited.require_columns(path, file.schema_arrow.names, wanted)
        spelled = {column_key(name): name for name in file.schema_arrow.names}
        for i, batch in enumerate(file.iter_batches(BLOCK_ROWS, columns=map(spelled.get, wanted))):
            yield partial(convert, batch), i * BLOCK_ROWS / file.metadata.num_rows


def _csv_blocks(path: Path, numbers: Sequence[str], texts: Sequence[str]) -> Iterator[Block]:
    header = delimited.find_header(path, [*numbers, *texts])
    if header.separator != ",":
        raise UserError(f"{path} is not comma-separated, as eICU is. Use PhysioNet's own file.")
    types = dict.fromkeys(numbers, pa.float64()) | dict.fromkeys(texts, pa.binary())
    with path.open("rb") as raw:
        # ISA-L unpacks three times as fast as zlib, and checks the gzip's length and checksum.
        file: BinaryIO = igzip.open(raw) if path.suffix.lower() == ".gz" else raw
        for _ in range(header.line):
            file.readline()
        while lines := _whole_rows(file):
            yield partial(_parse, path, header, types, lines), raw.tell() / path.stat().st_size


def _whole_rows(file: BinaryIO) -> bytes:
    """The next block, read on to the end of a line that lies outside quotes."""
    parts = [file.read(BLOCK_BYTES), file.readline(BLOCK_BYTES)]
    quotes = int(np.count_nonzero(np.frombuffer(parts[0], np.uint8) == ord('"')))
    quotes += parts[1].count(b'"')
    # The search is bounded, since a lone quote inside a value (5'10") never closes.
    while quotes % 2 and len(parts) < 1000:
        parts.append(file.readline(BLOCK_BYTES))
        quotes += parts[-1].count(b'"')
    return b"".join(parts)


def _parse(path: Path, header: Header, types: dict[str, pa.DataType], lines: bytes) -> pa.Table:
    names = [column_key(name) for name in header.names]
    try:
        block = pyarrow.csv.read_csv(
            pa.BufferReader(lines),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(lines)),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types)
            ),
        )
    except pa.ArrowInvalid as error:
        if found := re.search(r"Row #(\d+): Expected (\d+) columns, got (\d+)", str(error)):
            row, expected, actual = map(int, found.groups())
            raise _RaggedRow(pyarrow.csv.InvalidRow(expected, actual, row, "")) from None
        if found := re.search(r"column #(\d+).*invalid value (.{0,60})", str(error)):
            raise UserError(
                f"{path}, column {names[int(found[1])]!r}: {found[2]} is not a number. "
                "Download the file again."
            ) from None
        raise
    if types.get(names[-1]) == pa.binary():
        delimited.refuse_open_quote(path, header, names[-1], block[names[-1]].unique())
    return block
