"""Small forecasters, each with one trait that the engine must get right."""

import random

import torch
from torch import nn
from torch.nn import functional

from seedsweep_jobs.models.nlinear import NLinear

LOOKBACK, HORIZON, CHANNELS = 24, 8, 3


class AlongTime(nn.Module):
    def __init__(self, *middle, width=20):
        super().__init__()
        self.first, self.last = nn.Linear(LOOKBACK, width), nn.Linear(width, HORIZON)
        self.middle = nn.Sequential(*middle)

    def forward(self, window):
        return self.last(self.inside(self.first(window.mT))).mT

    def inside(self, hidden):
        return self.middle(hidden)


class Recurrent(AlongTime):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(20, 20, batch_first=True)

    def inside(self, hidden):
        self.gru.flatten_parameters()
        return self.gru(hidden)[0]


class DeepRecurrent(AlongTime):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.gru = nn.GRU(20, 5, 2, dropout=dropout, bidirectional=True)
        self.start = nn.Parameter(torch.randn(4, 1, 5))

    def inside(self, hidden):
        start = self.start.repeat(1, len(hidden), 1)
        states, last = self.gru(hidden.transpose(0, 1), start)
        return states.transpose(0, 1).repeat(1, 1, 2) + last.transpose(0, 1).flatten(1)[:, None]


class LongShortTerm(AlongTime):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(20, 20, batch_first=True)

    def inside(self, hidden):
        return self.lstm(hidden)[0]


class RandomProjection(AlongTime):
    def __init__(self):
        super().__init__()
        self.projection = torch.randn(20, 20) / 5

    def inside(self, hidden):
        return hidden @ self.projection.to(hidden.device)


class WarmsUp(AlongTime):
    steps = 0

    def inside(self, hidden):
        self.steps += self.training
        return hidden * min(1, (self.steps + 1) / 50)


class FlipsACoin(AlongTime):
    def inside(self, hidden):
        return hidden / 2 if self.training and random.random() < 0.3 else hidden


class MaxNorm(AlongTime):
    def inside(self, hidden):
        self.last.weight.data = torch.renorm(self.last.weight.data, 2, 0, 0.4)
        return hidden


class RunningMean(AlongTime):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(20))

    def inside(self, hidden):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * hidden.detach().mean((0, 1))
        return hidden - self.mean


class Noisy(AlongTime):
    def inside(self, hidden):
        return hidden + 0.1 * torch.randn_like(hidden) if self.training else hidden


class Counts(AlongTime):
    def inside(self, hidden):
        return hidden + 0.1 * torch.poisson(torch.ones_like(hidden)) if self.training else hidden


class Branches(AlongTime):
    def inside(self, hidden):
        return hidden.relu() if hidden.mean().item() > 0 else hidden


class Spectral(AlongTime):
    def __init__(self):
        super().__init__()
        self.filter = nn.Parameter(torch.randn(11, dtype=torch.complex64))
        self.unused = nn.Parameter(torch.ones(2))

    def inside(self, hidden):
        return torch.fft.irfft(torch.fft.rfft(hidden) * self.filter)


class Tied(AlongTime):
    def __init__(self):
        super().__init__(nn.Linear(20, 20), nn.ReLU(inplace=True), nn.Linear(20, 20))
        self.middle[2].weight = self.middle[0].weight
        self.first.requires_grad_(False)


class AdaptivePool(AlongTime):
    def inside(self, hidden):
        return functional.adaptive_avg_pool2d(hidden.repeat(1, 1, 3)[..., :47], (CHANNELS, 20))


class AttentionWeights(AlongTime):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(20, 2, dropout=0.2, batch_first=True)

    def inside(self, hidden):
        values, weights = self.attention(hidden, hidden, hidden)
        return values + weights @ hidden


def wide():
    layers = nn.Linear(48, 144, bias=False), nn.ReLU(inplace=True), nn.Linear(144, 48)
    return AlongTime(nn.ReLU(inplace=True), *layers, width=48)


def attention(dropout):
    return AlongTime(nn.TransformerEncoderLayer(20, 2, 32, dropout, batch_first=True))


WITHOUT_RANDOMNESS = {
    "nlinear": lambda: NLinear(LOOKBACK, HORIZON),
    "wide": wide,
    "batch norm": lambda: AlongTime(nn.BatchNorm1d(CHANNELS), nn.ReLU()),
    "layer norm": lambda: AlongTime(nn.LayerNorm(20), nn.GELU()),
    "silu": lambda: AlongTime(nn.SiLU(), width=19),
    "convolution": lambda: AlongTime(nn.Conv1d(3, 3, 3, padding=1), nn.BatchNorm1d(3)),
    "lazy": lambda: AlongTime(nn.LazyLinear(20), nn.Tanh()),
    "attention": lambda: attention(0.0),
    "gru": Recurrent,
    "deep gru": DeepRecurrent,
    "lstm": LongShortTerm,
    "random projection": RandomProjection,
    "warms up": WarmsUp,
    "max norm": MaxNorm,
    "running mean": RunningMean,
    "branches": Branches,
    "spectral": Spectral,
    "tied": Tied,
}
WITH_RANDOMNESS = {
    "dropout": lambda: AlongTime(nn.BatchNorm1d(CHANNELS), nn.ReLU(), nn.Dropout(0.3)),
    "channel dropout": lambda: AlongTime(nn.Dropout1d(0.3)),
    "convolution with dropout": lambda: AlongTime(nn.Conv1d(3, 3, 1), nn.Dropout(0.3)),
    "attention with dropout": lambda: attention(0.2),
    "attention weights": AttentionWeights,
    "gru with dropout": lambda: DeepRecurrent(0.3),
    "noisy": Noisy,
    "counts": Counts,
    "coin": FlipsACoin,
}
MODULES = WITHOUT_RANDOMNESS | WITH_RANDOMNESS
