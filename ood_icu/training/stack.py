"""A stack: independent networks that train side by side, each with a row of every tensor."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ood_icu.models.layout import Layout, trainable
from ood_icu.protocol.environments import Rows
from ood_icu.training.encoder import Encoder
from ood_icu.training.filled import Filled
from ood_icu.training.job import Job

#: `torch.optim.Adam`'s defaults.
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Member(NamedTuple):
    job: Job
    encoder: Encoder
    network: nn.Module


class Block(NamedTuple):
    """A run of training steps for some of a stack's members. -1 pads where a member has no stay."""

    members: list[int]
    rows: Rows  # (members, steps, batches a step, stays)
    environments: Rows  # (members, steps, batches a step)


class Stack(ABC):
    """Holds the members' state. Subclasses differ only in what does the arithmetic."""

    def __init__(
        self, members: Sequence[Member], layout: Layout, filled: Filled, device: torch.device
    ) -> None:
        self.members, self.filled, self.device = members, filled, device
        self.positions = [layout.positions(member.network).to(device) for member in members]
        self.weights, self.first, self.second = torch.zeros(
            3, len(self), layout.size, device=device
        )
        self.steps = torch.zeros(len(self), dtype=torch.int64, device=device)
        for row, places, member in zip(self.weights, self.positions, members, strict=True):
            own = trainable(member.network).values()
            row[places] = nn.utils.parameters_to_vector(own).detach().to(device)

        def stacked(arrays: list[Any], dtype: type) -> Tensor:
            return torch.tensor(np.array(arrays, dtype), device=device)

        self.mean = stacked([member.encoder.mean for member in members], np.float32)
        self.scale = stacked([member.encoder.scale for member in members], np.float32)
        self.lookup = stacked([member.encoder.lookup(filled) for member in members], np.int32)

    def __len__(self) -> int:
        return len(self.members)

    @abstractmethod
    def train_on(self, block: Block) -> list[float]:
        """Take every step of the block. Returns the sum of each member's losses."""

    @abstractmethod
    def log_odds(self, rows: Mapping[int, Rows]) -> dict[int, NDArray[np.float32]]:
        """For each member named, its log odds on its own rows."""

    def export(self, member: int) -> dict[str, NDArray]:
        """The member's current weights, as its network's `state_dict`."""
        network = self.members[member].network
        weights = self.weights[member].index_select(0, self.positions[member])
        nn.utils.vector_to_parameters(weights, trainable(network).values())
        return {name: _copy(value) for name, value in network.state_dict().items()}

    def snapshot(self, member: int) -> dict[str, NDArray]:
        """The member's state, free of padding, so that any stack on any device can restore it."""
        state = {
            name: getattr(self, name)[member].index_select(0, self.positions[member])
            for name in ("weights", "first", "second")
        }
        return {name: _copy(value) for name, value in (state | self.other_state(member)).items()}

    def restore(self, member: int, snapshot: Mapping[str, NDArray]) -> None:
        for name in ("weights", "first", "second"):
            values = torch.tensor(snapshot[name], device=self.device)
            getattr(self, name)[member, self.positions[member]] = values
        for name, tensor in self.other_state(member).items():
            tensor.copy_(torch.tensor(snapshot[name]))

    def other_state(self, member: int) -> dict[str, Tensor]:
        """Views of what else training changes."""
        buffers = self.members[member].network.named_buffers(prefix="buffer")
        return {"steps": self.steps[member], **dict(buffers)}


def _copy(tensor: Tensor) -> NDArray:
    return tensor.detach().cpu().numpy().copy()
