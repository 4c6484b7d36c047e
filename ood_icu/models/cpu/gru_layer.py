"""`torch.nn.GRU` on the compiled recurrence, inside any network.

On a CPU, PyTorch takes a dozen small operations for each hour, and their overhead is most of a
training step. The weights, their names and the random numbers of dropout all stay PyTorch's own.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, linear

from ood_icu.models.batched_gru import DIRECTIONS
from ood_icu.models.cpu.autograd import compiled_recurrence

#: Stays times the square of the hidden size. Above it, an hour's product is large enough for
#: PyTorch to share among cores, and the kernel has only one.
MOST_WORK_AN_HOUR = 2**21


class CompiledGru(nn.GRU):
    """It leaves to `nn.GRU` whatever the kernel does not compute, and all but training."""

    def forward(self, input: Any, hx: Tensor | None = None) -> Any:
        if not self._suits(input, hx):
            return super().forward(input, hx)
        hours, last = input.transpose(0, 1) if self.batch_first else input, []
        directions = DIRECTIONS[: 1 + self.bidirectional]
        for layer in range(self.num_layers):
            hours = dropout(hours, self.dropout) if layer else hours.contiguous()
            states = [self._run(hours, layer, direction) for direction in directions]
            last += [own[hour] for own, hour in zip(states, (-1, 0), strict=False)]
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

    def _suits(self, input: Any, start: Tensor | None) -> bool:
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
