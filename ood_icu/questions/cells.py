"""What the questions on subgroups and on drift share.

A cell holds the stays of one subgroup, or of one period, at one site. Cells that are too small to
show at their own sites are added up over those sites, into a pooled cell.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field

from ood_icu.audit.analysis import Amount, Count, Share, Stored, count_tolerance
from ood_icu.audit.sites import Sites, SiteSummaries, SiteSummary
from ood_icu.drawing.exhibits import Column
from ood_icu.drawing.words import counted
from ood_icu.errors import listing
from ood_icu.privacy.suppression import ShownGroups
from ood_icu.questions.findings import Findings, Row
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.hypothesis_tests import (
    FALSE_DISCOVERY_RATE,
    ScoreTest,
    p_beyond_tolerance,
    q_values,
    simes,
)
from ood_icu.stats.intervals import Interval, auroc_interval, oe_interval
from ood_icu.stats.stays import Array, ratio

#: The `FIELDS` are what a cell keeps of its `Evidence`. The `COUNTS` among them add over sites.
COUNTS = ("stays", "patients", "events", "expected_events", "events_variance")
FIELDS = (*COUNTS, "enough", "auroc", "auroc_variance", "rank_effect")
#: The share of the error rate that the claims over all sites get. Those at one site get the rest.
OVERALL_SHARE = 0.6
_PAIR_COUNTS = ["weight", "paired_events", "paired_non_events"]


class Contrasts(Stored):
    """A `ScoreTest` of the level of risk, and one of the calibration slope. They add over sites."""

    level_score: float
    level_variance: Amount
    level_third: float
    slope_score: float
    slope_variance: Amount
    slope_third: float


CONTRASTS = list(Contrasts.model_fields)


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
    #: What the AUROC rests on. Only a pooled cell has these.
    weight: float | None = None
    paired_events: float | None = None
    paired_non_events: float | None = None

    def model_post_init(self, _: Any) -> None:
        if self.events > self.stays:
            raise ValueError(f"the counts of {self.name} are impossible")


def measure_cells(sites: Sites, shown: ShownGroups) -> pd.DataFrame:
    """A row for each site and group: its `site`, `name`, `FIELDS`, and whether it is `pooled`."""
    site_count, names = sites.stays.groups, shown.groups.categories.astype(str)
    stays = sites.modelled_where(shown.codes >= 0)
    cell_of_stay = stays.group * len(names) + shown.codes[stays.row]
    cells = stays.regrouped(cell_of_stay, site_count * len(names))
    evidence = Evidence.of(cells, sites.probabilities)
    table = pd.MultiIndex.from_product([range(site_count), names]).to_frame(False, ["site", "name"])
    is_pooled = cells.total(shown.pooled.codes[cells.row] >= 0) > 0
    return table.assign(**{name: getattr(evidence, name) for name in FIELDS}, pooled=is_pooled)


def cells_by_site(cells: pd.DataFrame, sites: Sites) -> list[list[dict[str, Any]]]:
    """Each site's cells that hold any stay. The last list gets the pooled cells, added up."""
    is_pooled = cells.pop("pooled")
    keys = list(cells.columns.intersection(["by", "name"]))
    pooled = add_cells(cells[is_pooled], keys).assign(site=-1, enough=0, rank_effect=1)
    local = cells[~is_pooled & (cells["stays"] > 0)]
    by_site: list[list[Any]] = [[] for _ in range(sites.stays.groups)]
    for cell in local.to_dict("records") + pooled.to_dict("records"):
        by_site[cell.pop("site")].append(cell)
    return by_site


def check_cells(site: SiteSummary, cells: Sequence[Mapping[str, Any]]) -> None:
    """Raise ValueError unless these cells, which were sent in, could divide the site's stays."""
    for cell in cells:
        needed = []
        if site.evidence["expected_events"] >= 0:  # it is NaN unless the scores are risks
            needed += ["expected_events", "events_variance"]
        if 0 < cell["events"] < cell["stays"] and "weight" not in cell:
            needed.append("auroc")
        if cell["enough"] == 1:
            needed.append("auroc_variance")
        if absent := [key for key in needed if key not in cell]:
            raise ValueError(f"{cell['name']} at {site.name} lacks {listing(absent)}")
    local = [cell for cell in cells if "weight" not in cell]  # a pooled cell is of other sites
    stays_left = site.evidence["stays"] - sum(cell["stays"] for cell in local)
    events_left = site.evidence["events"] - sum(cell["events"] for cell in local)
    counts_fit = -count_tolerance(site) <= events_left <= stays_left + count_tolerance(site)
    patients_fit = site.is_weighted or all(cell["patients"] <= cell["stays"] for cell in local)
    if not (counts_fit and patients_fit):
        raise ValueError(f"the counts of the cells of {site.name} are impossible")


