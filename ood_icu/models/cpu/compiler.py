"""How kernels are compiled, and where they are kept between runs."""

import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba.extending
from platformdirs import user_cache_path

#: A float32 matrix with any strides. Naming it in a signature compiles one version, not several.
MATRIX = numba.float32[:, :]


def _cache_folder() -> Path | None:
    """Where this code's kernels for this processor are kept, or None if that cannot be written.

    Numba notices a change to a kernel's own file but not to the files that it calls into, and two
    kinds of processor that write to one folder at once can be handed each other's kernels.
    """
    config: Any = numba.config
    features = llvm.get_host_cpu_features().flatten()
    processor = llvm.get_host_cpu_name(), features, config.CPU_NAME, config.CPU_FEATURES
    here = Path(__file__).parent
    sources = [
        path.read_bytes() for path in [*sorted(here.glob("*.py")), here.parent / "inputs.py"]
    ]
    name = sha256(repr((processor, sources)).encode()).hexdigest()[:16]
    folder = Path(config.CACHE_DIR or user_cache_path("ood_icu")) / f"kernels-{name}"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


_CACHE = _cache_folder()
# Kernels allocate nothing, so they do without Numba's reference counts.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}


def kernel(*argument_types: Any) -> Callable[[Callable], Any]:
    """Compile a function for these argument types, or for those of its first call."""

    def compile_(function: Callable) -> Any:
        config: Any = numba.config
        users_own, config.CACHE_DIR = config.CACHE_DIR, str(_CACHE)
        try:
            return numba.njit(argument_types or None, cache=bool(_CACHE), **_OPTIONS)(function)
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
