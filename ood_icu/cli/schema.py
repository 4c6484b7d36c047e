"""The structured config: every key, its type, and the commands that refuse it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException

from ood_icu.data.cohort import Source
from ood_icu.errors import UserError

T = TypeVar("T")
GROUPS = ("data", "environment", "scenario", "sampling", "model", "algorithm")
NAMES = ("holdout", "split.test", "split.val", "reference")
#: Keys that a command would otherwise ignore, leaving the user with something they did not ask for.
REFUSED = {
    "study": {
        key: f"A study compares several: list them, as in study.{key}s=[{example}]."
        for key, example in {
            "scenario": "erm,ermid",
            "sampling": "resampled",
            "algorithm": "erm,irm",
        }.items()
    }
    | {"shard": "Run the shards with loho; study then finds their models in the store."},
    "loho": {"scenario": "Its folds are all ERM. Use train or study.", "study": "Use study."}
    | dict.fromkeys(
        ("holdout", "split.test", "split.val", "split.file"),
        "It holds out every environment in turn. Use train for one.",
    ),
    "train": {"study": "Use study, or a multirun with -m.", "shard": "Use loho."},
}


@dataclass
class Config:
    """The top level. Each node that is `Any` here is checked by `build`, as its own dataclass."""

    data: Any
    task: str
    environment: Any
    scenario: str
    sampling: str
    model: Any
    algorithm: Any
    logger: Any
    paper: bool
    holdout: str | None
    split: Any
    selection: str
    ranking: Any
    intervals: Any
    tolerance: Any
    privacy: Any
    study: Any
    shard: Any
    trainer: Any
    seed: int
    predictions: Path | None
    columns: Any
    by: Any
    site_table: Path | None
    scale: str | None
    encoding: str | None
    missing: Any
    event: Any
    non_event: Any
    time_format: str | None
    accept: Any
    outcome: str | None
    reference: list[str]
    threshold: float | None
    run: Path | None
    unmeasured: list[str]
    out: Path | None
    store: Path


def check(command: str, config: DictConfig, overrides: Sequence[str]) -> None:
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        key, value = override.key_or_group, override.value()
        for refused, cure in REFUSED.get(command, {}).items():
            if refused in (key, key.partition(".")[0]):
                raise UserError(f"{command} does not take {key}. {cure}")
        if key in GROUPS and isinstance(value, list):  # Hydra would quietly take the last
            raise UserError(f"{key} takes one choice. For several, use -m {key}=a,b or a study.")
        names = value if isinstance(value, list) else [value]
        if key in NAMES and any(isinstance(name, float) for name in names):  # 1.10 became 1.1
            raise UserError(f"""{key} holds a decimal number. Quote it twice, as in "'1.10'".""")
    build(Config, config)


def build(kind: type[T], node: Any, key: str = "") -> T:
    """The dataclass `kind` from a node of the config, which must fit its fields and their types."""
    values: Any = (
        dict(node) if isinstance(node, dict) else OmegaConf.to_container(node, resolve=True)
    )
    values.pop("_target_", None)
    try:
        return cast(T, OmegaConf.to_object(OmegaConf.merge(kind, literal(values))))
    except OmegaConfBaseException as error:
        name = ".".join(filter(None, (key, error.full_key)))
        if isinstance(error, ConfigKeyError):
            raise UserError(f"Unknown key {name}. See --help for the keys.") from None
        if isinstance(error, MissingMandatoryValue):
            raise UserError(f"{name} is not set. Give it as {name}=VALUE.") from None
        raise UserError(f"Bad value for {name}: {str(error).splitlines()[0]}.") from None


def source(node: Any) -> Source:
    kind = resolve_name(node["_target_"])
    if not (isinstance(kind, type) and is_dataclass(kind)):
        raise UserError(f"data._target_ is {node['_target_']}, which is not a source's dataclass.")
    return cast(Source, build(kind, node, "data"))


def required(value: T | None, key: str, meaning: str) -> T:
    if value is None:
        raise UserError(f"Name {meaning}, as in {key}.")
    return value


def literal(value: Any) -> Any:
    """Resolved values, escaped so that a name holding ${...} is not resolved again."""
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
