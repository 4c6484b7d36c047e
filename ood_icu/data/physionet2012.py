"""The PhysioNet 2012 challenge: open stays from one hospital, whose four ICUs are the sites."""

import gzip
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.attrition import Attrition
from ood_icu.data.charts import Chart, in_range, is_measured, rejected_by_site, stack
from ood_icu.data.cohort import Cohort, Task
from ood_icu.data.download import cache_folder, download
from ood_icu.data.features import HOURLY, HOURS, STATIC
from ood_icu.data.physionet_records import RECORD_NAME, read_records
from ood_icu.data.tabular.labels import read_known_labels
from ood_icu.data.tabular.scan import read_table
from ood_icu.errors import UserError, listing

SETS = ("a", "b", "c")
UNITS = {1: "coronary", 2: "cardiac_surgery", 3: "medical", 4: "surgical"}
UNKNOWN = -1
LONG_STAY_DAYS = 14
PARAMETERS = {
    "heart_rate": ["HR"],
    "map": ["MAP", "NIMAP"],
    "diastolic_bp": ["DiasABP", "NIDiasABP"],
    "systolic_bp": ["SysABP", "NISysABP"],
    "spo2": ["SaO2"],
    "respiratory_rate": ["RespRate"],
    "temperature": ["Temp"],
    "glucose": ["Glucose"],
    "fio2": ["FiO2"],
    "ph": ["pH"],
    "gcs_total": ["GCS"],
}
DESCRIPTORS = {"age": "Age", "gender": "Gender", "height": "Height", "weight": "Weight"}


@dataclass(frozen=True)
class PhysioNet2012:
    """Reads whichever of `sets` lie in `root`; with no root, downloads them all into `cache`."""

    root: Path | None = None
    sets: list[str] = field(default_factory=lambda: list(SETS))
    url: str = "https://physionet.org/files/challenge-2012/1.0.0/"
    cache: Path | None = None

    def __post_init__(self) -> None:
        if not self.sets or not set(self.sets) <= set(SETS):
            raise UserError(f"data.sets is [{listing(self.sets)}]. Choose among {listing(SETS)}.")

    def files(self) -> list[Path]:
        records, outcomes = self._locate()
        return records + [path for path in outcomes if path.exists()]

    def read(self, task: Task | None, hashes: Mapping[Path, str]) -> Cohort:
        records, outcomes = self._locate()
        ids, rows = read_records(records)
        stays, rejected = _describe(ids, rows)
        charts, row_attrition = _chart(len(ids), rows)
        hours = stack(charts)
        rejected |= {chart.feature.name: chart.rejected for chart in charts}

        attrition = Attrition("All stays", len(stays))
        stays = attrition.keep("Age 18-89", stays, stays["age"].between(18, 89))
        stays = attrition.keep("Known unit", stays, stays["site"].notna())
        if task:
            stays = stays.assign(label=stays["stay_id"].map(_labels(outcomes, task)))
            stays = attrition.keep("Known outcome", stays, stays["label"].notna())
            stays = stays.astype({"label": np.int8})
        rejected = {name: counts[stays.index] for name, counts in rejected.items()}
        rejected_at_sites = rejected_by_site(stays["site"], rejected)
        stays = attrition.keep("Measured", stays, is_measured(hours)[stays.index])
        return Cohort(
            stays.filter(["stay_id", "patient_id", "site", "label", *DESCRIPTORS]),
            hours[stays.index],
            hourly=tuple(chart.feature for chart in charts),
            static=tuple(feature for feature in STATIC if feature.name in DESCRIPTORS),
            source="physionet2012",
            task=task or Task.mortality,
            attrition=(*attrition.steps, *row_attrition.steps),
            rejected=rejected_at_sites,
            default_split={"test": ["medical"]},
        )

    def _locate(self) -> tuple[list[Path], list[Path]]:
        """The archives or loose records, and where each set's outcomes belong."""
        root = self.root.expanduser() if self.root else self._download()
        if not root.is_dir():
            raise UserError(f"data.root: {root} is not a folder. Leave it unset to download.")
        records, outcomes = [], []
        for name in sorted(set(self.sets)):
            archive = root / f"set-{name}.tar.gz"
            loose = (p for p in (root / f"set-{name}").rglob("*") if RECORD_NAME.fullmatch(p.name))
            if found := [archive] if archive.is_file() else sorted(loose):
                records += found
                outcomes.append(root / f"Outcomes-{name}.txt")
        if not records:
            raise UserError(
                f"{root} holds no set-{self.sets[0]}.tar.gz, nor a folder set-{self.sets[0]} of "
                "records. Set data.root to the folder that does, or leave it unset to download."
            )
        return records, outcomes

    def _download(self) -> Path:
        folder = cache_folder(self.cache, "physionet2012", self.url)
        for name in self.sets:
            download(self.url, folder / f"set-{name}.tar.gz", _is_whole_gzip)
            download(self.url, folder / f"Outcomes-{name}.txt", _is_outcomes)
        return folder


