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
    """The rows of the latest months, at the sites where blank outcomes gather in them.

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
    ends = np.full(len(rows), rows.shape[1])
    while found := _rise_in_blanks(rows, blanks):
        where, start = found
        rows[where, start:] = blanks[where, start:] = 0
        ends[where] = start
    pending = np.zeros(len(blank), bool)
    pending[dated] = month >= ends[sites[dated]]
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
            read_dates(start.take(np.arange(min(len(start), 100))), name)  # most text fails here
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
    """Too short for a date, as most codes are. This is much sooner told than what it does hold."""
    if column.type not in TEXT_TYPES:
        return False
    return (pc.max(pc.binary_length(column)).as_py() or 0) < SHORTEST_DATE


def _rise_in_blanks(rows: NDArray, blanks: NDArray) -> tuple[NDArray[np.bool_], int] | None:
    """The sites and the month of the clearest lasting rise, in tables of sites by months.

    It is the Mantel-Haenszel test of later against earlier months, over all sites and then at each.
    """
    later, later_blanks = (table[:, ::-1].cumsum(axis=1)[:, ::-1] for table in (rows, blanks))
    total, total_blanks = later[:, :1].clip(1), later_blanks[:, :1]
    rate, weight = total_blanks / total, later * (total - later) / total
    excess, variance = later_blanks - later * rate, weight * rate * (1 - rate)
    before = (total_blanks - later_blanks) / (total - later).clip(1)
    last = np.arange(len(rows)), (later > 0).sum(axis=1) - 1
    # A gap in the records that ended is no delay.
    at_end = (blanks[last] / rows[last].clip(1))[:, None] - before
    parts = np.stack([excess, variance, weight, weight * before, weight * at_end])
    for sums in parts.sum(axis=1, keepdims=True), parts:
        z = sums[0] / np.sqrt(sums[1].clip(1))
        rise, usual, final_rise = sums[[0, 3, 4]] / sums[2].clip(1e-9)
        is_large = rise > np.maximum(PENDING_DIFFERENCE, (PENDING_RATIO - 1) * usual)
        z[~is_large | (final_rise < rise / 2)] = 0
        site, month = np.unravel_index(z.argmax(), z.shape)
        if z[site, month] > STANDARD_ERRORS:
            is_meant = np.arange(len(rows)) == site if sums is parts else True
            return is_meant & (excess[:, month] > 0), int(month)
    return None
