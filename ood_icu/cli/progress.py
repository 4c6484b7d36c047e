"""Progress bars for the commands that train."""

from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from ood_icu.cli.terminal import console
from ood_icu.results.observer import Observer
from ood_icu.results.result import Result


class ProgressBars(Observer):
    """A bar for each stage. Early stopping makes the time left an estimate."""

    def start(self, result: Result) -> None:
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

    def note(self, message: str) -> None:
        self.bars.console.print(message, soft_wrap=True)

    def progress(self, title: str, share: float, done: int, models: int) -> None:
        if title not in self.stages:
            self.stages[title] = self.bars.add_task(title, total=1, models="")
        self.bars.update(self.stages[title], completed=share, models=f"{done}/{models} models")

    def end(self, result: Result) -> None:
        self.bars.stop()
