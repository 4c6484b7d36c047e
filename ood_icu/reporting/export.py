"""The report's files: the page, each figure as SVG and PDF, and each table as CSV and LaTeX."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ood_icu.errors import UserError, listing
from ood_icu.reporting.converter import to_pdf
from ood_icu.reporting.exhibits import Exhibit, Figure, Table
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.page import Page, signature
from ood_icu.reporting.vega import Panel
from ood_icu.reporting.words import printable
from ood_icu.results import files

PAGE, FIGURES = "report.html", "figures"
#: A float cannot run over a page, so a longer table goes on in another.
ROWS = 45
_ESCAPES = str.maketrans(
    {
        **{sign: rf"\{sign}" for sign in "&%$#_{}"},
        # After the end of a row, LaTeX would read these as its options.
        **{sign: f"{{{sign}}}" for sign in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "\N{MINUS SIGN}": "$-$",
        "\N{EN DASH}": r"\textendash{}",
        "±": r"$\pm$",
    }
)


def file_names(exhibit: Exhibit) -> list[str]:
    kinds = ("svg", "pdf") if isinstance(exhibit, Figure) else ("csv", "tex")
    return [f"{exhibit.name}.{kind}" for kind in kinds]


def write_table(table: Table, folder: Path, simulated: bool) -> None:
    plain, typeset = (folder / name for name in file_names(table))
    files.write_csv(plain, table.numbers(simulated))
    files.write_text(typeset, latex(table, simulated))


def _converted(figures: Iterable[Figure]) -> Iterator[tuple[Figure, str, Callable[[], bytes]]]:
    """Each figure's SVG and PDF. While Vega draws in the background, this process converts what it
    has finished. The sheet of curves needs no Vega, and joins its queue at once."""

    def needs_vega(figure: Figure) -> bool:
        return isinstance(figure.panels[0], Panel)

    for figure in sorted(figures, key=needs_vega):
        yield figure, (svg := figure.svg()), to_pdf(svg, here=needs_vega(figure))


def figures(findings: Findings) -> dict[str, Figure]:
    """The report's figures by name. A chart is rendered only when it is shown."""
    return {each.name: each for each in Page.draw(findings).exhibits() if isinstance(each, Figure)}


def write_report(findings: Findings, out: Path, is_own_folder: bool) -> Path:
    """Write the page and `figures/`, and give the page's path."""
    page, mark = Page.draw(findings), signature(findings)
    exhibits = list(page.exhibits())
    if not is_own_folder:
        names = [f"{FIGURES}/{name}" for exhibit in exhibits for name in file_names(exhibit)]
        _refuse_to_overwrite(out, [PAGE, *names], mark)
    if (outdated := findings.summary.get("outdated_files")) and _drawn_before(out, mark):
        for file in (out / FIGURES).glob("*"):
            if file.name in outdated:
                file.unlink()
    converted = list(_converted(each for each in exhibits if isinstance(each, Figure)))
    # The page goes first: it is what marks the figures beside it as this run's.
    files.write_text(out / PAGE, page.html())
    # File by file, so that whatever else a user keeps among the figures stays.
    for table in (each for each in exhibits if isinstance(each, Table)):
        write_table(table, out / FIGURES, findings.simulated)
    for figure, svg, pdf in converted:
        plain, typeset = (out / FIGURES / name for name in file_names(figure))
        files.write_text(plain, svg)
        files.write_bytes(typeset, pdf())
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


def escape(text: str) -> str:
    escaped = printable(text).translate(_ESCAPES)
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would become a dash


def latex(table: Table, simulated: bool) -> str:
    title = re.sub(r"^Table [^.]*(\. \d)?\. ", "", table.title)  # LaTeX does the numbering
    caption = f"{title}. {table.caption}{' The data is simulated.' * simulated}"
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for start in range(0, len(table.rows), ROWS):
        rows = table.rows[start : start + ROWS]
        lines += [
            r"\begin{table}[htbp]",
            r"\centering\small",
            rf"\caption{{{escape(f'{title}, continued.' if start else caption)}}}",
            *([] if start else [rf"\label{{tab:{table.name}}}"]),
            r"\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{''.join('r' if c.form else 'l' for c in table.shown)}}}",
            r"\toprule",
            _row(column.label for column in table.shown),
            r"\midrule",
            *(_row(f"{cell.text} {cell.spread}".strip() for cell in row) for row in rows),
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _row(cells: Iterable[str]) -> str:
    return " & ".join(map(escape, cells)) + r" \\"
