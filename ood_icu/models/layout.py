"""Where each parameter of a network lies in a model's row of a stack."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor, nn

#: Every parameter starts on a multiple of this many floats, for the CPU kernel's vectors.
ALIGNMENT = 32


def trainable(network: nn.Module) -> dict[str, nn.Parameter]:
    return {name: p for name, p in network.named_parameters() if p.requires_grad}


class WeightLayout:
    """One flat layout for networks that differ only in size, such as that of their vocabularies.

    Each parameter is padded to the largest model's. Those named in `transposed` lie as
    (inputs, outputs), the way that products read them.
    """

    def __init__(self, networks: Sequence[nn.Module], transposed: Sequence[str] = ()) -> None:
        self.transposed = transposed
        models = [trainable(network) for network in networks]
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.offsets: dict[str, int] = {}
        self.size = 0
        for name in models[0]:
            shape = tuple(map(max, zip(*(model[name].shape for model in models), strict=True)))
            self.shapes[name] = shape[::-1] if name in transposed else shape
            self.offsets[name] = self.size
            self.size += -(-prod(shape) // ALIGNMENT) * ALIGNMENT

    def views(self, rows: Tensor) -> dict[str, Tensor]:
        """(models, size) as named tensors of shape (models, ...)."""
        # One split, not a slice each: its gradient is a single concatenation.
        pieces = rows.split(torch.tensor([*self.offsets.values(), self.size]).diff().tolist(), 1)
        return {
            name: piece[:, : prod(shape)].reshape(len(rows), *shape)
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }

    def positions(self, network: nn.Module) -> Tensor:
        """The place in a row of each of this network's weights, in the network's own order."""
        places = self.views(torch.arange(self.size, dtype=torch.int32)[None])
        parts = []
        for name, parameter in trainable(network).items():
            place = places[name][0].T if name in self.transposed else places[name][0]
            parts.append(place[tuple(map(slice, parameter.shape))].flatten())
        return torch.cat(parts)
