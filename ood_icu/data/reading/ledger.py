"""What a run read, and the account of its rows: each is judged, or left out for one reason."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.config import Scale
from ood_icu.drawing.words import counted
from ood_icu.errors import UserError, listing

#: A row is left out for the first of these that applies.
REASONS = ("trained_on", "no_score", "no_label", "too_late", "after_last_look")
#: So few rows show nothing, whatever their share.
HANDFUL = 10
#: An outcome that no stay has is not absent by chance if this many cases were expected.
MIN_EXPECTED = 10
#: Scores that are not risks are taken to predict each outcome for this share of stays.
ASSUMED_SHARE = 0.1
#: Loss depends on the outcome if one outcome loses this share, and the other under a tenth as much.
LOST_SHARE, LOPSIDED = 0.2, 10
CONFIRM = "If that is as it should be, set max_dropped=1."
#: Indices into `Ledger.counts`: along its sites, its reasons and its outcomes.
_NO_SITE = -1
_JUDGED = len(REASONS)
_NON_EVENT, _EVENT, _UNKNOWN = range(3)


@dataclass(frozen=True, eq=False)
class Ledger:
    sites: pd.Index = field(default_factory=lambda: pd.Index([], dtype="str"))
    #: Counts of rows by site, by reason and by outcome. The last site stands for none, and the last
    #: reason for the rows that are judged.
    counts: NDArray = field(default_factory=lambda: np.zeros((1, len(REASONS) + 1, 3), int))

    @classmethod
    def of(cls, site: pd.Series, outcome: NDArray, faults: Mapping[str, NDArray | bool]) -> Self:
        """The ledger of rows whose `outcome` is 1, 0 or NaN. `faults` has each reason's mask."""
        site_code, names = pd.factorize(site, sort=True)
        reason = np.full(len(site), _JUDGED)
        for name in reversed(REASONS):
            reason[faults.get(name, False)] = REASONS.index(name)
        shape = len(names) + 1, len(REASONS) + 1, 3
        outcome_code = np.where(np.isnan(outcome), _UNKNOWN, outcome).astype(np.int8)
        cell = np.ravel_multi_index((site_code, reason, outcome_code), shape, mode="wrap")
        return cls(pd.Index(names), np.bincount(cell, minlength=np.prod(shape)).reshape(shape))

    @property
    def rows(self) -> pd.DataFrame:
        """For each site: all its `rows`, and how many were left out for each reason."""
        by_reason = self.counts[:_NO_SITE].sum(axis=2)
        counts = np.column_stack([by_reason.sum(axis=1), by_reason[:, :_JUDGED]])
        return pd.DataFrame(counts, self.sites, ["rows", *REASONS])

    @property
    def no_site(self) -> int:
        return int(self.counts[_NO_SITE].sum())

    def leaving_out(self, stays: pd.DataFrame, reason: str) -> Self:
        """A copy in which these judged rows, with their `site` and `label`, are left out."""
        site = self.sites.get_indexer(stays["site"].astype("str"))
        label = stays["label"].to_numpy(int)
        counts = self.counts.copy()
        np.subtract.at(counts, (site, _JUDGED, label), 1)
        np.add.at(counts, (site, REASONS.index(reason), label), 1)
        return replace(self, counts=counts)

    def refuse_loss_by_outcome(self, origin: object, limit: float) -> None:
        """Stop if what is left out is almost wholly of one outcome, over all sites or at one."""
        known = self.counts[:, :, :_UNKNOWN]
        kept = known[:_NO_SITE, _JUDGED]
        lost = known[:_NO_SITE, [REASONS.index("no_score"), REASONS.index("no_label")]].sum(axis=1)
        siteless = known[_NO_SITE].sum(axis=0) - known[_NO_SITE, REASONS.index("trained_on")]
        # A row for all sites together, then one for each; and a column for each outcome.
        lost = np.vstack([lost.sum(axis=0) + siteless, lost])
        rows = np.vstack([kept.sum(axis=0), kept]) + lost
        share = lost / rows.clip(1)
        is_lopsided = share >= np.maximum(LOST_SHARE, LOPSIDED * share[:, ::-1])
        expected_of_other = share * rows[:, ::-1]
        is_lopsided &= (lost > HANDFUL) & (expected_of_other >= MIN_EXPECTED)
        if limit < 1 and is_lopsided.any():
            row, outcome = np.argwhere(is_lopsided)[0]
            where = f" at {self.sites[row - 1]}" if row else ""
            kind = "with" if outcome == _EVENT else "without"
            raise UserError(
                f"{origin}: {lost[row, outcome]:,} of the {rows[row, outcome]:,} rows {kind} "
                f"the event{where} lack a site, a score or a time, against "
                f"{lost[row, 1 - outcome]:,} of the other {rows[row, 1 - outcome]:,}. Leaving "
                f"them out would change the share of events, so fill them in. {CONFIRM}"
            )

    def refuse_one_outcome(
        self, origin: object, site: NDArray, label: NDArray, risk: NDArray | None, limit: float
    ) -> None:
        """Stop if all the judged rows have one outcome, or all of a site's beside many blanks.

        The arrays are of the judged rows: the index into `sites`, the label by any horizon, and
        the score if it is a risk.
        """
        judged = self.counts[:_NO_SITE, _JUDGED].sum(axis=1)

        def by_site_and_outcome(chance_of_event: NDArray) -> NDArray:
            events = np.bincount(site, chance_of_event, len(self.sites))
            return np.column_stack([judged - events, events])

        observed = by_site_and_outcome(label).astype(int)
        expected = ASSUMED_SHARE * judged[:, None] if risk is None else by_site_and_outcome(risk)
        absent = (observed.sum(axis=0) == 0) & (expected.sum(axis=0) >= MIN_EXPECTED)
        if absent.any():
            raise UserError(
                f"{origin}: {'none' if absent[_EVENT] else 'every one'} of the {judged.sum():,} "
                "rows that can be judged has the event. Check the column of outcomes, event, "
                "non_event and any horizon. If there are no outcomes yet, set columns.label=null."
            )
        blanks = self.counts[:_NO_SITE, REASONS.index("no_label")].sum(axis=1)
        is_left_blank = (observed == 0) & (expected >= MIN_EXPECTED) & (blanks > HANDFUL)[:, None]
        if limit < 1 and is_left_blank.any():
            row, outcome = np.argwhere(is_left_blank)[0]
            raise UserError(
                f"{origin}: at {self.sites[row]}, {blanks[row]:,} outcomes are blank and none is "
                f"{'an event' if outcome == _EVENT else 'a non-event'}, as if a blank meant that. "
                f"Fill them in. {CONFIRM}"
            )


