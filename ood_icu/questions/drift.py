"""The model's figures in each period, and whether they drift within sites."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field

from ood_icu.audit.analysis import Month
from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.audit.sites import ALL, Sites, SiteSummaries, SiteSummary, whole_numbers
from ood_icu.config import AuditOptions, Tolerance
from ood_icu.config.questions import DriftOptions, Period
from ood_icu.drawing.blocks import Answer, CardRow
from ood_icu.drawing.exhibits import Exhibit
from ood_icu.drawing.words import NextStep
from ood_icu.errors import UserError
from ood_icu.privacy.policy import TOGETHER
from ood_icu.privacy.suppression import Cuts, Grouping
from ood_icu.questions.cells import (
    OVERALL_SHARE,
    SCORES,
    Contrasts,
    StoredCell,
    all_cells,
    as_odds,
    cell_figures,
    cells_by_site,
    check_cells,
    flagged_rows,
    joined_q_values,
    measure_cells,
    pooled_cells,
    score_of,
)
from ood_icu.questions.drift_page import (
    drift_answer,
    drift_rows,
    period_table,
    timeline,
    trend_table,
)
from ood_icu.questions.findings import Findings
from ood_icu.questions.question import Question
from ood_icu.stats.evidence import fitted_line
from ood_icu.stats.stays import ratio
from ood_icu.stats.testing import FALSE_DISCOVERY_RATE, contrasts
from ood_icu.store.contents import Section

MOST_PERIODS = 240
_FREQUENCIES = {Period.month: "M", Period.quarter: "Q", Period.year: "Y"}


class Trend(Contrasts):
    #: From the site's first period to its last.
    years: Annotated[float, Field(gt=0)]


class Drift(Question):
    name = "drift"
    next_step = NextStep(
        "Find out what changed. Then audit the latest months on their own.",
        "Still audit the latest months on their own, and follow that audit.",
    )
    section = "time", "Over time"
    entries: ClassVar = {"periods": list[StoredCell], "trend": Trend, "frozen_since": Month}
    logged = ("periods", "drift")
    options: DriftOptions

    def agreed(self, sites: Sites) -> dict[str, Any]:
        return {"period": self._period(sites) if "time" in sites.predictions.stays else None}

    def cells(self, sites: Sites) -> dict[str, Grouping | Cuts]:
        if "time" not in sites.predictions.stays:
            if self.options.period:
                raise UserError("period needs dates. Name their column with columns.time.")
            return {}
        periods = pd.Categorical(self._periods(sites))
        if (count := len(periods.categories)) > MOST_PERIODS:
            raise UserError(
                f"The dates fall in {count:,} {self._period(sites)}s, and the limit is "
                f"{MOST_PERIODS}. Check columns.time, or set a longer period."
            )
        return {"periods": Grouping(periods.rename_categories(str))}

    def measure(self, sites: Sites, passed: Mapping[str, Any]) -> list[dict[str, Any]]:
        if not passed:
            return []
        cells = cells_by_site(measure_cells(sites, passed["periods"]), sites)
        trends = _trends(sites, self._periods(sites).dt.start_time)
        frozen = frozen_since(sites) | (frozen_since(sites.unlabelled) if sites.unlabelled else {})
        return [
            {"periods": periods, "trend": trend, "frozen_since": frozen.get(name)}
            for periods, trend, name in zip(cells, trends, [*sites.names, TOGETHER], strict=True)
        ]

    def _period(self, sites: Sites) -> Period:
        time = sites.predictions.stays["time"]
        if len(time) and time.isna().all():
            raise UserError(
                "columns.time names a column with no date in it. Check it, or leave it out."
            )
        if self.options.period or sites.apart:
            return self.options.period or Period.quarter
        span = (time.max() - time.min()).days / 365.25 if len(time) else 0
        return Period.month if span <= 2 else Period.quarter if span <= 6 else Period.year

    def _periods(self, sites: Sites) -> pd.Series:
        time = sites.column(sites.predictions.stays["time"])
        return time.dt.to_period(_FREQUENCIES[self._period(sites)])

    def check(self, site: SiteSummary) -> None:
        check_cells(site, cells := site.entries.get("periods", ()))
        for cell in cells:
            pd.Period(cell["name"])

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        periods, drift = _period_table(summaries), _drift_table(summaries, options.tolerance)
        tables = {"periods": periods, "drift": drift}
        frozen = {s.name: s.entries.get("frozen_since") for s in summaries.sites}
        facts = {"frozen_since": {name: month for name, month in frozen.items() if month}}
        return Section(facts, {name: table for name, table in tables.items() if table is not None})

    def flagged(
        self, answer: Section, summaries: SiteSummaries, posteriors: SitePosteriors
    ) -> Iterable[str | None]:
        drifting = [site for site, _ in flagged_rows(answer.tables.get("drift"), "drift")]
        return [*answer.facts["frozen_since"], *drifting]

    def answer(self, findings: Findings) -> Answer | None:
        return drift_answer(findings)

    def card_rows(self, findings: Findings) -> Iterable[tuple[str, CardRow]]:
        return drift_rows(findings)

    def exhibits(self, findings: Findings) -> Iterable[Exhibit | None]:
        return timeline(findings), trend_table(findings), period_table(findings)


def _trends(sites: Sites, start: pd.Series) -> list[dict[Any, float]]:
    """Each site's `Trend`, from the start of each stay's period."""
    years = (start.dt.year + (start.dt.month - 1) / 12).to_numpy(float)
    line = fitted_line(sites.modelled_where(~np.isnan(years)), sites.probabilities)
    years = years[line.stays.row] - np.nanmin(years, initial=np.inf)
    table = pd.DataFrame(np.vstack(contrasts(line, years)).T, columns=list(SCORES))
    dates = pd.Series(years).groupby(line.stays.group)
    table["years"] = dates.max() - dates.min()
    shown = sites.policy.can_regress_on(line.stays, years)
    shown &= (table.index < len(sites.names)) & (table["years"] > 0).to_numpy()
    return [row if ok else {} for row, ok in zip(table.to_dict("records"), shown, strict=True)]


def _period_table(summaries: SiteSummaries) -> pd.DataFrame | None:
    """periods.csv, in time order. The `adjusted_` figures take out the period's mix of sites."""
    cells = all_cells(summaries, "periods")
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

    table = table.set_index("name")
    if unlisted := summaries.stays - round(periods["stays"].sum()):
        table = table.reindex(pd.period_range(*map(pd.Period, table.index[[0, -1]])).astype(str))
    table = whole_numbers(table).rename_axis("period").reset_index()
    return table.assign(withheld=table["stays"].isna(), unlisted_stays=unlisted)


