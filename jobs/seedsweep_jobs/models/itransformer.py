"""iTransformer, from Liu et al., "iTransformer: Inverted Transformers Are Effective for Time
Series Forecasting" (2024). A token is one channel's whole window."""

import torch
from torch import Tensor, nn

from seedsweep_jobs.models.instance_norm import window_statistics

HEADS = 8


class ITransformer(nn.Module):
    def __init__(
        self, lookback: int, horizon: int, layers: int, width: int, dropout: float
    ) -> None:
        super().__init__()
        if width % HEADS:
            raise ValueError(f"width {width} must be a multiple of the {HEADS} heads")
        self.tokens_to_forecasts = nn.Sequential(
            nn.Linear(lookback, width),
            nn.Dropout(dropout),
            *(EncoderLayer(width, dropout) for _ in range(layers)),
            nn.LayerNorm(width),
            nn.Linear(width, horizon),
        )

    def forward(self, window: Tensor, calendar: Tensor) -> Tensor:
        _, lookback, channels = window.shape
        mean, deviation = window_statistics(window)
        hourly = calendar[:, :lookback, 1:]
        tokens = torch.cat([((window - mean) / deviation).mT, hourly.mT], 1)
        forecast: Tensor = self.tokens_to_forecasts(tokens)[:, :channels].mT
        return forecast * deviation + mean


class EncoderLayer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.feed_forward = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.Dropout(dropout), nn.Linear(width, width)
        )
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.first_norm(tokens + self.dropout(self.attend(tokens)))
        encoded: Tensor = self.second_norm(tokens + self.dropout(self.feed_forward(tokens)))
        return encoded

    def attend(self, tokens: Tensor) -> Tensor:
        """Written out, since a fused kernel would hide its dropout from the engine."""
        query, key, value = (
            project(tokens).unflatten(-1, (HEADS, -1)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        weights = self.dropout((query @ key.mT / query.shape[-1] ** 0.5).softmax(-1))
        attended: Tensor = self.out((weights @ value).transpose(1, 2).flatten(2))
        return attended
