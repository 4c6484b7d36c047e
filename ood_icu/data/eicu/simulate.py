"""Simulated files in eICU's raw layout, which read back to a known cohort.

The cohort's stays lie among others that the rules drop, and its values among rows that must not
count. `python -m ood_icu.data.eicu.simulate` writes them.
"""

import argparse
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip
from numpy.typing import NDArray
from scipy.special import ndtri

from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.contents import Task
from ood_icu.data.cohort.features import HOURLY, HOURS, STATIC
from ood_icu.data.eicu.layouts import GCS_WORDS, LAB, NURSE_CHARTING, EicuLayout
from ood_icu.data.eicu.source import (
    APPENDIX_A1,
    ATTRIBUTES,
    CHECKSUMS,
    LONG_STAY_MINUTES,
    SIMULATED,
    STAY_COLUMNS,
)
from ood_icu.data.synthetic import Synthetic
from ood_icu.errors import UserError
from ood_icu.store.files import sha256

STAYS_PER_BLOCK = 2000
HEADERS = {
    NURSE_CHARTING.name: "nursingchartid,patientunitstayid,nursingchartoffset,"
    "nursingchartentryoffset,nursingchartcelltypecat,nursingchartcelltypevallabel,"
    "nursingchartcelltypevalname,nursingchartvalue\n",
    LAB.name: "labid,patientunitstayid,labresultoffset,labtypeid,labname,labresult,labresulttext,"
    "labmeasurenamesystem,labmeasurenameinterface,labresultrevisedoffset\n",
}
#: In minutes, as eICU's times are.
WINDOW = 60 * HOURS

#: Every stay of the cohort lasts this many hours, so that it has the paper's 15 to 200 charted.
SHORTEST_HOURS, LONGEST_HOURS = 64, 199

#: Why another stay is dropped, how often, and the values that make it so.
OTHER_STAYS: dict[str, tuple[float, dict[str, str]]] = {
    "short": (0.76, {}),
    "readmitted": (0.17, {"unitvisitnumber": "3"}),
    "over 89": (0.04, {"age": "> 89"}),
    "child": (0.005, {"age": "16"}),
    "no age": (0.005, {"age": ""}),
    "no outcome": (0.015, {"hospitaldischargestatus": ""}),
    "died, yet left alive": (0.005, {"unitdischargestatus": "Expired"}),
}

_ASSESSED = ["Pain", "Neurological", "Gastrointestinal", "Respiratory", "Eye, Ear, Nose, Throat"]
_CHEMISTRY = {"potassium": 4, "sodium": 139, "chloride": 104, "creatinine": 1.4, "BUN": 25}
_BLOOD_COUNT = {"Hgb": 10, "Hct": 31, "platelets x 1000": 210, "WBC x 1000": 11, "MCV": 90}
#: The values of a signal that is no number.
WORDS = ["WDL", "X", "N/A", "None", "Oral", "nasal cannula", "room air", "ventilator"]
#: Texts that are no valid value of any feature.
INVALID = [
    "0",
    "-1",
    "99999",
    "Unable to score due to medication",
    "Trached or intubated",
    "see note",
]
TRAP_SHARE = 0.02
VALUES_OF_A_SIGNAL = 64


class Signal(NamedTuple):
    """A signal's weight among its table's rows, and its typical values."""

    key: tuple[str, ...]
    weight: float
    mean: float = 0
    sd: float = 0
    decimals: int = 0

    def typical_texts(self) -> list[str]:
        """Evenly spaced quantiles of a normal distribution, or words if the signal is no number."""
        quantiles = ndtri((np.arange(VALUES_OF_A_SIGNAL) + 0.5) / VALUES_OF_A_SIGNAL)
        if not self.mean:
            return [WORDS[int(3 * abs(z))] for z in quantiles]
        return [f"{self.mean + self.sd * z:.{self.decimals}f}" for z in quantiles]


def _pressures(label: str, weight: float) -> list[Signal]:
    parts = {"Systolic": (120, 20), "Diastolic": (64, 13), "Mean": (80, 14)}
    return [Signal((label, f"{label} {part}"), weight, *typical) for part, typical in parts.items()]


