"""The config's groups of keys, as Python's callers give them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeVar, cast

from ood_icu.analysis.settings import Intervals, Privacy, RankingRule, Rules, Tolerance
from ood_icu.errors import UserError, did_you_mean, listing

T = TypeVar("T")
#: In place of its dataclass, a group of keys can be a dict of those that differ from the defaults.
Keys = Mapping[str, Any] | None


def typed(kind: type[T], value: Any, key: str) -> T:
    """The settings class `kind` from a dict of its fields, or from None."""
    if isinstance(value, kind):
        return value
    known = [field.name for field in fields(cast(Any, kind))]
    if not isinstance(value, Mapping | None):
        raise UserError(f"{key} is {value!r}. Give a dict with any of: {listing(known)}.")
    for name in (value or {}).keys() - set(known):
        raise UserError(
            f"Unknown key {'.'.join(filter(None, (key, name)))}.{did_you_mean(name, known)}"
        )
    return kind(**value or {})


def rules_of(
    ranking: RankingRule | Keys,
    intervals: Intervals | Keys,
    tolerance: Tolerance | Keys,
    privacy: Privacy | Keys,
    threshold: float | None = None,
    bands: Mapping[str, Sequence[float]] | None = None,
    period: Any = None,
) -> Rules:
    return Rules(
        typed(RankingRule, ranking, "ranking"),
        typed(Intervals, intervals, "intervals"),
        typed(Tolerance, tolerance, "tolerance"),
        typed(Privacy, privacy, "privacy"),
        threshold=threshold,
        bands=dict(bands or {}),
        period=period,
    )


def names_of(sites: Any) -> list[str]:
    """One name or several, perhaps as numbers, in order and as text."""
    several = isinstance(sites, Iterable) and not isinstance(sites, str)
    return sorted({str(name) for name in (sites if several else [sites])})
