"""A temporal convolutional network (Bai, Kolter and Koltun, 2018)."""

from torch import Tensor, nn

from ood_icu.models.embedding import InputEmbedding
from ood_icu.models.inputs import Inputs, Shape


class Tcn(nn.Module):
    """Residual blocks of causal convolutions, and a linear layer on their mean over the hours.

    Each block's dilation is twice the last's. The mean lets every hour count, however many there
    are.
    """

    def __init__(
        self,
        shape: Shape,
        layers: int,
        hidden: int,
        embedding: int,
        kernel_size: int,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.embed = InputEmbedding(shape, embedding)
        self.project = nn.Linear(self.embed.width, hidden)
        # From any hour, a longer step than the stay's would land on padding just the same.
        dilations = [min(2**layer, shape.hours) for layer in range(layers)]
        self.blocks = nn.ModuleList(
            nn.Sequential(*(_causal(hidden, kernel_size, dilation, dropout) for _ in range(2)))
            for dilation in dilations
        )
        self.head = nn.Linear(hidden, 2)

    def forward(self, inputs: Inputs) -> Tensor:
        states = self.project(self.embed(inputs)).transpose(1, 2)  # (stays, hidden, hours)
        for block in self.blocks:
            states = (states + block(states)).relu()
        return self.head(states.mean(2))


def _causal(width: int, kernel_size: int, dilation: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.ZeroPad1d(((kernel_size - 1) * dilation, 0)),
        nn.Conv1d(width, width, kernel_size, dilation=dilation),
        nn.ReLU(),
        nn.Dropout(dropout),
    )
