"""The observer that logs a command's models, and then its summary, to W&B."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from pytorch_lightning.loggers import WandbLogger

from ood_icu.reporting.findings import Findings
from ood_icu.reporting.tracking.entries import Entry, model_entry, shared_config, summary_entry
from ood_icu.reporting.tracking.ledger import Ledger
from ood_icu.reporting.tracking.session import WandbSettings, load_wandb, require_key, run_settings
from ood_icu.results.folder import RunFolder
from ood_icu.results.identity import digest
from ood_icu.results.observer import ModelRecord, Observer


class WandbTracker(Observer):
    """Logs from a thread of its own, one whole run at a time, so training never waits for W&B.

    No fault of W&B's reaches the command. After one, online logging goes on offline and offline
    logging stops, and `warn` hears why at the end.
    """

    def __init__(
        self, settings: WandbSettings | None = None, warn: Callable[[str], None] = warnings.warn
    ) -> None:
        self.settings, self._warn = settings or WandbSettings(), warn
        if self.settings.mode == "online":
            require_key(", or leave out logger.mode=online")

    def start(self, folder: RunFolder) -> None:
        self._folder = folder
        self._mode: str | None = self.settings.mode
        self._faults: list[str] = []
        self._thread = ThreadPoolExecutor(1, "wandb")
        self._later(self._open)

    def model(self, record: ModelRecord) -> None:
        self._later(lambda: self._log(model_entry(record)))

    def end(self, folder: RunFolder) -> None:
        self._later(self._summarise)
        try:
            self._thread.shutdown()
        finally:
            self._mode = None  # after an interrupt, what is still waiting is dropped
        for fault in self._faults:
            self._warn(fault)

    def _later(self, task: Callable[[], None]) -> None:
        self._thread.submit(self._attempt, task)

    def _attempt(self, task: Callable[[], None]) -> None:
        while self._mode:
            try:
                return task()
            except Exception as error:
                online = self._mode == "online"
                self._mode = "offline" if online else None
                cause = next(iter(str(error).splitlines()), type(error).__name__).rstrip(".")
                self._faults.append(
                    f"W&B failed ({cause}), so the remaining runs were "
                    f"{'kept offline' if online else 'not logged'}. The results are not affected. "
                    "The same command logs what is missing."
                )
        return None

    def _open(self) -> None:
        findings = Findings(self._folder)
        self._ledger = Ledger(self._folder.path / "wandb", findings.identity)
        self._shared = shared_config(findings.facts)
        self._group = self.settings.group or f"{findings.facts['command']}-{self._ledger.study}"
        load_wandb()

    def _summarise(self) -> None:
        findings = Findings(self._folder)
        if findings.facts["finished"] and "ranking" in findings.facts:
            self._log(summary_entry(findings))

    def _log(self, entry: Entry) -> None:
        if not (mode := self._mode):
            return
        project, entity, run_id = (
            self.settings.project,
            self.settings.entity,
            self._ledger.run_id(entry.key),
        )
        tables = [table.to_csv() for table in entry.tables.values()]
        content = digest(mode, entity, project, self._group, entry.summary, entry.curve, tables)
        if self._ledger.holds(run_id, content):
            return
        self._ledger.forget(run_id)
        # Left to itself, WandbLogger would log into whichever run this process has open.
        run = load_wandb().init(
            reinit="create_new",
            id=run_id,
            resume="allow" if mode == "online" else None,
            dir=self._folder.path,
            project=project,
            entity=entity,
            group=self._group,
            job_type=entry.job_type,
            name=entry.name,
            config=self._shared | entry.config,
            settings=run_settings(mode),
        )
        try:
            _fill(WandbLogger(experiment=run), entry)
        except Exception:
            with suppress(Exception):
                run.finish(exit_code=1)
            raise
        run.finish(exit_code=int(entry.failed))
        self._ledger.record(run_id, content)


def _fill(logger: WandbLogger, entry: Entry) -> None:
    run, wandb = logger.experiment, load_wandb()
    run.define_metric("*", step_metric="epoch")
    for epoch, point in enumerate(entry.curve, 1):
        known = {name: value for name, value in point.items() if value is not None}
        logger.log_metrics({"epoch": epoch} | {f"curve/{name}": v for name, v in known.items()})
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
        logger.log_metrics(media)
    run.summary.update(entry.summary)
