"""Writing W&B runs from plain values, which a command does in the background."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ood_icu.reporting.tracking.session import WandbSettings, load_wandb, run_settings
from ood_icu.runtime.background import Background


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
