"""The keys that a command was given: checking them, handing them on, and saving them."""

from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any, cast

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from ood_icu.commands import COMMANDS, VARIANTS, Everywhere, check_keys, tree
from ood_icu.config import SourceDefaults, TableOptions, TrainerSettings
from ood_icu.config.keys import as_list, unknown_key
from ood_icu.config.reading import HorizonOptions
from ood_icu.errors import UserError

#: Keys whose values are names, of which 1.10 must not become 1.1.
NAMES = ("holdout", "split.test", "split.val", "reference")
#: These keys say where results go and who hears of them, so each run chooses its own.
NOT_SAVED = ("out", "store", "logger")


def overrides() -> list[tuple[str, Any]]:
    """The keys on the command line, less Hydra's own, with their values."""
    return parse_overrides(HydraConfig.get().overrides.task)


def parse_overrides(words: Iterable[str]) -> list[tuple[str, Any]]:
    parsed = OverridesParser.create().parse_overrides(list(words))
    pairs = [(each.key_or_group.replace("/", "."), each.value()) for each in parsed]
    return [(name, value) for name, value in pairs if name.partition(".")[0] != "hydra"]


def is_given(group: str, config: DictConfig) -> bool:
    """Whether the user chose this group, on the command line or in a saved config."""
    is_saved = group in config and group not in HydraConfig.get().runtime.choices
    return is_saved or group in top_level(name for name, _ in overrides())


def check_overrides(command: str, config: DictConfig) -> None:
    """Refuse a key that the command would ignore, or a value that Hydra has misread."""
    pairs = overrides()
    check_keys(command, pairs, Everywhere)
    if command == "audit" and config.summaries:
        check_keys("audit summaries=DIR", pairs, Everywhere)
    table_keys = {*TableOptions.entries(), *HorizonOptions.entries()}
    if command != "predict":  # predict checks any source's values against the model's
        table_keys.add("accept")
    reads_cohort = "data" in COMMANDS[command].entries()
    for name, value in pairs:
        if reads_cohort and name in table_keys and name not in config.data:
            raise UserError(
                f"{name} is about your own tables, which this data is not. Use data=table."
            )
        if isinstance(value, list) and (resources.files("ood_icu.conf") / name).is_dir():
            # Hydra would quietly take the last.
            raise UserError(f"{name} takes one choice. For several, use -m {name}=a,b or a study.")
        if name in NAMES and any(isinstance(each, float) for each in as_list(value)):
            raise UserError(f"""{name} holds a decimal number. Quote it twice, as in "'1.10'".""")


def keywords(command: str, config: DictConfig) -> dict[str, Any]:
    """The command's part of the config, as the plain values that Python's callers give."""
    values: Any = OmegaConf.to_container(config, resolve=True)
    for name in values.keys() - top_level(tree()):  # from a file of the user's own
        raise unknown_key(name, tree())
    # No workflow is handed these, so they are checked here.
    trainer = TrainerSettings.of(values["trainer"])
    Everywhere.among(values | {"trainer": trainer})
    SourceDefaults.among(values)
    if trainer.gpu is None:  # the jobs of a multirun take the GPUs in turn
        values["trainer"]["gpu"] = OmegaConf.select(cast(DictConfig, HydraConfig.get()), "job.num")
    return {name: values.get(name) for name in top_level((COMMANDS | VARIANTS)[command].entries())}


def top_level(names: Iterable[str]) -> list[str]:
    """The distinct first parts of these dotted keys."""
    return [*dict.fromkeys(name.partition(".")[0] for name in names)]


def required(keys: dict[str, Any], name: str, meaning: str, example: str = "DIR") -> Path:
    """Take the path `name` out of `keys`, or refuse to go on without it."""
    value = keys.pop(name)
    if value is None:
        raise UserError(f"Name {meaning}, as in {name}={example}.")
    return Path(str(value)).expanduser()


def save_config(command: str, config: DictConfig, folder: Path) -> None:
    """Replace a run's config.yaml with one that Hydra can compose, so that it runs again."""
    from ood_icu.store import files

    if command == "report" or not (folder / "run.json").exists():
        return
    keys = top_level(COMMANDS[command].entries(Everywhere))
    if command == "predict" and not is_given("data", config):
        keys.remove("data")
    runtime = HydraConfig.get().runtime
    values: Any = OmegaConf.to_container(config)
    saved = {key: values[key] for key in keys if key in values and key not in NOT_SAVED}
    for group in saved.keys() & {"model", "algorithm"}:
        saved[group] = {"name": runtime.choices.get(group), **saved[group]}
    # The choices that are named in lists, as rivals are, may be in the user's own folders.
    sources = [each for each in runtime.config_sources if each.schema == "file"]
    paths = [f"file://{each.path}" for each in sources if each.provider != "main"]
    head = {
        "defaults": ["base", {"logger": "wandb"}, "_self_"],
        "hydra": {"searchpath": ["pkg://ood_icu.conf", *paths]},
    }
    text = yaml.safe_dump(head | saved, sort_keys=False, allow_unicode=True)
    usage = f"# ood-icu {command} --config-path THIS_FOLDER --config-name config\n"
    files.write_text(folder / "config.yaml", usage + text)


def saved_config_folder(config_path: str) -> str:
    """The absolute folder of `--config-path`. Hydra would look for a relative one in ood_icu."""
    folder = Path(config_path).expanduser().absolute()
    is_output = (folder / "run.json").exists()
    if is_output and "defaults:" not in (folder / "config.yaml").read_text("utf-8"):
        raise UserError(
            f"{folder} was written from Python, or by ood_icu 0.2 or earlier, so its config.yaml "
            "only lists its settings. Give those to the command as key=value."
        )
    return str(folder)
