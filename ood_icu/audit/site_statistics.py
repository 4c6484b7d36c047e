"""From stays to each site's summary, with small cells suppressed. No later step sees a stay."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import asdict, replace
from functools import partial
from itertools import pairwise
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ood_icu.audit.analysis import Analysis
from ood_icu.audit.sites import Sites, SiteSummaries, SiteSummary, SummarySettings
from ood_icu.config import Intervals, Measure, SummaryOptions
from ood_icu.data.predictions.predictions import Predictions
from ood_icu.data.reading.follow_up import EARLY_ENDINGS
from ood_icu.drawing.words import counted
from ood_icu.errors import UserError, listing
from ood_icu.privacy.policy import TOGETHER, has_enough_events, with_typical_events
from ood_icu.privacy.suppression import Shown, suppress_in_each_batch, suppress_small_cells
from ood_icu.stats.bootstrap import percentile_interval
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import Interval, measure_interval, oe_interval, wilson
from ood_icu.stats.stays import FEWEST_EVENTS, Array, Stays

MOST_BINS = 10
#: A calibration curve gets a bin for each this many stays.
STAYS_PER_BIN = 30
#: The `figures` of every site.
FIGURES = ("auroc", "auroc_low", "auroc_high", "auprc", "brier", "oe_ratio", "oe_low", "oe_high")
OE = FIGURES[-3:]
BIN_COLUMNS = ("stays", "events", "predicted", "observed", "observed_low", "observed_high")


def summarise_sites(
    sites: Sites,
    options: SummaryOptions,
    questions: Sequence[Analysis],
    threads: Executor | None = None,
) -> SiteSummaries:
    """Measure each site, in any `threads`, and let each question add what it may show."""
    evidence, figures = _site_statistics(sites, options.intervals, threads)
    shown = _shown_cells(sites, questions)
    bins = _calibration_bins(sites.stays, shown.bin_edges, figures["outcome_effect"].to_numpy())
    site_evidence, site_figures = evidence.to_dict("records"), figures.to_dict("records")
    entries: list[dict[str, Any]] = [{} for _ in site_figures]
    for question in questions:
        admitted = {
            name: cells for (asker, name), cells in shown.cells.items() if asker is question
        }
        for site, answer in enumerate(question.measure(sites, admitted)):
            site_figures[site] |= answer.pop("figures", {})
            entries[site] |= {key: value for key, value in answer.items() if value}

    *summaries, together = (
        SiteSummary(name, site_evidence[site], site_figures[site], bins[site], entries[site])
        if sites.stays.stays[site]
        else SiteSummary(name, entries=entries[site])
        for site, name in enumerate([*sites.names, TOGETHER])
    )
    summaries += map(SiteSummary, sites.withheld)
    if options.within:
        regions = _regions(sites.predictions, options.within)
        summaries = [replace(site, region=regions.get(site.name)) for site in summaries]
    summaries.sort(key=lambda site: site.name)
    settings = _settings(sites, options, questions)
    return SiteSummaries(summaries, [] if together.withheld else [together], settings)


def _site_statistics(
    sites: Sites, intervals: Intervals, threads: Executor | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Two tables with a row for each group of `sites.stays`: its `Evidence`, and its figures."""
    measure = partial(_block_statistics, sites, intervals)
    blocks = (threads.map if threads else map)(measure, sites.modelled.blocks())
    evidence, figures = (pd.concat(parts, ignore_index=True) for parts in zip(*blocks, strict=True))
    if sites.with_censored is not None:  # the scores of the censored count too
        evidence["expected_events"] *= sites.with_censored["score_factor"]
        figures[[*OE]] = figures[[*OE]].div(sites.with_censored["score_factor"], axis=0)
        figures = figures.join(sites.with_censored.filter(EARLY_ENDINGS))
        if sites.stays.is_weighted or (sites.with_censored["rows"] != sites.stays.stays).any():
            figures["rows"] = figures["stays"] = sites.with_censored["rows"]
    return evidence, figures


