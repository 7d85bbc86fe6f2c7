"""Works out which columns define an experiment, and asks where the table leaves that open.

A column is a setting if it has a setting's usual name, or if the same seeds recur under its values.
It describes single runs if it has a new value in most of them. A name such as `val_loss` or `Notes`
spares a question only as long as the column's values do not look planned. Each answer that a
question offers is first tried against the table.
"""

import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal

from seedsweep_analysis.formatting import listed
from seedsweep_analysis.readers import trackers
from seedsweep_analysis.readers.options import NONE, Options
from seedsweep_analysis.readers.table import CONFIGURED, has_digit, mostly
from seedsweep_analysis.runs.experiments import Seed
from seedsweep_analysis.runs.factors import MODEL, PROBLEM, canonical, fewest, grouped
from seedsweep_core.errors import InputError

_RATES = ("lr", "learningrate")
_SETTINGS = (*MODEL, *PROBLEM, *_RATES, "framework", "optimizer", "batchsize")
# These name a configuration in some tables, and a single run in others.
_LABELS = (
    *("experiment", "experimentname", "expname", "config", "group", "name", "runname"),
    "tagsmlflowrunname",
)
_SEEDS_BEYOND_CHANCE = 10

Values = Mapping[str, Sequence[Any]]
Kind = Literal["setting", "open", "measurement", "annotation", "run"]
"""What a column seems to be when seen alone. `open` is left to the seeds to tell."""


def row_keys(values: Values, columns: Sequence[str], rows: int) -> list[tuple[Any, ...]]:
    return list(zip(*(values[column] for column in columns), strict=True)) or [()] * rows


def by_option(columns: Sequence[str]) -> str:
    return f"--by {shlex.quote(','.join(columns) or NONE)}"


def is_usual_setting(column: str) -> bool:
    return canonical(column) in _SETTINGS or column.startswith(CONFIGURED)


def is_fixed_setting(column: str) -> bool:
    """Whether its name says that a run has one value of it. A learning rate may be scheduled."""
    name = canonical(column)
    return name in (*MODEL, *PROBLEM, *_LABELS) or column.startswith(CONFIGURED)


