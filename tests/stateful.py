"""Small models that keep state between calls."""

import torch
from torch import nn


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.key = nn.Linear(4, 4)
        self.register_buffer("slots", torch.arange(24.0).view(6, 4) / 24)

    def forward(self, x, at):
        self.slots[at] = self.key(x)
        return self.slots.sum(0)


class Streaming(nn.Module):
    """A causal convolution and an LSTM, whose state is None before the first chunk."""

    def __init__(self):
        super().__init__()
        self.conv, self.lstm, self.hidden = nn.Conv1d(4, 6, 3), nn.LSTM(6, 8, batch_first=True), None
        self.register_buffer("history", torch.ones(1, 4, 2))
        self.register_buffer("chunks", torch.tensor(0))

    def forward(self, chunk):
        joined = torch.cat([self.history, chunk.transpose(1, 2)], 2)
        self.history = joined[:, :, -2:]
        self.chunks += 1
        output, self.hidden = self.lstm(self.conv(joined).transpose(1, 2), self.hidden)
        return output
