"""The error that users are meant to read."""

from collections.abc import Iterable


class UserError(Exception):
    """Bad input. The message names the cause and the cure; commands print it with no traceback."""


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names for a message, cut short after `most`."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


class Incomplete(UserError):
    """Some models failed. The results of the others are in the output folder."""
