"""The PhysioNet 2012 challenge: open stays from one hospital, whose four ICUs are the sites."""

import gzip
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ood_icu.config.keys import check_types
from ood_icu.data.cohort.builder import CohortBuilder, Readings, in_range
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.contents import (
    KNOWN_OUTCOME,
    VALID_VALUES,
    Attrition,
    AttritionStep,
    Task,
    check_task,
    long_stay_cut,
    outcome_in_words,
    rows_left_by,
    table_steps,
)
from ood_icu.data.cohort.features import HOURS, STATIC, check_hours, choose_hourly
from ood_icu.data.open_data import cache_folder, download, read_records, read_small_files
from ood_icu.data.reading.outcomes import Outcomes
from ood_icu.data.reading.scan import read_table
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
    "albumin": ["Albumin"],
    "alp": ["ALP"],
    "alt": ["ALT"],
    "ast": ["AST"],
    "bicarbonate": ["HCO3"],
    "bilirubin": ["Bilirubin"],
    "bun": ["BUN"],
    "cholesterol": ["Cholesterol"],
    "creatinine": ["Creatinine"],
    "hematocrit": ["HCT"],
    "lactate": ["Lactate"],
    "magnesium": ["Mg"],
    "paco2": ["PaCO2"],
    "pao2": ["PaO2"],
    "platelets": ["Platelets"],
    "potassium": ["K"],
    "sodium": ["Na"],
    "troponin_i": ["TroponinI"],
    "troponin_t": ["TroponinT"],
    "urine": ["Urine"],
    "ventilated": ["MechVent"],
    "wbc": ["WBC"],
}
DESCRIPTORS = {"age": "Age", "gender": "Gender", "height": "Height", "weight": "Weight"}
STATIC_FEATURES = [feature for feature in STATIC if feature.name in DESCRIPTORS]
RECORD_NAME = re.compile(r"[0-9]+\.txt")
_WORDS = pa.dictionary(pa.int32(), pa.string())
COLUMNS = {"Time": _WORDS, "Parameter": _WORDS, "Value": pa.float64()}


@dataclass(frozen=True)
class PhysioNet2012:
    """Reads whichever of `sets` lie in `root`; with no root, downloads them all into `cache`."""

    root: Path | None = None
    sets: list[str] = field(default_factory=lambda: list(SETS))
    url: str = "https://physionet.org/files/challenge-2012/1.0.0/"
    cache: Path | None = None
    hours: int | None = None
    features: Any = "paper"
    horizon: float | None = None

    def __post_init__(self) -> None:
        check_types(self)
        check_hours(self.hours, HOURS)
        if not self.sets or not set(self.sets) <= set(SETS):
            raise UserError(f"data.sets is [{listing(self.sets)}]. Choose among {listing(SETS)}.")

    def files(self) -> list[Path]:
        records, outcomes = self._locate()
        return records + [path for path in outcomes if path.exists()]

    def read(self, task: str | None, hashes: Mapping[Path, str]) -> Cohort:
        check_task(task, "physionet2012", Task.mortality, Task.long_stay)
        hours = self.hours or HOURS
        days = long_stay_cut(task, self.horizon, LONG_STAY_DAYS, hours)
        hourly = choose_hourly(self.features, list(PARAMETERS))
        records, outcomes = self._locate()
        ids, rows = _read_rows(records)
        stays = _describe(ids, rows)
        attrition = Attrition("All stays", len(stays))
        stays = attrition.keep("Age 18-89", stays, stays["age"].between(18, 89))
        stays = attrition.keep("Known unit", stays, stays["site"].notna())
        if task:
            stays = stays.assign(label=stays["stay_id"].map(_labels(outcomes, task, days)))
            stays = attrition.keep(KNOWN_OUTCOME, stays, stays["label"].notna())

        builder = CohortBuilder(stays, attrition, hourly, STATIC_FEATURES, hours)
        steps = _add_rows(builder, rows.assign(stay=stays.index.get_indexer(rows.index)))
        contents = builder.build(
            "physionet2012",
            task,
            steps,
            default_split={"test": ["medical"]},
            outcome=outcome_in_words(task, days),
            reading={"horizon": days} if self.horizon else {},
        )
        return Cohort.of(contents)

    def _locate(self) -> tuple[list[Path], list[Path]]:
        """The archives or loose records, and where each set's outcomes belong."""
        root = self.root.expanduser() if self.root else self._download()
        if not root.is_dir():
            raise UserError(f"data.root: {root} is not a folder. Leave it unset to download.")
        records, outcomes = [], []
        for name in sorted(set(self.sets)):
            archive = root / f"set-{name}.tar.gz"
            loose = (p for p in (root / f"set-{name}").rglob("*") if RECORD_NAME.fullmatch(p.name))
            paths = [archive] if archive.is_file() else sorted(loose)
            if paths:
                records += paths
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


