"""Reads from a data set's arrays which samples each split has, and what shape they have."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from seedsweep_core.layout import NAMED
from seedsweep_jobs.trainer.common.streams import Array

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
Arrays = Mapping[str, Array]


def named_in(arrays: Arrays) -> dict[str, Array]:
    """The arrays as the user saved them, which a module's own loss gets."""
    return {n.removeprefix(NAMED): each for n, each in arrays.items() if n.startswith(NAMED)}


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
    named = named_in(arrays)
    shapes: dict[str, Any] = {}
    if named:
        shapes["array_shapes"] = {name: each.shape[1:] for name, each in named.items()}
    only = next(iter(named.values())) if len(named) == 1 else None
    if (inputs := arrays.get("inputs", named.get("x", only))) is not None:
        shapes |= {"input_shape": inputs.shape[1:], "features": inputs[0].size}
    if (targets := arrays.get("targets")) is None:
        return shapes
    if targets.dtype.kind == "i":
        return shapes | dict.fromkeys(("classes", "outputs"), int(targets.max()) + 1)
    return shapes | {"outputs": targets[0].size}


def indices_of_test(arrays: Arrays, lookback: int, horizon: int) -> Array:
    """Each test sample's place in its split, or for a series the first row that it predicts."""
    test = np.array(samples_of(arrays, lookback, horizon)["test"])
    return test + lookback if "series" in arrays else np.arange(len(test))
