"""Building what the settings name, such as an optimiser, with a short error if that fails."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from ood_icu.errors import UserError


def build(key: str, part: Any, **arguments: Any) -> Any:
    """What a config names, or a copy of an object, so that no state passes from fold to fold."""
    if isinstance(part, list | tuple):
        return [build(key, each, **arguments) for each in part]
    if not (isinstance(part, Mapping) and "_target_" in part):
        return deepcopy(part)
    with blaming(key):
        return instantiate(part, _convert_="all", **arguments)


@contextmanager
def blaming(name: str, *errors: type[Exception]) -> Iterator[None]:
    errors += InstantiationException, TypeError, ValueError
    try:
        yield
    except errors as error:
        cause = str(error.__cause__ or error).splitlines()[0].rstrip(".:")
        raise UserError(f"Cannot build {name}: {cause}. Check its keys.") from None
