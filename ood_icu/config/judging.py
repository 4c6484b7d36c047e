"""How sites are summarised, judged and ranked."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from ood_icu.config.keys import Keys, key
from ood_icu.errors import UserError

if TYPE_CHECKING:
    from ood_icu.privacy.policy import DisclosureControl


class Measure(StrEnum):
    """Algorithm 1's performance measure P."""

    auroc = "auroc"
    auprc = "auprc"
    brier = "brier"

    @property
    def sign(self) -> int:
        """1 where higher is better, -1 where lower is."""
        return -1 if self is Measure.brier else 1


class Selection(StrEnum):
    """Which of a held-out environment's stays rank it."""

    independent = "independent"  # its train and validation stays, which no scenario is tested on
    paper = "paper"  # its test stays


class IntervalMethod(StrEnum):
    small_sample = "small_sample"  # closed forms that keep their coverage with a few events
    percentile = "percentile"  # the paper's bootstrap


class Privacy(Keys, group="privacy"):
    min_stays: int = key(10, "A site or group of fewer patients shows no count and no figure", ge=1)

    @property
    def policy(self) -> "DisclosureControl":
        from ood_icu.privacy.policy import DisclosureControl  # --help must not wait for pandas

        return DisclosureControl(self.min_stays)


class Intervals(Keys, group="intervals"):
    method: IntervalMethod = key("small_sample", "How 95% intervals are made")
    # Below 50, a 2.5% tail holds a draw or none.
    draws: int = key(500, "The resamples of the percentile bootstrap", ge=50, le=100_000)

    @property
    def bootstrap_draws(self) -> int | None:
        """How many resamples to take, or None for the closed forms."""
        return self.draws if self.method == IntervalMethod.percentile else None


class Tolerance(Keys, group="tolerance"):
    auroc: float = key(0.05, "A smaller drop from the typical AUROC is never flagged", ge=0, lt=0.5)
    odds: float = key(1.25, "A smaller factor on the odds or slope is never flagged", ge=1, le=100)
    min_auroc: float = key(0.6, "A model with a lower AUROC is not fit for use", ge=0.5, lt=1)
    max_auroc: float = key(0.98, "A higher AUROC is taken for a sign of a leak", gt=0.5, le=1)

    def check(self) -> None:
        if self.min_auroc >= self.max_auroc:
            raise UserError("tolerance.min_auroc must be under tolerance.max_auroc. Change one.")


class RankingRule(Keys, group="ranking"):
    measure: Measure = key("auroc", "Algorithm 1's P")
    threshold: float = key(0.2, "Its T: the share of sites that are candidates", gt=0, lt=1)

    def candidates(self, environments: int) -> int:
        """How many of that many ranked environments are candidates."""
        return min(environments, max(1, round(self.threshold * environments)))


class OutcomeOptions(Keys):
    outcome: str | None = key(None, "The outcome in words, for the page; null takes the task's")


class PrivacyOptions(Keys):
    privacy: Privacy = key()


class ToleranceOptions(Keys):
    tolerance: Tolerance = key()


class SummaryOptions(OutcomeOptions, PrivacyOptions):
    """What shapes a site's own figures."""

    intervals: Intervals = key()
    within: str | None = key(None, "A column or site attribute that nests sites in regions")


class AuditOptions(ToleranceOptions, SummaryOptions):
    """Settings for an audit: how sites are summarised, judged and ranked."""

    selection: Selection = key("independent", "Which of a held-out site's stays rank it")
    ranking: RankingRule = key()


class ReferenceOptions(Keys):
    reference: list[str] = key([], "Sites to compare the others with, which are not judged")


class SummariesOptions(Keys):
    summaries: Path | None = key(None, "In place of predictions, a folder of what summarise wrote")
