"""Axes, colour keys and marks, as Vega-Lite specs that are rendered once for page and print."""

import copy
import json
import math
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ood_icu.drawing.converter import to_svg
from ood_icu.store.files import as_json

#: The height in pixels of the plot of a small chart on a card.
SIDE = 120

Spec = dict[str, Any]
#: A layer that depends on its panel's width is a function of that.
Layer = Spec | Callable[[int], Spec]

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, SKY, GREEN = "#0072B2", "#56B4E9", "#009E73"
ORANGE, RED, PURPLE = "#E69F00", "#D55E00", "#CC79A7"
INK, MUTED, GREY, FAINT, BAND = "#1c2733", "#55626f", "#8794a1", "#c9d1d9", "#e3eef6"
FONT = "Helvetica, Arial, sans-serif"
#: Panel widths in pixels, of which one, two or three fill a row of the page.
WIDE, HALF, THIRD = 600, 474, 310
#: A wider panel is drawn again at this width for phones, so that its text does not shrink.
PHONE = 330

_THEME = {
    "font": FONT,
    "view": {"stroke": None},
    "mark": {"aria": False},
    "title": {"anchor": "start", "fontSize": 13, "color": INK, "offset": 8},
    "text": {"fontSize": 11.5, "color": INK, "baseline": "middle"},
    "axis": {
        **dict.fromkeys(("labelColor", "titleColor"), MUTED),
        **dict.fromkeys(("domainColor", "tickColor"), FAINT),
        "gridColor": "#eef1f4",
        "labelFontSize": 11.5,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "titlePadding": 8,
        "labelOverlap": "greedy",
        "labelSeparation": 4,
    },
    "legend": {"orient": "top", "labelFontSize": 12, "labelColor": INK, "offset": 8},
}
#: The id of the gradient in a figure's colour key, where it is defined and where it is used.
_GRADIENT = re.compile(
    r'gradient_(?:(?<=<linearGradient id="gradient_)|(?<=fill="url\(#gradient_))\d+'
)


@dataclass(frozen=True)
class Axis:
    """A scale whose ends are known here, so that labels can be placed. Untitled, it is hidden."""

    title: str | None
    low: float
    high: float
    log: bool = False

    @classmethod
    def around(
        cls, title: str, *values: ArrayLike, log: bool = False, most: float = math.inf
    ) -> Self:
        """An axis that holds all of `values` with a margin, and ends by `most`."""
        numbers = np.concatenate([np.asarray(part, float).ravel() for part in values])
        numbers = np.log(numbers[numbers > 0]) if log else numbers
        numbers = numbers[np.isfinite(numbers)]
        low, high = (numbers.min(), numbers.max()) if len(numbers) else (0.0, 1.0)
        margin = 0.06 * (high - low) or 0.05
        low, high = low - margin, high + margin
        low, high = (math.exp(low), math.exp(high)) if log else (low, high)
        return cls(title, float(low), float(min(high, most)), log)

    def __call__(self, field: str) -> Spec:
        """The channel that puts a column of the data on this axis."""
        scale = {"domain": [self.low, self.high], "nice": False, "zero": False, "clamp": True}
        axis: Spec = {"title": self.title, "tickCount": 6}
        if self.log:
            scale["type"] = "log"
            axis |= {"values": self._round_values(), "tickCount": 20, "format": ",~f"}
        return {"field": field, "type": "quantitative", "scale": scale, "axis": self.title and axis}

    def share(self, values: ArrayLike) -> NDArray:
        """How far along the axis each value lies, from 0 to 1."""
        scaled = np.log if self.log else np.asarray
        inside = np.asarray(values, float).clip(self.low, self.high)
        return (scaled(inside) - scaled(self.low)) / (scaled(self.high) - scaled(self.low))

    def _round_values(self) -> list[float]:
        """The ticks of a logarithmic axis."""
        if self.high < 2 * self.low:  # so short a stretch is nearly linear
            step = 10 ** math.floor(math.log10((self.high - self.low) / 3))
            step *= next(n for n in (5, 2, 1) if (self.high - self.low) / (n * step) >= 3)
            ticks = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
            return [round(tick * step, 12) for tick in ticks]
        powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
        for steps in (1, 2, 5), (1, 1.5, 2, 3, 5, 7), (1, 1.2, 1.5, 2, 3, 4, 6, 8):
            values = [float(f"{step}e{power}") for power in powers for step in steps]
            values = [value for value in values if self.low <= value <= self.high]
            if len(values) > 3:
                break
        return values


