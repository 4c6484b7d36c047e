"""Reading outcomes and scores, and finding the outcomes that are still arriving."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.special import expit

from ood_icu.config import Scale, spellings
from ood_icu.config.keys import as_list
from ood_icu.data.reading.input_table import MISSING, TEXT_TYPES, InputTable, parse_numbers
from ood_icu.data.reading.ledger import HANDFUL
from ood_icu.data.reading.names import as_whole_numbers, column_key
from ood_icu.data.reading.scan import TableSource, read_table
from ood_icu.data.reading.times import holds_dates, read_dates
from ood_icu.errors import UserError, listing
from ood_icu.store.folder import SIMULATED

#: Words such as "dead" are not here: whether they are the event depends on the question.
WORDS = dict.fromkeys(("true", "t", "yes", "y"), 1.0) | dict.fromkeys(("false", "f", "no", "n"), 0)
DIGITS = {"1": 1.0, "0": 0.0}
#: How far rounding can carry a probability past 0 or 1.
ROUNDING = 1e-6
#: What systems write for "not scored".
PLACEHOLDERS = (-1, -9, -99, -999, -9999, 999, 9999, 99999)
#: Fewer scores than this cannot show what scale they are on.
ENOUGH_SCORES = 10
#: Scores could be percentages if this share lies from 0 to 100.
IN_RANGE = 0.99
#: Any decimal of this many digits survives float32.
FLOAT32_DIGITS = 6


class Outcomes:
    """A column of outcomes or of flags. Its meaning is worked out once for each distinct value."""

    def __init__(self, table: InputTable, name: str, competing: Sequence[Any] = ()) -> None:
        """`competing` lists the values that are other kinds of event."""
        self._table, self._name = table, name
        self._codes, text = table.distinct(name)
        text = as_whole_numbers(text)
        # Stata and SPSS store a code and show a word, and the user may name either.
        self._words = table.as_shown(name, text)
        self._shown = self._words.fillna("").str.lower()
        self._stored = text.str.lower()
        self._competing = spellings(list(competing))
        self._competes = self._among(self._competing)

    def labels(self) -> NDArray[np.float64]:
        """1 for the event, 0 for none or a competing one, and NaN where it is not known."""
        reading = self._table.reading
        if self._competing & spellings(reading.event) or self._competes.all():
            raise UserError("competing lists the event itself. List only the other kinds of event.")
        labels = self._as_listed() if reading.event or reading.non_event else self._as_flags()
        return np.where(self._competes, 0, labels)[self._codes]

    def known_labels(self) -> NDArray[np.float64]:
        """As `labels`, but an outcome is unknown only where the user has said how it looks.

        A blank may as well be how a registry writes "survived".
        """
        labels, reading = self.labels(), self._table.reading
        if not (reading.event and reading.non_event):
            is_listed = self._among(spellings(reading.missing))[self._codes]
            cure = (
                "Fill it in, or leave such stays out by naming the rest: event=[1] non_event=[0]."
            )
            self._table.refuse_blanks(self._name, np.isnan(labels) & ~is_listed, cure)
        return labels

    def is_competing(self) -> NDArray[np.bool_]:
        return self._competes[self._codes]

    def flags(self) -> NDArray[np.float64]:
        """A column of 1 and 0, true and false, or yes and no; NaN where it is blank."""
        return self._flags("Correct it.")[self._codes]

    def event_values(self) -> tuple[str, ...]:
        """What `labels` takes for the event, in words that quote only the user's keys or flags."""
        reading = self._table.reading
        if reading.event:
            return tuple(map(str, reading.event))
        if reading.non_event:
            return (f"anything but {listing(reading.non_event)}",)
        return tuple(word for word in WORDS if WORDS[word] and word in set(self._shown)) or ("1",)

    def refuse_absent(self, keys: Mapping[str, Any]) -> None:
        """Stop if one of the `keys` lists an outcome that no row has, unless all are blank."""
        present = {*self._shown, *self._stored}
        for key in ("event", "non_event", "competing"):
            absent = spellings(as_list(keys[key])) - present
            if absent and present - {*MISSING}:
                raise UserError(
                    f"{key} lists {listing(sorted(absent))}, which no row of {self._table.origin} "
                    f"has in column {self._name!r}. Check its spelling, or take it out of the list."
                )

    def _as_listed(self) -> NDArray[np.float64]:
        """Each distinct value's label, by the keys `event` and `non_event`."""
        reading = self._table.reading
        event = self._among(spellings(reading.event))
        non_event = self._among(spellings(reading.non_event))
        if not (reading.event and reading.non_event):
            others = ~(event | non_event | self._competes | self._among(self._table.unknown_words))
            # One list is enough when a single other value is left to be its opposite.
            if self._shown[others].nunique() > 1:
                self._table.refuse(
                    self._name,
                    others[self._codes],
                    "is one of several values that are not listed. Give both event=[..] and "
                    "non_event=[..]; any other value then counts as an unknown outcome.",
                )
            event, non_event = (event, others) if reading.event else (others, non_event)
        return np.select([event, non_event], [1.0, 0.0], np.nan)

    def _as_flags(self) -> NDArray[np.float64]:
        """Each distinct value's label, when no key lists the outcomes."""
        flags = self._flags("Say which values count, as in event=[EXPIRED] non_event=[ALIVE].")
        if column_key(self._name) in self._table.value_labels:  # the code of "Dead" may well be 0
            is_word = (self._shown != self._stored) & ~self._shown.isin(WORDS)
            words = sorted(set(self._words[is_word & ~np.isnan(flags) & ~self._competes]))
            if words:
                raise UserError(
                    f"{self._table.origin}, column {self._name!r} shows {listing(words)}. "
                    "Say which is the event, with event=[..]."
                )
        return flags

    def _flags(self, cure: str) -> NDArray[np.float64]:
        pairs = zip(self._shown, self._stored, strict=True)
        values = np.array([WORDS.get(shown, DIGITS.get(stored, np.nan)) for shown, stored in pairs])
        is_unread = np.isnan(values) & ~self._stored.isin(MISSING).to_numpy() & ~self._competes
        if is_unread.any():  # it may be another spelling of a number, such as 1,0
            values = np.where(is_unread, parse_numbers(self._stored).values, values)
            is_flag = np.isin(values, [0, 1])
            wrong = is_unread & ~is_flag & ~self._stored.isin(self._table.unknown_words).to_numpy()
            self._table.refuse(self._name, wrong[self._codes], f"is not 0 or 1. {cure}")
            values[~is_flag] = np.nan
        return values

    def _among(self, values: Collection[str]) -> NDArray[np.bool_]:
        """Which distinct values are among `values`, as shown or as stored."""
        pairs = zip(self._shown, self._stored, strict=True)
        return np.array([shown in values or stored in values for shown, stored in pairs], bool)


