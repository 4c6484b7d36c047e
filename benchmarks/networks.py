"""Networks that stand in for a user's own. The stack takes neither, as they are subclasses."""

from torch import nn

from ood_icu.models.gru import Gru


class OwnGru(Gru):
    pass


class OwnLstm(Gru):
    def __init__(self, shape, layers, hidden, embedding, dropout):
        super().__init__(shape, layers, hidden, embedding, dropout)
        width = self.gru.input_size
        self.gru = nn.LSTM(width, hidden, layers, batch_first=True, bidirectional=True)
