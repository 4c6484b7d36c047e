"""A GRU's recurrence on a GPU, as one Triton kernel forward and one backward.

A program takes 16 stays of one model through all their hours, with the state in registers.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

#: The fewest rows or columns that `tl.dot` takes.
TILE = 16


@triton.jit
def _product(left: tl.tensor, weight: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.dot(left, tl.load(weight, inside, 0.0), input_precision="ieee")


@triton.jit
def _indices(stays: tl.tensor, H: tl.constexpr, UNITS: tl.constexpr) -> tl.tuple:
    """This program's model, its stays (a column), all units (a row), and which of them exist."""
    stay = (tl.program_id(1) * 16 + tl.arange(0, 16))[:, None]
    unit = tl.arange(0, UNITS)
    square = (unit[:, None] < H) & (unit[None, :] < H)
    return tl.program_id(0).to(tl.int64), stay, unit, (stay < stays) & (unit[None, :] < H), square


@triton.jit
def _store_gates(out: tl.tensor, gates: tl.tuple, live: tl.tensor, H: tl.constexpr) -> None:
    for i in tl.static_range(len(gates)):
        tl.store(out + i * H, gates[i], live)


@triton.jit
def _gates(inputs: tl.tensor, past: tl.tuple, live: tl.tensor, H: tl.constexpr) -> tl.tuple:
    """One hour's reset, update (`keep`) and new gates, from their input and state terms."""
    reset = tl.sigmoid(tl.load(inputs, live, 0.0) + past[0])
    keep = tl.sigmoid(tl.load(inputs + H, live, 0.0) + past[1])
    new = 2 * tl.sigmoid(2 * (tl.load(inputs + 2 * H, live, 0.0) + reset * past[2])) - 1
    return reset, keep, new


@triton.jit
def forward_in_time(
    inputs: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    states: tl.tensor,
    saved: tl.tensor,
    stays: tl.tensor,
    HOURS: tl.constexpr,
    H: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Fill `states` after an hour of zeros, and `saved` with what the backward pass needs."""
    model, stay, unit, live, square = _indices(stays, H, UNITS)
    weight += model * 3 * H * H + unit[:, None] * 3 * H + unit[None, :]
    bias += model * 3 * H + unit[None, :]
    real = unit[None, :] < H
    state = tl.zeros((16, UNITS), tl.float32)
    for hour in range(HOURS):
        row = (model * HOURS + hour) * stays + stay
        past = (
            _product(state, weight, square) + tl.load(bias, real, 0.0),
            _product(state, weight + H, square) + tl.load(bias + H, real, 0.0),
            _product(state, weight + 2 * H, square) + tl.load(bias + 2 * H, real, 0.0),
        )
        reset, keep, new = _gates(inputs + row * 3 * H + unit[None, :], past, live, H)
        state = new + keep * (state - new)
        tl.store(states + (row + (model + 1) * stays) * H + unit[None, :], state, live)
        _store_gates(saved + row * 4 * H + unit[None, :], (reset, keep, new, past[2]), live, H)


@triton.jit
def _load_saved(saved: tl.tensor, live: tl.tensor, H: tl.constexpr) -> tl.tuple:
    reset, keep = tl.load(saved, live, 0.0), tl.load(saved + H, live, 0.0)
    return reset, keep, tl.load(saved + 2 * H, live, 0.0), tl.load(saved + 3 * H, live, 0.0)


@triton.jit
def _gate_gradients(d_state: tl.tensor, before: tl.tensor, saved: tl.tuple) -> tl.tuple:
    """The gradients of one hour's input terms and of its state terms, and its update gate."""
    reset, keep, new, past_new = saved
    d_new = d_state * (1 - keep) * (1 - new * new)
    d_keep = d_state * (1 - keep) * keep * (before - new)
    d_reset = d_new * reset * (1 - reset) * past_new
    return (d_reset, d_keep, d_new), (d_reset, d_keep, d_new * reset), keep


@triton.jit
def backward_in_time(
    d_after: tl.tensor,
    weight: tl.tensor,
    states: tl.tensor,
    saved: tl.tensor,
    d_inputs: tl.tensor,
    d_past: tl.tensor,
    stays: tl.tensor,
    HOURS: tl.constexpr,
    H: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """Fill the gradients of the gates' input and state terms, from the states' in `d_after`."""
    model, stay, unit, live, square = _indices(stays, H, UNITS)
    weight += model * 3 * H * H + unit[None, :] * 3 * H + unit[:, None]  # transposed
    d_state = tl.zeros((16, UNITS), tl.float32)
    for done in range(HOURS):
        row = (model * HOURS + HOURS - 1 - done) * stays + stay
        offset = row * 3 * H + unit[None, :]
        gates = _load_saved(saved + row * 4 * H + unit[None, :], live, H)
        before = tl.load(states + (row + model * stays) * H + unit[None, :], live, 0.0)
        d_state += tl.load(d_after + row * H + unit[None, :], live, 0.0)
        d_input_terms, d_state_terms, keep = _gate_gradients(d_state, before, gates)
        _store_gates(d_inputs + offset, d_input_terms, live, H)
        _store_gates(d_past + offset, d_state_terms, live, H)
        d_state *= keep
        for i in tl.static_range(3):
            d_state += _product(d_state_terms[i], weight + i * H, square)


def launch_options(hours: int, hidden: int) -> dict[str, int]:
    units = max(TILE, triton.next_power_of_2(hidden))
    warps = 4 if units <= 64 else 8
    return {"HOURS": hours, "H": hidden, "UNITS": units, "num_warps": warps, "num_stages": 1}


def _launch(kernel: Any, *tensors: Tensor) -> None:
    models, hours, stays, _ = tensors[0].shape
    grid = models, triton.cdiv(stays, TILE)
    kernel[grid](*tensors, stays, **launch_options(hours, tensors[1].shape[1]))


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        models, hours, stays, _ = inputs.shape
        states = inputs.new_zeros(models, hours + 1, stays, weight.shape[1])
        saved = inputs.new_empty(models, hours, stays, 4 * weight.shape[1])
        _launch(forward_in_time, inputs, weight, bias, states, saved)
        ctx.save_for_backward(weight, states, saved)
        return states[:, 1:]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_after: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, states, saved = ctx.saved_tensors
        d_inputs, d_past = (saved.new_empty(*saved.shape[:3], weight.shape[2]) for _ in range(2))
        _launch(backward_in_time, d_after.contiguous(), weight, states, saved, d_inputs, d_past)
        return d_inputs, states[:, :-1].flatten(1, 2).mT @ d_past.flatten(1, 2), d_past.sum((1, 2))


def triton_recurrence(gates: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """As `torch_recurrence`, on a GPU and with first derivatives only."""
    return _Recurrence.apply(gates.contiguous(), weight.contiguous(), bias.contiguous())
