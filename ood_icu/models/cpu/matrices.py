"""Kernels on plain matrices: products, sums, and the recurrence of one direction of a GRU layer.

A matrix that is written or read by vector has a whole number of vectors in each row.
"""

from typing import Any

from numba import boolean, int64
from numpy.typing import NDArray

from ood_icu.models.cpu.compiler import (
    MATRIX,
    TILE_ROWS,
    WIDTH,
    filled,
    fma,
    helper,
    kernel,
    load,
    scratch,
    sigmoid,
    store,
    tanh,
    total,
)

#: A product works on a strip of the right-hand matrix this deep, which stays in the first cache,
#: and on this many rows of the left-hand one, which stay in the second.
DEPTH, BLOCK_ROWS = 256, 192
#: For no more rows than this, copying the strip costs more than it saves.
FEW_ROWS = 16
_strip = scratch(DEPTH)


@helper
def add(matrix: NDArray, row: int, column: int, vector: Any) -> None:
    store(matrix, row, column, load(matrix, row, column) + vector)


def _tiles(rows: int) -> Any:
    """A function that fills `out` from row `start`, in tiles of this many rows while they fit.

    LLVM unrolls the loops over a tile's rows, and then keeps all its sums in registers.
    """
    registers = scratch(rows)

    @helper
    def fill(out: NDArray, left: NDArray, strip: NDArray, start: int, j: int, adding: bool) -> int:
        sums = registers()
        while start + rows <= len(left):
            part = left[start:]
            for i in range(rows):
                store(sums, i, 0, filled(0.0))
            for k in range(len(strip)):
                vector = load(strip, k, 0)
                for i in range(rows):
                    store(sums, i, 0, fma(part[i, k], vector, load(sums, i, 0)))
            for i in range(rows):
                product = load(sums, i, 0)
                store(out, start + i, j, load(out, start + i, j) + product if adding else product)
            start += rows
        return start

    return fill


_whole_tiles, _fours, _ones = _tiles(TILE_ROWS), _tiles(4), _tiles(1)


@kernel(MATRIX, MATRIX, MATRIX, boolean)
def matmul(out: NDArray, left: NDArray, right: NDArray, accumulate: bool) -> None:
    """`out = left @ right`, or `+=`. Only `left` may be a transposed view."""
    rows, depth = left.shape
    packed = _strip()
    for first in range(0, max(depth, 1), DEPTH):
        last = min(first + DEPTH, depth)
        adding = accumulate or first > 0
        for top in range(0, rows, BLOCK_ROWS):
            block, into = left[top : top + BLOCK_ROWS, first:last], out[top:]
            # Two rows left over would be slow alone, so they and the last tile make two fours.
            whole = len(block) - 4 * (len(block) % TILE_ROWS == 2 and TILE_ROWS % 4 == 2)
            for j in range(0, right.shape[1], WIDTH):
                strip = right[first:last, j:]
                # In place, a strip's rows lie so far apart that they evict each other.
                if len(block) > FEW_ROWS:
                    for k in range(len(strip)):
                        store(packed, k, 0, load(strip, k, 0))
                    strip = packed[: len(strip)]
                done = _whole_tiles(into, block[: max(whole, 0)], strip, 0, j, adding)
                done = _fours(into, block, strip, done, j, adding)
                _ones(into, block, strip, done, j, adding)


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
    """`out[:] = matrix.T`, for a matrix whose rows are a multiple of 8."""
    for first in range(0, len(matrix), 8):
        for j in range(matrix.shape[1]):
            for i in range(8):
                out[j, first + i] = matrix[first + i, j]


# In the recurrence every matrix has a row per hour and stay, hour by hour. `before` and `after` are
# views of the same states, one hour apart. `gates` has the gates' input terms and `past` their
# state terms. Columns are the reset (r), update (z) and new (n) gates, in `torch.nn.GRU`'s order.


@kernel(*[MATRIX] * 6, int64, boolean)
def forward_in_time(
    gates: NDArray,
    past: NDArray,
    before: NDArray,
    after: NDArray,
    weight: NDArray,
    bias: NDArray,
    stays: int,
    reverse: bool,
) -> None:
    """Fill `after`. `gates` holds the projected inputs, and is left with the gates' values."""
    hidden = len(weight)
    for done in range(0, len(gates), stays):
        first = len(gates) - stays - done if reverse else done
        hour = slice(first, first + stays)
        matmul(past[hour], before[hour], weight, False)
        # Two passes: in one, each vector would wait for the whole chain of its three gates.
        for i in range(first, first + stays):
            for j in range(0, 2 * hidden, WIDTH):
                store(gates, i, j, sigmoid(load(gates, i, j) + load(past, i, j) + load(bias, 0, j)))
        for i in range(first, first + stays):
            for r in range(0, hidden, WIDTH):
                z, n = r + hidden, r + 2 * hidden
                past_new = load(past, i, n) + load(bias, 0, n)
                new = tanh(fma(load(gates, i, r), past_new, load(gates, i, n)))
                store(past, i, n, past_new)
                store(gates, i, n, new)
                store(after, i, r, fma(load(gates, i, z), load(before, i, r) - new, new))


@kernel(*[MATRIX] * 6, int64, boolean)
def backward_in_time(
    gates: NDArray,
    past: NDArray,
    before: NDArray,
    d_before: NDArray,
    d_after: NDArray,
    weight_transposed: NDArray,
    stays: int,
    reverse: bool,
) -> None:
    """Carry `d_after` back through time, leaving in `gates` and `past` their gradients."""
    hidden = before.shape[1]
    for done in range(0, len(gates), stays):
        first = done if reverse else len(gates) - stays - done
        for i in range(first, first + stays):
            for r in range(0, hidden, WIDTH):
                z, n = r + hidden, r + 2 * hidden
                reset, keep, new = load(gates, i, r), load(gates, i, z), load(gates, i, n)
                d_state = load(d_after, i, r)
                d_taken = d_state * (1.0 - keep)
                d_new = d_taken * (1.0 - new * new)
                d_keep = d_taken * keep * (load(before, i, r) - new)
                d_reset = d_new * reset * (1.0 - reset) * load(past, i, n)
                store(gates, i, r, d_reset)
                store(gates, i, z, d_keep)
                store(gates, i, n, d_new)
                store(past, i, r, d_reset)
                store(past, i, z, d_keep)
                store(past, i, n, d_new * reset)
                add(d_before, i, r, d_state * keep)
        hour = slice(first, first + stays)
        matmul(d_before[hour], past[hour], weight_transposed, True)
