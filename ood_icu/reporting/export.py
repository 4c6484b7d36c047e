"""The report's files: the page, each figure as SVG and PDF, and each table as CSV and LaTeX."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import vl_convert

from ood_icu.drawing.exhibits import Exhibit, Figure, Table
from ood_icu.drawing.latex import latex
from ood_icu.errors import UserError, listing
from ood_icu.questions.findings import Findings
from ood_icu.reporting.page import Page, signature
from ood_icu.store import files

PAGE, FIGURES, CAPTION = "report.html", "figures", ".caption.txt"


def write_table(table: Table, folder: Path, simulated: bool) -> None:
    files.write_csv(folder / f"{table.name}.csv", table.numbers(simulated))
    files.write_text(folder / f"{table.name}.tex", latex(table, simulated))


def _converted(figure: Figure) -> Iterator[tuple[str, bytes]]:
    """The name and the content of the SVG and the PDF file of each of the figure's sheets."""
    for name, svg in _sheets(figure).items():
        yield f"{name}.svg", svg.encode()
        yield f"{name}.pdf", vl_convert.svg_to_pdf(svg)


def _caption(figure: Figure) -> str:
    title = figure.title if figure.title.endswith("?") else f"{figure.title}."
    return f"{title} {figure.caption}{' The data is simulated.' if figure.simulated else ''}\n"


def figures(findings: Findings) -> dict[str, Figure]:
    """The report's figures by name. A chart is rendered only when it is shown."""
    return {each.name: each for each in Page.draw(findings).exhibits() if isinstance(each, Figure)}


def write_report(findings: Findings, out: Path, is_own_folder: bool) -> Path:
    """Write the page and `figures/`, and give the page's path.

    Unless `out` is the run's own folder, files there that are not this report's are refused.
    """
    page = Page.draw(findings)
    mark = signature(findings)
    exhibits = list(page.exhibits())
    if not is_own_folder:
        names = (name for exhibit in exhibits for name in _file_names(exhibit))
        _refuse_to_overwrite(out, [PAGE, *(f"{FIGURES}/{name}" for name in names)], mark)
    outdated = findings.summary.get("outdated_files")
    if outdated and _has_page(out, mark):
        for file in (out / FIGURES).glob("*"):
            if file.name in outdated:
                file.unlink()
    # The page goes first: it is what marks the figures beside it as this run's.
    files.write_text(out / PAGE, page.html())
    write_exhibits(exhibits, out / FIGURES, findings.simulated)
    return out / PAGE


def write_exhibits(exhibits: Sequence[Exhibit], folder: Path, simulated: bool) -> None:
    """Write the exhibits file by file, so that whatever else a user keeps in the folder stays."""
    for exhibit in exhibits:
        if isinstance(exhibit, Table):
            write_table(exhibit, folder, simulated)
        else:
            files.write_text(folder / f"{exhibit.name}{CAPTION}", _caption(exhibit))
            for name, content in _converted(exhibit):
                files.write_bytes(folder / name, content)


def _file_names(exhibit: Exhibit) -> list[str]:
    if isinstance(exhibit, Table):
        return [f"{exhibit.name}.csv", f"{exhibit.name}.tex"]
    sheets = [f"{name}.{kind}" for name in _sheets(exhibit) for kind in ("svg", "pdf")]
    return [*sheets, f"{exhibit.name}{CAPTION}"]


def _sheets(figure: Figure) -> dict[str, str]:
    """Each sheet's SVG by its name. A figure's second sheet is NAME_2, and so on."""
    numbered = enumerate(figure.sheets(), 1)
    return {f"{figure.name}_{n}" if n > 1 else figure.name: svg for n, svg in numbered}


def _has_page(out: Path, mark: str) -> bool:
    """Whether the folder holds a page with this signature."""
    return (out / PAGE).is_file() and mark.encode() in (out / PAGE).read_bytes()


def _refuse_to_overwrite(out: Path, names: list[str], mark: str) -> None:
    cure = "Name another folder with out=DIR."
    if (out / "run.json").exists():
        raise UserError(f"{out} holds the results of another run. {cure}")
    taken = [name for name in names if (out / name).exists()]
    if taken and not _has_page(out, mark):
        raise UserError(f"{out} already holds {listing(taken, 3)}, and not of this run. {cure}")
