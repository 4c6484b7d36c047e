"""Figures and tables, as the page and `figures/` take them, and the templates that draw some."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from ood_icu.drawing import vega, words
from ood_icu.drawing.blocks import MOST_ROWS
from ood_icu.drawing.vega import Drawn, Panel, Spec
from ood_icu.store.folder import marked

# Every value in a template is escaped, unless it is marked as safe.
_TEMPLATES = Environment(
    loader=ChoiceLoader([PackageLoader("ood_icu.reporting"), PackageLoader("ood_icu.questions")]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters["number"] = words.number
_TEMPLATES.globals |= {"words": words, "vega": vega, "side": vega.SIDE, "MOST_ROWS": MOST_ROWS}
#: In pixels. Set 16 cm wide, a sheet of this size fits an A4 page with its 11.5 px text at 8 pt.
GAP, SHEET_WIDTH, SHEET_HEIGHT = 16, 640, 900
#: A figure of more panels is folded away on the page.
MOST_PANELS = 4


@dataclass(frozen=True, repr=False)
class Figure:
    """Charts under one caption. They wrap on a narrow page, and in a file they fill sheets."""

    name: str
    title: str
    caption: str
    panels: Sequence[Panel | Drawn]
    simulated: bool = False

    @property
    def folded(self) -> bool:
        return len(self.panels) > MOST_PANELS

    @property
    def spec(self) -> Spec | None:
        """A new copy of its Vega-Lite spec, to restyle. The calibration curves have none."""
        specs = [panel.spec for panel in self.panels if isinstance(panel, Panel)]
        if len(specs) < 2:
            return specs[0] if specs else None
        shared = {key: specs[0][key] for key in ("$schema", "config")}
        parts = [{k: v for k, v in s.items() if k not in (*shared, "autosize")} for s in specs]
        resolve = {"scale": {"color": "independent", "shape": "independent"}}
        columns = _columns(specs[0]["width"])
        return shared | {"concat": parts, "columns": columns, "resolve": resolve}

    def svg(self) -> str:
        """The whole figure as one picture."""
        return _sheet([panel.svg for panel in self.panels], self.simulated)

    def sheets(self) -> list[str]:
        """Pictures that each fit a printed page."""
        panels = [panel.svg for panel in self.panels]
        widths, heights = zip(*map(_size, panels), strict=True)
        rows = max(1, SHEET_HEIGHT // (max(heights) + GAP))
        count = rows * _columns(max(widths))
        parts = [panels[at : at + count] for at in range(0, len(panels), count)]
        return [_sheet(part, self.simulated, fits_page=True) for part in parts]

    def _repr_svg_(self) -> str:
        return self.svg()

    def __repr__(self) -> str:
        return f"<Figure {self.name}: {self.title}>"


class Cell(NamedTuple):
    text: str
    spread: str = ""  # its interval or standard deviation
    value: Any = None  # what a number sorts by, or the term behind a word


@dataclass(frozen=True)
class Column:
    """The data's column `key`: numbers written in `form`, or else text, reworded by `names`.

    `ends` is the stem of its interval's `_low` and `_high` columns, and `sd` a column's name.
    `wording` names a column whose text is shown in place of the value.
    """

    key: str
    label: str
    form: str | None = None
    ends: str | None = None
    sd: str | None = None
    names: Mapping[Any, str] = field(default_factory=dict)
    wording: str | None = None

    @cached_property
    def keys(self) -> list[str]:
        """The data's columns that hold the value and its spread."""
        ends = [f"{self.ends}_low", f"{self.ends}_high"] if self.ends else []
        return [self.key, *ends, *([self.sd] if self.sd else [])]

    def cell(self, row: Mapping[Any, Any]) -> Cell:
        value, *rest = (row[key] for key in self.keys)
        if self.wording:
            return Cell(words.printable(row[self.wording]), value=value)
        if pd.isna(value):
            return Cell(words.MISSING if self.form else "")
        if not self.form:
            return Cell(words.printable(self.names.get(value, str(value))), value=value)
        spread = " to ".join(words.number(end, self.form) for end in rest if pd.notna(end))
        if spread:
            spread = f"± {spread}" if self.sd else f"({spread})"
        return Cell(words.number(value, self.form), spread, value)


@dataclass(frozen=True)
class Table:
    """A table of the `columns` that hold anything. An `anchor` in the data links its row."""

    name: str
    title: str
    caption: str
    data: pd.DataFrame
    columns: Sequence[Column]
    sortable: bool = False
    #: Whether the page shows only its title until that is selected.
    folded: bool = False
    #: How many of its first columns name a row, and so stay in view as the rest scroll.
    pinned: int = 1

    @cached_property
    def shown(self) -> list[Column]:
        filled = self.data.columns[self.data.notna().any()]
        return [column for column in self.columns if column.key in filled]

    @cached_property
    def rows(self) -> list[list[Cell]]:
        read = {key for column in self.shown for key in (*column.keys, column.wording) if key}
        rows = self.data[list(read)].to_dict("records")
        return [[column.cell(row) for column in self.shown] for row in rows]

    def numbers(self, simulated: bool) -> pd.DataFrame:
        """The table unrounded, with a column for each end of an interval."""
        keys = [key for column in self.columns for key in column.keys if key in self.data]
        return marked(self.data[keys], simulated)


Exhibit = Figure | Table
SITE = Column("environment", "Site")
WHERE, Q = Column("where", "Site"), Column("q_value", "q", "p")


def drawn(exhibit: Exhibit | None, simulated: bool) -> Exhibit | None:
    """The exhibit with its drawing begun, or None if it is empty.

    A figure of simulated data will say so wherever it goes.
    """
    if isinstance(exhibit, Figure):
        for panel in exhibit.panels:
            if isinstance(panel, Panel):
                panel.begin()
        return replace(exhibit, simulated=simulated) if exhibit.panels else None
    return exhibit if exhibit and exhibit.rows else None


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def _sheet(panels: Sequence[str], simulated: bool, fits_page: bool = False) -> str:
    """One SVG with the panels in a grid, and a footnote if their data is simulated.

    With `fits_page` a narrow sheet gets a margin, lest it be too tall when set at a page's width.
    """
    widths, heights = zip(*map(_size, panels), strict=True)
    footnote = "Simulated data" if simulated else ""
    columns = _columns(max(widths))
    across, down = max(widths) + GAP, max(heights) + GAP
    width = across * min(columns, len(panels)) - GAP
    height = down * math.ceil(len(panels) / columns) - (0 if footnote else GAP)
    if fits_page:
        width = max(width, min(SHEET_WIDTH, height * SHEET_WIDTH // SHEET_HEIGHT))
    placed = "".join(
        f'<g transform="translate({i % columns * across},{i // columns * down})">{panel}</g>'
        for i, panel in enumerate(panels)
    )
    note = f'<text x="5" y="{height - 5}" font-size="11.5" fill="{vega.MUTED}">{footnote}</text>'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="{vega.FONT}">'
        f'<rect width="{width}" height="{height}" fill="white"/>{placed}{note}</svg>\n'
    )


def _columns(panel_width: int) -> int:
    """How many panels fit side by side on a sheet."""
    return max(1, (SHEET_WIDTH + GAP) // (panel_width + GAP))


def _size(svg: str) -> tuple[int, int]:
    width, height = re.findall(r'viewBox="0 0 ([\d.]+) ([\d.]+)"', svg)[0]
    return round(float(width)), round(float(height))
