"""The model's level and discrimination over time."""

import pandas as pd

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.drawing.scatter import POINT
from ood_icu.reporting.drawing.vega import Axis, Panel, guide, marks
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import interval

HEIGHT, MOST_LABELS = 200, 4
TITLES = {"adjusted_oe": "Observed over predicted", "adjusted_auroc": "AUROC"}


def periods(findings: Findings) -> Figure | None:
    if (table := findings.table("periods")) is None:
        return None
    # Periods with no stays have no row, and still take up their place in time.
    table = table.assign(at=[pd.Period(name).ordinal for name in table["period"]])
    return Figure(
        "periods",
        "The model over time",
        "With 95% intervals. Sites join and leave, so each period's figures are adjusted to the "
        "mix of sites over the whole time. The table has them as they were seen.",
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
        **{column: rows[column].clip(y.low, y.high) for column in (name, low, high)},
    )
    labelled = rows[:: -(-len(rows) // MOST_LABELS)]
    blue = {"color": vega.BLUE}
    layers = [
        *([guide("y", y, 1)] if is_ratio else []),
        marks("rule", rows, blue | {"opacity": 0.35}, x=x("at"), y=y(low), y2=high),
        marks("line", rows, blue | {"strokeWidth": 1.4}, x=x("at"), y=y(name)),
        marks(
            "point", rows, POINT | blue | {"size": 40}, x=x("at"), y=y(name), description="about"
        ),
        marks("text", labelled, {"dy": 14}, x=x("at"), y={"value": HEIGHT}, text="period"),
    ]
    return Panel(layers, vega.HALF, HEIGHT, title)
