"""`data=eicu`: a folder of eICU's raw tables, and the cohort rules that choose its stays."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.config.keys import check_types
from ood_icu.data.cohort.builder import CohortBuilder
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.contents import (
    KNOWN_OUTCOME,
    Attrition,
    Task,
    check_task,
    long_stay_cut,
    outcome_in_words,
)
from ood_icu.data.cohort.features import HOURS, STATIC, check_hours, choose_hourly
from ood_icu.data.eicu.layouts import LAYOUTS, STAY, EicuLayout
from ood_icu.data.eicu.measurements import EicuMeasurements
from ood_icu.data.reading.input_table import InputTable
from ood_icu.data.reading.scan import read_table
from ood_icu.errors import UserError, listing
from ood_icu.privacy.texts import MIN_PATIENTS
from ood_icu.store.files import sha256

CHECKSUMS = "SHA256SUMS.txt"
#: The simulator leaves this file, so that no result from its tables can pass for a real one.
SIMULATED = "SIMULATED.json"
#: In order of preference: PhysioNet's own files first, since they can be checked.
SUFFIXES = (".csv.gz", ".parquet", ".csv")

#: The paper's split of the hospitals (Appendix A.1). It lists 281 both as training and as excluded.
#: Here it trains.
TRAIN = """
217 272 224 253 434 157 199 220 403 252 122 95 440 207 167 148 392 281 458 365 181 226 382 271 204
141 436 244 279 407 413 205 188 383 110 420 439 337 248 429 183 140 423 443 421 227 428 144 277 318
245 389 445 208 310 165 268 264 146 200 419 411 388 202 424 180 307 435 259 197 63 79 142 449 206
249 394 152 331 171 358 400 422 444 243 416 312 176 254 194 143 338 396 73 301 300 269 280 336 402
433 210 66 215
"""
VAL = "387 390 397 417 452 459 71 92"
TEST = "108 154 184 195 196 198 256 275 283 345 384 386"

APPENDIX_A1 = {"train": TRAIN.split(), "val": VAL.split(), "test": TEST.split()}
LONG_STAY_DAYS = 7
LONG_STAY_MINUTES = LONG_STAY_DAYS * 24 * 60
#: A stay in another ICU that starts within this of the last one's end continues it.
TRANSFER_MINUTES = 15
STEP_DOWN = "stepdown/other"
ATTRIBUTES = {"region": "region", "beds": "numbedscategory", "teaching": "teachingstatus"}
_TEXT = {
    "gender": "gender",
    "diagnosis": "apacheadmissiondx",
    "hospital_status": "hospitaldischargestatus",
    "unit_status": "unitdischargestatus",
}
_NUMBERS = {
    "height": "admissionheight",
    "weight": "admissionweight",
    "year": "hospitaldischargeyear",
    "admission": "patienthealthsystemstayid",
    "visit": "unitvisitnumber",
    "minutes": "unitdischargeoffset",
}
STAY_COLUMNS = _TEXT | _NUMBERS


@dataclass(frozen=True)
class Eicu:
    """`paper_cohort` swaps the first-stay rule for those behind the paper's 30,691 stays."""

    root: Path | None = None
    tables: list[str] = field(default_factory=lambda: ["nurseCharting", "lab"])
    paper_cohort: bool = False
    hours: int | None = None
    features: Any = "paper"
    min_stays: int = MIN_PATIENTS
    horizon: float | None = None

    def __post_init__(self) -> None:
        check_types(self)
        check_hours(self.hours)
        if not self.tables or not {t.lower() for t in self.tables} <= {t.lower() for t in LAYOUTS}:
            raise UserError(
                f"data.tables is [{listing(self.tables)}]. Choose among {listing(LAYOUTS)}."
            )

    def files(self) -> list[Path]:
        root = self.folder()
        extras = [path for path in (root / CHECKSUMS, root / SIMULATED) if path.is_file()]
        return [*find_tables(root, self.table_names()).values(), *extras]

    def read(self, task: str | None, hashes: Mapping[Path, str]) -> Cohort:
        check_task(task, "eicu", Task.mortality, Task.long_stay)
        hours = self.hours or HOURS
        days = long_stay_cut(task, self.horizon, LONG_STAY_DAYS, hours)
        offered = [name for layout in self._layouts() for name in layout.features]
        hourly = choose_hourly(self.features, offered)
        root = self.folder()
        paths = find_tables(root, self.table_names())
        check_hashes(root, list(paths.values()), hashes)
        stays = read_stays(paths["patient"], paths["hospital"])
        attrition = Attrition("All stays", len(stays))
        stays = select_stays(stays, task, hours, self.paper_cohort, attrition, days)

        builder = CohortBuilder(stays, attrition, hourly, STATIC, hours)
        measurements = EicuMeasurements(builder, self.paper_cohort, self.min_stays)
        for layout in self._layouts():
            measurements.read(layout, paths[layout.name])
        if self.paper_cohort:
            charted = measurements.charted_hours()
            builder.keep("15-200 charted hours", (charted >= 15) & (charted <= 200))
        simulated = root / SIMULATED
        contents = builder.build(
            "eicu",
            task,
            measurements.steps,
            list(ATTRIBUTES),
            simulated=simulated.is_file(),
            default_split=APPENDIX_A1,
            truth=json.loads(simulated.read_bytes())["truth"] if simulated.is_file() else {},
            reading={"tables": list(self.tables)} | ({"horizon": days} if self.horizon else {}),
            outcome=outcome_in_words(task, days),
        )
        return Cohort.of(contents)

    def folder(self) -> Path:
        if self.root is None:
            raise UserError("Set data.root to the folder that holds eICU's patient.csv.gz.")
        return self.root.expanduser()

    def table_names(self) -> list[str]:
        return ["patient", "hospital", *(layout.name for layout in self._layouts())]

    def _layouts(self) -> list[EicuLayout]:
        chosen = {table.lower() for table in self.tables}
        return [layout for name, layout in LAYOUTS.items() if name.lower() in chosen]


