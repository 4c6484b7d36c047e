"""Simulated stays that are scored every hour, and a plain loop over the definitions of alarms."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit, logit

WINDOW = 24
KEYS = {"stay": "stay", "scored_at": "hour", "event_at": "onset"}


def _courses(random: np.random.Generator, stays: int) -> pd.DataFrame:
    """Each patient has a level of their own, and wanders around it. The hazard follows that."""
    length = np.ceil(random.lognormal(np.log(36), 0.7, stays)).astype(int)
    stay = np.arange(stays).repeat(length)
    hour = np.arange(len(stay)) - (length.cumsum() - length)[stay]
    wander = lfilter([np.sqrt(1 - 0.93**2)], [1, -0.93], random.standard_normal(len(stay)))
    severity = 0.8 * random.standard_normal(stays)[stay] + 0.6 * wander
    strikes = np.flatnonzero(random.random(len(stay)) < expit(1.2 * severity - 6.4))[::-1]
    onset = np.full(stays, np.nan)
    onset[stay[strikes]] = hour[strikes] + 0.5
    seen = severity + 0.4 * random.standard_normal(len(stay))
    return pd.DataFrame({"stay": stay, "hour": hour, "onset": onset[stay], "score": seen})


@cache
def _calibration() -> np.polynomial.Polynomial:
    rows = _courses(np.random.default_rng(2**32), 60_000).query("~(onset < hour)")
    rows["label"] = rows["onset"] - rows["hour"] <= WINDOW
    bands = rows.groupby(pd.qcut(rows["score"], 40))[["score", "label"]].mean()
    return np.polynomial.Polynomial.fit(
        bands["score"], logit(bands["label"]), 2, w=bands["label"] ** 0.5
    )


def hourly(random: np.random.Generator, sizes: np.ndarray) -> pd.DataFrame:
    """About 47 rows a stay, and an event in 11% of stays. The score is the risk within a day."""
    rows = _courses(random, int(sum(sizes)))
    site = np.arange(len(sizes)).repeat(sizes)[rows["stay"]]
    return rows.assign(site=site, score=expit(_calibration()(rows["score"].clip(-4, 4))))


def by_hand(rows, threshold, window=WINDOW, silence=8, lead=0):
    """One site's figures."""
    found = dict.fromkeys(("events", "caught", "alarms", "true_alarms"), 0)
    leads, spans, gaps = [], [], []
    for _, stay in rows.sort_values("hour").groupby("stay"):
        onset = stay["onset"].max() if stay["onset"].notna().any() else np.inf
        at_risk = [
            (h, s) for h, s in zip(stay["hour"], stay["score"], strict=True) if h < onset - lead
        ]
        if not at_risk:
            continue
        spans.append(at_risk[-1][0] - at_risk[0][0])
        gaps += [gap for gap in np.diff([hour for hour, _ in at_risk]) if gap]
        found["events"] += any(onset - hour <= window for hour, _ in at_risk)
        alarms = []
        for hour, score in at_risk:
            if score >= threshold and (not alarms or hour - alarms[-1] >= silence):
                alarms.append(hour)
        true = [hour for hour in alarms if onset - hour <= window]
        found["alarms"] += len(alarms)
        found["true_alarms"] += len(true)
        found["caught"] += bool(true)
        leads += [onset - hour for hour in true[:1]]
    days = (sum(spans) + len(spans) * np.median(gaps)) / 24
    rate = 100 * (found["alarms"] - found["true_alarms"]) / days
    return found | {"false_alarms_per_100_days": rate, "lead_hours": np.median(leads or [np.nan])}
