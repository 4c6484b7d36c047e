"""Does the model change over time? Its figures in each period, and their trend within sites."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field

from ood_icu.audit.analysis import Month
from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.audit.sites import ALL, Sites, SiteSummaries, SiteSummary, whole_numbers
from ood_icu.config import AuditOptions, Tolerance
from ood_icu.config.questions import DriftOptions, Period
from ood_icu.drawing import vega, words
from ood_icu.drawing.blocks import Answer, CardRow, Place, SmallTable
from ood_icu.drawing.charts import POINT, cut_ends, within_axis
from ood_icu.drawing.exhibits import WHERE, Column, Exhibit, Figure, Q, Table
from ood_icu.drawing.vega import Axis, Panel, guide, marks
from ood_icu.errors import UserError
from ood_icu.privacy.policy import TOGETHER
from ood_icu.privacy.suppression import Cuts, Grouping
from ood_icu.questions import cells
from ood_icu.questions.cells import CONTRASTS, OVERALL_SHARE, Claim, add_cells
from ood_icu.questions.findings import Findings
from ood_icu.questions.question import Question, rows_or_empty
from ood_icu.stats.evidence import fitted_line
from ood_icu.stats.hypothesis_tests import FALSE_DISCOVERY_RATE, contrasts
from ood_icu.stats.stays import ratio
from ood_icu.store.contents import Section

QUESTION = "Does it change over time?"
DRIFTS = {
    "more_events": "More events at the same score",
    "fewer_events": "Fewer events at the same score",
    "separates_less": "Ranks patients less well",
    "separates_more": "Ranks patients better",
}
MOST_PERIODS = 240
#: Points tie often. A run of one score counts only if it is less likely than this by chance.
MOST_CHANCE = 1e-6
#: A chart's height in pixels, and how many of its periods are named.
HEIGHT, MOST_LABELS = 200, 4
_FREQUENCIES = {Period.month: "M", Period.quarter: "Q", Period.year: "Y"}


class Trend(cells.Contrasts):
    #: From the site's first period to its last.
    years: Annotated[float, Field(gt=0)]


class Drift(Question):
    name = "drift"
    next_step = words.NextStep(
        "Find out what changed. Then audit the latest months on their own.",
        "Still audit the latest months on their own, and follow that audit.",
    )
    section = "time", "Over time"
    entries: ClassVar = {"periods": list[cells.StoredCell], "trend": Trend, "frozen_since": Month}
    logged = ("periods", "drift")
    options: DriftOptions

    def agreed(self, sites: Sites) -> dict[str, Any]:
        return {"period": self._period_length(sites) if "time" in sites.predictions.stays else None}

    def cells(self, sites: Sites) -> dict[str, Grouping | Cuts]:
        if "time" not in sites.predictions.stays:
            if self.options.period:
                raise UserError("period needs dates. Name their column with columns.time.")
            return {}
        periods = pd.Categorical(self._period_of_stays(sites))
        if len(periods.categories) > MOST_PERIODS:
            raise UserError(
                f"The dates fall in {len(periods.categories):,} {self._period_length(sites)}s, and "
                f"the limit is {MOST_PERIODS}. Check columns.time, or set a longer period."
            )
        return {"periods": Grouping(periods.rename_categories(str))}

    def measure(self, sites: Sites, admitted: Mapping[str, Any]) -> list[dict[str, Any]]:
        if not admitted:
            return []
        by_site = cells.cells_by_site(cells.measure_cells(sites, admitted["periods"]), sites)
        trends = _trends(sites, self._period_of_stays(sites).dt.start_time)
        frozen = _frozen_since(sites)
        if sites.unlabelled:
            frozen |= _frozen_since(sites.unlabelled)
        return [
            {"periods": periods, "trend": trend, "frozen_since": frozen.get(name)}
            for periods, trend, name in zip(by_site, trends, [*sites.names, TOGETHER], strict=True)
        ]

    def _period_length(self, sites: Sites) -> Period:
        """The period that was asked for, or else one that suits the span of the dates."""
        time = sites.predictions.stays["time"]
        if len(time) and time.isna().all():
            raise UserError(
                "columns.time names a column with no date in it. Check it, or leave it out."
            )
        if self.options.period or sites.is_federated:
            return self.options.period or Period.quarter
        years = (time.max() - time.min()).days / 365.25 if len(time) else 0
        if years <= 2:
            return Period.month
        return Period.quarter if years <= 6 else Period.year

    def _period_of_stays(self, sites: Sites) -> pd.Series:
        time = sites.column(sites.predictions.stays["time"])
        return time.dt.to_period(_FREQUENCIES[self._period_length(sites)])

    def check(self, site: SiteSummary) -> None:
        periods = site.entries.get("periods", ())
        cells.check_cells(site, periods)
        for period in periods:
            pd.Period(period["name"])  # raises ValueError if that names no period

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        tables = {"periods": _periods(summaries), "drift": _drifts(summaries, options.tolerance)}
        frozen = {site.name: site.entries.get("frozen_since") for site in summaries.sites}
        facts = {"frozen_since": {name: month for name, month in frozen.items() if month}}
        return Section(facts, {name: table for name, table in tables.items() if table is not None})

    def flagged(
        self, answer: Section, summaries: SiteSummaries, posteriors: SitePosteriors
    ) -> Iterable[str | None]:
        drifting = [site for site, _ in cells.flagged_rows(answer.tables.get("drift"), "drift")]
        return [*answer.facts["frozen_since"], *drifting]

    def answer(self, findings: Findings) -> Answer | None:
        rows = [[findings.site_name(site), text] for site, text in _frozen_sites(findings).items()]
        table = findings.table_by_site("drift")
        is_overall = False
        if table is not None:
            drifting = table.dropna(subset="drift")
            drifting = drifting.sort_values(["overall", "q_value"], ascending=[False, True])
            rows += [[row["where"], DRIFTS[row["drift"]]] for row in drifting.to_dict("records")]
            is_overall = any(drifting["overall"])
        if rows:
            headline = cells.yes_headline(findings, len({site for site, _ in rows}), is_overall)
            return Answer(QUESTION, headline, SmallTable(("Site", "Over time"), rows))
        if table is not None:
            return Answer(QUESTION, "No change was shown.")
        if findings.table("periods") is not None:
            return Answer(QUESTION, "Too few events span several periods to say.")
        return None

    def card_rows(self, findings: Findings) -> Iterator[tuple[str, CardRow]]:
        for site, text in _frozen_sites(findings).items():
            yield site, CardRow("Scores", text, Place.problem)
        for site, row in cells.flagged_at_sites(findings, "drift", "drift"):
            yield site, CardRow("Over time", DRIFTS[row["drift"]], Place.problem)

    def exhibits(self, findings: Findings) -> Iterator[Exhibit]:
        periods, drifts = findings.table("periods"), findings.table_by_site("drift")
        if periods is not None:
            yield _timeline(periods, findings)
        if drifts is not None:
            yield _trend_table(drifts)
        if periods is not None:
            yield _period_table(periods, findings)


def _trends(sites: Sites, period_start: pd.Series) -> list[dict[Any, float]]:
    """Each site's `Trend`, from the start of each stay's period. Empty if it is withheld."""
    years = (period_start.dt.year + (period_start.dt.month - 1) / 12).to_numpy(float)
    line = fitted_line(sites.modelled_where(~np.isnan(years)), sites.probabilities)
    years = years[line.stays.row] - np.nanmin(years, initial=np.inf)
    table = pd.DataFrame(np.vstack(contrasts(line, years)).T, columns=CONTRASTS)
    years_by_site = pd.Series(years).groupby(line.stays.group)
    table["years"] = years_by_site.max() - years_by_site.min()
    is_shown = sites.policy.can_regress_on(line.stays, years)
    is_shown &= (table.index < len(sites.names)) & (table["years"] > 0).to_numpy()
    return rows_or_empty(table, is_shown)


def _frozen_since(sites: Sites) -> dict[str, str]:
    """The sites whose latest stays all have one score, each with the month in which that began."""
    times = sites.column(sites.predictions.stays["time"]).to_numpy()
    months = {}
    for name, rows in zip(sites.names, sites.stays.slices, strict=False):
        is_dated = ~np.isnat(times[rows])
        if not is_dated.any():
            continue
        time, stays = times[rows][is_dated], sites.stays.where(rows).where(is_dated)
        has_latest_score = stays.score == stays.score[time.argmax()]
        if has_latest_score.all():  # the score never varied, which the site's AUROC shows
            continue
        in_run = time > time[~has_latest_score].max()
        patients = len(np.unique(stays.patient[in_run]))
        usual_share = (has_latest_score[~in_run].sum() + 1) / ((~in_run).sum() + 2)
        if sites.policy.allows(patients) and usual_share**patients < MOST_CHANCE:
            months[name] = str(pd.Period(time[in_run].min(), "M"))
    return months


def _periods(summaries: SiteSummaries) -> pd.DataFrame | None:
    """periods.csv, in time order. The `adjusted_` figures take out the period's mix of sites."""
    stored = cells.all_cells(summaries, "periods")
    if stored.empty:
        return None
    stored = stored.sort_values("name", kind="stable", ignore_index=True)
    periods = add_cells(stored, ["name"])
    table = periods[["name", "stays", "events", "expected_events"]]
    table = table.assign(**cells.cell_figures(periods))
    auroc_shift, oe_factor = _site_mix_adjustment(stored, periods)
    for end in ("", "_low", "_high"):
        table[f"adjusted_auroc{end}"] = (table[f"auroc{end}"] + auroc_shift).clip(0, 1)
    for end, name in {"": "oe_ratio", "_low": "oe_low", "_high": "oe_high"}.items():
        table[f"adjusted_oe{end}"] = table[name] * oe_factor

    table = table.set_index("name")
    unlisted_stays = summaries.stays - round(periods["stays"].sum())
    if unlisted_stays:  # any period between the first and the last may then be withheld
        table = table.reindex(pd.period_range(*map(pd.Period, table.index[[0, -1]])).astype(str))
    table = whole_numbers(table).rename_axis("period").reset_index()
    return table.assign(withheld=table["stays"].isna(), unlisted_stays=unlisted_stays)


