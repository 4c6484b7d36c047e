"""Sites as points, with names where there is room for them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ood_icu.reporting.drawing.vega import Axis, Key, Layer, Spec, marks
from ood_icu.reporting.words import shortened

POINT = {"filled": True, "size": 70, "opacity": 0.9, "stroke": "white", "strokeWidth": 0.6}
MOST_NAMES = 30
#: In pixels: a letter, a line of text, a point's radius, and what an axis takes of a panel's width.
LETTER, LINE, RADIUS, AXIS = 6.4, 12, 8, 60
#: Where a name may stand, in order of choice: in half-widths and half-heights from its point.
SPOTS = ((1, 0), (-1, 0), (0, -1), (0, 1), (1, -1), (1, 1), (-1, -1), (-1, 1))


def scatter(sites: pd.DataFrame, x: Axis, y: Axis, key: Key, height: int) -> list[Layer]:
    """`sites` has `x, y, kind, name, about` and `named`, the most important row first."""
    place = {"x": x("x"), "y": y("y")}
    points = sites.assign(area=np.where(sites["named"], 120, 40 if len(sites) > 60 else 60))[::-1]
    looks = key("kind", sites["kind"]) | {
        "size": {"field": "area", "type": "quantitative", "scale": None}
    }
    return [
        marks("point", points, POINT, **place, **looks, description="about"),
        lambda width: _names(sites, x, y, width - AXIS, height),
    ]


def _names(sites: pd.DataFrame, x: Axis, y: Axis, width: int, height: int) -> Spec:
    """A name that would cover a point or another name is left to the tooltip."""
    centres = np.column_stack([x.share(sites["x"]) * width, (1 - y.share(sites["y"])) * height])
    taken = np.hstack([centres - RADIUS + 3, centres + RADIUS - 3])
    placed = []
    for index in np.flatnonzero(sites["named"])[:MOST_NAMES]:
        row, name = sites.iloc[index], shortened(sites["name"].iloc[index], 18)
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
    inside = (box[:2] >= (0, -LINE)).all() and (box[2:] <= plot).all()
    overlaps = ((box[:2] < taken[:, 2:]) & (box[2:] > taken[:, :2])).all(axis=1)
    return bool(inside and not overlaps.any())