#: The background of each table. The weights are estimates of the real mix, not counts of it.
BACKGROUND = {
    NURSE_CHARTING.name: [
        Signal(("Heart Rate", "Heart Rate"), 10, 86, 18),
        Signal(("Respiratory Rate", "Respiratory Rate"), 9, 19, 5),
        Signal(("O2 Saturation", "O2 Saturation"), 8, 96, 2),
        *_pressures("Non-Invasive BP", 8),
        *_pressures("Invasive BP", 2),
        Signal(("Temperature", "Temperature (C)"), 4, 36.9, 0.6, 1),
        Signal(("Temperature", "Temperature (F)"), 4, 98.4, 1.1, 1),
        Signal(("Glasgow coma score", "GCS Total"), 2, 13, 1),
        Signal(("Glasgow coma score", "Eyes"), 1.5, 3.4, 0.4),
        Signal(("Glasgow coma score", "Motor"), 1.5, 5.4, 0.4),
        Signal(("Glasgow coma score", "Verbal"), 1.5, 4, 0.5),
        Signal(("Bedside Glucose", "Bedside Glucose"), 1, 145, 40),
        Signal(("O2 L/%", "O2 L/%"), 4, 4, 1.5),
        Signal(("Pain Score/Goal", "Pain Score"), 4, 3, 1),
        Signal(("Temperature", "Temperature Location"), 4),
        Signal(("O2 Admin Device", "O2 Admin Device"), 5),
        Signal(("Delirium Scale/Score", "Delirium Score"), 2),
        *(Signal((f"{system} Assessment", "Value"), 1.7) for system in _ASSESSED),
    ],
    LAB.name: [
        Signal(("bedside glucose",), 7, 145, 40),
        Signal(("glucose",), 3.5, 135, 40),
        Signal(("pH",), 1, 7.38, 0.07, 2),
        Signal(("FiO2",), 1, 50, 12),
        *(Signal((name,), 10, mean, mean / 8, 1) for name, mean in _CHEMISTRY.items()),
        *(Signal((name,), 7.5, mean, mean / 5, 1) for name, mean in _BLOOD_COUNT.items()),
    ],
}


