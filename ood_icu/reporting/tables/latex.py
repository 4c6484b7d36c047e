"""A table as LaTeX, in which users' text stays text."""

import re
from collections.abc import Iterable

from ood_icu.reporting.tables import Table
from ood_icu.reporting.words import printable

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
