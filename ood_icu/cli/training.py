"""The typed settings of the commands that train, from their config."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from ood_icu.analysis.settings import Intervals, Privacy, RankingRule, Tolerance
from ood_icu.cli import terminal
from ood_icu.cli.logger import loggers
from ood_icu.cli.progress import ProgressBars
from ood_icu.cli.schema import Config, build, source
from ood_icu.errors import Incomplete, UserError
from ood_icu.models.spec import ModelSpec
from ood_icu.protocol.environments import EnvironmentRule
from ood_icu.protocol.scenarios import Sampling, Scenario
from ood_icu.protocol.splits import SplitChoice
from ood_icu.results.observer import Observer
from ood_icu.results.result import Result
from ood_icu.training.objectives.algorithm import Algorithm
from ood_icu.training.settings import Optimisation, TrainerSettings
from ood_icu.workflows.grid import Grid
from ood_icu.workflows.settings import Settings


@dataclass
class _Study:
    scenarios: list[Scenario]
    samplings: list[Sampling]
    models: list[str]
    algorithms: list[str]
    seeds: list[int]
    local_curve: bool | None
    paper_splits: bool
    rivals: list[str]
    transfer: bool


def settings(config: DictConfig) -> Settings:
    top: Any = build(Config, config)
    parts = (config.optimizer, config.scheduler, config.loss, config.callbacks)
    return Settings(
        data=source(config.data),
        task=top.task,
        environment=build(EnvironmentRule, config.environment, "environment"),
        holdout=top.holdout,
        split=build(SplitChoice, config.split, "split"),
        scenario=top.scenario,
        sampling=top.sampling,
        model=_model(config, _chosen("model")),
        algorithm=_algorithm(config, _chosen("algorithm")),
        seed=top.seed,
        selection=top.selection,
        ranking=build(RankingRule, config.ranking, "ranking"),
        intervals=build(Intervals, config.intervals, "intervals"),
        trainer=trainer(config),
        store=top.store.expanduser(),
        tolerance=build(Tolerance, config.tolerance, "tolerance"),
        privacy=build(Privacy, config.privacy, "privacy"),
        threshold=top.threshold,
        optimisation=Optimisation(*map(_plain, parts)),
        tune=_plain(config.tune),
        outcome=top.outcome,
    )


def trainer(config: DictConfig) -> TrainerSettings:
    """Jobs of a multirun take the GPUs in turn, unless `trainer.gpu` names one."""
    keys = _plain(config.trainer)
    if keys["gpu"] is None:
        keys["gpu"] = OmegaConf.select(cast(DictConfig, HydraConfig.get()), "job.num", default=0)
    return TrainerSettings.from_config(keys)


def grid(config: DictConfig) -> Grid:
    study = build(_Study, config.study, "study")
    models = [_model(config, name) for name in study.models]
    algorithms = [_algorithm(config, name) for name in study.algorithms]
    return Grid(
        study.scenarios,
        study.samplings,
        models,
        algorithms,
        study.seeds,
        study.local_curve,
        study.paper_splits,
        [_model(config, name) for name in study.rivals],
        study.transfer,
    )


def watch(config: DictConfig, out: Path, command: Callable[[list[Observer]], Result]) -> None:
    """Run a command with progress bars and the logger, and then show its results."""
    try:
        terminal.finish(command([ProgressBars(), *loggers(config)]))
    except Incomplete:
        terminal.show_results(Result.open(out))
        raise


def _plain(node: Any) -> Any:
    if not isinstance(node, DictConfig):
        raise UserError(f"{node} is not a group of keys. See --help for how to set each group.")
    return OmegaConf.to_container(node, resolve=True)


def _chosen(group: str) -> str:
    return HydraConfig.get().runtime.choices[group]


def _choice(config: DictConfig, group: str, name: str) -> dict[str, Any]:
    """A group's YAML by name. The command line's own choice comes with its overrides."""
    return _plain(
        config[group] if name == _chosen(group) else hydra.compose(f"{group}/{name}")[group]
    )


def _model(config: DictConfig, name: str) -> ModelSpec:
    return ModelSpec.from_config(name, _choice(config, "model", name))


def _algorithm(config: DictConfig, name: str) -> Algorithm:
    return Algorithm.from_config(name, _choice(config, "algorithm", name))
