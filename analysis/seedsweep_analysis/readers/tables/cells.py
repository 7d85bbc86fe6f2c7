"""Reads what cells say: scores and settings."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from seedsweep_analysis.readers.tables.table import Table
from seedsweep_core.errors import InputError
from seedsweep_core.numerals import (
    AmbiguousNumber,
    UnreadableNumber,
    decimal_marks,
    is_missing,
    read_column,
    readings,
)
from seedsweep_core.user_text import without_colours

# A setting such as `007`, `10%` or `[64]` stays as it is spelt.
_KEPT_AS_TEXT = re.compile(r"0\d|.*[%\])]$")


def read_scores(table: Table, column: str, decimal: str | None) -> list[float | None]:
    """None for an empty cell. A percentage becomes a fraction."""
    try:
        return read_column(table.columns[column], decimal)
    except UnreadableNumber as error:
        fix = "Mend or empty the cell"
        if isinstance(error, AmbiguousNumber):
            fix = "Give --decimal , or --decimal . to say which mark is the decimal one"
        place = table.place_of(column, error.cell)
        raise InputError(f"{place}: {column} is '{error.cell[:60]}', {error}. {fix}.") from None


def read_settings(cells: list[str], decimal: str | None) -> list[Any]:
    """Numbers and truth values as such, so that `96` and `96.0` are one setting."""
    found = {cell: readings(cell) for cell in set(cells)}
    # Beside other words, `none` is a value like them.
    blank = {"", "-"}
    if all(each or is_missing(cell) for cell, each in found.items()):
        blank = {cell for cell, each in found.items() if not each or cell.lower() == "nan"}
    mark = decimal or ("," if decimal_marks(found.values()) == {","} else ".")
    settings = {
        cell: None if cell in blank else _setting(cell, each.get(mark))
        for cell, each in found.items()
    }
    return [settings[cell] for cell in cells]


def _setting(cell: str, number: float | None) -> Any:
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if number is None or not math.isfinite(number) or _KEPT_AS_TEXT.match(cell):
        return unicodedata.normalize("NFC", " ".join(without_colours(cell).split()))
    if number.is_integer() and abs(number) < 2**64:
        return int(cell) if cell.isdecimal() else int(number)
    return number


def as_number(cell: str) -> float | None:
    return next(iter(readings(cell).values()), None)


def has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def mostly(truths: Iterable[bool]) -> bool:
    counted = list(truths)
    return 2 * sum(counted) > len(counted)
