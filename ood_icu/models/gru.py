"""The paper's network, in stock PyTorch. The batched and compiled forms must equal it."""

from torch import Tensor, nn

from ood_icu.models.embedding import embed, input_width, tables
from ood_icu.models.inputs import Inputs, Shape

#: Far above the paper's large model, which has under a million parameters.
MOST_LAYERS, MOST_EMBEDDING, MOST_PARAMETERS = 32, 1024, 100_000_000


class Gru(nn.Module):
    """Embeddings, a bidirectional GRU, and a linear layer on the last hour's output.

    `dropout` applies to the output of every layer of the GRU, the last included.
    """

    def __init__(
        self, shape: Shape, layers: int, hidden: int, embedding: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.shape, self.layers, self.hidden, self.embedding = shape, layers, hidden, embedding
        width = input_width(shape, embedding)
        if layers > MOST_LAYERS or embedding > MOST_EMBEDDING:
            raise ValueError(f"the limits are layers={MOST_LAYERS} and embedding={MOST_EMBEDDING}")
        parameters = 6 * hidden * (width + hidden + (layers - 1) * 3 * hidden)
        if parameters > MOST_PARAMETERS:
            raise ValueError(
                f"hidden={hidden} gives {parameters:,} parameters; the limit is {MOST_PARAMETERS:,}"
            )
        inner_dropout = dropout if layers > 1 else 0.0
        self.gru = nn.GRU(
            width, hidden, layers, batch_first=True, dropout=inner_dropout, bidirectional=True
        )
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(2 * hidden, 2)
        self.hourly = tables(shape.hourly_levels, embedding)
        self.static = tables(shape.static_levels, embedding)

    def encode(self, inputs: Inputs) -> Tensor:
        states, _ = self.gru(embed(inputs, self.hourly, self.static))
        return self.dropout(states[:, -1])

    def forward(self, inputs: Inputs) -> Tensor:
        return self.head(self.encode(inputs))
