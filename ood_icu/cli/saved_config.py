"""A folder's config.yaml, from which its command runs again."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from ood_icu.errors import UserError

#: They say where results go and who hears of them, so each run chooses its own.
NOT_SAVED = "out", "store", "logger"


def save(command: str, config: DictConfig, keys: Collection[str], folder: Path) -> None:
    """Replace the folder's config.yaml with one that Hydra can compose, of the top-level `keys`."""
    from ood_icu.store import files

    hydra = HydraConfig.get()
    whole: Any = OmegaConf.to_container(config)
    saved = {key: whole[key] for key in keys if key in whole and key not in NOT_SAVED}
    for group in saved.keys() & {"model", "algorithm"}:
        saved[group] = {"name": hydra.runtime.choices.get(group), **saved[group]}
    # The choices that are named in lists, as rivals are, may be in the user's own folders.
    sources = [each for each in hydra.runtime.config_sources if each.schema == "file"]
    paths = [f"file://{each.path}" for each in sources if each.provider != "main"]
    head = {
        "defaults": ["base", {"logger": "wandb"}, "_self_"],
        "hydra": {"searchpath": ["pkg://ood_icu.conf", *paths]},
    }
    text = yaml.safe_dump(head | saved, sort_keys=False, allow_unicode=True)
    usage = f"# ood-icu {command} --config-path THIS_FOLDER --config-name config\n"
    files.write_text(folder / "config.yaml", usage + text)


def located(config_path: str) -> str:
    """The folder as Hydra needs it, which would take a relative path from its own module."""
    folder = Path(config_path).expanduser().absolute()
    is_output = (folder / "run.json").exists()
    if is_output and "defaults:" not in (folder / "config.yaml").read_text("utf-8"):
        raise UserError(
            f"{folder} was written from Python, or by ood_icu 0.2 or earlier, so its config.yaml "
            "only lists its settings. Give those to the command as key=value."
        )
    return str(folder)
