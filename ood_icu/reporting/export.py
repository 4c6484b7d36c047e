"""The report's files: the page, each figure as SVG and PDF, and each table as CSV and LaTeX."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from ood_icu.drawing.converter import to_pdf
from ood_icu.drawing.exhibits import Exhibit, Figure, Table
from ood_icu.drawing.latex import latex
from ood_icu.drawing.vega import Panel
from ood_icu.errors import UserError, listing
from ood_icu.questions.findings import Findings
from ood_icu.reporting.page import Page, signature
from ood_icu.store import files

PAGE, FIGURES = "report.html", "figures"
#: A file's text, or a function that gives a PDF, which may be made in the background.
Content = str | Callable[[], bytes]


def figures(findings: Findings) -> dict[str, Figure]:
    """The report's figures by name. A chart is rendered only when it is shown."""
    return {each.name: each for each in Page.draw(findings).exhibits() if isinstance(each, Figure)}


def write_report(findings: Findings, out: Path, is_own_folder: bool) -> Path:
    """Write the page and `figures/`, and give the page's path.

    Unless `out` is the run's own folder, files there that are not this report's are refused.
    """
    page = Page.draw(findings)
    mark = signature(findings)
    contents = _contents(page.exhibits(), findings.simulated)
    if not is_own_folder:
        _refuse_to_overwrite(out, [PAGE, *(f"{FIGURES}/{name}" for name in contents)], mark)
    outdated = findings.summary.get("outdated_files")
    if outdated and _has_page(out, mark):
        for file in (out / FIGURES).glob("*"):
            if file.name in outdated:
                file.unlink()
    # The page goes first: it is what marks the figures beside it as this run's.
    files.write_text(out / PAGE, page.html())
    _write(contents, out / FIGURES)
    return out / PAGE


def write_exhibits(exhibits: Iterable[Exhibit], folder: Path, simulated: bool) -> None:
    """Write the files of these figures and tables, with no page."""
    _write(_contents(exhibits, simulated), folder)


def _write(contents: Mapping[str, Content], folder: Path) -> None:
    """Write file by file, so that whatever else a user keeps in the folder stays."""
    for name, content in contents.items():
        files.write_bytes(folder / name, content() if callable(content) else content.encode())


def _contents(exhibits: Iterable[Exhibit], simulated: bool) -> dict[str, Content]:
    """The exhibits' files by name. A figure's second sheet is NAME_2, and so on.

    While the worker is still busy with Vega, this process makes the files that need no Vega.
    """
    contents: dict[str, Content] = {}
    for exhibit in sorted(exhibits, key=_needs_vega):
        if isinstance(exhibit, Table):
            contents[f"{exhibit.name}.csv"] = files.csv_text(exhibit.numbers(simulated))
            contents[f"{exhibit.name}.tex"] = latex(exhibit, simulated)
            continue
        contents[f"{exhibit.name}.caption.txt"] = _caption(exhibit)
        for number, svg in enumerate(exhibit.sheets(), 1):
            sheet = f"{exhibit.name}_{number}" if number > 1 else exhibit.name
            contents[f"{sheet}.svg"] = svg
            contents[f"{sheet}.pdf"] = to_pdf(svg, in_background=_needs_vega(exhibit))
    return contents


def _needs_vega(exhibit: Exhibit) -> bool:
    return isinstance(exhibit, Figure) and isinstance(exhibit.panels[0], Panel)


def _caption(figure: Figure) -> str:
    title = figure.title if figure.title.endswith("?") else f"{figure.title}."
    return f"{title} {figure.caption}{' The data is simulated.' if figure.simulated else ''}\n"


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
