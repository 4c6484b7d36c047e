"""A network's inputs as one vector an hour, with categories embedded."""

import torch
from torch import Tensor, nn

from ood_icu.models.inputs import Inputs, Shape


class InputEmbedding(nn.Module):
    """From `Inputs` to (stays, hours, `width`), with `embedding` numbers for each category."""

    def __init__(self, shape: Shape, embedding: int) -> None:
        super().__init__()
        self.width = input_width(shape, embedding)
        self.hourly = tables(shape.hourly_levels, embedding)
        self.static = tables(shape.static_levels, embedding)

    def forward(self, inputs: Inputs) -> Tensor:
        return embed(inputs, self.hourly, self.static)


def input_width(shape: Shape, embedding: int) -> int:
    categories = len(shape.hourly_levels) + len(shape.static_levels)
    return shape.hourly_numbers + shape.static_numbers + embedding * categories


def tables(levels: tuple[int, ...], embedding: int) -> nn.ModuleList:
    """An embedding table for each category."""
    embeddings = [nn.Embedding(count, embedding) for count in levels]
    for table in embeddings:
        # Training may never meet "unknown", and a random row would add noise to unseen categories.
        nn.init.zeros_(table.weight[0])
    return nn.ModuleList(embeddings)


def embed(inputs: Inputs, hourly: nn.ModuleList, static: nn.ModuleList) -> Tensor:
    """(stays, hours, width): each hour's inputs, followed by the stay's static ones."""
    per_hour = [table(inputs.hourly_codes[..., i]) for i, table in enumerate(hourly)]
    per_stay = [table(inputs.static_codes[..., i]) for i, table in enumerate(static)]
    stay = torch.cat([inputs.static_values, *per_stay], -1)
    repeated = stay[:, None].expand(-1, inputs.hourly_values.shape[1], -1)
    return torch.cat([inputs.hourly_values, *per_hour, repeated], -1)
