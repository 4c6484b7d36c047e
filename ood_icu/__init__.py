"""Find the hospitals where a clinical model does worse, and whether local data fixes it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ood_icu.data.cohort.cohort import Cohort
    from ood_icu.errors import UserError
    from ood_icu.results.result import Result
    from ood_icu.workflows.audit import validate
    from ood_icu.workflows.loho import leave_one_out
    from ood_icu.workflows.trained_model import load_model

__all__ = ["Cohort", "Result", "UserError", "leave_one_out", "load_model", "validate"]

#: Each name is imported when it is first used, so that `import ood_icu` is instant.
_MODULES = {
    "Cohort": "data.cohort.cohort",
    "Result": "results.result",
    "UserError": "errors",
    "leave_one_out": "workflows.loho",
    "load_model": "workflows.trained_model",
    "validate": "workflows.audit",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ood_icu' has no attribute {name!r}")
    return getattr(import_module(f"ood_icu.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
