"""Tables whose columns have types: Parquet, DataFrames, Excel, Stata, SPSS and SAS."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ood_icu.config import ParseOptions, spellings
from ood_icu.data.parsing.delimited import HEADER_WITHIN_LINES, Block
from ood_icu.data.parsing.input_table import InputTable
from ood_icu.data.parsing.names import column_key, find_columns
from ood_icu.errors import UserError

BLOCK_ROWS = 1 << 17
SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
#: The function of pyreadstat that opens each.
STATISTICAL = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


class Frame(NamedTuple):
    """A DataFrame in place of a file, and what messages call it."""

    frame: pd.DataFrame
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


def parquet_blocks(
    path: Path, required: Sequence[str], optional: Sequence[str], reading: ParseOptions
) -> Iterator[Block]:
    """Of a file, or of all the files under a folder. A subfolder `site=A` is a column."""
    shards = parquet_files(path) if path.is_dir() else [path]
    if not shards:
        raise UserError(f"{path} is a folder with no Parquet files. Give the path of a table.")
    for done, shard in enumerate(shards):
        pairs = (part.partition("=") for part in shard.relative_to(path).parts[:-1])
        constants = {key: unquote(value) for key, sign, value in pairs if sign}
        with pq.ParquetFile(shard, pre_buffer=False, page_checksum_verification=True) as file:
            stored = file.schema_arrow.names
            header = [*stored, *(key for key in constants if key not in stored)]
            positions = find_columns(shard, header, required, optional)
            names = {key: header[i] for key, i in positions.items()}
            start = 0
            for batch in file.iter_batches(BLOCK_ROWS, columns=set(stored) & set(names.values())):
                columns = {
                    key: batch[name] if name in stored else pa.repeat(constants[name], len(batch))
                    for key, name in names.items()
                }
                share = (done + start / file.metadata.num_rows) / len(shards)
                yield partial(_block, str(shard), header, columns, start + 1, reading), share
                start += len(batch)


def frame_blocks(
    source: Frame, required: Sequence[str], optional: Sequence[str], reading: ParseOptions
) -> Iterator[Block]:
    """Rows are numbered from 0, as `iloc` takes them. A named index counts as a column."""
    frame = source.frame
    if not isinstance(frame, pd.DataFrame):
        raise UserError(f"{source} must be a pandas DataFrame, not {type(frame).__name__}.")
    if levels := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(levels)
    table = _frame_table(frame, source.name, required, optional, reading, first_row=0)
    for start in range(0, len(table), BLOCK_ROWS):
        rows = np.arange(start, min(start + BLOCK_ROWS, len(table)))
        yield partial(table.take, rows), start / len(table)


def read_spreadsheet(
    path: Path, required: Sequence[str], optional: Sequence[str], reading: ParseOptions
) -> InputTable:
    """The sheet, and the row of it, that holds the most of the wanted names is the header."""
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise OSError(error) from None
    wanted = set(map(column_key, [*required, *optional]))
    likeness = {
        (name, row): len(wanted.intersection(column_key(str(cell)) for cell in sheet.iloc[row]))
        for name, sheet in sheets.items()
        for row in range(min(len(sheet), HEADER_WITHIN_LINES))
    }
    if not likeness:
        raise UserError(f"{path} has no rows.")
    name, row = max(likeness, key=likeness.__getitem__)
    alike = {other for (other, _), found in likeness.items() if found == likeness[name, row] > 0}
    if len(alike) > 1:
        raise UserError(
            f"{path} has such a table in the sheets {' and '.join(sorted(alike))}. "
            "Put all the rows in one sheet, and remove the others."
        )
    body = sheets[name].iloc[row + 1 :].set_axis(sheets[name].iloc[row], axis=1)
    return _frame_table(body.mask(body == ""), str(path), required, optional, reading, row + 2)


def read_statistical(
    path: Path, required: Sequence[str], optional: Sequence[str], reading: ParseOptions
) -> InputTable:
    import pyreadstat

    try:
        frame, facts = getattr(pyreadstat, STATISTICAL[path.suffix.lower()])(str(path))
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise OSError(error) from None
    value_labels = {
        column_key(name): {spellings([code]).pop(): str(word) for code, word in words.items()}
        for name, words in facts.variable_value_labels.items()
    }
    table = _frame_table(frame, str(path), required, optional, reading, first_row=1)
    return replace(table, value_labels=value_labels)


def _frame_table(
    frame: pd.DataFrame,
    origin: str,
    required: Sequence[str],
    optional: Sequence[str],
    reading: ParseOptions,
    first_row: int,
) -> InputTable:
    header = [str(name).strip() for name in frame.columns]
    positions = find_columns(origin, header, required, optional)
    columns = {key: _as_arrow(frame.iloc[:, i]) for key, i in positions.items()}
    return _block(origin, header, columns, first_row, reading)


def _as_arrow(column: pd.Series) -> pa.Array:
    """With the column's own type if it has one, and else as text."""
    kinds = pd.api.types.infer_dtype(column)
    if kinds.startswith("mixed") or kinds in ("period", "interval", "categorical"):
        column = column.astype(object).map(str, na_action="ignore").astype("str")
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(column.astype("str"), from_pandas=True)


def _block(
    origin: str,
    header: list[str],
    columns: dict[str, pa.Array],
    first_row: int,
    reading: ParseOptions,
) -> InputTable:
    def plain(column: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(column.type):
            return column.cast(column.type.value_type)
        is_untyped = column.type in (pa.null(), pa.string_view())
        return column.cast(pa.large_string()) if is_untyped else column

    data = pa.table({key: plain(column) for key, column in columns.items()})
    rows = first_row + np.arange(len(data))
    return InputTable(origin, header, dict(zip(columns, data.columns, strict=True)), rows, reading)
