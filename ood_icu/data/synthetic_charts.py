"""What a simulated stay's hidden severity looks like on its chart."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.features import HOURLY, HOURS

SYSTEMS = ("circulation", "breathing", "brain", "metabolism", "infection", "frailty")
DIAGNOSES = (
    ("Heart failure", "Myocardial infarction", "Arrhythmia", "Cardiac arrest"),
    ("Pneumonia", "Emphysema", "Respiratory arrest", "Pulmonary embolus"),
    ("Stroke", "Seizure", "Head injury", "Overdose"),
    ("Ketoacidosis", "Renal failure", "Liver failure", "Pancreatitis"),
    ("Pulmonary sepsis", "Urinary sepsis", "Abdominal sepsis", "Skin sepsis"),
)


class Signal(NamedTuple):
    """A charted value: `typical` + `slope` x the state of `system` + `noise`."""

    system: str
    typical: float
    slope: float
    noise: float
    decimals: int
    hourly_chance: float
    from_lab: bool = False


SIGNALS = {
    "heart_rate": Signal("circulation", 88, 13, 7, 0, 0.85),
    "map": Signal("circulation", 80, -9, 7, 0, 0.7),
    "diastolic_bp": Signal("circulation", 62, -7, 7, 0, 0.7),
    "systolic_bp": Signal("circulation", 120, -14, 11, 0, 0.7),
    "spo2": Signal("breathing", 96, -1.8, 1.4, 0, 0.75),
    "respiratory_rate": Signal("breathing", 20, 3.5, 2.5, 0, 0.75),
    "temperature": Signal("infection", 37, 0.6, 0.25, 1, 0.3),
    "glucose": Signal("metabolism", 145, 30, 20, 0, 0.2, from_lab=True),
    "fio2": Signal("breathing", 0.42, 0.1, 0.1, 2, 0.03, from_lab=True),
    "ph": Signal("metabolism", 7.38, -0.05, 0.03, 2, 0.04, from_lab=True),
}
#: Each part of the Glasgow coma score, and its best level.
GCS_PARTS = {"gcs_eyes": 4, "gcs_motor": 6, "gcs_verbal": 5}
GCS_HOURLY_CHANCE = 0.25


def hourly_values(severity: NDArray, unplugged: NDArray, rng: np.random.Generator) -> NDArray:
    """Irregular charts, (stays, hours, features). `unplugged` stays have lab results alone."""
    shape = (len(severity), HOURS)
    column = {feature.name: i for i, feature in enumerate(HOURLY)}
    hours = np.full((*shape, len(HOURLY)), np.nan, np.float32)
    diligence = rng.uniform(0.6, 1.15, (len(severity), 1))

    def state(system: str) -> NDArray:
        """Severity shows more as the stay goes on, under a slow drift that means nothing."""
        drift = rng.standard_normal(shape, np.float32).cumsum(axis=1) * 0.04
        return np.outer(severity[:, SYSTEMS.index(system)], np.linspace(0.6, 1.1, HOURS)) + drift

    def charted(chance: float, from_lab: bool = False) -> NDArray:
        return (rng.random(shape, np.float32) < chance * diligence) & (
            from_lab | ~unplugged[:, None]
        )

    for name, signal in SIGNALS.items():
        feature = HOURLY[column[name]]
        noise = signal.noise * rng.standard_normal(shape, np.float32)
        values = signal.typical + signal.slope * state(signal.system) + noise
        seen = charted(signal.hourly_chance, signal.from_lab)
        seen[:, 0] |= name == "glucose"  # so that no stay is without a measurement
        values = values.round(signal.decimals).clip(feature.low, feature.high)
        hours[:, :, column[name]] = np.where(seen, values, np.nan)

    brain, seen = state("brain"), charted(GCS_HOURLY_CHANCE)
    for name, best in GCS_PARTS.items():
        loss = 0.3 + 0.25 * (brain + 0.35 * rng.standard_normal(shape, np.float32))
        hours[:, :, column[name]] = np.where(seen, (best * (1 - loss) + 0.5).round(), np.nan)
        hours[:, :, column[name]] = hours[:, :, column[name]].clip(1, best)
    hours[:, :, column["gcs_total"]] = sum(hours[:, :, column[name]] for name in GCS_PARTS)
    return hours


def admission_values(severity: NDArray, rng: np.random.Generator) -> pd.DataFrame:
    """Age, gender, height, weight and diagnosis."""
    count = len(severity)
    male = rng.random(count) < 0.54
    height = rng.normal(np.where(male, 176, 162), 7.5).round()
    weight = (rng.lognormal(np.log(28), 0.2, count) * (height / 100) ** 2).round(1).clip(30, 250)
    failing = severity[:, : len(DIAGNOSES)] + rng.normal(0, 1.5, (count, len(DIAGNOSES)))
    variant = rng.choice(4, count, p=[0.45, 0.3, 0.15, 0.1])
    return pd.DataFrame(
        {
            "age": (63 + 14 * severity[:, SYSTEMS.index("frailty")]).round().clip(18, 89),
            "gender": np.where(male, "male", "female"),
            "height": np.where(rng.random(count) < 0.97, height, np.nan),
            "weight": np.where(rng.random(count) < 0.95, weight, np.nan),
            "diagnosis": np.array(DIAGNOSES)[failing.argmax(axis=1), variant],
        }
    )
