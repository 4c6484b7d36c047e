"""Files of Stata, SPSS and SAS, read as those programs show them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ood_icu.config import ParseOptions, spellings
from ood_icu.data.reading.formats import frame_table
from ood_icu.data.reading.input_table import InputTable, wrong_encoding
from ood_icu.data.reading.names import column_key
from ood_icu.errors import UserError

_DAY, _MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
_SECOND = np.timedelta64(1000, "ms")
#: By how a display format begins: the origin of its numbers (None for a duration), and their unit.
TimeFormats = Mapping[str, tuple[str | None, np.timedelta64]]
_STATA: TimeFormats = {
    "%-?t[cC]": ("1960", np.timedelta64(1, "ms")),
    "%-?t?d": ("1960", _DAY),
    "%-?tw": ("1960", np.timedelta64(606_876_923, "ms")),  # 52 weeks to a year
    "%-?tm": ("1960", _MONTH),
    "%-?tq": ("1960", 3 * _MONTH),
    "%-?th": ("1960", 6 * _MONTH),
}
_SPSS: TimeFormats = {
    "[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR": ("1582-10-14", _SECOND),
    "[DM]?TIME": (None, _SECOND),
}
#: These must end with their width, since users name formats of their own, such as TIMEGRP.
_WIDTH = "[0-9.]*$"
_SAS: TimeFormats = {
    f"(?:DATETIME|DATEAMPM|MDYAMPM|NLDATM|DTDATE|(?:[BE]|IS)8601D[NTXZ]){_WIDTH}": (
        "1960",
        _SECOND,
    ),
    f"(?:TIME|TIMEAMPM|HHMM|HOUR|MMSS|TOD|(?:[BE]|IS)8601TM){_WIDTH}": (None, _SECOND),
    f"(?:DATE|MONYY|YYMON|NLDATE|(?:WEEK|WORD)DAT[EX]|(?:[BE]|IS)8601DA){_WIDTH}": ("1960", _DAY),
    f"(?:DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?{_WIDTH}": ("1960", _DAY),
}
#: The function of pyreadstat that opens each, and its formats of dates and times.
STATISTICAL = {
    ".dta": ("read_dta", _STATA),
    ".sav": ("read_sav", _SPSS),
    ".zsav": ("read_sav", _SPSS),
    ".sas7bdat": ("read_sas7bdat", _SAS),
    ".xpt": ("read_xport", _SAS),
}


def read_statistical(
    path: Path, required: Sequence[str], optional: Sequence[str], reading: ParseOptions
) -> InputTable:
    """The wanted columns, with dates for date formats, and the value labels of codes."""
    import pyreadstat

    reader, time_formats = STATISTICAL[path.suffix.lower()]
    encoding = None if reading.encoding == "utf-8" else reading.encoding  # None is the file's own
    try:
        # pyreadstat knows few formats of dates, and takes 26 hours for 2 o'clock.
        frame, metadata = getattr(pyreadstat, reader)(
            str(path), encoding=encoding, disable_datetime_conversion=True
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        if isinstance(error, UnicodeError) or "encoding" in str(error):
            raise UserError(wrong_encoding(path, reading)) from None
        raise OSError(error) from None
    for name, display_format in metadata.original_variable_types.items():
        for pattern, (origin, unit) in time_formats.items():
            if re.match(pattern, display_format or "") and frame[name].dtype.kind in "if":
                frame[name] = _as_times(frame[name].to_numpy(float), origin, unit)

    value_labels, categories = {}, set()
    for name, words in metadata.variable_value_labels.items():
        if frame[name].dropna().isin(words).all():
            categories.add(column_key(name))
        if pd.to_numeric(pd.Series(words.values()), errors="coerce").notna().any():
            # Stata's `encode` shows 0 and 1, and stores 1 and 2. Such codes must never be seen.
            frame[name] = frame[name].map(words).astype(object).fillna(frame[name])
        else:
            value_labels[column_key(name)] = {
                spellings([code]).pop(): words[code] for code in words
            }
    table = frame_table(frame, str(path), required, optional, reading, first_row=1)
    return replace(table, value_labels=value_labels, categories=frozenset(categories), whole=frame)


def _as_times(numbers: np.ndarray, origin: str | None, unit: np.timedelta64) -> np.ndarray:
    lengths = numbers * unit
    return lengths if origin is None else (np.datetime64(origin) + lengths).astype("datetime64[ms]")
