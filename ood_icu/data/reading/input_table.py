"""A user's table, or a block of its rows. Every refusal names the file and the place."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, NoReturn, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ood_icu.config import ParseOptions, spellings
from ood_icu.data.reading.names import as_whole_numbers, column_key, fold_spellings
from ood_icu.errors import UserError

#: How programs write that a number, a date or a label is not known, in lower case.
MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", ".", "-"]
_SPACERS = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"

#: Digits and signs as East Asian keyboards type them.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_GROUPS = "[+-]?[1-9][0-9]{{0,2}}(?:[{}][0-9]{{3}})+"
_PLAIN = rf"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}"
_POINT_STYLE = rf"{_PLAIN}|{_GROUPS.format(',' + _SPACERS)}(?:\.[0-9]+)?"
_COMMA_STYLE = rf"[+-]?[0-9]*,[0-9]+{_EXPONENT}|{_GROUPS.format('.' + _SPACERS)}(?:,[0-9]+)?"
_LIMIT = "[<>\N{LESS-THAN OR EQUAL TO}\N{GREATER-THAN OR EQUAL TO}]=? *"
#: `1,234` or `1.234`: a decimal, or a thousand.
_AMBIGUOUS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
#: `1.23457E+11`, or more than the 15 digits that a spreadsheet keeps.
_ROUNDED_ID = r"[1-9](?:[.,][0-9]+)?[eE]\+[0-9]+|[0-9]{15}0+"
ROUNDING_WITHIN_ROWS = 50_000
NUMBER_TYPES = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
TEXT_TYPES = (pa.binary(), pa.string(), pa.large_string())
#: How SQL, pandas and Excel write an absent name. `NA` and `None` can be real ones.
NO_NAME = ["", "NULL", "null", "\\N", "nan", "NaN", "<NA>", "#N/A"]


class Numbers(NamedTuple):
    """A column read as numbers: NaN where the text is blank, `unreadable` or `ambiguous`."""

    values: NDArray[np.float64]
    unreadable: NDArray[np.bool_]
    ambiguous: NDArray[np.bool_]
    #: Where the text was a limit such as `<0.01` or `90+`, which is then the value.
    censored: NDArray[np.bool_]
    #: Where the text ended in `%`. The value of `16.6%` is 16.6.
    percent: NDArray[np.bool_]

    @classmethod
    def of(cls, values: NDArray[np.float64]) -> "Numbers":
        infinite, nowhere = np.isinf(values), np.zeros(len(values), bool)
        return cls(np.where(infinite, np.nan, values), infinite, nowhere, nowhere, nowhere)

    def take(self, rows: NDArray) -> "Numbers":
        return Numbers(*(part[rows] for part in self))


def parse_numbers(text: pd.Series, neighbours: Iterable[pd.Series] = ()) -> Numbers:
    """The numbers in `text`. `1,234` and `1.234` are read only in the style that others show.

    The style is that of the rest of `text`, or else of `neighbours`, the table's other columns.
    """
    text = text.fillna("").str.lower().replace({"true": "1", "false": "0"})
    if text.str.contains("[\uff01-\uff5e]").any():
        text = text.str.translate(_FULL_WIDTH)
    bare = text.str.replace(rf"^{_LIMIT}|\+$|[{_SPACERS}]?%$", "", regex=True)
    bare = bare.str.replace("\N{MINUS SIGN}", "-")
    in_point_style = _matches(bare, _POINT_STYLE)
    ambiguous = _matches(bare, _AMBIGUOUS)
    if ambiguous.any():
        marks = _decimal_marks(bare) or set().union(*map(_decimal_marks, neighbours))
        has_comma = bare.str.contains(",").to_numpy()
        in_point_style &= ~(ambiguous & has_comma)
        ambiguous &= np.where(has_comma, marks != {","}, "," in marks)
    in_comma_style = _matches(bare, _COMMA_STYLE) & ~in_point_style
    plain = bare.str.replace(f"[,{_SPACERS}]", "", regex=True)
    ungrouped = bare[in_comma_style].str.replace(f"[.{_SPACERS}]", "", regex=True)
    plain[in_comma_style] = ungrouped.str.replace(",", ".")

    readable = (in_point_style | in_comma_style) & ~ambiguous
    values = np.full(len(text), np.nan)
    values[readable] = plain[readable].astype("float64[pyarrow]").to_numpy(np.float64)
    values[np.isinf(values)] = np.nan
    unreadable = np.isnan(values) & ~ambiguous & ~text.isin(MISSING).to_numpy()
    censored = readable & _matches(text, rf"{_LIMIT}.+|.+\+")
    return Numbers(values, unreadable, ambiguous, censored, readable & _matches(text, ".+%"))


def _decimal_marks(text: pd.Series) -> set[str]:
    """The marks that `text` uses for decimals beyond doubt."""
    sure = text[~_matches(text, _AMBIGUOUS)]
    return {
        mark
        for mark, style in ((".", _POINT_STYLE), (",", _COMMA_STYLE))
        if (_matches(sure, style) & sure.str.contains(mark, regex=False, na=False)).any()
    }


def _matches(text: pd.Series, pattern: str) -> NDArray[np.bool_]:
    return text.str.fullmatch(f"(?:{pattern})", na=False).to_numpy(bool, copy=True)


@dataclass(frozen=True, eq=False)
class InputTable:
    """Columns by name, in any letter case. Nothing is converted until it is asked for."""

    #: What messages call it: a file's path, or words for a DataFrame.
    origin: str
    #: Every name in the header, as spelled there, read or not.
    header: list[str]
    #: By `column_key`. A CSV's columns are text, so that no value changes on the way in.
    columns: dict[str, pa.ChunkedArray]
    #: Each row's number in its file.
    rows: NDArray[np.int64]
    reading: ParseOptions
    #: The words that Stata or SPSS shows for a column's codes.
    value_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    #: The keys of the columns that the file itself calls categories, even if they hold numbers.
    categories: frozenset[str] = frozenset()
    #: For a workbook or a statistical program's file, which are loaded whole: every column.
    whole: pd.DataFrame | None = None

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self.columns

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> pa.ChunkedArray:
        return self.columns[column_key(name)]

    def spelled(self, name: str) -> str:
        """A column's name as the header has it."""
        return next(title for title in self.header if column_key(title) == column_key(name))

    def take(self, rows: NDArray) -> Self:
        """The rows at these positions, or where a mask is true."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        columns = {key: column.take(rows) for key, column in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[rows])

    def head(self, count: int) -> Self:
        return self if len(self) <= count else self.take(np.arange(count))

    def distinct(self, name: str) -> tuple[NDArray[np.intp], pd.Series]:
        """Each row's code, and the distinct value of each code as trimmed text ("" if null).

        Millions of rows hold few distinct values, so slow steps work on the distinct values.
        """
        column = self.column(name)
        try:
            encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
            values = encoded.dictionary
            if pa.types.is_floating(values.type):
                with suppress(pa.ArrowInvalid):  # as text, a long id would get an exponent
                    values = pc.if_else(pc.is_nan(values), None, values).cast(pa.int64())
            text = pc.utf8_trim_whitespace(values.cast(pa.large_string())).fill_null("")
        except pa.ArrowException:
            raise UserError(
                f"{self.origin}: column {name!r} holds {column.type}, not text or numbers."
            ) from None
        return encoded.indices.to_numpy().astype(np.intp), pd.Series(text, dtype="str")

    def distinct_names(self, name: str) -> tuple[NDArray[np.intp], pd.Series]:
        """As `distinct`, for ids and names: null where absent, and `73.0` as `73`."""
        codes, text = self.distinct(name)
        return codes, self.as_shown(name, as_whole_numbers(text))

    def as_shown(self, name: str, stored: pd.Series) -> pd.Series:
        """Values of a column, with Stata's or SPSS's words for its codes, and null where absent."""
        words = self.value_labels.get(column_key(name))
        if words:
            stored = stored.map(words).fillna(stored).astype("str")
        return stored.mask(stored.isin(NO_NAME))

    def distinct_known(self, name: str) -> tuple[NDArray[np.intp], pd.Series]:
        """As `distinct_names`, with null also for a placeholder such as `NA`."""
        codes, ids = self.distinct_names(name)
        return codes, ids.mask(ids.str.lower().isin(self.unknown_words))

    @property
    def unknown_words(self) -> set[str]:
        """What means "not known" here, in lower case."""
        return {*MISSING, *spellings(self.reading.missing)}

    def text(self, name: str, *, allow_missing: bool = False) -> pd.Series:
        """Ids or names as they are written: `007` and `NA` stay."""
        codes, names = self.distinct_names(name)
        text = names.take(codes).reset_index(drop=True)
        if not allow_missing:
            self.refuse_blanks(name, text.isna().to_numpy())
        return text

    def names(self, name: str) -> pd.Series:
        """Sites or regions, as a category: with one spelling for each, and null if blank."""
        codes, names = self.distinct_names(name)
        return pd.Series(pd.Categorical(fold_spellings(names, np.bincount(codes)))[codes])

    def holds_unique_integers(self, name: str) -> bool:
        """Whether no id can repeat, which for integers is known without making text of them."""
        column = self.column(name)
        is_integer = pa.types.is_integer(column.type) and not column.null_count
        is_labelled = column_key(name) in self.value_labels
        return is_integer and not is_labelled and pd.Index(column.to_numpy()).is_unique

    def unique(self, name: str) -> pd.Series:
        """The text of a column of ids. Refuses a duplicate."""
        self._refuse_rounded_ids(name)
        ids = self.text(name)
        self.refuse(name, ids.duplicated().to_numpy(), "is a duplicate. Give each id one row.")
        return ids

    def patients(self, name: str) -> pd.Series:
        """Patients' ids. A placeholder such as `NA` is null, or it would make many people one."""
        self._refuse_rounded_ids(name)
        codes, ids = self.distinct_known(name)
        return ids.take(codes).reset_index(drop=True)

    def levels(self, name: str) -> pd.Series:
        """A category, with one spelling for each level. `None` is a level, and `NA` is null."""
        text = self.text(name, allow_missing=True)
        unknown = text.str.lower().isin(["n/a", ".", *spellings(self.reading.missing)])
        return fold_spellings(text.mask(unknown | (text == "NA")))

    def readings(self, name: str) -> Numbers:
        """Measured values: NaN where there is none, or where `reading.missing` says so."""
        numbers = self._parse(name)
        if not self.reading.missing:
            return numbers
        tokens = sorted(spellings(self.reading.missing))
        sentinels = parse_numbers(pd.Series(tokens, dtype="str")).values
        # As float32, since that is how a file may have stored -99.9.
        with np.errstate(over="ignore"):
            unknown = np.isin(numbers.values.astype(np.float32), sentinels.astype(np.float32))
        if numbers.unreadable.any():
            codes, text = self.distinct(name)
            unknown |= text.str.lower().isin(tokens).to_numpy()[codes]
        values = np.where(unknown, np.nan, numbers.values)
        return numbers._replace(values=values, unreadable=numbers.unreadable & ~unknown)

    def numbers(
        self, name: str, *, allow_missing: bool = False, or_listed: bool = False
    ) -> NDArray[np.float64]:
        """Exact numbers, such as times. With `or_listed`, what `missing` lists is a blank."""
        numbers = self.readings(name) if or_listed else self._parse(name)
        self.refuse(name, numbers.unreadable | numbers.censored, "is not a number. Correct it.")
        if not allow_missing:
            self.refuse_blanks(name, np.isnan(numbers.values))
        return numbers.values

    def refuse(self, name: str, wrong: NDArray[np.bool_], reason: str) -> None:
        """Stop at the first `wrong` row, if any. `reason` continues a sentence about its value."""
        if wrong.any():
            value = self.column(name)[int(wrong.argmax())].as_py()
            text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            self._stop(name, wrong, f"{text.strip()[:60]!r} {reason}")

    def refuse_blanks(
        self, name: str, blank: NDArray[np.bool_], cure: str = "Fill it in, or remove the row."
    ) -> None:
        if blank.any():
            self._stop(name, blank, f"the value is missing. {cure}")

    def _refuse_rounded_ids(self, name: str) -> None:
        """Stop if long ids lost their last digits in a float, which merges people."""
        start = self.head(ROUNDING_WITHIN_ROWS)
        codes, text = start.distinct(name)
        # A few real ids are round, and R writes those with a small e.
        is_round = _matches(text, _ROUNDED_ID)
        rounded = is_round & (text.str.contains("E").to_numpy() | (is_round.mean() > 0.5))
        if pa.types.is_floating(self.column(name).type):
            values = np.abs(start.column(name).to_numpy())
            rounded[codes[values > 2 ** (np.finfo(values.dtype).nmant + 1)]] = True
        start.refuse(
            name,
            (rounded & (np.bincount(codes) > 1))[codes],
            "is an id that has lost its last digits, as in a spreadsheet, so that several people "
            "share it. Export the ids again, as text.",
        )

    def _stop(self, name: str, wrong: NDArray[np.bool_], problem: str) -> NoReturn:
        others = f" (and {wrong.sum() - 1:,} more)" if wrong.sum() > 1 else ""
        row = self.rows[wrong.argmax()]
        raise UserError(f"{self.origin}, column {name!r}, row {row}{others}: {problem}")

    def _parse(self, name: str) -> Numbers:
        """A column of any type as numbers. Refuses a `1,234` that could be read in two ways."""
        column = self.column(name)
        if any(is_type(column.type) for is_type in NUMBER_TYPES):
            return Numbers.of(column.cast(pa.float64(), safe=False).to_numpy())
        if column.type in TEXT_TYPES and not self._has_commas:
            with suppress(pa.ArrowInvalid):  # plain numbers need none of the work below
                return Numbers.of(column.cast(pa.float64()).to_numpy())
        codes, text = self.distinct(name)
        neighbours = (
            self.distinct(key)[1] for key, other in self.columns.items() if other.type in TEXT_TYPES
        )
        numbers = parse_numbers(text, neighbours).take(codes)
        self.refuse(
            name,
            numbers.ambiguous,
            "could hold a decimal mark or a thousands separator. "
            "Save the file with decimal points and no thousands separators.",
        )
        return numbers

    @cached_property
    def _has_commas(self) -> bool:
        """Whether any value holds a comma. If none does, a point can only be a decimal mark."""
        texts = (column for column in self.columns.values() if column.type in TEXT_TYPES)
        return any(b"," in bytes(part.buffers()[2] or b"") for c in texts for part in c.chunks)


def wrong_encoding(origin: object, reading: ParseOptions) -> str:
    return (
        f"{origin} is not {reading.encoding.upper()} text. Save it as CSV UTF-8, or name its "
        "encoding: Excel's is often encoding=cp1252, and its Unicode text encoding=utf-16."
    )
