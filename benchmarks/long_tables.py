"""Time `prepare` on a simulated long table and on one a tenth its size, and on MEDS events.

python -m benchmarks.long_tables              # 30 million rows, and 10 million MEDS events
python -m benchmarks.long_tables --scale 0.1
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import measure

ROWS, EVENTS = 30_000_000, 10_000_000
ROWS_OF_A_STAY, STAYS_AT_A_TIME, SITES = 500, 2000, 50
MOST_GIGABYTES, MOST_TIME_RATIO = 2, 12


def simulate(rows):
    """Batches of stays and of their readings: the paper's 14 features, and two that are unread."""
    import numpy as np
    import pandas as pd

    from ood_icu.data.cohort.features import HOURLY

    rng = np.random.default_rng(0)
    names = np.array([feature.name for feature in HOURLY] + ["cvp", "pain"])
    normals = np.array([feature.normal for feature in HOURLY] + [8, 3])
    for first in range(0, rows // ROWS_OF_A_STAY, STAYS_AT_A_TIME):
        ids = np.arange(first, min(first + STAYS_AT_A_TIME, rows // ROWS_OF_A_STAY))
        labels = rng.random(len(ids)) < 0.1
        stays = pd.DataFrame({"stay_id": ids, "site": ids % SITES, "label": labels})
        feature = rng.integers(len(names), size=len(ids) * ROWS_OF_A_STAY)
        readings = {
            "stay_id": ids.repeat(ROWS_OF_A_STAY),
            "hour": rng.uniform(0, 47.99, len(feature)).round(2),
            "feature": names[feature],
            "value": (normals[feature] * rng.uniform(0.96, 1, len(feature))).round(2),
        }
        yield stays, pd.DataFrame(readings)


def write_long_table(folder, rows):
    import pyarrow as pa
    import pyarrow.csv

    folder.mkdir()
    for i, tables in enumerate(simulate(rows)):
        options = pyarrow.csv.WriteOptions(include_header=i == 0, quoting_style="none")
        for name, table in zip(("stays", "measurements"), tables, strict=True):
            with (folder / f"{name}.csv").open("ab") as file:
                pyarrow.csv.write_csv(pa.Table.from_pandas(table), file, options)


def write_meds(folder, events):
    import pandas as pd

    (folder / "data").mkdir(parents=True)
    (folder / "labels").mkdir()
    start = pd.Timestamp("2150-01-01")
    for i, (stays, rows) in enumerate(simulate(events)):
        shard = {
            "subject_id": rows["stay_id"],
            "time": (start + pd.to_timedelta(rows["hour"], unit="h")).astype("datetime64[us]"),
            "code": "LAB//" + rows["feature"],
            "numeric_value": rows["value"].astype("float32"),
            "hospital": rows["stay_id"] % SITES,
        }
        pd.DataFrame(shard).to_parquet(folder / "data" / f"{i}.parquet")
        labels = {
            "subject_id": stays["stay_id"],
            "prediction_time": start + pd.Timedelta(hours=48),
            "boolean_value": stays["label"],
        }
        pd.DataFrame(labels).to_parquet(folder / "labels" / f"{i}.parquet")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1.0, help="1 needs 1 GB on disk")
    scale = parser.parse_args().scale
    meds = "data=meds", "data.labels=labels", "data.site=hospital", "data.hours=48"
    runs = {
        "long table, a tenth": (write_long_table, round(scale * ROWS / 10), ["data=table"]),
        "long table": (write_long_table, round(scale * ROWS), ["data=table"]),
        "MEDS": (write_meds, round(scale * EVENTS), meds),
    }
    print(f"Simulated; {os.cpu_count()} cores")
    print(f"{'':20}{'rows':>12}{'MB':>7}{'seconds':>9}{'peak GB':>9}")
    costs = {}
    for name, (write, rows, keys) in runs.items():
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch) / "source"
            # In its own process: a child's peak memory starts from its parent's.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(write, (root, rows))
            size = sum(path.stat().st_size for path in root.rglob("*")) / 1e6
            paths = f"data.root='{root}'", f"store='{scratch}/store'", f"out='{scratch}/out'"
            cost = costs[name] = measure("-m", "ood_icu.prepare", *keys, *paths)
        print(f"{name:20}{rows:12,}{size:7.0f}{cost.seconds:9.1f}{cost.gigabytes:9.2f}", flush=True)
    ratio = costs["long table"].seconds / costs["long table, a tenth"].seconds
    print(f"Ten times the rows take {ratio:.1f} times as long; the target is {MOST_TIME_RATIO}.")
    if ratio > MOST_TIME_RATIO or max(cost.gigabytes for cost in costs.values()) > MOST_GIGABYTES:
        sys.exit(f"Missed: the time ratio, or {MOST_GIGABYTES} GB of memory.")


if __name__ == "__main__":
    main()
