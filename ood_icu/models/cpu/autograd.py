"""The compiled recurrence as a torch operation, for whatever needs autograd around it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ood_icu.models.batched_gru import torch_recurrence
from ood_icu.models.cpu.recurrence import backward_in_time, forward_in_time
from ood_icu.models.cpu.vector import WIDTH


def _matrices(*tensors: Tensor) -> Any:
    """Each model's part of each (K, hours, stays, ...) tensor, with a row per hour and stay."""
    return zip(*(tensor.detach().flatten(1, -2).numpy() for tensor in tensors), strict=True)


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        models, hours, stays, _ = inputs.shape
        gates = _copy(inputs)
        past = torch.empty_like(gates)
        states = gates.new_zeros(models, hours + 1, stays, weight.shape[1])
        parameters = weight.contiguous(), bias.contiguous()[:, None]
        for matrices in _matrices(gates, past, states[:, :-1], states[:, 1:], *parameters):
            forward_in_time(*matrices, stays, False)
        ctx.save_for_backward(inputs, weight, bias, gates, past, states)
        return states[:, 1:]

    @staticmethod
    def backward(ctx: Any, d_after: Tensor) -> tuple[Tensor, ...]:
        inputs, weight, bias, gates, past, states = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative is wanted, and the kernel has none
            return torch.func.vjp(torch_recurrence, inputs, weight, bias)[1](d_after)
        gates, past = _copy(gates), _copy(past)  # the kernel overwrites them
        before, d_states = states[:, :-1], torch.zeros_like(states)
        d_states[:, 1:] = d_after
        gradients = d_states[:, :-1], d_states[:, 1:]
        for matrices in _matrices(gates, past, before, *gradients, weight.mT.contiguous()):
            backward_in_time(*matrices, gates.shape[2], False)
        return gates, before.flatten(1, 2).mT @ past.flatten(1, 2), past.sum((1, 2))


def compiled_recurrence(gates: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """As `torch_recurrence`, on a CPU and in float32."""
    hidden = weight.shape[1]
    if not (spare := -hidden % WIDTH):
        return _Recurrence.apply(gates, weight, bias)

    # The kernel works on whole vectors. Units with no weights fill the last, and stay at zero.
    def widened(per_gate: Tensor) -> Tensor:
        return pad(per_gate.unflatten(-1, (3, hidden)), (0, spare)).flatten(-2)

    weight = pad(widened(weight), (0, 0, 0, spare))
    return _Recurrence.apply(widened(gates), weight, widened(bias))[..., :hidden]
