"""Cells: the stays of one subgroup, or of one period, at one site."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.analysis.scored_stays import ScoredStays
from ood_icu.stats.contrasts import Score, contrasts
from ood_icu.stats.evidence import Evidence, fitted_line
from ood_icu.stats.intervals import Interval, auroc_interval, oe_interval
from ood_icu.stats.tally import Array, ratio

#: What a cell keeps of its `Evidence`. The first five add over sites.
COUNTS = ("stays", "patients", "events", "expected_events", "events_variance")
FIELDS = (*COUNTS, "enough", "auroc", "auroc_variance", "rank_effect")
#: Its `Score`s against the rest of its site, which add over sites too.
SCORES = tuple(f"{test}_{part}" for test in ("level", "slope") for part in Score._fields)
Cell = dict[str, Any]


def cells_by_site(stays: ScoredStays, groups: pd.Categorical, compare: bool) -> list[list[Cell]]:
    """Each site's cells, with their `name` and their `place` in the order of the groups.

    `compare` adds the `SCORES`. Stays of no known group are in no cell and no comparison.
    """
    sites, count = len(stays.names), len(groups.categories)
    rows = np.flatnonzero(groups.codes >= 0)
    site, code = stays.site[rows], groups.codes[rows].astype(int)
    evidence = stays.evidence(site * count + code, sites * count, rows)
    table = pd.DataFrame({name: getattr(evidence, name) for name in FIELDS})
    table.insert(0, "name", np.tile(groups.categories.astype(str), sites))
    table.insert(1, "place", np.tile(np.arange(count), sites))
    if compare and count:
        line = fitted_line(stays.strata(site, sites, rows), stays.probabilities)
        own = code[line.strata.row]
        scores = [np.vstack(contrasts(line, 1.0 * (own == group))) for group in range(count)]
        table[list(SCORES)] = np.transpose(scores, (2, 0, 1)).reshape(sites * count, -1)
        # The slope's statistic is a sum over events, so it would show a lone one on either side.
        enough = evidence.enough.reshape(sites, count)
        both = (enough * (enough.sum(axis=1, keepdims=True) > 1)).ravel()
        table[list(SCORES[3:])] = table[list(SCORES[3:])].mul(both, axis=0)
    found: list[list[Cell]] = [[] for _ in range(sites)]
    for place, cell in table[table["stays"] > 0].to_dict("index").items():
        found[place // count].append(cell)
    return found


def too_small(patients: Array, unlisted: float, fewest: int, hidden: Array | bool = False) -> Array:
    """Which of the cells that divide a whole must be withheld.

    `unlisted` patients are in none of them. What is withheld can be had from the whole by
    subtraction, so the next smallest cells join it until it has `fewest` patients too.
    """
    hidden = (patients < fewest) | hidden
    for cell in np.argsort(patients, kind="stable"):
        if not 0 < patients[hidden].sum() + unlisted < fewest:
            break
        hidden[cell] = True
    return hidden


def score_of(table: pd.DataFrame, test: str) -> Score:
    return Score(*(table[f"{test}_{part}"].to_numpy(float) for part in Score._fields))


def pooled_cells(cells: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The cells added up. AUROC is the mean of theirs, so it rests on pairs within sites."""
    evidence = Evidence.from_rows(cells.to_dict("records"))
    weight = np.where(np.isnan(evidence.auroc), 0, evidence.size)
    terms = cells[[*keys, *cells.columns.intersection([*COUNTS, *SCORES])]].assign(
        weight=weight,
        auroc=weight * evidence.auroc,
        paired_events=(weight > 0) * evidence.events / evidence.rank_effect,
        paired_non_events=(weight > 0) * evidence.non_events / evidence.rank_effect,
    )
    sums = terms.groupby(keys, sort=False).sum(min_count=1)
    return sums.assign(auroc=ratio(sums["auroc"], sums["weight"])).reset_index()


def cell_figures(table: pd.DataFrame) -> Iterator[tuple[str, Array]]:
    """AUROC and observed/expected with their intervals, for cells or for `pooled_cells`."""
    found = Evidence.from_rows(table.to_dict("records"))
    if "paired_events" in table:
        counts = table["paired_events"].to_numpy(), table["paired_non_events"].to_numpy()
        auroc = auroc_interval(found.auroc, np.nan, *counts)
    else:
        counts = found.events, found.non_events
        auroc = auroc_interval(found.auroc, found.auroc_variance, *counts, found.rank_effect)
    yield from auroc.columns("auroc").items()
    yield from oe_interval(found).columns("oe_ratio", "oe").items()


def as_odds(log_odds: Interval) -> Interval:
    return Interval(*np.exp(np.clip(log_odds, -50, 50)))


def site_cells(cells: Mapping[str, list[Cell]]) -> pd.DataFrame:
    """A table of the cells of each `environment`."""
    return pd.DataFrame([{"environment": name, **c} for name, own in cells.items() for c in own])
