"""eICU's `patient` and `hospital` tables into stays, by the cohort rules in their order."""

from pathlib import Path

import numpy as np
import pandas as pd

from ood_icu.data.cohort.contents import KNOWN_OUTCOME, Attrition, Task
from ood_icu.data.eicu.layouts import STAY
from ood_icu.data.reading.input_table import InputTable
from ood_icu.data.reading.scan import read_table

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
