"""The one reader of tables in text: CSV with any usual separator, JSON and JSON Lines.

The separator and the header are found from the shape of the rows, so a title above the header,
comments, empty rows and a repeated header do no harm. What cannot be read raises `InputError`.
"""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import Any, TypeVar

from seedsweep_core.errors import InputError
from seedsweep_core.numerals import is_missing, parse_number, readings

_SEPARATORS = "\t;|,"  # In order of preference, since a comma may also be a decimal mark.
_HEADER_WITHIN = 1000  # Rows; a tenth of it where they are long.
_LONG_ROW = 300
_SAMPLE_ROWS, _SAMPLE_COLUMNS = 12, 100
_LONGEST_CELL = 2**31 - 1
_DIGIT = re.compile(r"\d")
_WHITESPACE = re.compile(r"\s*")

T = TypeVar("T")

Row = tuple[int, list[str]]
"""The number of a row's first line, and its cells without the spaces around them."""

Wanted = Callable[[str], bool]
"""Whether a cell is the name of a column that the caller is looking for."""


@dataclass
class Grid:
    header: list[str]
    """The column names, or `column 1`, `column 2` and so on if the file has none."""
    has_header: bool
    place: str
    """The start of a message about a row, such as `runs.csv, line`."""
    _body: Iterator[Row]
    separator: str = ""

    def rows(self, needed: int | None = None) -> Iterator[Row]:
        """Streams the rows of data, once, each as wide as the header.

        A row with fewer than `needed` cells is an error. By default it needs every named column.
        """
        header, width = self.header, len(self.header)
        needed = _filled_width(header) if needed is None else needed
        for number, cells in self._body:
            if _is_comment(cells) or cells == header:
                continue
            if len(cells) != width:
                if len(cells) < needed or any(cells[width:]):
                    raise InputError(
                        f"{self.place} {number} has {len(cells)} cells, but the table has {width} "
                        "columns. Look for a line that was cut off, a note below the table, or a "
                        "separator inside a value."
                    )
                cells = cells[:width] + [""] * (width - len(cells))
            yield number, cells


def read_delimited(lines: Iterable[str], name: str, wanted: Wanted | None = None) -> Grid:
    """Finds the separator and header. `lines` keep their line ends, as with `newline=''`."""
    csv.field_size_limit(_LONGEST_CELL)
    lines = iter(lines)
    start = _head(lines, len)
    text = "".join(start)

    def fit(separator: str) -> tuple[bool, int, bool, int]:
        """The right separator leaves the least text that is no number."""
        head = [cells for _, cells in _split(start, name, separator, strict=False)]
        shape = _Shape(head)
        position, has_header = shape.find_header(wanted)
        named = has_header and _has_wanted_name(head[position], wanted)
        return named, -shape.leftover_text, has_header, shape.width

    # A tab that the file lacks stands for a single column, whose commas are decimal marks.
    present = [mark for mark in _SEPARATORS if mark in text or (mark == "\t" and "," in text)]
    separator = max(present, key=fit) if present[1:] else [*present, ","][0]
    grid = read_rows(_split(chain(start, lines), name, separator), f"{name}, line", wanted)
    grid.separator = separator
    return grid


def read_rows(rows: Iterable[Row], place: str, wanted: Wanted | None = None) -> Grid:
    """Finds the header among rows that are already split into cells, as a workbook's are."""
    rows = (row for row in rows if any(row[1]))
    head = _head(rows, lambda row: sum(map(len, row[1])))
    position, has_header = _Shape([cells for _, cells in head]).find_header(wanted)
    header = head[position][1] if head else []
    if not has_header:
        header = [f"column {number}" for number in range(1, len(header) + 1)]
    return Grid(header, has_header, place, chain(head[position + has_header :], rows))


