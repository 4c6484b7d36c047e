"""The error that users are meant to read, and importing a `_target_` with it."""

from collections.abc import Iterable
from difflib import get_close_matches
from pkgutil import resolve_name
from typing import Any

WORKER_DIED = (
    "A worker process died, as happens when memory runs out or a model's own code crashes. Run "
    "fewer at once, as with trainer.threads=1. The models that are in the store are kept."
)


class UserError(Exception):
    """Bad input. The message names the cause and the cure; commands print it with no traceback."""


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names for a message, cut short after `most`."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence for a message that suggests the likeliest of `known`, or nothing."""
    close = get_close_matches(name, list(known), 1, 0.7)
    return f" Did you mean {close[0]}?" if close else ""


class TrainingFailed(UserError):
    """The input was sound, and a model did not train, as when its loss turns NaN."""


class Incomplete(TrainingFailed):
    """Some models failed. The results of the others are in the output folder."""


def import_target(target: str, called: str | None = None) -> Any:
    """The object at a dotted path. `called` is what an error calls it, if not by that path."""
    try:
        return resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"Cannot import {called or target}: {error}. Install its package, or put its folder on "
            "PYTHONPATH."
        ) from None
