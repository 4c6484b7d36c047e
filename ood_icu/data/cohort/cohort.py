"""The cohort, the sources that give one, and its files: two Parquet tables and `cohort.json`."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ood_icu.data.cohort.contents import AttritionStep, CohortData, Task, outcome_in_words
from ood_icu.data.cohort.features import MOST_HOURS, Feature
from ood_icu.data.cohort.from_tables.assemble import read_frames
from ood_icu.data.reading.follow_up import labels_by
from ood_icu.data.reading.ledger import InputRecord
from ood_icu.errors import UserError
from ood_icu.store import files
from ood_icu.store.identity import class_code, digest, package_code
from ood_icu.store.store import Store

#: Version 1 had no `outcome` and no `reading`. Only a cohort with a `horizon` needs version 3.
FORMAT_VERSION, VERSION_WITHOUT_HORIZON = 3, 2
STAYS_PER_ROW_GROUP = 10_000
#: Where `hours.parquet` repeats most of `cohort.json`. pandas carries this key through an edit.
FACTS_KEY = b"PANDAS_ATTRS"


class Cohort(CohortData):
    """Stays and their hourly measurements, laid out as `CohortData` describes."""

    @classmethod
    def of(cls, data: CohortData) -> Self:
        """The same contents as a `Cohort`, which the readers cannot import."""
        return cls(**vars(data))

    @classmethod
    def from_frames(
        cls, stays: pd.DataFrame, measurements: pd.DataFrame | None = None, **keys: Any
    ) -> Self:
        """A cohort from DataFrames, checked as strictly as files are. No file is written.

        Args:
            stays: A row for each stay, with `site` and `label`.
            measurements: Wide or long, with `stay_id` and `hour`. Without it the cohort is flat.
            **keys: `task`, `outcome` and those of `data=table`, such as `static`, `hourly`, `hours`
                and `columns={"site": "hospital"}`. A time to the event takes `horizon`, any
                `competing`, and `columns={"follow_up": "days"}`.

        Example:
            >>> from ood_icu import Cohort
            >>> from ood_icu.data.sample import sample_tables
            >>> tables = sample_tables()
            >>> stays, rows = tables["stays"], tables["measurements"]
            >>> Cohort.from_frames(stays, rows, static=["age"], hourly=["lactate"], hours=24)
            <Cohort of 12,460 stays at 8 sites, 24 hours of lactate, age>
        """
        return cls.of(read_frames(stays, measurements, **keys))


class Source(Protocol):
    """A frozen dataclass whose fields are the keys of its YAML in `conf/data`."""

    def files(self) -> list[Path]:
        """Every file that `read` depends on, downloaded first where the source does that."""

    def read(self, task: str | None, hashes: Mapping[Path, str]) -> Cohort:
        """Build the cohort, without labels if `task` is None. `hashes` has each file's SHA-256."""


def save_cohort(cohort: Cohort, folder: Path) -> None:
    """Write `stays.parquet`, `hours.parquet` and `cohort.json` into `folder`."""
    # Whoever read the table alone would take the label of a censored stay for a non-event.
    stays = cohort.stays.drop(columns="label") if cohort.horizon else cohort.stays
    stays.to_parquet(folder / "stays.parquet", index=False, write_page_checksum=True)

    names = [field.name for field in fields(cohort) if field.name not in ("stays", "user_columns")]
    facts = {name: getattr(cohort, name) for name in names}
    facts["hours"] = cohort.hours.shape[1]
    facts["format_version"] = FORMAT_VERSION if cohort.horizon else VERSION_WITHOUT_HORIZON
    brief = {key: facts[key] for key in facts if key not in ("attrition", "rejected", "read_as")}
    metadata = {FACTS_KEY: json.dumps({"ood_icu": brief}, default=asdict)}
    schema = _hour_rows(cohort, slice(0)).schema.with_metadata(metadata)
    with pq.ParquetWriter(folder / "hours.parquet", schema, write_page_checksum=True) as writer:
        for start in range(0, len(cohort), STAYS_PER_ROW_GROUP):
            writer.write_table(_hour_rows(cohort, slice(start, start + STAYS_PER_ROW_GROUP)))
    (folder / "cohort.json").write_text(json.dumps(facts, default=asdict, indent=1), "utf-8")