def refuse_dropping_most(
    origin: object, count: int, lost: Mapping[str, int], limit: float, unit: str = "rows"
) -> None:
    """Stop if over the `limit` share of `count` is left out. `lost` counts them by their reason."""
    total = sum(lost.values())
    if total == count or total > max(limit * count, HANDFUL):
        reasons = listing(f"{number:,} {reason}" for reason, number in lost.items() if number)
        message = f"{origin}: {total:,} of {count:,} {unit} would be left out: {reasons}."
        cure = "If the rest are the ones that you mean, set max_dropped=1."
        raise UserError(f"{message} {cure}" if total < count else message)


_SCALES = {
    Scale.probability: "probabilities",
    Scale.percent: "risks in percent",
    Scale.logit: "log-odds",
    Scale.points: "points, which only rank patients",
}


@dataclass(frozen=True)
class InputRecord:
    """What a run read. Reports share it, so it has no cell's value, day or count of events.

    The counts may be of small cells. A count that is None is left out of the sentences.
    """

    #: All that the input held, and the stays, patients and sites that are left to work with.
    rows: int | None = None
    stays: int | None = None
    patients: int | None = None
    sites: int | None = None
    #: How many of `rows` named no site.
    no_site: int | None = None
    #: The columns that gave each of these, where a table had one.
    site_column: str | None = None
    patient_column: str | None = None
    label_column: str | None = None
    score_column: str | None = None
    #: Whether one id at two sites is two patients.
    ids_per_site: bool = False
    #: The values of the label that count as the event, or for a built-in source, the outcome.
    event: tuple[str, ...] = ()
    scale: Scale | None = None
    #: As `2024-03`. From `pending_from` on, outcomes were still arriving.
    first_month: str | None = None
    last_month: str | None = None
    pending_from: str | None = None
    unread: tuple[str, ...] = ()
    #: The unit of the times that were numbers or durations.
    time_unit: str | None = None
    #: With a horizon: the patients who were lost before it, and those with a competing event.
    lost: int | None = None
    competing: int | None = None

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        record = cls(**saved)
        scale = Scale(record.scale) if record.scale else None
        return replace(record, event=tuple(record.event), unread=tuple(record.unread), scale=scale)

    def sentences(self) -> list[str]:
        """A paragraph for each subject on which there is something to say."""
        subjects = self._counts(), self._patients(), self._meanings(), self._dates(), self._times()
        paragraphs = [" ".join(sentences) for sentences in subjects]
        if self.unread:
            paragraphs.append(f"Columns not read: {listing(self.unread, 20)}.")
        return list(filter(None, paragraphs))

    def _counts(self) -> Iterator[str]:
        if not (self.rows or self.stays):
            return
        counts = {"row": self.rows, "stay": self.stays}
        read = ": ".join(counted(count, noun) for noun, count in counts.items() if count)
        patients = f" of {counted(self.patients, 'patient')}" if self.patients else ""
        sites = f" at {counted(self.sites, 'site')}" if self.sites else ""
        yield f"Read {read}{patients}{sites}."
        if self.no_site:
            yield f"Left out for having no site: {counted(self.no_site, 'row')}."

    def _patients(self) -> Iterator[str]:
        if self.site_column:
            yield f"Sites are in {self.site_column!r}."
        if self.patient_column:
            scope = ", numbered within each site" if self.ids_per_site else ""
            yield f"Patients are in {self.patient_column!r}{scope}."
        elif self.label_column:
            yield "Each row counts as another patient."

    def _meanings(self) -> Iterator[str]:
        if self.event:
            column = f" in {self.label_column!r}" if self.label_column else ""
            yield f"The event is {' or '.join(self.event)}{column}."
        if self.scale:
            yield f"The scores in {self.score_column!r} are {_SCALES[self.scale]}."

    def _times(self) -> Iterator[str]:
        if self.time_unit:
            yield f"Times are in {self.time_unit}."
        if self.lost is not None:
            yield f"Lost before the horizon: {counted(self.lost, 'patient')}."
        if self.competing is not None:
            yield f"With a competing event: {self.competing:,}."

    def _dates(self) -> Iterator[str]:
        if self.first_month:
            yield f"The dates run from {self.first_month} to {self.last_month}."
        if self.pending_from:
            yield (
                f"Outcomes were still arriving from {self.pending_from}, so the sites that lack "
                "some of them have those months left out."
            )


def months_of(dates: NDArray, pending: NDArray | None = None) -> dict[str, Any]:
    """A record's months, from the dates that are used and those whose outcomes are `pending`."""

    def month(dates: NDArray, pick: Callable) -> str | None:
        known = dates[~np.isnat(dates)]
        return str(pick(known).astype("datetime64[M]")) if len(known) else None

    ends = {"first_month": month(dates, np.min), "last_month": month(dates, np.max)}
    return ends if pending is None else ends | {"pending_from": month(pending, np.min)}
