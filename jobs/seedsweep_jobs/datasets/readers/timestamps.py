"""Reads a series' column of times: its order, its gaps, and the calendar that models may use."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from seedsweep_core.errors import InputError
from seedsweep_jobs.datasets.readers.splits import Array

_ZONE = re.compile(r"(?<=\d:\d\d)(\.\d+)? ?(Z|UTC|[-+]\d\d:?\d\d)$")


@dataclass
class TimeColumn:
    newest_first: bool = False
    calendar: Array | None = None
    """[rows, 5], oldest first: minute, hour, weekday, day of month and of year, within ±0.5."""
    notes: list[str] = field(default_factory=list)


def read_times(times: list[str], lines: list[int], name: str) -> TimeColumn:
    """Refuses rows that are out of order, and adds a note about gaps and repeats."""
    if len(times) < 3:
        return TimeColumn()
    undated = [row for row, time in enumerate(times) if not re.search(r"\d", time)]
    if 0 < len(undated) < len(times) / 2:
        row = undated[0]
        raise InputError(
            f"{name}, line {lines[row]}: '{times[row]:.60}' is not a time; remove the row"
        )
    readings = _readings(times)
    if not readings:
        return TimeColumn(
            notes=[f"{name}: its times cannot be read, so rows keep the file's order"]
        )
    instants = min(readings, key=_irregularity)
    steps = _steps(instants)
    column = TimeColumn(newest_first=bool((steps < 0).sum() > (steps > 0).sum()))
    _check_steps(-steps if column.newest_first else steps, times, lines, name, column.notes)
    equally_regular = [each for each in readings if _irregularity(each) == _irregularity(instants)]
    if instants.dtype.kind == "M" and all((each == instants).all() for each in equally_regular):
        if _ZONE.search(times[0]):  # Calendar features use local time, not UTC.
            instants = min(_readings([_ZONE.sub("", time) for time in times]), key=_irregularity)
        column.calendar = _calendar(instants[::-1] if column.newest_first else instants)
    return column


def _readings(times: list[str]) -> list[Array]:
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


def _check_steps(
    steps: Array, times: list[str], lines: list[int], name: str, notes: list[str]
) -> None:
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


def _calendar(instants: Array) -> Array:
    def count(unit: str, since: str) -> Array:
        elapsed: Array = instants.astype(f"M8[{unit}]") - instants.astype(f"M8[{since}]")
        return elapsed.astype(np.int64)

    weekday = (instants.astype("M8[D]").astype(np.int64) + 3) % 7  # 1970 began on a Thursday.
    parts = [count("m", "h"), count("h", "D"), weekday, count("D", "M"), count("D", "Y")]
    features: Array = np.stack(parts, 1) / [59, 23, 6, 30, 365] - 0.5
    return features.astype(np.float32)
