"""Matching the names of columns, sites and ids across their spellings."""

import unicodedata
from collections.abc import Iterable, Sequence

import pandas as pd
from numpy.typing import NDArray

from ood_icu.errors import UserError, listing

#: R writes 100000 as 1e+05.
_SCIENTIFIC_WHOLE = r"[1-9](?:\.[0-9]{1,6})?e\+(?:0[5-9]|1[0-4])"


def column_key(name: str) -> str:
    """What two spellings of a column's name share: `Stay ID` is `stay_id`."""
    return "_".join(name.casefold().replace("-", " ").split())


def level_key(name: str) -> str:
    """What two spellings of a site or a category share: `SEPSIS` is `Sepsis`."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def find_columns(
    origin: object, header: Sequence[str], required: Sequence[str], optional: Sequence[str]
) -> dict[str, int]:
    """The position of each wanted column that is there, by its key."""
    wanted = set(map(column_key, [*required, *optional]))
    positions: dict[str, int] = {}
    for i, key in enumerate(map(column_key, header)):
        if key in wanted and positions.setdefault(key, i) != i:
            raise UserError(f"{origin} has two columns named {header[i]!r}. Rename or remove one.")
    absent = [name for name in required if column_key(name) not in positions]
    if absent or not positions:
        raise UserError(
            f"{origin} has no column {listing(map(repr, absent or optional[:1]))}. Its columns "
            f"are: {listing((name[:40] for name in header), 30) or 'none'}. "
            "Rename one, or set its name."
        )
    return positions


def other_columns(header: Iterable[str], used: Iterable[str]) -> tuple[str, ...]:
    """The names in `header` that are not among `used`, once each."""
    spelled = {column_key(name): name for name in header if name}
    return tuple(spelled[key] for key in sorted(spelled.keys() - set(map(column_key, used))))


def as_whole_numbers(names: pd.Series) -> pd.Series:
    """The names with `73.0` as `73`, undoing a float. `007` and `1.10` stay as they are."""
    names = names.str.replace(r"^(-?(?:0|[1-9][0-9]*))\.0+$", r"\1", regex=True)
    scientific = names.str.fullmatch(_SCIENTIFIC_WHOLE, na=False)
    if scientific.any():
        names[scientific] = [f"{float(name):.15g}" for name in names[scientific]]
    return names


def fold_spellings(names: pd.Series, rows: NDArray | int = 1) -> pd.Series:
    """The names, with those that differ only in case or spacing in their commonest spelling.

    `rows` is how many rows each of `names` stands for.
    """
    distinct = names.dropna().unique()
    if len(set(map(level_key, distinct))) == len(distinct):
        return names
    counts = pd.Series(rows, names.index).groupby(names).sum()
    counts = counts.sort_values(ascending=False, kind="stable")
    commonest: dict[str, str] = {}
    spelled = {name: commonest.setdefault(level_key(name), name) for name in counts.index}
    return names.map(spelled).astype("str")
