"""The compiled recurrence as a torch operation, for objectives that need autograd around it."""

from typing import Any

import torch
from torch import Tensor

from ood_icu.models.cpu.recurrence import backward_in_time, forward_in_time


def _matrices(*tensors: Tensor) -> Any:
    """Each model's part of each (K, hours, stays, ...) tensor, with a row per hour and stay."""
    return zip(*(tensor.detach().flatten(1, -2).numpy() for tensor in tensors), strict=True)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        models, hours, stays, _ = inputs.shape
        gates = inputs.clone(memory_format=torch.contiguous_format)
        past = torch.empty_like(gates)
        states = gates.new_zeros(models, hours + 1, stays, weight.shape[1])
        parameters = weight.contiguous(), bias.contiguous()[:, None]
        for matrices in _matrices(gates, past, states[:, :-1], states[:, 1:], *parameters):
            forward_in_time(*matrices, stays, False)
        ctx.save_for_backward(gates, past, states, weight)
        return states[:, 1:]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_after: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gates, past, states, weight = ctx.saved_tensors
        before, d_states = states[:, :-1], torch.zeros_like(states)
        d_states[:, 1:] = d_after
        gradients = d_states[:, :-1], d_states[:, 1:]
        for matrices in _matrices(gates, past, before, *gradients, weight.mT.contiguous()):
            backward_in_time(*matrices, gates.shape[2], False)
        return gates, before.flatten(1, 2).mT @ past.flatten(1, 2), past.sum((1, 2))


def compiled_recurrence(gates: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _Recurrence.apply(gates, weight, bias)
