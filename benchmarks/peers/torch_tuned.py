"""A plain loop as an expert would tune it: resident data, no loader, a fused optimiser, and
the memory layout that suits the model."""

import inspect
from collections.abc import Callable, Iterator
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from peers import job
from peers.torch_epochs import Batch, fit
from seedsweep_jobs.models.nlinear import NLinear
from seedsweep_jobs.trainer.common.data import Split, named_in, samples_of
from seedsweep_jobs.trainer.common.task import TrainingTask


class NLinearAlongTime(torch.nn.Linear):
    """Takes and gives [batch, channels, time]. Even free transposes would cost its step 8%."""

    def forward(self, window: Tensor) -> Tensor:
        last = window[..., -1:]
        return functional.linear(window - last, self.weight, self.bias) + last


@cache
def resident(file: str) -> dict[str, Tensor]:
    task = job.load(file)
    numbers = {name: each for name, each in task.arrays.items() if each.dtype.kind != "U"}
    data = {name: torch.from_numpy(each).to(task.device) for name, each in numbers.items()}
    if "series" in data:
        return data | {"by_channel": data["series"].T.contiguous()}
    if "inputs" not in data:
        return named_in(data)
    return data | {"inputs": data["inputs"].permute(0, 2, 3, 1).contiguous()}


def take(rows: Tensor, indices: Tensor) -> Tensor:
    # On a GPU, index_select would copy the whole view first.
    return rows[indices] if rows.is_cuda else rows.index_select(0, indices)


def windows(
    task: TrainingTask, data: dict[str, Tensor], module: torch.nn.Module
) -> Callable[[Tensor, bool], list[Tensor]]:
    lookback, length = task.recipe.lookback, task.recipe.lookback + task.recipe.horizon
    if isinstance(module, NLinearAlongTime):
        view = data["by_channel"].unfold(1, length, 1).transpose(0, 1)
        parts = [view[..., :lookback], view[..., lookback:]]
    else:
        view = data["series"].unfold(0, length, 1).mT
        parts = [view[:, :lookback], view[:, lookback:]]
    if "calendar" in inspect.signature(module.forward).parameters:
        parts.insert(1, data["calendar"].unfold(0, length, 1).mT)

    def batch(indices: Tensor, _training: bool) -> list[Tensor]:
        return [take(part, indices) for part in parts]

    return batch


def images(
    task: TrainingTask, data: dict[str, Tensor], indices: Tensor, training: bool
) -> list[Tensor]:
    pixels = take(data["inputs"], indices)
    if training and task.recipe.shift:
        count, side = pixels.shape[:2]
        margin, steps = round(task.recipe.shift * side), torch.arange(side, device=task.device)
        rows, columns = torch.randint(2 * margin + 1, (2, count, 1), device=task.device) + steps
        mirrored = torch.rand(count, 1, device=task.device) < task.recipe.mirror / 2
        columns = torch.where(mirrored, columns.flip(1), columns)
        each = torch.arange(count, device=task.device)[:, None, None]
        padded = functional.pad(pixels, (0, 0, *[margin] * 4))
        pixels = padded[each, rows[:, :, None], columns[:, None]]
    inputs = (pixels.permute(0, 3, 1, 2) - data["mean"]) / data["scale"]
    return [inputs, take(data["targets"], indices)]


def rows_of(data: dict[str, Tensor], indices: Tensor, _training: bool) -> Batch:
    return {name: take(each, indices) for name, each in data.items()}


def train(file: str, seed: int) -> float:
    torch.set_num_threads(1)
    task, data = job.load(file), resident(file)
    recipe, size = task.recipe, task.recipe.batch_size
    torch.manual_seed(seed)
    flat = task.factory.func is NLinear
    module = NLinearAlongTime(recipe.lookback, recipe.horizon) if flat else task.factory()
    module.to(task.device, memory_format=torch.channels_last)
    samples = samples_of(task.arrays, recipe.lookback, recipe.horizon)
    batch = windows(task, data, module) if "series" in data else partial(images, task, data)
    batch = partial(rows_of, data) if hasattr(module, "loss") else batch
    # Few calls on a GPU; on a CPU, chunks that stay in the cache.
    small = sum(map(torch.numel, module.parameters())) < 100_000
    chunk = size * (1 if not small else 4 if task.device == "cpu" else 128)

    def batches(split: Split) -> Iterator[Batch]:
        rows, training = samples[split], split == "train"
        indices = torch.arange(rows.start, rows.stop)
        if training:
            indices = torch.randperm(len(rows))[: len(rows) - len(rows) % size * recipe.drop_last]
        for part in indices.to(task.device).split(size if training else chunk):
            yield batch(part, training)

    return fit(module, task, batches, fused=True)
