"""Several SVG panels on one sheet, for export."""

import re
from collections.abc import Sequence

from ood_icu.reporting.drawing.vega import FONT, MUTED

GAP = 16


def sheet(panels: Sequence[str], columns: int, footnote: str = "") -> str:
    """`footnote` is the package's own text, and is not escaped."""
    widths, heights = zip(*map(_size, panels), strict=True)
    across, down = max(widths) + GAP, max(heights) + GAP
    width = across * min(columns, len(panels)) - GAP
    height = down * -(-len(panels) // columns) - (0 if footnote else GAP)
    placed = "".join(
        f'<g transform="translate({i % columns * across},{i // columns * down})">{panel}</g>'
        for i, panel in enumerate(panels)
    )
    note = f'<text x="5" y="{height - 5}" font-size="11" fill="{MUTED}">{footnote}</text>'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="{FONT}">'
        f'<rect width="{width}" height="{height}" fill="white"/>{placed}{note}</svg>\n'
    )


def _size(svg: str) -> tuple[int, int]:
    width, height = re.findall(r'viewBox="0 0 ([\d.]+) ([\d.]+)"', svg)[0]
    return round(float(width)), round(float(height))
