"""The report's files: the page, each figure as SVG and PDF, and each table as CSV and LaTeX."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ood_icu.drawing.converter import to_pdf
from ood_icu.drawing.exhibits import Exhibit, Figure, Table
from ood_icu.drawing.latex import latex
from ood_icu.drawing.vega import Panel
from ood_icu.errors import UserError, listing
from ood_icu.questions.findings import Findings
from ood_icu.reporting.page import Page, signature
from ood_icu.store import files

PAGE, FIGURES, CAPTION = "report.html", "figures", ".caption.txt"


def write_table(table: Table, folder: Path, simulated: bool) -> None:
    files.write_csv(folder / f"{table.name}.csv", table.numbers(simulated))
    files.write_text(folder / f"{table.name}.tex", latex(table, simulated))


def _converted(figures: Iterable[Figure]) -> Iterator[tuple[str, str, Callable[[], bytes]]]:
    """Each sheet's name, SVG and PDF.

    While Vega draws in the background, this process converts what it has finished. A figure that
    needs no Vega joins the background's queue at once.
    """

    def needs_vega(figure: Figure) -> bool:
        return isinstance(figure.panels[0], Panel)

    for figure in sorted(figures, key=needs_vega):
        for name, svg in _sheets(figure).items():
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
    if not is_own_folder:
        names = (name for exhibit in exhibits for name in _file_names(exhibit))
        _refuse_to_overwrite(out, [PAGE, *(f"{FIGURES}/{name}" for name in names)], mark)
    if (outdated := findings.summary.get("outdated_files")) and _drawn_before(out, mark):
        for file in (out / FIGURES).glob("*"):
            if file.name in outdated:
                file.unlink()
    # The page goes first: it is what marks the figures beside it as this run's.
    files.write_text(out / PAGE, page.html())
    write_exhibits(exhibits, out / FIGURES, findings.simulated)
    return out / PAGE


def write_exhibits(exhibits: Sequence[Exhibit], folder: Path, simulated: bool) -> None:
    """File by file, so that whatever else a user keeps in the folder stays."""
    drawings = [each for each in exhibits if isinstance(each, Figure)]
    sheets = list(_converted(drawings))
    for table in (each for each in exhibits if isinstance(each, Table)):
        write_table(table, folder, simulated)
    for figure in drawings:
        files.write_text(folder / f"{figure.name}{CAPTION}", _caption(figure))
    for name, svg, pdf in sheets:
        files.write_text(folder / f"{name}.svg", svg)
        files.write_bytes(folder / f"{name}.pdf", pdf())


def _file_names(exhibit: Exhibit) -> list[str]:
    if isinstance(exhibit, Table):
        return [f"{exhibit.name}.csv", f"{exhibit.name}.tex"]
    sheets = [f"{name}.{kind}" for name in _sheets(exhibit) for kind in ("svg", "pdf")]
    return [*sheets, f"{exhibit.name}{CAPTION}"]


def _sheets(figure: Figure) -> dict[str, str]:
    """Each sheet's SVG by its name. A figure's second sheet is NAME_2, and so on."""
    numbered = enumerate(figure.sheets(), 1)
    return {f"{figure.name}_{n}" if n > 1 else figure.name: svg for n, svg in numbered}


def _drawn_before(out: Path, mark: str) -> bool:
    return (out / PAGE).is_file() and mark.encode() in (out / PAGE).read_bytes()


def _refuse_to_overwrite(out: Path, names: list[str], mark: str) -> None:
    cure = "Name another folder with out=DIR."
    if (out / "run.json").exists():
        raise UserError(f"{out} holds the results of another run. {cure}")
    taken = [name for name in names if (out / name).exists()]
    if taken and not _drawn_before(out, mark):
        raise UserError(f"{out} already holds {listing(taken, 3)}, and not of this run. {cure}")
