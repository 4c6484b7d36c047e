"""How kernels are compiled and cached, and a SIMD vector of floats, which Numba lacks.

LLVM's own vectoriser gives up on loops as short as a GRU's, and would not keep a tile of a product
in registers. It does map an explicit vector onto whatever registers the CPU has.
"""

import operator
import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba.extending
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import models, overload, register_model
from numba.np.arrayobj import populate_array
from platformdirs import user_cache_path

#: A float32 matrix with any strides. Naming it in a signature compiles one version, not several.
MATRIX = numba.float32[:, :]
_CONFIG: Any = numba.config


def _cache_folder() -> Path | None:
    """Where this code's kernels for this processor are kept, or None if that cannot be written.

    Numba notices a change to a kernel's own file but not to the files that it calls into, and two
    kinds of processor that write to one folder at once can be handed each other's kernels.
    """
    features = llvm.get_host_cpu_features().flatten()
    processor = llvm.get_host_cpu_name(), features, _CONFIG.CPU_NAME, _CONFIG.CPU_FEATURES
    here = Path(__file__).parent
    paths = [*sorted(here.glob("*.py")), here.parent / "inputs.py"]
    sources = [path.read_bytes() for path in paths]
    name = sha256(repr((processor, sources)).encode()).hexdigest()[:16]
    folder = Path(_CONFIG.CACHE_DIR or user_cache_path("ood_icu")) / f"kernels-{name}"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


_CACHE = _cache_folder()
# Kernels allocate nothing, so they do without Numba's reference counts.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}


def kernel(*argument_types: Any) -> Callable[[Callable], Any]:
    """Compile a function for these argument types, or for those of its first call."""

    def compile_(function: Callable) -> Any:
        users_folder, _CONFIG.CACHE_DIR = _CONFIG.CACHE_DIR, str(_CACHE)
        try:
            return numba.njit(argument_types or None, cache=bool(_CACHE), **_OPTIONS)(function)
        finally:
            _CONFIG.CACHE_DIR = users_folder

    return compile_


def helper(function: Callable) -> Any:
    """Compile a function into the kernels that call it."""
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(**options)(function)


def intrinsic(define: Callable) -> Any:
    """A function written in LLVM. `define` takes a context and types; callers pass values alone."""
    return numba.extending.intrinsic(define)


_FEATURES = _CONFIG.CPU_FEATURES or codegen.get_host_cpu_features()
#: Floats in a vector, and the vectors that a tile of a product keeps in registers. A vector is two
#: of AVX-512's 32 registers, two of AVX2's 16 or four of ARM's 32; the rest hold the operands.
WIDTH, TILE_ROWS = (32, 8) if "+avx512f" in _FEATURES else (16, 6)
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)


class VectorType(types.Type):
    pass


VECTOR = VectorType("Vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, _FLOATS)


def _as_vector(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    if value_type == VECTOR:
        return value
    number = context.cast(builder, value, value_type, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _emit(build: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation for `build(builder, *vectors)`; a number fills a whole vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return build(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    return generate


def _llvm(name: str) -> Callable[..., Any]:
    """A `build` that calls LLVM's intrinsic of this name."""

    def build(builder: Any, *vectors: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * len(vectors))
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32")
        return builder.call(function, vectors)

    return build


def _overload(symbol: Callable, instruction: Callable[..., Any]) -> None:
    """Let an arithmetic operator take vectors."""
    operation = intrinsic(lambda _, a, b: (VECTOR(a, b), _emit(instruction)))
    overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if VECTOR in (a, b) else None)


_overload(operator.add, ir.IRBuilder.fadd)
_overload(operator.sub, ir.IRBuilder.fsub)
_overload(operator.mul, ir.IRBuilder.fmul)
_overload(operator.truediv, ir.IRBuilder.fdiv)


def _clip(builder: Any, x: Any, low: Any, high: Any) -> Any:
    # Ordered comparisons let NaN through, so that a diverged model is noticed.
    x = builder.select(builder.fcmp_ordered("<", x, low), low, x)
    return builder.select(builder.fcmp_ordered(">", x, high), high, x)


def _to_exponent(builder: Any, x: Any) -> Any:
    bits = builder.shl(builder.bitcast(x, _INTEGERS), _INTEGERS([23] * WIDTH))
    return builder.bitcast(bits, _FLOATS)


#: A vector with this number throughout.
filled = intrinsic(lambda _, x: (VECTOR(x), _emit(lambda _, x: x)))
sqrt = intrinsic(lambda _, x: (VECTOR(x), _emit(_llvm("sqrt"))))
#: a * b + c
fma = intrinsic(lambda _, a, b, c: (VECTOR(a, b, c), _emit(_llvm("fmuladd"))))
clip = intrinsic(lambda _, x, low, high: (VECTOR(x, low, high), _emit(_clip)))
#: The float whose exponent field is the lowest bits of x.
to_exponent = intrinsic(lambda _, x: (VECTOR(x), _emit(_to_exponent)))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """A pointer to the vector at `matrix[row, column]`, from those three arguments."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    row, column = (context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2))
    row_bytes = builder.mul(row, builder.extract_value(array.strides, 0))
    start = builder.bitcast(builder.gep(array.data, [column]), cgutils.voidptr_t)
    return builder.bitcast(builder.gep(start, [row_bytes]), _FLOATS.as_pointer())


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + WIDTH]`, of a matrix whose rows are contiguous."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return VECTOR(matrix, row, column), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values), align=4)

    return types.void(matrix, row, column, VECTOR), generate


def scratch(rows: int) -> Any:
    """A function that gives a kernel room for this many vectors on its own stack, as a matrix."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():  # Numba's own way would fill it with zeros at every call
            room = builder.alloca(ir.ArrayType(_FLOATS, rows))
        room.align = 64
        view = context.make_array(MATRIX)(context, builder)
        data = builder.bitcast(room, ir.FloatType().as_pointer())
        shape = [cgutils.intp_t(rows), cgutils.intp_t(WIDTH)]
        strides = [cgutils.intp_t(4 * WIDTH), cgutils.intp_t(4)]
        populate_array(view, data, shape, strides, 4, None)
        return view._getvalue()

    return intrinsic(lambda _: (MATRIX(), generate))


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of a vector's floats."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _FLOATS])
        name = f"llvm.vector.reduce.fadd.v{WIDTH}f32"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [ir.FloatType()(0), values[0]], fastmath=["reassoc"])

    return types.float32(VECTOR), generate


@helper
def sigmoid(x: Any) -> Any:
    """1 / (1 + 2^power), with the power's whole part in the exponent and a polynomial for the rest.

    It is within 2e-7 of the true value.
    """
    power = clip(x * -1.4426950408889634, -120.0, 120.0)
    # Adding this rounds, and leaves the biased whole part in the low bits.
    rounder = 1.5 * 2**23 + 127
    rounded = power + rounder
    rest = power - (rounded - rounder)
    series = fma(rest, 1.3390863365e-3, 9.6760319183e-3)
    series = fma(fma(fma(series, rest, 5.5503571142e-2), rest, 0.24022107485), rest, 0.69314718803)
    return 1.0 / fma(fma(series, rest, 1.0000000755), to_exponent(rounded), 1.0)


@helper
def tanh(x: Any) -> Any:
    return fma(sigmoid(x + x), 2.0, -1.0)
