"""Simulated tables as a hospital would export them, for trying the commands with no data."""

import numpy as np
import pandas as pd
from scipy.special import expit

#: Each site's stays. South has half the odds that the model expects, East's outcomes follow the
#: inputs only in part, and West's odds double in the second year. The others are as modelled.
SITES = {
    "North": 3000,
    "South": 2400,
    "East": 1800,
    "West": 2400,
    "Central": 2000,
    "Coast": 600,
    "Hills": 200,
    "Island": 60,
}
START, DAYS, HORIZON_DAYS = pd.Timestamp("2024-01-01"), 731, 28
WARDS, STAYS_ON_A_WARD = ["North", "South", "West"], 400


def sample_tables() -> dict[str, pd.DataFrame]:
    """The sample's tables, by the names of their files. They are the same every time."""
    rng = np.random.default_rng(0)
    stays = _stays(rng)
    return {
        "scores": stays[["site", "label", "score", "old", "gender", "age", "admitted"]],
        "followed": _followed(stays, rng),
        "hourly": _hourly(rng),
        "stays": stays[["stay_id", "site", "label", "age", "gender", "sofa"]],
        "measurements": _measurements(stays, rng),
    }


def _stays(rng: np.random.Generator) -> pd.DataFrame:
    site = np.repeat(list(SITES), list(SITES.values()))
    count = len(site)
    severity, unseen, noise = rng.standard_normal((3, count))
    age = rng.normal(65, 14, count).clip(18, 89).round()
    day = rng.integers(DAYS, size=count)
    base = -2.6 + 0.03 * (age - 65)
    sickness = np.where(site == "East", 0.45 * severity + 0.89 * unseen, severity)
    has_doubled = (site == "West") & (day > DAYS // 2)
    shift = np.select([has_doubled, site == "South"], [np.log(2), -np.log(2)])
    return pd.DataFrame(
        {
            "stay_id": np.arange(count) + 1,
            "site": site,
            "label": (rng.random(count) < expit(base + 1.4 * sickness + shift)).astype(int),
            "score": expit(base + 1.4 * severity).round(5),
            "old": expit(base + 0.2 + 0.8 * severity + 0.6 * noise).round(5),
            "gender": rng.choice(["F", "M"], count),
            "age": age.astype(int),
            "admitted": START + pd.to_timedelta(day, "D"),
            "sofa": (6 + 2.5 * severity + rng.normal(0, 2, count)).clip(0, 24).astype(int),
            "severity": severity,
        }
    )


def _followed(stays: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """The same outcomes as events by day 28, with a competing event (2) and patients lost (0)."""
    ending = stays["label"].mask((stays["label"] == 0) & (rng.random(len(stays)) < 0.05), 2)
    ends = np.where(ending > 0, rng.uniform(0, HORIZON_DAYS, len(stays)), 90)
    lost = rng.exponential(100, len(stays))
    return stays[["site", "score", "age", "sofa"]].assign(
        label=ending.where(ends <= lost, 0), days=np.minimum(ends, lost).round(1)
    )


def _hourly(rng: np.random.Generator) -> pd.DataFrame:
    """A score for each hour, which rises as an event draws near. The event ends the stay."""
    count = len(WARDS) * STAYS_ON_A_WARD
    length = rng.integers(24, 96, count)
    has_event = rng.random(count) < 0.12
    admitted = START + pd.to_timedelta(rng.integers(24 * DAYS, size=count), "h")
    stay = np.arange(count).repeat(length)
    hour = np.concatenate([np.arange(hours) for hours in length])
    warning = np.where(has_event[stay], 2 * np.exp((hour - length[stay]) / 24), 0)
    log_odds = -3.7 + rng.normal(0, 0.7, count)[stay] + warning + rng.normal(0, 0.4, len(stay))
    return pd.DataFrame(
        {
            "site": np.repeat(WARDS, STAYS_ON_A_WARD)[stay],
            "visit": stay + 1,
            "scored": admitted[stay] + pd.to_timedelta(hour, "h"),
            "score": expit(log_odds).round(4),
            "onset": (admitted + pd.to_timedelta(length, "h")).where(has_event)[stay],
        }
    )


def _measurements(stays: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    rows = stays[["stay_id", "severity"]].merge(pd.Series([0, 8, 16, 23], name="hour"), "cross")
    severity = rows.pop("severity")
    noise = rng.standard_normal((2, len(rows)))
    return rows.assign(
        heart_rate=(88 + 10 * severity + 12 * noise[0]).round().astype(int),
        lactate=np.exp(0.5 + 0.3 * severity + 0.4 * noise[1]).round(1),
    )