def _drift_table(summaries: SiteSummaries, tolerance: Tolerance) -> pd.DataFrame | None:
    """drift.csv: the trend that all sites share, and then each site's own."""
    sites = pd.DataFrame(
        {"environment": s.name, "site_slope": s.evidence["slope"], **s.entries["trend"]}
        for s in summaries.shown
        if "trend" in s.entries
    )
    if sites.empty:
        return None
    risks = summaries.probabilities
    if len(sites) == 1:
        parts = [_judged(_shared(sites), tolerance, 1, risks)]
    else:
        own = _judged(sites, tolerance, 1 - OVERALL_SHARE, risks)
        shared = _judged(_shared(sites), tolerance, OVERALL_SHARE, risks)
        steady = sites[own["drift"].isna()]
        if len(sites) / 2 <= len(steady) < len(sites):  # a few must not speak for all
            rest = _judged(_shared(steady), tolerance, OVERALL_SHARE, risks)
            shared["q_value"] = np.maximum(shared["q_value"], rest["q_value"])
            shared["drift"] = shared["drift"].where(shared["q_value"] <= FALSE_DISCOVERY_RATE)
        parts = [shared, own]
    table = pd.concat(parts, ignore_index=True).astype({"drift": "str"})
    return table.assign(overall=table.index == 0)


def _shared(trends: pd.DataFrame) -> pd.DataFrame:
    row = {"environment": ALL, "site_slope": trends["site_slope"].median()}
    return pd.DataFrame([row | dict(trends[list(SCORES)].sum()) | {"years": trends["years"].max()}])


def _judged(trends: pd.DataFrame, tolerance: Tolerance, share: float, risks: bool) -> pd.DataFrame:
    """A trend matters if it passes the tolerance between the first period and the last."""
    level, slope = score_of(trends, "level"), score_of(trends, "slope")
    years, factor = trends["years"].to_numpy(), tolerance.odds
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


#: Points tie often. A run of one score counts only if it is less likely than this by chance.
MOST_CHANCE = 1e-6


def frozen_since(sites: Sites) -> dict[str, str]:
    """The sites whose latest stays all have one score, each with the month in which that began."""
    stays, found = sites.stays, {}
    times = sites.column(sites.predictions.stays["time"]).to_numpy()
    for name, rows in zip(sites.names, stays.slices, strict=False):
        dated = ~np.isnat(times[rows])
        if not dated.any():
            continue
        time, score = times[rows][dated], stays.score[rows][dated]
        is_latest_score = score == score[time.argmax()]
        if is_latest_score.all():  # it never varied, which its AUROC shows
            continue
        in_run = time > time[~is_latest_score].max()
        patients = len(np.unique(stays.patient[rows][dated][in_run]))
        usual_share = (is_latest_score[~in_run].sum() + 1) / ((~in_run).sum() + 2)
        if sites.policy.allows(patients) and usual_share**patients < MOST_CHANCE:
            found[name] = str(pd.Period(time[in_run].min(), "M"))
    return found
