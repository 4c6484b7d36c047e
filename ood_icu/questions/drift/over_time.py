"""Drift in words, a chart and two tables."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ood_icu.questions.cells import FIGURE_COLUMNS, count_columns
from ood_icu.reporting import vega, words
from ood_icu.reporting.charts import POINT, cut_ends
from ood_icu.reporting.exhibits import WHERE, Column, Figure, Q, Table
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.vega import Axis, Panel, guide, marks
from ood_icu.reporting.words import Conclusion, counted, interval

DRIFTS = {
    "more_events": "more events at the same score",
    "fewer_events": "fewer events at the same score",
    "separates_less": "telling outcomes apart less",
    "separates_more": "telling outcomes apart more",
}
HEIGHT, MOST_LABELS = 200, 4
TITLES = {"adjusted_oe": "Observed over predicted", "adjusted_auroc": "AUROC"}


def frozen_scores(findings: Findings) -> dict[str, str]:
    """The sites whose scores have stopped varying, each with that month in words."""
    months = findings.summary.get("frozen_since", {})
    return {site: pd.Period(month).strftime("%B %Y") for site, month in months.items()}


def of_drift(findings: Findings) -> Conclusion | None:
    if frozen := frozen_scores(findings):
        since = [f"{site} since {month}" for site, month in frozen.items()]
        headline = f"Its scores have stopped varying at {words.places(frozen, 3)}"
        return Conclusion(headline, f"every patient has had one score at {words.places(since, 3)}")
    if (table := findings.table("drift")) is None:
        if findings.table("periods") is None:
            return None
        return Conclusion("Drift cannot be judged", "no site has enough events in several periods")
    overall, local = table.iloc[0], table[1:].dropna(subset="drift").sort_values("q_value")
    parts = [
        f"at {words.places([row['environment']], 1)} it drifts {towards(row)}"
        for row in local[:3].to_dict("records")
    ]
    parts += [f"it drifts at {len(local) - 3} more"] * (len(local) > 3)
    shared = f"{'over all sites, ' * (len(table) > 1)}{_trend(overall)}"
    if pd.notna(overall["drift"]):
        return Conclusion(
            f"It drifts towards {DRIFTS[overall['drift']]}", "; ".join([shared, *parts])
        )
    if parts:
        return Conclusion(f"It drifts at {words.places(local['environment'], 3)}", "; ".join(parts))
    return Conclusion("No drift was shown", shared)


def towards(row: Mapping[Any, Any]) -> str:
    """Of a row that drifts."""
    return f"towards {DRIFTS[row['drift']]}: {_trend(row)}"


def _trend(row: Mapping[Any, Any]) -> str:
    def figure(name: str, form: str) -> str:
        return interval(row[name], row[f"{name}_low"], row[f"{name}_high"], form)

    odds = figure("odds_per_year", ".2f")
    said = f"a year multiplies the odds of the outcome at the same score by {odds}"
    if pd.notna(row.get("slope_per_year")) and str(row["drift"]).startswith("separates"):
        said += f", and changes the calibration slope by {figure('slope_per_year', '+.2f')}"
    return said


def timeline(findings: Findings) -> Figure | None:
    if (table := findings.table("periods")) is None:
        return None
    # Periods with no stays have no row, and still take up their place in time.
    table = table.assign(at=[pd.Period(name).ordinal for name in table["period"]])
    return Figure(
        "periods",
        "The model over time",
        "With 95% intervals. Sites join and leave, so each period's figures are adjusted to the "
        "mix of sites over the whole time. The table has them as they were "
        f"seen.{_lacking(table, findings)}",
        [
            _over_time(table, name, title)
            for name, title in TITLES.items()
            if table[name].count() > 1
        ],
    )


def _over_time(table: pd.DataFrame, name: str, title: str) -> Panel:
    low, high, is_ratio = f"{name}_low", f"{name}_high", name == "adjusted_oe"
    rows = table.dropna(subset=name)
    x = Axis(None, rows["at"].min() - 0.7, rows["at"].max() + 0.7)
    ends = [rows[low].quantile(0.1), rows[high].quantile(0.9), *[1] * is_ratio]
    y = Axis.around(" ", rows[name], ends, log=is_ratio)
    rows = rows.assign(
        about=[
            f"{period}: {interval(value, least, most, '.2f')}"
            for period, value, least, most in rows[["period", name, low, high]].to_numpy()
        ],
        cut_low=rows[low] < y.low,
        cut_high=rows[high] > y.high,
        **{column: rows[column].clip(y.low, y.high) for column in (name, low, high)},
    )
    labelled = rows[:: -(-len(rows) // MOST_LABELS)]
    blue = {"color": vega.BLUE}
    layers = [
        *([guide("y", y, 1)] if is_ratio else []),
        marks("rule", rows, blue | {"opacity": 0.35}, x=x("at"), y=y(low), y2=high),
        *cut_ends(rows, "y", y, x=x("at"), color={"value": vega.BLUE}),
        marks("line", rows, blue | {"strokeWidth": 1.4}, x=x("at"), y=y(name)),
        marks(
            "point", rows, POINT | blue | {"size": 40}, x=x("at"), y=y(name), description="about"
        ),
        marks("text", labelled, {"dy": 14}, x=x("at"), y={"value": HEIGHT}, text="period"),
    ]
    return Panel(layers, vega.HALF, HEIGHT, title)


def trend_table(findings: Findings) -> Table | None:
    if (rows := findings.table_by_site("drift")) is None:
        return None
    return Table(
        "drift",
        "The trend",
        "What a year changes within a site, with 95% intervals: the odds of the outcome at the "
        "same score, where 1 is no change, and the calibration slope. It is given over all sites, "
        "and for each site that drifts.",
        rows[rows["overall"] | rows["drift"].notna()],
        [
            WHERE,
            Column("drift", "Drift", names={k: words.capitalised(v) for k, v in DRIFTS.items()}),
            Column("years", "Years", ".1f"),
            Column("odds_per_year", "Odds", ".2f", ends="odds_per_year"),
            Column("slope_per_year", "Slope", "+.2f", ends="slope_per_year"),
            Q,
        ],
    )


def period_table(findings: Findings) -> Table | None:
    if (rows := findings.table("periods")) is None:
        return None
    return Table(
        "periods",
        "The periods",
        "As they were seen, with 95% intervals. AUROC compares patients of the same site."
        + _lacking(rows, findings),
        rows,
        [Column("period", "Period"), *count_columns(findings), *FIGURE_COLUMNS],
    )


def _lacking(periods: pd.DataFrame, findings: Findings) -> str:
    if not (count := periods.get("unlisted_stays", [0])[0]):
        return ""
    return (
        f" They lack {counted(count, findings.row)} with no date, or in a period that is too small "
        "to show. A longer period keeps more. The test for drift uses small periods too."
    )
