"""Building what the settings name, such as an optimiser, with a short error if that fails."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from ood_icu.errors import UserError


def build(key: str, part: Any, **arguments: Any) -> Any:
    """The object that a config names. An object is copied, so that no state passes among folds."""
    if isinstance(part, list | tuple):
        return [build(key, item, **arguments) for item in part]
    if not (isinstance(part, Mapping) and "_target_" in part):
        return deepcopy(part)
    with build_errors(key):
        return instantiate(part, _convert_="all", **arguments)


@contextmanager
def build_errors(name: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn a failure to build `name` into a short error for the user."""
    errors += InstantiationException, TypeError, ValueError
    try:
        yield
    except errors as error:
        cause = str(error.__cause__ or error).splitlines()[0].rstrip(".:")
        raise UserError(f"Cannot build {name}: {cause}. Check its keys.") from None
