"""From stays to each site's summary. Nothing after this step sees a stay."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ood_icu.analysis.cells import SCORES, Cell, cells_by_site, too_small
from ood_icu.analysis.extras import Extras
from ood_icu.analysis.metrics import figures
from ood_icu.analysis.scored_stays import ScoredStays
from ood_icu.analysis.settings import Rules
from ood_icu.analysis.site_summary import ALL, SiteSummary
from ood_icu.stats.bands import bands
from ood_icu.stats.contrasts import contrasts
from ood_icu.stats.decisions import alert_figures
from ood_icu.stats.evidence import FEWEST_EVENTS, fitted_line
from ood_icu.stats.intervals import Interval, oe_interval
from ood_icu.stats.rivals import auroc_difference, mean_difference
from ood_icu.stats.sample import Sample, are_probabilities
from ood_icu.stats.strata import Strata
from ood_icu.stats.tally import Array


def summarise_sites(stays: ScoredStays, rules: Rules, extras: Extras) -> list[SiteSummary]:
    sites, fewest = len(stays.names), rules.privacy.min_stays
    evidence = stays.evidence(stays.site, sites)
    oe, summaries = oe_interval(evidence), []
    rivals = {name: _against(stays, score, rules) for name, score in extras.rivals.items()}
    groups = {by: cells_by_site(stays, of, compare=True) for by, of in extras.groups.items()}
    periods, trends = _over_time(stays, extras)
    for site, (name, rows) in enumerate(zip(stays.names, stays.rows_by_site(), strict=True)):
        if evidence.patients[site] < fewest:
            summaries.append(SiteSummary(name))
            continue
        own_groups = [
            {"by": by, **cell}
            for by, cells in groups.items()
            for cell in _marked(cells[site], stays.patient[rows], extras.groups[by][rows], fewest)
        ]
        summary = _summary(name, evidence.row(site), stays.sample(rows), oe.at(site), rules)
        own_rivals = {str(rival): found[site] for rival, found in rivals.items()}
        summaries.append(
            replace(
                summary,
                rivals=own_rivals,
                groups=own_groups,
                periods=periods[site],
                trend=trends[site],
            )
        )
    return summaries


def summarise_whole(stays: ScoredStays, rules: Rules) -> SiteSummary:
    """All the stays as one site, for the decision curve over them all."""
    sample = stays.sample(slice(None))
    counts = {"stays": float(sample.stays), "events": float(sample.events)}
    alerts = bands(sample, rules.privacy.min_stays, [*filter(None, [rules.threshold])])[1]
    return SiteSummary(ALL, counts, {"outcome_effect": sample.outcome_effect}, alerts=alerts)


def _summary(
    name: str, evidence: dict[str, float], sample: Sample, oe: Interval, rules: Rules
) -> SiteSummary:
    probabilities = not np.isnan(evidence["expected_events"])
    found = figures(sample, rules.intervals, oe)
    found["outcome_effect"] = sample.outcome_effect if probabilities else np.nan
    if rules.threshold is not None:
        found |= alert_figures(sample, rules.threshold)
    # What joins scores with outcomes would show the score of a lone event, or of a lone survivor.
    if not (probabilities and (evidence["enough"] or sample.events in (0, sample.stays))):
        return SiteSummary(name, evidence, found | {"brier": np.nan})
    thresholds = [*filter(None, [rules.threshold])]
    return SiteSummary(name, evidence, found, *bands(sample, rules.privacy.min_stays, thresholds))


def _marked(cells: list[Cell], patient: Array, groups: pd.Categorical, fewest: int) -> list[Cell]:
    unlisted = len(np.unique(patient[groups.codes < 0]))
    hidden = too_small(np.array([cell["patients"] for cell in cells]), unlisted, fewest)
    return [cell | {"withheld": bool(small)} for cell, small in zip(cells, hidden, strict=True)]


def _against(stays: ScoredStays, rival: pd.Series, rules: Rules) -> list[dict[str, float]]:
    """For each site, on the stays that both models scored."""
    rows = np.flatnonzero(rival.notna())
    other, sites = rival.to_numpy(float)[rows], len(stays.names)
    first, second = (
        Strata.of(stays.site[rows], stays.label[rows], score, stays.patient[rows], sites)
        for score in (stays.score[rows], other)
    )
    found = {"delta_auroc": auroc_difference(first, second)}
    if stays.probabilities and are_probabilities(other):
        label, ours, theirs = first.label, first.score, other[first.row]
        found["delta_brier"] = mean_difference(first, (label - ours) ** 2 - (label - theirs) ** 2)
        if threshold := rules.threshold:
            worth = np.where(label, 1, -threshold / (1 - threshold))
            changed = (ours >= threshold).astype(float) - (theirs >= threshold)
            found["delta_net_benefit"] = mean_difference(first, worth * changed)
    table = pd.DataFrame({"auroc": first.auroc()[0]})
    for name, (value, variance) in found.items():
        table[name], table[f"{name}_variance"] = value, variance
    shown = (first.rarer_class >= FEWEST_EVENTS) & (first.patients >= rules.privacy.min_stays)
    return [row if ok else {} for row, ok in zip(table.to_dict("records"), shown, strict=True)]


def _over_time(stays: ScoredStays, extras: Extras) -> tuple[list[list[Cell]], list[dict]]:
    """Each site's periods, and its trend."""
    sites = len(stays.names)
    if extras.periods is None or extras.years is None:
        return [[]] * sites, [{}] * sites
    rows = np.flatnonzero(extras.periods.codes >= 0)
    line = fitted_line(stays.strata(stays.site[rows], sites, rows), stays.probabilities)
    years = extras.years[rows][line.strata.row] - np.nanmin(extras.years)
    table = pd.DataFrame(np.vstack(contrasts(line, years)).T, columns=list(SCORES))
    dates = pd.Series(years).groupby(line.strata.group)
    table["years"] = dates.max() - dates.min()
    trends: list[dict] = [row if row["years"] > 0 else {} for row in table.to_dict("records")]
    return cells_by_site(stays, extras.periods, compare=False), trends
