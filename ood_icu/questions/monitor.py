"""Each site's looks, month by month, and which of them signal."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from ood_icu.audit.analysis import Count, Month, Stored
from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.audit.sites import Sites, SiteSummaries, SiteSummary
from ood_icu.config import AuditOptions
from ood_icu.config.questions import MonitorOptions
from ood_icu.data.predictions.predictions import Predictions
from ood_icu.drawing.blocks import Answer, CardRow
from ood_icu.drawing.exhibits import Exhibit
from ood_icu.drawing.words import NextStep
from ood_icu.errors import UserError
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.privacy.suppression import Cuts, Grouping
from ood_icu.questions import monitor_page
from ood_icu.questions.findings import Findings
from ood_icu.questions.monitor_cusum import Watch, month_of_look
from ood_icu.questions.question import Question
from ood_icu.stats.stays import Array, Stays
from ood_icu.store.contents import Section

COUNTS = ("stays", "events", "expected_events")
STATES = ("steady", "overrun")
COLUMNS = {
    **dict.fromkeys(("environment", "period", "signal", "since"), "str"),
    **{"stays": "Int64", "events": "Int64", "expected_events": "float"},
    **dict.fromkeys(STATES, "bool"),
}


class Look(Stored):
    """One look at one site. Summaries of format 2 withheld the counts of some."""

    period: Month
    signal: Literal["more_events", "fewer_events"] | None = None
    since: Month | None = None
    stays: Count | None = None
    events: Count | None = None
    expected_events: Annotated[float, Field(ge=0)] | None = None

    def model_post_init(self, _: Any) -> None:
        counts = [count for name in COUNTS if (count := getattr(self, name)) is not None]
        if counts and (len(counts) < len(COUNTS) or max(counts) > counts[0]):
            raise ValueError(f"the counts of {self.period} are impossible")
        if bool(self.signal) != bool(self.since) or (self.since or "") > self.period:
            raise ValueError(f"the signal of {self.period} is impossible")


class Watched(Stored):
    looks: Annotated[list[Look], Field(min_length=1)]
    #: `steady` if it signals for being steadily off, and `overrun` if it has stays past its watch.
    states: list[Literal["steady", "overrun"]] = Field(default_factory=list)


class Monitor(Question):
    name = "monitor"
    next_step = NextStep(
        "Find out what changed. Then audit the months since then on their own.",
        "Still audit the months since then on their own, and follow that audit.",
    )
    section = "time", "Over time"
    entries: ClassVar = {"monitor": Watched}
    logged = ("monitor",)
    chart_caption = (
        "The line is level while the risks are right. A dot is a signal, and shading starts where "
        "a change probably did."
    )
    options: MonitorOptions

    def select(self, predictions: Predictions, policy: DisclosureControl) -> Predictions:
        """Each site's stays up to its last look, with the month of their `look`.

        So two runs differ by whole looks, and never by a few patients.
        """
        if not self.options.monitor or "time" not in predictions.stays or predictions.is_repeated:
            return predictions

        def looks(table: pd.DataFrame) -> Array:
            site = pd.factorize(table["site"])[0]
            stays = Stays.of(table["label"], table["score"], table.get("patient"), site)
            found = np.empty(len(table))
            found[stays.row] = month_of_look(stays, table["time"].to_numpy()[stays.row], policy)
            return found

        look = looks(predictions.stays)
        predictions = replace(predictions, stays=predictions.stays.assign(look=look))
        kept = np.isfinite(look)
        if len(kept) and not kept.any():
            raise UserError(
                f"monitor can check nothing yet: each site has {policy.too_few} in months that "
                "have ended. Run it again once one has more, or leave monitor out."
            )
        ledger = predictions.ledger.leaving_out(predictions.stays[~kept], "after_last_look")
        waiting = predictions.unlabelled
        unlabelled = waiting and waiting.take(np.isfinite(looks(waiting.stays)))
        return replace(predictions.take(kept), ledger=ledger, unlabelled=unlabelled)

    def agreed(self, sites: Sites) -> dict[str, Any]:
        return vars(self.options) if self.options.monitor else {}

    def cells(self, sites: Sites) -> dict[str, Grouping | Cuts]:
        """The looks are no further cells, since every other cell is checked look by look."""
        if self.options.monitor:
            _refuse_unfit(sites)
        elif self.options != MonitorOptions():
            raise UserError("monitor_sites needs the months to watch for, as in monitor=36.")
        return {}

    def measure(self, sites: Sites, passed: Mapping[str, Any]) -> list[dict[str, Any]]:
        if sites.looks is None:
            return []
        watch = Watch.of(sites.stays, sites.looks, self.options.monitor or 0)
        self._refuse_more_sites(watch.is_look[:-1].any(axis=1).sum())
        sums = (watch.total(values) for values in (None, watch.stays.label, watch.stays.score))
        counts = np.dstack([*sums]).tolist()
        names = (watch.start[:, None] + range(watch.months)).astype("M8[M]").astype(str).tolist()
        looks: list[dict[int, dict[str, Any]]] = [{} for _ in names]
        for site, month in np.argwhere(watch.is_look).tolist():
            numbers = zip(COUNTS, counts[site][month], strict=True)
            looks[site][month] = {"period": names[site][month], **dict(numbers)}
        signalled = np.zeros(len(names), bool)
        for site, month, since, kind in watch.signals(self.options.monitor_sites):
            looks[site][month] |= {"signal": kind, "since": names[site][since]}
            signalled[site] = True
        states = np.column_stack([signalled & watch.is_steadily_off(), watch.overrun])
        return [
            {"monitor": {"looks": [*own.values()], "states": [*compress(STATES, has)]}}
            if own
            else {}
            for own, has in zip(looks[:-1], states, strict=False)
        ]

    def _refuse_more_sites(self, count: int) -> None:
        if count > (planned := self.options.monitor_sites):
            raise UserError(
                f"monitor has {count:,} sites to watch, and its false alarms are shared among "
                f"{planned:,}. Set monitor_sites to the most that will ever join, {count:,} or "
                "more, and keep it the same in every run and every summary."
            )

    def check(self, site: SiteSummary) -> None:
        looks = site.entries.get("monitor", {}).get("looks", ())
        periods = [look["period"] for look in looks]
        stays, events = (
            site.evidence[key] - sum(look.get(key, 0) for look in looks) for key in COUNTS[:2]
        )
        in_order = periods == sorted(set(periods)) and len(periods) <= (self.options.monitor or 0)
        if not (in_order and 0 <= events <= stays):
            raise ValueError(f"the monitored months of {site.name} are impossible")

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        if not self.options.monitor:
            return Section({}, {})
        watched = {s.name: s.entries["monitor"] for s in summaries.shown if "monitor" in s.entries}
        self._refuse_more_sites(len(watched))
        rows = [
            {"environment": name, **look} | {state: state in own["states"] for state in STATES}
            for name, own in watched.items()
            for look in own["looks"]
        ]
        table = pd.DataFrame(rows, columns=[*COLUMNS]).astype(COLUMNS)
        return Section({"monitored_months": self.options.monitor}, {"monitor": table})

    def flagged(
        self, answer: Section, summaries: SiteSummaries, posteriors: SitePosteriors
    ) -> Iterable[str | None]:
        """A site that is steadily off needs its correction, which the verdicts see to."""
        if (table := answer.tables.get("monitor")) is None:
            return ()
        return table["environment"][table["signal"].notna() & ~table["steady"]]

    def answer(self, findings: Findings) -> Answer | None:
        return monitor_page.monitor_answer(findings)

    def notes(self, findings: Findings) -> Iterable[str]:
        return monitor_page.ended_watches(findings)

    def card_rows(self, findings: Findings) -> Iterable[tuple[str, CardRow]]:
        return monitor_page.monitor_rows(findings)

    def card_charts(self, findings: Findings, sites: Collection[str]) -> Mapping[str, str]:
        return monitor_page.charts(findings, sites)

    def exhibits(self, findings: Findings) -> Iterable[Exhibit | None]:
        return monitor_page.changes_figure(findings), monitor_page.signal_table(findings)


def _refuse_unfit(sites: Sites) -> None:
    if "stay" in sites.predictions.stays:
        raise UserError(
            "monitor needs one score for each stay, and columns.stay says that they are repeated. "
            "Leave monitor out, or give each stay's first score alone."
        )
    if "time" not in sites.predictions.stays:
        raise UserError("monitor needs dates. Name their column with columns.time.")
    if not sites.probabilities:
        raise UserError(
            "monitor compares events with predicted risks, and these scores are not risks. "
            "Give probabilities from 0 to 1, or leave monitor out."
        )
    if sites.stays.weight is not None:
        raise UserError("monitor cannot allow for weighted or censored stays. Leave it out.")
