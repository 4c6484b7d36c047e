"""Logging a command's models, and then its summary, to W&B.

Text from a config or an error enters only where an `Entry` names it.
"""

import secrets
import shutil
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ood_icu.drawing.exhibits import Figure, drawn
from ood_icu.questions.findings import Findings
from ood_icu.questions.question import ask
from ood_icu.reporting.overview import asked_answers
from ood_icu.reporting.paper_test_set import ranking
from ood_icu.reporting.scenarios import local_curve, paired_differences
from ood_icu.reporting.sites import funnel, observed_and_expected
from ood_icu.reporting.tracking.session import (
    PROCESS,
    Entry,
    WandbSettings,
    require_key,
    write_runs,
)
from ood_icu.store import files
from ood_icu.store.contents import RunContents
from ood_icu.store.facts import Facts
from ood_icu.store.identity import digest
from ood_icu.training.observer import ModelRecord, Observer

#: The config's text that cannot be a path. Its numbers all go.
CHOICES = ("task", "selection", "environment.by", "ranking.measure", "intervals.method")
SWEPT_CHOICES = (*CHOICES, "model", "algorithm", "scenario", "sampling")
#: Fields of a `ModelRecord` that are results; the rest say which model it is.
RESULTS = (
    *("held_out_auroc", "auroc", "val_auroc", "epochs", "best_epoch", "stopped_on", "parameters"),
    *("train_stays", "val_stays", "chosen", "failure"),
)
RUNS_AT_ONCE = 12
TABLES = "ranking", "pooled", "remedies", "causes", "scenarios", "comparisons", "local_data"
CHARTS = {
    "funnel": funnel,
    "observed_expected": observed_and_expected,
    "ranking": ranking,
    "paired_differences": paired_differences,
    "local_curve": local_curve,
}


def shared_config(facts: Facts) -> dict[str, Any]:
    """The config that all the runs of a folder have in common, without any path."""
    flat = pd.json_normalize(facts["config"], sep=".").to_dict("records")[0]
    # W&B reads a dot as nesting, and `model` and `algorithm` are fields of their own.
    safe = {
        str(key).replace(".", "_"): value
        for key, value in flat.items()
        if key in CHOICES or (isinstance(value, int | float) and "." in str(key))
    }
    return {key: facts[key] for key in ("command", "source", "simulated")} | safe


def model_entry(record: ModelRecord) -> Entry:
    fields: dict[str, Any] = asdict(record) | {"failure": record.shareable_failure}
    curve = fields.pop("curve")
    results = {name: fields.pop(name) for name in RESULTS}
    summary = {name: value for name, value in results.items() if value is not None}
    del fields["reused"]  # it changes when a command is repeated, and the model does not
    return Entry(tuple(fields.values()), record.name, record.stage, fields, summary, curve)


def summary_entry(findings: Findings) -> Entry:
    facts, summary = findings.facts, findings.summary
    names = [*TABLES, *(name for question in ask() for name in question.logged)]
    tables = {name: findings.table(name) for name in names}
    effects = summary["random_effects"] or {}
    figures = {
        "sites": summary["sites"],
        "flagged_sites": int(findings.sites["flagged"].sum()),
        "failed_models": len(facts["failures"]),
        "heterogeneity_p": (summary["heterogeneity"] or {}).get("p_value"),
        **{f"site_auroc_{name}": effects.get(name) for name in ("mean", "new_low", "new_high")},
        "do_sites_differ": summary["sentence"],
        "does_local_data_help": facts.get("remedies"),
        "paper_scenarios": facts.get("conclusions", {}).get(facts.get("main_split") or ""),
        **{f"answer_{name}": str(answer) for name, answer in asked_answers(findings).items()},
    }
    charts = {name: drawn(draw(findings), findings.simulated) for name, draw in CHARTS.items()}
    return Entry(
        key=("summary",),
        name="summary",
        job_type="summary",
        config={"stage": "summary"},
        summary={name: value for name, value in figures.items() if value is not None},
        tables={name: _as_rows(table) for name, table in tables.items() if table is not None},
        charts={name: chart.svg() for name, chart in charts.items() if isinstance(chart, Figure)},
    )


def _as_rows(table: pd.DataFrame) -> tuple[list[str], list[list[Any]]]:
    """The names of the columns, and the rows with None for what is missing."""
    return list(table), table.astype(object).where(table.notna(), None).to_numpy().tolist()


