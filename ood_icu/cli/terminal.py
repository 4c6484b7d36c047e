"""A calm terminal: progress and errors on standard error, results on standard output."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.status import Status
from rich.table import Table

from ood_icu.runtime.console import CONSOLE

if TYPE_CHECKING:  # an error in a key is shown without waiting for pandas
    import pandas as pd

    from ood_icu.drawing import exhibits
    from ood_icu.results.result import Result

#: Tables in a log file or a pipe are not squeezed into 80 columns.
PIPE_WIDTH = 130


def console(stderr: bool = False) -> Console:
    # Users' names are never markup.
    screen = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not screen.is_terminal:
        screen.width = PIPE_WIDTH
    return screen


def say(text: str) -> None:
    console().print(text, soft_wrap=True)


def warn(message: str) -> None:
    console(stderr=True).print(message, style="yellow", soft_wrap=True)


def error(message: str) -> None:
    console(stderr=True).print(f"Error: {_printable(message)}", style="red", soft_wrap=True)


def show_results(result: Result) -> None:
    from ood_icu.cli.epilogue import epilogue

    screen = console()
    for part in epilogue(result):
        screen.print(part, end="\n\n" if isinstance(part, str) else "\n")


def finish(result: Result) -> None:
    show_results(result)
    say(str(result.path))


def show_table(title: str, rows: pd.DataFrame) -> None:
    _print_table(title, map(str, rows), rows.round(3).itertuples(index=False))


def show_exhibit(exhibit: exhibits.Table) -> None:
    """Print one of a report's tables. Where it is too wide, a cell's spread wraps."""
    rows = ([f"{cell.text} {cell.spread}".strip() for cell in row] for row in exhibit.rows)
    _print_table(exhibit.title, (column.label for column in exhibit.shown), rows)
    console().print(exhibit.caption)


def _print_table(title: str, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD)
    table.min_width = len(title)
    for name in header:
        table.add_column(_printable(name), overflow="fold")
    for row in rows:
        table.add_row(*(_printable(str(cell)) for cell in row))
    console().print(table)


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f]", "?", text)


def working(title: str) -> Status:
    """A spinner, for a block whose length is unknown."""
    return CONSOLE.status(title)
