"""The statistics by which a forecaster normalises each window, and later restores its forecast."""

from torch import Tensor


def window_statistics(window: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and deviation over time, as [batch, 1, channels] without gradients."""
    window = window.detach()
    mean = window.mean(1, keepdim=True)
    return mean, ((window - mean).square().mean(1, keepdim=True) + 1e-5).sqrt()
