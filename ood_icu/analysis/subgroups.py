"""Does the model do worse for some patients than for the others at the same site?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ood_icu.analysis.cells import (
    as_odds,
    cell_figures,
    pooled_cells,
    score_of,
    site_cells,
    too_small,
)
from ood_icu.analysis.settings import Rules
from ood_icu.analysis.site_summary import ALL, SiteSummary
from ood_icu.stats.evidence import FEWEST_EVENTS
from ood_icu.stats.tally import Array, ratio
from ood_icu.stats.verdicts import FALSE_DISCOVERY_RATE, Verdict, q_values, simes

#: The share of the error rate that the claims over all sites get. Those at one site get the rest.
OVERALL_SHARE = 0.6
_KEYS = ["by", "name"]


def subgroup_table(summaries: Sequence[SiteSummary], rules: Rules) -> pd.DataFrame | None:
    """subgroups.csv: the rows over all sites, and then each site's."""
    cells = site_cells({summary.name: summary.groups for summary in summaries})
    if cells.empty:
        return None
    # Columns stay in the order in which they were named.
    cells = cells.assign(column=pd.factorize(cells["by"])[0])
    cells = cells.sort_values(["environment", "column", "place", "name"], ignore_index=True)
    slopes = {summary.name: summary.evidence.get("slope", np.nan) for summary in summaries}
    cells["site_slope"] = cells["environment"].map(slopes)
    patients = sum(summary.evidence["patients"] for summary in summaries)
    overall = _overall(cells, patients, rules.privacy.min_stays)
    # The name of a group of a few patients, such as a rare diagnosis, is not shown anywhere.
    cells = cells.merge(overall[_KEYS])
    parts = [
        _judged(overall.assign(environment=ALL), rules, OVERALL_SHARE).assign(overall=True),
        _judged(cells, rules, 1 - OVERALL_SHARE).assign(overall=False),
    ]
    table = pd.concat(parts, ignore_index=True).astype({"stays": "Int64", "events": "Int64"})
    return None if table.empty else table.astype({"flag": "str"})


def joined_q_values(p_values: list[Array], matter: list[Array], share: float) -> Array:
    """As for sites: each row's tests are joined, if they matter, and then all rows are."""
    counted = [np.where(far | np.isnan(p), p, 1) for p, far in zip(p_values, matter, strict=True)]
    return np.minimum(q_values(simes(counted, [1] * len(counted))) / share, 1)


def _overall(cells: pd.DataFrame, patients: float, fewest: int) -> pd.DataFrame:
    """`patients` are all those of the sites, in a group or not."""
    counted = _counted_overall(cells, fewest).sort_values(
        ["column", "place", "name"], kind="stable"
    )
    table = pooled_cells(counted, _KEYS).assign(withheld=False)
    for _, rows in table.groupby("by"):
        unlisted = max(patients - rows["patients"].sum(), 0)
        table.loc[rows.index, "withheld"] = too_small(rows["patients"].to_numpy(), unlisted, fewest)
    named = (table["patients"] >= fewest).to_numpy()
    return (
        table[named].reset_index(drop=True).assign(site_slope=cells["site_slope"].dropna().median())
    )


def _counted_overall(cells: pd.DataFrame, fewest: int) -> pd.DataFrame:
    """Withheld cells count too, but for those that subtraction would then show. A site's withheld
    cells of one column go together, since their sum is known."""
    while True:
        hidden = cells[cells["withheld"]]
        few = hidden.groupby(_KEYS)["patients"].transform("sum") < fewest
        if not few.any():
            return cells
        dropped = few.groupby([hidden["environment"], hidden["by"]]).transform("any")
        cells = cells.drop(hidden.index[dropped])


def _judged(cells: pd.DataFrame, rules: Rules, share: float) -> pd.DataFrame:
    level, slope = score_of(cells, "level"), score_of(cells, "slope")
    table = cells[["environment", "by", "name", "stays", "events", "expected_events"]].assign(
        **dict(cell_figures(cells)),
        auroc_of_rest=_auroc_of_rest(cells),
        **as_odds(level.coefficient).columns("odds_ratio"),
        **slope.coefficient.columns("slope_difference"),
    )
    shown, factor = ~cells["withheld"].to_numpy(bool), rules.tolerance.odds
    events, expected, variance, stays = (
        cells[name].to_numpy(float)
        for name in ("events", "expected_events", "events_variance", "stays")
    )
    fewer = np.minimum(np.maximum(events, expected), stays - np.minimum(events, expected))
    level_p = np.where(shown & (fewer >= FEWEST_EVENTS), level.p_value, np.nan)
    slope_p = np.where(shown, slope.p_value, np.nan)

    # Of two groups that differ in level, the one whose own risks are off is the one to flag.
    gap, own = level.coefficient.value, ratio(events - expected, variance)
    level_off = (np.abs(gap) > np.log(factor)) & (own * np.sign(gap) > np.log(factor) / 2)
    flatter = slope.coefficient.value < (1 / factor - 1) * cells["site_slope"].to_numpy()
    lower = (table["auroc_of_rest"] - table["auroc"]).to_numpy() > rules.tolerance.auroc
    q_value = joined_q_values([level_p, slope_p], [level_off, flatter & lower], share)
    # A flagged group gets the flag of its surer test.
    by_slope = flatter & lower & ~(level_off & (level_p < slope_p))
    direction = np.where(gap < 0, Verdict.overpredicts.value, Verdict.underpredicts.value)
    flag = np.where(by_slope, Verdict.worse_discrimination.value, direction)
    table = table.assign(
        q_value=q_value, flag=pd.Series(flag).where(q_value <= FALSE_DISCOVERY_RATE)
    )
    table.loc[~shown, table.select_dtypes("number").columns] = np.nan
    return table.rename(columns={"name": "group"}).assign(withheld=~shown)


def _auroc_of_rest(cells: pd.DataFrame) -> pd.Series:
    """The mean AUROC of the other groups of the same column, at the same site, that are shown."""
    size = cells["events"] * (cells["stays"] - cells["events"]) / cells["stays"]
    weight = size.where(cells["auroc"].notna() & ~cells["withheld"], 0)
    terms = pd.DataFrame({"weight": weight, "auroc": weight * cells["auroc"].fillna(0)})
    others = terms.groupby([cells["environment"], cells["by"]]).transform("sum") - terms
    return others["auroc"] / others["weight"].where(others["weight"] > 1e-9)
