"""Running a stack's members on their own batches, with autograd."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ood_icu.errors import UserError
from ood_icu.models.inputs import Inputs
from ood_icu.models.layout import Layout


class Form(Protocol):
    layout: Layout

    def __call__(self, weights: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Features and logits, (members, stays, ...), from a row of weights and a batch each."""


class ModuleForm:
    """Any `nn.Module`. It gains nothing from company, so it makes a stack of one."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        (self.network,) = networks
        self.layout = Layout(networks)

    def __call__(self, weights: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        own = {name: view[0] for name, view in self.layout.views(weights).items()}
        batch = Inputs(*(part[0] for part in inputs))
        # A network's features are whatever enters its `head`.
        features: list[Tensor] = []
        head = getattr(self.network, "head", nn.Identity())
        with head.register_forward_pre_hook(lambda _, args: features.append(args[0])):
            logits = functional_call(self.network, own, (batch,))
        if not torch.is_tensor(logits) or logits.shape != (len(batch.static_values), 2):
            raise UserError(
                f"{type(self.network).__name__}.forward must return logits of shape (stays, 2), "
                f"not {tuple(logits.shape) if torch.is_tensor(logits) else type(logits).__name__}."
            )
        return (features[-1] if features else logits)[None], logits[None]
