"""A sweep's table: each setting at each hospital, over seeds, beside the first setting."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_icu.config import Intervals
from ood_icu.data.reading.follow_up import WEIGHT
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.stats.intervals import UNDEFINED, Interval
from ood_icu.stats.paired import Estimate, SharedStays
from ood_icu.stats.stays import FEWEST_EVENTS
from ood_icu.study.comparison import Seeds, gain, line_up, spread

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
    """From the held-out scores of each `setting`, numbered from 0, under each `seed`.

    The mean and the worst are over the environments that every setting has scored, and that have
    enough events and non-events. They count only the seeds that have scored all of those.
    """
    tested = {
        str(name): dict(_settings_at(rows))
        for name, rows in predictions.groupby("environment", observed=True)
    }
    for by_setting in tested.values():
        for setting, each in list(by_setting.items()):
            if not policy.allows(each.stays.patients):
                del by_setting[setting]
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
                rows.append(
                    {"setting": setting, "environment": name} | _at_one(by_setting[setting])
                )
        if len(common) > 1:
            places = [by_setting[setting] for by_setting in common]
            rows += [{"setting": setting} | row for row in _over_all(places)]
    return pd.DataFrame(rows, columns=COLUMNS)


def _settings_at(predictions: pd.DataFrame) -> Iterator[tuple[int, Tested]]:
    """Of one environment. Settings are lined up together only if their stays and labels agree."""
    outcomes = predictions.filter(["stay_id", "label", WEIGHT])
    hashes = pd.util.hash_pandas_object(outcomes, index=False)
    test_set = hashes.groupby([predictions["setting"], predictions["seed"]]).transform("sum")
    for _, rows in predictions.groupby(test_set):
        stays, runs = line_up(rows, ["setting"], Intervals())
        for (setting,), own in runs.items():
            yield setting, Tested(stays, own, runs.get((0,), {}) if setting else {})


def _at_one(tested: Tested) -> dict[str, Any]:
    difference = gain(tested.stays, tested.runs, tested.baseline, "auroc")
    return _row([run.auroc.value for run in tested.runs.values()], difference) | {"overall": False}


def _row(aurocs: Sequence[float], difference: Interval) -> dict[str, Any]:
    figures = {"seeds": len(aurocs), "auroc": np.mean(aurocs), "auroc_sd": spread(aurocs)}
    return figures | difference.columns("difference")


def _over_all(places: Sequence[Tested]) -> Iterator[dict[str, Any]]:
    if not (seeds := [seed for seed in places[0].runs if all(seed in p.runs for p in places)]):
        return
    paired = [seed for seed in seeds if all(seed in place.baseline for place in places)]
    aurocs = _aurocs([place.runs for place in places], seeds)
    rows = {
        MEAN: _row(aurocs.mean(axis=0), _mean_difference(places, paired)),
        WORST: _row(aurocs[aurocs.mean(axis=1).argmin()], _worst_difference(places, paired)),
    }
    for name, row in rows.items():
        yield row | {"environment": name, "overall": True}


def _aurocs(places: Sequence[Seeds], seeds: Sequence[Any]) -> Any:
    """Environments by seeds."""
    return np.array([[runs[seed].auroc.value for seed in seeds] for runs in places])


def _mean_difference(places: Sequence[Tested], seeds: Sequence[Any]) -> Interval:
    """Each environment weighs the same. Their patients differ, so their errors are independent."""
    means = []
    for seed in seeds:
        gains = [place.runs[seed].auroc - place.baseline[seed].auroc for place in places]
        value = float(np.mean([each.value for each in gains]))
        errors = np.concatenate([each.errors for each in gains]) / len(gains)
        # An equal weight on a small environment is worth less than its events suggest.
        events, others = (
            round(len(gains) ** 2 / sum(1 / getattr(each, name) for each in gains))
            for name in ("events", "others")
        )
        means.append(Estimate(value, errors, events, others))
    return max((place.stays for place in places), key=lambda stays: stays.effect).difference(means)


def _worst_difference(places: Sequence[Tested], seeds: Sequence[Any]) -> Interval:
    """The setting's lowest AUROC less the first setting's, which may be at another environment.

    That lies between the paired differences at those two environments, so the interval spans both
    of theirs.
    """
    if not seeds:
        return UNDEFINED
    own = _aurocs([place.runs for place in places], seeds).mean(axis=1)
    first = _aurocs([place.baseline for place in places], seeds).mean(axis=1)

    def paired_at(place: Tested) -> Interval:
        runs: Mapping[Any, Any] = {seed: place.runs[seed] for seed in seeds}
        return gain(place.stays, runs, place.baseline, "auroc")

    ends = [paired_at(places[index]) for index in (own.argmin(), first.argmin())]
    return Interval(own.min() - first.min(), min(e.low for e in ends), max(e.high for e in ends))
