"""Reads from a data set's arrays which samples each split has, and what shape they have."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Literal

from seedsweep_jobs.trainer.common.streams import Array

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
Arrays = Mapping[str, Array]


def samples_of(arrays: Arrays, lookback: int = 0, horizon: int = 0) -> dict[Split, range]:
    """The sample ids of each split. A window of a time series has its first row as its id, and the
    first window of a split is the one whose targets start at the split's border."""
    lead, length = (lookback, lookback + horizon) if "series" in arrays else (0, 1)
    borders = pairwise([lead, *arrays["borders"].tolist()])
    return {
        split: range(start - lead, end - length + 1)
        for split, (start, end) in zip(SPLITS, borders, strict=True)
    }


def shapes_of(arrays: Arrays, lookback: int = 0, horizon: int = 0) -> dict[str, Any]:
    """The data's shapes. A factory gets each one for which it has a parameter of that name."""
    if "series" in arrays:
        return {"lookback": lookback, "horizon": horizon, "channels": arrays["series"].shape[1]}
    inputs, targets = arrays["inputs"], arrays["targets"]
    shapes = {"input_shape": inputs.shape[1:], "features": inputs[0].size}
    if targets.dtype.kind == "i":
        return shapes | dict.fromkeys(("classes", "outputs"), int(targets.max()) + 1)
    return shapes | {"outputs": targets[0].size}
