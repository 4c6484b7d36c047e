"""Trained models' scores on one test set, lined up stay by stay so that they can be paired."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from ood_icu.analysis.metrics import shortage
from ood_icu.analysis.settings import Intervals
from ood_icu.stats.evidence import FEWEST_EVENTS
from ood_icu.stats.intervals import LEVEL, Interval
from ood_icu.stats.paired import Estimate, SharedStays


@dataclass(frozen=True)
class Run:
    """One trained model on the test stays."""

    score: np.ndarray
    auroc: Estimate
    within: Estimate
    brier: Estimate
    auprc: float
    slope: float

    @classmethod
    def of(cls, score: np.ndarray, stays: SharedStays) -> Self:
        sample = stays.sample(score)
        estimates = stays.auroc(score), stays.within_site_auroc(score), stays.brier(score)
        return cls(score, *estimates, sample.auprc, float(sample.evidence.slope[0]))


#: The runs of one setting, by seed.
Seeds = Mapping[Hashable, Run]


def line_up(
    predictions: pd.DataFrame, keys: Sequence[str], intervals: Intervals
) -> tuple[SharedStays, dict[Any, dict[Hashable, Run]]]:
    """The test stays, and for each tuple of `keys`, in order of appearance, its runs by seed."""
    first = predictions.drop_duplicates("stay_id").sort_values("stay_id")
    site, patient = (
        pd.factorize(first[name].astype(str), sort=True)[0]
        for name in ("environment", "patient_id")
    )
    stays = SharedStays(first["label"].to_numpy(), site, patient, intervals.bootstrap_draws)
    settings: dict[Any, dict[Hashable, Run]] = {}
    for (*setting, seed), rows in predictions.groupby([*keys, "seed"], sort=False):
        score = rows.set_index("stay_id")["score"].reindex(first["stay_id"]).to_numpy(float)
        if np.isnan(score).any():
            raise ValueError(f"{setting}, seed {seed}, has not scored every test stay")
        settings.setdefault(tuple(setting), {})[seed] = Run.of(score, stays)
    return stays, {setting: dict(sorted(runs.items())) for setting, runs in settings.items()}


def gain(
    stays: SharedStays, runs: Seeds, baseline: Seeds, figure: str, level: float = LEVEL
) -> Interval:
    """The mean of `figure` less the baseline's, over the seeds that both have."""
    shared = [seed for seed in runs if seed in baseline]
    pairs = [getattr(runs[seed], figure) - getattr(baseline[seed], figure) for seed in shared]
    return stays.difference(pairs, level)


def columns(stays: SharedStays, runs: Seeds, baseline: Seeds) -> dict[str, Any]:
    """The figures of the mean over `runs`. Intervals cover the stays and, if several, the seeds.

    auroc              pooled over the test environments; also auroc_low, auroc_high
    delta              its paired difference from the baseline; also delta_low, delta_high
    within_auroc       AUROC within environments; also within_low, within_high
    within_delta       its paired difference; also within_delta_low, within_delta_high
    brier              also brier_low, brier_high
    brier_delta        its paired difference, where below 0 is better; also _low, _high
    oe_ratio           observed over predicted events; also oe_low, oe_high
    auprc, calibration_slope, test_stays, test_events
    reason             why a figure or an interval is missing; else null
    """
    each = list(runs.values())
    return {
        **stays.auroc_interval([run.auroc for run in each]).columns("auroc"),
        **gain(stays, runs, baseline, "auroc").columns("delta"),
        **stays.auroc_interval([run.within for run in each]).columns("within_auroc", "within"),
        **gain(stays, runs, baseline, "within").columns("within_delta"),
        **stays.brier_interval([run.brier for run in each]).columns("brier"),
        **gain(stays, runs, baseline, "brier").columns("brier_delta"),
        **stays.oe_interval([run.score for run in each]).columns("oe_ratio", "oe"),
        "auprc": np.mean([run.auprc for run in each]),
        "calibration_slope": np.mean([run.slope for run in each]),
        "test_stays": len(stays.label),
        "test_events": int(stays.label.sum()),
        "reason": reason(stays),
    }


def reason(stays: SharedStays) -> str | None:
    """Why the test stays cannot give every figure, or None if they can."""
    if short := shortage(int(stays.label.sum()), len(stays.label)):
        return short
    mixed = np.concatenate([stays.label[:0], *(stays.label[rows] for rows in stays.sites)])
    if min(mixed.sum(), (~mixed).sum()) < FEWEST_EVENTS:
        return "too few events and non-events in the same environment"
    return None


def spread(values: Sequence[float]) -> float:
    """The standard deviation over seeds; undefined for one."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else np.nan