def _site_mix_adjustment(
    stored: pd.DataFrame, periods: pd.DataFrame
) -> tuple[pd.Series, pd.Series]:
    """What to add to each period's AUROC, and to multiply its O/E by, for its mix of sites.

    Both come from what the period would show if every site always did as it does on the whole.
    """
    sites = add_cells(stored, ["environment"]).set_index("environment")
    site = sites.loc[stored["environment"]].reset_index()  # a row for each cell
    steady_cells = stored.assign(
        auroc=site["auroc"].where(stored["auroc"].notna()),
        expected_events=stored["expected_events"] * ratio(site["events"], site["expected_events"]),
    )
    steady, total = add_cells(steady_cells, ["name"]), add_cells(stored.assign(all=0), ["all"])
    oe_factor = periods["expected_events"] / steady["expected_events"].replace(0, np.nan)
    oe_factor *= ratio(total["events"], total["expected_events"]).item()
    return total["auroc"].item() - steady["auroc"], oe_factor


def _drifts(summaries: SiteSummaries, tolerance: Tolerance) -> pd.DataFrame | None:
    """drift.csv: the trend that all sites share, and then each site's own."""
    trends = pd.DataFrame(
        {"environment": site.name, "site_slope": site.evidence["slope"], **site.entries["trend"]}
        for site in summaries.shown
        if "trend" in site.entries
    )
    if trends.empty:
        return None
    if len(trends) == 1:
        table = _judge(_shared_trend(trends), tolerance, 1)
    else:
        sites = _judge(trends, tolerance, 1 - OVERALL_SHARE)
        shared = _judge(_shared_trend(trends), tolerance, OVERALL_SHARE)
        steady = trends[sites["drift"].isna()]
        if len(trends) / 2 <= len(steady) < len(trends):  # a few sites must not speak for all
            rest = _judge(_shared_trend(steady), tolerance, OVERALL_SHARE)
            shared["q_value"] = np.maximum(shared["q_value"], rest["q_value"])
            shared["drift"] = shared["drift"].where(shared["q_value"] <= FALSE_DISCOVERY_RATE)
        table = pd.concat([shared, sites], ignore_index=True)
    if not summaries.probabilities:  # the slope is then in units that mean nothing to a reader
        table = table.drop(columns=table.filter(like="slope_per_year"))
    return table.astype({"drift": "str"}).assign(overall=table.index == 0)


