"""How kernels are compiled, and where they are kept between runs."""

from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba.extending
from platformdirs import user_cache_path

#: A float32 matrix with any strides. Naming it in a signature compiles one version, not several.
MATRIX = numba.float32[:, :]

# Numba notices a change to a kernel's own file but not to the files that it calls into.
_SOURCES = b"".join(
    path.read_bytes() for path in sorted(Path(__file__).parent.parent.rglob("*.py"))
)
_CACHE = Path(numba.config.CACHE_DIR or user_cache_path("ood_icu"))  # type: ignore[attr-defined]
_CACHE /= f"kernels-{sha256(_SOURCES).hexdigest()[:16]}"
# Kernels allocate nothing, so they do without Numba's reference counts.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}


def kernel(*argument_types: Any) -> Callable[[Callable], Any]:
    """Compile a function for these argument types, or for those of its first call."""

    def compile_(function: Callable) -> Any:
        config: Any = numba.config
        users_own, config.CACHE_DIR = config.CACHE_DIR, str(_CACHE)
        try:
            return numba.njit(argument_types or None, cache=True, **_OPTIONS)(function)
        finally:
            config.CACHE_DIR = users_own

    return compile_


def helper(function: Callable) -> Any:
    """Compile a function into the kernels that call it."""
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(**options)(function)


def intrinsic(define: Callable) -> Any:
    """A function written in LLVM. `define` takes a context and types; callers pass values alone."""
    return numba.extending.intrinsic(define)
