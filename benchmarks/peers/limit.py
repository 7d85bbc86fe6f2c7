"""The hardware's limit: the work's matrix products and convolutions, at the best rate measured."""

import inspect
import time
from contextlib import nullcontext
from functools import cache

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from peers.torch_epochs import first_rows, measures
from seedsweep_jobs.trainer.common.data import samples_of
from seedsweep_jobs.trainer.common.task import TrainingTask


@cache
def best_rate(device: str) -> float:
    """Float32 operations a second, of one core or of the GPU."""
    torch.set_num_threads(1)
    size = 1024 if device == "cpu" else 8192
    matrix, times = torch.randn(size, size, device=device), []
    products = [lambda: matrix @ matrix]
    if device == "cpu" and torch.backends.mkldnn.is_available():
        products.append(
            lambda: torch.ops.mkldnn._linear_pointwise(matrix, matrix, None, "none", [], "")
        )
    for product in products * 10:
        started = time.perf_counter()
        product()[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)


def operations(task: TrainingTask, epochs: list[int]) -> float:
    """Of runs that trained for so many epochs each."""
    recipe, arrays, module = task.recipe, task.arrays, task.factory()
    rows = 2
    if hasattr(module, "loss"):
        rows = recipe.batch_size  # Some of its work may not grow with the batch.
        inputs, module = [first_rows(task, "cpu", rows)], measures(module, task)[0]
    elif "series" in arrays:
        inputs = [torch.zeros(rows, recipe.lookback, arrays["series"].shape[1])]
        if "calendar" in inspect.signature(module.forward).parameters:
            inputs.append(torch.zeros(rows, recipe.lookback + recipe.horizon, 5))
    else:
        inputs = [torch.zeros(rows, *arrays["inputs"].shape[1:])]
    # The counter knows neither oneDNN's recurrent layers nor the CPU's fused attention.
    plain = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None)
    counter = FlopCounterMode(display=False)
    counter.mod_tracker = nullcontext()  # Its hooks fail on a loss that differentiates its inputs.
    counter.mod_tracker.parents = {"Global"}
    with plain, sdpa_kernel(SDPBackend.MATH), counter:
        total = module(*inputs).sum()
        forward = counter.get_total_flops() / rows
        total.backward()
    step = counter.get_total_flops() / rows
    train, validation, test = map(len, samples_of(arrays, recipe.lookback, recipe.horizon).values())
    return sum(epochs) * (train * step + validation * forward) + len(epochs) * test * forward