def _describe(ids: list[str], rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each record, from its descriptors at 00:00."""
    admission = rows[(rows["minute"] == 0) & (rows["value"] != UNKNOWN)]
    stays = pd.DataFrame({"stay_id": ids, "patient_id": ids})
    unit = admission[admission["parameter"] == "ICUType"].groupby(level=0)["value"].first()
    stays["site"] = unit.map(UNITS)
    for feature in STATIC_FEATURES:
        values = admission.loc[admission["parameter"] == DESCRIPTORS[feature.name], "value"]
        first = values.groupby(level=0).first()
        mean = values[in_range(feature, values.to_numpy())].groupby(level=0).mean()
        # Where none is valid, one is kept so that it is counted as rejected.
        stays[feature.name] = mean.reindex(first.index).fillna(first)
    stays["gender"] = stays["gender"].map({0: "female", 1: "male"}).astype("str")
    return stays


def _add_rows(builder: CohortBuilder, rows: pd.DataFrame) -> list[AttritionStep]:
    """Chart the rows of hourly features, and return their attrition."""
    positions = {name: i for i, f in enumerate(builder.hourly) for name in PARAMETERS[f.name]}
    feature = [positions.get(name, -1) for name in rows["parameter"].cat.categories]
    rows = rows.assign(feature=np.array(feature)[rows["parameter"].cat.codes])
    readings = Readings(*(rows[name].to_numpy() for name in Readings._fields))
    rules = {
        "of a stay in the cohort": readings.stay >= 0,
        "of an hourly feature": readings.feature >= 0,
        f"in the first {builder.hours} h": readings.minute < 60 * builder.hours,
        "known value": readings.value != UNKNOWN,
    }
    valid = builder.add(readings.take(np.all(list(rules.values()), axis=0)))
    return table_steps("Records", rows_left_by(rules) | {VALID_VALUES: valid})


def _labels(files: list[Path], task: str, cut: float) -> dict[str, int]:
    """The label of each record, by its id. A stay of over `cut` days is long."""
    labels: dict[str, int] = {}
    for path in files:
        if not path.is_file():
            raise UserError(f"{path} is missing. It holds that set's outcomes: download it too.")
        table = read_table(path, ["RecordID", "Length_of_stay", "In-hospital_death"])
        ids = table.unique("RecordID")
        if task == Task.mortality:
            died = Outcomes(table, "In-hospital_death").known_labels()
            labels.update(zip(ids, died, strict=True))
        else:
            days = table.numbers("Length_of_stay")
            labels.update(zip(ids[days >= 0], (days[days >= 0] > cut).astype(int), strict=True))
    return labels


def _is_whole_gzip(path: Path) -> bool:
    try:
        return bool(gzip.decompress(path.read_bytes()))
    except (OSError, EOFError, zlib.error):
        return False


def _is_outcomes(path: Path) -> bool:
    return path.read_bytes().startswith(b"RecordID,")


def _read_rows(files: list[Path]) -> tuple[list[str], pd.DataFrame]:
    """The ids of the records in these archives and files, and all their rows.

    The rows have `minute`, `parameter` and `value`, and are indexed by a position among the ids.
    """
    records = list(read_small_files(files, RECORD_NAME))
    if not records:
        raise UserError(f"{files[0]} holds no record, such as 132539.txt. Download it again.")
    places: dict[str, str] = {}
    for place, stay_id, _ in records:
        if stay_id in places:
            raise UserError(f"{place} is a duplicate of {places[stay_id]}. Remove one of them.")
        places[stay_id] = place
    rows = read_records(records, COLUMNS, ",", _minutes)
    return list(places), rows.assign(minute=_minutes(rows)).rename(columns=str.lower)


def _minutes(rows: pd.DataFrame) -> pd.Series:
    return rows["Time"].map(_minute).astype(np.int64)


def _minute(time: str) -> int:
    match = re.fullmatch(r"([0-9]{1,4}):([0-9]{2})", time)
    if not match:
        raise ValueError(f"{time!r} is not a time such as 07:30")
    return 60 * int(match[1]) + int(match[2])
