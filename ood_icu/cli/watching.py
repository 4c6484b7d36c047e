"""What the commands that train share: their settings, progress bars and the logger."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from ood_icu.cli import sweeps, terminal
from ood_icu.cli.arguments import keywords
from ood_icu.config.keys import Choice
from ood_icu.errors import Incomplete
from ood_icu.reporting.tracking.session import WandbSettings
from ood_icu.results.result import Result
from ood_icu.store.contents import RunContents
from ood_icu.training.observer import Observer
from ood_icu.workflows.settings import Settings


def settings_of(command: str, config: DictConfig) -> Settings:
    keys = keywords(command, config)
    for group in keys.keys() & {"model", "algorithm"}:
        keys[group] = choice(config, group, _chosen(config, group))
    return Settings.among(keys | {"store": config.store})


def choice(config: DictConfig, group: str, name: str) -> Choice:
    """The config of one choice of a group, which may be a file of the user's own.

    The choice that the command line made comes with its overrides.
    """
    is_chosen = name == _chosen(config, group)
    # A saved config's search path holds only while that file is the one that is composed.
    searched = f"hydra.searchpath={json.dumps(list(HydraConfig.get().searchpath))}"
    node = (config if is_chosen else hydra.compose(None, [searched, f"+{group}={name}"]))[group]
    named = Choice(cast(dict, OmegaConf.to_container(node, resolve=True)))
    named.pop("name", None)
    named.name = name
    return named


def _chosen(config: DictConfig, group: str) -> Any:
    """The name of the group's choice. A saved config holds it as a key, or lacks the group."""
    if group not in config:
        return None
    return config[group].get("name") or HydraConfig.get().runtime.choices[group]


def watch(config: DictConfig, out: Path, command: Callable[[list[Observer]], Result]) -> None:
    """Run a command with progress bars and the logger, and then show its results."""
    try:
        terminal.finish(command([ProgressBars(), *loggers(config)]))
    except Incomplete:
        terminal.show_results(Result.open(out))
        raise


class ProgressBars(Observer):
    """A bar for each stage. Early stopping makes the time left an estimate."""

    def start(self, result: RunContents) -> None:
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TextColumn("{task.fields[models]}"),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=terminal.console(stderr=True),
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

    def end(self, result: RunContents) -> None:
        self.bars.stop()


def loggers(config: DictConfig) -> list[Observer]:
    if not config.logger:
        return []
    if "_target_" in config.logger:
        from ood_icu.reporting.tracking.lightning import LightningTracker

        return [LightningTracker(cast(dict, OmegaConf.to_container(config.logger, resolve=True)))]
    from ood_icu.reporting.tracking.tracker import WandbTracker

    settings = WandbSettings.of(dict(config.logger))
    if sweeps.is_job() and not settings.group:
        sweep_folder = Path(HydraConfig.get().runtime.output_dir).parent
        settings = replace(settings, group=sweeps.group_of(sweep_folder))
    return [WandbTracker(settings, terminal.warn)]
