"""A calm terminal: progress and errors on standard error, results on standard output."""

import re
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.status import Status

from ood_icu.cli.summaries import summarise
from ood_icu.data.progress import CONSOLE
from ood_icu.results.folder import RunFolder
from ood_icu.results.observer import Observer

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


def error(message: str) -> None:
    printable = re.sub(r"[\x00-\x09\x0b-\x1f\x7f]", "?", message)
    console(stderr=True).print(f"Error: {printable}", style="red", soft_wrap=True)


def show_results(out: Path) -> None:
    screen = console()
    for part in summarise(RunFolder(out)):
        screen.print(part, end="\n\n" if isinstance(part, str) else "\n")


def finish(out: Path) -> None:
    show_results(out)
    say(str(out))


class ProgressBars(Observer):
    """A bar for each stage. Early stopping makes the time left an estimate."""

    def start(self, folder: RunFolder) -> None:
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TextColumn("{task.fields[models]}"),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=console(stderr=True),
            refresh_per_second=4,
        )
        self.stages: dict[str, TaskID] = {}
        self.bars.start()

    def progress(self, title: str, share: float, done: int, models: int) -> None:
        if title not in self.stages:
            self.stages[title] = self.bars.add_task(title, total=1, models="")
        self.bars.update(self.stages[title], completed=share, models=f"{done}/{models} models")

    def end(self, folder: RunFolder) -> None:
        self.bars.stop()


def working(title: str) -> Status:
    """A spinner, for a block whose length is unknown."""
    return CONSOLE.status(title)