def _block_statistics(
    sites: Sites, intervals: Intervals, stays: Stays
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The evidence and the figures of one block of sites."""
    typical = with_typical_events(stays)
    evidence = replace(Evidence.of(typical, sites.probabilities), auroc=stays.auroc)
    columns = _figures(stays, evidence, intervals)
    shows_brier = has_enough_events(stays) & sites.shows_brier
    columns["brier"] = np.where(shows_brier, columns["brier"], np.nan)
    columns["outcome_effect"] = typical.outcome_effect if sites.probabilities else np.nan
    return pd.DataFrame(vars(evidence)), pd.DataFrame(columns)


def _shown_cells(sites: Sites, questions: Sequence[Analysis]) -> Shown:
    """What may be shown of the calibration curves, and of each (question, name of its cells)."""
    stays, has_curve = sites.stays, sites.probabilities
    requests = {
        (question, name): request
        for question in questions
        for name, request in question.cells(sites).items()
    }
    if sites.looks is not None:
        return suppress_in_each_batch(stays, sites.looks, requests, sites.policy, has_curve)
    bins = np.clip(stays.stays // STAYS_PER_BIN, 1, MOST_BINS).astype(int)
    return suppress_small_cells(stays, requests, sites.policy, bins if has_curve else None)


def _regions(predictions: Predictions, within: str) -> dict[str, str]:
    """Each site's region, from its stays' column `within`. A site has none if that is blank."""
    site, region = predictions.stays["site"], predictions.groups[within]
    pairs = pd.DataFrame({"site": site.array, "region": region.array}).dropna().drop_duplicates()
    in_several = pairs.loc[pairs["site"].duplicated(), "site"].unique()
    if len(in_several):
        raise UserError(
            f"within is {within}, which differs between the stays of {listing(in_several, 3)}. "
            "Name a column that gives each site one region. For groups of patients, use by."
        )
    regions = dict(zip(map(str, pairs["site"]), map(str, pairs["region"]), strict=True))
    return regions | _regions(predictions.unlabelled, within) if predictions.unlabelled else regions


def _settings(
    sites: Sites, options: SummaryOptions, questions: Sequence[Analysis]
) -> SummarySettings:
    """What the summaries were made with. The last three keys are left out unless they are set."""
    settings = {
        "probabilities": sites.probabilities,
        "min_stays": options.privacy.min_stays,
        "intervals": asdict(options.intervals),
    }
    for question in questions:
        settings |= question.agreed(sites)
    optional = {
        "horizon": sites.predictions.horizon,
        "classes": sites.classes,
        "simulated": bool(sites.predictions.simulated),
    }
    settings |= {key: value for key, value in optional.items() if value}
    return cast(SummarySettings, settings)


def _calibration_bins(
    stays: Stays, edges: Sequence[Sequence[int]], effect: Array
) -> list[list[dict[str, float]]]:
    """Each site's calibration curve, from the lowest scores up. `effect` is its design effect."""
    curves = stays.where(np.array([bool(of_site) for of_site in edges], bool)[stays.group])
    sizes = np.array([end - start for of_site in edges for start, end in pairwise(of_site)], int)
    bins = replace(curves, group=np.arange(len(sizes)).repeat(sizes), groups=len(sizes))
    effect = effect[curves.group[sizes.cumsum() - 1]]
    observed = wilson(bins.mean(bins.label), bins.stays / effect)
    columns = bins.stays, bins.events, bins.mean(bins.score), *observed
    points = iter(pd.DataFrame(dict(zip(BIN_COLUMNS, columns, strict=True))).to_dict("records"))
    return [[next(points) for _ in of_site[1:]] for of_site in edges]


def _figures(stays: Stays, evidence: Evidence, intervals: Intervals) -> dict[str, Any]:
    """Each group's `FIGURES`. The Brier score and O/E are undefined unless scores are risks."""
    oe = oe_interval(evidence)
    are_risks = not np.isnan(evidence.expected_events).all()
    if are_risks and intervals.bootstrap_draws:
        oe = percentile_interval(stays, "oe_ratio", intervals.bootstrap_draws)
    return {
        **interval_of(stays, Measure.auroc, intervals).columns("auroc"),
        "auprc": stays.auprc,
        "brier": np.where(np.isnan(oe.value), np.nan, stays.brier),
        **oe.columns("oe_ratio", "oe"),
    }


def interval_of(stays: Stays, measure: Measure, intervals: Intervals) -> Interval:
    """Each group's interval of `measure`: in closed form, unless the bootstrap is asked for."""
    if intervals.bootstrap_draws:
        return percentile_interval(stays, measure, intervals.bootstrap_draws)
    return measure_interval(stays, measure)


def describe(
    label: ArrayLike,
    score: ArrayLike,
    patient: ArrayLike | None,
    intervals: Intervals,
    weight: ArrayLike | None = None,
) -> dict[str, Any]:
    """The `FIGURES` of one set of risks, with `calibration_slope, stays, events, reason`.

    What is undefined is None, and `reason` says why. `patient` keeps repeated stays together.
    """
    stays = Stays.of(label, score, patient, weight=weight).normalise_weights()
    evidence = Evidence.of(with_typical_events(stays), probabilities=True)
    figures = _figures(stays, evidence, intervals) | {"calibration_slope": evidence.slope}
    count, events = np.size(label), int(stays.label.sum())
    numbers = {name: None if np.isnan(each[0]) else each.item() for name, each in figures.items()}
    return numbers | {"stays": count, "events": events, "reason": shortage(events, count)}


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
