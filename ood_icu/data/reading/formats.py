"""Tables whose columns have types: Parquet, frames, workbooks, and Stata, SPSS and SAS files."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime, time, timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ood_icu.config import ParseOptions, spellings
from ood_icu.data.reading.delimited import HEADER_WITHIN_LINES, Block
from ood_icu.data.reading.input_table import InputTable, wrong_encoding
from ood_icu.data.reading.names import column_key, find_columns
from ood_icu.errors import UserError, listing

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


SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
#: A column that no workbook need have: each row's sheet.
SHEET = "sheet"
#: A sheet's formats are slow to read, so it must show a percentage within these rows.
PERCENT_WITHIN_ROWS = 1000


class _Header(NamedTuple):
    row: int
    keys: set[str]


def read_spreadsheet(
    path: Path, required: Sequence[str], optional: Sequence[str], reading: ParseOptions
) -> InputTable:
    """The table with the most of the wanted names, from one sheet or from a sheet for each site."""
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise OSError(error) from None
    wanted = set(map(column_key, [*required, *optional]))
    headers = {name: _header(sheet, wanted) for name, sheet in sheets.items() if len(sheet)}
    if not headers:
        raise UserError(f"{path} has no rows.")
    best = max(headers, key=lambda name: len(headers[name].keys & wanted))
    sheets = {
        name: sheets[name]
        for name, header in headers.items()
        if name == best or _is_same_table(header, headers[best], wanted)
    }
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        _show_percentages(path, sheets)
    bodies = {name: _body(sheet, headers[name].row) for name, sheet in sheets.items()}
    bodies = {name: body for name, body in bodies.items() if len(body) or name == best}
    for name, body in bodies.items():
        if SHEET in wanted and SHEET not in map(column_key, body):
            body[SHEET] = name
    body = bodies[best] if len(bodies) == 1 else _stacked(path, bodies, required, optional)
    table = frame_table(body, str(path), required, optional, reading, first_row=0)
    return replace(table, rows=body.index.to_numpy() + 1, whole=body)


def _header(sheet: pd.DataFrame, wanted: set[str]) -> _Header:
    """The first row that holds the most of the wanted names."""
    rows = enumerate(sheet.head(HEADER_WITHIN_LINES).to_numpy())
    headers = (_Header(i, {column_key(str(cell)) for cell in row} - {""}) for i, row in rows)
    return max(headers, key=lambda header: len(header.keys & wanted))


def _is_same_table(other: _Header, best: _Header, wanted: set[str]) -> bool:
    """Whether a sheet holds more rows of the best one's table, and not notes or another table."""
    matches, best_matches = len(other.keys & wanted), len(best.keys & wanted)
    return matches >= min(3, best_matches) > 0 or (matches >= 2 and other.keys <= best.keys)


def _body(sheet: pd.DataFrame, header: int) -> pd.DataFrame:
    """The rows below the `header`, under its names."""
    body = sheet.iloc[header + 1 :]
    body = body.mask(body == "").apply(_as_durations)
    return body.set_axis([str(name).strip() for name in sheet.iloc[header]], axis=1)


def _stacked(
    path: Path, bodies: dict[str, pd.DataFrame], required: Sequence[str], optional: Sequence[str]
) -> pd.DataFrame:
    """The sheets as one table, if a column tells them apart. If none does, one may be a copy."""
    spelled: dict[str, str] = {}
    parts = []
    for name, body in bodies.items():
        find_columns(f"{path}, sheet {name},", list(body), required, optional)
        body = body.rename(columns=lambda column: spelled.setdefault(column_key(column), column))
        parts.append(body.loc[:, ~body.columns.duplicated()])
    for key in spelled.keys() & map(column_key, [*required, *optional]):
        values = [part[spelled[key]].dropna().unique() for part in parts if spelled[key] in part]
        constants = {of_sheet[0] for of_sheet in values if len(of_sheet) == 1}
        if len(constants) == len(parts):
            return pd.concat(parts)
    raise UserError(
        f"{path} has such a table in the sheets {listing(bodies)}. If each is one site's, name "
        f"{SHEET!r} as the column of sites, as in columns.site={SHEET}. Otherwise put all the "
        "rows in one sheet, and remove the others."
    )


def _show_percentages(path: Path, sheets: dict[str, pd.DataFrame]) -> None:
    """Turn each cell that stores 0.98 and shows 98% into that text, as a CSV would hold it."""
    from openpyxl import load_workbook

    with closing(load_workbook(path, read_only=True, data_only=True)) as book:
        for name, sheet in sheets.items():
            book[name].reset_dimensions()  # some programs write a wrong size
            if _percentages(book[name].iter_rows(max_row=PERCENT_WITHIN_ROWS)):
                cells = sheet.to_numpy(copy=True)
                for row, column, value in _percentages(book[name].iter_rows()):
                    cells[row - 1, column - 1] = f"{100 * value:.15g}%"
                sheet[:] = cells


