"""The model over time: its figures in each period, and whether they drift within sites."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ood_icu.analysis.cells import (
    SCORES,
    as_odds,
    cell_figures,
    pooled_cells,
    score_of,
    site_cells,
    too_small,
)
from ood_icu.analysis.settings import Rules
from ood_icu.analysis.site_summary import ALL, SiteSummary
from ood_icu.analysis.subgroups import OVERALL_SHARE, joined_q_values
from ood_icu.stats.tally import ratio
from ood_icu.stats.verdicts import FALSE_DISCOVERY_RATE


def period_table(summaries: Sequence[SiteSummary], rules: Rules) -> pd.DataFrame | None:
    """periods.csv, in time order. The `adjusted_` figures take out the period's mix of sites."""
    cells = site_cells({summary.name: summary.periods for summary in summaries})
    if cells.empty:
        return None
    cells = cells.sort_values("name", kind="stable", ignore_index=True)
    periods = pooled_cells(cells, ["name"])
    table = periods[["name", "stays", "events", "expected_events"]].assign(
        **dict(cell_figures(periods))
    )

    # What each period would show if every site always did as it does on the whole.
    sites = pooled_cells(cells, ["environment"]).set_index("environment")
    usual = sites.loc[cells["environment"]].reset_index()
    usual_cells = cells.assign(
        auroc=usual["auroc"].where(cells["auroc"].notna()),
        expected_events=cells["expected_events"] * ratio(usual["events"], usual["expected_events"]),
    )
    mix, whole = pooled_cells(usual_cells, ["name"]), pooled_cells(cells.assign(all=0), ["all"])
    shift = whole["auroc"].item() - mix["auroc"]
    scale = periods["expected_events"] / mix["expected_events"].replace(0, np.nan)
    scale *= ratio(whole["events"], whole["expected_events"]).item()
    for end in ("", "_low", "_high"):
        table[f"adjusted_auroc{end}"] = (table[f"auroc{end}"] + shift).clip(0, 1)
    for end, name in {"": "oe_ratio", "_low": "oe_low", "_high": "oe_high"}.items():
        table[f"adjusted_oe{end}"] = table[name] * scale

    undated = (
        sum(s.evidence["patients"] for s in summaries if s.periods) - periods["patients"].sum()
    )
    hidden = too_small(periods["patients"].to_numpy(), max(undated, 0), rules.privacy.min_stays)
    table.loc[hidden, table.select_dtypes("number").columns] = np.nan
    table = table.astype({"stays": "Int64", "events": "Int64"}).assign(withheld=hidden)
    return table.rename(columns={"name": "period"})


def drift_table(summaries: Sequence[SiteSummary], rules: Rules) -> pd.DataFrame | None:
    """drift.csv: the trend that all sites share, and then each site's own."""
    sites = pd.DataFrame(
        {"environment": s.name, "site_slope": s.evidence["slope"], **s.trend}
        for s in summaries
        if s.trend
    )
    if sites.empty:
        return None
    risks = not np.isnan(next(s for s in summaries if s.trend).evidence["expected_events"])
    overall = {"environment": ALL, "site_slope": sites["site_slope"].median()}
    overall |= dict(sites[list(SCORES)].sum()) | {"years": sites["years"].max()}
    parts = [_judged(pd.DataFrame([overall]), rules, OVERALL_SHARE if len(sites) > 1 else 1, risks)]
    if len(sites) > 1:
        parts.append(_judged(sites, rules, 1 - OVERALL_SHARE, risks))
    table = pd.concat(parts, ignore_index=True).astype({"drift": "str"})
    return table.assign(overall=table.index == 0)


def _judged(trends: pd.DataFrame, rules: Rules, share: float, risks: bool) -> pd.DataFrame:
    """A trend matters if it passes the tolerance between the first period and the last."""
    level, slope = score_of(trends, "level"), score_of(trends, "slope")
    years, factor = trends["years"].to_numpy(), rules.tolerance.odds
    rise, turn = level.coefficient.value * years, slope.coefficient.value * years
    level_moves = np.abs(rise) > np.log(factor)
    slope_moves = np.abs(turn) > (1 - 1 / factor) * trends["site_slope"].to_numpy()
    q_value = joined_q_values([level.p_value, slope.p_value], [level_moves, slope_moves], share)
    by_slope = slope_moves & ~(level_moves & (level.p_value < slope.p_value))
    kinds = np.where(
        by_slope,
        np.where(turn < 0, "separates_less", "separates_more"),
        np.where(rise < 0, "fewer_events", "more_events"),
    )
    # A slope on scores that are not risks is in units that mean nothing to a reader.
    per_year = slope.coefficient.columns("slope_per_year") if risks else {}
    return trends[["environment", "years"]].assign(
        **as_odds(level.coefficient).columns("odds_per_year"),
        **per_year,
        q_value=q_value,
        drift=pd.Series(kinds).where(q_value <= FALSE_DISCOVERY_RATE),
    )
