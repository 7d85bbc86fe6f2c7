"""The options for reading a table, and `--where`. Messages spell options as the command does."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

from seedsweep_analysis.formatting import listed
from seedsweep_analysis.readers.table import Table, as_number
from seedsweep_core.errors import InputError
from seedsweep_core.numerals import parse_number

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
    curve: str
    where: Sequence[str]
    missing: Literal["failed", "diverged"]
    repeats: Literal["first", "last"]
    short: Literal["failed", "finished"]
    precision: float
    baseline: str
    reference: str | Path
    decimal: Literal[".", ","]
    sheet: str
    encoding: str
    file: str
    layout: str


_CHOICES = {
    name: get_args(kind)
    for name, kind in Options.__annotations__.items()
    if {*map(type, get_args(kind))} == {str}
}


def checked(options: Options) -> Options:
    """Validates the options, and turns single values into lists and column numbers into text."""
    for name, value in options.items():
        if name not in Options.__annotations__:
            raise TypeError(f"unknown option '{name}'")
        if name in _CHOICES and value not in _CHOICES[name]:
            raise InputError(f"--{name} is '{value}'; give one of: {' '.join(_CHOICES[name])}")
    if not 0 < options.get("precision", 1) < math.inf:
        raise InputError("--precision is a margin in the metric's unit, and must be above 0.")
    if "curve" in options and options.get("epoch") == options["curve"]:
        raise InputError(
            "Give --curve to draw each run's log, or --epoch to rank its epochs, not both."
        )
    options = options.copy()
    for key in ("by", "within", "wide", "where"):
        given: Any = options.get(key)
        if given is not None:
            options[key] = [*map(str, [given] if isinstance(given, str | int) else given)]
    for role in ("between", "seed", "status", "size", "epoch", "curve", "baseline"):
        if options.get(role) is not None:
            options[role] = str(options[role])
    return options


_CONDITION = re.compile(r"(.+?)\s*(!=|<=|>=|==?|<|>)\s*(.*)", re.DOTALL)
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def filter_rows(table: Table, conditions: Sequence[str]) -> Table:
    for condition in conditions:
        match = _CONDITION.fullmatch(condition.strip())
        if not match:
            raise InputError(f"--where '{condition}': write COLUMN=A,B, COLUMN!=A or COLUMN<10.")
        column = table.column(match[1], "--where")
        cells, meets = table.columns[column], _test(match[2], match[3])
        kept = set(filter(meets, set(cells)))
        if not kept:
            values = listed((f"'{cell}'" for cell in dict.fromkeys(cells)), 8)
            raise InputError(
                f"--where '{condition}' leaves no row, because the values of {column} are {values}."
            )
        table = table.take([row for row, cell in enumerate(cells) if cell in kept])
    return table


def column_of(condition: str) -> str:
    match = _CONDITION.fullmatch(condition.strip())
    return match[1] if match else ""


def _test(symbol: str, text: str) -> Callable[[str], bool]:
    if symbol in _ORDERINGS:
        limit = as_number(text)
        if limit is None:
            raise InputError(f"--where: '{symbol}' compares numbers, but '{text}' is not a number.")
        return lambda cell: (x := as_number(cell)) is not None and _ORDERINGS[symbol](x, limit)
    wanted = {_comparable(value.strip()) for value in (text, *text.split(","))}
    return lambda cell: (_comparable(cell) in wanted) != (symbol == "!=")


def _comparable(text: str) -> str | float:
    """`96` equals `96.0`, and `True` equals `true`. Large seeds stay exact."""
    if text.isdecimal() and len(text) < 100:
        return int(text)
    number = parse_number(text) if "," not in text else None
    return text.lower() if number is None or math.isnan(number) else number
