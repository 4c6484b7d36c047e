"""An output folder, which stands alone: its config, versions, input hashes and results."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from ood_icu.errors import UserError, listing
from ood_icu.store import files
from ood_icu.store.facts import Facts

#: The column by which a table says that its rows are simulated.
SIMULATED = "simulated"

FORMAT_VERSION = 4
TABLES = "tables"
#: What commands write. Other things, such as a log or the store, may share their folder.
RESULTS = (
    "*.csv",
    "*.parquet",
    "metrics.json",
    "cohort.json",
    "summary.json",
    "split.yaml",
    "report.html",
)
RESULT_FOLDERS = (TABLES, "model", "figures")
#: Two runs may write to one folder only if they agree in these facts.
IDENTITY = ("command", "config", "inputs", "format_version")
RESTORE = "Restore it from a copy, or run its command again with another out=DIR."


@contextmanager
def writing(path: Path, facts: Mapping[str, Any]) -> Iterator[None]:
    """Hold `path` for a block that fills it. It counts as finished once a block has ended.

    A finished folder stays finished while the same run writes it again, file by whole file.
    """
    path.mkdir(parents=True, exist_ok=True)
    with files.lock(path / ".lock"):
        refuse_other_results(path, facts)
        if not (path / "run.json").exists():
            files.write_json(path / "run.json", {**facts, "finished": False})
        if not (path / "config.yaml").exists():  # a command's own can run again, so it is kept
            config = yaml.safe_dump(facts["config"], sort_keys=False, allow_unicode=True)
            files.write_text(path / "config.yaml", config)
        yield
        files.write_json(path / "run.json", facts)


def refuse_other_results(path: Path, facts: Mapping[str, Any]) -> None:
    cure = "Name another folder with out=DIR."
    if not (path / "run.json").exists():
        if any(any(path.glob(name)) for name in (*RESULTS, *RESULT_FOLDERS, "config.yaml")):
            raise UserError(f"{path} holds files that results could overwrite. {cure}")
        return
    with files.reading(path / "run.json", cure):
        stored = files.read_json(path / "run.json")
        old, new = ({key: each[key] for key in IDENTITY} for each in (stored, facts))
    if changed := _differences(old, new):
        raise UserError(
            f"{path} holds the results of another run (different {listing(changed, 4)}). {cure}"
        )


def write_table(path: Path, name: str, table: pd.DataFrame, simulated: bool) -> None:
    """Write an aggregate table: as CSV for people, and as Parquet to keep its types."""
    files.write_parquet(path / TABLES / f"{name}.parquet", table)
    files.write_csv(path / f"{name}.csv", marked(table, simulated))


def write_predictions(path: Path, name: str, stays: pd.DataFrame, simulated: bool) -> None:
    files.write_parquet(path / f"{name}.parquet", marked(stays, simulated), private=True)


def read_facts(path: Path) -> Facts:
    if not (path / "run.json").is_file():
        raise UserError(f"{path} has no run.json. Give the output folder of a finished command.")
    with files.reading(path / "run.json", RESTORE):
        facts = files.read_json(path / "run.json")
        version = facts["format_version"]
        if version > FORMAT_VERSION:
            raise UserError(f"{path} has format version {version}. Upgrade ood_icu to read it.")
        if not facts["finished"]:
            raise UserError(f"The run in {path} did not finish. Run its command again to resume.")
        for key, kind in {"command": str, "config": dict, "inputs": dict, "versions": dict}.items():
            if not isinstance(facts[key], kind):
                raise ValueError(f"{key} is {facts[key]!r}")
    return facts


def read_tables(path: Path, names: Iterable[str]) -> dict[str, pd.DataFrame]:
    """The folder's tables by name. One that is gone is an error, not a gap in a report."""
    tables = {}
    for name in names:
        file = path / TABLES / f"{name}.parquet"
        with files.reading(file, RESTORE):
            tables[name] = pd.read_parquet(file, page_checksum_verification=True)
    return tables


def marked(table: pd.DataFrame, simulated: bool) -> pd.DataFrame:
    """The table with a column that says that it is simulated, if it is, wherever it is sent."""
    return table.assign(**{SIMULATED: True}) if simulated else table


def _differences(old: Any, new: Any, key: str = "") -> list[str]:
    """The dotted keys at which two nested dicts differ."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return [
            difference
            for name in {**old, **new}
            for difference in _differences(old.get(name), new.get(name), f"{key}.{name}")
        ]
    return [] if old == new else [key.removeprefix(".").removeprefix("config.")]
