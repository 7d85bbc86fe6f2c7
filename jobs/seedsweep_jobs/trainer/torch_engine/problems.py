"""Keeps the data on the device, and makes batches.

Indices may have any leading shape, so one call gathers a different batch for every lane.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from seedsweep_jobs.trainer.common.data import Arrays, Split, named_in, samples_of, shapes_of
from seedsweep_jobs.trainer.torch_engine.objectives import Batch


class Problem(ABC):
    device: torch.device
    samples: dict[Split, range]
    shapes: dict[str, Any]

    @abstractmethod
    def batch(self, indices: Tensor) -> Batch:
        """New tensors, which the caller may overwrite."""

    def adapt_to(self, module: nn.Module) -> None:
        """From now on, makes batches in the form that is right for this module's `forward`."""
        return

    def for_own_loss(self) -> "Problem":
        """The same data in the form in which a module's own `loss` gets it."""
        return self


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

    def for_own_loss(self) -> Problem:
        if self._dates is not None:
            self._calendar = torch.from_numpy(self._dates).to(self.device)
        return self

    def batch(self, indices: Tensor) -> Batch:
        def gather(offset: int, length: int) -> Tensor:
            if self._by_channel is None:
                return _time_major(self._series, indices, offset, length)
            starts = indices[..., None] + self._channel_starts
            return _rows(self._by_channel[offset:].unfold(0, length, 1), starts).mT

        batch = {"x": gather(0, self._lookback)}
        if self._calendar is not None:
            length = self._lookback + self._horizon
            batch["calendar"] = _time_major(self._calendar, indices, 0, length)
        return batch | {"y": gather(self._lookback, self._horizon)}


def _time_major(series: Tensor, starts: Tensor, offset: int, length: int) -> Tensor:
    channels = series.shape[1]
    windows = series[offset:].flatten().unfold(0, length * channels, channels)
    return _rows(windows, starts).view(*starts.shape, length, channels)


class Labelled(Problem):
    """Standardised inputs, each with its class or with the values to predict."""

    def __init__(self, arrays: Arrays, device: torch.device) -> None:
        self.device, self._arrays = device, arrays
        names = arrays.keys() & {"inputs", "targets", "mean", "scale"}
        tensors = {name: torch.from_numpy(arrays[name]).to(device) for name in names}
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
        inputs = self.batch(torch.zeros(2, dtype=torch.int64, device=self.device))["x"]
        try:
            for training in (False, True):
                module.train(training)(inputs.cpu()).sum().backward()
        except Exception:  # If the layout is not the cause, the error is raised again later.
            self._channels_last = False

    def for_own_loss(self) -> Problem:
        return NamedArrays(self._arrays, self.device) if named_in(self._arrays) else self

    def batch(self, indices: Tensor, augment: Callable[[Tensor], Tensor] | None = None) -> Batch:
        inputs = _rows(self._inputs, indices)
        inputs = augment(inputs) if augment else inputs
        if self._channels_last and inputs.dim() == 4:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        if self._mean is not None and self._scale is not None:
            inputs = (inputs - self._mean) / self._scale  # Images stay bytes until here.
        return {"x": inputs, "y": _rows(self._targets, indices)}


class NamedArrays(Problem):
    """Any arrays with a row for each sample, as the user saved them. Only an own loss uses them."""

    def __init__(self, arrays: Arrays, device: torch.device) -> None:
        self.device, self.shapes, self.samples = device, shapes_of(arrays), samples_of(arrays)
        self.needs_loss = str(arrays.get("needs_loss"))
        """Why the engine's own losses cannot use the data."""
        self._tables = {n: torch.from_numpy(a).to(device) for n, a in named_in(arrays).items()}

    def batch(self, indices: Tensor) -> Batch:
        return {name: _rows(table, indices) for name, table in self._tables.items()}


def problem_for(arrays: Arrays, lookback: int, horizon: int, device: torch.device) -> Problem:
    if "series" in arrays:
        return Forecast(arrays, lookback, horizon, device)
    return (Labelled if "targets" in arrays else NamedArrays)(arrays, device)


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    if not table.is_cpu:  # On a GPU, index_select would first copy out every overlapping window.
        return table[indices]
    return table.index_select(0, indices.flatten()).view(*indices.shape, *table.shape[1:])