class WandbTracker(Observer):
    """Logs from a thread of its own, so training never waits for W&B.

    Args:
        settings: The mode and the project. By default it logs offline.
        warn: Hears why logging has stopped. No fault of W&B's reaches the command.

    Example:
        >>> from ood_icu.reporting.tracking.session import WandbSettings
        >>> observers = [WandbTracker(WandbSettings(project="icu"))]
    """

    def __init__(
        self, settings: WandbSettings | None = None, warn: Callable[[str], None] = warnings.warn
    ) -> None:
        self.settings = settings or WandbSettings()
        self._warn = warn
        if self.settings.mode == "online":
            require_key(", or leave out logger.mode=online")

    def start(self, result: RunContents) -> None:
        self._result = result
        self._stopped = False
        self._waiting: list[Entry] = []
        self._thread = ThreadPoolExecutor(1, "wandb")
        self._thread.submit(self._attempt, self._open)

    def model(self, record: ModelRecord) -> None:
        # Retraining is cross-validated, and one part of a site tells nothing. The summary has all.
        if record.stage != "remedies":
            self._waiting.append(model_entry(record))
            self._thread.submit(self._attempt, self._log_waiting)

    def end(self, result: RunContents) -> None:
        self._thread.submit(self._attempt, lambda: self._summarise(result))
        try:
            self._thread.shutdown()
        finally:
            self._stopped = True  # after an interrupt, what is still waiting is dropped

    def log_sweep(self, result: RunContents, table: pd.DataFrame) -> None:
        """Log a sweep's results as one more run. `result` is a job's, with the sweep's `path`."""
        # Other keys can hold paths, so their values are given only by number.
        keys = table.columns[: table.columns.get_loc("environment")]
        numbered = {key: pd.factorize(table[key])[0] for key in keys if key not in SWEPT_CHOICES}
        tables = {"results": _as_rows(table.assign(**numbered))}
        entry = Entry(("sweep",), "results", "summary", {"stage": "summary"}, {}, [], tables)
        self._result = result
        self._stopped = False
        self._attempt(self._open)
        self._attempt(lambda: self._log([entry]))

    def _attempt(self, task: Callable[[], None]) -> None:
        """Run a task, unless logging has stopped. A fault stops it, with one warning."""
        if self._stopped:
            return
        try:
            task()
        except Exception as error:
            self._stopped = True  # or each later run would wait for a dead server again
            cause = next(iter(str(error).splitlines()), type(error).__name__).rstrip(".")
            self._warn(
                f"Logging to W&B has stopped ({cause}). The results are not affected: repeat the "
                "command with the same out= to log what is missing, with no training."
            )

    def _open(self) -> None:
        findings = Findings(self._result.facts, self._result.tables)
        self._folder = self._result.path or Path()
        self._ledger = Ledger(self._folder / "wandb", findings.identity)
        self._shared = shared_config(findings.facts)
        self._group = self.settings.group or f"{findings.facts['command']}-{self._ledger.study}"

    def _summarise(self, result: RunContents) -> None:
        findings = Findings(result.facts, result.tables)
        if findings.facts["finished"] and "ranking" in findings.facts:
            self._log([summary_entry(findings)])

    def _log_waiting(self) -> None:
        """Log the models that wait in one batch, since a server takes seconds over each run."""
        count = min(len(self._waiting), RUNS_AT_ONCE)
        self._log([self._waiting.pop(0) for _ in range(count)])

    def _log(self, entries: Sequence[Entry]) -> None:
        """Write a run for each entry, unless the folder holds it with the same content."""
        runs, contents = {}, {}
        for entry in entries:
            run_id = self._ledger.run_id(entry.key)
            contents[run_id] = digest(self.settings, entry.summary, entry.curve, str(entry.tables))
            if not self._ledger.holds(run_id, contents[run_id]):
                self._ledger.forget(run_id)
                runs[run_id] = replace(entry, config=self._shared | entry.config)
        if runs:
            settings = replace(self.settings, group=self._group)
            PROCESS.begin(write_runs, runs, self._folder, settings)()
        for run_id in runs:
            self._ledger.record(run_id, contents[run_id])


class Ledger:
    """The record of which runs a folder has logged, so that a repeated command logs none twice.

    `folder` is where W&B keeps its runs, and `identity` stands for the command's settings.
    """

    def __init__(self, folder: Path, identity: str) -> None:
        self.folder = folder
        self._marks = folder / "logged"
        # Random, because two people who run one command have still run two studies.
        token = self._marks / "token"
        if not token.exists():
            files.write_text(token, secrets.token_hex(16))
        self.study = digest(token.read_text(), identity)[:8]

    def run_id(self, key: tuple) -> str:
        return digest(self.study, key)[:16]

    def holds(self, run_id: str, content: str) -> bool:
        mark = self._marks / run_id
        return mark.exists() and mark.read_text() == content

    def forget(self, run_id: str) -> None:
        """Remove a run that was cut short, or that has changed, before it is logged again."""
        (self._marks / run_id).unlink(missing_ok=True)
        for stale in self.folder.glob(f"*run-*-{run_id}"):
            shutil.rmtree(stale)

    def record(self, run_id: str, content: str) -> None:
        """Mark a run as logged with this digest of its content."""
        # W&B's debug logs are the one part of a run's folder that names local paths.
        for logs in self.folder.glob(f"*run-*-{run_id}/logs"):
            shutil.rmtree(logs, ignore_errors=True)
        (self._marks / run_id).write_text(content)  # if torn, it matches nothing
