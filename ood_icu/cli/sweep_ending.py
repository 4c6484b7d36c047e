"""How a multirun ends: its tables are written, printed and logged."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ood_icu.cli import sweeps, terminal
from ood_icu.reporting.tracking.session import WandbSettings
from ood_icu.workflows.sweep import Sweep


def finish_sweep(folder: Path, out: Path, logger: Any = None) -> bool:
    """Write and print the tables of the sweep in `folder`. False if no job has trained a model."""
    sweep = Sweep.open(folder)
    if not sweep.jobs:
        return False
    if table := sweep.write(out):
        terminal.show_exhibit(table)
        _log_results(sweep, logger)
    else:
        terminal.show_table(*sweep.jobs_table())
    if sweep.simulated:
        terminal.say("The data is simulated.")
    terminal.say(str(out))
    return True


def _log_results(sweep: Sweep, logger: Any) -> None:
    """Add the sweep's results to its W&B group, if `logger` is the config of that."""
    if not logger or "_target_" in logger or sweep.results is None:
        return
    from ood_icu.reporting.tracking.tracker import WandbTracker

    settings = WandbSettings.of(logger)
    settings = replace(settings, group=settings.group or sweeps.group_of(sweep.folder))
    first_job = next(iter(sweep.jobs.values()))
    tracker = WandbTracker(settings, terminal.warn)
    tracker.log_sweep(replace(first_job, path=sweep.folder), sweep.results)
