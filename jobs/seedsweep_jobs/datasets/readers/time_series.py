"""Reads a CSV time series: a row per step, a column per channel, and perhaps one of times."""

import re
import warnings
from array import array
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO

import numpy as np

from seedsweep_core.errors import InputError
from seedsweep_core.numerals import is_missing, readings
from seedsweep_core.tabular import Row, is_whole, read_delimited
from seedsweep_jobs.datasets.options import TABLE_HINT
from seedsweep_jobs.datasets.readers.csv_cells import (
    VALUE,
    decimal_mark,
    finite_numbers,
    open_text,
    position_of,
)
from seedsweep_jobs.datasets.readers.splits import Array, ParsedData, mean_and_scale

_TIME_NAME = re.compile(
    r"|unnamed: 0|index|id|row|t|ts|ds|step|day|week|month|year|date|date[ _]?time|time[ _]?stamp"
    r"|(unix[ _]?)?time( ?[(\[]\w+[)\]]|_m?s)?"
)
_DATE = re.compile(
    r"^\s*(\d{1,4}([-/.])(\d\d?|[A-Za-z]{3,})\2\d{1,4}"  # 2020-01-31, 31.Jan.2020
    r"|\d+:\d\d|\d{4}-\d\d$|\w+\.? \w+\.?,? \d{4}( |$))"  # 12:30, 2020-01, Jan 31, 2020
)
_HEAD_ROWS = 50
_NUMBERED = (["0"], ["0", "1"])
_ZONE = re.compile(r"(?<=\d:\d\d)(\.\d+)? ?(Z|UTC|[-+]\d\d:?\d\d)$")


