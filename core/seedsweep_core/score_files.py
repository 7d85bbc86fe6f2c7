"""Reads a metric's values from the bytes of a JSON, CSV or TensorBoard file.

Where a file mixes several kinds of row, the key `val.acc` selects those that have the word `val` in
another column, and `epoch.acc` selects those that have a number under `epoch`.
"""

import io
import math
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from seedsweep_core.errors import InputError, suggest
from seedsweep_core.numerals import (
    NUMBER,
    AmbiguousNumber,
    UnreadableNumber,
    is_missing,
    parse_number,
    read_column,
)
from seedsweep_core.tabular import is_json, json_documents, leaves, read_delimited

# An object at the start of a line or right after a comment or a fence, and so not in a CSV cell.
_JSON_OBJECT = re.compile(r'(?:^|\*/|```\w*)[ \t]*(?:\[\s*)?\{\s*"[^"\n]*"\s*:', re.MULTILINE)
Columns = Mapping[str, Sequence[str]]
"""The cells of every column but the metric's, in the rows that have a value for the metric."""

_COUNTERS = ("step", "epoch", "iter", "iteration", "global_step", "round")
_SPLITS = ("split", "set", "subset", "dataset")
_DIGITS = re.compile(r"[\d.]+")


Value = float | str
"""A number, or the text that stood where one was expected."""


class NoScore(Exception):
    """A run gave no reliable score. The message may quote output, so mask secrets in it."""


class Point(NamedTuple):
    value: Value
    step: float | None
    """The step or epoch at which the value was logged, if the file says so."""
    counter: str = ""
    """What the file calls that step."""


class Scalar(NamedTuple):
    time: float
    tag: str
    point: Point


class NotInFile(NoScore):
    """The file is readable, but has no value under the key."""


def points_in_file(
    name: str, content: bytes, key: str, counters: Sequence[str] = ("step", "epoch")
) -> list[Point]:
    """Returns the values (at least one) of a key in JSON or JSON Lines, or of a column in CSV.

    A value's step is under the first of the `counters` that the file has.
    """
    text = content.decode("utf-8-sig", errors="replace")
    if not text.strip():
        raise NotInFile(f"{name} is empty")
    try:
        return (_json_points if is_json(text) else _table_points)(name, text, key, counters)
    except (InputError, NotInFile) as error:
        message = str(error)
        if not is_json(text) and (start := _JSON_OBJECT.search(text)):
            line = text.count("\n", 0, start.start()) + 1
            message = (
                f"{name} has other text, such as a comment or a Markdown fence, before the JSON "
                f"on line {line}. Write only the JSON to the file"
            )
        raise (NotInFile if isinstance(error, NotInFile) else NoScore)(message) from None
    except RecursionError:
        raise NoScore(f"{name} is nested too deeply") from None


def _json_points(name: str, text: str, key: str, counters: Sequence[str]) -> list[Point]:
    documents = [
        each
        for _, document in json_documents(text, name)
        for each in (document if isinstance(document, list) else [document])
    ]
    word, _, field = key.partition(".")
    rows = _json_rows(documents, key)
    if valued := [fields for fields, value in rows if value is not None]:
        _require_one_series(name, key, _json_columns(valued, key))
    elif not rows and (rows := _json_rows(documents, field) if field else []):
        columns = _json_columns([fields for fields, _ in rows], field)
        rows = [rows[each] for each in _rows_named(word, columns)]
    if not rows:
        known = {path for each in documents for path, _ in leaves(each, True)}
        raise NotInFile(f"{name} has no '{key}'. {suggest(key, known)}")
    # Some JSON writers save NaN as null. But in a log with gaps, null means not measured.
    has_gaps, points = _has_gaps([value for _, value in rows]), []
    for fields, value in rows:
        if value is not None or not has_gaps:
            counter = next((each for each in counters if each in fields), "")
            step = _step(fields[counter]) if counter else None
            points.append(Point(math.nan if value is None else value, step, counter))
    return points


def _json_rows(documents: list[Any], key: str) -> list[tuple[dict[str, Any], Value | None]]:
    """Returns each value of the key, with the top-level object that contains it."""
    return [
        (document if isinstance(document, dict) else {}, _json_value(each))
        for document in documents
        for path, each in leaves(document, True)
        if path == key
    ]


def _json_columns(rows: list[dict[str, Any]], key: str) -> Columns:
    """Returns nothing if the first and last rows have no text, which could name a kind of row."""
    ends = [*rows[0].items(), *rows[-1].items()]
    if not any(isinstance(value, str) for _, value in ends):
        return {}
    names = {name: None for name, value in ends if isinstance(value, str | int | float)}
    return {name: [str(row.get(name, "")) for row in rows] for name in names if name != key}


def _step(value: Any) -> float | None:
    """None for a list of steps, which belongs to no single value."""
    with suppress(TypeError, ValueError, OverflowError):
        return float(value)
    return None


def _json_value(value: Any) -> Value | None:
    if value is None or isinstance(value, float):
        return value
    number = parse_number(str(value))
    return str(value) if number is None else number


