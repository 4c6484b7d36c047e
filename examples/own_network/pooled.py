"""A network of your own: any nn.Module that is built from a Shape and gives two logits a stay."""

import torch
from torch import nn


class Pooled(nn.Module):
    """Reads each hourly feature's mean and last value, and the static numbers."""

    def __init__(self, shape, hidden, dropout):
        super().__init__()
        self.levels = nn.ModuleList(nn.Embedding(count, 2) for count in shape.hourly_levels)
        inputs = 2 * (shape.hourly_numbers + 2 * len(self.levels)) + shape.static_numbers
        self.body = nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(dropout))
        self.head = nn.Linear(hidden, 2)

    def forward(self, inputs):
        embedded = [embed(inputs.hourly_codes[..., i]) for i, embed in enumerate(self.levels)]
        hourly = torch.cat([inputs.hourly_values, *embedded], dim=2)  # (stays, hours, inputs)
        summary = torch.cat([hourly.mean(1), hourly[:, -1], inputs.static_values], dim=1)
        return self.head(self.body(summary))
