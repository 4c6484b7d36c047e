"""A forest plot: an estimate and its interval on each row, above any that sum them up."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.drawing.scatter import POINT
from ood_icu.reporting.drawing.vega import Axis, Key, Panel, guide, marks
from ood_icu.reporting.words import interval, shortened

#: Up to `NAMED` rows are `ROW` pixels each. More are sorted into `HEIGHT` pixels, with no names.
NAMED, ROW, HEIGHT = 40, 17, 400
_ENDS = ["value", "low", "high"]


def forest_panel(
    rows: pd.DataFrame,
    title: str,
    right: float | None,
    summary: Mapping[str, tuple[float, float, float]],
    mark: str,
    log: bool = False,
    width: int = vega.THIRD,
) -> Panel:
    """`rows` has `name, value, low, high` and `marked`, which the key explains as `mark`.

    A dashed line stands at the `right` value. `summary` has a value and its ends, by label.
    """
    named = len(rows) <= NAMED
    rows = rows if named else rows.dropna(subset="value").sort_values("value")
    step = ROW if named else HEIGHT / len(rows)
    rows = rows.assign(at=[ROW / 2 + step * place for place in range(len(rows))])
    sums = pd.DataFrame(list(summary.values()), columns=_ENDS, dtype=float).assign(
        name=list(summary), at=[rows["at"].max() + ROW * (1.5 + i) for i in range(len(summary))]
    )
    height = int(max([*rows["at"], *sums["at"]]) + ROW)

    # A tiny site's interval would flatten all the others.
    cut = 0.1 * (len(rows) > 12)
    ends = [rows["low"].quantile(cut), rows["high"].quantile(1 - cut), right]
    x = Axis.around(" ", rows["value"], pd.Series(ends, dtype=float), sums[_ENDS], log=log)
    y = Axis(None, height, 0)
    points = rows.dropna(subset="value")
    points = points.assign(
        about=[f"{r.name}: {interval(r.value, r.low, r.high, '.3f')}" for r in points.itertuples()],
        kind=points["marked"].map({False: "", True: mark}),
        **{end: points[end].clip(x.low, x.high) for end in _ENDS},
    )
    key = Key({"": (vega.BLUE, "circle"), mark: (vega.RED, "square")})("kind", ["", mark])
    shown = {"values": [mark], "orient": "bottom", "offset": 0}
    for channel in key.values():
        channel["legend"] = channel["legend"] | shown if points["marked"].any() else None
    span: dict[str, Any] = {"x": x("low"), "x2": "high", "y": y("at")}
    dot = POINT | {"size": 45 if named else 22, "opacity": 1}
    diamond = POINT | {"color": vega.INK, "shape": "diamond", "size": 130}
    labels = pd.concat([rows, sums]) if named else sums
    labels = labels.assign(label=[shortened(name, width // 16) for name in labels["name"]])
    layers = [
        *([] if right is None else [guide("x", x, right)]),
        marks("rule", points.dropna(subset="low"), {"opacity": 0.45}, **span, color=key["color"]),
        marks("point", points, dot, x=x("value"), y=y("at"), **key, description="about"),
        marks("rule", sums, {"color": vega.INK, "size": 3}, **span),
        marks("point", sums.dropna(), diamond, x=x("value"), y=y("at")),
        marks(
            "text", labels, {"align": "right", "dx": -8}, x={"value": 0}, y=y("at"), text="label"
        ),
    ]
    return Panel(layers, width, height, title)


def forest_rows(table: pd.DataFrame, column: str, stem: str | None = None) -> pd.DataFrame:
    """From a table that has `name` and `marked`. `stem` is that of the interval's columns."""
    ends = [column, f"{stem or column}_low", f"{stem or column}_high"]
    return table[["name", "marked", *ends]].set_axis(["name", "marked", *_ENDS], axis=1)