def is_simulated(table: InputTable) -> bool:
    """Whether any of its rows says so, as those of `sample` and of a simulated study do."""
    if SIMULATED not in table:
        return False
    return "true" in set(table.distinct_names(SIMULATED)[1].str.lower())


def scale_read(table: InputTable, name: str, scores: NDArray[np.float64]) -> Scale:
    """The scale on which `read_scores` took the column that gave `scores`."""
    if table.reading.scale:
        return table.reading.scale
    if ((scores < 0) | (scores > 1)).any():
        return Scale.points
    if table.column(name).type in TEXT_TYPES:
        first_scored = table.take(np.flatnonzero(~np.isnan(scores))[:1000])
        if first_scored.distinct(name)[1].str.endswith("%").any():
            return Scale.percent
    return Scale.probability


def read_scores(
    table: InputTable, name: str, sites: pd.Series, *, is_rival: bool = False
) -> NDArray[np.float64]:
    """The scores, as probabilities where `reading.scale` allows, and NaN where there is no score.

    A rival may be points beside a model's risks, with no `scale` to say so.
    """
    scale = table.reading.scale
    numbers = table.readings(name)
    cure = "Correct it, or list it in missing=[..] if it means that there is no score."
    table.refuse(name, numbers.unreadable, f"is not a number. {cure}")
    scores = as_decimals(numbers.values)
    if scale == Scale.points:
        return scores
    where = f"{table.origin}, column {name!r}"
    _refuse_placeholder(where, scores)
    if scale == Scale.logit:
        if _are_fractions(scores) and not ((scores < 0) | (scores > 1)).any():
            raise UserError(
                f"{where}: scale is logit, but every score lies from 0 to 1. If they are risks, "
                "set scale=probability."
            )
        return expit(scores)

    is_percent = numbers.percent | (scale == Scale.percent)
    on_one_scale = np.where(numbers.percent & (scale != Scale.percent), scores * 0.01, scores)
    _refuse_mixed_scales(where, on_one_scale, sites)
    are_fractions = scale == Scale.percent and _are_fractions(scores[~numbers.percent])
    if are_fractions and not (scores > 1).any():
        raise UserError(
            f"{where}: scale is percent, but every score is a fraction. Put all the scores on one "
            "scale, and if that is from 0 to 1, leave scale out."
        )
    if is_percent.any():  # 5.7 / 100 is not quite 0.057
        scores = np.where(is_percent, np.round(scores / 100, 15), scores)
    outside = (scores < -ROUNDING) | (scores > 1 + ROUNDING)
    if not outside.any():
        return scores.clip(0, 1)
    _refuse_unless_points(table, name, scores, outside, is_rival)
    return scores


