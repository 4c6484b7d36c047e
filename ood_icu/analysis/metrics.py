"""The figures of one set of scored stays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ood_icu.analysis.settings import Intervals, Measure
from ood_icu.stats.bootstrap import percentile_interval
from ood_icu.stats.calibration import calibration_slope
from ood_icu.stats.intervals import UNDEFINED, Interval, measure_interval, oe_interval
from ood_icu.stats.sample import FEWEST_EVENTS, Sample


def describe(
    label: ArrayLike, score: ArrayLike, patient: ArrayLike | None, intervals: Intervals
) -> dict[str, Any]:
    """`figures` for predicted probabilities, with `stays`, `events` and `reason`.

    What is undefined is None, and `reason` says why. `patient` keeps repeated stays together.
    """
    sample = Sample.of(label, score, patient)
    found = figures(sample, intervals, probabilities=True)
    return {name: None if np.isnan(value) else value for name, value in found.items()} | {
        "stays": sample.stays,
        "events": sample.events,
        "reason": shortage(sample.events, sample.stays),
    }


def figures(sample: Sample, intervals: Intervals, probabilities: bool) -> dict[str, float]:
    """`auroc, auroc_low, auroc_high, auprc, brier, oe_ratio, oe_low, oe_high, calibration_slope`.

    The last five need probabilities. What is undefined is NaN.
    """
    return {
        **interval(sample, Measure.auroc, intervals).columns("auroc"),
        "auprc": sample.auprc,
        "brier": sample.brier if probabilities else np.nan,
        **(_oe(sample, intervals) if probabilities else UNDEFINED).columns("oe_ratio", "oe"),
        "calibration_slope": calibration_slope(sample) if probabilities else np.nan,
    }


def interval(sample: Sample, measure: Measure, intervals: Intervals) -> Interval:
    if draws := intervals.bootstrap_draws:
        return percentile_interval(sample, measure, draws)
    return measure_interval(sample, measure)


def shortage(events: int, stays: int) -> str | None:
    """Why these stays cannot give every figure, or None if they can."""
    if stays == 0:
        return "no stays"
    kind, count = min(("event", events), ("non-event", stays - events), key=lambda pair: pair[1])
    among = f"among {counted(stays, 'stay')}"
    if count == 0:
        return f"no {kind}s {among}, so AUROC is undefined"
    if count < FEWEST_EVENTS:
        return f"only {counted(count, kind)} {among}, and a test needs {FEWEST_EVENTS}"
    return None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _oe(sample: Sample, intervals: Intervals) -> Interval:
    if draws := intervals.bootstrap_draws:
        return percentile_interval(sample, "oe_ratio", draws)
    return oe_interval(sample)