def all_cells(summaries: SiteSummaries, entry: str) -> pd.DataFrame:
    """Every site's cells from one entry of its summary, each with its `environment`."""
    table = pd.DataFrame(
        {"environment": site.name} | cell
        for site in summaries.shown + summaries.together
        for cell in site.entries.get(entry, ())
    )
    return table.reindex(columns=[*dict.fromkeys(["environment", "name", *table, *FIELDS])])


def add_cells(cells: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The cells added up by `keys`. AUROC is their weighted mean, so it pairs stays of one site."""
    counts = cells.reindex(columns=["events", "stays", "rank_effect", "auroc", *_PAIR_COUNTS])
    events, non_events = counts["events"], counts["stays"] - counts["events"]
    weight = events * non_events / counts["stays"]
    pairs = pd.concat([weight, events, non_events], axis=1, keys=_PAIR_COUNTS)
    pairs = pairs.mul(np.where(counts["auroc"].notna(), 1 / counts["rank_effect"], 0), axis=0)
    pairs = counts[_PAIR_COUNTS].fillna(pairs)  # a pooled cell brings its own
    terms = cells[[*keys, *cells.columns.intersection([*COUNTS, *CONTRASTS])]].join(pairs)
    terms["auroc"] = pairs["weight"] * counts["auroc"]
    sums = terms.groupby(keys, sort=False).sum(min_count=1)
    return sums.assign(auroc=ratio(sums["auroc"], sums["weight"])).reset_index()


def cell_figures(table: pd.DataFrame) -> dict[str, Array]:
    """AUROC and observed/expected with their intervals, for cells or for sums from `add_cells`."""
    cells = Evidence.from_rows(table.to_dict("records"))
    if "paired_events" in table:
        counts = table["paired_events"].to_numpy(), table["paired_non_events"].to_numpy()
        auroc = auroc_interval(cells.auroc, np.nan, *counts)
    else:
        counts = cells.events, cells.non_events
        auroc = auroc_interval(cells.auroc, cells.auroc_variance, *counts, cells.rank_effect)
    return auroc.columns("auroc") | oe_interval(cells).columns("oe_ratio", "oe")


def score_test(table: pd.DataFrame, test: str) -> ScoreTest:
    """The test of the "level" or of the "slope", from a table with the `CONTRASTS`."""
    parts = ("score", "variance", "third")
    return ScoreTest(*(table[f"{test}_{part}"].to_numpy(float) for part in parts))


def as_odds(log_odds: Interval) -> Interval:
    return Interval(*np.exp(np.clip(log_odds, -50, 50)))


class Claim(NamedTuple):
    """One test of every row of a table, and the flag that each row would get from it."""

    p_value: Array
    is_beyond_tolerance: Array
    flag: Array | str


def q_values_and_flags(level: Claim, slope: Claim, share: float) -> tuple[Array, pd.Series]:
    """Each row's q-value, and the flag of its surer test if that q-value is low enough.

    As for sites, a row's two tests are joined by Simes' rule, and a test counts only if its
    estimate is beyond the tolerance. The rows get this `share` of the false discovery rate.
    """
    p_values = [p_beyond_tolerance(c.p_value, c.is_beyond_tolerance) for c in (level, slope)]
    q_value = np.minimum(q_values(simes(p_values, [1, 1])) / share, 1)
    level_is_surer = level.is_beyond_tolerance & (level.p_value < slope.p_value)
    flags = np.where(slope.is_beyond_tolerance & ~level_is_surer, slope.flag, level.flag)
    return q_value, pd.Series(flags).where(q_value <= FALSE_DISCOVERY_RATE)


def flagged_rows(table: pd.DataFrame | None, flag: str) -> list[tuple[str | None, Row]]:
    """The rows with a value in the column `flag`, each after its site, or None if `overall`."""
    rows = [] if table is None else table.dropna(subset=flag).to_dict("records")
    return [(None if row["overall"] else row["environment"], row) for row in rows]


def flagged_at_sites(findings: Findings, name: str, flag: str) -> list[tuple[str, Row]]:
    """The flagged rows of a table that belong on a card. A lone site also has those over all."""
    rows = flagged_rows(findings.table(name), flag)
    if len(findings.sites) == 1:
        return [(findings.sites["environment"].iloc[0], row) for _, row in rows]
    return [(site, row) for site, row in rows if site is not None]


def yes_headline(findings: Findings, site_count: int, is_overall: bool) -> str:
    """The headline of a question that flagged this many sites, or all sites together."""
    if findings.is_one_site:
        return "Yes."
    return "Yes, over all sites." if is_overall else f"Yes, at {counted(site_count, 'site')}."


def cell_columns(findings: Findings) -> list[Column]:
    """The columns that show the cells' counts and their `cell_figures`."""
    events = "Rows before an event" if findings.is_repeated else "Events"
    return [
        Column("stays", f"{findings.count_noun.capitalize()}s", ",.0f"),
        Column("events", events, ",.0f"),
        Column("auroc", "AUROC", ".2f", ends="auroc"),
        Column("oe_ratio", "O/E", ".2f", ends="oe"),
    ]
