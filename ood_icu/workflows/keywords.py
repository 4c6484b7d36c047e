"""The config's groups of keys, as Python's callers give them."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar, cast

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