def _refuse_unless_points(
    table: InputTable, name: str, scores: NDArray, outside: NDArray, is_rival: bool
) -> None:
    """Stop unless scores, of which some lie `outside` 0 to 1, can only be points."""
    scale = table.reading.scale
    if scale:
        table.refuse(name, outside, f"is no {scale}. Check scale, or list it in missing=[..].")
    known = np.count_nonzero(~np.isnan(scores))
    if outside.sum() < known / 2 and _are_fractions(scores[~outside]):
        table.refuse(
            name,
            outside,
            "is no probability, as most of the scores are. Correct it, or list it in "
            "missing=[..]. If none is a probability, set scale to percent, logit or points.",
        )
    if not is_rival and np.count_nonzero((scores >= 0) & (scores <= 100)) >= IN_RANGE * known:
        raise UserError(
            f"{table.origin}, column {name!r}: the scores could be risks in percent, or points "
            "that only rank. Say which, with scale=percent or scale=points."
        )


def read_log_odds(table: InputTable, name: str) -> NDArray[np.float64] | None:
    """The scores as they are written, if they are log-odds. Their risks can round to 1."""
    if table.reading.scale != Scale.logit:
        return None
    return as_decimals(table.readings(name).values)


def as_decimals(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Numbers that passed through float32, as they were written: 0.079999998 is 0.08 again.

    Otherwise one that equals a threshold would fall short of it.
    """

    def rounded(values: NDArray, digits: int) -> tuple[NDArray, NDArray]:
        """The values to so many significant digits, and where float32 cannot tell the two apart."""
        with np.errstate(all="ignore"):
            unit = 10.0 ** (digits - 1 - np.floor(np.log10(np.abs(values)))).clip(0, 22)
            decimals = np.rint(values * unit) / unit
            return decimals, decimals.astype(np.float32) == values.astype(np.float32)

    known = values[~np.isnan(values)]
    sample = known[:: len(known) // 1000 + 1]
    decimals, is_short = rounded(sample, FLOAT32_DIGITS)
    if is_short.all() and (decimals != sample).any():
        decimals, is_short = rounded(values, FLOAT32_DIGITS)
    elif not is_short.all() and (sample.clip(-1e38, 1e38).astype(np.float32) == sample).all():
        # Among unrounded scores, a few would pass for six digits by chance.
        decimals, is_short = rounded(values, 3)
    else:
        return values
    return np.where(is_short, decimals, values)


def _refuse_placeholder(where: str, scores: NDArray[np.float64]) -> None:
    """Stop at a round number far from every other score, which would rank as an extreme risk."""
    if not ((scores < 0) | (scores > 1)).any():
        return
    distinct = np.unique(scores[~np.isnan(scores)])
    rest = distinct[~np.isin(distinct, PLACEHOLDERS)]
    if len(rest) < 3:
        return
    low, high = rest[0], rest[-1]
    suspects = [v for v in PLACEHOLDERS if v in distinct]
    strays = [v for v in suspects if v < 0 <= low + ROUNDING or abs(v) > 3 * max(-low, high, 1)]
    inside = rest[(rest >= 0) & (rest <= 1)]
    if _are_fractions(inside) and len(inside) >= len(rest) - 2:
        strays += [int(v) for v in rest if v.is_integer() and abs(v) >= 2]
    if strays:
        raise UserError(
            f"{where}: {np.isin(scores, strays).sum():,} scores are {listing(strays)}, far from "
            f"all the others. If that means no score, set 'missing=[{','.join(map(str, strays))}]'"
            ". If it is a real score, set scale=points."
        )


def _refuse_mixed_scales(where: str, scores: NDArray[np.float64], sites: pd.Series) -> None:
    """Stop if some sites' scores look like percentages, and others' like fractions."""
    if not (scores > 1 + ROUNDING).any() or (scores < 0).any():
        return
    in_percent, in_fractions = [], []
    for site, at_site in pd.Series(scores).dropna().groupby(sites):
        share_above_one = (at_site > 1 + ROUNDING).mean()
        if share_above_one > 0.25:
            in_percent.append(site)
        elif share_above_one == 0 and _are_fractions(at_site.to_numpy()):
            in_fractions.append(site)
    if in_fractions and in_percent:
        raise UserError(
            f"{where}: the scores of {listing(in_percent, 4)} look like percentages, and those of "
            f"{listing(in_fractions, 4)} like fractions. Put all sites on one scale. If they "
            "already are, set scale=points."
        )


def _are_fractions(scores: NDArray[np.float64]) -> bool:
    return bool(((scores > 0) & (scores < 1)).sum() >= ENOUGH_SCORES)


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
