"""The table that ends a multirun: its jobs, best first by their figure on validation stays."""

from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

#: The folder of the multirun that this process has started.
STARTED: list[Path] = []


class NoteFolder(Callback):
    """Notes a sweep's start, since Hydra reports its end only if every job succeeds."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        STARTED[:] = [Path(config.hydra.sweep.dir).absolute()]


def show_jobs(folder: Path) -> None:
    """Print the table and write it as `jobs.csv`, if the jobs trained any model."""
    from ood_icu.cli import terminal
    from ood_icu.results import files
    from ood_icu.workflows.sweep import jobs_table

    if (jobs := jobs_table(folder)) is not None:
        files.write_csv(folder / "jobs.csv", jobs)
        terminal.show_table("Jobs, best first on their validation stays", jobs)
        terminal.say(str(folder))
