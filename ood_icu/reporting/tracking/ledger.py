"""Which runs an output folder has logged, so that a repeated command logs none of them twice."""

import secrets
import shutil
from pathlib import Path

from ood_icu.results import files
from ood_icu.results.identity import digest


class Ledger:
    """`folder` is where W&B keeps its runs, and `identity` stands for the command's settings."""

    def __init__(self, folder: Path, identity: str) -> None:
        self.folder, self._marks = folder, folder / "logged"
        # Random, because two people who run one command have still run two studies.
        if not (token := self._marks / "token").exists():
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
        # W&B's debug logs are the one part of a run's folder that names local paths.
        for logs in self.folder.glob(f"*run-*-{run_id}/logs"):
            shutil.rmtree(logs, ignore_errors=True)
        (self._marks / run_id).write_text(content)  # if torn, it matches nothing