class Rows:
    """A table's rows, and how a choice of columns would divide them into experiments."""

    def __init__(self, values: Values, seeds: Sequence[Seed], finished: Sequence[int]) -> None:
        self._values, self._seeds, self._finished = values, seeds, finished
        self._distinct = {column: set(cells) - {None} for column, cells in values.items()}
        self._most_repeats = max(Counter(seeds).values())

    def infer_factors(
        self,
        given: Collection[str],
        stems: Collection[str],
        prefixes: Collection[str],
        options: Options,
    ) -> list[str]:
        """`stems` held names with the seed in them, and `prefixes` were cut from names of runs."""
        kinds = {c: "setting" if c in given else self._kind(c, c in stems) for c in self._values}
        named = [column for column, kind in kinds.items() if kind == "setting"]
        uncertain = self._simplest_first([c for c, kind in kinds.items() if kind == "open"])
        for column in (c for c, kind in kinds.items() if kind == "measurement"):
            # A tracker's `epoch` is how far the run came, unless finished runs need it to differ.
            so_far, is_epoch = named + uncertain, canonical(column) == "epoch"
            if is_epoch and self._repeats([*so_far, column]) < self._repeats(so_far):
                uncertain.append(column)
        table = _Partition(self._values, named + uncertain, self._seeds, range(len(self._seeds)))
        decayed = [c for c in named if c not in given and self._may_be_decayed(c, named, table)]
        named, uncertain = [c for c in named if c not in decayed], uncertain + decayed

        sure = fewest(uncertain, table.runs, named)
        settled = "repeats" in options or sure == named or not self._repeats(sure)
        if not (settled and table.shares_seeds(named, sure)) or self._by_chance(named, sure):
            sure = named
        splitting = [c for c in uncertain if table.count([*sure, c]) > table.count(sure)]
        unclear = [c for c in splitting if not self._follows_the_run(c, sure, table)]
        others = [c for c in kinds if c not in uncertain]
        unclear += [c for c in others if self._looks_planned(c, kinds[c], sure, table)]
        if unclear:
            raise self._question(sure, unclear, options)
        # A column that follows from the settings is one too, unless we made it.
        following = set(uncertain) - {*splitting, *stems, *prefixes}
        return [column for column in self._values if column in sure or column in following]

    def separating(self, by: Sequence[str]) -> list[str] | None:
        """`by` and a few more columns, under which no finished run repeats a seed."""
        others = [c for c in self._values if c not in by and not self._mostly_new(c)]
        others = self._simplest_first(others)
        table = _Partition(self._values, [*by, *others], self._seeds, self._finished)
        columns = fewest(others, table.runs, by)
        plausible = len(columns) == len(by) + 1 or table.shares_seeds(by, columns)
        return columns if plausible and not self._repeats(columns) else None

    def _kind(self, column: str, is_stem: bool) -> Kind:
        distinct, name, numeric = self._distinct[column], canonical(column), self._numeric(column)
        if not distinct or trackers.is_bookkeeping(column, numeric):
            return "run"
        mostly_new = self._mostly_new(column)
        if name in _SETTINGS:
            # A `task` with a new value in most rows may be a scheduler's counter.
            return "open" if mostly_new and name not in MODEL else "setting"
        if len(set(self._values[column])) == 1:
            return "run"
        if name in _LABELS and not mostly_new:
            return "setting"
        if trackers.is_annotation(column, self._values) and not is_stem:
            return "run" if mostly_new else "annotation"
        if numeric and trackers.is_named_like_a_measurement(column):
            return "run" if mostly_new else "measurement"
        if not mostly_new:
            return "open"
        if numeric:  # A random search sets a new fraction for each run.
            drawn = column.startswith(CONFIGURED) and float in map(type, distinct)
            return "open" if drawn else "run"
        return "run" if mostly(has_digit(str(value)) for value in distinct) else "open"

    def _numeric(self, column: str) -> bool:
        return all(isinstance(value, int | float) for value in self._distinct[column])

    def _mostly_new(self, column: str) -> bool:
        cells = self._values[column]
        filled = len(cells) - cells.count(None)
        return len(self._distinct[column]) > max(filled / 2, self._most_repeats)

    def _simplest_first(self, columns: Sequence[str]) -> list[str]:
        return sorted(columns, key=lambda c: (self._numeric(c), len(self._distinct[c])))

    def _repeats(self, columns: Sequence[str]) -> int:
        """How many finished runs repeat a seed, if these columns define the experiments."""
        keys = row_keys(self._values, columns, len(self._seeds))
        return len(self._finished) - len({(keys[row], self._seeds[row]) for row in self._finished})

    def _by_chance(self, named: Sequence[str], sure: Sequence[str]) -> bool:
        """Whether a measured count could have told a few seeds' rows apart, as a setting does.

        A loop over a setting would have written its values in one order for every seed.
        """
        logged = [c for c in sure if c not in named and not c.startswith(CONFIGURED)]
        counts = [c for c in logged if {*map(type, self._distinct[c])} == {int}]
        if not counts or len(set(self._seeds)) >= _SEEDS_BEYOND_CHANCE:
            return False
        keys = row_keys(self._values, counts, len(self._seeds))
        others = row_keys(self._values, [c for c in sure if c not in counts], len(self._seeds))
        order = {key: place for place, key in enumerate(dict.fromkeys(keys))}
        return any(
            order[keys[earlier]] > order[keys[later]]
            for rows in grouped(self._finished, lambda r: (others[r], self._seeds[r])).values()
            for earlier, later in pairwise(rows)
        )

    def _may_be_decayed(self, column: str, named: Sequence[str], table: "_Partition") -> bool:
        """Whether a learning rate could be the last one of a schedule, which trackers log."""
        if canonical(column) not in _RATES or column.startswith(CONFIGURED):
            return False
        others = [each for each in table.columns if each != column]
        sizes = table.part_sizes([each for each in named if each != column], named)
        uneven = any(min(each) < max(each) for each in sizes)
        return uneven and table.runs(others) == table.runs(table.columns)

    def _follows_the_run(self, column: str, sure: Sequence[str], table: "_Partition") -> bool:
        """Whether the column numbers the seeds again, or is a number that most runs have anew.

        Either shows only where whole experiments share their seeds.
        """
        runs, seeds = table.runs(sure), len(set(self._seeds))
        if seeds < 3 or runs < 2 * seeds or table.runs([*sure, column]) > runs:
            return False
        if canonical(column) in _SETTINGS:
            return False
        pairs = len(set(zip(self._values[column], self._seeds, strict=True)))
        if pairs == seeds:
            return len(self._distinct[column]) == seeds
        measurable = self._numeric(column) and not column.startswith(CONFIGURED)
        parts = table.count([*sure, column])
        return measurable and parts > max(runs / 2, 2 * table.count(sure))

    def _looks_planned(self, column: str, kind: Kind, sure: list[str], table: "_Partition") -> bool:
        """Whether the column cuts experiments into even blocks of runs, as no chance would."""
        if kind != "measurement" and (kind != "annotation" or table.count(sure) > 1):
            return False
        columns = [*sure, column]
        ended = _Partition(self._values, columns, self._seeds, self._finished)
        sizes = [each for each in ended.part_sizes(sure, columns) if len(each) > 1]
        if kind == "measurement":
            return bool(sizes) and all(3 <= min(each) == max(each) for each in sizes)
        return any(min(each) >= max(2, max(each) / 2) for each in sizes)

    def _question(self, sure: list[str], unclear: list[str], options: Options) -> InputError:
        varying = [column for column in sure if len(set(self._values[column])) > 1]
        problems = [column for column in unclear if canonical(column) in PROBLEM]
        table = _Partition(self._values, [*varying, *unclear], self._seeds, range(len(self._seeds)))

        def answer(columns: Sequence[str], effect: str) -> str:
            words = by_option(columns)
            if any(table.count([*columns, each]) > table.count(columns) for each in problems):
                words += " --within none"
            if "repeats" not in options and self._repeats(columns):
                return f"{words} --repeats last {effect} and keep the last row of each seed"
            return f"{words} {effect}"

        # Where seeds repeat, to pool a name that recurs with them would drop whole methods.
        for column in unclear[:-1]:
            more = [*varying, column]
            recurs = table.runs(more) > table.runs(varying) and table.shares_seeds(varying, more)
            if recurs and not self._numeric(column):
                varying, unclear = more, [each for each in unclear if each != column]
        apart = fewest(unclear, table.runs, varying)
        if apart == varying:
            apart = [*varying, unclear[0]]
        apart = (self._repeats(apart) and self.separating(apart)) or apart
        return InputError(
            f"The grouping is unclear: {listed(unclear)} could be a setting, or just vary from run "
            f"to run. Give {answer(apart, 'to keep those values apart')}, or "
            f"{answer(varying, 'to pool them')}."
        )


