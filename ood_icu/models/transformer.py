"""A Transformer encoder (Vaswani et al., 2017), with a token for each hour."""

import torch
from torch import Tensor, nn

from ood_icu.models.embedding import InputEmbedding
from ood_icu.models.inputs import Inputs, Shape


class Transformer(nn.Module):
    """Learnt positions, pre-norm encoder layers, and a linear layer on the mean over the hours."""

    def __init__(
        self,
        shape: Shape,
        layers: int,
        hidden: int,
        embedding: int,
        heads: int,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if hidden % heads:
            raise ValueError(f"hidden={hidden} is not a multiple of heads={heads}")
        self.embed = InputEmbedding(shape, embedding)
        self.project = nn.Linear(self.embed.width, hidden)
        self.positions = nn.Parameter(0.02 * torch.randn(shape.hours, hidden))
        sizes = hidden, heads, 2 * hidden, dropout
        self.encoder = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(*sizes, batch_first=True, norm_first=True)
                for _ in range(layers)
            ),
            nn.LayerNorm(hidden),
        )
        self.head = nn.Linear(hidden, 2)

    def forward(self, inputs: Inputs) -> Tensor:
        states = self.encoder(self.project(self.embed(inputs)) + self.positions)
        return self.head(states.mean(1))
