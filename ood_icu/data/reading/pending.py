"""Outcomes that are still arriving, which show as blanks that gather in the latest dates."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ood_icu.data.reading.input_table import TEXT_TYPES, InputTable
from ood_icu.data.reading.ledger import HANDFUL
from ood_icu.data.reading.scan import TableSource, read_table
from ood_icu.data.reading.times import holds_dates, read_dates
from ood_icu.errors import UserError

#: Outcomes are still arriving where the share of blanks is higher than before by this factor, by
#: this difference, and by this many standard errors.
PENDING_RATIO, PENDING_DIFFERENCE, STANDARD_ERRORS = 1.5, 0.03, 4.5
SHORTEST_DATE = len("1/1/24")


def still_arriving(blank: NDArray, dates: NDArray, sites: NDArray) -> NDArray[np.bool_]:
    """A mask of the latest months' rows, at the sites where blank outcomes gather in them.

    Deaths are known at once and survival only later, so the known outcomes of such months mislead.
    Leaving rows out by their date alone biases nothing. `sites` are codes.
    """
    dated = ~np.isnat(dates)
    if not (blank & dated).any():
        return np.zeros(len(blank), bool)
    month = pd.factorize(dates[dated].astype("datetime64[M]").view(np.int64), sort=True)[0]
    rows, blanks = np.zeros((2, sites.max() + 1, month.max() + 1))
    np.add.at(rows, (sites[dated], month), 1)
    np.add.at(blanks, (sites[dated], month), blank[dated].astype(float))
    first_pending = np.full(len(rows), rows.shape[1])
    while rise := _rise_in_blanks(rows, blanks):
        at_sites, start = rise
        rows[at_sites, start:] = blanks[at_sites, start:] = 0
        first_pending[at_sites] = start
    pending = np.zeros(len(blank), bool)
    pending[dated] = month >= first_pending[sites[dated]]
    return pending


def refuse_undated_pending(
    source: TableSource,
    start: InputTable,
    table: InputTable,
    blank: NDArray,
    sites: NDArray,
    key: str,
) -> None:
    """Stop if blank outcomes gather at the end of a column of dates that `key` does not name.

    `start` has the first rows of the columns to look at, and `table` what was read of `source`.
    """
    if blank.sum() <= HANDFUL:
        return
    for name in map(table.spelled, start.columns):
        try:
            if _is_short_text(start.column(name)) or not holds_dates(start, name):
                continue
            read_dates(start.head(100), name)  # most text fails here
            dated = read_table(source, [name], list(table.columns), table.reading)
            dates = read_dates(dated, name)
        except UserError:  # nobody said that it holds dates
            continue
        if len(dates) == len(blank) and still_arriving(blank, dates, sites).any():
            raise UserError(
                f"{table.origin}: the blank outcomes gather in the latest dates of {name!r}, as if "
                "they were still arriving, so the known ones of those months would mislead. Name "
                f"the stays' dates, as in {key}={name}, and those months are left out."
            )


def _is_short_text(column: pa.ChunkedArray) -> bool:
    """Whether a column is text too short for a date, as most codes are. This is quick to tell."""
    is_text = column.type in TEXT_TYPES
    return is_text and (pc.max(pc.binary_length(column)).as_py() or 0) < SHORTEST_DATE


def _rise_in_blanks(rows: NDArray, blanks: NDArray) -> tuple[NDArray[np.bool_], int] | None:
    """The sites and the month of the clearest lasting rise, in tables of sites by months.

    It is the Mantel-Haenszel test of later against earlier months, over all sites and then at each.
    """
    terms = _mantel_haenszel_terms(rows, blanks)
    z = _z_of_lasting_rise(*terms.sum(axis=1))
    if z.max() > STANDARD_ERRORS:
        excess = terms[0, :, z.argmax()]
        return excess > 0, int(z.argmax())
    z = _z_of_lasting_rise(*terms)
    site, month = np.unravel_index(z.argmax(), z.shape)
    return (np.arange(len(rows)) == site, int(month)) if z.max() > STANDARD_ERRORS else None


def _mantel_haenszel_terms(rows: NDArray, blanks: NDArray) -> NDArray:
    """The arguments of `_z_of_lasting_rise`, for each site and each month at which it may start."""
    later, later_blanks = (table[:, ::-1].cumsum(axis=1)[:, ::-1] for table in (rows, blanks))
    total, total_blanks = later[:, :1].clip(1), later_blanks[:, :1]
    rate = total_blanks / total
    weight = later * (total - later) / total
    rate_before = (total_blanks - later_blanks) / (total - later).clip(1)
    last_month = np.arange(len(rows)), (later > 0).sum(axis=1) - 1
    final_rate = (blanks[last_month] / rows[last_month].clip(1))[:, None]
    excess, variance = later_blanks - later * rate, weight * rate * (1 - rate)
    return np.stack([excess, variance, weight, weight * rate_before, weight * final_rate])


def _z_of_lasting_rise(
    excess: NDArray, variance: NDArray, weight: NDArray, before: NDArray, final: NDArray
) -> NDArray:
    """The z of the `excess` blanks. It is 0 if the rise is small, or a gap that has ended.

    `before` and `final` are the earlier and the last month's shares of blanks, times `weight`.
    """
    is_large = excess > np.maximum(PENDING_DIFFERENCE * weight, (PENDING_RATIO - 1) * before)
    has_lasted = final - before >= excess / 2
    return np.where(is_large & has_lasted, excess / np.sqrt(variance.clip(1)), 0)
