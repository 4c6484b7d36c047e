"""Matrix products and sums. A matrix that is written or read by vector has whole vectors a row."""

from typing import Any

from numba import boolean
from numpy.typing import NDArray

from ood_icu.models.cpu.compiler import MATRIX, helper, kernel
from ood_icu.models.cpu.vector import WIDTH, filled, fma, load, store, total

#: Rows of the right-hand matrix taken at a time, so that their strip stays in cache.
DEPTH = 256


@helper
def add(matrix: NDArray, row: int, column: int, vector: Any) -> None:
    store(matrix, row, column, load(matrix, row, column) + vector)


@helper
def _put(matrix: NDArray, row: int, column: int, vector: Any, accumulate: bool) -> None:
    store(matrix, row, column, load(matrix, row, column) + vector if accumulate else vector)


@kernel(MATRIX, MATRIX, MATRIX, boolean)
def matmul(out: NDArray, left: NDArray, right: NDArray, accumulate: bool) -> None:
    """`out = left @ right`, or `+=`. Only `left` may be a transposed view."""
    rows, depth = left.shape
    for first in range(0, max(depth, 1), DEPTH):
        last = min(first + DEPTH, depth)
        adding = accumulate or first > 0
        for j in range(0, right.shape[1], WIDTH):
            # Eight rows at a time, summed in registers; then the rows that are left.
            for i in range(0, rows - 7, 8):
                s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = filled(0.0)
                for k in range(first, last):
                    strip = load(right, k, j)
                    s0, s1 = fma(left[i, k], strip, s0), fma(left[i + 1, k], strip, s1)
                    s2, s3 = fma(left[i + 2, k], strip, s2), fma(left[i + 3, k], strip, s3)
                    s4, s5 = fma(left[i + 4, k], strip, s4), fma(left[i + 5, k], strip, s5)
                    s6, s7 = fma(left[i + 6, k], strip, s6), fma(left[i + 7, k], strip, s7)
                _put(out, i, j, s0, adding)
                _put(out, i + 1, j, s1, adding)
                _put(out, i + 2, j, s2, adding)
                _put(out, i + 3, j, s3, adding)
                _put(out, i + 4, j, s4, adding)
                _put(out, i + 5, j, s5, adding)
                _put(out, i + 6, j, s6, adding)
                _put(out, i + 7, j, s7, adding)
            for i in range(rows - rows % 8, rows, 2):
                other = min(i + 1, rows - 1)
                s0 = s1 = filled(0.0)
                for k in range(first, last):
                    strip = load(right, k, j)
                    s0, s1 = fma(left[i, k], strip, s0), fma(left[other, k], strip, s1)
                _put(out, i, j, s0, adding)
                if other > i:
                    _put(out, other, j, s1, adding)


@kernel(MATRIX, MATRIX, MATRIX)
def add_dots(out: NDArray, left: NDArray, right: NDArray) -> None:
    """`out += left @ right.T`, for an `out` too narrow for `matmul`."""
    for i in range(len(left)):
        for j in range(len(right)):
            dot = filled(0.0)
            for k in range(0, left.shape[1], WIDTH):
                dot = fma(load(left, i, k), load(right, j, k), dot)
            out[i, j] += total(dot)


@kernel(MATRIX, MATRIX)
def add_column_sums(out: NDArray, matrix: NDArray) -> None:
    """`out[0] += matrix.sum(0)`"""
    for i in range(len(matrix)):
        for j in range(0, matrix.shape[1], WIDTH):
            add(out, 0, j, load(matrix, i, j))


@kernel(MATRIX, MATRIX)
def repeat_row(out: NDArray, row: NDArray) -> None:
    """`out[:] = row[0]`"""
    for i in range(len(out)):
        for j in range(0, out.shape[1], WIDTH):
            store(out, i, j, load(row, 0, j))


@kernel(MATRIX)
def clear(out: NDArray) -> None:
    for i in range(len(out)):
        for j in range(0, out.shape[1], WIDTH):
            store(out, i, j, filled(0.0))


@kernel(MATRIX, MATRIX)
def transpose(out: NDArray, matrix: NDArray) -> None:
    for first in range(0, len(matrix), 8):
        for j in range(matrix.shape[1]):
            for i in range(8):
                out[j, first + i] = matrix[first + i, j]
