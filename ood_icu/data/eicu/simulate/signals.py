"""What simulated eICU rows chart, and the ways in which the real tables spell it."""

from typing import NamedTuple

from ood_icu.data.eicu.layouts import LAB, NURSE_CHARTING
from ood_icu.data.eicu.values import GCS_WORDS


class Signal(NamedTuple):
    """A signal's weight among its table's rows, and its typical values."""

    key: tuple[str, ...]
    weight: float
    mean: float = 0
    sd: float = 0
    decimals: int = 0


def _pressures(label: str, weight: float) -> list[Signal]:
    parts = {"Systolic": (120, 20), "Diastolic": (64, 13), "Mean": (80, 14)}
    return [Signal((label, f"{label} {part}"), weight, *typical) for part, typical in parts.items()]


_ASSESSED = ["Pain", "Neurological", "Gastrointestinal", "Respiratory", "Eye, Ear, Nose, Throat"]
_CHEMISTRY = {"potassium": 4, "sodium": 139, "chloride": 104, "creatinine": 1.4, "BUN": 25}
_BLOOD_COUNT = {"Hgb": 10, "Hct": 31, "platelets x 1000": 210, "WBC x 1000": 11, "MCV": 90}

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
