"""The figures of one set of scored stays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ood_icu.analysis.settings import Intervals
from ood_icu.stats.bootstrap import percentile_interval
from ood_icu.stats.evidence import FEWEST_EVENTS
from ood_icu.stats.intervals import Interval, measure_interval, oe_interval
from ood_icu.stats.sample import Measure, Sample


def describe(
    label: ArrayLike, score: ArrayLike, patient: ArrayLike | None, intervals: Intervals
) -> dict[str, Any]:
    """`figures` for predicted probabilities, with `calibration_slope, stays, events, reason`.

    What is undefined is None, and `reason` says why. `patient` keeps repeated stays together.
    """
    sample = Sample.of(label, score, patient)
    found = figures(sample, intervals, oe_interval(sample.evidence).at(0))
    found["calibration_slope"] = sample.evidence.slope[0]
    return {name: None if np.isnan(value) else float(value) for name, value in found.items()} | {
        "stays": sample.stays,
        "events": sample.events,
        "reason": shortage(sample.events, sample.stays),
    }


def figures(sample: Sample, intervals: Intervals, oe: Interval) -> dict[str, float]:
    """`auroc, auroc_low, auroc_high, auprc, brier, oe_ratio, oe_low, oe_high`, or NaN.

    `oe` is the closed form of that interval, and is undefined unless the scores are probabilities.
    """
    are_risks = not np.isnan(oe.value)
    if are_risks and (draws := intervals.bootstrap_draws):
        oe = percentile_interval(sample, "oe_ratio", draws)
    return {
        **interval(sample, Measure.auroc, intervals).columns("auroc"),
        "auprc": sample.auprc,
        "brier": sample.brier if are_risks else np.nan,
        **oe.columns("oe_ratio", "oe"),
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
