"""What a user can say about a table. Messages name each option as the command line spells it."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypedDict

from seedsweep_analysis.runs.experiments import Metric
from seedsweep_core.errors import InputError

NONE = "none"
"""In place of a column's name: the table has no such column."""


class Options(TypedDict, total=False):
    by: Sequence[str]
    within: Sequence[str]
    wide: Sequence[str]
    between: str
    seed: str
    status: str
    size: str
    epoch: str
    where: Sequence[str]
    missing: Literal["failed", "diverged"]
    repeats: Literal["first", "last"]
    short: Literal["failed", "finished"]
    precision: float
    decimal: Literal[".", ","]
    sheet: str
    encoding: str


_CHOICES = {
    "missing": ("failed", "diverged"),
    "repeats": ("first", "last"),
    "short": ("failed", "finished"),
    "decimal": (".", ","),
}


def checked(options: Options) -> Options:
    """The options with a lone column or condition as a list of one, and column numbers as text."""
    for name, value in options.items():
        if name not in Options.__annotations__:
            raise TypeError(f"unknown option '{name}'")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise InputError(f"--{name} is '{value}'; give one of: {' '.join(_CHOICES[name])}")
    if not 0 < options.get("precision", 1) < math.inf:
        raise InputError("--precision is a margin in the metric's unit, and must be above 0.")
    options = options.copy()
    for key in ("by", "within", "wide", "where"):
        given: Any = options.get(key)
        if given is not None:
            options[key] = [*map(str, [given] if isinstance(given, str | int) else given)]
    for role in ("between", "seed", "status", "size", "epoch"):
        if options.get(role) is not None:
            options[role] = str(options[role])
    return options


def parse_metric(text: str) -> Metric:
    name, _, goal = text.rpartition(":")
    if name and goal.strip().lower() == "min":
        return Metric(name.strip(), "min")
    if name and goal.strip().lower() == "max":
        return Metric(name.strip(), "max")
    name = name or text
    raise InputError(
        f"The goal of '{text}' is unknown. Give --metric {name}:min if lower is better, "
        f"or --metric {name}:max if higher is."
    )