def _shared_trend(trends: pd.DataFrame) -> pd.DataFrame:
    """The sites' trends added up, as one row."""
    row = {"environment": ALL, "site_slope": trends["site_slope"].median()}
    return pd.DataFrame([row | dict(trends[CONTRASTS].sum()) | {"years": trends["years"].max()}])


def _judge(trends: pd.DataFrame, tolerance: Tolerance, share: float) -> pd.DataFrame:
    """Rows of drift.csv. A trend matters if it passes the tolerance over its whole span."""
    level, slope = cells.score_test(trends, "level"), cells.score_test(trends, "slope")
    level_change = level.coefficient.value * trends["years"].to_numpy()
    slope_change = slope.coefficient.value * trends["years"].to_numpy()
    level_claim = Claim(
        level.p_value,
        np.abs(level_change) > np.log(tolerance.odds),
        np.where(level_change < 0, "fewer_events", "more_events"),
    )
    slope_claim = Claim(
        slope.p_value,
        np.abs(slope_change) > (1 - 1 / tolerance.odds) * trends["site_slope"].to_numpy(),
        np.where(slope_change < 0, "separates_less", "separates_more"),
    )
    q_value, drift = cells.q_values_and_flags(level_claim, slope_claim, share)
    return trends[["environment", "years"]].assign(
        **cells.as_odds(level.coefficient).columns("odds_per_year"),
        **slope.coefficient.columns("slope_per_year"),
        q_value=q_value,
        drift=drift,
    )


