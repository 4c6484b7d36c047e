"""Numbers written as text, with a decimal point or a decimal comma."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

#: How programs write that a number, a date or a label is not known, in lower case.
MISSING = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", ".", "-"]
_SPACERS = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"

#: Digits and signs as East Asian keyboards type them.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_GROUPS = "[+-]?[1-9][0-9]{{0,2}}(?:[{}][0-9]{{3}})+"
_PLAIN = rf"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}"
_POINT = rf"{_PLAIN}|{_GROUPS.format(',' + _SPACERS)}(?:\.[0-9]+)?"
_COMMA = rf"[+-]?[0-9]*,[0-9]+{_EXPONENT}|{_GROUPS.format('.' + _SPACERS)}(?:,[0-9]+)?"
_LIMIT = "[<>\N{LESS-THAN OR EQUAL TO}\N{GREATER-THAN OR EQUAL TO}]=? *"
_EITHER = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"


class Numbers(NamedTuple):
    """`values` is NaN where the text is blank, `unreadable` or `ambiguous`."""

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
    """Read each value. `1,234` and `1.234` are read only in the style that other values show.

    Those are the values of `text`, or failing that of `neighbours`, the table's other columns.
    """
    text = text.fillna("").str.lower().replace({"true": "1", "false": "0"})
    if text.str.contains("[\uff01-\uff5e]").any():
        text = text.str.translate(_FULL_WIDTH)
    censored, percent = _matches(text, rf"{_LIMIT}.+|.+\+"), _matches(text, ".+%")
    spelled = text.str.replace(rf"^{_LIMIT}|\+$|[{_SPACERS}]?%$", "", regex=True)
    spelled = spelled.str.replace("\N{MINUS SIGN}", "-")
    point, comma = _matches(spelled, _POINT), _matches(spelled, _COMMA)
    either = _matches(spelled, _EITHER)
    ambiguous = np.zeros(len(spelled), bool)
    if either.any():
        marks = _decimal_marks(spelled) or set().union(*map(_decimal_marks, neighbours))
        has_comma = spelled.str.contains(",").to_numpy()
        ambiguous = either & np.where(has_comma, marks != {","}, "," in marks)
        point &= ~(either & has_comma)
    comma &= ~point
    plain = spelled.str.replace(f"[,{_SPACERS}]", "", regex=True)
    plain[comma] = (
        spelled[comma].str.replace(f"[.{_SPACERS}]", "", regex=True).str.replace(",", ".")
    )
    readable = (point | comma) & ~ambiguous
    values = np.full(len(spelled), np.nan)
    values[readable] = plain[readable].astype("float64[pyarrow]").to_numpy(np.float64)
    values[np.isinf(values)] = np.nan
    unreadable = np.isnan(values) & ~ambiguous & ~text.isin(MISSING).to_numpy()
    return Numbers(values, unreadable, ambiguous, censored & readable, percent & readable)


def _decimal_marks(text: pd.Series) -> set[str]:
    """The marks that `text` uses for decimals beyond doubt."""
    sure = text[~_matches(text, _EITHER)]
    return {
        mark
        for mark, style in ((".", _POINT), (",", _COMMA))
        if (_matches(sure, style) & sure.str.contains(mark, regex=False, na=False)).any()
    }


def _matches(text: pd.Series, pattern: str) -> NDArray[np.bool_]:
    return text.str.fullmatch(f"(?:{pattern})", na=False).to_numpy(bool, copy=True)
