"""A multirun's folder: the list of its jobs, and the table of their held-out results."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd
import yaml

from ood_icu.config import Privacy
from ood_icu.data.reading.follow_up import WEIGHT
from ood_icu.drawing.exhibits import Table, drawn
from ood_icu.errors import UserError
from ood_icu.reporting.export import FIGURES, write_exhibits
from ood_icu.reporting.sweeps import results_figure, results_table
from ood_icu.results.result import Result
from ood_icu.store import files
from ood_icu.store.folder import RESTORE, marked
from ood_icu.study.sweep_results import sweep_results

#: Settings that name the test environments, and the figures of `metrics.json` that are shown then.
HELD_OUT = "holdout", "split.test", "split.file"
TEST_FIGURES = "stays", "events", "auroc", "auroc_low", "auroc_high", "oe_ratio"
#: Jobs that differ in one of these have other validation stays, or other labels.
OTHER_VALIDATION = "data.", "task", "environment.", "split.", "scenario", "shard", "study."
#: The choices that a study compares. A sweep of any other key of these groups is a search, and so
#: is one of the optimiser, the trainer or the like.
METHODS = "model", "algorithm", "scenario", "sampling", "seed"
PROBLEMS = "data.", "task", "environment.", "split.", "holdout"
#: For each command, the file of its held-out scores, and what those are of.
SCORES = {
    "loho": ("loho_predictions", "all of each held-out site's stays"),
    "train": ("predictions", "each held-out site's test stays"),
}


@dataclass(frozen=True)
class Sweep:
    """The finished jobs of a multirun."""

    folder: Path
    #: The jobs that finished and trained a model, in their order.
    jobs: Mapping[Path, Result]

    @classmethod
    def open(cls, folder: Path) -> Self:
        paths = sorted(folder.glob("*/"), key=lambda path: path.name.zfill(9))
        jobs = {path: trained_job(path) for path in paths}
        return cls(folder, {path: job for path, job in jobs.items() if job})

    @cached_property
    def settings(self) -> pd.DataFrame:
        """For each job, the settings that vary between the jobs, as text."""
        configs = [job.facts["config"] for job in self.jobs.values()]
        values = pd.json_normalize(configs)
        # A key that a job lacks is NaN, which alone differs from itself. None is a value.
        settings = values.map(lambda value: "" if value != value else str(value))
        settings = settings.loc[:, settings.nunique() > 1]
        for group in "model", "algorithm":
            # The options of a named choice follow from its name, unless they were swept as well.
            name = f"{group}.name"
            if name in settings:
                options = [key for key in settings if key.startswith(f"{group}.") and key != name]
                follow = settings.groupby(name)[options].nunique().max() == 1
                settings = settings.drop(columns=follow.index[follow]).rename(columns={name: group})
        return settings.rename(columns=lambda key: key.replace(".options.", "."))

    @property
    def command(self) -> str:
        return next(iter(self.jobs.values())).facts["command"]

    @property
    def simulated(self) -> bool:
        return any(job.facts.get("simulated") for job in self.jobs.values())

    @property
    def is_search(self) -> bool:
        """Whether it looks for good hyperparameters, which only validation stays may judge."""
        started = self.folder / "multirun.yaml"  # Hydra's own sweeper writes it, and Optuna's not
        with suppress(OSError):
            sweeper = yaml.safe_load(started.read_bytes())["hydra"]["sweeper"]["_target_"]
            if "BasicSweeper" in sweeper:
                return not all(key in METHODS or key.startswith(PROBLEMS) for key in self.settings)
        return True

    def jobs_table(self) -> tuple[str, pd.DataFrame]:
        """A title, and for each job its folder, the settings that vary, and its figures.

        Jobs over held-out environments show each one's result. Any others show no test figure,
        since choosing a setting by one would make it too high.
        """
        table = pd.DataFrame({"job": [path.name for path in self.jobs]}).join(self.settings)
        table = table.join(pd.DataFrame(map(validation_of, self.jobs.values())))
        holds_out = any(key in HELD_OUT for key in self.settings)
        if holds_out and self.command == "train":
            metrics = pd.DataFrame(files.read_json(path / "metrics.json") for path in self.jobs)
            figures = metrics[list(TEST_FIGURES)].astype(float)
            figures = figures.astype({"stays": "Int64", "events": "Int64"})
            table = table.drop(columns="models").join(figures)
            return "Each held-out environment's result on its test stays", table
        if holds_out or any(key.startswith(OTHER_VALIDATION) for key in self.settings):
            return "Jobs, whose validation stays differ and cannot be compared", table
        table = table.sort_values("val_auroc", ascending=False, kind="stable")
        return "Jobs, best first on their validation stays", table

    @cached_property
    def results(self) -> pd.DataFrame | None:
        """The rows of results.csv. None for a search, and where no job scored a held-out stay."""
        if not self.jobs or self.command not in SCORES or self.is_search:
            return None
        compared = self.settings.drop(columns=["seed", *HELD_OUT], errors="ignore")
        # Jobs that differ only in their seed or their held-out environment share a number.
        number = pd.factorize(pd.Series(map(tuple, compared.to_numpy())))[0]
        scores = [
            self._held_out_scores(path).assign(setting=setting, seed=job.facts["config"]["seed"])
            for (path, job), setting in zip(self.jobs.items(), number, strict=True)
            if (path / f"{SCORES[self.command][0]}.parquet").exists()
        ]
        if not scores:
            return None
        # Two splits may both test one environment. Its first job then stands.
        scores_of = ["setting", "seed", "environment"]
        every = pd.concat(scores, keys=range(len(scores)), names=["job"]).reset_index("job")
        every = every[every["job"] == every.groupby(scores_of)["job"].transform("min")]
        strictest = max(job.facts["config"]["privacy"]["min_stays"] for job in self.jobs.values())
        table = sweep_results(every.reset_index(drop=True), Privacy(min_stays=strictest).policy)
        keys = compared.set_axis(number)[~pd.Index(number).duplicated()]
        results = keys.loc[table.pop("setting")].reset_index(drop=True).join(table)
        return results if len(results) else None

    def _held_out_scores(self, job: Path) -> pd.DataFrame:
        path = job / f"{SCORES[self.command][0]}.parquet"
        with files.reading(path, RESTORE):
            stays = pd.read_parquet(path)
        stays = stays.astype(dict.fromkeys(stays.select_dtypes("category"), str))
        if "fold" in stays:
            stays = stays[stays["fold"] == stays["environment"]]
        if WEIGHT in stays:  # it has none where too few patients were followed to the horizon
            stays = stays.dropna(subset=WEIGHT)
        return stays.filter(["stay_id", "patient_id", "environment", "label", "score", WEIGHT])

    def write(self, out: Path) -> Table | None:
        """Write jobs.csv, and any results with their LaTeX and figure. Gives the results' table."""
        if out.resolve() != self.folder.resolve() and any(out.glob("*")):
            raise UserError(f"{out} is not empty. Name another folder with out=DIR.")
        files.write_csv(out / "jobs.csv", marked(self.jobs_table()[1], self.simulated))
        if self.results is None:
            return None
        files.write_csv(out / "results.csv", marked(self.results, self.simulated))
        tested_on = SCORES[self.command][1]
        table = results_table(self.results, tested_on)
        figure = drawn(results_figure(self.results, tested_on), self.simulated)
        write_exhibits([table, *filter(None, [figure])], out / FIGURES, self.simulated)
        return table


def is_sweep(folder: Path) -> bool:
    return not (folder / "run.json").exists() and (folder / "multirun.yaml").exists()


def trained_job(folder: Path) -> Result | None:
    """The result of a job that finished, if it trained any model."""
    with suppress(UserError):  # a job that did not finish has said why
        job = Result.open(folder)
        if len(job.tables.get("models", ())):
            return job
    return None


def validation_of(job: Result) -> dict[str, Any]:
    """The number of a job's models, and their mean validation AUROC.

    Rivals, and the folds behind a correction, are left out.
    """
    models: Any = job.table("models")
    chosen = models[models["chosen"] & ~models["stage"].isin(["rivals", "corrections"])]
    return {"models": len(chosen), "val_auroc": float(chosen["val_auroc"].astype(float).mean())}
