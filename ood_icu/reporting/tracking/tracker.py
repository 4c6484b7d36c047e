"""The observer that logs a command's models, and then its summary, to W&B."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from ood_icu.reporting.findings import Findings
from ood_icu.reporting.tracking.entries import Entry, model_entry, shared_config, summary_entry
from ood_icu.reporting.tracking.ledger import Ledger
from ood_icu.reporting.tracking.session import WandbSettings, load_wandb, require_key, run_settings
from ood_icu.results.identity import digest
from ood_icu.results.observer import ModelRecord, Observer
from ood_icu.results.result import Result


class WandbTracker(Observer):
    """Logs from a thread of its own, one whole run at a time, so training never waits for W&B.

    No fault of W&B's reaches the command: logging stops, and `warn` hears why.
    """

    def __init__(
        self, settings: WandbSettings | None = None, warn: Callable[[str], None] = warnings.warn
    ) -> None:
        self.settings, self._warn = settings or WandbSettings(), warn
        if self.settings.mode == "online":
            require_key(", or leave out logger.mode=online")

    def start(self, result: Result) -> None:
        self._result, self._stopped = result, False
        self._thread = ThreadPoolExecutor(1, "wandb")
        self._thread.submit(self._attempt, self._open)

    def model(self, record: ModelRecord) -> None:
        self._thread.submit(self._attempt, lambda: self._log(model_entry(record)))

    def end(self, result: Result) -> None:
        self._thread.submit(self._attempt, lambda: self._summarise(result))
        try:
            self._thread.shutdown()
        finally:
            self._stopped = True  # after an interrupt, what is still waiting is dropped

    def _attempt(self, task: Callable[[], None]) -> None:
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
        findings, self._folder = Findings(self._result), self._result.path or Path()
        self._ledger = Ledger(self._folder / "wandb", findings.identity)
        self._shared = shared_config(findings.facts)
        self._group = self.settings.group or f"{findings.facts['command']}-{self._ledger.study}"
        load_wandb()

    def _summarise(self, result: Result) -> None:
        findings = Findings(result)
        if findings.facts["finished"] and "ranking" in findings.facts:
            self._log(summary_entry(findings))

    def _log(self, entry: Entry) -> None:
        settings, run_id = self.settings, self._ledger.run_id(entry.key)
        tables = [table.to_csv() for table in entry.tables.values()]
        content = digest(settings, entry.summary, entry.curve, tables)
        if self._ledger.holds(run_id, content):
            return
        self._ledger.forget(run_id)
        run = load_wandb().init(
            reinit="create_new",  # beside any run that this process has open
            id=run_id,
            resume="allow" if settings.mode == "online" else None,
            dir=self._folder,
            project=settings.project,
            entity=settings.entity,
            group=self._group,
            job_type=entry.job_type,
            name=entry.name,
            config=self._shared | entry.config,
            settings=run_settings(settings.mode),
        )
        try:
            _fill(run, entry)
        except Exception:
            with suppress(Exception):
                run.finish(exit_code=1)
            raise
        run.finish(exit_code=int(entry.failed))
        self._ledger.record(run_id, content)


def _fill(run: Any, entry: Entry) -> None:
    # Lightning's WandbLogger takes seconds to import, and is silent in all Slurm tasks but one.
    wandb = load_wandb()
    run.define_metric("*", step_metric="epoch")
    for epoch, point in enumerate(entry.curve, 1):
        known = {name: value for name, value in point.items() if value is not None}
        run.log({"epoch": epoch} | {f"curve/{name}": v for name, v in known.items()})
    media: dict[str, Any] = {}
    for name, table in entry.tables.items():
        cells = table.astype(object).where(table.notna(), None)
        media[name] = wandb.Table(list(table), cells.to_numpy().tolist())
        # A table that is bound first stays a file of the run. Otherwise W&B stages a copy in the
        # user's home and records that path, which no other machine could sync from.
        media[name].bind_to_run(run, name, 0)
    for name, svg in entry.charts.items():
        media[f"charts/{name}"] = wandb.Html(svg, inject=False, data_is_not_path=True)
    if media:
        run.log(media)
    run.summary.update(entry.summary)
