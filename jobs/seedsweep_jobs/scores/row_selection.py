"""Selects a metric's rows in a score file that mixes several kinds, such as train and val.

The key `val.acc` selects the rows that have the word `val` in another column, and `epoch.acc`
selects those that have a number under `epoch`.
"""

import re
from collections.abc import Mapping, Sequence

from seedsweep_core.numerals import NUMBER, is_missing, parse_number
from seedsweep_jobs.scores.series import NoScore

Columns = Mapping[str, Sequence[str]]
"""The cells of every column but the metric's, in the rows that have a value for the metric."""

_COUNTERS = ("step", "epoch", "iter", "iteration", "global_step", "round")
_SPLITS = ("split", "set", "subset", "dataset")
_DIGITS = re.compile(r"[\d.]+")


def rows_named(word: str, columns: Columns) -> list[int]:
    for column, cells in columns.items():
        if word in cells:
            return [row for row, cell in enumerate(cells) if cell == word]
        if word == _title(column):
            return [row for row, cell in enumerate(cells) if parse_number(cell) is not None]
    return []


def require_one_series(name: str, key: str, columns: Columns) -> None:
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