def _table_points(name: str, text: str, key: str, counters: Sequence[str]) -> list[Point]:
    word, _, field = key.partition(".")
    names = {key.lower(), field.lower() or key.lower()}
    grid = read_delimited(io.StringIO(text, newline=""), name, lambda c: c.lower() in names)
    spellings = [
        (wanted, header)
        for each in filter(None, (key, field))
        for wanted, header in ((each, grid.header), (each.lower(), [*map(str.lower, grid.header)]))
        if wanted in header
    ]
    if not spellings:
        raise NotInFile(f"{name} has no '{key}'. {suggest(key, grid.header)}")
    wanted, header = spellings[0]
    selects_rows = wanted.lower() != key.lower()
    if header.count(wanted) > 1:
        raise NoScore(f"{name} has several columns called '{key}'")
    rows, column = [cells for _, cells in grid.rows(needed=0)], header.index(wanted)
    counter = next((header.index(each) for each in counters if each in header), None)
    # pandas writes a row of NaN as empty cells, and the table reader drops such a row.
    if counter is None and not text.rstrip("\r\n").rpartition("\n")[2].strip('",;\t'):
        rows.append([""] * len(header))
    if selects_rows:
        rows = [rows[each] for each in _rows_named(word, _columns(grid.header, rows, column))]
        if not rows:
            raise NotInFile(f"{name} has no column '{key}', and no row called '{word}'")
    cells = [row[column] for row in rows]
    try:
        try:
            values = read_column(cells)
        except AmbiguousNumber:
            values = read_column(cells, {";": ",", ",": "."}.get(grid.separator))
    except UnreadableNumber as error:
        raise NoScore(f"{name} has '{error.cell}' in the column '{key}', {error}") from None
    if all(value is None for value in values):
        raise NotInFile(f"the column '{key}' is empty. If that stands for NaN, write it as nan")
    if not selects_rows:
        valued = [row for row, value in zip(rows, values, strict=True) if value is not None]
        _require_one_series(name, key, _columns(grid.header, valued, column))
    # pandas writes NaN as an empty cell. So an empty last cell is NaN, unless the log is sparse.
    if values[-1] is None and not _has_gaps(values) and _resembles(rows[-1], rows[0]):
        values[-1] = math.nan
    return [
        Point(value, None)
        if counter is None
        else Point(value, _step(row[counter]), header[counter])
        for row, value in zip(rows, values, strict=True)
        if value is not None
    ]


def _columns(header: list[str], rows: list[list[str]], skip: int) -> Columns:
    return {name: [row[at] for row in rows] for at, name in enumerate(header) if at != skip}


def _has_gaps(values: list[Any]) -> bool:
    """Whether a value follows a missing one."""
    missing = [value is None for value in values]
    return missing != sorted(missing)


def _resembles(row: list[str], first: list[str]) -> bool:
    """Whether each cell is empty, equals the first row's, or starts with a number as that does."""
    return all(
        is_missing(cell) or cell == above or (NUMBER.match(cell) and NUMBER.match(above))
        for cell, above in zip(row, first, strict=True)
    )


def scalars_in_events(name: str, content: bytes) -> Iterator[Scalar]:
    """Yields the scalars of a TensorBoard event file in the order in which they were written."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from tensorboardX.proto.event_pb2 import Event

    position = 0
    while position + 12 <= len(content):  # A record: length, checksum, event, checksum.
        start = position + 12
        end = start + struct.unpack_from("<Q", content, position)[0]
        if end > len(content):
            return
        try:
            event, position = Event.FromString(content[start:end]), end + 4
        except DecodeError:
            raise NoScore(f"a TensorBoard file under {name} is damaged") from None
        for entry in event.summary.value:
            tensor = entry.tensor
            code = {1: "<f", 2: "<d"}.get(tensor.dtype)
            if entry.HasField("simple_value"):
                value = entry.simple_value
            elif code and not tensor.tensor_shape.dim:
                listed = [*tensor.float_val, *tensor.double_val]
                value = (listed or struct.unpack(code, tensor.tensor_content))[0]
            else:
                continue
            yield Scalar(event.wall_time, entry.tag, Point(value, event.step, "step"))


def _rows_named(word: str, columns: Columns) -> list[int]:
    for column, cells in columns.items():
        if word in cells:
            return [row for row, cell in enumerate(cells) if cell == word]
        if word == _title(column):
            return [row for row, cell in enumerate(cells) if parse_number(cell) is not None]
    return []


def _require_one_series(name: str, key: str, columns: Columns) -> None:
    counters = [column for column in columns if column.lower() in _COUNTERS]
    for place, (column, cells) in enumerate(columns.items()):
        if NUMBER.fullmatch(cells[0]) and NUMBER.fullmatch(cells[-1]):
            continue
        distinct = dict.fromkeys(cells)
        words = [each for each in distinct if _is_word(each)]
        if not words:
            continue
        if any(map(NUMBER.fullmatch, distinct)):
            # A word where the other rows are numbered, as `mean` is under `epoch`.
            kinds = [_title(column), *words] if column in counters or not place else []
        else:  # Times and the names of checkpoints differ only in their digits.
            kinds = list({_DIGITS.sub("", each): each for each in words}.values())
            if counters and column.lower() not in _SPLITS:
                steps = set(zip(*(columns[each] for each in counters), strict=True))
                kinds = [] if len(steps) == len(cells) else kinds  # One row per step is one series.
        if len(kinds) > 1:
            choices = " or ".join(f"`key: {kind}.{key}`" for kind in kinds[:5])
            raise NoScore(
                f"{name} has '{key}' in rows of several kinds, which differ in '{column}'. Say "
                f"which rows hold the score, with {choices}"
            )


def _is_word(cell: str) -> bool:
    return not (is_missing(cell) or NUMBER.match(cell) or cell.lower() in ("true", "false"))


def _title(column: str) -> str:
    return column or "index"  # pandas gives its index no name.