def find_tables(root: Path, names: Sequence[str]) -> dict[str, Path]:
    """The file of each named table, whatever its letter case."""
    if not root.is_dir():
        raise UserError(f"data.root: {root} is not a folder. Name the one with patient.csv.gz.")
    files = {path.name.lower(): path for path in sorted(root.iterdir()) if path.is_file()}
    paths = {
        name: files[name.lower() + suffix]
        for name in ("patient", "hospital", *LAYOUTS)
        for suffix in reversed(SUFFIXES)  # so that the preferred one is assigned last
        if name.lower() + suffix in files
    }
    for name in names:
        if name not in paths:
            present = ",".join(table for table in LAYOUTS if table in paths)
            other = f", or read what is there: 'data.tables=[{present}]'"
            raise UserError(
                f"{root} has no table {name} ({name}.csv.gz, .csv or .parquet). "
                f"Add it{other if present and name in LAYOUTS else ''}."
            )
    return {name: paths[name] for name in names}


def check_hashes(root: Path, paths: Sequence[Path], hashes: Mapping[Path, str]) -> None:
    """Check each file that the folder's own list names, hashing any that `hashes` lacks."""
    if not (root / CHECKSUMS).is_file():
        return
    lines = (root / CHECKSUMS).read_text("utf-8-sig", errors="replace").lower().splitlines()
    entries = (line.split(maxsplit=1) for line in lines if len(line.split()) > 1)
    published = {name.strip().lstrip("*").removeprefix("./"): digest for digest, name in entries}
    for path in paths:
        expected = published.get(path.name.lower())
        if expected and (hashes.get(path) or sha256(path)) != expected:
            raise UserError(
                f"{path} does not match its checksum in {CHECKSUMS}: it is truncated, corrupt or "
                "edited. Download it again or, if the edit is yours, remove its line there."
            )


def read_stays(patient: Path, hospital: Path) -> pd.DataFrame:
    """Every stay, with its hospital's attributes. `key` is the stay's id as a number."""
    required = [STAY, "uniquepid", "hospitalid", "age", *STAY_COLUMNS.values()]
    table = read_table(patient, required, ["unitstaytype", "hospitaladmitoffset"])
    ids = table.unique(STAY)
    is_whole = ids.str.fullmatch("0|[1-9][0-9]{0,14}").to_numpy()
    table.refuse(STAY, ~is_whole, "is not a whole number, as eICU's stay ids are.")
    stays = pd.DataFrame(
        {
            "stay_id": ids,
            "patient_id": table.text("uniquepid"),
            "site": table.text("hospitalid"),
            "key": ids.astype(np.int64),
            "age": _ages(table),
        }
    )
    for name, column in _TEXT.items():
        stays[name] = table.text(column, allow_missing=True)
    for name, column in _NUMBERS.items():
        stays[name] = table.numbers(column, allow_missing=True)
    stays = stays.assign(is_icu=True, start=np.nan)
    if "unitstaytype" in table:
        stays["is_icu"] = table.text("unitstaytype", allow_missing=True).str.lower() != STEP_DOWN
    if "hospitaladmitoffset" in table:  # `start` is on the clock of the hospital admission
        stays["start"] = -table.numbers("hospitaladmitoffset", allow_missing=True)
    gender = stays["gender"].str.lower()
    stays["gender"] = gender.where(gender.isin(["female", "male"]))
    stays = stays.join(_read_hospitals(hospital), on="site")
    return stays.fillna(dict.fromkeys(ATTRIBUTES, "Missing"))