def write_raw(
    cohort: Cohort,
    folder: Path,
    *,
    other_stays: int | None = None,
    rows: Mapping[str, int] | None = None,
    paper_hospitals: bool = False,
    seed: int = 0,
) -> None:
    """Write `patient`, `hospital`, `nurseCharting` and `lab`, gzipped, into a new folder.

    `other_stays` are stays that the cohort rules drop, by default half as many as the cohort's.
    `rows` fills a table up to that many rows. Stay ids that are not whole numbers are renumbered
    in order, and with `paper_hospitals` the sites take the ids of Appendix A.1.
    """
    if "label" not in cohort.stays or not set(cohort.hourly) <= set(HOURLY):
        raise UserError("Only a cohort with labels and the paper's features fits eICU's tables.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} is in use. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    names = paper_hospital_ids(cohort) if paper_hospitals else {}
    truth = {names.get(site, site): planted for site, planted in cohort.truth.items()}
    (folder / SIMULATED).write_text(json.dumps({"truth": truth}, indent=1), "utf-8")

    patients = patient_table(cohort, len(cohort) // 2 if other_stays is None else other_stays, rng)
    for layout, rows_per_stay in ((NURSE_CHARTING, 400), (LAB, 60)):
        total = (rows or {}).get(layout.name, rows_per_stay * len(patients))
        with igzip.IGzipFile(folder / f"{layout.name}.csv.gz", "wb", 2, mtime=0) as file:
            file.write(HEADERS[layout.name].encode())
            for lines in _blocks(RowMaker(layout, cohort, rng), patients, total):
                file.write(lines)
    # Last, so that a folder left half-written cannot be read.
    for name, table in {"hospital": hospital_table(cohort), "patient": patients}.items():
        table = table.replace({"hospitalid": names}).sample(frac=1, random_state=rng)
        packing = {"method": "gzip", "mtime": 0}
        table.to_csv(folder / f"{name}.csv.gz", index=False, compression=packing)
    sums = [f"{sha256(path)} {path.name}\n" for path in sorted(folder.glob("*.csv.gz"))]
    (folder / CHECKSUMS).write_text("".join(sums), "utf-8")


def _blocks(maker: "RowMaker", patients: pd.DataFrame, total: int) -> Iterator[pa.Buffer]:
    """The table's lines, a block of stays at a time, so that any size fits in memory."""
    ids, minutes = patients[["patientunitstayid", "unitdischargeoffset"]].to_numpy().T
    order = maker.rng.permutation(len(patients))
    written, minutes_done = 0, 0
    for stays in np.array_split(order, -(-len(order) // STAYS_PER_BLOCK)):
        minutes_done += int(minutes[stays].sum())
        due = total * minutes_done // int(minutes.sum())
        rows = maker.block(stays, minutes[stays], due - written)
        row_ids = 10**8 + written + maker.rng.permutation(len(rows))
        written += len(rows)
        numbers = [row_ids, ids[stays][rows["stay"]], rows["minute"], rows["entered"]]
        columns = [pa.array(np.asarray(values)).cast(pa.large_string()) for values in numbers]
        # `lab` has the time of revision last, and `nurseCharting` has its texts last.
        place = 3 if maker.layout.name == LAB.name else 4
        columns.insert(place, maker.texts.take(rows["cells"].to_numpy()))
        yield _csv_lines(columns)


def _csv_lines(columns: list[pa.Array]) -> pa.Buffer:
    """The bytes of the columns' texts, joined by commas and with no quotes added."""
    comma, newline, nothing = (pa.scalar(text, pa.large_string()) for text in (",", "\n", ""))
    last = pc.binary_join_element_wise(columns[-1], newline, nothing)
    lines = pc.binary_join_element_wise(*columns[:-1], last, comma)
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines), min_count=0).as_py()]


def patient_table(cohort: Cohort, others: int, rng: np.random.Generator) -> pd.DataFrame:
    """The cohort's stays in their order, then `others` more. `hospitalid` is the site's name."""
    stays = cohort.stays
    ids = stays["stay_id"]
    if not ids.str.fullmatch("[1-9][0-9]{0,14}").all():
        ids = pd.Series(np.arange(len(stays)) + 10 ** max(6, len(str(len(stays)))))
    died = (cohort.labels == 1) & (cohort.task == Task.mortality)
    kept = pd.DataFrame(
        {
            "patientunitstayid": ids.astype(np.int64),
            "uniquepid": stays["patient_id"],
            "hospitalid": stays["site"],
            "hospitaldischargeyear": "2014",
            "unitvisitnumber": rng.choice(["1", "2"], len(stays), p=[0.9, 0.1]),
            "unitdischargeoffset": _lengths(cohort, rng),
            "unitdischargestatus": "Alive",
            "hospitaldischargestatus": np.where(died, "Expired", "Alive"),
        }
    )
    for name in (feature.name for feature in STATIC):
        column = STAY_COLUMNS.get(name, name)
        kept[column] = stays[name].map(_spell, na_action="ignore") if name in stays else ""
    kept["gender"] = kept["gender"].fillna("Unknown").str.capitalize()
    table = pd.concat([kept, _other_stays(kept, others, rng)], ignore_index=True)
    table.insert(1, "patienthealthsystemstayid", pd.factorize(table["uniquepid"])[0] + 100_000)
    return table


def hospital_table(cohort: Cohort) -> pd.DataFrame:
    sites = cohort.stays.drop_duplicates("site").reindex(columns=["site", *ATTRIBUTES])
    sites = sites.replace({"teaching": {"yes": "t", "no": "f"}}).replace("Missing", "")
    return sites.rename(columns={"site": "hospitalid", **ATTRIBUTES})


def paper_hospital_ids(cohort: Cohort) -> dict[str, str]:
    """An id from Appendix A.1 for each site, so that even a few sites fill all three splits."""
    # Ordered by their relative place within their split, the splits' hospitals alternate.
    place = {
        hospital: i / len(hospitals)
        for hospitals in APPENDIX_A1.values()
        for i, hospital in enumerate(hospitals)
    }
    sites = sorted(cohort.stays["site"].unique())
    unlisted = [str(1000 + i) for i in range(len(sites))]
    return dict(zip(sites, sorted(place, key=place.__getitem__) + unlisted, strict=False))


def _spell(value: float | str) -> str:
    return value if isinstance(value, str) else repr(float(value)).removesuffix(".0")


def _lengths(cohort: Cohort, rng: np.random.Generator) -> np.ndarray:
    """Each stay's minutes in the unit, which agree with a label of long stay."""
    shortest, longest = 60 * SHORTEST_HOURS, 60 * LONGEST_HOURS
    if cohort.task == Task.mortality:
        return np.minimum(shortest + rng.exponential(60 * 60, len(cohort)), longest).astype(int)
    short = rng.integers(shortest, LONG_STAY_MINUTES + 1, len(cohort))
    long = rng.integers(LONG_STAY_MINUTES + 1, longest, len(cohort))
    return np.where(cohort.labels, long, short)


def _other_stays(kept: pd.DataFrame, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Copies of `kept` stays, each changed so that one cohort rule drops it."""
    others = kept.sample(count, replace=True, random_state=rng).reset_index(drop=True)
    others["patientunitstayid"] = kept["patientunitstayid"].max() + 1 + np.arange(count)
    others["uniquepid"] = "other-" + others["patientunitstayid"].astype(str)
    others["hospitaldischargestatus"] = "Alive"
    reasons = rng.choice(list(OTHER_STAYS), count, p=[share for share, _ in OTHER_STAYS.values()])
    # A readmission is long enough to count, but follows a short first stay of the same patient.
    again = np.flatnonzero(reasons == "readmitted")
    first = np.flatnonzero(reasons == "short")[: len(again)]
    reasons[again[len(first) :]] = "short"
    for column in ("uniquepid", "hospitalid", "age"):
        others.loc[again[: len(first)], column] = others.loc[first, column].to_numpy()
    short = reasons == "short"
    others.loc[short, "unitdischargeoffset"] = rng.integers(60, WINDOW, short.sum())
    for reason, (_, values) in OTHER_STAYS.items():
        for column, value in values.items():
            others.loc[reasons == reason, column] = value
    return others


def spellings(feature: str, value: float) -> list[str]:
    """Texts that all mean `value`."""
    plain = repr(value).removesuffix(".0")
    if feature == "temperature":
        return [plain, repr(round(value * 1.8 + 32, 9))]
    if feature == "fio2":
        return [plain, repr(round(value * 100, 9)).removesuffix(".0")]
    if feature in GCS_WORDS:
        words = [word for word, level in GCS_WORDS[feature].items() if level == value]
        return [plain, f"{plain}-->({feature[4].upper()}{plain}) as charted", *words]
    return [plain]


def cells(table: str, key: tuple[str, ...], text: str) -> str:
    """The part of a CSV line that names the signal and holds its value."""
    if table == NURSE_CHARTING.name:
        label, name = (*key, "Value")[:2]
        category = "Other Vital Signs and Infusions" if name == "Value" else "Vital Signs"
        return ",".join(f'"{c}"' if "," in c else c for c in (category, label, name, text))
    try:
        inflated = key == ("FiO2",) and text.endswith("0")
        result = f"{float(text) * (100 if inflated else 1):.4f}"
    except ValueError:
        result = ""
    return f"1,{key[0]},{result},{text},mg/dL,mg/dL"


class RowMaker:
    """Rows of one table for a block of stays: `stay`, `minute`, `entered`, and `cells`.

    `cells` is a position in `self.texts`. A cohort's value lies in minutes 30 to 58 of its hour,
    so a background row of the first half-hour gives way to it.
    """

    def __init__(self, layout: EicuLayout, cohort: Cohort, rng: np.random.Generator) -> None:
        self.layout = layout.limited_to([feature.name for feature in HOURLY])
        self.cohort = cohort
        self.rng = rng
        self.features = [feature.name for feature in cohort.hourly]
        self._positions: dict[str, int] = {}

    @property
    def texts(self) -> pa.Array:
        return pa.array(list(self._positions), pa.large_string())

    def block(self, stays: NDArray, minutes: NDArray, rows: int) -> pd.DataFrame:
        """At least `rows` rows, grouped by stay and in no order within one, as in the real files.

        `stays` are rows of the patient table, which starts with the cohort's stays.
        """
        in_cohort = np.flatnonzero(stays < len(self.cohort))
        hours = np.full((len(stays), HOURS, len(self.features)), np.nan, np.float32)
        hours[in_cohort] = self.cohort.hours[stays[in_cohort], :HOURS]
        parts = [*self._values(hours), *self._third_day(in_cohort)]
        background = max(0, rows - sum(map(len, parts)))
        table = pd.concat([*parts, self._background(hours, in_cohort, minutes, background)])
        order = self.rng.permutation(len(table))
        stay = table["stay"].to_numpy(np.int16)
        return table.iloc[order[np.argsort(stay[order], kind="stable")]]

    def _values(self, hours: NDArray) -> Iterator[pd.DataFrame]:
        """The rows that hold the cohort's values, in varied spellings, and their traps."""
        for i, feature in enumerate(self.features):
            keys = [key for key, name in self.layout.signals.items() if name == feature]
            stay, hour = np.nonzero(~np.isnan(hours[:, :, i]))
            if feature in LAB.features and feature in NURSE_CHARTING.features:
                in_this_table = (hour % 4 == 0) == (self.layout.name == NURSE_CHARTING.name)
                stay, hour = stay[in_this_table], hour[in_this_table]
            if not keys or not len(stay):
                continue
            distinct, which = np.unique(hours[stay, hour, i], return_inverse=True)
            texts = [spellings(feature, float(str(value))) for value in distinct]
            key = self.rng.integers(len(keys), size=len(stay))
            spelled = self._grid(keys, [way[j % len(way)] for way in texts for j in range(4)])
            minute = 60 * hour + self.rng.integers(30, 59, len(stay))
            rows = _rows(stay, minute, minute, spelled[key, 4 * which + stay % 4])
            yield rows
            yield from self._traps(i, rows, keys, key)

    def _traps(
        self, i: int, rows: pd.DataFrame, keys: list[tuple[str, ...]], key: NDArray
    ) -> Iterator[pd.DataFrame]:
        """Rows that would each replace a true value if one rule were broken."""
        feature = self.cohort.hourly[i]
        chosen = self.rng.random(len(rows)) < TRAP_SHARE
        rows, key = rows[chosen], key[chosen]
        wrong = rows.assign(cells=self._grid(keys, [f"{feature.high:g}"])[key, 0])
        invalid = self._grid(keys, INVALID)[key, self.rng.integers(len(INVALID), size=len(key))]
        last_minute = rows["minute"] // 60 * 60 + 59
        yield rows.assign(minute=last_minute, entered=last_minute, cells=invalid)
        yield wrong.assign(minute=last_minute, entered=WINDOW)
        if self.layout.has_revisions:
            yield wrong.assign(entered=rows["entered"] - 1)
        if feature.categorical:
            yield wrong

    def _third_day(self, in_cohort: NDArray) -> Iterator[pd.DataFrame]:
        """Heart rates from minute 2880 on, which give each stay the paper's 15 charted hours."""
        if self.layout.name == NURSE_CHARTING.name:
            minute = np.tile(60 * np.arange(HOURS, SHORTEST_HOURS), len(in_cohort))
            rate = self._grid([("Heart Rate", "Heart Rate")], ["199"]).item()
            yield _rows(in_cohort.repeat(SHORTEST_HOURS - HOURS), minute, minute, rate)

    def _background(
        self, hours: NDArray, in_cohort: NDArray, minutes: NDArray, count: int
    ) -> pd.DataFrame:
        """`count` rows at any time of the stays, none of which changes the cohort."""
        signals = BACKGROUND[self.layout.name]
        stay = np.arange(len(minutes)).repeat(self.rng.multinomial(count, minutes / minutes.sum()))
        hour = (self.rng.random(count) * (minutes[stay] // 60 + 2)).astype(np.int64) - 2
        minute = 60 * hour + stay % 15 + 15 * self.rng.integers(2, size=count)
        weights = np.array([signal.weight for signal in signals])
        kind = self.rng.choice(np.arange(len(signals)).repeat((10 * weights).astype(int)), count)

        # A feature's row in an hour that the cohort leaves empty becomes a row of no feature.
        names = [self.layout.signals.get(signal.key) for signal in signals]
        column = np.array([self.features.index(n) if n in self.features else -1 for n in names])
        is_feature = np.array([name is not None for name in names])
        in_window = np.isin(stay, in_cohort) & (hour >= 0) & (hour < HOURS)
        rows = np.flatnonzero(in_window & is_feature[kind])
        feature = column[kind[rows]]
        rows = rows[(feature < 0) | np.isnan(hours[stay[rows], hour[rows], feature])]
        kind[rows] = self.rng.choice(np.flatnonzero(~is_feature), len(rows))

        typical = np.concatenate([self._grid([s.key], s.typical_texts()) for s in signals])
        entered = minute + stay % 2 * (hour * 7 % 23)
        text = self.rng.integers(VALUES_OF_A_SIGNAL, size=count)
        return _rows(stay, minute, entered, typical[kind, text])

    def _grid(self, keys: list[tuple[str, ...]], texts: list[str]) -> NDArray:
        """The position in `self.texts` of each signal with each text."""
        lines = [cells(self.layout.name, key, text) for key in keys for text in texts]
        positions = [self._positions.setdefault(line, len(self._positions)) for line in lines]
        return np.reshape(positions, (len(keys), len(texts)))


def _rows(stay: NDArray, minute: NDArray, entered: NDArray, cells: NDArray) -> pd.DataFrame:
    return pd.DataFrame({"stay": stay, "minute": minute, "entered": entered, "cells": cells})


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m ood_icu.data.eicu.simulate",
        description="Write simulated files in eICU's raw layout, to rehearse a study without "
        "credentials.",
    )
    parser.add_argument("folder", type=Path, help="a new or empty folder")
    parser.add_argument("--sites", type=int, default=16, help="hospitals, with Appendix A.1's ids")
    parser.add_argument("--stays", type=int, default=3000, help="stays that meet the cohort rules")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    try:
        cohort = Synthetic(args.sites, args.stays, args.seed).read(Task.mortality, {})
        write_raw(cohort, args.folder, paper_hospitals=True, seed=args.seed)
    except UserError as error:
        parser.exit(1, f"{error}\n")
    print(f"Simulated files are ready for: data=eicu data.root={args.folder}")


if __name__ == "__main__":
    main()
