"""NLinear, from Zeng et al., "Are Transformers Effective for Time Series Forecasting?" (2023)."""

from torch import Tensor, nn


class NLinear(nn.Module):
    """One linear map along time, shared by all channels, on the offsets from the last value."""

    time_is_innermost = True

    def __init__(self, lookback: int, horizon: int) -> None:
        super().__init__()
        self.linear = nn.Linear(lookback, horizon)

    def forward(self, window: Tensor) -> Tensor:
        """[batch, lookback, channels] to [batch, horizon, channels]."""
        channels = window.mT
        last = channels[..., -1:]
        forecast: Tensor = self.linear(channels - last) + last
        return forecast.mT
