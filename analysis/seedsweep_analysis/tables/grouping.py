"""Works out which columns define an experiment, where the table leaves only one answer.

A column that varies is a setting if it has a setting's usual name, or if seeds would repeat
without it. It describes single runs if it has a measurement's name, or a new value in most rows.
Any other column could be either, and the user is asked.
"""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from seedsweep.errors import InputError
from seedsweep_analysis.experiments import Seed
from seedsweep_analysis.factors import MODEL, PROBLEM, fewest, first_named, plain
from seedsweep_analysis.tables.options import NONE
from seedsweep_analysis.tables.trackers import describes_a_run
from seedsweep_analysis.wording import listed

_SETTINGS = (*MODEL, *PROBLEM, "framework", "optimizer", "lr", "learningrate", "batchsize")
# These name a configuration in some tables, and a single run in others.
_LABELS = ("experiment", "experimentname", "config", "group", "name", "runname")

Values = Mapping[str, Sequence[Any]]


def infer_factors(
    values: Values, seeds: Sequence[Seed], finished: Sequence[int] | None
) -> list[str]:
    """`finished` lists the rows of runs that ended, if the table tells."""
    settings, doubtful = _candidates(values, most_repeats=max(Counter(seeds).values()))
    candidates = [column for column in values if column in settings + doubtful]
    progress = first_named(doubtful, ["epoch"])
    if progress and finished is not None:
        # A tracker's `epoch` is how far the run came, unless finished runs need it to differ.
        ended = _Partition(values, candidates, seeds, finished)
        if ended.runs(candidates) == ended.runs([c for c in candidates if c != progress]):
            candidates.remove(progress)
            doubtful.remove(progress)
    table = _Partition(values, candidates, seeds, range(len(seeds)))
    needed = fewest(sorted(doubtful, key=lambda each: len(set(values[each]))), table.runs, settings)
    # A few reruns that differ in some remark also keep seeds from repeating.
    sure = settings if table.is_lopsided(settings) else needed
    if unclear := [c for c in doubtful if table.count([*sure, c]) > table.count(sure)]:
        raise InputError(
            f"The grouping is unclear: {listed(unclear)} could be a setting, or just vary from run "
            f"to run. Give --by {_option(sure + unclear[:5])} to keep its values apart, or "
            f"--by {_option(sure)} to pool them."
        )
    return candidates


def _candidates(values: Values, most_repeats: int) -> tuple[list[str], list[str]]:
    """The columns that are settings by their names, and those that may be."""
    settings: list[str] = []
    doubtful: list[str] = []
    for column, cells in values.items():
        distinct, filled = set(cells), len(cells) - cells.count(None)
        numeric = all(isinstance(value, int | float) for value in distinct - {None})
        mostly_new = len(distinct - {None}) > max(filled / 2, most_repeats)
        if not filled or describes_a_run(column, numeric):
            continue
        name, varies_like_a_setting = plain(column), len(distinct) > 1 and not mostly_new
        if name in _SETTINGS:
            # A `task` with a new value in most rows may be a scheduler's counter.
            (doubtful if mostly_new and name not in MODEL else settings).append(column)
        elif varies_like_a_setting:
            (settings if name in _LABELS else doubtful).append(column)
    return settings, doubtful


def _option(columns: Sequence[str]) -> str:
    return shlex.quote(",".join(columns) or NONE)


class _Partition:
    """The table's distinct combinations of values, so that a trial costs little on a long table."""

    def __init__(
        self, values: Values, columns: Sequence[str], seeds: Sequence[Seed], rows: Sequence[int]
    ) -> None:
        self._position = {column: position for position, column in enumerate(columns)}
        keys = row_keys(values, columns, len(seeds))
        self._seeds: dict[tuple[Any, ...], set[Seed]] = {}
        for row in rows:
            self._seeds.setdefault(keys[row], set()).add(seeds[row])

    def count(self, columns: Sequence[str]) -> int:
        """Experiments, if these columns define them."""
        return len(self._merged(columns))

    def is_lopsided(self, columns: Sequence[str]) -> bool:
        """Whether the other columns split one of these experiments into very unequal parts."""
        sizes = ([len(seeds) for seeds in parts] for parts in self._merged(columns))
        return any(2 * min(each) < max(each) for each in sizes)

    def runs(self, columns: Sequence[str]) -> int:
        """Rows that repeat no seed of their experiment, if these columns define them."""
        return sum(len(set().union(*parts)) for parts in self._merged(columns))

    def _merged(self, columns: Sequence[str]) -> list[list[set[Seed]]]:
        positions = [self._position[column] for column in columns]
        merged: dict[tuple[Any, ...], list[set[Seed]]] = {}
        for key, seeds in self._seeds.items():
            merged.setdefault(tuple(key[position] for position in positions), []).append(seeds)
        return list(merged.values())


def row_keys(values: Values, columns: Sequence[str], rows: int) -> list[tuple[Any, ...]]:
    return list(zip(*(values[column] for column in columns), strict=True)) or [()] * rows
