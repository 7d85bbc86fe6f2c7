"""Reads a metric's values from the bytes of a JSON, CSV or TensorBoard file."""

import io
import math
import struct
from collections.abc import Iterator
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
from seedsweep_jobs.scores.row_selection import Columns, require_one_series, rows_named
from seedsweep_jobs.scores.series import Found, NoScore


class Point(NamedTuple):
    value: Found
    step: float | None
    """Where the log says how far training was."""


class Scalar(NamedTuple):
    time: float
    tag: str
    point: Point


class NotInFile(NoScore):
    """The file is sound, but has no value under the key."""


def points_in_file(name: str, content: bytes, key: str) -> list[Point]:
    """Every value of a key in JSON or JSON Lines, or of a column in CSV. There is at least one."""
    text = content.decode("utf-8-sig", errors="replace")
    if not text.strip():
        raise NotInFile(f"{name} is empty")
    try:
        return (_json_points if is_json(text) else _table_points)(name, text, key)
    except InputError as error:
        raise NoScore(str(error)) from None
    except RecursionError:
        raise NoScore(f"{name} is nested too deeply") from None


def _json_points(name: str, text: str, key: str) -> list[Point]:
    documents = [
        each
        for _, document in json_documents(text, name)
        for each in (document if isinstance(document, list) else [document])
    ]
    word, _, field = key.partition(".")
    rows = _json_rows(documents, key)
    if valued := [fields for fields, value in rows if value is not None]:
        require_one_series(name, key, _json_columns(valued, key))
    elif not rows and (rows := _json_rows(documents, field) if field else []):
        columns = _json_columns([fields for fields, _ in rows], field)
        rows = [rows[each] for each in rows_named(word, columns)]
    if not rows:
        known = {path for each in documents for path, _ in leaves(each, True)}
        raise NotInFile(f"{name} has no '{key}'. {suggest(key, known)}")
    found = [(_step(fields.get("step", fields.get("epoch"))), value) for fields, value in rows]
    # Strict writers spell NaN as null. In a sparse log, null means that nothing was measured.
    if not _has_gaps([value for _, value in found]):
        found = [(step, math.nan if value is None else value) for step, value in found]
    return [Point(value, step) for step, value in found if value is not None]


def _json_rows(documents: list[Any], key: str) -> list[tuple[dict[str, Any], Found | None]]:
    """Each value, with the object at whose top or below which it stands."""
    return [
        (document if isinstance(document, dict) else {}, _json_value(each))
        for document in documents
        for path, each in leaves(document, True)
        if path == key
    ]


def _json_columns(rows: list[dict[str, Any]], key: str) -> Columns:
    """Without text in the first or the last row, there is nothing that could name one."""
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


def _json_value(value: Any) -> Found | None:
    if value is None or isinstance(value, float):
        return value
    number = parse_number(str(value))
    return str(value) if number is None else number


def _table_points(name: str, text: str, key: str) -> list[Point]:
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
    is_chosen = wanted.lower() != key.lower()
    if header.count(wanted) > 1:
        raise NoScore(f"{name} has several columns called '{key}'")
    rows, column = [cells for _, cells in grid.rows(needed=0)], header.index(wanted)
    counter = next((header.index(each) for each in ("step", "epoch") if each in header), None)
    # A row of nothing but NaN, as pandas writes it, is blank to the reader of tables.
    if counter is None and not text.rstrip("\r\n").rpartition("\n")[2].strip('",;\t'):
        rows.append([""] * len(header))
    if is_chosen:
        rows = [rows[each] for each in rows_named(word, _columns(grid.header, rows, column))]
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
    if not is_chosen:
        valued = [row for row, value in zip(rows, values, strict=True) if value is not None]
        require_one_series(name, key, _columns(grid.header, valued, column))
    # pandas writes NaN as an empty cell. A sparse log's gaps close again, or bring new columns.
    if values[-1] is None and not _has_gaps(values) and _is_like(rows[-1], rows[0]):
        values[-1] = math.nan
    return [
        Point(value, None if counter is None else _step(row[counter]))
        for row, value in zip(rows, values, strict=True)
        if value is not None
    ]


def _columns(header: list[str], rows: list[list[str]], but: int) -> Columns:
    return {name: [row[at] for row in rows] for at, name in enumerate(header) if at != but}


def _has_gaps(values: list[Any]) -> bool:
    """Whether a value follows a missing one."""
    missing = [value is None for value in values]
    return missing != sorted(missing)


def _is_like(row: list[str], first: list[str]) -> bool:
    """Whether the row has only what the first has: numbers or times, and the same words."""
    return all(
        is_missing(cell) or cell == above or (NUMBER.match(cell) and NUMBER.match(above))
        for cell, above in zip(row, first, strict=True)
    )


def scalars_in_events(name: str, content: bytes) -> Iterator[Scalar]:
    """In the order in which they were written."""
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
            yield Scalar(event.wall_time, entry.tag, Point(value, event.step))
