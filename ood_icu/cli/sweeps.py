"""What a multirun's jobs return, and the table of them that ends it."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from ood_icu.errors import UserError

if TYPE_CHECKING:  # Hydra loads this module before every command, so it imports these late
    import pandas as pd

    from ood_icu.results.result import Result

#: The folder of the multirun that this process has started.
STARTED: list[Path] = []
#: Settings that name the test environments, and the figures of `metrics.json` that are shown then.
HELD_OUT = "holdout", "split.test", "split.file"
TEST_FIGURES = "stays", "events", "auroc", "auroc_low", "auroc_high", "oe_ratio"
#: Jobs that differ in one of these have other validation stays, or other labels.
OTHER_VALIDATION = "data.", "task", "environment.", "split.", "scenario", "shard", "study."


class NoteFolder(Callback):
    """Notes a sweep's start, since Hydra reports its end only if every job succeeds."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        STARTED[:] = [Path(config.hydra.sweep.dir).absolute()]


def check_direction(sweeper: DictConfig) -> None:
    """Optuna minimises unless it is told otherwise, and would pick the worst model."""
    if str(sweeper.get("direction")).endswith("minimize"):
        raise UserError(
            "A job returns its validation AUROC, which this sweeper would minimise. Use "
            "+sweep=optuna, or add hydra.sweeper.direction=maximize."
        )


def validation_auroc(folder: Path) -> float | None:
    """A job's mean over its tested models. None if it trained none."""
    job = _trained(folder)
    return None if job is None else _validation(job)["val_auroc"]


def show_jobs(folder: Path) -> None:
    """Print the table and write it as `jobs.csv`, if the jobs trained any model."""
    from ood_icu.cli import terminal
    from ood_icu.results import files
    from ood_icu.results.folder import marked

    folders = sorted(folder.glob("*/"), key=lambda path: path.name.zfill(9))
    if jobs := {path: job for path in folders if (job := _trained(path))}:
        title, table = jobs_table(jobs)
        table = marked(table, any(job.facts.get("simulated") for job in jobs.values()))
        files.write_csv(folder / "jobs.csv", table)
        terminal.show_table(title, table)
        terminal.say(str(folder))


def jobs_table(jobs: dict[Path, Result]) -> tuple[str, pd.DataFrame]:
    """A title, and for each job its folder, the settings that vary, and its figures.

    Jobs over held-out environments show each one's result. Any others show no test figure, since
    choosing a setting by one would make it too high.
    """
    import pandas as pd

    from ood_icu.results import files

    settings = _varying([job.facts["config"] for job in jobs.values()])
    table = pd.DataFrame({"job": [path.name for path in jobs]}).join(settings)
    table = table.join(pd.DataFrame(map(_validation, jobs.values())))
    holds_out = any(key in HELD_OUT for key in settings)
    if holds_out and all(job.facts["command"] == "train" for job in jobs.values()):
        metrics = pd.DataFrame(files.read_json(path / "metrics.json") for path in jobs)
        figures = metrics[list(TEST_FIGURES)].astype(float)
        figures = figures.astype({"stays": "Int64", "events": "Int64"})
        table = table.drop(columns="models").join(figures)
        return "Each held-out environment's result on its test stays", table
    if holds_out or any(key.startswith(OTHER_VALIDATION) for key in settings):
        return "Jobs, whose validation stays differ and cannot be compared", table
    table = table.sort_values("val_auroc", ascending=False, kind="stable")
    return "Jobs, best first on their validation stays", table


def _trained(folder: Path) -> Result | None:
    """The result of a job that finished, if it trained any model."""
    from ood_icu.results.result import Result

    with suppress(UserError):  # a job that did not finish has said why
        job = Result.open(folder)
        if (models := job.table("models")) is not None and len(models):
            return job
    return None


def _validation(job: Result) -> dict[str, Any]:
    """Of the command's own models: not their rivals, or the folds behind a correction."""
    models: Any = job.table("models")
    chosen = models[models["chosen"] & ~models["stage"].isin(["rivals", "corrections"])]
    return {"models": len(chosen), "val_auroc": float(chosen["val_auroc"].astype(float).mean())}


def _varying(configs: list[dict[str, Any]]) -> pd.DataFrame:
    import pandas as pd

    settings = pd.json_normalize(configs).map(lambda value: "" if value != value else str(value))
    settings = settings.loc[:, settings.nunique() > 1]
    for group in "model", "algorithm":
        # The options of a named choice follow from its name, unless they were swept as well.
        if (name := f"{group}.name") in settings:
            options = [key for key in settings if key.startswith(f"{group}.") and key != name]
            follow = settings.groupby(name)[options].nunique().max() == 1
            settings = settings.drop(columns=follow.index[follow]).rename(columns={name: group})
    return settings.rename(columns=lambda key: key.replace(".options.", "."))
