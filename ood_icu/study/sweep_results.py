"""A sweep's table: each setting at each hospital, over seeds, beside the first setting."""

from collections.abc import Iterator, Sequence
from statistics import harmonic_mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_icu.config import Intervals
from ood_icu.data.reading.follow_up import WEIGHT
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.stats.intervals import UNDEFINED, Interval
from ood_icu.stats.paired import Estimate, SharedStays
from ood_icu.stats.stays import FEWEST_EVENTS
from ood_icu.study.comparison import Seeds, gain, line_up, sd_over_seeds

#: The `environment` of the two rows that are `overall`.
MEAN, WORST = "mean", "worst"
COLUMNS = [
    *("setting", "environment", "overall", "seeds", "auroc", "auroc_sd"),
    *("difference", "difference_low", "difference_high"),
]


class Tested(NamedTuple):
    """One setting at one environment."""

    stays: SharedStays
    runs: Seeds
    #: The first setting's runs, if they scored these very stays.
    baseline: Seeds

    @property
    def has_enough_events(self) -> bool:
        events = self.stays.label.sum()
        return bool(min(events, len(self.stays.label) - events) >= FEWEST_EVENTS)


def sweep_results(predictions: pd.DataFrame, policy: DisclosureControl) -> pd.DataFrame:
    """The table, from the held-out scores of each `setting`, numbered from 0, under each `seed`.

    The mean and the worst are over the environments that every setting has scored, and that have
    enough events and non-events. They count only the seeds that have scored all of those.
    """
    tested = {
        str(name): dict(_settings_at(rows, policy))
        for name, rows in predictions.groupby("environment", observed=True)
    }
    settings = sorted(predictions["setting"].unique())
    common = [
        by_setting
        for by_setting in tested.values()
        if all(s in by_setting and by_setting[s].has_enough_events for s in settings)
    ]
    rows = []
    for setting in settings:
        for name, by_setting in tested.items():
            if setting in by_setting:
                stays, runs, baseline = by_setting[setting]
                aurocs = [run.auroc.value for run in runs.values()]
                row = _row(aurocs, gain(stays, runs, baseline, "auroc"))
                rows.append({"setting": setting, "environment": name, "overall": False} | row)
        if len(common) > 1:
            for name, row in _mean_and_worst(
                [by_setting[setting] for by_setting in common]
            ).items():
                rows.append({"setting": setting, "environment": name, "overall": True} | row)
    return pd.DataFrame(rows, columns=COLUMNS)


def _settings_at(
    predictions: pd.DataFrame, policy: DisclosureControl
) -> Iterator[tuple[int, Tested]]:
    """Each setting that has enough patients to show, from one environment's predictions.

    Settings are paired only if their stays and labels agree.
    """
    outcomes = predictions.filter(["stay_id", "label", WEIGHT])
    hashes = pd.util.hash_pandas_object(outcomes, index=False)
    test_set = hashes.groupby([predictions["setting"], predictions["seed"]]).transform("sum")
    for _, rows in predictions.groupby(test_set):
        stays, settings = line_up(rows, ["setting"], Intervals())
        if policy.allows(stays.patients):
            for (setting,), runs in settings.items():
                yield setting, Tested(stays, runs, settings.get((0,), {}) if setting else {})


def _row(aurocs: Sequence[float], difference: Interval) -> dict[str, Any]:
    figures = {"seeds": len(aurocs), "auroc": np.mean(aurocs), "auroc_sd": sd_over_seeds(aurocs)}
    return figures | difference.columns("difference")


def _mean_and_worst(sites: Sequence[Tested]) -> dict[str, dict[str, Any]]:
    """One setting's two overall rows, or none if no seed has scored every environment."""
    seeds = [seed for seed in sites[0].runs if all(seed in site.runs for site in sites)]
    if not seeds:
        return {}
    paired = [seed for seed in seeds if all(seed in site.baseline for site in sites)]
    aurocs = _aurocs([site.runs for site in sites], seeds)
    return {
        MEAN: _row(aurocs.mean(axis=0), _mean_difference(sites, paired)),
        WORST: _row(aurocs[aurocs.mean(axis=1).argmin()], _worst_difference(sites, paired)),
    }


def _aurocs(sites: Sequence[Seeds], seeds: Sequence[Any]) -> Any:
    """An array of AUROCs, with a row for each environment and a column for each seed."""
    return np.array([[runs[seed].auroc.value for seed in seeds] for runs in sites])


def _mean_difference(sites: Sequence[Tested], seeds: Sequence[Any]) -> Interval:
    """The setting's mean AUROC less the first setting's.

    Each environment weighs the same. Their patients differ, so their errors are independent.
    """
    means = []
    for seed in seeds:
        gains = [site.runs[seed].auroc - site.baseline[seed].auroc for site in sites]
        value = float(np.mean([gained.value for gained in gains]))
        errors = np.concatenate([gained.errors for gained in gains]) / len(gains)
        # An equal weight on a small environment is worth less than its events suggest.
        events = round(len(gains) * harmonic_mean(gained.events for gained in gains))
        non_events = round(len(gains) * harmonic_mean(gained.non_events for gained in gains))
        means.append(Estimate(value, errors, events, non_events))
    most_clustered = max((site.stays for site in sites), key=lambda stays: stays.effect)
    return most_clustered.difference(means)


def _worst_difference(sites: Sequence[Tested], seeds: Sequence[Any]) -> Interval:
    """The setting's lowest AUROC less the first setting's, which may be at another environment.

    That lies between the paired differences at those two environments, so the interval spans both
    of theirs.
    """
    if not seeds:
        return UNDEFINED
    aurocs = _aurocs([site.runs for site in sites], seeds).mean(axis=1)
    first = _aurocs([site.baseline for site in sites], seeds).mean(axis=1)
    gains = [
        gain(stays, {seed: runs[seed] for seed in seeds}, baseline, "auroc")
        for stays, runs, baseline in (sites[aurocs.argmin()], sites[first.argmin()])
    ]
    low, high = min(gained.low for gained in gains), max(gained.high for gained in gains)
    return Interval(aurocs.min() - first.min(), low, high)
