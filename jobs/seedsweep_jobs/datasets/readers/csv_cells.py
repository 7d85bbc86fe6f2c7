"""What the readers of CSV time series and of CSV tables share: the file, its columns and cells."""

import gzip
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from seedsweep_core.errors import InputError, suggest
from seedsweep_core.numerals import decimal_marks, parse_number, readings

# Matches a number, even one whose currency or unit makes it unreadable.
VALUE = re.compile(r"(?:\W{0,3}|[A-Z]{3} |\w+\.?\w*\()\d[\d.,'\s]*(?:[eE][-+]?\d+)?\S{0,5}")


@contextmanager
def open_text(file: Path, name: str) -> Iterator[IO[str]]:
    opener = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        with opener(file, "rt", encoding="utf-8-sig", newline="") as text:
            yield text
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text; save it as CSV UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name} is not a readable CSV file: {error}") from None


def position_of(column: str, header: list[str], name: str) -> int:
    alike = [title for title in header if title.lower() == column.lower()]
    if column not in header and len(alike) != 1:
        raise InputError(f"{name} has no column '{column}'. {suggest(column, header):.300}")
    return header.index(column if column in header else alike[0])


def decimal_mark(cells: set[str], separator: str, name: str) -> str:
    with_comma = [cell for cell in cells if "," in cell]
    if any(list(readings(cell)) == [","] for cell in with_comma):
        return ","
    ambiguous = min((cell for cell in with_comma if len(readings(cell)) == 2), default=None)
    if ambiguous is None or "." in decimal_marks(map(readings, cells)):
        return "."
    # Only cells such as `1,234` have a comma. Spreadsheets choose their separator by the mark.
    if separator not in ",;":
        raise InputError(
            f"{name}: '{ambiguous}' can be read in two ways. Save the file with decimal "
            "points, and without thousands separators"
        )
    return "," if separator == ";" else "."


def finite_numbers(cells: Sequence[str], decimal: str) -> list[float] | None:
    """Returns None unless all are finite. Tries `float` first, because it is much faster."""
    plain = cells
    if decimal == ",":  # Points are then thousands separators, for `parse_number` to read.
        plain = [cell.replace(".", "?").replace(",", ".") for cell in cells]
    try:
        numbers = list(map(float, plain))
    except ValueError:
        numbers = [math.nan if x is None else x for x in (parse_number(c, decimal) for c in cells)]
    finite = math.isfinite(sum(numbers)) or all(map(math.isfinite, numbers))  # The sum is faster.
    return numbers if finite else None
