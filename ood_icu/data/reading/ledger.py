"""The account of a table's rows and events: each is judged, or left out for one reason."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.errors import UserError, listing

#: A row is left out for the first of these that applies.
REASONS = ("trained_on", "no_score", "no_label", "too_late", "after_last_look")
#: So few rows show nothing, whatever their share.
HANDFUL = 10
#: An outcome that no stay has is no chance if this many were due. Scores that are not risks do not
#: say how many are, and are taken to predict each outcome for this share of stays.
DUE, ASSUMED_SHARE = 10, 0.1
#: Rows go by outcome if one outcome loses this share, and the other under a tenth as much.
LOST_SHARE, LOPSIDED = 0.2, 10
CONFIRM = "If that is as it should be, set max_dropped=1."
#: Places along the last axis of the counts. The rows without the event are at 0.
_EVENT, _UNKNOWN = 1, 2


@dataclass(frozen=True, eq=False)
class Ledger:
    sites: pd.Index = field(default_factory=lambda: pd.Index([], dtype="str"))
    #: Counts of rows by site, by reason and by outcome. The last site stands for none, and the last
    #: reason for the rows that are judged.
    counts: NDArray = field(default_factory=lambda: np.zeros((1, len(REASONS) + 1, 3), int))

    @classmethod
    def of(cls, site: pd.Series, outcome: NDArray, faults: Mapping[str, NDArray | bool]) -> Self:
        """`outcome` is 1, 0 or NaN as the table gives it. `faults` has each reason's mask."""
        code, names = pd.factorize(site, sort=True)
        reason = np.full(len(code), len(REASONS))
        for name in reversed(REASONS):
            reason[faults.get(name, False)] = REASONS.index(name)
        shape = len(names) + 1, len(REASONS) + 1, 3
        kind = np.where(np.isnan(outcome), _UNKNOWN, outcome).astype(np.int8)
        cell = np.ravel_multi_index((code, reason, kind), shape, mode="wrap")
        return cls(pd.Index(names), np.bincount(cell, minlength=np.prod(shape)).reshape(shape))

    @property
    def rows(self) -> pd.DataFrame:
        """For each site: all its `rows`, and how many were left out for each reason."""
        counts = self.counts[:-1].sum(axis=2)
        table = pd.DataFrame(counts[:, :-1], self.sites, list(REASONS))
        table.insert(0, "rows", counts.sum(axis=1))
        return table

    @property
    def no_site(self) -> int:
        return int(self.counts[-1].sum())

    def leaving_out(self, stays: pd.DataFrame, reason: str) -> Self:
        """A copy in which these judged rows, with their `site` and `label`, are left out."""
        counts, site = self.counts.copy(), self.sites.get_indexer(stays["site"].astype("str"))
        for place, change in (-1, -1), (REASONS.index(reason), 1):
            np.add.at(counts, (site, place, stays["label"].to_numpy(int)), change)
        return replace(self, counts=counts)

    def refuse_loss_by_outcome(self, origin: object, limit: float) -> None:
        """Stop if what is left out is almost wholly of one outcome, over all sites or at one."""
        kept = self.counts[:-1, -1, :_UNKNOWN]
        unusable = [REASONS.index("no_score"), REASONS.index("no_label")]
        lost = self.counts[:-1, unusable, :_UNKNOWN].sum(axis=1)
        kept = np.vstack([kept.sum(axis=0), kept])
        lost = np.vstack([lost.sum(axis=0) + self.counts[-1, 1:, :_UNKNOWN].sum(axis=0), lost])
        rows = kept + lost
        share = lost / rows.clip(1)
        is_lopsided = (lost > HANDFUL) & (
            share >= np.maximum(LOST_SHARE, LOPSIDED * share[:, ::-1])
        )
        is_lopsided &= share * rows[:, ::-1] >= DUE  # so many of the other outcome were due to go
        for place, outcome in np.argwhere(is_lopsided & (limit < 1))[:1]:
            where = f" at {self.sites[place - 1]}" if place else ""
            kind = "with" if outcome == _EVENT else "without"
            raise UserError(
                f"{origin}: {lost[place, outcome]:,} of the {rows[place, outcome]:,} rows {kind} "
                f"the event{where} lack a site, a score or a time, against "
                f"{lost[place, 1 - outcome]:,} of the other {rows[place, 1 - outcome]:,}. Leaving "
                f"them out would change the share of events, so fill them in. {CONFIRM}"
            )

    def refuse_one_outcome(
        self, origin: object, site: NDArray, label: NDArray, risk: NDArray | None, limit: float
    ) -> None:
        """Stop if all the judged rows have one outcome, or all of a site's beside many blanks.

        The arrays are of the judged rows: the place among `sites`, the label by any horizon, and
        the score if it is a risk.
        """

        def by_site(share_with_event: NDArray) -> NDArray:
            events = np.bincount(site, share_with_event, len(self.sites))
            return np.column_stack([self.counts[:-1, -1].sum(axis=1) - events, events])

        kept = by_site(label).astype(int)
        due = ASSUMED_SHARE * kept.sum(axis=1, keepdims=True) if risk is None else by_site(risk)
        absent = (kept.sum(axis=0) == 0) & (due.sum(axis=0) >= DUE)
        if absent.any():
            raise UserError(
                f"{origin}: {'none' if absent[_EVENT] else 'every one'} of the {kept.sum():,} rows "
                "that can be judged has the event. Check the column of outcomes, event, non_event "
                "and any horizon. If there are no outcomes yet, set columns.label=null."
            )
        blanks = self.counts[:-1, REASONS.index("no_label")].sum(axis=1)
        stand_for_it = (kept == 0) & (due >= DUE) & (blanks > HANDFUL)[:, None]
        for site, outcome in np.argwhere(stand_for_it & (limit < 1))[:1]:
            raise UserError(
                f"{origin}: at {self.sites[site]}, {blanks[site]:,} outcomes are blank and none is "
                f"{'an event' if outcome == _EVENT else 'a non-event'}, as if a blank meant that. "
                f"Fill them in. {CONFIRM}"
            )


def refuse_dropping_most(
    origin: object, count: int, lost: Mapping[str, int], limit: float, unit: str = "rows"
) -> None:
    """`lost` counts the rows or stays by their reason, in words that name what to check."""
    total = sum(lost.values())
    if total == count or total > max(limit * count, HANDFUL):
        reasons = listing(f"{number:,} {reason}" for reason, number in lost.items() if number)
        message = f"{origin}: {total:,} of {count:,} {unit} would be left out: {reasons}."
        cure = "If the rest are the ones that you mean, set max_dropped=1."
        raise UserError(f"{message} {cure}" if total < count else message)
