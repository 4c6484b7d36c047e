"""What a table cannot say about itself."""

import codecs
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, Self

from ood_icu.errors import UserError, listing


class Scale(StrEnum):
    """What a score is. Points are any numbers that only rank."""

    probability = "probability"
    percent = "percent"
    logit = "logit"
    points = "points"


@dataclass(frozen=True)
class Reading:
    """The keys that apply to any table, as docs/tables.md explains them."""

    encoding: str = "utf-8"
    #: Values that stand for "not known", such as -1.
    missing: list[Any] = field(default_factory=list)
    #: The values of a label that count as 1, and as 0.
    event: list[Any] = field(default_factory=list)
    non_event: list[Any] = field(default_factory=list)
    #: Of dates that are not ISO 8601, as `strptime` takes it.
    time_format: str | None = None
    scale: str | None = None

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
            object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
        except LookupError:
            raise UserError(
                f"encoding is {self.encoding!r}. Name one such as utf-8, cp1252 or utf-16."
            ) from None
        if self.scale not in (None, *Scale):
            raise UserError(f"scale is {self.scale!r}. Choose from {listing(Scale)}.")
        for key in ("missing", "event", "non_event"):
            object.__setattr__(self, key, as_list(getattr(self, key)))
        if both := spellings(self.event) & spellings(self.non_event):
            raise UserError(f"event and non_event both list {listing(both)}. Keep it in one.")

    @classmethod
    def of(cls, settings: object) -> Self:
        """From the attributes of these names that a config or a source has set."""
        values = {f.name: getattr(settings, f.name, None) for f in fields(cls)}
        return cls(**{key: value for key, value in values.items() if value is not None})


def as_list(value: Any) -> list[Any]:
    """A key that takes a list also takes one value."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | set) else [value]


def spellings(values: list[Any]) -> set[str]:
    """Values from the config, in the form in which they are compared with a table's text."""
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
    return {str(value).strip().lower() for value in whole}
