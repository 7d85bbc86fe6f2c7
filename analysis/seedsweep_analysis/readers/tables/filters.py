"""`--where`: keeps the rows that meet every condition."""

import math
import operator
import re
from collections.abc import Callable, Sequence

from seedsweep_analysis.formatting import listed
from seedsweep_analysis.readers.tables.cells import as_number
from seedsweep_analysis.readers.tables.table import Table
from seedsweep_core.errors import InputError
from seedsweep_core.numerals import parse_number

_CONDITION = re.compile(r"(.+?)\s*(!=|<=|>=|==?|<|>)\s*(.*)", re.DOTALL)
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def where(table: Table, conditions: Sequence[str]) -> Table:
    for condition in conditions:
        match = _CONDITION.fullmatch(condition.strip())
        if not match:
            raise InputError(f"--where '{condition}': write COLUMN=A,B, COLUMN!=A or COLUMN<10.")
        column = table.column(match[1], "--where")
        cells, meets = table.columns[column], _test(match[2], match[3])
        kept = set(filter(meets, set(cells)))
        if not kept:
            values = listed((f"'{cell}'" for cell in dict.fromkeys(cells)), 8)
            raise InputError(f"--where '{condition}' leaves no row: {column} is {values}.")
        table = table.take([row for row, cell in enumerate(cells) if cell in kept])
    return table


def column_of(condition: str) -> str:
    match = _CONDITION.fullmatch(condition.strip())
    return match[1] if match else ""


def _test(symbol: str, text: str) -> Callable[[str], bool]:
    if symbol in _ORDERINGS:
        limit = as_number(text)
        if limit is None:
            raise InputError(f"--where: '{symbol}' compares numbers, and '{text}' is none.")
        return lambda cell: (x := as_number(cell)) is not None and _ORDERINGS[symbol](x, limit)
    wanted = {_comparable(value.strip()) for value in (text, *text.split(","))}
    return lambda cell: (_comparable(cell) in wanted) != (symbol == "!=")


def _comparable(text: str) -> str | float:
    """`96` equals `96.0`, and `True` equals `true`. Large seeds stay exact."""
    if text.isdecimal() and len(text) < 100:
        return int(text)
    number = parse_number(text) if "," not in text else None
    return text.lower() if number is None or math.isnan(number) else number
