"""figures/: each figure as SVG and PDF, and each table as CSV and LaTeX."""

from collections.abc import Iterable
from pathlib import Path

import vl_convert

from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.page import Exhibit, Page
from ood_icu.reporting.tables.latex import latex
from ood_icu.results import files
from ood_icu.results.result import Result


def file_names(exhibit: Exhibit) -> list[str]:
    kinds = ("svg", "pdf") if isinstance(exhibit, Figure) else ("csv", "tex")
    return [f"{exhibit.name}.{kind}" for kind in kinds]


def export(exhibits: Iterable[Exhibit], folder: Path, simulated: bool) -> None:
    """File by file, so that whatever else a user keeps in `folder` stays."""
    for exhibit in exhibits:
        plain, typeset = (folder / name for name in file_names(exhibit))
        if isinstance(exhibit, Figure):
            files.write_text(plain, svg := exhibit.svg())
            files.write_bytes(typeset, vl_convert.svg_to_pdf(svg))
        else:
            files.write_csv(plain, exhibit.numbers(simulated))
            files.write_text(typeset, latex(exhibit, simulated))


def figures(result: Result) -> dict[str, Figure]:
    """The report's figures by name. A chart is rendered only when it is shown."""
    if "ranking" not in result.tables:
        return {}
    exhibits = Page.draw(Findings(result)).exhibits()
    return {exhibit.name: exhibit for exhibit in exhibits if isinstance(exhibit, Figure)}
