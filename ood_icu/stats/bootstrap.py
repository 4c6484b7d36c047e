"""The bootstrap, over patients, with no sorting inside the loop."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import csc_array
from scipy.special import pdtr

from ood_icu.stats.intervals import LEVEL, Interval
from ood_icu.stats.stays import Array, Stays, Tally, ratio

SEED = 0
#: Patients times draws in one block: small enough to stay in the processor's cache.
_BLOCK = 1 << 16
_NARROWEST = 8
_COUNTS = np.arange(12)

#: From how often each patient was drawn, (patients, draws), to one value per draw.
Statistic = Callable[[Array], Array]


def bootstrap(statistic: Statistic, patients: int, draws: int) -> Array:
    """`statistic` on each resample. Equal `patients` get equal resamples, which pairs models."""
    return np.concatenate([statistic(counts) for counts in resamples(patients, draws)])


def resamples(patients: int, draws: int, seed: int = SEED) -> Iterator[Array]:
    """Blocks of multinomial counts, (patients, some draws), each column summing to `patients`.

    Poisson counts are multinomial given their total, and can be read from a table at a fraction of
    the cost of counting drawn indices. So they supply nearly all of a resample, and drawn indices
    top it up.
    """
    random = np.random.default_rng(seed)
    rate = max(0.0, 1 - 6 / np.sqrt(patients))  # six standard deviations short of the total
    ends = np.rint(pdtr(_COUNTS, rate) * 2**16).astype(int)
    poisson_table = _COUNTS.astype(np.float32).repeat(np.diff(ends, prepend=0))
    width = max(_NARROWEST, _BLOCK // patients)
    for done in range(0, draws, width):
        columns = min(width, draws - done)
        bits = random.bit_generator.random_raw(patients * columns // 4 + 1).view(np.uint16)
        flat = poisson_table.take(bits[: patients * columns], mode="wrap")
        counts = flat.reshape(patients, columns)
        # Not a product with ones, which would leave BLAS's threads spinning between blocks.
        shortfall = np.maximum(patients - np.einsum("ij->j", counts), 0).astype(int)
        drawn = random.integers(patients, size=shortfall.sum())
        np.add.at(flat, drawn * columns + np.arange(columns).repeat(shortfall), np.float32(1))
        yield counts


def _resampled_tally(stays: Stays, patients: int) -> Callable[[Array], Tally]:
    """A function from how often each patient was drawn to the tally of each draw."""
    # A run of scores that only non-events have is one score to a rank statistic.
    has_event = stays.tally.events > 0
    opens_run = has_event | np.append(False, has_event[:-1])
    opens_run[stays.tally.starts] = True
    run = opens_run.cumsum() - 1
    runs = run[-1] + 1
    cell = run[stays.tally_place] + runs * stays.label
    weight = stays.weighted(np.ones(len(cell), np.float32))  # 32 bits are exact for counts
    members = csc_array((weight, (cell, stays.patient)), (2 * runs, patients))

    def tally(counts: Array) -> Tally:
        cells = np.ascontiguousarray((members @ counts).T, dtype=float)
        return Tally(cells[:, runs:], cells[:, :runs], run[stays.tally.starts])

    return tally


def resampled(stays: Stays, name: str, patients: int) -> Statistic:
    """The statistic `name`: within_auroc, or of one group's stays auroc, auprc, brier, oe_ratio."""
    if name in ("within_auroc", "auroc", "auprc"):
        tally = _resampled_tally(stays, patients)
        return lambda counts: getattr(tally(counts), name).ravel()
    terms = (stays.loss, 1) if name == "brier" else (stays.label, stays.score)
    top, bottom = (np.bincount(stays.patient, stays.case_weight * term, patients) for term in terms)
    return lambda counts: ratio(top @ counts, bottom @ counts)


def percentiles(value: float, draws: Array, level: float = LEVEL) -> Interval:
    """The percentile interval of the `draws` in which the statistic is defined."""
    defined = draws[~np.isnan(draws)]
    if np.isnan(value) or not len(defined):
        return Interval(value, np.nan, np.nan)
    low, high = np.quantile(defined, [(1 - level) / 2, (1 + level) / 2])
    return Interval(value, float(low), float(high))


def percentile_interval(stays: Stays, name: str, draws: int) -> Interval:
    """The interval of each group's statistic `name`, from resamples of its own patients."""
    values = getattr(stays, name)
    ends = np.full((2, stays.groups), np.nan)
    for group in np.flatnonzero(~np.isnan(values)).tolist():
        sample = stays.alone(group)
        patients = int(sample.patient.max()) + 1
        drawn = bootstrap(resampled(sample, name, patients), patients, draws)
        ends[:, group] = percentiles(values[group], drawn)[1:]
    return Interval(values, *ends)
