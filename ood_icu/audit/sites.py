"""The stays of the sites that are large enough to show, and the summary that each one gives."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypedDict

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ood_icu.data.predictions.predictions import Predictions
from ood_icu.data.reading.follow_up import EARLY_ENDINGS
from ood_icu.errors import UserError
from ood_icu.privacy.policy import DisclosureControl, with_typical_events
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.stays import Array, Stays, are_probabilities, ratio
from ood_icu.store.facts import Design

#: The `reason`s of a site that has only scores.
NO_OUTCOMES, NOT_FOLLOWED = "no outcomes yet", "too few patients followed to the horizon"

#: What a table calls all the sites together. Its column `overall` marks those rows too.
ALL = "all"
MOST_SITES = 10_000
SITE_COUNTS = ["stays", "events", "expected_events"]


@dataclass(frozen=True, eq=False)
class Sites:
    """The stays of the sites that may be shown. No other stay reaches any figure."""

    #: A site may have no stay, if none of its rows could be judged.
    names: list[str]
    #: The sites of too few patients. The last group of `stays` holds them, if they pass as one.
    withheld: list[str]
    #: Grouped by the place of their site in `names`.
    stays: Stays
    #: Everything that was read about the stays. `stays.row` counts its rows.
    predictions: Predictions
    #: Whether the scores are risks.
    probabilities: bool
    policy: DisclosureControl
    #: Whether other sites are summarised elsewhere, so that no choice may depend on these stays.
    is_federated: bool = False
    #: Whether the scores are a model's predicted classes, 0 and 1, given in place of its risks.
    classes: bool = False
    #: The sites that have scores and no outcomes. They are among `names` too, with no stay.
    unlabelled: "Sites | None" = None
    #: Where stays are weighted, each site's totals from `_with_censored`.
    with_censored: pd.DataFrame | None = None

    @classmethod
    def of(
        cls,
        predictions: Predictions,
        points: bool,
        policy: DisclosureControl,
        is_federated: bool = False,
    ) -> Self:
        """The predictions by site, with the small sites withheld.

        `points` says that the scores only rank, even if they look like probabilities.
        """
        table = predictions.stays
        names, site, unjudged = _number_sites(predictions)
        stays = Stays.of(
            table["label"],
            table["score"],
            patient=pd.factorize(table["patient"], sort=True)[0] if "patient" in table else None,
            group=site,
            groups=len(names),
            weight=table.get("weight"),
            log_odds=table.get("log_odds"),
        )
        stays = stays.where(stays.case_weight > 0)  # a cell needs enough patients who count
        is_small = ~policy.allows(stays.patients)
        # A site with no usable row is sized by the patients that it had in the table.
        is_small[names.searchsorted(unjudged)] = ~policy.allows(predictions.patients_read(unjudged))
        every_score = stays.score
        unlabelled = None
        if predictions.unlabelled:
            unlabelled = cls.of(predictions.unlabelled, points, policy, is_federated)
            every_score = np.append(every_score, unlabelled.predictions.stays["score"])
            is_small[names.searchsorted(unlabelled.withheld)] = True
        probabilities = not points and are_probabilities(every_score)
        stays, group = _with_small_sites_last(stays, is_small, policy)
        with_censored = None
        if stays.is_weighted:
            with_censored = _with_censored(table, group[site], stays, policy)
        return cls(
            names=names[~is_small].tolist(),
            withheld=names[is_small].tolist(),
            stays=stays.normalise_weights(),
            predictions=predictions,
            probabilities=probabilities,
            policy=policy,
            is_federated=is_federated,
            classes=not (points or probabilities) and _are_classes(every_score),
            unlabelled=unlabelled and replace(unlabelled, probabilities=probabilities),
            with_censored=with_censored,
        )

    def column(self, values: pd.Series) -> pd.Series:
        """A column of `predictions`, in the order of `stays`."""
        return values.iloc[self.stays.row]

    @cached_property
    def looks(self) -> Array | None:
        """The monthly review at which each stay first counts, in months since 1970.

        None unless the key `monitor` asks for such reviews, which sequential tests call looks.
        """
        table = self.predictions.stays
        return self.column(table["look"]).to_numpy() if "look" in table else None

    @property
    def shows_brier(self) -> bool:
        """False under `monitor`, where two months' Brier scores could be subtracted.

        If one event came between them, the difference would reveal that patient's score.
        """
        return self.looks is None

    @cached_property
    def modelled(self) -> Stays:
        """The stays, with the scores that a slope is fitted to.

        Scores that are not risks give way to their ranks, which is fair to points of any shape.
        Only a table that holds every site can rank them alike.
        """
        if self.probabilities or self.is_federated:
            return self.stays
        ranks = pd.Series(self.stays.score).rank().to_numpy()
        return replace(self.stays, score=ndtri(ranks / (len(ranks) + 1)), log_odds=None)

    def modelled_where(self, kept: np.ndarray) -> Stays:
        """The `modelled` stays that a mask keeps. Their `row` is their place in `stays`."""
        return self.modelled.renumbered().where(kept)


def _number_sites(predictions: Predictions) -> tuple[Array, Array, pd.Index]:
    """The sites' names in order, each row's place among them, and the sites with no row judged."""
    ledger = predictions.ledger.rows
    # Beside its `rows`, the ledger has a column for each reason to leave a row out.
    unjudged = ledger.index[ledger.drop(columns="rows").sum(axis=1) == ledger["rows"]]
    codes, judged = pd.factorize(predictions.stays["site"])
    names = np.unique([*map(str, judged), *unjudged])
    if len(names) > MOST_SITES:
        raise UserError(
            f"The predictions name {len(names):,} sites, and the limit is {MOST_SITES:,}. "
            "Check that columns.site is the hospital and not an id."
        )
    return names, names.searchsorted([str(name) for name in judged])[codes], unjudged


def _with_small_sites_last(
    stays: Stays, is_small: Array, policy: DisclosureControl
) -> tuple[Stays, Array]:
    """The stays with the small sites as one last group, and each site's new group.

    The last group is left empty if the small sites together are still a small cell.
    """
    last = int((~is_small).sum())
    group = np.where(is_small, last, (~is_small).cumsum() - 1)
    at_small_site = is_small[stays.group]
    if policy.allows(len(pd.unique(stays.patient[at_small_site]))):
        return stays.regrouped(group[stays.group], last + 1), group
    stays = stays.where(~at_small_site)
    return replace(stays, group=group[stays.group], groups=last + 1), group


def _with_censored(
    table: pd.DataFrame, group: Array, stays: Stays, policy: DisclosureControl
) -> pd.DataFrame:
    """Each site's number of `rows` and of `EARLY_ENDINGS`, censored stays included.

    A censored stay has a `weight` of 0, but its score is known, and using it makes O/E surer. The
    `score_factor` is the mean score of all stays, by their `sampling` weights alone, over the mean
    score of the uncensored ones, by their full weights. The predicted events are multiplied by it.
    It is 1 where only a few patients were censored, since it would reveal their scores.
    """
    sampling = table.get("sampling", table["weight"]).to_numpy()
    patient = table.get("patient", table.index.to_series())
    censored = patient[(table["weight"] == 0) & (sampling > 0)]
    patients = censored.groupby(group[censored.index]).nunique().reindex(range(stays.groups))
    is_safe = policy.allows(patients)
    total_score = np.bincount(group, sampling * table["score"], stays.groups)
    mean_score = ratio(total_score, np.bincount(group, sampling, stays.groups))
    factor = ratio(mean_score, with_typical_events(stays).mean(stays.score))
    rows = np.bincount(group, minlength=stays.groups)
    endings = {
        name: np.bincount(group, table[name].astype(float), stays.groups)
        for name in table.columns.intersection(EARLY_ENDINGS)
    }
    return pd.DataFrame({"rows": rows, "score_factor": np.where(is_safe, factor, 1)} | endings)


def _are_classes(score: Array) -> bool:
    """Whether the scores are all 0 or 1, with some of each."""
    ones, zeros = (np.count_nonzero(score == value) for value in (1, 0))
    return bool(ones and zeros and ones + zeros == len(score))


@dataclass(frozen=True)
class SiteSummary:
    """All that the verdicts, the pooling and the page know about one site. It holds no stay's row.

    A site of too few patients has no more than its names. An undefined number may be absent.
    """

    name: str
    #: A row of `Evidence`, which the verdicts rest on.
    evidence: dict[str, float] = field(default_factory=dict)
    #: AUPRC, the Brier score, the intervals of AUROC and O/E, and any that a question adds.
    figures: dict[str, float] = field(default_factory=dict)
    #: The calibration curve.
    bins: list[dict[str, float]] = field(default_factory=list)
    #: What the questions need, by the names in their `entries`.
    entries: dict[str, Any] = field(default_factory=dict)
    #: What the site is nested in, by the key `within`.
    region: str | None = None

    @property
    def withheld(self) -> bool:
        return not (self.evidence or self.entries)

    @property
    def is_unlabelled(self) -> bool:
        return not self.evidence and "scores" in self.entries

    def count(self, name: str) -> float:
        """The site's `rows`, or one of its `SITE_COUNTS`, as a reader means them.

        `evidence` counts repeated scores by row and weighted stays by weight, so `figures` wins.
        """
        return self.figures.get(name, self.evidence["stays" if name == "rows" else name])

    @property
    def is_weighted(self) -> bool:
        """Whether its stays had weights. Only then do its `figures` hold a count of `rows`."""
        return "rows" in self.figures


class SummarySettings(TypedDict, total=False):
    """What summaries were made with. Each question adds the settings that it has `agreed`."""

    outcome: str | None
    probabilities: bool
    min_stays: int
    intervals: dict[str, Any]
    horizon: float
    #: Whether the scores are predicted classes, and not risks.
    classes: bool
    simulated: bool
    rivals: list[str]
    alarms: dict[str, Any]
    monitor: int


@dataclass(frozen=True)
class SiteSummaries:
    """Every site's summary, whether made here or sent in. Nothing else is combined."""

    sites: list[SiteSummary]
    #: Whatever was withheld and passed as one more site. Each file may have one.
    together: list[SiteSummary]
    settings: SummarySettings

    @cached_property
    def design(self) -> Design:
        """What the rows were. A summary's file tells that only by what it holds."""
        if "alarms" in self.settings:
            return Design.hourly
        return Design.weighted if any(site.is_weighted for site in self.counted) else Design.plain

    @property
    def probabilities(self) -> bool:
        return self.settings["probabilities"]

    @cached_property
    def shown(self) -> list[SiteSummary]:
        """The sites that have figures."""
        return [site for site in self.sites if site.evidence]

    @property
    def counted(self) -> list[SiteSummary]:
        """The summaries whose stays are in the totals."""
        return [site for site in self.sites + self.together if site.evidence]

    @property
    def stays(self) -> int:
        """The total in the unit of subgroups and periods: weighted stays, or hourly rows."""
        return round(sum(site.evidence["stays"] for site in self.counted))

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence.from_rows(site.evidence for site in self.shown)

    @cached_property
    def counts(self) -> pd.DataFrame:
        """The `SITE_COUNTS` of the sites that are `shown`."""
        rows = [[site.count(name) for name in SITE_COUNTS] for site in self.shown]
        return pd.DataFrame(rows, columns=SITE_COUNTS, dtype=float)

    def of_sites(self, keep: Callable[[str], bool]) -> Self:
        return replace(self, sites=[site for site in self.sites if keep(site.name)])


def whole_numbers(table: pd.DataFrame, kind: Any = "Int64") -> pd.DataFrame:
    """The table with its `stays` and `events`, which may be weighted, rounded to integers."""
    return table.assign(**table[["stays", "events"]].astype(float).round().astype(kind))
