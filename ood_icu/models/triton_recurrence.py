"""The recurrence as one Triton kernel each way: a program takes 16 stays of one model through
all their hours, with the state in registers."""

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
    """`states` has an hour of zeros first. `saved` takes the three gates and the new one's past."""
    model, stay, unit, live, square = _indices(stays, H, UNITS)
    weight += model * 3 * H * H + unit[:, None] * 3 * H + unit[None, :]
    bias += model * 3 * H + unit[None, :]
    real = unit[None, :] < H
    state = tl.zeros((16, UNITS), tl.float32)
    for hour in range(HOURS):
        row = (model * HOURS + hour) * stays + stay
        given, kept = inputs + row * 3 * H + unit[None, :], saved + row * 4 * H + unit[None, :]
        past_reset = _product(state, weight, square) + tl.load(bias, real, 0.0)
        past_keep = _product(state, weight + H, square) + tl.load(bias + H, real, 0.0)
        past_new = _product(state, weight + 2 * H, square) + tl.load(bias + 2 * H, real, 0.0)
        reset = tl.sigmoid(tl.load(given, live, 0.0) + past_reset)
        keep = tl.sigmoid(tl.load(given + H, live, 0.0) + past_keep)
        new = 2 * tl.sigmoid(2 * (tl.load(given + 2 * H, live, 0.0) + reset * past_new)) - 1
        state = new + keep * (state - new)
        tl.store(states + (row + (model + 1) * stays) * H + unit[None, :], state, live)
        tl.store(kept, reset, live)
        tl.store(kept + H, keep, live)
        tl.store(kept + 2 * H, new, live)
        tl.store(kept + 3 * H, past_new, live)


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
    model, stay, unit, live, square = _indices(stays, H, UNITS)
    weight += model * 3 * H * H + unit[None, :] * 3 * H + unit[:, None]  # transposed
    d_state = tl.zeros((16, UNITS), tl.float32)
    for done in range(HOURS):
        row = (model * HOURS + HOURS - 1 - done) * stays + stay
        gate, kept = row * 3 * H + unit[None, :], saved + row * 4 * H + unit[None, :]
        reset, keep = tl.load(kept, live, 0.0), tl.load(kept + H, live, 0.0)
        new, past_new = tl.load(kept + 2 * H, live, 0.0), tl.load(kept + 3 * H, live, 0.0)
        before = tl.load(states + (row + model * stays) * H + unit[None, :], live, 0.0)
        d_state += tl.load(d_after + row * H + unit[None, :], live, 0.0)
        d_new = d_state * (1 - keep) * (1 - new * new)
        d_keep = d_state * (1 - keep) * keep * (before - new)
        d_reset = d_new * reset * (1 - reset) * past_new
        tl.store(d_inputs + gate, d_reset, live)
        tl.store(d_inputs + gate + H, d_keep, live)
        tl.store(d_inputs + gate + 2 * H, d_new, live)
        tl.store(d_past + gate, d_reset, live)
        tl.store(d_past + gate + H, d_keep, live)
        tl.store(d_past + gate + 2 * H, d_new * reset, live)
        d_state = d_state * keep + _product(d_reset, weight, square)
        d_state += _product(d_keep, weight + H, square)
        d_state += _product(d_new * reset, weight + 2 * H, square)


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
    return _Recurrence.apply(gates.contiguous(), weight.contiguous(), bias.contiguous())
