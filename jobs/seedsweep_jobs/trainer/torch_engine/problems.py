"""Keeps the data on the device, makes batches, and computes the loss and the metrics.

Indices may have any leading shape, so one call gathers a different batch for every lane.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from seedsweep_jobs.trainer.common.data import Arrays, Split, samples_of, shapes_of


class Problem(ABC):
    device: torch.device
    samples: dict[Split, range]
    shapes: dict[str, Any]

    @abstractmethod
    def batch(self, indices: Tensor) -> tuple[list[Tensor], Tensor]:
        """The module's arguments, and the targets."""

    @abstractmethod
    def adapt_to(self, module: nn.Module) -> None:
        """From now on, makes batches in the form that is right for this module."""

    def loss(self, output: Tensor, target: Tensor, kept: int) -> Tensor:
        """The mean over all but the first `kept` dimensions. It may overwrite the target."""
        error: Callable[..., Tensor] = _MeanSquaredError.apply
        return error(_shaped_like(output, target), target, kept)

    def metrics(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        """Each metric's value for each sample."""
        error = _shaped_like(output, target) - target
        return {"mae": _mean_after(error.abs(), 1), "mse": _mean_after(error.square(), 1)}


class Forecast(Problem):
    """Predicts the next `horizon` rows of a time series from the last `lookback` rows."""

    def __init__(self, arrays: Arrays, lookback: int, horizon: int, device: torch.device) -> None:
        self.device = device
        self._series = torch.from_numpy(arrays["series"]).to(device)
        self._by_channel: Tensor | None = None
        self._dates = arrays.get("calendar")
        self._calendar: Tensor | None = None
        self._lookback, self._horizon = lookback, horizon
        rows, channels = self._series.shape
        self._channel_starts = torch.arange(channels, device=device) * rows
        self.shapes = shapes_of(arrays, lookback, horizon)
        self.samples = samples_of(arrays, lookback, horizon)

    def adapt_to(self, module: nn.Module) -> None:
        if getattr(module, "time_is_innermost", False):
            # Same shapes, other strides: a model that works along time then needs no copy.
            self._by_channel = self._series.T.contiguous().flatten()
        if "calendar" in inspect.signature(module.forward).parameters:
            if self._dates is None:
                raise ValueError("the module takes a `calendar`, and the data has no dates")
            self._calendar = torch.from_numpy(self._dates).to(self.device)

    def batch(self, indices: Tensor) -> tuple[list[Tensor], Tensor]:
        def gather(offset: int, length: int) -> Tensor:
            if self._by_channel is None:
                return _time_major(self._series, indices, offset, length)
            starts = indices[..., None] + self._channel_starts
            return _rows(self._by_channel[offset:].unfold(0, length, 1), starts).mT

        inputs = [gather(0, self._lookback)]
        if self._calendar is not None:
            inputs.append(_time_major(self._calendar, indices, 0, self._lookback + self._horizon))
        return inputs, gather(self._lookback, self._horizon)


def _time_major(series: Tensor, starts: Tensor, offset: int, length: int) -> Tensor:
    channels = series.shape[1]
    windows = series[offset:].flatten().unfold(0, length * channels, channels)
    return _rows(windows, starts).view(*starts.shape, length, channels)


class Regression(Problem):
    def __init__(self, arrays: Arrays, device: torch.device) -> None:
        self.device = device
        tensors = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        self._inputs, self._targets = tensors["inputs"], tensors["targets"]
        self._mean, self._scale = tensors.get("mean"), tensors.get("scale")
        self.shapes, self.samples = shapes_of(arrays), samples_of(arrays)
        self._channels_last = False

    def adapt_to(self, module: nn.Module) -> None:
        """Uses channels-last images, which convolve faster, unless the module fails on them."""
        convolutions = sum(isinstance(part, nn.Conv2d) for part in module.modules())
        self._channels_last = convolutions > 1 and self._inputs.dim() == 4
        if not self._channels_last:
            return
        (inputs,), _ = self.batch(torch.zeros(2, dtype=torch.int64, device=self.device))
        try:
            for training in (False, True):
                module.train(training)(inputs.cpu()).sum().backward()
        except Exception:  # If the layout is not the cause, the error is raised again later.
            self._channels_last = False

    def batch(
        self, indices: Tensor, augment: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[list[Tensor], Tensor]:
        inputs = _rows(self._inputs, indices)
        inputs = augment(inputs) if augment else inputs
        if self._channels_last and inputs.dim() == 4:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        if self._mean is not None and self._scale is not None:
            inputs = (inputs - self._mean) / self._scale  # Images stay bytes until here.
        return [inputs], _rows(self._targets, indices)


class Classification(Regression):
    def loss(self, output: Tensor, target: Tensor, kept: int) -> Tensor:
        classes = self.shapes["classes"]
        if output.shape[:-1] != target.shape or output.shape[-1] < classes:
            raise ValueError(_wrong_shape(output, (*target.shape, classes)))
        losses = functional.cross_entropy(output.flatten(0, -2), target.flatten(), reduction="none")
        return _mean_after(losses.view_as(target), kept)

    def metrics(self, output: Tensor, target: Tensor) -> dict[str, Tensor]:
        return {"accuracy": output.argmax(-1) == target, "loss": self.loss(output, target, 1)}


def problem_for(arrays: Arrays, lookback: int, horizon: int, device: torch.device) -> Problem:
    if "series" in arrays:
        return Forecast(arrays, lookback, horizon, device)
    return (Classification if arrays["targets"].dtype.kind == "i" else Regression)(arrays, device)


class _MeanSquaredError(torch.autograd.Function):
    """Works in the target's memory; mse_loss would fill three more tensors of that size."""

    @staticmethod
    def forward(context: Any, output: Tensor, target: Tensor, kept: int) -> Tensor:
        context.error = error = torch.sub(output, target, out=target)
        innermost = min(
            range(kept, error.dim()), key=lambda d: (error.shape[d] == 1, error.stride(d))
        )
        norms = torch.linalg.vector_norm(error, dim=innermost, keepdim=True)
        return _mean_after(norms.square_().contiguous(), kept) / error.shape[innermost]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        error = context.error
        factor = gradient * (2 / error.shape[gradient.dim() :].numel())
        per_sample = factor.view(gradient.shape + (1,) * (error.dim() - gradient.dim()))
        return error.mul_(per_sample), None, None


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    if not table.is_cpu:  # On a GPU, index_select would first copy out every overlapping window.
        return table[indices]
    return table.index_select(0, indices.flatten()).view(*indices.shape, *table.shape[1:])


def _mean_after(values: Tensor, kept: int) -> Tensor:
    reduced = tuple(range(kept, values.dim()))
    return values.mean(reduced) if reduced else values


def _shaped_like(output: Tensor, target: Tensor) -> Tensor:
    """Refuses an output of the wrong shape, which broadcasting would silently accept."""
    if output.shape == target.shape:
        return output
    if (*output.shape, 1) == target.shape:
        return output[..., None]
    raise ValueError(_wrong_shape(output, tuple(target.shape)))


def _wrong_shape(output: Tensor, wanted: tuple[int, ...]) -> str:
    return f"the module returned shape {list(output.shape)}; this data needs {list(wanted)}"