def _head(rows: Iterator[T], length: Callable[[T], int]) -> list[T]:
    head = list(islice(rows, _HEADER_WITHIN // 10))
    if head and length(head[-1]) < _LONG_ROW:
        head += islice(rows, _HEADER_WITHIN - len(head))
    return head


def _split(lines: Iterable[str], name: str, separator: str, strict: bool = True) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    number = 1
    try:
        for row in reader:
            if any(cells := list(map(str.strip, row))):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {number}: check its quotes ({error}). Commas, semicolons, tabs or | "
            "can separate cells, but spaces cannot."
        ) from None


class _Shape:
    """What a row of data looks like, judging by the last few of a file's first rows."""

    def __init__(self, rows: Sequence[list[str]]) -> None:
        self._rows = rows
        data = [row for row in rows if not _is_comment(row)] or rows
        sample = data[len(data) // 2 :][-_SAMPLE_ROWS:] or [[]]
        self.width = sorted(map(len, sample))[len(sample) // 2]
        self._filled = sorted(sum(map(bool, row)) for row in sample)[len(sample) // 2]
        self._numeric, self._with_digits, self.leftover_text = [], [], 0
        for column in islice(zip_longest(*sample, fillvalue=""), _SAMPLE_COLUMNS):
            words = [cell for cell in column if not readings(cell)]
            numbers = len(column) - len(words)
            self._numeric.append(numbers >= max(1, sum(not is_missing(each) for each in words)))
            self._with_digits.append(2 * sum(map(_has_digit, column)) >= len(column))
            self.leftover_text += sum(map(len, words))

    def find_header(self, wanted: Wanted | None) -> tuple[int, bool]:
        """The header's position and True, or else that of the first row of data and False."""
        rows = self._rows
        # A title fills few cells. The first column, with row numbers or times, may have no name.
        full = [i for i, row in enumerate(rows) if 2 * sum(map(bool, row[1:]), 1) > self._filled]
        headings: dict[int, int] = {}
        first = full[0] if full else 0
        for position in full:
            if count := self._headings(row := rows[position]):
                if len(row) >= self.width or not any(map(readings, row)):  # Not `Load, 2020`.
                    headings[position] = count
            elif _filled_width(row) <= self.width and not _is_comment(row):
                first = position
                break
        best = max(
            headings,
            key=lambda i: (_has_wanted_name(rows[i], wanted), headings[i], i),
            default=None,
        )
        if (
            best is None
            and rows
            and rows[0] in (["0"], ["0", "1"])
            and _has_wanted_name(rows[0], wanted)
        ):
            return 0, True
        if wanted and (best is None or not _has_wanted_name(rows[best], wanted)):
            # Above the header there may be notes that look like data, such as `epochs,10`.
            for position in full:
                row = rows[position]
                if _has_wanted_name(row, wanted) and (
                    self._headings(row) or not any(map(readings, row))
                ):
                    return position, True
        if best is not None:
            return best, True
        # A short row of numbers is no title, and must not be passed over.
        first = next((i for i in range(first) if all(map(readings, filter(None, rows[i])))), first)
        return first, bool(rows) and not any(map(readings, rows[first]))

    def _headings(self, row: list[str]) -> int:
        """How many cells name their column, where a row of data would have a number or a date."""
        if self._numbers_its_columns(row):
            return len(row)
        count = sum(
            not is_missing(cell)
            and ((numeric and not readings(cell)) or (digits and not _has_digit(cell)))
            for cell, numeric, digits in zip(row, self._numeric, self._with_digits, strict=False)
        )
        return count and count + is_missing(row[0])

    def _numbers_its_columns(self, row: list[str]) -> bool:
        """Whether the row is a header like `0,1,2`, which pandas writes for unnamed columns."""
        names = row[: _filled_width(row)]
        counting = [*range(len(names))]
        if not row[0]:
            return [*map(parse_number, names[1:])] in (counting[:-1], counting[1:])
        if names != [*map(str, counting)]:
            return False
        if len(names) > 2:
            return True
        # `0` or `0,1` could be data, but not where no other number is written without a fraction.
        return row is self._rows[0] and not any(map(is_whole, chain(*self._rows[1:])))


def is_whole(cell: str) -> bool:
    return cell.removeprefix("-").isdecimal()


def _has_digit(cell: str) -> bool:
    return bool(_DIGIT.search(cell))


def _has_wanted_name(row: list[str], wanted: Wanted | None) -> bool:
    return wanted is not None and any(map(wanted, row))


def _filled_width(cells: list[str]) -> int:
    return max((position for position, cell in enumerate(cells, 1) if cell), default=0)


def _is_comment(cells: list[str]) -> bool:
    """`#N/A` is a value, and `#3` may be the name of a run."""
    first = cells[0]
    return first[:1] == "#" and (first[:2] == "# " or not (any(cells[1:]) or is_missing(first)))


def is_json(text: str) -> bool:
    return text.lstrip()[:1] in ("[", "{")


def json_documents(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Each JSON document in the text, with the number of its first line."""
    decoder, end, counted, line = json.JSONDecoder(), 0, 0, 1
    while (start := _WHITESPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            document, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name}, line {line}: not JSON ({error}).") from None
        yield line, document


def leaves(value: Any, into_lists: bool, path: str = "") -> Iterator[tuple[str, Any]]:
    """The values in a document, with paths such as `config.lr`. A list adds nothing to a path."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from leaves(item, into_lists, f"{path}.{name}" if path else str(name))
    elif into_lists and isinstance(value, list):
        for item in value:
            yield from leaves(item, into_lists, path)
    else:
        yield path, value
