"""The charts that figures share: labelled rows, scatters, forests and calibration curves."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.drawing import vega
from ood_icu.drawing.vega import Axis, Key, Layer, Panel, Spec, guide, marks
from ood_icu.drawing.words import interval, shortened

POINT = {"filled": True, "size": 70, "opacity": 0.9, "stroke": "white", "strokeWidth": 0.6}
MOST_NAMES = 30
#: In pixels: a letter, a line of text, a point's radius, and what an axis takes of a panel's width.
LETTER, LINE, RADIUS, AXIS = 6.4, 12, 8, 60
#: Where a name may stand, in order of choice: in half-widths and half-heights from its point.
SPOTS = ((1, 0), (-1, 0), (0, -1), (0, 1), (1, -1), (1, 1), (-1, -1), (-1, 1))
#: A forest has rows of `ROW` pixels. More than `MOST_ROWS` of them go on in another panel.
ROW, MOST_ROWS = 17, 40
MOST_IN_A_FOREST = 120
_ENDS = ["value", "low", "high"]
_LABEL = {"align": "right", "dx": -8}


def labelled_rows(labels: Sequence[str], rows: int | None = None) -> tuple[Axis, Spec]:
    """An axis on which row 0 is the top one, and the layer of its labels.

    Rows go by number, so that two labels may be cut short to the same text.
    """
    axis = Axis(None, (rows or len(labels)) - 0.4, -0.6)
    table = pd.DataFrame({"row": range(len(labels)), "label": list(labels)})
    return axis, marks("text", table, _LABEL, x={"value": 0}, y=axis("row"), text="label")


def scatter(sites: pd.DataFrame, x: Axis, y: Axis, key: Key, height: int) -> list[Layer]:
    """The layers of a scatter plot of sites, which come with the most important first.

    `sites` has `x`, `y`, the key's `kind`, the tooltip `about`, and a `name` to show if `named`.
    """
    small_area = 40 if len(sites) > 60 else 60
    points = sites.assign(area=np.where(sites["named"], 120, small_area))[::-1]
    size = {"field": "area", "type": "quantitative", "scale": None}
    channels = {"x": x("x"), "y": y("y"), **key("kind", sites["kind"]), "size": size}
    return [
        marks("point", points, POINT, **channels, description="about"),
        lambda width: _names(sites, x, y, width - AXIS, height),
    ]


def _names(sites: pd.DataFrame, x: Axis, y: Axis, width: int, height: int) -> Spec:
    """The layer of names. One that would cover a point or another name is left to the tooltip."""
    centres = np.column_stack([x.share(sites["x"]) * width, (1 - y.share(sites["y"])) * height])
    taken = np.hstack([centres - RADIUS + 3, centres + RADIUS - 3])
    placed = []
    for index in np.flatnonzero(sites["named"])[:MOST_NAMES]:
        row = sites.iloc[index]
        name = shortened(row["name"], 18)
        half = np.array([len(name) * LETTER, LINE]) / 2
        for spot in SPOTS:
            offset = np.array(spot) * (half + RADIUS + 1)
            box = np.append(centres[index] + offset - half, centres[index] + offset + half)
            if _is_free(box, taken, (width, height)):
                taken = np.vstack([taken, box])
                align = ("right", "center", "left")[spot[0] + 1]
                placed.append((row["x"], row["y"], name, spot[0] * (RADIUS + 2), offset[1], align))
                break
    names = pd.DataFrame(placed, columns=["x", "y", "name", "dx", "dy", "align"])
    style = {name: {"expr": f"datum.{name}"} for name in ("dx", "dy", "align")}
    layer = marks("text", names, style, x=x("x"), y=y("y"), text="name")
    return layer | {"data": {"values": names.to_dict("records")}}  # with the offsets


def _is_free(box: np.ndarray, taken: np.ndarray, plot: Sequence[int]) -> bool:
    """Whether a box (left, top, right, bottom) lies in the plot and covers none that is taken."""
    inside = (box[:2] >= (0, -LINE)).all() and (box[2:] <= plot).all()
    overlaps = ((box[:2] < taken[:, 2:]) & (box[2:] > taken[:, :2])).all(axis=1)
    return bool(inside and not overlaps.any())


def forest_panels(
    rows: pd.DataFrame,
    title: str,
    reference: float | None,
    summary: Mapping[str, tuple[float, float, float]],
    mark: str,
    log: bool = False,
    width: int = vega.THIRD,
) -> list[Panel]:
    """A forest plot, in as many panels as its rows need.

    `rows` has `name, value, low, high` and `marked`, which the key explains as `mark`. A dashed
    line stands at `reference`. `summary` has a value and its ends, by label.
    """
    if rows.empty:
        return []
    # A tiny site's interval would flatten all the others.
    cut = 0.1 if len(rows) > 12 else 0
    in_view = np.array(
        [rows["low"].quantile(cut), rows["high"].quantile(1 - cut), reference], float
    )
    sums = pd.DataFrame(list(summary.values()), columns=_ENDS, dtype=float)
    sums["name"] = list(summary)
    x = Axis.around(" ", rows["value"], in_view, sums[_ENDS], log=log)
    size = math.ceil(len(rows) / math.ceil(len(rows) / MOST_ROWS))
    parts = [rows[at : at + size] for at in range(0, len(rows), size)]
    if len(parts) == 1:
        return [_forest(rows, sums, x, reference, mark, width, title)]
    return [
        _forest(part, sums, x, reference, mark, width, f"{title}, {number} of {len(parts)}")
        for number, part in enumerate(parts, 1)
    ]


def _forest(
    rows: pd.DataFrame,
    sums: pd.DataFrame,
    x: Axis,
    reference: float | None,
    mark: str,
    width: int,
    title: str,
) -> Panel:
    rows = rows.assign(at=ROW * (np.arange(len(rows)) + 0.5))
    sums = sums.assign(at=ROW * (len(rows) + 1 + np.arange(len(sums))))
    height = int(max([*rows["at"], *sums["at"]]) + ROW)
    y = Axis(None, height, 0)
    points = within_axis(rows.dropna(subset="value"), x, ".3f")
    points["kind"] = points["marked"].map({False: "", True: mark})
    key = Key({"": (vega.BLUE, "circle"), mark: (vega.RED, "square")})("kind", ["", mark])
    legend = {"values": [mark], "orient": "bottom", "offset": 0}
    for channel in key.values():
        channel["legend"] = channel["legend"] | legend if points["marked"].any() else None
    span: dict[str, Any] = {"x": x("low"), "x2": "high", "y": y("at")}
    dot = POINT | {"size": 45, "opacity": 1}
    diamond = POINT | {"color": vega.INK, "shape": "diamond", "size": 130}
    labels = pd.concat([rows, sums])
    labels = labels.assign(label=[shortened(name, width // 16) for name in labels["name"]])
    layers = [
        *([] if reference is None else [guide("x", x, reference)]),
        marks("rule", points.dropna(subset="low"), {"opacity": 0.45}, **span, color=key["color"]),
        *cut_ends(points, "x", x, y=y("at"), color=key["color"]),
        marks("point", points, dot, x=x("value"), y=y("at"), **key, description="about"),
        marks("rule", sums, {"color": vega.INK, "size": 3}, **span),
        marks("point", sums.dropna(), diamond, x=x("value"), y=y("at")),
        marks("text", labels, _LABEL, x={"value": 0}, y=y("at"), text="label"),
    ]
    return Panel(layers, width, height, title)


def within_axis(rows: pd.DataFrame, axis: Axis, form: str) -> pd.DataFrame:
    """Rows of `name, value, low, high` clipped to the axis, with a tooltip and for `cut_ends`."""
    return rows.assign(
        about=[f"{r.name}: {interval(r.value, r.low, r.high, form)}" for r in rows.itertuples()],
        cut_low=rows["low"] < axis.low,
        cut_high=rows["high"] > axis.high,
        **{end: rows[end].clip(axis.low, axis.high) for end in _ENDS},
    )


def cut_ends(rows: pd.DataFrame, channel: str, axis: Axis, **encoding: Spec) -> list[Layer]:
    """An arrowhead at each end of an `axis` that an interval runs past: `cut_low` or `cut_high`."""
    directions = ("left", "right") if channel == "x" else ("down", "up")
    return [
        marks(
            "point",
            rows[rows[f"cut_{end}"]].assign(end=getattr(axis, end)),
            {"shape": f"triangle-{direction}", "filled": True, "size": 30, "opacity": 0.7},
            **{channel: axis("end")} | encoding,
        )
        for end, direction in zip(("low", "high"), directions, strict=True)
    ]


def forest_rows(table: pd.DataFrame, column: str, stem: str | None = None) -> pd.DataFrame:
    """Rows for `forest_panels`, from a table with `name`, `marked` and `stem`_low and _high."""
    ends = [column, f"{stem or column}_low", f"{stem or column}_high"]
    return table[["name", "marked", *ends]].set_axis(["name", "marked", *_ENDS], axis=1)
