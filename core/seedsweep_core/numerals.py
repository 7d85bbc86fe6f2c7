"""The one grammar of a number: in a table's cell, in a column of cells, and in a line of a log.

A number may have a sign, thousands separators, an exponent and `%`, or be `nan` or `inf`. A
percentage is read as a fraction.
"""

import math
import re
from collections.abc import Iterable
from decimal import Decimal

_MISSING = {"", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "null", "none", "?"}
_EXPONENT = r"(?:e[-+−]?[0-9]{1,3}(?![0-9]))?"
_NOT_FINITE = r"nan|inf(?:inity)?|∞"


def _digits(mark: str, thousands: str) -> str:
    whole = rf"[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+(?![0-9])|[0-9]+"
    return rf"(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}"


_BY_MARK = {
    mark: (thousands, re.compile(rf"[-+]?(?:{_digits(mark, thousands)}|{_NOT_FINITE})", re.I))
    for mark, thousands in (".,", ",.")
}
# Most cells are like this, and skip the rest of the grammar. `1.234` may be a thousand and more.
_PLAIN = re.compile(r"-?(?:0\.[0-9]+|[0-9]+\.(?![0-9]{3}$)[0-9]+)")

NUMBER = re.compile(
    r"(?:(?<![\w)\]%-])[-+−])?"  # After a word, as in `epoch-3`, it is a hyphen.
    rf"(?:(?<![0-9])(?:(?<![0-9],)[0-9]+,[0-9]+(?![.,]?[0-9]){_EXPONENT}"
    rf"|(?!(?<=[\w.])\.){_digits('.', ',')}(?:\.[0-9]+)*)"
    rf"|(?<![^\W_])(?:{_NOT_FINITE})(?![^\W_]))"
    r"(?:[ \u00a0\u202f]?%)?",
    re.I,
)
"""Finds each whole number in a line of text, for `parse_number`. It also takes all of `0,91` and
of `1.2.3`, so that a piece of either never passes for a number."""

# The typographic minus, and the full-width forms of East Asian keyboards.
_OTHER_FORMS = {ord("−"): ord("-"), **{code + 0xFEE0: code for code in range(0x21, 0x7F)}}
_SPACES = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))|(?<=\S)\s(?=%)")
# How Python prints a number that is still inside a tensor, an array or a list.
_WRAPPED = re.compile(
    r"(?:(?:tensor|array|tf\.tensor|(?:np|numpy)\.\w+)\(|(?=\[))"
    r"\[*([^][(),]+)\]*(?:, \w+=.*\)|\)|(?<=\]))",
    re.I,
)


class UnreadableNumber(ValueError):
    """`cell` is the first that cannot be read. The message completes "…is 'CELL', "."""

    def __init__(self, cell: str, problem: str) -> None:
        super().__init__(problem)
        self.cell = cell


class AmbiguousNumber(UnreadableNumber):
    """A cell such as `1,234`, when nothing tells which mark is the decimal one."""


def is_missing(cell: str) -> bool:
    """Whether the cell is empty, or says so as `NA` does. `nan` is a number, and not missing."""
    return cell.lower() in _MISSING


def readings(text: str) -> dict[str, float]:
    """The text's value under each decimal mark that makes all of it a number."""
    if _PLAIN.fullmatch(text):
        return {".": float(text)}
    text = text.strip()
    if wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[1].strip()
    text = _SPACES.sub("", text if text.isascii() else text.translate(_OTHER_FORMS))
    percent = text.endswith("%")
    text = text.removesuffix("%")
    found = {}
    for mark, (thousands, grammar) in _BY_MARK.items():
        if grammar.fullmatch(text):
            digits = text.replace(thousands, "").replace(mark, ".").replace("∞", "inf")
            # Dividing a float would make 0.9129999999999999 of 91.3%.
            found[mark] = float(Decimal(digits) / 100) if percent else float(digits)
    return found


def parse_number(text: str, decimal: str = ".") -> float | None:
    """The text's value, or None unless all of it is a number with that decimal mark."""
    return readings(text).get(decimal)


def decimal_marks(found: Iterable[dict[str, float]]) -> set[str]:
    """The decimal marks that some cell requires, given the `readings` of each cell."""
    return {next(iter(each)) for each in found if len(each) == 1}


def read_column(cells: Iterable[str], decimal: str | None = None) -> list[float | None]:
    """Numbers, with None where missing. Without `decimal`, other cells must settle `1,234`."""
    cells = list(cells)
    values: dict[str, float | None] = dict.fromkeys(cells)
    found = {cell: readings(cell) for cell in values if not is_missing(cell)}
    marks = {decimal} if decimal else decimal_marks(found.values())
    order = [decimal] if decimal else [*sorted(marks), ".", ","]
    for cell, each in found.items():
        value = values[cell] = next((each[mark] for mark in order if mark in each), None)
        if value is None:
            raise UnreadableNumber(cell, "which is not a number")
        mark_unknown = len(marks) != 1 and ("," in cell or marks)
        if mark_unknown and math.isfinite(value) and len(set(each.values())) > 1:
            raise AmbiguousNumber(cell, "which can be read in two ways")
    if percent := next((cell for cell in found if cell.endswith("%")), None):
        for cell in found:
            if not cell.endswith("%") and 1 < abs(values[cell] or 0) < math.inf:
                raise UnreadableNumber(
                    cell, f"but another row has '{percent}'; write all with % or all without"
                )
    return [values[cell] for cell in cells]