def load_cohort(folder: Path) -> Cohort:
    """Read back what `save_cohort` wrote, trusting its order: a row per stay and hour."""
    try:
        saved = json.loads((folder / "cohort.json").read_text("utf-8"))
        facts = parse_description(saved)
        stays = pq.read_table(folder / "stays.parquet", page_checksum_verification=True).to_pandas()
        if facts["horizon"]:
            stays.insert(3, "label", labels_by(stays, facts["horizon"]))
        hours = np.empty((len(stays), facts.pop("hours"), len(facts["hourly"])), np.float32)
        with pq.ParquetFile(folder / "hours.parquet", page_checksum_verification=True) as file:
            for i, feature in enumerate(facts["hourly"]):
                values = file.reader.read_column(file.schema_arrow.names.index(feature.name))
                hours[:, :, i] = values.to_numpy().reshape(hours.shape[:2])
        attrition = tuple(AttritionStep(*step) for step in saved["attrition"])
        facts["read_as"] = InputRecord.from_json(saved.get("read_as", {}))
        return Cohort(stays, hours, attrition=attrition, rejected=saved["rejected"], **facts)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{type(error).__name__}: {str(error)[:100]}"
        raise UserError(f"{folder} is damaged ({cause}). Delete it and run again.") from None


def parse_description(saved: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that `cohort.json` of any version describes, with the number of `hours`."""
    if saved["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"This cohort has format version {saved['format_version']}. Upgrade ood_icu to read it."
        )
    kinds = {"source": str, "task": str, "hours": int, "simulated": bool, "attributes": list}
    kinds |= {"default_split": dict, "truth": dict}
    for key, kind in kinds.items():
        if not isinstance(saved[key], kind):
            raise TypeError(f"{key} is no {kind.__name__}")
    if not 0 <= saved["hours"] <= MOST_HOURS:
        raise ValueError(f"hours is {saved['hours']}")
    # Version 1 did not say what a user's label meant, and `mortality` was only the default.
    is_unnamed = saved["source"] in ("table", "yaib") and saved["task"] == Task.mortality
    return {key: saved[key] for key in kinds} | {
        "hourly": tuple(map(Feature.from_json, saved["hourly"])),
        "static": tuple(map(Feature.from_json, saved["static"])),
        "attributes": tuple(map(str, saved["attributes"])),
        "outcome": saved.get("outcome", None if is_unnamed else outcome_in_words(saved["task"])),
        "reading": dict(saved.get("reading", {})),
        "horizon": float(saved["horizon"]) if saved.get("horizon") else None,
    }


def _hour_rows(cohort: Cohort, stays: slice) -> pa.Table:
    """The rows of `hours.parquet` for these stays: one for each stay and hour."""
    values = cohort.hours[stays]
    count, hours, _ = values.shape
    ids = pa.array(cohort.stays["stay_id"].iloc[stays], pa.string())
    keys = {
        "stay_id": ids.take(np.arange(count).repeat(hours)),
        "hour": np.tile(np.arange(hours, dtype=np.int16), count),
    }
    columns = {
        feature.name: pa.array(values[:, :, i].ravel(), from_pandas=True)
        for i, feature in enumerate(cohort.hourly)
    }
    return pa.table(keys | columns)


def source_config(source: Source) -> dict[str, Any]:
    """The config from which Hydra would make `source` again."""
    kind = type(source)
    return {"_target_": f"{kind.__module__}.{kind.__qualname__}", **asdict(cast(Any, source))}


class Prepared(NamedTuple):
    """A stored cohort, with its key in the store."""

    cohort: Cohort
    key: str
    inputs: dict[str, str]  # each input file's SHA-256, by name


def stored_cohort(store: Store, source: Source, task: str | None) -> Prepared:
    """The source's cohort, which is read and put in the store unless it is there already."""
    hashes = {path: store.file_hash(path) for path in source.files()}
    inputs = dict(zip(distinct_names(list(hashes)), hashes.values(), strict=True))
    code = package_code("data"), class_code(type(source))
    key = digest(source, task, list(inputs.items()), code)
    folder = store.path / "cohorts" / key
    with files.lock(store.lock_file(key)):
        if not folder.exists():
            cohort = source.read(task, hashes)
            with files.atomic(folder, private=True) as draft:
                draft.mkdir()
                save_cohort(cohort, draft)
            del cohort  # so that memory never holds two copies
    # It is read back even when new, so that a first run is like the rest.
    with files.reading(folder, "Delete it and run again."):
        return Prepared(load_cohort(folder), key, inputs)


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name or, if another has it too, its path from the folder that holds them all."""
    counts = Counter(path.name for path in paths)
    namesakes = [path.absolute() for path in paths if counts[path.name] > 1]
    common = os.path.commonpath(namesakes) if namesakes else ""
    return [
        path.absolute().relative_to(common).as_posix() if counts[path.name] > 1 else path.name
        for path in paths
    ]