def _frozen_sites(findings: Findings) -> dict[str, str]:
    """What to say of each site whose scores have stopped varying."""
    months = findings.summary.get("frozen_since", {})
    return {site: f"One score for everyone since {words.month(m)}" for site, m in months.items()}


def _timeline(periods: pd.DataFrame, findings: Findings) -> Figure:
    # Periods with no stays have no row, and still take up their place in time.
    periods = periods.assign(at=[pd.Period(name).ordinal for name in periods["period"]])
    titles = {"adjusted_oe": "Observed over predicted", "adjusted_auroc": "AUROC"}
    return Figure(
        "periods",
        "The model over time",
        "With 95% intervals. Sites join and leave, so each period's figures are adjusted to the "
        "mix of sites over the whole time. The table has them as they were "
        f"seen.{_unlisted_note(periods, findings)}",
        [_panel(periods, name, titles[name]) for name in titles if periods[name].count() > 1],
    )


def _panel(periods: pd.DataFrame, column: str, title: str) -> Panel:
    """One column of periods.csv over time, with its intervals."""
    is_ratio = column == "adjusted_oe"
    ends = {column: "value", f"{column}_low": "low", f"{column}_high": "high"}
    rows = periods.dropna(subset=column).rename(columns=ends)
    x = Axis(None, rows["at"].min() - 0.7, rows["at"].max() + 0.7)
    in_view = [rows["low"].quantile(0.1), rows["high"].quantile(0.9)]
    y = Axis.around(" ", rows["value"], in_view, [1] if is_ratio else [], log=is_ratio)
    rows = within_axis(rows.assign(name=rows["period"]), y, ".2f")
    labelled = rows[:: math.ceil(len(rows) / MOST_LABELS)]
    blue, position = {"color": vega.BLUE}, {"x": x("at"), "y": y("value")}
    layers = [
        *([guide("y", y, 1)] if is_ratio else []),
        marks("rule", rows, blue | {"opacity": 0.35}, x=x("at"), y=y("low"), y2="high"),
        *cut_ends(rows, "y", y, x=x("at"), color={"value": vega.BLUE}),
        marks("line", rows, blue | {"strokeWidth": 1.4}, **position),
        marks("point", rows, POINT | blue | {"size": 40}, **position, description="about"),
        marks("text", labelled, {"dy": 14}, x=x("at"), y={"value": HEIGHT}, text="period"),
    ]
    return Panel(layers, vega.HALF, HEIGHT, title)


def _trend_table(drifts: pd.DataFrame) -> Table:
    return Table(
        "drift",
        "The trend",
        "What a year changes within a site, with 95% intervals: the odds of the outcome at the "
        "same score, where 1 is no change, and the calibration slope. It is given over all sites, "
        "and for each site that drifts.",
        drifts[drifts["overall"] | drifts["drift"].notna()],
        [
            WHERE,
            Column("drift", "Drift", names=DRIFTS),
            Column("years", "Years", ".1f"),
            Column("odds_per_year", "Odds, times a year", ".2f", ends="odds_per_year"),
            Column("slope_per_year", "Slope, change a year", "+.2f", ends="slope_per_year"),
            Q,
        ],
    )


def _period_table(periods: pd.DataFrame, findings: Findings) -> Table:
    return Table(
        "periods",
        "The periods",
        "As they were seen, with 95% intervals. AUROC compares patients of the same site."
        + _unlisted_note(periods, findings),
        periods,
        [Column("period", "Period"), *cells.cell_columns(findings)],
        folded=True,
    )


def _unlisted_note(periods: pd.DataFrame, findings: Findings) -> str:
    """A sentence on the stays that the periods lack, or nothing if they lack none."""
    count = periods.get("unlisted_stays", [0])[0]
    if not count:
        return ""
    unlisted = words.counted(count, findings.count_noun)
    return (
        f" They lack {unlisted} with no date, or in a period that is too "
        "small to show. A longer period keeps more. The test for drift uses small periods too."
    )
