"""The terminal's streams, and progress while a source downloads or reads."""

import sys
from io import TextIOWrapper

from rich.console import Console
from rich.progress import Progress

#: Displays nest only when they share a console, so a spinner around a read should use this one.
CONSOLE = Console(stderr=True, markup=False, highlight=False, emoji=False)


def progress_bars() -> Progress:
    return Progress(console=CONSOLE, transient=True, disable=not CONSOLE.is_terminal)


def escape_unprintable() -> None:
    """Have standard output escape a letter that its encoding lacks, as standard error does."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
