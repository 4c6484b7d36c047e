"""`torch.nn.GRU` on the compiled recurrence, inside any network.

On a CPU, PyTorch takes a dozen small operations for each hour, and their overhead is most of a
training step. The weights, their names and the random numbers of dropout all stay PyTorch's own.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, linear, pad

from ood_icu.models.batched_gru import DIRECTIONS, torch_recurrence
from ood_icu.models.cpu.compiler import WIDTH
from ood_icu.models.cpu.matrices import backward_in_time, forward_in_time

#: Stays times the square of the hidden size. Above it, an hour's product is large enough for
#: PyTorch to share among cores, and the kernel has only one.
MOST_WORK_AN_HOUR = 2**21


class CompiledGru(nn.GRU):
    """An `nn.GRU` that trains on the kernel where it can, and is the stock layer otherwise."""

    def forward(self, input: Any, hx: Tensor | None = None) -> Any:
        if not self._kernel_applies(input, hx):
            return super().forward(input, hx)
        hours = input.transpose(0, 1) if self.batch_first else input
        directions = DIRECTIONS if self.bidirectional else DIRECTIONS[:1]
        last = []
        for layer in range(self.num_layers):
            hours = dropout(hours, self.dropout) if layer else hours.contiguous()
            states = [self._run(hours, layer, direction) for direction in directions]
            # The forward direction ends at the last hour, and the reverse one at the first.
            last += [state[end] for state, end in zip(states, (-1, 0), strict=False)]
            hours = torch.cat(states, -1)
        return hours.transpose(0, 1) if self.batch_first else hours, torch.stack(last)

    def _run(self, hours: Tensor, layer: int, direction: str) -> Tensor:
        """The states of one direction of one layer, as (hours, stays, hidden)."""
        weight, bias, past_weight, past_bias = (
            getattr(self, f"{kind}_l{layer}{direction}")
            for kind in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
        )
        gates = linear(hours, weight, bias)
        gates = gates.flip(0) if direction else gates
        states = compiled_recurrence(gates[None], past_weight.T[None], past_bias[None]).squeeze(0)
        return states.flip(0) if direction else states

    def _kernel_applies(self, input: Any, start: Tensor | None) -> bool:
        if not (self.training and self.bias and torch.is_tensor(input) and input.dim() == 3):
            return False
        self.check_input(input, None)
        if start is not None:
            self.check_forward_args(input, start, None)
            if start.requires_grad or start.any():
                return False
        stays = input.shape[0 if self.batch_first else 1]
        return (
            input.is_cpu
            and input.dtype == torch.float32
            and input.numel() > 0
            and stays * self.hidden_size**2 <= MOST_WORK_AN_HOUR
            and not (torch.is_autocast_enabled("cpu") or torch.jit.is_tracing())
        )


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
    spare = -hidden % WIDTH
    if not spare:
        return _Recurrence.apply(gates, weight, bias)

    # The kernel works on whole vectors. Units with no weights fill the last, and stay at zero.
    def widened(per_gate: Tensor) -> Tensor:
        return pad(per_gate.unflatten(-1, (3, hidden)), (0, spare)).flatten(-2)

    weight = pad(widened(weight), (0, 0, 0, spare))
    return _Recurrence.apply(widened(gates), weight, widened(bias))[..., :hidden]
