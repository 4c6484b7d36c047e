"""Progress while a source downloads or reads, shown only on a terminal."""

from rich.console import Console
from rich.progress import Progress

#: Displays nest only when they share a console, so a spinner around a read should use this one.
CONSOLE = Console(stderr=True, markup=False, highlight=False, emoji=False)


def progress_bars() -> Progress:
    return Progress(console=CONSOLE, transient=True, disable=not CONSOLE.is_terminal)
