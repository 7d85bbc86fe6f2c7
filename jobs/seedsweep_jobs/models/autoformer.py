"""Autoformer, from Wu et al., "Autoformer: Decomposition Transformers with Auto-Correlation for
Long-Term Series Forecasting" (2021). Tensors are [batch, time, features]."""

import math

import torch
from torch import Tensor, nn
from torch.fft import irfft, rfft
from torch.nn import functional

AVERAGED_STEPS = 25


class Autoformer(nn.Module):
    def __init__(
        self, channels: int, layers: int, width: int, factor: int, dropout: float, minutes: bool
    ) -> None:
        super().__init__()

        def correlation() -> AutoCorrelation:
            return AutoCorrelation(width, factor, dropout)

        self.encoder_embedding = Embedding(channels, width, minutes, dropout)
        self.encoder_correlations = nn.ModuleList(correlation() for _ in range(layers))
        self.encoder_feeds = nn.ModuleList(feed_forward(width, dropout) for _ in range(layers))
        self.encoder_norm = SeasonalNorm(width)
        self.decoder_embedding = Embedding(channels, width, minutes, dropout)
        self.self_correlation, self.cross_correlation = correlation(), correlation()
        self.decoder_feed = feed_forward(width, dropout)
        self.trend_head = circular_convolution(width, channels)
        self.seasonal_head = nn.Sequential(SeasonalNorm(width), nn.Linear(width, channels))

    def forward(self, window: Tensor, calendar: Tensor) -> Tensor:
        lookback = window.shape[1]
        horizon, start = calendar.shape[1] - lookback, lookback - lookback // 2

        encoded = self.encoder_embedding(window, calendar[:, :lookback])
        for correlate, feed in zip(self.encoder_correlations, self.encoder_feeds, strict=True):
            encoded, _ = decompose(encoded + correlate(encoded, encoded))
            encoded, _ = decompose(encoded + feed(encoded))
        encoded = self.encoder_norm(encoded)

        known = functional.pad(decompose(window)[0][:, start:], (0, 0, 0, horizon))
        seasonal = self.decoder_embedding(known, calendar[:, start:])
        seasonal, first = decompose(seasonal + self.self_correlation(seasonal, seasonal))
        seasonal, second = decompose(seasonal + self.cross_correlation(seasonal, encoded))
        seasonal, third = decompose(seasonal + self.decoder_feed(seasonal))
        trend = self.trend_head((first + second + third).mT).mT
        change: Tensor = self.seasonal_head(seasonal) + trend
        return change[:, -horizon:] + window.mean(1, keepdim=True)


def decompose(values: Tensor) -> tuple[Tensor, Tensor]:
    """The seasonal part, and the trend: a centred moving average with the ends repeated."""
    first, last = (
        end.expand(-1, AVERAGED_STEPS // 2, -1) for end in (values[:, :1], values[:, -1:])
    )
    trend = functional.avg_pool1d(torch.cat([first, values, last], 1).mT, AVERAGED_STEPS, 1).mT
    return values - trend, trend


class AutoCorrelation(nn.Module):
    """Adds up the values at the lags at which queries and keys agree best."""

    def __init__(self, width: int, factor: int, dropout: float) -> None:
        super().__init__()
        self.factor = factor
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.out = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))

    def forward(self, target: Tensor, source: Tensor) -> Tensor:
        steps = target.shape[1]
        query, key, value = (
            rfft(projected, steps, dim=1)  # Pads a shorter source with zeros.
            for projected in (self.query(target), self.key(source), self.value(source))
        )
        scores = irfft((query * key.conj()).mean(-1), steps)
        ranked = scores.mean(0) if self.training else scores  # In training, a batch shares lags.
        lags = min(max(int(self.factor * math.log(steps)), 1), steps)
        weights = scores.masked_fill(ranked < ranked.topk(lags).values[..., -1:], -math.inf)
        summed = irfft(value * rfft(weights.softmax(-1)).conj()[..., None], steps, dim=1)
        result: Tensor = self.out(summed)
        return result


class Embedding(nn.Module):
    def __init__(self, channels: int, width: int, minutes: bool, dropout: float) -> None:
        super().__init__()
        self.of_values = circular_convolution(channels, width)
        nn.init.kaiming_normal_(self.of_values.weight)
        self.of_calendar = nn.Linear(4 + minutes, width, bias=False)
        self.dropout = nn.Dropout(dropout)

    def forward(self, values: Tensor, calendar: Tensor) -> Tensor:
        features = calendar[..., -self.of_calendar.in_features :]
        embedded: Tensor = self.dropout(self.of_values(values.mT).mT + self.of_calendar(features))
        return embedded


class SeasonalNorm(nn.LayerNorm):
    def forward(self, values: Tensor) -> Tensor:
        normed = super().forward(values)
        return normed - normed.mean(1, keepdim=True)


def feed_forward(width: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(width, 4 * width, bias=False),
        nn.GELU(),
        nn.Dropout(dropout),
        nn.Linear(4 * width, width, bias=False),
        nn.Dropout(dropout),
    )


def circular_convolution(inputs: int, outputs: int) -> nn.Conv1d:
    return nn.Conv1d(inputs, outputs, 3, padding=1, padding_mode="circular", bias=False)
