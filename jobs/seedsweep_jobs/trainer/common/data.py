"""What the staged arrays hold: the samples of each split, and the shapes that models need."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Literal

from seedsweep_jobs.trainer.common.streams import Array

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
Arrays = Mapping[str, Array]


def samples_of(arrays: Arrays, lookback: int = 0, horizon: int = 0) -> dict[Split, range]:
    """A window is named by its first row. A split's first target row is its border."""
    lead, length = (lookback, lookback + horizon) if "series" in arrays else (0, 1)
    borders = pairwise([lead, *arrays["borders"].tolist()])
    return {
        split: range(start - lead, end - length + 1)
        for split, (start, end) in zip(SPLITS, borders, strict=True)
    }


def shapes_of(arrays: Arrays, lookback: int = 0, horizon: int = 0) -> dict[str, Any]:
    """What a model's factory may ask for by name."""
    if "series" in arrays:
        return {"lookback": lookback, "horizon": horizon, "channels": arrays["series"].shape[1]}
    inputs, targets = arrays["inputs"], arrays["targets"]
    shapes = {"input_shape": inputs.shape[1:], "features": inputs[0].size}
    if targets.dtype.kind == "i":
        return shapes | dict.fromkeys(("classes", "outputs"), int(targets.max()) + 1)
    return shapes | {"outputs": targets[0].size}
