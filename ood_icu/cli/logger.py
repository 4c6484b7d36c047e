"""The `logger` group's observers."""

from dataclasses import replace
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from ood_icu.cli import terminal
from ood_icu.cli.schema import build
from ood_icu.reporting.tracking.session import WandbSettings
from ood_icu.results.identity import digest
from ood_icu.results.observer import Observer


def loggers(config: DictConfig) -> list[Observer]:
    if not config.logger:
        return []
    from ood_icu.reporting.tracking.tracker import WandbTracker

    settings = build(WandbSettings, config.logger, "logger")
    settings = replace(settings, group=settings.group or _sweep_group(config))
    return [WandbTracker(settings, _warn)]


def _sweep_group(config: DictConfig) -> str | None:
    """A sweep of single models or of shards is one study. Jobs that rank are a study each."""
    hydra = HydraConfig.get()
    is_part = hydra.job.name == "train" or config.shard.index is not None
    if hydra.mode is not RunMode.MULTIRUN or not is_part:
        return None
    return f"sweep-{digest(str(Path(hydra.runtime.output_dir).parent))[:8]}"


def _warn(message: str) -> None:
    terminal.console(stderr=True).print(message, style="yellow", soft_wrap=True)
