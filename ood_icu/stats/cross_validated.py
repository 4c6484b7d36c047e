"""What adapting a model gained, where each part of a site tested a model adapted on the others."""

from dataclasses import replace
from typing import NamedTuple

from ood_icu.stats.intervals import Interval
from ood_icu.stats.paired import Estimate, SharedStays
from ood_icu.stats.tally import Array

#: A stay that tests one part's model has trained the other four, so the parts' errors agree more
#: than the usual variance allows for. At worst, where the adapting is all noise, that doubles it.
#: This factor on the standard error keeps the coverage in `benchmarks/simulated_remedies.py`.
SHARED_TRAINING = 1.25


class Gains(NamedTuple):
    """After less before."""

    auroc: Interval
    brier: Interval


def gains(label: Array, part: Array, patient: Array, before: Array, after: Array) -> Gains:
    """AUROC is taken within each part: pooled, the parts' different models would lower it."""
    stays = SharedStays(label, part, patient, draws=None)

    def interval(change: Estimate) -> Interval:
        return stays.difference([replace(change, errors=SHARED_TRAINING * change.errors)])

    return Gains(
        interval(stays.within_site_auroc(after) - stays.within_site_auroc(before)),
        interval(stays.brier(after) - stays.brier(before)),
    )
