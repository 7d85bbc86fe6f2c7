"""TSMixer, from Chen et al., "TSMixer: An All-MLP Architecture for Time Series Forecasting" (2023).

Its authors wrote it in Keras, so the initial weights and batch norm follow Keras's defaults.
"""

import torch
from torch import Tensor, nn

from seedsweep_jobs.models.instance_norm import window_statistics


class TSMixer(nn.Module):
    def __init__(
        self, lookback: int, horizon: int, channels: int, blocks: int, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(channels))
        self.shift = nn.Parameter(torch.zeros(channels))
        self.blocks = nn.Sequential(
            *(MixerBlock(lookback, channels, width, dropout) for _ in range(blocks))
        )
        self.head = dense(lookback, horizon)

    def forward(self, window: Tensor) -> Tensor:
        mean, deviation = window_statistics(window)
        mixed = self.blocks((window - mean) / deviation * self.scale + self.shift)
        forecast: Tensor = self.head(mixed.mT).mT
        return (forecast - self.shift) / self.scale * deviation + mean


class MixerBlock(nn.Module):
    def __init__(self, steps: int, channels: int, width: int, dropout: float) -> None:
        super().__init__()
        self.time_norm = PositionNorm(steps, channels)
        self.along_time = nn.Sequential(dense(steps, steps), nn.ReLU(), nn.Dropout(dropout))
        self.across_channels = nn.Sequential(
            PositionNorm(steps, channels),
            dense(channels, width),
            nn.ReLU(),
            nn.Dropout(dropout),
            dense(width, channels),
            nn.Dropout(dropout),
        )

    def forward(self, values: Tensor) -> Tensor:
        values = values + self.along_time(self.time_norm(values).mT).mT
        mixed: Tensor = values + self.across_channels(values)
        return mixed


class PositionNorm(nn.Module):
    """Batch norm with statistics of its own for every step and channel."""

    mean: Tensor
    variance: Tensor

    def __init__(self, steps: int, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(steps, channels))
        self.shift = nn.Parameter(torch.zeros(steps, channels))
        self.register_buffer("mean", torch.zeros(steps, channels))
        self.register_buffer("variance", torch.ones(steps, channels))

    def forward(self, values: Tensor) -> Tensor:
        mean = values.mean(0) if self.training else self.mean
        centred = values - mean
        variance = (centred * centred).mean(0) if self.training else self.variance
        if self.training:
            self.mean.mul_(0.99).add_(mean.detach() * 0.01)
            self.variance.mul_(0.99).add_(variance.detach() * 0.01)
        return centred * (self.scale * (variance + 1e-3).rsqrt()) + self.shift


def dense(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
