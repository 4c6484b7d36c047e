"""A figure is a function from `Findings` to a `Figure`, or to None if there is no data for it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ood_icu.reporting.drawing.sheet import sheet


@dataclass(frozen=True)
class Figure:
    """`panels` are SVG. They wrap on a narrow page, and stand `columns` to a row in a file."""

    name: str
    title: str
    caption: str
    panels: Sequence[str]
    columns: int = 3

    def svg(self, simulated: bool) -> str:
        return sheet(self.panels, self.columns, "Simulated data" if simulated else "")