def select_stays(
    stays: pd.DataFrame,
    task: str | None,
    hours: int,
    paper_rules: bool,
    attrition: Attrition,
    days: float,
) -> pd.DataFrame:
    """Apply every rule that needs no measurement, and add the label. A long stay is over `days`."""
    if paper_rules:
        stays = stays.assign(icu_minutes=stays["minutes"])
        stays = attrition.keep("Age 18-89", stays, stays["age"].between(18, 89))
        stays = attrition.keep("Only stay", stays, ~stays["patient_id"].duplicated(keep=False))
        stays = attrition.keep("Known gender", stays, stays["gender"].notna())
    else:
        stays = attrition.keep("ICU stay", stays, stays["is_icu"], f"any type but {STEP_DOWN}")
        stays = _first_stays(stays.assign(icu_minutes=_minutes_with_transfers(stays)), attrition)
        stays = attrition.keep("Age 18-89", stays, stays["age"].between(18, 89))
        moved = (stays["minutes"] < 60 * hours) & (stays["icu_minutes"] > stays["minutes"])
        stays = attrition.keep(f"No transfer to another ICU before {hours} h", stays, ~moved)
    stays = attrition.keep(f"In the unit at {hours} h", stays, stays["minutes"] >= 60 * hours)
    if task is None:
        return stays
    died = stays["hospital_status"] == "Expired"
    lived = (stays["hospital_status"] == "Alive") & (stays["unit_status"] != "Expired")
    label = died if task == Task.mortality else stays["icu_minutes"] > days * 24 * 60
    return attrition.keep(KNOWN_OUTCOME, stays.assign(label=label.astype(np.int8)), died | lived)


def _minutes_with_transfers(stays: pd.DataFrame) -> pd.Series:
    """The minutes from each stay's start to the end of the ICU stays that directly follow it."""
    stays = stays.sort_values(["patient_id", "admission", "start", "visit"])
    end = stays["start"] + stays["minutes"]
    previous_end = end.groupby([stays["patient_id"], stays["admission"]]).shift()
    is_transfer = (stays["start"] - previous_end).abs() <= TRANSFER_MINUTES
    last_end = end.groupby((~is_transfer).cumsum()).transform("max")
    return (last_end - stays["start"]).fillna(stays["minutes"])


def _first_stays(stays: pd.DataFrame, attrition: Attrition) -> pd.DataFrame:
    """Each patient's first stay."""
    # eICU has no dates, so only an id can choose between admissions of one year and age.
    stays = stays.sort_values(["year", "age", "admission", "visit", "key"])
    is_first = ~stays["patient_id"].duplicated()
    same_time = stays.groupby(["patient_id", "year", "age"], dropna=False)["admission"]
    tied = (same_time.transform("nunique") > 1) & is_first
    note = f"the lowest admission id decided for {tied.sum()} patients"
    return attrition.keep("First stay", stays, is_first, note)


def _ages(table: InputTable) -> np.ndarray:
    ages = table.readings("age")
    table.refuse("age", ages.unreadable, "is neither a number nor '> 89'. Correct it.")
    return np.where(ages.censored & (ages.values == 89), 90, ages.values)


def _read_hospitals(path: Path) -> pd.DataFrame:
    table = read_table(path, ["hospitalid", *ATTRIBUTES.values()])
    hospitals = pd.DataFrame(
        {name: table.text(column, allow_missing=True) for name, column in ATTRIBUTES.items()}
    )
    spelled = {"t": "yes", "true": "yes", "1": "yes", "f": "no", "false": "no", "0": "no"}
    hospitals["teaching"] = hospitals["teaching"].str.lower().replace(spelled)
    return hospitals.set_index(table.unique("hospitalid"))