class _Partition:
    """The table's distinct combinations of values, so that a trial costs little on a long table."""

    def __init__(
        self, values: Values, columns: Sequence[str], seeds: Sequence[Seed], rows: Sequence[int]
    ) -> None:
        self.columns = list(columns)
        self._position = {column: position for position, column in enumerate(columns)}
        keys = row_keys(values, columns, len(seeds))
        self._seeds: dict[tuple[Any, ...], set[Seed]] = {}
        for row in rows:
            self._seeds.setdefault(keys[row], set()).add(seeds[row])

    def count(self, columns: Sequence[str]) -> int:
        """The number of experiments, if these columns define them."""
        return len(self._merged(columns))

    def runs(self, columns: Sequence[str]) -> int:
        """The number of distinct pairs of experiment and seed under these columns."""
        return sum(map(len, self._merged(columns).values()))

    def part_sizes(self, coarse: Sequence[str], fine: Sequence[str]) -> list[list[int]]:
        """For each experiment under `coarse`, the seeds in each of its parts under `fine`."""
        return [[*map(len, parts)] for parts in self._parts(coarse, fine)]

    def shares_seeds(self, coarse: Sequence[str], fine: Sequence[str]) -> bool:
        """Whether `fine` cuts each experiment into parts that ran much the same seeds.

        Measurements that happen to differ, and a few reruns with a remark, give ragged parts.
        """
        for parts in self._parts(coarse, fine):
            seeds, sizes = len(set().union(*parts)), [*map(len, parts)]
            if 2 * min(sizes) < seeds or 4 * sum(sizes) < 3 * seeds * len(parts):
                return False
        return True

    def _parts(self, coarse: Sequence[str], fine: Sequence[str]) -> list[list[set[Seed]]]:
        parts: dict[tuple[Any, ...], list[set[Seed]]] = {}
        for key, seeds in self._merged([*coarse, *fine]).items():
            parts.setdefault(key[: len(coarse)], []).append(seeds)
        return list(parts.values())

    def _merged(self, columns: Sequence[str]) -> dict[tuple[Any, ...], set[Seed]]:
        positions = [self._position[column] for column in columns]
        merged: dict[tuple[Any, ...], set[Seed]] = {}
        for key, seeds in self._seeds.items():
            merged.setdefault(tuple(key[position] for position in positions), set()).update(seeds)
        return merged
