"""The PhysioNet 2019 challenge: sepsis in open stays from two hospital systems.

A record ends within hours of sepsis, so its length gives the outcome away. All stays are therefore
judged at one landmark: those still recorded and free of sepsis then, on their hours until then.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ood_icu.config.keys import check_types
from ood_icu.data.cohort.builder import CohortBuilder, Readings
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.contents import (
    VALID_VALUES,
    Attrition,
    AttritionStep,
    Task,
    check_task,
    table_steps,
)
from ood_icu.data.cohort.features import STATIC, Feature, check_hours, choose_hourly
from ood_icu.data.open_data import read_records, read_small_files
from ood_icu.errors import UserError

LANDMARK_HOURS, LONGEST_RECORD_HOURS = 12, 336
PUBLISHED_STAYS = {"A": 20_336, "B": 20_000}
RECORD_NAME = re.compile(r"p[0-9]+\.psv")
RECORDS_AT_A_TIME = 2000
FETCH = "aws s3 sync --no-sign-request s3://physionet-open/challenge-2019/1.0.0/training/ DIR"
COLUMNS = {
    "heart_rate": "HR",
    "spo2": "O2Sat",
    "temperature": "Temp",
    "systolic_bp": "SBP",
    "map": "MAP",
    "diastolic_bp": "DBP",
    "respiratory_rate": "Resp",
    "etco2": "EtCO2",
    "base_excess": "BaseExcess",
    "bicarbonate": "HCO3",
    "fio2": "FiO2",
    "ph": "pH",
    "paco2": "PaCO2",
    "sao2": "SaO2",
    "ast": "AST",
    "bun": "BUN",
    "alp": "Alkalinephos",
    "calcium": "Calcium",
    "chloride": "Chloride",
    "creatinine": "Creatinine",
    "bilirubin_direct": "Bilirubin_direct",
    "glucose": "Glucose",
    "lactate": "Lactate",
    "magnesium": "Magnesium",
    "phosphate": "Phosphate",
    "potassium": "Potassium",
    "bilirubin": "Bilirubin_total",
    "troponin_i": "TroponinI",
    "hematocrit": "Hct",
    "hemoglobin": "Hgb",
    "ptt": "PTT",
    "wbc": "WBC",
    "fibrinogen": "Fibrinogen",
    "platelets": "Platelets",
}
DESCRIPTORS = ["Age", "Gender", "Unit1", "Unit2", "HospAdmTime"]
HEADER = [*COLUMNS.values(), *DESCRIPTORS, "ICULOS", "SepsisLabel"]
STATIC_FEATURES = (
    *(feature for feature in STATIC if feature.name in ("age", "gender")),
    Feature("hours_before_icu"),
)


@dataclass(frozen=True)
class PhysioNet2019:
    """`hours` is the landmark. `root` holds `training_setA` and `training_setB`, packed or not."""

    root: Path | None = None
    hours: int | None = None
    features: Any = "all"

    def __post_init__(self) -> None:
        check_types(self)
        check_hours(self.hours, LONGEST_RECORD_HOURS - 1)

    def files(self) -> list[Path]:
        return [path for paths in self._locate().values() for path in paths]

    def read(self, task: str | None, hashes: Mapping[Path, str]) -> Cohort:
        check_task(task, "physionet2019", Task.sepsis)
        hourly = choose_hourly(self.features, list(COLUMNS))
        landmark = self.hours or LANDMARK_HOURS
        parts = [
            _split_at(landmark, rows, site)
            for site, paths in self._locate().items()
            for rows in _read_records(paths)
        ]
        stays, rows = (pd.concat(tables) for tables in zip(*parts, strict=True))
        twice = stays.index[stays.index.duplicated()]
        if len(twice):
            raise UserError(f"{self.root} holds the record {twice[0]} twice. Remove one of them.")

        attrition = Attrition("All stays", len(stays), note=_shortfall(stays["site"]))
        stays = attrition.keep("Age 18 or more", stays, stays["age"] >= 18)
        stays = attrition.keep(f"Recorded after hour {landmark}", stays, stays["end"] > landmark)
        stays = attrition.keep(f"No sepsis by hour {landmark}", stays, ~stays["early_sepsis"])
        builder = CohortBuilder(stays, attrition, hourly, STATIC_FEATURES, landmark)
        steps = _add_rows(builder, rows[rows.index.isin(stays.index)], stays.index)
        split = {"test": ["B"]} if stays["site"].nunique() > 1 else {}
        return Cohort.of(builder.build("physionet2019", task, steps, ["unit"], default_split=split))

    def _locate(self) -> dict[str, list[Path]]:
        """Each system's loose records, or else its archive."""
        cure = f"Fetch the records with `{FETCH}`, and set data.root=DIR."
        if self.root is None:
            raise UserError(f"PhysioNet 2019 has no archive that could be downloaded. {cure}")
        root = self.root.expanduser()
        root = root / "training" if (root / "training").is_dir() else root
        paths = {}
        for site in PUBLISHED_STAYS:
            folder = root / f"training_set{site}"
            loose = sorted(p for p in folder.rglob("*.psv") if RECORD_NAME.fullmatch(p.name))
            packed = [p for p in map(folder.with_suffix, (".tar.gz", ".zip")) if p.is_file()]
            if loose or packed:
                paths[site] = loose or packed[:1]
        if not paths:
            raise UserError(f"{root} holds no training_setA or training_setB. {cure}")
        return paths


