"""Where each feature is found in eICU's five measurement tables, and how its text is read."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import lru_cache

from ood_icu.data.cohort.units import in_standard_unit

STAY = "patientunitstayid"
MOTOR_WORDS = {
    "Flaccid": 1,
    "Abnormal extension": 2,
    "Abnormal flexion": 3,
    "Withdraws": 4,
    "Localizes to noxious stimuli": 5,
    "Obeys simple commands": 6,
}
VERBAL_WORDS = {
    "None": 1,
    "Clearly unresponsive": 1,
    "Incomprehensible sounds": 2,
    "Inappropriate words": 3,
    "Confused": 4,
    "Oriented": 5,
    "Clearly oriented/can indicate needs": 5,
    "Orientation/ability to communicate questionable": 5,
}
GCS_WORDS = {"gcs_motor": MOTOR_WORDS, "gcs_verbal": VERBAL_WORDS}
#: A limit such as <0.01 is read as that limit.
_NUMBER = re.compile(r"(?:[<>]=? *)?([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?) *%?")
_LEVEL = re.compile(r"([0-9]{1,2})(?:\.0*| *-->.*)?")


@dataclass(frozen=True)
class EicuLayout:
    """A table of measurements. Its rows name their signal in `keys`, or it has `columns`."""

    name: str
    offset: str
    #: When the row was entered or last revised, if the table records that.
    entered: str | None = None
    keys: tuple[str, ...] = ()
    #: Where a named signal's value is, in order of preference.
    values: tuple[str, ...] = ()
    #: The feature of each signal. A signal of fewer parts than `keys` matches any rest.
    signals: dict[tuple[str, ...], str] = field(default_factory=dict)
    #: Signals that give the size of a negative value, with or without its sign.
    deficits: tuple[tuple[str, ...], ...] = ()
    #: The feature of each column.
    columns: dict[str, str] = field(default_factory=dict)
    #: Whether rows of one signal at one offset are revisions of a single result.
    has_revisions: bool = False

    @property
    def features(self) -> list[str]:
        """The feature of each signal or column, in order."""
        return [*self.signals.values(), *self.columns.values()]

    def limited_to(self, features: Collection[str]) -> "EicuLayout":
        """The layout that reads these features and no others."""
        return replace(
            self,
            signals={key: name for key, name in self.signals.items() if name in features},
            columns={key: name for key, name in self.columns.items() if name in features},
        )

    @property
    def number_columns(self) -> list[str]:
        return [STAY, self.offset, *filter(None, [self.entered])]

    @property
    def text_columns(self) -> list[str]:
        return [*self.keys, *self.values, *self.columns]


NURSE_CHARTING = EicuLayout(
    "nurseCharting",
    offset="nursingchartoffset",
    entered="nursingchartentryoffset",
    keys=("nursingchartcelltypevallabel", "nursingchartcelltypevalname"),
    values=("nursingchartvalue",),
    signals={
        ("Heart Rate", "Heart Rate"): "heart_rate",
        ("Pulse",): "heart_rate",
        ("Non-Invasive BP", "Non-Invasive BP Mean"): "map",
        ("Invasive BP", "Invasive BP Mean"): "map",
        ("MAP (mmHg)", "Value"): "map",
        ("Arterial Line MAP (mmHg)", "Value"): "map",
        ("Non-Invasive BP", "Non-Invasive BP Systolic"): "systolic_bp",
        ("Invasive BP", "Invasive BP Systolic"): "systolic_bp",
        ("Non-Invasive BP", "Non-Invasive BP Diastolic"): "diastolic_bp",
        ("Invasive BP", "Invasive BP Diastolic"): "diastolic_bp",
        ("O2 Saturation", "O2 Saturation"): "spo2",
        ("SpO2",): "spo2",
        ("Respiratory Rate", "Respiratory Rate"): "respiratory_rate",
        ("Temperature", "Temperature (C)"): "temperature",
        ("Temperature", "Temperature (F)"): "temperature",
        ("Bedside Glucose", "Bedside Glucose"): "glucose",
        ("Glasgow coma score", "GCS Total"): "gcs_total",
        ("Score (Glasgow Coma Scale)", "Value"): "gcs_total",
        ("Glasgow coma score", "Eyes"): "gcs_eyes",
        ("Best Eye Response",): "gcs_eyes",
        ("Eye Opening",): "gcs_eyes",
        ("Glasgow coma score", "Motor"): "gcs_motor",
        ("Best Motor Response",): "gcs_motor",
        ("Motor Response",): "gcs_motor",
        ("Glasgow coma score", "Verbal"): "gcs_verbal",
        ("Best Verbal Response",): "gcs_verbal",
        ("Verbal Response",): "gcs_verbal",
    },
)

LAB = EicuLayout(
    "lab",
    offset="labresultoffset",
    entered="labresultrevisedoffset",
    keys=("labname",),
    values=("labresult", "labresulttext"),
    signals={
        ("glucose",): "glucose",
        ("bedside glucose",): "glucose",
        ("FiO2",): "fio2",
        ("pH",): "ph",
        ("albumin",): "albumin",
        ("alkaline phos.",): "alp",
        ("ALT (SGPT)",): "alt",
        ("anion gap",): "anion_gap",
        ("AST (SGOT)",): "ast",
        ("Base Excess",): "base_excess",
        ("Base Deficit",): "base_excess",
        ("bicarbonate",): "bicarbonate",
        ("HCO3",): "bicarbonate",
        ("total bilirubin",): "bilirubin",
        ("BUN",): "bun",
        ("calcium",): "calcium",
        ("chloride",): "chloride",
        ("creatinine",): "creatinine",
        ("Hct",): "hematocrit",
        ("Hgb",): "hemoglobin",
        ("PT - INR",): "inr",
        ("lactate",): "lactate",
        ("magnesium",): "magnesium",
        ("paCO2",): "paco2",
        ("paO2",): "pao2",
        ("phosphate",): "phosphate",
        ("platelets x 1000",): "platelets",
        ("potassium",): "potassium",
        ("PTT",): "ptt",
        ("O2 Sat (%)",): "sao2",
        ("sodium",): "sodium",
        ("troponin - I",): "troponin_i",
        ("WBC x 1000",): "wbc",
    },
    deficits=(("Base Deficit",),),
    has_revisions=True,
)

VITAL_PERIODIC = EicuLayout(
    "vitalPeriodic",
    offset="observationoffset",
    columns={
        "heartrate": "heart_rate",
        "sao2": "spo2",
        "respiration": "respiratory_rate",
        "temperature": "temperature",
        "systemicsystolic": "systolic_bp",
        "systemicdiastolic": "diastolic_bp",
        "systemicmean": "map",
    },
)

VITAL_APERIODIC = EicuLayout(
    "vitalAperiodic",
    offset="observationoffset",
    columns={
        "noninvasivesystolic": "systolic_bp",
        "noninvasivediastolic": "diastolic_bp",
        "noninvasivemean": "map",
    },
)

RESPIRATORY_CHARTING = EicuLayout(
    "respiratoryCharting",
    offset="respchartoffset",
    entered="respchartentryoffset",
    keys=("respchartvaluelabel",),
    values=("respchartvalue",),
    signals={
        ("FiO2",): "fio2",
        ("FIO2 (%)",): "fio2",
        ("O2 Percentage",): "fio2",
        ("Set Fraction of Inspired Oxygen (FIO2)",): "fio2",
    },
)

LAYOUTS = {
    layout.name: layout
    for layout in (NURSE_CHARTING, LAB, VITAL_PERIODIC, VITAL_APERIODIC, RESPIRATORY_CHARTING)
}


@lru_cache(maxsize=1 << 16)
def decode(feature: str, text: str) -> float:
    """The value of `text`, or NaN if it has none. Its range is checked later."""
    text = text.strip()
    if feature.startswith("gcs_"):
        return _gcs_level(feature, text)
    number = _NUMBER.fullmatch(text)
    if not number:
        return math.nan
    if feature == "fio2" and text.endswith("%"):
        return float(number[1]) / 100
    # The labels (C) and (F) get swapped, so the unit is taken from the value.
    return float(in_standard_unit(feature, float(number[1])))


def _gcs_level(feature: str, text: str) -> float:
    if level := _LEVEL.fullmatch(text):
        return float(level[1])
    words = {word.lower(): score for word, score in GCS_WORDS.get(feature, {}).items()}
    return words.get(text.lower(), math.nan)
