"""A model's folder may come from anyone, and importing a module runs its code."""

import re
from collections.abc import Collection, Mapping
from importlib.resources import files
from pkgutil import resolve_name
from typing import Any

from ood_icu.errors import UserError
from ood_icu.models.spec import SCIKIT_LEARN
from ood_icu.training.model import Model


def check_model(model: Model, trust: Collection[str]) -> None:
    """Refuse a model that needs any code but ood_icu's own and that of the modules in `trust`."""
    _check_class(model.spec.target, trust)
    if model.spec.target == SCIKIT_LEARN or "skops" in model.weights:
        from ood_icu.models.scikit import untrusted_types

        for name in untrusted_types(model.weights, trust):
            raise _refusal(name)


def check_source(config: Mapping[str, Any], trust: Collection[str]) -> None:
    """Refuse a source that needs other code, or that downloads from an address of its own."""
    _check_class(config["_target_"], trust)
    choices = (files("ood_icu.conf") / "data").iterdir()
    known = re.findall(r"url: (\S+)", "".join(file.read_text("utf-8") for file in choices))
    if config.get("url") not in (None, *known):
        raise UserError(
            "The folder's own data comes from an address that ood_icu does not know. Name the "
            "cohort to score yourself, with data=NAME."
        )


def _check_class(target: Any, trust: Collection[str]) -> None:
    """Refuse a class's dotted path, before importing it, unless its module can be trusted."""
    if not (isinstance(target, str) and _within(target, ("ood_icu", *trust))):
        raise _refusal(str(target))
    if not _within(target, trust):
        try:
            found = resolve_name(target)
        except (ImportError, AttributeError, ValueError):
            raise UserError(f"This ood_icu has no {target[:80]}. Upgrade it.") from None
        # A dotted path can lead out again, through a name that a module imports.
        if not (isinstance(found, type) and _within(found.__module__, ["ood_icu"])):
            raise _refusal(target)


def _within(name: str, modules: Collection[str]) -> bool:
    return name.replace(":", ".").startswith(tuple(f"{module}." for module in modules))


def _refusal(name: str) -> UserError:
    module = name.replace(":", ".").rpartition(".")[0]
    return UserError(
        f"The folder asks to load {name[:80]}, which is not part of ood_icu and could run any "
        f"code. If you know and trust it, add 'trust=[{module[:80]}]'."
    )
