"""What the YAML files cannot say for themselves."""

from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig, OmegaConf

from ood_icu.cli.schema import build, literal, source


def register(command: str, description: str) -> None:
    resolvers: dict[str, Any] = {
        "command": lambda: command,
        "description": lambda: description,
        "folder": lambda given, dated: str(
            Path(str(dated if given is None else given)).expanduser()
        ),
        "environments": environments,
    }
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(f"ood_icu.{name}", resolver, replace=True)


def environments(*, _root_: DictConfig) -> str:
    """The data's environments as a sweep, quoted so that 007 or Hôpital Nord stays a name."""
    from ood_icu.protocol.environments import EnvironmentRule, assign_environments
    from ood_icu.results.store import Store

    store = Store(Path(_root_.store).expanduser())
    cohort = store.cohort(source(_root_.data), str(_root_.task)).cohort
    rule = build(EnvironmentRule, _root_.environment, "environment")
    names = assign_environments(cohort, rule, 0).names
    sweep = ",".join(QuotedString(literal(name), Quote.single).with_quotes() for name in names)
    return literal(literal(sweep))  # Hydra resolves it twice more before it reaches the jobs
