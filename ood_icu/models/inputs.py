"""The shape of a network's inputs, and the inputs themselves. Importing this needs no torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


class Shape(NamedTuple):
    """How many numbers there are, and how many levels each category has, "unknown" included."""

    hours: int
    hourly_numbers: int
    hourly_levels: tuple[int, ...]
    static_numbers: int
    static_levels: tuple[int, ...]


class Inputs(NamedTuple):
    """A batch of stays: numbers filled and scaled, categories as codes with 0 for "unknown"."""

    hourly_values: Tensor  # (stays, hours, hourly numbers)
    hourly_codes: Tensor  # (stays, hours, hourly categories)
    static_values: Tensor  # (stays, static numbers)
    static_codes: Tensor  # (stays, static categories)


class CohortArrays(NamedTuple):
    """A whole cohort before any model has scaled its numbers or looked up its codes."""

    hourly_values: Any  # (stays, hours, numbers)
    hourly_codes: Any  # (stays, hours, categories)
    static_values: Any  # (stays, numbers)
    static_codes: Any  # (stays, categories)
