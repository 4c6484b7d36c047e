"""Importing the class or function that a `_target_` names."""

from pkgutil import resolve_name
from typing import Any

from ood_icu.errors import UserError


def import_target(target: str, called: str | None = None) -> Any:
    """`called` is how an error speaks of it, if not by its path alone."""
    try:
        return resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"Cannot import {called or target}: {error}. Install its package, or put its folder on "
            "PYTHONPATH."
        ) from None
