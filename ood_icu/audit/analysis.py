"""A further analysis that an audit runs beside its verdicts, such as of drift or of subgroups.

`questions.question.Question` adds to an analysis the way that its results are shown.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.audit.sites import Sites, SiteSummaries, SiteSummary
from ood_icu.config import AuditOptions
from ood_icu.data.predictions.predictions import Predictions
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.privacy.suppression import Cuts, Grouping
from ood_icu.store.contents import Section

Count = Annotated[int, Field(ge=0)]
#: Such as a count of stays that may be weighted.
Amount = Annotated[float, Field(ge=0)]
Month = Annotated[str, Field(pattern=r"^\d{4}-(0[1-9]|1[0-2])$")]
Share = Annotated[float, Field(ge=0, le=1)]


class Stored(BaseModel):
    """A part of summary.json. Its fields' names are the file's format, so they never change."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


def count_tolerance(site: SiteSummary) -> float:
    """How far a sum of a site's counts may be off in summary.json.

    Weighted counts are stored to ten digits, and a sum can have a hundred terms.
    """
    return 1e-8 * site.evidence["stays"] if site.is_weighted else 0


class Analysis:
    """What is measured at each site, and then combined over all sites.

    `options` holds the settings that the user gave for this analysis, as a `Keys` object.

    Each method has a default, so a subclass writes only those that it needs.
    """

    #: The name of its answer in run.json, and in the column `concerns`.
    name: ClassVar[str] = ""
    #: The type of each entry that it adds to a site's summary.
    entries: ClassVar[Mapping[str, Any]] = {}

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
        return vars(self.options) if self.options else {}

    def cells(self, sites: Sites) -> dict[str, Grouping | Cuts]:
        """The sets of stays that it would like to give figures for, each under a name of its own.

        A `Grouping` gives each stay of `sites.stays` a group, and `Cuts` divide them by score.
        Disclosure control checks them, and hands `measure` only those that may be shown.
        """
        return {}

    def measure(self, sites: Sites, admitted: Mapping[str, Any]) -> list[dict[str, Any]]:
        """What it adds to each site's summary: a dict for each site of `sites.names`, in order.

        A dict's keys are those of `entries`. The key "figures" may hold further single numbers,
        which join the site's `figures`. One more dict may follow, for all withheld sites together.

        `admitted` has what disclosure control let through of each of the `cells`: for a
        `Grouping` its `ShownGroups`, and for `Cuts` each site's thresholds.
        """
        return []

    def check(self, site: SiteSummary) -> None:
        """Raise ValueError if the entries of a summary that was sent in contradict the rest."""

    # Over all sites

    def columns(self, summaries: SiteSummaries) -> Mapping[str, Any]:
        """Further columns of the ranking, with a value for each of `summaries.shown`."""
        return {}

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        """The result over all sites: facts for the `ranking` entry of run.json, and tables."""
        return Section(facts={}, tables={})

    def flagged(
        self, answer: Section, summaries: SiteSummaries, posteriors: SitePosteriors
    ) -> Iterable[str | None]:
        """The names of the sites at which `answer`, the result of `combine`, shows a problem.

        Those sites are told to investigate before they use the model. A name of None stands for a
        problem over all sites. `posteriors` has each site's correction, should that matter.
        """
        return ()

    def threshold_at(self, site: SiteSummary, summaries: SiteSummaries) -> float | None:
        """The score from which this site should alert, if the question settles that."""
        return None