def _describe(ids: list[str], rows: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, NDArray]]:
    """A row for each record, from its descriptors at 00:00, and how many of them were rejected."""
    admission = rows[(rows["minute"] == 0) & (rows["value"] != UNKNOWN)]
    stays = pd.DataFrame({"stay_id": ids, "patient_id": ids})
    unit = admission[admission["parameter"] == "ICUType"].groupby("record")["value"].first()
    stays["site"] = unit.map(UNITS)
    rejected: dict[str, NDArray] = {}
    for feature in STATIC:
        if feature.name in DESCRIPTORS:
            given = admission[admission["parameter"] == DESCRIPTORS[feature.name]]
            valid = in_range(feature, given["value"].to_numpy())
            stays[feature.name] = given[valid].groupby("record")["value"].mean()
            rejected[feature.name] = np.bincount(given["record"][~valid], minlength=len(ids))
    stays["gender"] = stays["gender"].map({0: "female", 1: "male"}).astype("str")
    return stays, rejected


def _chart(stays: int, rows: pd.DataFrame) -> tuple[list[Chart], Attrition]:
    attrition = Attrition("Records: all rows", len(rows), "rows")
    hourly = [name for names in PARAMETERS.values() for name in names]
    for step, rule in {
        "of an hourly feature": lambda rows: rows["parameter"].isin(hourly),
        "in the first 48 h": lambda rows: rows["minute"] < 60 * HOURS,
        "known value": lambda rows: rows["value"] != UNKNOWN,
    }.items():
        before, rows = len(rows), rows[rule(rows)]
        attrition.drop(f"Records: {step}", before - len(rows))
    charts = [Chart(feature, stays) for feature in HOURLY if feature.name in PARAMETERS]
    for chart in charts:
        own = rows[rows["parameter"].isin(PARAMETERS[chart.feature.name])]
        chart.add(*(own[name].to_numpy() for name in ("record", "minute", "value")))
    attrition.drop("Records: valid value", sum(chart.rejected.sum() for chart in charts))
    return charts, attrition


def _labels(files: list[Path], task: Task) -> dict[str, int]:
    labels: dict[str, int] = {}
    for path in files:
        if not path.is_file():
            raise UserError(f"{path} is missing. It holds that set's outcomes: download it too.")
        table = read_table(path, ["RecordID", "Length_of_stay", "In-hospital_death"])
        ids = table.unique("RecordID")
        if task == Task.mortality:
            labels.update(zip(ids, read_known_labels(table, "In-hospital_death"), strict=True))
        else:
            days = table.numbers("Length_of_stay")
            labels.update(zip(ids[days >= 0], 1 * (days[days >= 0] > LONG_STAY_DAYS), strict=True))
    return labels


def _is_whole_gzip(path: Path) -> bool:
    try:
        return bool(gzip.decompress(path.read_bytes()))
    except (OSError, EOFError, zlib.error):
        return False


def _is_outcomes(path: Path) -> bool:
    return path.read_bytes().startswith(b"RecordID,")
