"""The blocks that the page is made of. Each fact has a labelled place in one of them.

Nothing joins facts into sentences, so no new mixture of findings can say something untrue.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from ood_icu.drawing.words import printable

#: The most rows of a small table. The rest are in the question's own section.
MOST_ROWS = 5


class SmallTable(NamedTuple):
    """Text in a few rows. A quantity's unit is in its column's heading."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        lines = (zip(self.headings, row, strict=True) for row in self.rows[:MOST_ROWS])
        described = (", ".join(f"{name}: {cell}" for name, cell in line if cell) for line in lines)
        return printable(" ".join(f"[{line}]" for line in described))


class Answer(NamedTuple):
    """A question on the first screen, with its one headline and the figures behind that."""

    question: str
    headline: str
    table: SmallTable | None = None

    def __str__(self) -> str:
        """The answer as run.json and W&B hold it."""
        return f"{self.headline} {self.table or ''}".strip()


class Place(Enum):
    """Where on a card a row stands."""

    #: In view, marked as a problem, and also in the table of the sites that need action.
    problem = auto()
    shown = auto()
    #: In view where the site may use the model, and otherwise among the details.
    if_in_use = auto()
    details = auto()


class CardRow(NamedTuple):
    """One fact about one site. It takes the place of any earlier row with the same label."""

    label: str
    value: str | SmallTable
    place: Place = Place.shown
    #: Whose stays it rests on, where that could be other sites'.
    basis: str = ""


#: The label of the row that sets a site's events beside those that were predicted.
LEVEL = "Level of risk"
#: The values of `CardRow.basis`.
OWN, BORROWED, OTHERS = "own stays", "mostly other sites", "other sites"
