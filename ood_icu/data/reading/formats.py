"""Tables whose columns have types: Parquet, and the frames of pandas, polars and Arrow."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ood_icu.config import ParseOptions
from ood_icu.data.reading.delimited import Block
from ood_icu.data.reading.input_table import InputTable
from ood_icu.data.reading.names import column_key, find_columns
from ood_icu.errors import UserError

BLOCK_ROWS = 1 << 17


class Frame(NamedTuple):
    """A DataFrame or an Arrow table in place of a file, and what messages call it."""

    frame: Any
    name: str

    def __str__(self) -> str:
        return self.name


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def parquet_files(folder: Path) -> list[Path]:
    """The shards under a folder, less the hidden and unfinished ones that Spark leaves."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() == ".parquet"
        and path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    )


def partition_values(shard: Path, folder: Path) -> dict[str, str]:
    """The columns that a shard's subfolders stand for, as `site=A` does."""
    pairs = (part.partition("=") for part in shard.relative_to(folder).parts[:-1])
    return {key: unquote(value) for key, sign, value in pairs if sign}


def parquet_blocks(
    path: Path, required: Sequence[str], optional: Sequence[str], reading: ParseOptions
) -> Iterator[Block]:
    """The blocks of a Parquet file, or of all those under a folder."""
    shards = parquet_files(path) if path.is_dir() else [path]
    if not shards:
        raise UserError(f"{path} is a folder with no Parquet files. Give the path of a table.")
    for done, shard in enumerate(shards):
        constants = partition_values(shard, path)
        with pq.ParquetFile(shard, pre_buffer=False, page_checksum_verification=True) as file:
            stored = file.schema_arrow.names
            header = [*stored, *(key for key in constants if key not in stored)]
            positions = find_columns(shard, header, required, optional)
            names = {key: header[i] for key, i in positions.items()}
            # Parquet stores a pandas category of numbers as those numbers.
            described = (file.schema_arrow.pandas_metadata or {}).get("columns", ())
            categories = [c["field_name"] for c in described if c["pandas_type"] == "categorical"]
            start = 0
            for batch in file.iter_batches(BLOCK_ROWS, columns=set(stored) & set(names.values())):
                columns = {
                    key: batch[name] if name in stored else pa.repeat(constants[name], len(batch))
                    for key, name in names.items()
                }
                parse = partial(_table, str(shard), header, columns, start + 1, reading, categories)
                yield parse, (done + start / file.metadata.num_rows) / len(shards)
                start += len(batch)


def frame_blocks(
    source: Frame, required: Sequence[str], optional: Sequence[str], reading: ParseOptions
) -> Iterator[Block]:
    """The blocks of a frame, whose rows count from 0 as for `iloc`. A named index is a column."""
    frame = source.frame
    if isinstance(frame, pd.DataFrame):
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        frame = frame.reset_index(levels) if levels else frame
    elif hasattr(frame, "__arrow_c_stream__") and not isinstance(frame, pd.Series):
        frame = pa.table(frame)
    else:
        raise UserError(
            f"{source} must be a table of pandas, polars or Arrow, not {type(frame).__name__}."
        )
    for start in range(0, len(frame), BLOCK_ROWS):
        end = start + BLOCK_ROWS
        rows = frame[start:end] if isinstance(frame, pa.Table) else frame.iloc[start:end]
        # Converted at once, since pandas is not safe to use from several threads.
        block = frame_table(rows, source.name, required, optional, reading, start)
        yield partial(replace, block), start / len(frame)


def frame_table(
    frame: pd.DataFrame | pa.Table,
    origin: str,
    required: Sequence[str],
    optional: Sequence[str],
    reading: ParseOptions,
    first_row: int,
) -> InputTable:
    """The wanted columns of a frame, with its rows numbered from `first_row`."""
    is_arrow = isinstance(frame, pa.Table)
    header = [str(name).strip() for name in (frame.column_names if is_arrow else frame.columns)]
    positions = find_columns(origin, header, required, optional)
    columns = {
        key: frame.column(i).combine_chunks() if is_arrow else _as_arrow(frame.iloc[:, i])
        for key, i in positions.items()
    }
    return _table(origin, header, columns, first_row, reading)


def _as_arrow(column: pd.Series) -> pa.Array:
    """The column as an Arrow array: of its own type if it has one, and else of text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        levels = _as_arrow(column.cat.categories.to_series())
        levels = levels.combine_chunks() if isinstance(levels, pa.ChunkedArray) else levels
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), levels)
    kind = pd.api.types.infer_dtype(column)
    if kind.startswith("mixed") or kind in ("period", "interval"):
        column = column.astype(object).map(str, na_action="ignore").astype("str")
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(column.astype("str"), from_pandas=True)


def _table(
    origin: str,
    header: list[str],
    columns: dict[str, pa.Array],
    first_row: int,
    reading: ParseOptions,
    categories: Collection[str] = (),
) -> InputTable:
    """A table of decoded columns. Those that were dictionaries join the `categories`."""

    def decoded(column: pa.Array) -> pa.Array:
        if isinstance(column, pa.DictionaryArray):
            return decoded(column.dictionary).take(column.indices)
        is_untyped = column.type in (pa.null(), pa.string_view())
        return column.cast(pa.large_string()) if is_untyped else column

    data = pa.table({key: decoded(column) for key, column in columns.items()})
    coded = {key for key, column in columns.items() if pa.types.is_dictionary(column.type)}
    return InputTable(
        origin,
        header,
        dict(zip(columns, data.columns, strict=True)),
        first_row + np.arange(len(data)),
        reading,
        categories=frozenset(coded.union(map(column_key, categories))),
    )
