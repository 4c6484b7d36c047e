"""vl-convert, which turns Vega-Lite into SVG and SVG into PDF, and takes half a second to start."""

from collections.abc import Callable
from functools import lru_cache

import vl_convert

from ood_icu.runtime.background import Background

#: Enough for one report, whose charts W&B's summary shows again.
REMEMBERED = 128


def _load() -> None:
    vl_convert.vegalite_to_svg({"mark": "point", "title": "Starting", "data": {"values": []}})


PROCESS = Background(_load)


@lru_cache(REMEMBERED)
def to_svg(spec: str) -> Callable[[], str]:
    """Call what it returns to have the SVG. `spec` is JSON."""
    return PROCESS.begin(vl_convert.vegalite_to_svg, spec)


def to_pdf(svg: str, in_background: bool) -> Callable[[], bytes]:
    """Call what it returns to have the PDF."""
    if in_background:
        return PROCESS.begin(vl_convert.svg_to_pdf, svg)
    pdf = vl_convert.svg_to_pdf(svg)
    return lambda: pdf