def _add_rows(builder: CohortBuilder, rows: pd.DataFrame, ids: pd.Index) -> list[AttritionStep]:
    """Chart the rows of the stays with these `ids`, and return the attrition of their values."""
    values = rows[[COLUMNS[feature.name] for feature in builder.hourly]].to_numpy()
    row, feature = np.nonzero(~np.isnan(values))
    stay = ids.get_indexer(rows.index)
    minute = 60 * (rows["ICULOS"].to_numpy() - 1)
    valid = builder.add(Readings(stay[row], minute[row], feature, values[row, feature]))
    left = {f"values in the first {builder.hours} h": len(row), VALID_VALUES: valid}
    return table_steps("Records", left, "values")


def _read_records(paths: list[Path]) -> Iterator[pd.DataFrame]:
    """The rows of many records at a time, indexed by their record's name."""
    records = read_small_files(paths, RECORD_NAME)
    batch = list(islice(records, RECORDS_AT_A_TIME))
    if not batch:
        raise UserError(f"{paths[0]} holds no record, such as p000001.psv. Fetch it again.")
    while batch:
        rows = read_records(batch, dict.fromkeys(HEADER, pa.float64()), "|", _check_rows)
        yield rows.set_index(pd.Index([record.stem for record in batch])[rows.index])
        batch = list(islice(records, RECORDS_AT_A_TIME))


def _check_rows(rows: pd.DataFrame) -> None:
    if not (rows["SepsisLabel"].isin([0, 1]) & (rows["ICULOS"] >= 1)).all():
        raise ValueError("a row lacks its ICULOS or its SepsisLabel")


def _split_at(landmark: int, rows: pd.DataFrame, site: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each stay, and the rows up to the landmark. Later ones give only the label."""
    early = rows[rows["ICULOS"] <= landmark]
    whole = rows.groupby(level=0)[["ICULOS", "SepsisLabel"]].max()
    # A record that starts after the landmark has no measurement before it, and so is dropped.
    first = rows.sort_values("ICULOS", kind="stable").groupby(level=0).head(1).reindex(whole.index)
    unit = np.select([first["Unit1"] == 1, first["Unit2"] == 1], ["medical", "surgical"], "unknown")
    stays = pd.DataFrame(
        {
            "stay_id": whole.index,
            "patient_id": whole.index,
            "site": site,
            "label": whole["SepsisLabel"],
            "age": first["Age"].clip(upper=90),  # 100 stands for any age over 89
            "gender": first["Gender"].map({0: "female", 1: "male"}).astype("str"),
            "hours_before_icu": -first["HospAdmTime"],
            "unit": np.char.add(f"{site}_", unit),
            "end": whole["ICULOS"],
            "early_sepsis": whole.index.isin(early.index[early["SepsisLabel"] == 1]),
        }
    )
    return stays, early


def _shortfall(sites: pd.Series) -> str:
    """A note on missing records. PhysioNet's listings stop early, so a crawled copy lacks some."""
    counts = {site: int((sites == site).sum()) for site in PUBLISHED_STAYS}
    return "; ".join(
        f"set {site} has {counts[site]:,} of its {published:,} records"
        for site, published in PUBLISHED_STAYS.items()
        if counts[site] < published
    )
