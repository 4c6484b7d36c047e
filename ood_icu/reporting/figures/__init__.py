"""A figure is a function from `Findings` to a `Figure`, or to None if there is no data for it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ood_icu.reporting.drawing.sheet import sheet
from ood_icu.reporting.drawing.vega import Drawn, Panel, Spec


@dataclass(frozen=True, repr=False)
class Figure:
    """`panels` wrap on a narrow page, and stand `columns` to a row in a file or a notebook."""

    name: str
    title: str
    caption: str
    panels: Sequence[Panel | Drawn]
    columns: int = 3
    simulated: bool = False

    @property
    def spec(self) -> Spec | None:
        """A new copy of its Vega-Lite spec, to restyle. The calibration curves have none."""
        specs = [panel.spec for panel in self.panels if isinstance(panel, Panel)]
        if len(specs) < 2:
            return specs[0] if specs else None
        shared = {key: specs[0][key] for key in ("$schema", "config")}
        parts = [{k: v for k, v in s.items() if k not in (*shared, "autosize")} for s in specs]
        legends = {"scale": {"color": "independent", "shape": "independent"}}
        return shared | {"concat": parts, "columns": self.columns, "resolve": legends}

    def svg(self) -> str:
        footnote = "Simulated data" if self.simulated else ""
        return sheet([panel.svg for panel in self.panels], self.columns, footnote)

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        return f"<Figure {self.name}: {self.title}>"
