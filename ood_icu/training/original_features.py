"""A static feature as the user gave it: with their name, dtype, spellings and missing values."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from ood_icu.data.cohort.features import GENDERS, Feature
from ood_icu.data.reading.names import as_whole_numbers, level_key
from ood_icu.protocol.environments import Rows

#: Stands for each level that too few training patients had. Among codes it is the next below 0.
OTHER = "(other)"


class GivenColumn:
    """`read` is the cohort's column, and `given` that of the user's DataFrame, if there was one."""

    def __init__(self, feature: Feature, read: pd.Series, given: pd.Series | None = None) -> None:
        self.read, self.values = read, read.astype(object if feature.categorical else float)
        self.spellings: dict[str, Any] = {}
        if given is None:
            return
        if not feature.categorical:
            self.values = _in_dtype(self.values, given.dtype)
        elif spellings := _spellings(feature, read, given):
            self.spellings, self.values = spellings, _in_dtype(read.map(spellings), given.dtype)
        self.values = self.values.rename(given.name)

    def at(self, rows: Rows, vocabulary: Sequence[str] | None) -> pd.Series:
        """A category keeps only the levels of `vocabulary`, so that no model stores a rare one."""
        values = self.values.iloc[rows].reset_index(drop=True)
        if vocabulary is None:
            return values
        is_category = isinstance(values.dtype, pd.CategoricalDtype)
        levels = values.cat.categories if is_category else values
        if is_bool_dtype(levels):
            return values
        known = [self.spellings.get(level, level) for level in vocabulary]
        other = min([0, *known]) - 1 if is_numeric_dtype(levels) else OTHER
        is_rare = values.notna() & ~values.isin(known)
        if is_category:
            values = values.cat.set_categories([*levels[levels.isin(known)], other])
        return values.mask(is_rare, other)


def _in_dtype(values: pd.Series, dtype: Any) -> pd.Series:
    """Unless that would change one, as a conversion of units or a value out of range may."""
    with suppress(TypeError, ValueError):
        typed = values.astype(dtype)
        if typed.isna().equals(values.isna()) and (typed.dropna() == values.dropna()).all():
            return typed
    return values


def _spellings(feature: Feature, read: pd.Series, given: pd.Series) -> dict[str, Any]:
    """The user's value for each of the cohort's levels. Empty if one cannot be traced."""
    values = list(given.dropna().unique())
    keys = as_whole_numbers(pd.Series(map(str, values), dtype="str")).map(level_key)
    by_key = dict(zip(keys.map(GENDERS) if feature.name == "gender" else keys, values, strict=True))
    exact = {str(value): value for value in values}
    found = {
        level: exact.get(level, by_key.get(level_key(level))) for level in read.dropna().unique()
    }
    return {} if any(value is None for value in found.values()) else found
