"""A multirun: what its jobs are, what they return, and how it ends.

Hydra loads this module before every command, so slow imports wait until they are needed.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from ood_icu.cli import terminal
from ood_icu.errors import UserError

#: The folder of the multirun that this process has started, with the config of its logger.
STARTED: dict[Path, Any] = {}
#: What a search is told of a trial whose model failed: the worst AUROC that there is.
FAILED_TRIAL = 0.0


class NoteFolder(Callback):
    """Notes a sweep's start, since Hydra reports its end only if every job succeeds."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        STARTED[Path(config.hydra.sweep.dir).absolute()] = OmegaConf.to_object(config.logger)


def is_job() -> bool:
    """Whether this is one job of a multirun."""
    return HydraConfig.get().mode is RunMode.MULTIRUN


def is_trial() -> bool:
    """Whether this is a job of a sweeper that searches, such as Optuna's."""
    return is_job() and "BasicSweeper" not in HydraConfig.get().sweeper._target_


def holds_out_each_in_turn() -> bool:
    """Whether this is a job of `+sweep=loho`, whose other jobs will follow in this process."""
    hydra = HydraConfig.get()
    is_in_turn = is_job() and "BasicLauncher" in hydra.launcher._target_
    return is_in_turn and hydra.runtime.choices.get("sweep") == "loho"


def group_of(folder: Path) -> str:
    """The W&B group of a sweep's runs."""
    from ood_icu.store.identity import digest

    return f"sweep-{digest(str(folder.absolute()))[:8]}"


def check_direction(sweeper: DictConfig) -> None:
    """Refuse a sweeper that minimises, as Optuna does by default: it picks the worst model."""
    if str(sweeper.get("direction")).endswith("minimize"):
        raise UserError(
            "A job returns its validation AUROC, which this sweeper would minimise. Use "
            "+sweep=optuna, or add hydra.sweeper.direction=maximize."
        )


def validation_auroc(folder: Path) -> float | None:
    """The mean validation AUROC of a job's models. None if it trained none."""
    from ood_icu.workflows.sweep import trained_job, validation_of

    job = trained_job(folder)
    return None if job is None else validation_of(job)["val_auroc"]


def finish_started() -> None:
    for folder, logger in STARTED.items():
        finish(folder, folder, logger)


def finish(folder: Path, out: Path, logger: Any = None) -> bool:
    """Write, print and log the tables of the sweep in `folder`. False if no job trained a model."""
    from ood_icu.workflows.sweep import Sweep

    sweep = Sweep.open(folder)
    if not sweep.jobs:
        return False
    table = sweep.write(out)
    if table:
        terminal.show_exhibit(table)
    else:
        terminal.show_table(*sweep.jobs_table())
    if sweep.results is not None and logger and "_target_" not in logger:
        from ood_icu.reporting.tracking.session import WandbSettings
        from ood_icu.reporting.tracking.tracker import WandbTracker

        settings = WandbSettings.of(logger)
        settings = replace(settings, group=settings.group or group_of(folder))
        first_job = replace(next(iter(sweep.jobs.values())), path=folder)
        WandbTracker(settings, terminal.warn).log_sweep(first_job, sweep.results)
    if sweep.simulated:
        terminal.say("The data is simulated.")
    terminal.say(str(out))
    return True
