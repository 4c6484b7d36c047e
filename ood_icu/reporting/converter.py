"""vl-convert, which turns Vega-Lite into SVG and SVG into PDF.

It holds Python's lock, and takes over half a second to start. So a command runs it in a second
process, which starts while the command is still at its statistics.
"""

import signal
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from typing import TypeVar

import vl_convert
from joblib.externals.loky import ProcessPoolExecutor

from ood_icu.training.workers import end_with_parent

Converted = TypeVar("Converted")
#: Enough for one report, whose charts W&B's summary shows again.
REMEMBERED = 128
_background: list[Executor] = []


@contextmanager
def in_background() -> Iterator[None]:
    """Within this block, a conversion begins when it is asked for. Else it waits to be needed."""
    _background.append(process := ProcessPoolExecutor(1, initializer=_start_worker))
    try:
        to_svg('{"mark": "text", "title": "Starting", "data": {"values": []}}')
        yield
    finally:
        _background.pop()
        to_svg.cache_clear()
        to_pdf.cache_clear()
        process.shutdown(kill_workers=True)


@lru_cache(REMEMBERED)
def to_svg(spec: str) -> Callable[[], str]:
    """Call what it returns to have the SVG. `spec` is JSON."""
    return _begun(vl_convert.vegalite_to_svg, spec)


@lru_cache(REMEMBERED)
def to_pdf(svg: str) -> Callable[[], bytes]:
    return _begun(vl_convert.svg_to_pdf, svg)


def _begun(convert: Callable[[str], Converted], text: str) -> Callable[[], Converted]:
    if _background:
        return _background[-1].submit(convert, text).result
    return cache(partial(convert, text))


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command hears it too, and ends this process
    end_with_parent()
