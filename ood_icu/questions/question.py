"""What every question provides. Each method has a default, so a question writes only its own."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.audit.sites import Sites, SiteSummaries, SiteSummary
from ood_icu.config import AuditOptions
from ood_icu.data.predictions import Predictions
from ood_icu.keys import Keys
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.privacy.suppression import Cuts, Grouping
from ood_icu.questions import QUESTIONS
from ood_icu.reporting.blocks import Answer, CardRow
from ood_icu.reporting.exhibits import Exhibit
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import NextStep
from ood_icu.results.folder import Section

Count = Annotated[int, Field(ge=0)]
#: Such as a count of stays that may be weighted.
Amount = Annotated[float, Field(ge=0)]
Month = Annotated[str, Field(pattern=r"^\d{4}-(0[1-9]|1[0-2])$")]
Share = Annotated[float, Field(ge=0, le=1)]


class Stored(BaseModel):
    """A part of summary.json. Its fields' names are the file's format, so they never change."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


def rounding(site: SiteSummary) -> float:
    """How far a sum of its counts may be off in a file, which keeps ten digits of weighted ones."""
    return 1e-8 * site.evidence["stays"] * site.is_weighted


class Question:
    """One thing that an audit asks, from each site's stays to the page. `options` are its keys."""

    #: Of its answer in run.json, and in the column `concerns`.
    name: ClassVar[str] = ""
    #: What a site that it flags should do.
    next_step: ClassVar[NextStep] = NextStep("Look into it.", "Audit it again with more stays.")
    #: The anchor and the heading of its section of the page.
    section: ClassVar[tuple[str, str]] = ("", "")
    #: The type of each entry that it adds to a site's summary.
    entries: ClassVar[Mapping[str, Any]] = {}
    #: Its tables that go to W&B.
    logged: ClassVar[tuple[str, ...]] = ()
    #: The caption of its chart on a card, if it draws one.
    chart_caption: ClassVar[str] = ""

    def __init__(self, options: Any = None) -> None:
        self.options = options

    # At each site

    @property
    def reads(self) -> Sequence[str]:
        """Further columns of the predictions, which it then finds in their `groups`."""
        return ()

    def select(self, predictions: Predictions, policy: DisclosureControl) -> Predictions:
        """The predictions, less any rows that it must hold back from every figure."""
        return predictions

    def agreed(self, sites: Sites) -> dict[str, Any]:
        """The settings that every hospital's summary must share."""
        return vars(self.options or Keys())

    def cells(self, sites: Sites) -> dict[str, Grouping | Cuts]:
        """The sets of stays that its figures would reveal, in the order of `sites.stays`."""
        return {}

    def measure(self, sites: Sites, passed: Mapping[str, Any]) -> list[dict[str, Any]]:
        """For each group of `sites.stays`, its `entries`, and perhaps further `figures`.

        `passed` has the names of `cells`: for a `Grouping` its `ShownGroups`, and for `Cuts` each
        site's thresholds. The last group is of all that is withheld, and may be left out.
        """
        return []

    def check(self, site: SiteSummary) -> None:
        """Raise ValueError if the entries of a summary that was sent in contradict the rest."""

    # Over all sites

    def columns(self, summaries: SiteSummaries) -> Mapping[str, Any]:
        """Further columns of the ranking, with a value for each of `summaries.shown`."""
        return {}

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        """Its tables, with any flags, and facts for the `ranking` entry of run.json."""
        return Section({}, {})

    def flagged(
        self, answer: Section, summaries: SiteSummaries, posteriors: SitePosteriors
    ) -> Iterable[str | None]:
        """The sites that must `investigate`, by its `answer`. None is a flag over all sites."""
        return ()

    def threshold_at(self, site: SiteSummary, summaries: SiteSummaries) -> float | None:
        """The score from which this site should alert, if the question settles that."""
        return None

    # In words and pictures

    def answer(self, findings: Findings) -> Answer | None:
        """For the first screen, the terminal and W&B."""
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
        """Its section's figures and tables."""
        return ()


def ask(keys: Mapping[str, Any] | None = None) -> list[Question]:
    """Every question, each with those of `keys` that are its own."""
    return [resolve_name(path)(kind.among(keys or {})) for path, kind in QUESTIONS.items()]
