"""The paper's network, in stock PyTorch. The batched and compiled forms must equal it."""

import torch
from torch import Tensor, nn

from ood_icu.models.inputs import Inputs, Shape

#: Far above the paper's large model, which has under a million parameters.
MOST_LAYERS, MOST_EMBEDDING, MOST_PARAMETERS = 32, 1024, 100_000_000


class Gru(nn.Module):
    """Embeddings, a bidirectional GRU, and a linear layer on the last hour's output."""

    def __init__(self, shape: Shape, layers: int, hidden: int, embedding: int) -> None:
        super().__init__()
        self.shape, self.layers, self.hidden, self.embedding = shape, layers, hidden, embedding
        categories = len(shape.hourly_levels) + len(shape.static_levels)
        width = shape.hourly_numbers + shape.static_numbers + embedding * categories
        if layers > MOST_LAYERS or embedding > MOST_EMBEDDING:
            raise ValueError(f"the limits are layers={MOST_LAYERS} and embedding={MOST_EMBEDDING}")
        parameters = 6 * hidden * (width + hidden + (layers - 1) * 3 * hidden)
        if parameters > MOST_PARAMETERS:
            raise ValueError(
                f"hidden={hidden} gives {parameters:,} parameters; the limit is {MOST_PARAMETERS:,}"
            )
        self.gru = nn.GRU(width, hidden, layers, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * hidden, 2)
        self.hourly = nn.ModuleList(_embedding(n, embedding) for n in shape.hourly_levels)
        self.static = nn.ModuleList(_embedding(n, embedding) for n in shape.static_levels)

    def encode(self, inputs: Inputs) -> Tensor:
        hourly = [embed(inputs.hourly_codes[..., i]) for i, embed in enumerate(self.hourly)]
        static = [embed(inputs.static_codes[..., i]) for i, embed in enumerate(self.static)]
        per_stay = torch.cat([inputs.static_values, *static], -1)
        repeated = per_stay[:, None].expand(-1, inputs.hourly_values.shape[1], -1)
        states, _ = self.gru(torch.cat([inputs.hourly_values, *hourly, repeated], -1))
        return states[:, -1]

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(self.encode(inputs))


def _embedding(levels: int, width: int) -> nn.Embedding:
    table = nn.Embedding(levels, width)
    # Training may never meet "unknown", and a random row would add noise to unseen categories.
    nn.init.zeros_(table.weight[0])
    return table
