"""The base class of the questions, whose every method has a default, and what they all use."""

from collections.abc import Collection, Iterable, Mapping
from pkgutil import resolve_name
from typing import Any, ClassVar

import pandas as pd

from ood_icu.audit.analysis import Analysis
from ood_icu.drawing.blocks import Answer, CardRow
from ood_icu.drawing.exhibits import Exhibit
from ood_icu.drawing.words import NextStep
from ood_icu.questions import QUESTIONS
from ood_icu.questions.findings import Findings
from ood_icu.stats.stays import Array


class Question(Analysis):
    """An analysis, and how the page, the terminal and W&B show its results."""

    #: What a site that it flags should do.
    next_step: ClassVar[NextStep] = NextStep("Look into it.", "Audit it again with more stays.")
    #: The anchor and the heading of its section of the page.
    section: ClassVar[tuple[str, str]] = ("", "")
    #: Its tables that go to W&B.
    logged: ClassVar[tuple[str, ...]] = ()
    #: The caption of its chart on a card, if it draws one.
    chart_caption: ClassVar[str] = ""

    def answer(self, findings: Findings) -> Answer | None:
        """The answer for the first screen, the terminal and W&B."""
        return None

    def notes(self, findings: Findings) -> Iterable[str]:
        """What a reader of the ranking needs to know."""
        return ()

    def card_rows(self, findings: Findings) -> Iterable[tuple[str, CardRow]]:
        """Sites, each with a row for its card. A site that is `flagged` needs a problem row."""
        return ()

    def card_charts(self, findings: Findings, sites: Collection[str]) -> Mapping[str, str]:
        """A small SVG for the card of any of these sites."""
        return {}

    def exhibits(self, findings: Findings) -> Iterable[Exhibit | None]:
        """The figures and tables of the question's section."""
        return ()


def ask(keys: Mapping[str, Any] | None = None) -> list[Question]:
    """Every question, each with the options that it takes from `keys`."""
    return [resolve_name(path)(kind.among(keys or {})) for path, kind in QUESTIONS.items()]


def rows_or_empty(table: pd.DataFrame, is_shown: Array) -> list[dict[Any, Any]]:
    """The table's rows, with an empty one in the place of each that is withheld."""
    rows = zip(table.to_dict("records"), is_shown, strict=True)
    return [row if shown else {} for row, shown in rows]
