"""A stored result's key: a hash of its inputs, its settings and the code that made it."""

import ast
import hashlib
import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

import numpy as np

from ood_icu.errors import UserError, import_target

PACKAGE = Path(__file__).parent.parent
#: The libraries whose versions `run.json` records, where they are installed.
LIBRARIES = (
    *("ood_icu", "torch", "pytorch-lightning", "numba", "numpy", "scipy", "pandas", "pyarrow"),
    *("scikit-learn", "skops", "lightgbm", "xgboost", "xgboost-cpu", "catboost"),
)
#: Packages whose code counts by the versions of these distributions.
VERSIONED = {
    "torch": ("torch",),
    "pytorch_lightning": ("pytorch-lightning",),
    "sklearn": ("scikit-learn",),
    "lightgbm": ("lightgbm",),
    "xgboost": ("xgboost", "xgboost-cpu"),
    "catboost": ("catboost",),
}


def digest(*parts: Any) -> str:
    """A short hash of settings, arrays, classes and estimators."""
    text = json.dumps(parts, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@cache
def package_code(*folders: str) -> str:
    """A hash of these parts of ood_icu."""
    paths = sorted(path for folder in folders for path in (PACKAGE / folder).rglob("*.py"))
    return digest([path.read_bytes() for path in paths])


def outside_code(value: Any) -> list[str]:
    """A hash of the code behind each class, estimator and `_target_` that `value` holds."""
    if isinstance(value, Mapping):
        target = value.get("_target_")
        named = [_module_code(_module_of(target))] if isinstance(target, str) else []
        return named + outside_code([value[key] for key in sorted(value, key=str)])
    if isinstance(value, list | tuple):
        return [code for item in value for code in outside_code(item)]
    if isinstance(value, type):
        return [class_code(value)]
    if hasattr(value, "get_params"):
        return [class_code(type(value)), *outside_code(value.get_params(deep=False))]
    return []


def class_code(kind: type) -> str:
    """A hash of the module of a user's class, and of all that it imports from the same project.

    Installed libraries that it imports count by their versions.
    """
    if not getattr(sys.modules[kind.__module__], "__spec__", None):
        raise UserError(
            f"{kind.__name__} is not defined in a module, so the store cannot tell when it "
            "changes. Move it into a file of its own and import it."
        )
    return _module_code(kind.__module__)


def _module_of(target: str) -> str:
    """The module that defines a `_target_`. Those of known libraries are not imported."""
    top = target.partition(".")[0]
    if top in (*VERSIONED, "ood_icu"):
        return top
    return import_target(target).__module__


def _module_code(start: str) -> str:
    """A hash of the module `start`, and of all that it imports, directly or not."""
    project = start.partition(".")[0]
    if project in VERSIONED:
        return digest(releases(*VERSIONED[project]))
    contents: dict[str, Any] = {}
    waiting = [start]
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if name in contents or top in (*sys.stdlib_module_names, "ood_icu"):
            continue
        if top != project and _is_installed(top):
            contents[top] = releases(*_libraries().get(top, ()))
        elif module := _find(name):
            path = Path(str(module.origin))
            contents[name] = path.read_bytes()
            if path.suffix == ".py":
                waiting += _imports(contents[name], module.parent)
    return digest(contents)


def library_versions() -> dict[str, str]:
    return {library: _version(library) for library in LIBRARIES if _version(library)}


def releases(*libraries: str) -> list[str]:
    """These libraries' versions, less the tag that tells a CPU build from a GPU build."""
    return [_version(library).partition("+")[0] for library in libraries]


@cache
def _version(library: str) -> str:
    try:
        return version(library)
    except PackageNotFoundError:
        return ""


_libraries = cache(packages_distributions)


def _is_installed(package: str) -> bool:
    """Whether a package lies where an installer put it, and not in a project that someone edits."""
    with suppress(ImportError, ValueError):
        if spec := find_spec(package):
            places = spec.submodule_search_locations or [str(spec.origin)]
            return all(_holds_libraries(Path(place).parent, package) for place in places)
    return False


def _holds_libraries(folder: Path, package: str) -> bool:
    """Whether an installer fills this folder. `pip install --target` uses one of any name."""
    if folder.name in ("site-packages", "dist-packages"):
        return True
    return any(folder.glob("*.dist-info")) and package in _libraries()


def _find(name: str) -> ModuleSpec | None:
    with suppress(Exception):  # it imports the parent, which may be meant for another system
        module = find_spec(name)
        return module if module and module.has_location else None
    return None


def _imports(code: bytes, package: str | None) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | bytes):
        return hashlib.sha256(value if isinstance(value, bytes) else value.tobytes()).hexdigest()
    if isinstance(value, Path):
        # Files count by their content, which the caller adds; a folder may move.
        return value.name if value.suffix and not value.expanduser().is_dir() else None
    if is_dataclass(value) and not isinstance(value, type):
        return [type(value).__name__, asdict(value)]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, type):
        return [value.__module__, value.__qualname__]
    if hasattr(value, "get_params"):
        return [type(value), value.get_params(deep=False)]
    raise UserError(
        f"The store cannot tell when {value!r} changes. Give it as a config with a _target_, or "
        "use leave_one_out, which keeps no store."
    )
