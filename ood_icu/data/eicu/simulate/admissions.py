"""Simulated `patient` and `hospital` tables: a cohort's stays, among others that the rules drop."""

import numpy as np
import pandas as pd

from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.contents import Task
from ood_icu.data.cohort.features import HOURS, STATIC
from ood_icu.data.eicu.patients import APPENDIX_A1, ATTRIBUTES, LONG_STAY_MINUTES, STAY_COLUMNS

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
