"""Writing W&B runs, so that W&B says nothing and records nothing about the machine or its user."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from ood_icu.config.keys import Keys, key
from ood_icu.errors import UserError
from ood_icu.runtime.background import Background

#: How long to wait for a server before giving up on it, in seconds.
PATIENCE = 60
_DISCREET = {
    "silent": True,
    "console": "off",
    "host": "",
    "disable_git": True,
    "save_code": False,
    "sagemaker_disable": True,
    "symlink": False,
    "x_save_requirements": False,
    # Besides describing the machine, these three ask the cloud's metadata address about it.
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
}


class WandbSettings(Keys, group="logger"):
    """The keys of `logger=wandb`, whose file explains them."""

    mode: Literal["offline", "online"] = key("offline")
    project: str = key("ood_icu")
    entity: str | None = key()
    group: str | None = key()

    def check(self) -> None:
        if not 0 < len(self.project) <= 128 or set(self.project) & set("/\\#?%:"):
            raise UserError(
                f"logger.project is {self.project!r}. W&B takes 1 to 128 characters, with none of "
                "/ \\ # ? % :"
            )


def load_wandb() -> ModuleType:
    """W&B, imported only now: it takes half a second, and reads these variables as it loads."""
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    # Unless this is set, W&B asks Kubernetes for the name of the container's image.
    os.environ.setdefault("WANDB_DOCKER", "")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb


def run_settings(mode: str) -> Any:
    waits = {"init_timeout": PATIENCE, "finish_timeout": PATIENCE, "finish_timeout_raises": True}
    return load_wandb().Settings(mode=mode, **_DISCREET, **waits)


def require_key(otherwise: str = "") -> None:
    """Raise unless this machine has an API key. Neither the user nor the server is asked."""
    wandb = load_wandb()
    try:
        # Inside a notebook's own run, `login` only warns.
        has_key = wandb.run is not None or wandb.login(prompt=False, verify=False)
    except wandb.Error as error:
        raise UserError(f"W&B cannot use its API key: {error}") from None
    if not has_key:
        raise UserError(
            f"W&B has no API key. Run `wandb login` or set WANDB_API_KEY{otherwise}. If you have, "
            "check that WANDB_MODE does not keep W&B offline."
        )


def _load() -> None:
    load_wandb()


PROCESS = Background(_load)


@dataclass(frozen=True)
class Entry:
    """One W&B run. `key` tells it from the others of its folder."""

    key: tuple[Any, ...]
    name: str
    job_type: str
    config: dict[str, Any]
    summary: dict[str, Any]
    curve: list[dict[str, float | None]] = field(default_factory=list)
    #: Each one's names of columns, and its rows.
    tables: dict[str, tuple[list[str], list[list[Any]]]] = field(default_factory=dict)
    charts: dict[str, str] = field(default_factory=dict)  # SVG


def write_runs(entries: Mapping[str, Entry], folder: Path, settings: WandbSettings) -> None:
    """Write the entries under their run ids. Finishing waits for the server, so is concurrent."""
    with ThreadPoolExecutor(len(entries)) as finishing:
        ends = [
            finishing.submit(_start_run(entry, run_id, folder, settings).finish, _exit_code(entry))
            for run_id, entry in entries.items()
        ]
    for end in ends:
        end.result()


def _exit_code(entry: Entry) -> int:
    return int("failure" in entry.summary)


def _start_run(entry: Entry, run_id: str, folder: Path, settings: WandbSettings) -> Any:
    """A run that holds the entry, and has yet to be finished."""
    run = load_wandb().init(
        reinit="create_new",  # beside any run that this process has open
        id=run_id,
        resume="allow" if settings.mode == "online" else None,
        dir=folder,
        project=settings.project,
        entity=settings.entity,
        group=settings.group,
        job_type=entry.job_type,
        name=entry.name,
        config=entry.config,
        settings=run_settings(settings.mode),
    )
    try:
        _fill(run, entry)
    except Exception:
        with suppress(Exception):
            run.finish(exit_code=1)
        raise
    return run


def _fill(run: Any, entry: Entry) -> None:
    # Lightning's WandbLogger takes seconds to import, and is silent in all Slurm tasks but one.
    wandb = load_wandb()
    run.define_metric("*", step_metric="epoch")
    for epoch, point in enumerate(entry.curve, 1):
        curves = {f"curve/{name}": value for name, value in point.items() if value is not None}
        run.log({"epoch": epoch} | curves)
    media: dict[str, Any] = {}
    for name, (columns, rows) in entry.tables.items():
        media[name] = wandb.Table(columns, rows)
        # A table that is bound first stays a file of the run. Otherwise W&B stages a copy in the
        # user's home and records that path, which no other machine could sync from.
        media[name].bind_to_run(run, name, 0)
    for name, svg in entry.charts.items():
        media[f"charts/{name}"] = wandb.Html(svg, inject=False, data_is_not_path=True)
    if media:
        run.log(media)
    run.summary.update(entry.summary)