def read_series(
    file: Path, name: str, columns: list[str] | None, borders: tuple[int, int, int] | None
) -> ParsedData:
    notes: list[str] = []
    with open_text(file, name) as text:
        try:
            values, times, lines, table_notes = _read_table(text, name, columns)
            newest_first, calendar = _read_times(times, lines, name, notes)
        except InputError as error:
            hint = f". {TABLE_HINT}" * (not borders)  # A published series has its borders.
            raise InputError(str(error).rstrip(".") + hint) from None
    notes += table_notes
    if not borders and not _DATE.search(times[0] if times else ""):
        notes.append(f"{name} has no dates. {TABLE_HINT}")
    values = values[::-1] if newest_first else values
    if not (columns or borders) and 0 < (counts := _counters(values)).sum() < len(counts):
        values = values[:, ~counts]
        notes.append(f"{name}: a column that only counts up or down is ignored")
    rows = len(values)
    borders = borders or (rows * 7 // 10, rows - rows // 5, rows)
    if rows < max(borders[2], 10):
        raise InputError(f"{name} has {rows:,} rows, and needs {max(borders[2], 10):,}")
    mean, scale = mean_and_scale(values[: borders[0]], (0,))
    series = ((values[: borders[2]] - mean) / scale).astype(np.float32)
    dates = {} if calendar is None else {"calendar": calendar[: borders[2]]}
    arrays = {"series": series, "borders": np.array(borders), **dates}
    return ParsedData(arrays, {"mean": mean, "scale": scale}, notes)


def _counters(values: Array) -> Array:
    """Whether each column changes by a constant step, as a row number or a timestamp does."""
    steps = np.diff(values, axis=0)
    return np.asarray(np.isclose(steps, steps[:1], rtol=1e-6, atol=0).all(0) & steps.any(0))


def _read_table(
    text: IO[str], name: str, columns: list[str] | None
) -> tuple[Array, list[str], list[int], list[str]]:
    """Returns the values, each row's time, each row's line number, and notes for the user."""
    grid = read_delimited(text, name, set(columns).__contains__ if columns else None)
    header, rows = grid.header, grid.rows(needed=0)
    head = list(islice(rows, _HEAD_ROWS))
    if not any(readings(cell) for _, cells in head for cell in cells):
        raise InputError(f"{name} has no rows of numbers below a row that names each column")
    if not grid.has_header:
        _refuse_ambiguous(head, grid.separator, name)
    if head[1:] and _is_units(head[0][1], head[1][1]):
        del head[0]
    sample = head[0][1]
    timed = [i for i, title in enumerate(header) if _is_time(title, sample[i], i)]
    chosen = [position_of(column, header, name) for column in columns or ()] or [
        i for i, title in enumerate(header) if i not in timed and (title or sample[i])
    ]
    # Without times, a column full of words may hold classes or series names, so it is not ignored.
    text_columns = [
        i
        for i in ([] if columns else chosen)
        if not any(VALUE.fullmatch(row[i]) for _, row in head)
        and (timed or any(is_missing(row[i]) for _, row in head))
    ]
    chosen = [i for i in chosen if i not in text_columns]
    if not chosen:
        raise InputError(f"{name} has no column of values beside its times")
    time_columns = [i for i in timed if _DATE.search(sample[i])] or timed[-1:]
    date_then_time = len(time_columns) > 1 and ":" not in sample[time_columns[0]]
    del time_columns[2 if date_then_time else 1 :]
    decimal = decimal_mark({row[i] for _, row in head for i in chosen}, grid.separator, name)
    values, times, lines = array("d"), [], []
    for line, row in chain(head, rows):
        numbers = finite_numbers([row[i] for i in chosen], decimal)
        if numbers is None:
            i = next(i for i in chosen if finite_numbers([row[i]], decimal) is None)
            raise _bad_cell(f"{name}, line {line}, column '{header[i]}'", row[i])
        for i in text_columns:
            if VALUE.fullmatch(row[i]):  # The column is a channel whose first values are missing.
                first_line, first = head[0]
                raise _bad_cell(f"{name}, line {first_line}, column '{header[i]}'", first[i])
        values.fromlist(numbers)
        lines.append(line)
        if time_columns:
            times.append(" ".join([row[i] for i in time_columns]))
    notes = [
        f"{name}: the column '{header[i]}' has no numbers, so it is ignored" for i in text_columns
    ]
    if header in _NUMBERED:
        notes.append(f"{name}: its first row, {','.join(header)}, is read as a pandas header")
    return np.frombuffer(values).reshape(len(lines), -1), times, lines, notes


def _refuse_ambiguous(head: list[Row], separator: str, name: str) -> None:
    """Refuses a file with no header if its rows or its first row can be read in two ways."""
    line, first = head[0]
    rows = [[*filter(None, cells)] for _, cells in head]
    split = [",".join(row) for row in rows if row[1:]]
    if separator == "," and split and all(readings(",".join(row)) for row in rows):
        raise InputError(
            f"{name} has no header, and a row such as '{split[0]}' could be one number or "
            "several. Add a first row with a name for each column, such as `a` or `a,b`"
        )
    # pandas writes all of a column's numbers with a fraction, or none.
    columns = zip(*(cells for _, cells in head[1:]), strict=True)
    if first in _NUMBERED and all(len({*map(is_whole, column)}) == 1 for column in columns):
        raise InputError(
            f"{name}, line {line}: '{separator.join(first)}' could be the first values, or the "
            "header that pandas gives unnamed columns. If it holds values, add a row of names "
            "above it; otherwise replace it with names"
        )


def _is_units(first: list[str], second: list[str]) -> bool:
    """Whether `first` is a row of units: it has no date or number, and the next row has a date."""
    empty = not any(readings(cell) or _DATE.search(cell) for cell in first)
    return empty and any(map(_DATE.search, second))


def _is_time(title: str, cell: str, position: int) -> bool:
    # In a later column, a number under "day" may be a measurement. "T" is usually a temperature.
    named = position == 0 and title not in ("T", "Ts", "TS") and _TIME_NAME.fullmatch(title.lower())
    return bool(named or title.lower() == "timestamp" or _DATE.search(cell))


def _bad_cell(place: str, cell: str) -> InputError:
    if is_missing(cell) or cell.lower() == "nan":
        return InputError(f"{place}: a value is missing. Fill the gap, or remove the row")
    return InputError(
        f"{place}: '{cell[:60]}' is not a plain number. Correct it, or name the columns to use, "
        "as in `params: {columns: [a, b]}`"
    )


def _read_times(
    times: list[str], lines: list[int], name: str, notes: list[str]
) -> tuple[bool, Array | None]:
    """Returns whether the newest row is first, and the calendar. Refuses rows out of order."""
    if len(times) < 3:
        return False, None
    undated = [row for row, time in enumerate(times) if not re.search(r"\d", time)]
    if 0 < len(undated) < len(times) / 2:
        row = undated[0]
        raise InputError(
            f"{name}, line {lines[row]}: '{times[row]:.60}' is not a time; remove the row"
        )
    if not (parsings := _parse_times(times)):
        notes.append(f"{name}: its times cannot be read, so rows keep the file's order")
        return False, None
    instants = min(parsings, key=_irregularity)
    steps = _steps(instants)
    newest_first = bool((steps < 0).sum() > (steps > 0).sum())
    steps = -steps if newest_first else steps
    if (steps < 0).any():
        row = int((steps < 0).argmax()) + 1
        raise InputError(f"{name}, line {lines[row]}: {times[row]} is out of order; sort by time")
    if (steps == 0).mean() > 0.4:
        line = lines[int((steps == 0).argmax()) + 1]
        raise InputError(
            f"{name}, line {line}: times repeat, as if several series were stacked; "
            "give each a column of its own"
        )
    if len(unusual := _unusual(steps) + 1):
        notes.append(
            f"{name}: {len(unusual):,} gaps or repeats in time, the first at line "
            f"{lines[unusual[0]]} ({times[unusual[0]]}); rows are treated as evenly spaced"
        )
    equally_regular = [each for each in parsings if _irregularity(each) == _irregularity(instants)]
    if instants.dtype.kind != "M" or any((each != instants).any() for each in equally_regular):
        return newest_first, None
    if _ZONE.search(times[0]):  # Calendar features use local time, not UTC.
        instants = min(_parse_times([_ZONE.sub("", time) for time in times]), key=_irregularity)
    return newest_first, _calendar(instants[::-1] if newest_first else instants)


def _parse_times(times: list[str]) -> list[Array]:
    """Parses the times as numbers or dates, in every way that works for all of them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for kind in ("float64", "datetime64[ms]"):
            with suppress(ValueError):
                instants = np.array(times, kind)
                return [] if np.isnan(instants).any() else [instants]
        import pandas as pd  # Slow to import, and needed only for regional date formats.

        parsed = (
            pd.to_datetime(times, errors="coerce", utc=True, dayfirst=d) for d in (False, True)
        )
        return [each.to_numpy("datetime64[ms]") for each in parsed if not each.hasnans]


def _steps(instants: Array) -> Array:
    return np.diff(instants).astype(np.float64)


def _irregularity(instants: Array) -> tuple[int, int]:
    steps = _steps(instants)
    backwards = min((steps < 0).sum(), (steps > 0).sum())
    return backwards, len(_unusual(abs(steps)))


def _unusual(steps: Array) -> Array:
    return np.flatnonzero((steps == 0) | (steps > 1.5 * np.median(steps)))


def _calendar(instants: Array) -> Array:
    """[rows, 5]: minute, hour, weekday, day of month and of year, each within ±0.5."""

    def count(unit: str, since: str) -> Array:
        elapsed: Array = instants.astype(f"M8[{unit}]") - instants.astype(f"M8[{since}]")
        return elapsed.astype(np.int64)

    weekday = (instants.astype("M8[D]").astype(np.int64) + 3) % 7  # 1970 began on a Thursday.
    parts = [count("m", "h"), count("h", "D"), weekday, count("D", "M"), count("D", "Y")]
    features: Array = np.stack(parts, 1) / [59, 23, 6, 30, 365] - 0.5
    return features.astype(np.float32)
