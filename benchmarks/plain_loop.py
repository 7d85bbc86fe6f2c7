"""NLinear over many seeds as an expert would write it without seedsweep.

Data is resident, Adam is fused, there is no DataLoader, and a pool of processes keeps every core
busy. It prints each seed's test MAE as JSON.
"""

import argparse
import copy
import json
import multiprocessing
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss, mse_loss

LOOKBACK, BATCH, EPOCHS, PATIENCE = 96, 32, 10, 3
BORDERS = (8640, 11520, 14400)


@cache
def load_windows(file: Path, horizon: int, device: str) -> list[tuple[Tensor, Tensor]]:
    """Inputs and targets of each split, as [windows, channels, time] views of the series."""
    table = np.loadtxt(file, delimiter=",", skiprows=1, usecols=range(1, 8))
    table = (table - table[: BORDERS[0]].mean(0)) / table[: BORDERS[0]].std(0)
    series = torch.from_numpy(table.T.copy()).float().to(device)
    splits = []
    for start, end in zip((LOOKBACK, *BORDERS), BORDERS, strict=False):
        windows = series[:, start - LOOKBACK : end].unfold(1, LOOKBACK + horizon, 1).transpose(0, 1)
        splits.append((windows[..., :LOOKBACK], windows[..., LOOKBACK:]))
    return splits


def forecast(linear: nn.Linear, inputs: Tensor) -> Tensor:
    last = inputs[..., -1:]
    return linear(inputs - last) + last


def shuffled_batches(windows: int, device: str, size: int = BATCH) -> tuple[Tensor, ...]:
    return torch.randperm(windows)[: windows - windows % BATCH].to(device).split(size)


def train(seed: int, file: Path, horizon: int, rate: float, device: str) -> float:
    torch.set_num_threads(1)
    (train_x, train_y), (val_x, val_y), (test_x, test_y) = load_windows(file, horizon, device)
    torch.manual_seed(seed)
    linear = nn.Linear(LOOKBACK, horizon).to(device)
    optimizer = torch.optim.Adam(linear.parameters(), lr=rate, fused=True)
    # Few calls on a GPU; on a CPU, chunks that stay in the cache.
    chunk = 4096 if device == "cuda" else 4 * BATCH
    # On a GPU, index_select would copy the whole view first.
    take = (lambda x, i: x[i]) if device == "cuda" else (lambda x, i: x.index_select(0, i))
    best_loss, best, stale = float("inf"), linear, 0
    for epoch in range(1, EPOCHS + 1):
        optimizer.param_groups[0]["lr"] = rate * 0.5 ** max(epoch - 2, 0)
        for batch in shuffled_batches(len(train_x), device):
            loss = mse_loss(forecast(linear, take(train_x, batch)), take(train_y, batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            val_loss = float(
                sum(
                    mse_loss(forecast(linear, take(val_x, part)), take(val_y, part)) * len(part)
                    for part in shuffled_batches(len(val_x), device, chunk)
                )
            )
        stale += 1
        if val_loss <= best_loss:
            best_loss, best, stale = val_loss, copy.deepcopy(linear), 0
        if stale == PATIENCE:
            break
    with torch.no_grad():
        parts = zip(test_x.split(chunk), test_y.split(chunk), strict=True)
        return float(sum(l1_loss(forecast(best, x), y) * len(x) for x, y in parts)) / len(test_x)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--horizon", type=int, default=96)
    parser.add_argument("--lr", type=float, default=0.005)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--processes", type=int, default=multiprocessing.cpu_count())
    args = parser.parse_args()
    one_seed = partial(
        train, file=args.file, horizon=args.horizon, rate=args.lr, device=args.device
    )
    with multiprocessing.get_context("fork").Pool(args.processes) as pool:
        print(json.dumps(pool.map(one_seed, range(args.seeds), chunksize=1)))
