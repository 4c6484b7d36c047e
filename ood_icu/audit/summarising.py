"""From stays to each site's summary, with small cells suppressed. No later step sees a stay."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ood_icu.audit.analysis import Analysis
from ood_icu.audit.pooling import region_of_sites
from ood_icu.audit.sites import Sites, SiteSummaries, SiteSummary
from ood_icu.config import Intervals, Measure, SummaryOptions
from ood_icu.data.reading.follow_up import EARLY_ENDINGS
from ood_icu.drawing.words import counted
from ood_icu.privacy.policy import TOGETHER
from ood_icu.privacy.rare_outcomes import has_enough_events, with_typical_events
from ood_icu.privacy.suppression import Shown, suppress_in_each_batch, suppress_small_cells
from ood_icu.runtime.cores import on_cores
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
    sites: Sites, options: SummaryOptions, questions: Sequence[Analysis]
) -> SiteSummaries:
    stays, risks, intervals = sites.stays, sites.probabilities, options.intervals
    measured = on_cores(lambda block: _measured(block, risks, intervals), sites.modelled.blocks())
    evidence, found = (pd.concat(parts, ignore_index=True) for parts in zip(*measured, strict=True))
    if (whole := sites.whole) is not None:
        evidence["expected_events"] *= whole["mean_score"]
        found[[*OE]] = found[[*OE]].div(whole["mean_score"], axis=0)
        found = found.join(whole.filter(EARLY_ENDINGS))
        if stays.weight is not None or (whole["rows"] != stays.stays).any():
            found["rows"] = found["stays"] = whole["rows"]
    if not sites.shows_brier:
        found["brier"] = np.nan
    shown = _shown_cells(sites, questions)
    passed: dict[Analysis, dict[str, Any]] = {question: {} for question in questions}
    for (question, name), cells in shown.cells.items():
        passed[question][name] = cells
    bins = _bins(stays, shown.bin_edges, found["outcome_effect"].to_numpy())
    own_evidence, own_figures = evidence.to_dict("records"), found.to_dict("records")
    answers = on_cores(lambda question: question.measure(sites, passed[question]), questions)

    summaries = []
    for site, name in enumerate([*sites.names, TOGETHER]):
        numbers = own_figures[site]
        entries: dict[str, Any] = {}
        for answer in answers:
            if site < len(answer):
                numbers |= answer[site].pop("figures", {})
                entries |= {key: value for key, value in answer[site].items() if value}
        if stays.stays[site]:
            summaries.append(SiteSummary(name, own_evidence[site], numbers, bins[site], entries))
        else:
            summaries.append(SiteSummary(name, entries=entries))
    named = [*summaries[:-1], *map(SiteSummary, sites.withheld)]
    if options.within:
        read = sites.predictions
        region = region_of_sites(read.stays["site"], read.groups[options.within])
        if waiting := read.unlabelled:
            region |= region_of_sites(waiting.stays["site"], waiting.groups[options.within])
        named = [replace(site, region=region.get(site.name)) for site in named]
    settings = {
        "probabilities": risks,
        "min_stays": options.privacy.min_stays,
        "intervals": asdict(intervals),
    }
    settings |= {key: value for each in questions for key, value in each.agreed(sites).items()}
    settings |= {"horizon": horizon} if (horizon := sites.predictions.horizon) else {}
    settings |= {"classes": True} if sites.classes else {}
    settings |= {"simulated": True} if sites.predictions.simulated else {}
    named.sort(key=lambda site: site.name)
    return SiteSummaries(named, [s for s in summaries[-1:] if not s.withheld], settings)


def _measured(stays: Stays, risks: bool, intervals: Intervals) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each group's `Evidence`, and its figures."""
    typical = with_typical_events(stays)
    evidence = replace(Evidence.of(typical, risks), auroc=stays.auroc)
    found = figures(stays, evidence, intervals)
    found["brier"] = np.where(has_enough_events(stays), found["brier"], np.nan)
    found["outcome_effect"] = typical.outcome_effect if risks else np.nan
    return pd.DataFrame(vars(evidence)), pd.DataFrame(found)


def _shown_cells(sites: Sites, questions: Sequence[Analysis]) -> Shown:
    """What may be shown of the calibration curves, and of each (question, name of its cells)."""
    stays, risks = sites.stays, sites.probabilities
    requests = {
        (question, name): request
        for question in questions
        for name, request in question.cells(sites).items()
    }
    if sites.looks is not None:
        return suppress_in_each_batch(stays, sites.looks, requests, sites.policy, has_curve=risks)
    bins = np.clip(stays.stays // STAYS_PER_BIN, 1, MOST_BINS).astype(int)
    return suppress_small_cells(stays, requests, sites.policy, bins if risks else None)


def _bins(
    stays: Stays, edges: Sequence[Sequence[int]], effect: Array
) -> list[list[dict[str, float]]]:
    """Each site's calibration curve, from the lowest scores up. `effect` is its design effect."""
    curves = stays.where(np.array([bool(own) for own in edges], bool)[stays.group])
    sizes = np.array([end - start for own in edges for start, end in pairwise(own)], int)
    bins = replace(curves, group=np.arange(len(sizes)).repeat(sizes), groups=len(sizes))
    effect = effect[curves.group[sizes.cumsum() - 1]]
    observed = wilson(bins.mean(bins.label), bins.stays / effect)
    columns = bins.stays, bins.events, bins.mean(bins.score), *observed
    points = iter(pd.DataFrame(dict(zip(BIN_COLUMNS, columns, strict=True))).to_dict("records"))
    return [[next(points) for _ in own[1:]] for own in edges]


def figures(stays: Stays, evidence: Evidence, intervals: Intervals) -> dict[str, Any]:
    """Each group's `FIGURES`. Those of calibration are undefined unless the scores are risks."""
    oe, are_risks = oe_interval(evidence), not np.isnan(evidence.expected_events).all()
    if are_risks and (draws := intervals.bootstrap_draws):
        oe = percentile_interval(stays, "oe_ratio", draws)
    return {
        **interval_of(stays, Measure.auroc, intervals).columns("auroc"),
        "auprc": stays.auprc,
        "brier": np.where(np.isnan(oe.value), np.nan, stays.brier),
        **oe.columns("oe_ratio", "oe"),
    }


def interval_of(stays: Stays, measure: Measure, intervals: Intervals) -> Interval:
    if draws := intervals.bootstrap_draws:
        return percentile_interval(stays, measure, draws)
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
    stays = Stays.of(label, score, patient, weight=weight).rescaled()
    evidence = Evidence.of(with_typical_events(stays), probabilities=True)
    found = figures(stays, evidence, intervals) | {"calibration_slope": evidence.slope}
    count, events = np.size(label), int(stays.label.sum())
    numbers = {name: None if np.isnan(value[0]) else value.item() for name, value in found.items()}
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
