"""A stored result's key: a hash of its inputs, its settings and the code that made it."""

import ast
import hashlib
import inspect
import json
import sys
from dataclasses import asdict, is_dataclass
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numpy as np

from ood_icu.errors import UserError

PACKAGE = Path(__file__).parent.parent


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_plain).encode()).hexdigest()[
        :32
    ]


@cache
def package_code(*folders: str) -> str:
    """A hash of these parts of ood_icu."""
    paths = sorted(path for folder in folders for path in (PACKAGE / folder).rglob("*.py"))
    return digest([path.read_bytes() for path in paths])


@cache
def class_code(kind: type) -> str:
    """A hash of a class's module and of those that it imports from the same project.

    Installed libraries that it imports count by their versions.
    """
    module = sys.modules[kind.__module__]
    if not getattr(module, "__file__", None):
        raise UserError(
            f"{kind.__name__} is not defined in a file, so the store cannot tell when it changes. "
            "Move it into a module and import it."
        )
    own = kind.__module__.partition(".")[0]
    found: dict[str, Any] = {}
    waiting = [kind.__module__]
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        file = getattr(sys.modules.get(name), "__file__", None)
        if name in found or file is None or top in (*sys.stdlib_module_names, "ood_icu"):
            continue
        if top != own and "site-packages" in Path(file).parts:
            found[top] = getattr(sys.modules[top], "__version__", None)
        else:
            found[name] = Path(file).read_bytes()
            waiting += _imports(name) if file.endswith(".py") else []
    return digest(found)


def _imports(name: str) -> list[str]:
    module = sys.modules[name]
    names = []
    for node in ast.walk(ast.parse(Path(inspect.getfile(module)).read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.__package__)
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
    raise TypeError(f"cannot hash {value!r}")
