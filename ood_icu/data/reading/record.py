"""What a run read, which it says in the terminal and on the page."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ood_icu.config import Scale
from ood_icu.errors import listing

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
        read = ": ".join(_counted(count, noun) for noun, count in counts.items() if count)
        patients = f" of {_counted(self.patients, 'patient')}" if self.patients else ""
        sites = f" at {_counted(self.sites, 'site')}" if self.sites else ""
        yield f"Read {read}{patients}{sites}."
        if self.no_site:
            yield f"Left out for having no site: {_counted(self.no_site, 'row')}."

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
            yield f"Lost before the horizon: {_counted(self.lost, 'patient')}."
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


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