def _percentages(rows: Collection[Any]) -> list[tuple[int, int, float]]:
    """The row, column and value of each percentage. A quoted or escaped sign is only printed."""
    return [
        (cell.row, cell.column, cell.value)
        for row in rows
        for cell in row
        if type(cell.value) in (int, float)
        and "%" in "".join(cell.number_format.replace("\\%", "").split('"')[::2])
    ]


def _as_durations(column: pd.Series) -> pd.Series:
    """The column as durations, if it holds only times of day and (from 24 h) dates in 1900."""
    cells = column.dropna()
    if cells.empty or not all(map(_is_duration, cells)):
        return column
    return pd.to_timedelta(column.map(_duration, na_action="ignore")).astype(object)


def _is_duration(cell: object) -> bool:
    return isinstance(cell, time | timedelta) or (isinstance(cell, datetime) and cell.year == 1900)


def _duration(cell: time | timedelta | datetime) -> timedelta:
    if isinstance(cell, datetime):  # Excel counts a 29 February 1900
        return cell - datetime(1899, 12, 31) + timedelta(days=cell.month > 2)
    return pd.Timedelta(cell.isoformat()) if isinstance(cell, time) else cell


_DAY, _MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
_SECOND = np.timedelta64(1000, "ms")
#: By how a display format begins: the origin of its numbers (None for a duration), and their unit.
TimeFormats = Mapping[str, tuple[str | None, np.timedelta64]]
_STATA: TimeFormats = {
    "%-?t[cC]": ("1960", np.timedelta64(1, "ms")),
    "%-?t?d": ("1960", _DAY),
    "%-?tw": ("1960", np.timedelta64(606_876_923, "ms")),  # 52 weeks to a year
    "%-?tm": ("1960", _MONTH),
    "%-?tq": ("1960", 3 * _MONTH),
    "%-?th": ("1960", 6 * _MONTH),
}
_SPSS: TimeFormats = {
    "[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR": ("1582-10-14", _SECOND),
    "[DM]?TIME": (None, _SECOND),
}
#: These must end with their width, since users name formats of their own, such as TIMEGRP.
_WIDTH = "[0-9.]*$"
_SAS: TimeFormats = {
    f"(?:DATETIME|DATEAMPM|MDYAMPM|NLDATM|DTDATE|(?:[BE]|IS)8601D[NTXZ]){_WIDTH}": (
        "1960",
        _SECOND,
    ),
    f"(?:TIME|TIMEAMPM|HHMM|HOUR|MMSS|TOD|(?:[BE]|IS)8601TM){_WIDTH}": (None, _SECOND),
    f"(?:DATE|MONYY|YYMON|NLDATE|(?:WEEK|WORD)DAT[EX]|(?:[BE]|IS)8601DA){_WIDTH}": ("1960", _DAY),
    f"(?:DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?{_WIDTH}": ("1960", _DAY),
}
#: The function of pyreadstat that opens each, and its formats of dates and times.
STATISTICAL = {
    ".dta": ("read_dta", _STATA),
    ".sav": ("read_sav", _SPSS),
    ".zsav": ("read_sav", _SPSS),
    ".sas7bdat": ("read_sas7bdat", _SAS),
    ".xpt": ("read_xport", _SAS),
}


def read_statistical(
    path: Path, required: Sequence[str], optional: Sequence[str], reading: ParseOptions
) -> InputTable:
    """The wanted columns, with dates for date formats, and the value labels of codes."""
    import pyreadstat

    reader, time_formats = STATISTICAL[path.suffix.lower()]
    encoding = None if reading.encoding == "utf-8" else reading.encoding  # None is the file's own
    try:
        # pyreadstat knows few formats of dates, and takes 26 hours for 2 o'clock.
        frame, metadata = getattr(pyreadstat, reader)(
            str(path), encoding=encoding, disable_datetime_conversion=True
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        if isinstance(error, UnicodeError) or "encoding" in str(error):
            raise UserError(wrong_encoding(path, reading)) from None
        raise OSError(error) from None
    for name, display_format in metadata.original_variable_types.items():
        for pattern, (origin, unit) in time_formats.items():
            if re.match(pattern, display_format or "") and frame[name].dtype.kind in "if":
                frame[name] = _as_times(frame[name].to_numpy(float), origin, unit)

    value_labels, categories = {}, set()
    for name, words in metadata.variable_value_labels.items():
        if frame[name].dropna().isin(words).all():
            categories.add(column_key(name))
        if pd.to_numeric(pd.Series(words.values()), errors="coerce").notna().any():
            # Stata's `encode` shows 0 and 1, and stores 1 and 2. Such codes must never be seen.
            frame[name] = frame[name].map(words).astype(object).fillna(frame[name])
        else:
            value_labels[column_key(name)] = {
                spellings([code]).pop(): words[code] for code in words
            }
    table = frame_table(frame, str(path), required, optional, reading, first_row=1)
    return replace(table, value_labels=value_labels, categories=frozenset(categories), whole=frame)


def _as_times(numbers: np.ndarray, origin: str | None, unit: np.timedelta64) -> np.ndarray:
    lengths = numbers * unit
    return lengths if origin is None else (np.datetime64(origin) + lengths).astype("datetime64[ms]")
