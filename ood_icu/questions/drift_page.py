"""Drift: the answer, the cards' rows, a chart and two tables."""

from collections.abc import Iterator

import pandas as pd

from ood_icu.drawing import vega, words
from ood_icu.drawing.blocks import Answer, CardRow, Place, SmallTable
from ood_icu.drawing.charts import POINT, cut_ends
from ood_icu.drawing.exhibits import WHERE, Column, Figure, Q, Table
from ood_icu.drawing.vega import Axis, Panel, guide, marks
from ood_icu.drawing.words import counted, interval
from ood_icu.questions.cells import FIGURE_COLUMNS, count_columns, flagged_at_sites
from ood_icu.questions.findings import Findings

QUESTION = "Does it change over time?"
DRIFTS = {
    "more_events": "More events at the same score",
    "fewer_events": "Fewer events at the same score",
    "separates_less": "Ranks patients less well",
    "separates_more": "Ranks patients better",
}
HEIGHT, MOST_LABELS = 200, 4
TITLES = {"adjusted_oe": "Observed over predicted", "adjusted_auroc": "AUROC"}


def drift_answer(findings: Findings) -> Answer | None:
    rows = [[findings.site_name(site), said] for site, said in _frozen(findings).items()]
    table = findings.table_by_site("drift")
    if table is None and not rows:
        is_dated = findings.table("periods") is not None
        return Answer(QUESTION, "Too few events span several periods to say.") if is_dated else None
    is_shared = False
    if table is not None:
        drifting = table.dropna(subset="drift")
        drifting = drifting.sort_values(["overall", "q_value"], ascending=[False, True])
        rows += [[row["where"], DRIFTS[row["drift"]]] for row in drifting.to_dict("records")]
        is_shared = drifting["overall"].any()
    if not rows:
        return Answer(QUESTION, "No change was shown.")
    headline = f"Yes, at {counted(len({site for site, _ in rows}), 'site')}."
    if is_shared or findings.is_one_site:
        headline = "Yes." if findings.is_one_site else "Yes, over all sites."
    return Answer(QUESTION, headline, SmallTable(("Site", "Over time"), rows))


def drift_rows(findings: Findings) -> Iterator[tuple[str, CardRow]]:
    for name, said in _frozen(findings).items():
        yield name, CardRow("Scores", said, Place.problem)
    for name, row in flagged_at_sites(findings, "drift", "drift"):
        yield name, CardRow("Over time", DRIFTS[row["drift"]], Place.problem)


def _frozen(findings: Findings) -> dict[str, str]:
    """The sites whose scores have stopped varying."""
    months = findings.summary.get("frozen_since", {})
    return {site: f"One score for everyone since {words.month(m)}" for site, m in months.items()}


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
            Column("drift", "Drift", names=DRIFTS),
            Column("years", "Years", ".1f"),
            Column("odds_per_year", "Odds, times a year", ".2f", ends="odds_per_year"),
            Column("slope_per_year", "Slope, change a year", "+.2f", ends="slope_per_year"),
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
        folded=True,
    )


def _lacking(periods: pd.DataFrame, findings: Findings) -> str:
    if not (count := periods.get("unlisted_stays", [0])[0]):
        return ""
    return (
        f" They lack {counted(count, findings.row)} with no date, or in a period that is too small "
        "to show. A longer period keeps more. The test for drift uses small periods too."
    )
