"""An output folder, which stands alone: its config, versions, input hashes and results."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import pandas as pd
import yaml
from filelock import FileLock

from ood_icu.errors import UserError, listing
from ood_icu.results import files

FORMAT_VERSION = 1
LIBRARIES = (
    "ood_icu",
    "torch",
    "pytorch-lightning",
    "numba",
    "numpy",
    "scipy",
    "pandas",
    "pyarrow",
)
TABLES = "tables"
#: What commands write. Other things, such as a log or the store, may share their folder.
RESULTS = ("*.csv", "*.parquet", "metrics.json", "cohort.json", "split.yaml", "report.html")
RESULT_FOLDERS = (TABLES, "model", "figures")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(
        cls, path: Path, command: str, config: Mapping[str, Any], inputs: Mapping[str, str]
    ) -> Self:
        """Claim `path`, unless it holds results of another command, config or input.

        `config` holds the settings that shape the results, and `inputs` each input file's SHA-256.
        """
        folder = cls(path)
        identity = {"command": command, "config": files.as_json(config), "inputs": dict(inputs)}
        path.mkdir(parents=True, exist_ok=True)
        with FileLock(path / ".lock"):
            folder._refuse_other_results(identity)
            versions = {name: version(name) for name in LIBRARIES}
            versions["python"] = platform.python_version()
            if not (path / "run.json").exists():
                header = {"format_version": FORMAT_VERSION, "finished": False}
                files.write_json(path / "run.json", header | identity)
            folder.update(versions=versions)
            text = yaml.safe_dump(identity["config"], sort_keys=False, allow_unicode=True)
            files.write_text(path / "config.yaml", text)
        return folder

    @classmethod
    def open(cls, path: Path) -> Self:
        """A folder that a command has finished writing."""
        if not (path / "run.json").is_file():
            raise UserError(f"{path} has no run.json. Give the output folder of a command.")
        folder = cls(path)
        if (found := folder.facts["format_version"]) > FORMAT_VERSION:
            raise UserError(f"{path} has format version {found}. Upgrade ood_icu to read it.")
        if not folder.facts["finished"]:
            raise UserError(f"The run in {path} did not finish. Run its command again to resume.")
        return folder

    @property
    def facts(self) -> dict[str, Any]:
        """The content of `run.json`."""
        return files.read_json(self.path / "run.json")

    def update(self, **facts: Any) -> None:
        files.write_json(self.path / "run.json", self.facts | facts)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        """Write an aggregate table: as CSV for people, and as Parquet to keep its types."""
        files.write_parquet(self.path / TABLES / f"{name}.parquet", table)
        files.write_csv(self.path / f"{name}.csv", self._marked(table))

    def write_predictions(self, name: str, stays: pd.DataFrame) -> None:
        """Write a table with a row per stay. No report reads it."""
        files.write_parquet(self.path / f"{name}.parquet", self._marked(stays))

    def table(self, name: str) -> pd.DataFrame | None:
        """A table that `write_table` wrote, or None if this run has no such table."""
        path = self.path / TABLES / f"{name}.parquet"
        return pd.read_parquet(path) if path.exists() else None

    def release(self) -> None:
        """Give up a folder that has no results yet, so that a corrected command can use it."""
        if not self._holds_results():
            for name in ("config.yaml", "run.json", ".lock"):
                (self.path / name).unlink(missing_ok=True)

    def _marked(self, table: pd.DataFrame) -> pd.DataFrame:
        """A file of simulated results still says so once it has left its folder."""
        return table.assign(simulated=True) if self.facts.get("simulated") else table

    def _holds_results(self) -> bool:
        return any(any(self.path.glob(pattern)) for pattern in RESULTS + RESULT_FOLDERS)

    def _refuse_other_results(self, identity: Mapping[str, Any]) -> None:
        cure = "Name another folder with out=DIR."
        if not (self.path / "run.json").exists():
            if self._holds_results() or (self.path / "config.yaml").exists():
                raise UserError(f"{self.path} holds files that results could overwrite. {cure}")
        elif changed := _differences({key: self.facts.get(key) for key in identity}, identity):
            raise UserError(
                f"{self.path} holds the results of another run (different {listing(changed, 4)}). "
                f"{cure}"
            )


def _differences(old: Any, new: Any, key: str = "") -> list[str]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return [
            difference
            for name in {**old, **new}
            for difference in _differences(old.get(name), new.get(name), f"{key}.{name}")
        ]
    return [] if old == new else [key.removeprefix(".").removeprefix("config.")]