@dataclass(frozen=True)
class Key:
    """Each kind of point's colour and shape, so that colour never carries a meaning alone."""

    styles: Mapping[str, tuple[str, str]]
    columns: int = 3

    def __call__(self, field: str, present: Iterable[str]) -> Spec:
        """The channels of colour and shape for a column, with a legend of the kinds `present`."""
        names = sorted(set(present), key=list(self.styles).index)
        legend = {"columns": self.columns, "symbolOpacity": 1, "symbolSize": 100}
        return {
            "color": categories(field, names, [self.styles[name][0] for name in names], **legend),
            "shape": categories(field, names, [self.styles[name][1] for name in names], **legend),
        }


def categories(field: str, names: Sequence[str], styles: Sequence[str], **legend: Any) -> Spec:
    """A channel that gives each name in a column its colour, or its shape, and has a legend."""
    scale = {"domain": names, "range": styles}
    return {"field": field, "type": "nominal", "scale": scale, "legend": {"title": None} | legend}


def marks(kind: str, data: pd.DataFrame, style: Spec | None = None, **encoding: Spec | str) -> Spec:
    """A layer. A channel given as text names a column; `description` becomes a tooltip.

    Users' text reaches a chart only as data, never as part of a spec's expressions.
    """
    channels = {
        name: {"field": channel} if isinstance(channel, str) else channel
        for name, channel in encoding.items()
    }
    fields = sorted({channel["field"] for channel in channels.values() if "field" in channel})
    mark = {"type": kind, "aria": "description" in channels} | (style or {})
    values = as_json(data[fields].to_dict("records"))
    return {"mark": mark, "data": {"values": values}, "encoding": channels}


def guide(channel: str, axis: Axis, value: float) -> Spec:
    """A dashed line across the plot, at `value` of the x or y axis."""
    style = {"color": MUTED, "strokeDash": [4, 4]}
    return marks("rule", pd.DataFrame({"at": [value]}), style, **{channel: axis("at")})


@dataclass(frozen=True)
class Panel:
    """A chart that is `width` pixels wide in all, with a plot `height` pixels tall."""

    layers: Sequence[Layer]
    width: int
    height: int
    title: str | None = None

    @property
    def spec(self) -> Spec:
        return self._spec_at(self.width)

    @cached_property
    def svg(self) -> str:
        return _tidied(self.begin()[0]())

    @cached_property
    def phone_svg(self) -> str | None:
        return _tidied(self.begin()[1]()) if self.width > PHONE else None

    def begin(self) -> list[Callable[[], str]]:
        """Ask for the panel's drawings, which a command then makes in the background."""
        return [*map(to_svg, self._specs)]

    @cached_property
    def _specs(self) -> list[str]:
        """The panel's spec as JSON, and then a narrower one if it is too wide for a phone."""
        if self.width <= PHONE:
            return [json.dumps(self.spec)]
        phone = self._spec_at(PHONE)
        phone["layer"] = [*map(_with_narrow_legends, phone["layer"])]
        return [json.dumps(self.spec), json.dumps(phone)]

    def _spec_at(self, width: int) -> Spec:
        layers = (layer(width) if callable(layer) else layer for layer in self.layers)
        return {
            "$schema": "https://vega.github.io/schema/vega-lite/v5.json",
            "layer": [layer for layer in layers if layer["data"]["values"]],
            "width": width,
            "height": self.height,
            "autosize": {"type": "fit-x", "contains": "padding"},
            "config": copy.deepcopy(_THEME),
        } | ({"title": self.title} if self.title else {})


class Drawn(NamedTuple):
    """A panel that is SVG already, and has no spec."""

    svg: str
    phone_svg: None = None


def _with_narrow_legends(layer: Spec) -> Spec:
    channels = copy.deepcopy(layer["encoding"])
    for channel in channels.values():
        if channel.get("legend"):
            channel["legend"]["columns"] = 2
    return layer | {"encoding": channels}


def _tidied(svg: str) -> str:
    # Vega numbers gradients through the whole process, so a redrawn page would differ.
    svg = _GRADIENT.sub(f"gradient_{zlib.crc32(_GRADIENT.sub('', svg).encode())}", svg)
    return re.sub(r'<(g|path) class="[^"]*"', r"<\1", svg)  # lest the page's styles match them
