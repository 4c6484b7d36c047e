"""The structured config: every key, its type, and the commands that refuse it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigKeyError, MissingMandatoryValue, OmegaConfBaseException

from ood_icu.cli.commands import COMMANDS, EVERYWHERE, READING, check_key
from ood_icu.errors import UserError, did_you_mean, import_target

if TYPE_CHECKING:  # an error in a key is shown without waiting for pandas
    from ood_icu.data.cohort import Source

T = TypeVar("T")
_CONF = files("ood_icu.conf")
GROUPS = (
    *("data", "environment", "scenario", "sampling", "model", "algorithm", "experiment"),
    *("optimizer", "scheduler", "loss", "callbacks"),
)
NAMES = ("holdout", "split.test", "split.val", "reference")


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
    optimizer: Any
    scheduler: Any
    loss: Any
    callbacks: Any
    tune: Any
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
    bands: dict[str, Any]
    period: str | None
    summaries: Path | None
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
    trust: list[str]
    out: Path | None
    store: Path


def check(command: str, config: DictConfig, overrides: Sequence[str]) -> None:
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        key, value = override.key_or_group, override.value()
        if (
            key.partition(".")[0] not in (*Config.__annotations__, *GROUPS, *EVERYWHERE)
            and "/" not in key
        ):
            raise UserError(unknown_key(key))
        check_key(command, key)
        if key in READING and "data" in COMMANDS[command].keys:
            _check_reading(command, key, config)
        if key in GROUPS and isinstance(value, list):  # Hydra would quietly take the last
            raise UserError(f"{key} takes one choice. For several, use -m {key}=a,b or a study.")
        names = value if isinstance(value, list) else [value]
        if key in NAMES and any(isinstance(name, float) for name in names):  # 1.10 became 1.1
            raise UserError(f"""{key} holds a decimal number. Quote it twice, as in "'1.10'".""")
    build(Config, config)


def unknown_key(key: str, kind: Any = None) -> str:
    """A message that suggests the likeliest key of the default config, or of the class `kind`."""
    config: Any = OmegaConf.to_container(
        OmegaConf.create(_CONF.joinpath("config.yaml").read_text("utf-8"))
    )
    known = [*GROUPS, *_dotted({k: v for k, v in config.items() if k not in ("hydra", "defaults")})]
    group, _, last = key.rpartition(".")
    siblings = [f.name for f in fields(kind)] if kind else []
    same = [name for name in known if name.rpartition(".")[2] == last]
    hint = did_you_mean(last, siblings).replace("mean ", f"mean {group}." if group else "mean ")
    hint = hint or (f" Did you mean {same[0]}?" if same else did_you_mean(key, known))
    return f"Unknown key {key}.{hint or ' See --help for the keys.'}"


def _dotted(config: dict[str, Any]) -> list[str]:
    below = [f"{k}.{key}" for k, v in config.items() if isinstance(v, dict) for key in _dotted(v)]
    return [*config, *below]


def _check_reading(command: str, key: str, config: DictConfig) -> None:
    """Keys about how a table is written have no effect on a source of fixed layout."""
    if key not in config.data and (command, key) != ("predict", "accept"):
        raise UserError(f"{key} is about your own tables, which this data is not. Use data=table.")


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
            raise UserError(unknown_key(name, kind)) from None
        if isinstance(error, MissingMandatoryValue):
            raise UserError(f"{name} is not set. Give it as {name}=VALUE.") from None
        raise UserError(f"Bad value for {name}: {str(error).splitlines()[0]}.") from None


def source(node: Any) -> "Source":
    kind = import_target(node["_target_"], "data._target_")
    if not (isinstance(kind, type) and is_dataclass(kind) and hasattr(kind, "files")):
        raise UserError(f"data._target_ is {node['_target_']}, which is not a source's dataclass.")
    return cast("Source", build(kind, node, "data"))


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
