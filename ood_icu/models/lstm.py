"""A long short-term memory network."""

from torch import Tensor, nn

from ood_icu.models.embedding import InputEmbedding
from ood_icu.models.inputs import Inputs, Shape


class Lstm(nn.Module):
    """An LSTM that reads the hours in order, and a linear layer on its last output."""

    def __init__(
        self, shape: Shape, layers: int, hidden: int, embedding: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.embed = InputEmbedding(shape, embedding)
        inner_dropout = dropout if layers > 1 else 0.0
        self.lstm = nn.LSTM(
            self.embed.width, hidden, layers, batch_first=True, dropout=inner_dropout
        )
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(hidden, 2)

    def forward(self, inputs: Inputs) -> Tensor:
        states, _ = self.lstm(self.embed(inputs))
        return self.head(self.dropout(states[:, -1]))
