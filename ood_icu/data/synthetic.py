"""A simulated multi-hospital cohort whose differences between sites are known."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, ndtri

from ood_icu.config.keys import check_types
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.contents import AttritionStep, Task, check_task, outcome_in_words
from ood_icu.data.cohort.features import HOURLY, HOURS, STATIC, check_hours, choose_hourly
from ood_icu.errors import UserError

SYSTEMS = ("circulation", "breathing", "brain", "metabolism", "infection", "frailty")
DIAGNOSES = (
    ("Heart failure", "Myocardial infarction", "Arrhythmia", "Cardiac arrest"),
    ("Pneumonia", "Emphysema", "Respiratory arrest", "Pulmonary embolus"),
    ("Stroke", "Seizure", "Head injury", "Overdose"),
    ("Ketoacidosis", "Renal failure", "Liver failure", "Pancreatitis"),
    ("Pulmonary sepsis", "Urinary sepsis", "Abdominal sepsis", "Skin sepsis"),
)
#: Each part of the Glasgow coma score, and its best level.
GCS_PARTS = {"gcs_eyes": 4, "gcs_motor": 6, "gcs_verbal": 5}
GCS_HOURLY_CHANCE = 0.25
SMALLEST_SITE = 50
MOST_SITES, MOST_STAYS, MOST_SHIFT = 2_000, 2_000_000, 3
# How each of `SYSTEMS` weighs on an outcome, and the logit's mean and spread.
WEIGHTS = {
    Task.mortality: np.array([0.50, 0.40, 0.50, 0.35, 0.25, 0.30]),
    Task.long_stay: np.array([0.30, 0.65, 0.45, 0.15, 0.40, 0.15]),
}
LOGIT = {Task.mortality: (-3.15, 1.95), Task.long_stay: (-1.9, 1.5)}
#: Where the relation is changed, the weights turn towards these, by enough to cost 0.15 AUROC.
OTHER_WEIGHTS = np.array([-0.55, 0.45, -0.35, 0.20, 0.65, 0.0])
TURN = np.radians(52)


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
        is_charted = rng.random(shape, np.float32) < chance * diligence
        return is_charted if from_lab else is_charted & ~unplugged[:, None]

    for name, signal in SIGNALS.items():
        feature = HOURLY[column[name]]
        noise = signal.noise * rng.standard_normal(shape, np.float32)
        values = signal.typical + signal.slope * state(signal.system) + noise
        seen = charted(signal.hourly_chance, signal.from_lab)
        if name == "glucose":
            seen[:, 0] = True  # so that no stay is without a measurement
        values = values.round(signal.decimals).clip(feature.low, feature.high)
        hours[:, :, column[name]] = np.where(seen, values, np.nan)

    brain = state("brain")
    seen = charted(GCS_HOURLY_CHANCE)
    for name, best in GCS_PARTS.items():
        loss = 0.3 + 0.25 * (brain + 0.35 * rng.standard_normal(shape, np.float32))
        level = (best * (1 - loss) + 0.5).round().clip(1, best)
        hours[:, :, column[name]] = np.where(seen, level, np.nan)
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


class Difference(StrEnum):
    """The ways in which a site can be made unlike the others."""

    changed_relation = "changed_relation"
    absent_interface = "absent_interface"
    narrow_case_mix = "narrow_case_mix"
    other_base_rate = "other_base_rate"


@dataclass(frozen=True)
class Synthetic:
    """The source `data=synthetic`.

    Args:
        sites: How many hospitals there are.
        stays: How many stays there are in all.
        seed: Another one draws another cohort.
        shift: Scales every planted difference, and 0 removes them.
        hours: How many of the 48 to keep.
        features: "paper", or a list of those.

    Example:
        >>> len(Synthetic(sites=4, stays=600).read("mortality", {}))
        600
    """

    sites: int = 24
    stays: int = 12_000
    seed: int = 0
    shift: float = 1.0
    hours: int | None = None
    features: Any = "paper"

    def __post_init__(self) -> None:
        check_types(self)
        check_hours(self.hours, HOURS)
        for key, low, high in (
            ("sites", 4, MOST_SITES),
            ("stays", SMALLEST_SITE * self.sites, MOST_STAYS),
            ("seed", 0, 2**32),
            ("shift", 0, MOST_SHIFT),
        ):
            value = getattr(self, key)
            if not low <= value <= high:
                reason = f" ({SMALLEST_SITE} or more a site)" if key == "stays" else ""
                raise UserError(f"data.{key} is {value}. Choose from {low} to {high}{reason}.")

    def files(self) -> list[Path]:
        return []

    def read(self, task: str | None, hashes: Mapping[Path, str]) -> Cohort:
        check_task(task, "synthetic", *WEIGHTS)
        hourly = choose_hourly(self.features, [feature.name for feature in HOURLY])
        rng = np.random.default_rng(self.seed)
        sites = self._sites(rng)
        stays = sites.loc[sites.index.repeat(sites["size"])].reset_index(drop=True)
        planted = {kind: self.shift * stays["planted"].eq(kind).to_numpy() for kind in Difference}

        severity = rng.standard_normal((self.stays, len(SYSTEMS)))
        severity = _narrow(severity, planted[Difference.narrow_case_mix])
        unplugged = rng.random(self.stays) < planted[Difference.absent_interface]
        hours = hourly_values(severity, unplugged, rng)

        ids = [f"{number:07d}" for number in range(1, self.stays + 1)]
        table = pd.DataFrame({"stay_id": ids, "patient_id": ids, "site": stays["site"]})
        admission = admission_values(severity, rng)
        if task is not None:
            risk = _risk(severity, Task(task), planted)
            table["label"] = (rng.random(self.stays) < risk).astype(np.int8)
        attributes = ("region", "beds", "teaching")
        changed = sites.loc[sites["planted"] == Difference.changed_relation, "site"]
        truth = sites["planted"] if self.shift else ["none"] * self.sites
        return Cohort(
            pd.concat([table, admission, stays[list(attributes)]], axis=1),
            np.take(hours[:, : self.hours], [HOURLY.index(feature) for feature in hourly], axis=2),
            hourly,
            STATIC,
            source="synthetic",
            task=task or Task.mortality,
            outcome=outcome_in_words(task),
            attributes=attributes,
            attrition=(AttritionStep("Simulated", 0, self.stays),),
            simulated=True,
            default_split={"test": sorted(changed)},
            truth=dict(sorted(zip(sites["site"], truth, strict=True))),
        )

    def _sites(self, rng: np.random.Generator) -> pd.DataFrame:
        """The sites, largest first. Their sizes follow a lognormal, as eICU's roughly do."""
        shares = np.exp(-0.8 * ndtri((np.arange(self.sites) + 0.5) / self.sites))
        spare = self.stays - SMALLEST_SITE * self.sites
        ends = np.round(spare * shares.cumsum() / shares.sum()).astype(int)

        # Planted sites are large enough to be found, but leave the largest ones unchanged.
        count = min(self.sites // 2, max(5, self.sites // 8))
        kinds = sorted(islice(cycle(Difference), count), key=list(Difference).index)
        planted = ["none"] * self.sites
        first = max(1, self.sites // 8)
        planted[first : first + count] = [kind.value for kind in kinds]

        width = len(str(self.sites))
        beds = np.array([">= 500", "250 - 499", "100 - 249", "<100"])
        beds_rank = np.arange(self.sites) / self.sites + rng.normal(0, 0.15, self.sites)
        regions = np.resize(["Midwest", "South", "West", "Northeast"], self.sites)
        return pd.DataFrame(
            {
                "site": [f"H{number + 1:0{width}d}" for number in rng.permutation(self.sites)],
                "size": SMALLEST_SITE + np.diff(ends, prepend=0),
                "planted": planted,
                "region": rng.permutation(regions),
                "beds": beds[np.digitize(beds_rank, [0.25, 0.55, 0.85])],
                "teaching": np.where(rng.random(self.sites) < 0.3, "yes", "no"),
            }
        )


def _unit_vector(vector: NDArray) -> NDArray:
    return vector / np.linalg.norm(vector)


def _narrow(severity: NDArray, amount: NDArray) -> NDArray:
    """Draw stays towards one middling risk, which lowers AUROC while the model stays right."""
    direction = _unit_vector(WEIGHTS[Task.mortality])
    step = amount / (amount + 1) * (0.7 - severity @ direction)
    return severity + np.outer(step, direction)


def _risk(severity: NDArray, task: Task, planted: Mapping[Difference, NDArray]) -> NDArray:
    """Each stay's true chance of the outcome. `planted` gives each stay's amount of each kind."""
    usual = _unit_vector(WEIGHTS[task])
    other = _unit_vector(OTHER_WEIGHTS - (OTHER_WEIGHTS @ usual) * usual)
    turn = TURN * planted[Difference.changed_relation]
    sickness = np.cos(turn) * (severity @ usual) + np.sin(turn) * (severity @ other)
    mean, spread = LOGIT[task]
    return expit(mean + spread * sickness - planted[Difference.other_base_rate])
