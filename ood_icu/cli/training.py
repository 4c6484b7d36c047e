"""The typed settings of the commands that train, from their config."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from ood_icu.analysis.settings import Intervals, RankingRule, Selection
from ood_icu.cli import terminal
from ood_icu.cli.logger import loggers
from ood_icu.cli.schema import Config, T, build, source
from ood_icu.errors import Incomplete, UserError, listing
from ood_icu.models.spec import ModelSpec
from ood_icu.protocol.environments import EnvironmentRule
from ood_icu.protocol.scenarios import Sampling, Scenario
from ood_icu.protocol.splits import SplitChoice
from ood_icu.results.observer import Observer
from ood_icu.training.job import TrainerSettings
from ood_icu.training.objectives.algorithm import Algorithm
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


@dataclass
class _Model:
    batch_size: int = 8
    learning_rate: float = 0.001


@dataclass
class _Algorithm:
    strengths: list[float]
    environments: int


def settings(config: DictConfig) -> Settings:
    top = build(Config, config)
    if top.selection not in list(Selection):
        raise UserError(f"selection is {top.selection}. Choose from: {listing(Selection)}.")
    return Settings(
        data=source(config.data),
        task=top.task,
        environment=build(EnvironmentRule, config.environment, "environment"),
        holdout=top.holdout,
        split=build(SplitChoice, config.split, "split"),
        scenario=Scenario(top.scenario),
        sampling=Sampling(top.sampling),
        model=_model(config, _chosen("model")),
        algorithm=_algorithm(config, _chosen("algorithm")),
        seed=top.seed,
        selection=Selection(top.selection),
        ranking=build(RankingRule, config.ranking, "ranking"),
        intervals=build(Intervals, config.intervals, "intervals"),
        trainer=build(TrainerSettings, config.trainer, "trainer"),
        store=top.store.expanduser(),
    )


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
    )


@contextmanager
def watching(config: DictConfig, out: Path) -> Iterator[list[Observer]]:
    """Progress bars and the logger while a block runs, and its results once it has."""
    observers: list[Observer] = [terminal.ProgressBars(), *loggers(config)]
    try:
        yield observers
    except Incomplete:
        terminal.show_results(out)
        raise
    terminal.finish(out)


def _chosen(group: str) -> str:
    return HydraConfig.get().runtime.choices[group]


def _choice(
    config: DictConfig, group: str, name: str, keys: type[T]
) -> tuple[str, T, dict[str, Any]]:
    """A group's YAML by name: its class, the `keys` that ood_icu reads, and the class's options.

    The command line's own choice comes with its overrides.
    """
    node = config[group] if name == _chosen(group) else hydra.compose(f"{group}/{name}")[group]
    options: Any = OmegaConf.to_container(node, resolve=True)
    if "_target_" not in options:
        raise UserError(f"{group}/{name}.yaml must name its class with _target_.")
    own = {key: options.pop(key) for key in keys.__annotations__ if key in options}
    return options.pop("_target_"), build(keys, own, group), options


def _model(config: DictConfig, name: str) -> ModelSpec:
    target, own, options = _choice(config, "model", name, _Model)
    return ModelSpec(name, target, options, own.batch_size, own.learning_rate)


def _algorithm(config: DictConfig, name: str) -> Algorithm:
    target, own, options = _choice(config, "algorithm", name, _Algorithm)
    return Algorithm(name, target, options, tuple(own.strengths), own.environments)
