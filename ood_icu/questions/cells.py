"""Cells: the stays of one subgroup, or of one period, at one site."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from ood_icu.audit.analysis import Amount, Count, Share, Stored, rounding
from ood_icu.audit.sites import Sites, SiteSummaries, SiteSummary
from ood_icu.drawing.exhibits import Column
from ood_icu.errors import listing
from ood_icu.privacy.suppression import ShownGroups
from ood_icu.questions.findings import Findings
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import Interval, auroc_interval, oe_interval
from ood_icu.stats.stays import Array, ratio
from ood_icu.stats.testing import ScoreTest, p_beyond_tolerance, q_values, simes

#: What a cell keeps of its `Evidence`. The first five add over sites.
COUNTS = ("stays", "patients", "events", "expected_events", "events_variance")
FIELDS = (*COUNTS, "enough", "auroc", "auroc_variance", "rank_effect")

#: The share of the error rate that the claims over all sites get. Those at one site get the rest.
OVERALL_SHARE = 0.6
_PAIRS = ["weight", "paired_events", "paired_non_events"]


class Contrasts(Stored):
    """A `ScoreTest` of the level and one of the slope. They add over sites."""

    level_score: float
    level_variance: Amount
    level_third: float
    slope_score: float
    slope_variance: Amount
    slope_third: float


class StoredCell(Stored):
    name: str
    stays: Amount
    patients: Count
    events: Amount
    enough: Share
    rank_effect: Annotated[float, Field(ge=1)]
    expected_events: Amount | None = None
    events_variance: Amount | None = None
    auroc: Share | None = None
    auroc_variance: Amount | None = None
    #: What the AUROC rests on, in a cell that was added up over sites.
    weight: float | None = None
    paired_events: float | None = None
    paired_non_events: float | None = None

    def model_post_init(self, _: Any) -> None:
        if self.events > self.stays:
            raise ValueError(f"the counts of {self.name} are impossible")


SCORES = tuple(Contrasts.model_fields)
FIGURE_COLUMNS = (
    Column("auroc", "AUROC", ".2f", ends="auroc"),
    Column("oe_ratio", "O/E", ".2f", ends="oe"),
)


def count_columns(findings: Findings) -> tuple[Column, Column]:
    events = "Rows before an event" if findings.row == "row" else "Events"
    stays = f"{findings.row.capitalize()}s"
    return Column("stays", stays, ",.0f"), Column("events", events, ",.0f")


def measure_cells(sites: Sites, passed: ShownGroups) -> pd.DataFrame:
    """A row for each site and group: its `site`, `name`, `FIELDS`, and whether it is `pooled`."""
    codes, places = passed.codes, sites.stays.groups
    names = passed.groups.categories.astype(str)
    stays = sites.modelled_where(codes >= 0)
    cells = stays.regrouped(stays.group * len(names) + codes[stays.row], places * len(names))
    evidence = Evidence.of(cells, sites.probabilities)
    table = pd.MultiIndex.from_product([range(places), names]).to_frame(False, ["site", "name"])
    pooled = cells.total(passed.pooled.codes[cells.row] >= 0) > 0
    return table.assign(**{name: getattr(evidence, name) for name in FIELDS}, pooled=pooled)


def cells_by_site(cells: pd.DataFrame, sites: Sites) -> list[list[dict[str, Any]]]:
    """Those of `measure_cells` that hold any stay. The pooled ones are added up, and come last."""
    pooled, keys = cells.pop("pooled"), list(cells.columns.intersection(["by", "name"]))
    sums = pooled_cells(cells[pooled], keys).assign(site=-1, enough=0, rank_effect=1)
    found: list[list[Any]] = [[] for _ in range(sites.stays.groups)]
    own = cells[~pooled & (cells["stays"] > 0)]
    for cell in *own.to_dict("records"), *sums.to_dict("records"):
        found[cell.pop("site")].append(cell)
    return found


def check_cells(site: SiteSummary, cells: Sequence[Mapping[str, Any]]) -> None:
    """For the cells of one division of a site that was sent in."""
    needed = ["expected_events", "events_variance"] * (site.evidence["expected_events"] >= 0)
    for cell in cells:
        mixed = 0 < cell["events"] < cell["stays"] and "weight" not in cell
        keys = needed + ["auroc"] * mixed + ["auroc_variance"] * int(cell["enough"])
        if absent := [key for key in keys if key not in cell]:
            raise ValueError(f"{cell['name']} at {site.name} lacks {listing(absent)}")
    own = [cell for cell in cells if "weight" not in cell]  # a pooled cell is of other sites
    stays, events = (site.evidence[key] - sum(c[key] for c in own) for key in ("stays", "events"))
    slack, crowded = rounding(site), any(c["patients"] > c["stays"] for c in own)
    if not -slack <= events <= stays + slack or (crowded and not site.is_weighted):
        raise ValueError(f"the counts of the cells of {site.name} are impossible")


def all_cells(summaries: SiteSummaries, entry: str) -> pd.DataFrame:
    """Every site's cells of one kind, each with its `environment`."""
    sites = summaries.shown + summaries.together
    cells = [{"environment": s.name} | c for s in sites for c in s.entries.get(entry, ())]
    table = pd.DataFrame(cells)
    return table.reindex(columns=[*dict.fromkeys(["environment", "name", *table, *FIELDS])])


def score_of(table: pd.DataFrame, test: str) -> ScoreTest:
    parts = ("score", "variance", "third")
    return ScoreTest(*(table[f"{test}_{part}"].to_numpy(float) for part in parts))


def pooled_cells(cells: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The cells added up. AUROC is the mean of theirs, so it rests on pairs within sites."""
    own = cells.reindex(columns=["events", "stays", "rank_effect", "auroc", *_PAIRS])
    events, others = own["events"], own["stays"] - own["events"]
    pairs = pd.concat([events * others / own["stays"], events, others], axis=1, keys=_PAIRS)
    paired = own[_PAIRS].fillna(pairs.mul(own["auroc"].notna() / own["rank_effect"], axis=0))
    terms = cells[[*keys, *cells.columns.intersection([*COUNTS, *SCORES])]].join(paired)
    terms["auroc"] = paired["weight"] * own["auroc"]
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


def joined_q_values(p_values: list[Array], beyond: list[Array], share: float) -> Array:
    """As for sites: a row's tests are joined, if `beyond` the tolerance, and then the rows are."""
    counted = [*map(p_beyond_tolerance, p_values, beyond)]
    return np.minimum(q_values(simes(counted, [1] * len(counted))) / share, 1)


def flagged_rows(table: pd.DataFrame | None, flag: str) -> list[tuple[str | None, dict[Any, Any]]]:
    """Those with a value in the column `flag`, each after its site, or None if it is `overall`."""
    rows = [] if table is None else table.dropna(subset=flag).to_dict("records")
    return [(None if row["overall"] else row["environment"], row) for row in rows]


def flagged_at_sites(findings: Findings, name: str, flag: str) -> list[tuple[str, dict[Any, Any]]]:
    """The flagged rows of a table that belong on a card. A lone site also has those over all."""
    rows = flagged_rows(findings.table(name), flag)
    if len(findings.sites) == 1:
        return [(findings.sites["environment"].iloc[0], row) for _, row in rows]
    return [(site, row) for site, row in rows if site is not None]
