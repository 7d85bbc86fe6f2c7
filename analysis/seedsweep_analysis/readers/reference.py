"""Reads the file of `--reference`: a row for each task, with its worst and its best score."""

import math
from pathlib import Path

from seedsweep_analysis.readers.files import read_file
from seedsweep_analysis.readers.table import as_number
from seedsweep_analysis.runs.reference import ReferenceScores
from seedsweep_core.errors import InputError

_ENDS = ("worst", "best")


def read_reference(file: Path) -> ReferenceScores:
    table = read_file(file, _ENDS, {})
    ends = [table.find(name) for name in _ENDS]
    columns = [name for name in table.columns if name not in ends]
    if None in ends or not columns:
        raise InputError(
            f"--reference: {file} needs the columns worst and best, with the scores that count as "
            "0 and 1, and the columns that name a task, as in task,worst,best."
        )
    rows = {}
    for row, place in enumerate(table.places):
        cells = [table.columns[str(name)][row] for name in ends]
        worst, best = map(as_number, cells)
        if worst is None or best is None or not math.isfinite(worst - best):
            raise InputError(f"{place}: worst and best must be numbers, not {' and '.join(cells)}.")
        task = tuple(table.columns[name][row] for name in columns)
        if task in rows:
            raise InputError(f"{place}: the task {' '.join(task)} has a row already. Remove one.")
        rows[task] = worst, best
    return ReferenceScores(columns, rows)
