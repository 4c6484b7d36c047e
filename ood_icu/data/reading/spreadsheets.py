"""Excel and OpenDocument workbooks, read as their cells show."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ood_icu.config import ParseOptions
from ood_icu.data.reading.delimited import HEADER_WITHIN_LINES
from ood_icu.data.reading.formats import frame_table
from ood_icu.data.reading.input_table import InputTable
from ood_icu.data.reading.names import column_key, find_columns
from ood_icu.errors import UserError, listing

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
