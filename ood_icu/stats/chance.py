"""What a ranking would look like if no site differed."""

import numpy as np

from ood_icu.stats.bootstrap import SEED
from ood_icu.stats.drop import ChanceDrop
from ood_icu.stats.intervals import LEVEL
from ood_icu.stats.sample import FEWEST_EVENTS, Measure
from ood_icu.stats.tally import Array, Tally, ratio
from ood_icu.stats.verdicts import Contrast

STUDIES = 200
FUNNEL = ["events", "in_domain", "low", "high", "flag"]


def chance_p_ranks(contrast: Contrast, measure: Measure, ranked: Array) -> Array:
    """P_rank in imagined studies, (sites in the mask `ranked`, STUDIES); NaN where undefined.

    Each site is drawn afresh, at its own size, from its in-domain stays.
    """
    random = np.random.default_rng(SEED)
    p_ranks = []
    for index in np.flatnonzero(ranked).tolist():
        cells = np.append(contrast.home.events[index], contrast.home.others[index])
        centres = contrast.in_domain[index].scale.centres
        site, home = contrast.site.stays[index].sum(), contrast.home.stays[index].sum()
        outside = _measured(_drawn(cells, site, random), centres, measure)
        truth = _measured(Tally(*np.hsplit(cells, 2)), centres, measure)
        # Another study's error, scaled to the in-domain size, spares a second and costlier draw.
        inside = truth + np.nan_to_num(np.roll(outside, 1) - truth) * np.sqrt(site / home)
        p_ranks.append(measure.sign * (inside - outside))
    return np.array(p_ranks)


def funnel(contrast: Contrast, points: int = 60) -> dict[str, Array]:
    """The AUROCs that chance explains at each number of events, for an average in-domain sample."""
    home, judged = contrast.home, contrast.judged
    if not judged.any():
        return {name: np.array([]) for name in FUNNEL}
    population = Tally(home.events[judged].mean(axis=0), home.others[judged].mean(axis=0))
    counted, effective = contrast.site_counts.sizes[0][judged], contrast.site.sizes[0][judged]
    events = np.unique(np.geomspace(FEWEST_EVENTS, 1.2 * counted.max(), points).round())
    site_events = events * effective.sum() / counted.sum()
    site_others = site_events * contrast.site.sizes[1][judged].sum() / effective.sum()
    chance = ChanceDrop.of(population, (site_events, site_others), population.sizes)
    auroc = contrast.home_auroc[judged].mean()
    tails = {"low": (1 - LEVEL) / 2, "high": (1 + LEVEL) / 2, "flag": contrast.strictest_level}
    limits = {name: (auroc - chance.limit(tail)).clip(0, 1) for name, tail in tails.items()}
    return {"events": events.astype(int), "in_domain": np.full(len(events), auroc), **limits}


def _drawn(cells: Array, stays: float, random: np.random.Generator) -> Tally:
    filled = np.flatnonzero(cells)
    counts = np.zeros((STUDIES, len(cells)))
    counts[:, filled] = random.multinomial(round(stays), cells[filled] / cells.sum(), STUDIES)
    return Tally(*np.hsplit(counts, 2))


def _measured(tally: Tally, centres: Array, measure: Measure) -> Array:
    if measure == Measure.brier:
        loss = tally.events @ (1 - centres) ** 2 + tally.others @ centres**2
        return ratio(loss, tally.stays.sum(axis=-1))
    return getattr(tally, measure)
