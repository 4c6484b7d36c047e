"""Numbers written as text, with a decimal point or a decimal comma."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", ".", "-"]
_SPACERS = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_GROUPS = "[+-]?[1-9][0-9]{{0,2}}(?:[{}][0-9]{{3}})+"
_PLAIN = rf"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}"
_POINT = rf"{_PLAIN}|{_GROUPS.format(',' + _SPACERS)}(?:\.[0-9]+)?"
_COMMA = rf"[+-]?[0-9]*,[0-9]+{_EXPONENT}|{_GROUPS.format('.' + _SPACERS)}(?:,[0-9]+)?"
_EITHER = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"


class Numbers(NamedTuple):
    """`values` is NaN where the text is blank, `unreadable` or `ambiguous`."""

    values: NDArray[np.float64]
    unreadable: NDArray[np.bool_]
    ambiguous: NDArray[np.bool_]


def parse_numbers(text: pd.Series, neighbours: Iterable[pd.Series] = ()) -> Numbers:
    """Read each value. `1,234` and `1.234` are read only in the style that other values show.

    Those are the values of `text`, or failing that of `neighbours`, the table's other columns.
    """
    codes, distinct = pd.factorize(text.fillna(""))
    spelled = pd.Series(distinct).str.replace("\N{MINUS SIGN}", "-")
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
    unreadable = np.isnan(values) & ~ambiguous & ~spelled.str.lower().isin(MISSING).to_numpy()
    return Numbers(values[codes], unreadable[codes], ambiguous[codes])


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
