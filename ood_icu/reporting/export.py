"""The report's files: the page, each figure as SVG and PDF, and each table as CSV and LaTeX."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ood_icu.errors import UserError, listing
from ood_icu.reporting.converter import to_pdf
from ood_icu.reporting.exhibits import Figure, Table
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.latex import latex
from ood_icu.reporting.page import Page, signature
from ood_icu.reporting.vega import Panel
from ood_icu.results import files

PAGE, FIGURES, CAPTION = "report.html", "figures", ".caption.txt"


def write_table(table: Table, folder: Path, simulated: bool) -> None:
    files.write_csv(folder / f"{table.name}.csv", table.numbers(simulated))
    files.write_text(folder / f"{table.name}.tex", latex(table, simulated))


def _converted(figures: Iterable[Figure]) -> Iterator[tuple[str, str, Callable[[], bytes]]]:
    """Each sheet's name, SVG and PDF. A figure's second sheet is NAME_2, and so on.

    While Vega draws in the background, this process converts what it has finished. A figure that
    needs no Vega joins the background's queue at once.
    """

    def needs_vega(figure: Figure) -> bool:
        return isinstance(figure.panels[0], Panel)

    for figure in sorted(figures, key=needs_vega):
        for number, svg in enumerate(figure.sheets(), 1):
            name = f"{figure.name}_{number}" if number > 1 else figure.name
            yield name, svg, to_pdf(svg, here=needs_vega(figure))


def _caption(figure: Figure) -> str:
    title = figure.title if figure.title.endswith("?") else f"{figure.title}."
    return f"{title} {figure.caption}{' The data is simulated.' if figure.simulated else ''}\n"


def figures(findings: Findings) -> dict[str, Figure]:
    """The report's figures by name. A chart is rendered only when it is shown."""
    return {each.name: each for each in Page.draw(findings).exhibits() if isinstance(each, Figure)}


def write_report(findings: Findings, out: Path, is_own_folder: bool) -> Path:
    """Write the page and `figures/`, and give the page's path."""
    page, mark = Page.draw(findings), signature(findings)
    exhibits = list(page.exhibits())
    drawings = [each for each in exhibits if isinstance(each, Figure)]
    tables = [each for each in exhibits if isinstance(each, Table)]
    sheets, folder = list(_converted(drawings)), out / FIGURES
    if not is_own_folder:
        names = [f"{name}.{kind}" for name, _, _ in sheets for kind in ("svg", "pdf")]
        names += [f"{table.name}.{kind}" for table in tables for kind in ("csv", "tex")]
        names += [f"{figure.name}{CAPTION}" for figure in drawings]
        _refuse_to_overwrite(out, [PAGE, *(f"{FIGURES}/{name}" for name in names)], mark)
    if (outdated := findings.summary.get("outdated_files")) and _drawn_before(out, mark):
        for file in (out / FIGURES).glob("*"):
            if file.name in outdated:
                file.unlink()
    # The page goes first: it is what marks the figures beside it as this run's.
    files.write_text(out / PAGE, page.html())
    # File by file, so that whatever else a user keeps among the figures stays.
    for table in tables:
        write_table(table, folder, findings.simulated)
    for figure in drawings:
        files.write_text(folder / f"{figure.name}{CAPTION}", _caption(figure))
    for name, svg, pdf in sheets:
        files.write_text(folder / f"{name}.svg", svg)
        files.write_bytes(folder / f"{name}.pdf", pdf())
    return out / PAGE


def _drawn_before(out: Path, mark: str) -> bool:
    return (out / PAGE).is_file() and mark.encode() in (out / PAGE).read_bytes()


def _refuse_to_overwrite(out: Path, names: list[str], mark: str) -> None:
    cure = "Name another folder with out=DIR."
    if (out / "run.json").exists():
        raise UserError(f"{out} holds the results of another run. {cure}")
    taken = [name for name in names if (out / name).exists()]
    if taken and not _drawn_before(out, mark):
        raise UserError(f"{out} already holds {listing(taken, 3)}, and not of this run. {cure}")
