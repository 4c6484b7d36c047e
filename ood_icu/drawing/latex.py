"""A table as LaTeX, in parts that each fit a page with text of 8 pt."""

import math
import re
from collections.abc import Iterator, Sequence
from textwrap import wrap

from ood_icu.drawing.exhibits import Table
from ood_icu.drawing.words import printable

#: In points: a page's text, a digit at 8 pt, and the space between two columns.
PAGE_WIDTH, LETTER, GUTTER = 450, 4.25, 8
#: In letters: longer text wraps, and so does a longer heading.
LONGEST_TEXT, LONGEST_HEADING = 30, 8
#: A float cannot run over a page, so a table of more lines goes on in another.
MOST_LINES = 52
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
        "°": r"$^\circ$",
    }
)


def escape(text: str) -> str:
    escaped = printable(text).translate(_ESCAPES)
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would become a dash


def latex(table: Table, simulated: bool) -> str:
    """The table as one float, or as several if it is too wide or too long for a page."""
    title = re.sub(r"^Table [^.]*(\. \d)?\. ", "", table.title)  # LaTeX does the numbering
    caption = f"{title}. {table.caption}{' The data is simulated.' if simulated else ''}"
    rows = [[f"{cell.text} {cell.spread}".strip() for cell in row] for row in table.rows]
    longest = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    heading = [rf"\caption{{{escape(caption)}}}", rf"\label{{tab:{table.name}}}"]
    for columns in _column_groups(table, longest):
        for part in _row_groups([[row[i] for i in columns] for row in rows]):
            lines += [r"\begin{table}[htbp]", r"\centering", *heading]
            lines += [*_tabular(table, columns, longest, part), r"\end{table}"]
            heading = [rf"\caption{{{escape(f'{title}, continued.')}}}"]
    return "\n".join(lines) + "\n"


def _heading(label: str, longest: int) -> list[str]:
    """The lines of a heading, over a column whose longest text has that many letters."""
    return wrap(label, max(min(longest, LONGEST_TEXT), LONGEST_HEADING), break_long_words=False)


def _column_groups(table: Table, longest: Sequence[int]) -> Iterator[list[int]]:
    """The places of the columns that fit side by side. Those that name a row are in each group."""
    widths = [
        GUTTER
        + LETTER * max(min(letters, LONGEST_TEXT), *map(len, _heading(column.label, letters)))
        for column, letters in zip(table.shown, longest, strict=True)
    ]
    pinned = list(range(min(table.pinned, len(widths))))
    group = pinned.copy()
    for place in range(len(pinned), len(widths)):
        if group != pinned and sum(widths[i] for i in [*group, place]) > PAGE_WIDTH:
            yield group
            group = pinned.copy()
        group.append(place)
    yield group


def _row_groups(rows: Sequence[list[str]]) -> Iterator[list[list[str]]]:
    """The rows, in runs that each fit a page."""
    group: list[list[str]] = []
    lines = 0
    for row in rows:
        height = math.ceil(max(1, *map(len, row)) / LONGEST_TEXT)
        if group and lines + height > MOST_LINES:
            yield group
            group, lines = [], 0
        group.append(row)
        lines += height
    yield group


def _tabular(
    table: Table, columns: Sequence[int], longest: Sequence[int], rows: Sequence[list[str]]
) -> list[str]:
    alignments, headings = [], []
    for place in columns:
        side = "r" if table.shown[place].form else "l"
        wraps = longest[place] > LONGEST_TEXT
        alignments.append(f"p{{{LONGEST_TEXT * LETTER:.0f}pt}}" if wraps else side)
        lines = map(escape, _heading(table.shown[place].label, longest[place]))
        headings.append(rf"\shortstack[{side}]{{" + r"\\".join(lines) + "}")
    return [
        r"\smallskip\fontsize{8}{10}\selectfont\setlength{\tabcolsep}{4pt}",
        # It shrinks only where the text is narrower than 16 cm.
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join(alignments)}}}",
        r"\toprule",
        " & ".join(headings) + r" \\",
        r"\midrule",
        *(" & ".join(map(escape, row)) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}}",
    ]
