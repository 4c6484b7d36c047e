"""One direction of one GRU layer, forward and backward.

Every matrix has a row per hour and stay, hour by hour. `before` and `after` are views of the same
states, one hour apart. Columns are the reset, update and new gates, in `torch.nn.GRU`'s order.
"""

from numba import boolean, int64
from numpy.typing import NDArray

from ood_icu.models.cpu.compiler import MATRIX, kernel
from ood_icu.models.cpu.matrices import add, matmul
from ood_icu.models.cpu.vector import WIDTH, fma, load, sigmoid, store, tanh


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
    """Carry `d_after` back through time, leaving in `gates` and `past` their own gradients."""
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
