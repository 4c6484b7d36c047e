"""A cohort on disk: `stays.parquet`, `hours.parquet` and `cohort.json`."""

import json
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ood_icu.data.cohort import Cohort, Step, Task
from ood_icu.data.features import Feature

STAYS_PER_ROW_GROUP = 10_000
#: Where `hours.parquet` repeats most of `cohort.json`. pandas carries this key through an edit.
FACTS_KEY = b"PANDAS_ATTRS"


def save_cohort(cohort: Cohort, folder: Path) -> None:
    cohort.stays.to_parquet(folder / "stays.parquet", index=False)
    facts = {f.name: getattr(cohort, f.name) for f in fields(cohort) if f.name != "stays"}
    facts |= {"format_version": 1, "hours": cohort.hours.shape[1]}
    brief = {key: facts[key] for key in facts if key not in ("attrition", "rejected")}
    metadata = {FACTS_KEY: json.dumps({"ood_icu": brief}, default=asdict)}
    schema = _hour_rows(cohort, slice(0)).schema.with_metadata(metadata)
    with pq.ParquetWriter(folder / "hours.parquet", schema) as writer:
        for start in range(0, len(cohort), STAYS_PER_ROW_GROUP):
            writer.write_table(_hour_rows(cohort, slice(start, start + STAYS_PER_ROW_GROUP)))
    (folder / "cohort.json").write_text(json.dumps(facts, default=asdict, indent=1), "utf-8")


def load_cohort(folder: Path) -> Cohort:
    """Read back what `save_cohort` wrote, trusting its order: a row per stay and hour."""
    facts = json.loads((folder / "cohort.json").read_text("utf-8"))
    stays = pd.read_parquet(folder / "stays.parquet")
    hourly = tuple(Feature(**feature) for feature in facts["hourly"])
    hours = np.empty((len(stays), facts["hours"], len(hourly)), np.float32)
    for i, feature in enumerate(hourly):
        column = pq.read_table(folder / "hours.parquet", columns=[feature.name])[0]
        hours[:, :, i] = column.to_numpy().reshape(hours.shape[:2])
    return Cohort(
        stays,
        hours,
        hourly,
        static=tuple(Feature(**feature) for feature in facts["static"]),
        task=Task(facts["task"]),
        attributes=tuple(facts["attributes"]),
        attrition=tuple(Step(*step) for step in facts["attrition"]),
        **{
            key: facts[key] for key in ("source", "simulated", "rejected", "default_split", "truth")
        },
    )


def _hour_rows(cohort: Cohort, stays: slice) -> pa.Table:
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
