"""A forecaster with batch norm and dropout. It knows nothing of seeds or packs."""

from torch import nn


class Forecaster(nn.Module):
    # `lookback`, `horizon` and `channels` come from the data; the rest from the sweep file.
    def __init__(self, lookback, horizon, channels, hidden=64, dropout=0.1):
        super().__init__()
        self.norm = nn.BatchNorm1d(channels)
        self.layers = nn.Sequential(
            nn.Linear(lookback, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, horizon)
        )

    def forward(self, window):  # [batch, lookback, channels] to [batch, horizon, channels]
        last = window[:, -1:]
        return self.layers(self.norm((window - last).mT)).mT + last
