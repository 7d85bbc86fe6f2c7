"""Finds and reads each run's seed, in a column of its own or inside a name like `ours_seed3`."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from seedsweep_analysis.formatting import listed
from seedsweep_analysis.readers import suspect_rows
from seedsweep_analysis.readers.options import NONE
from seedsweep_analysis.readers.table import LOG, SEED, Table, has_digit, mostly
from seedsweep_analysis.readers.trackers import PROGRESS
from seedsweep_analysis.runs.experiments import Seed
from seedsweep_analysis.runs.factors import RUN_DIR, canonical, first_named
from seedsweep_core.errors import InputError
from seedsweep_core.layout import LEADING_COLUMNS
from seedsweep_core.numerals import is_missing, parse_number, readings

_USUAL = ("seed", "randomseed", "randomstate", "rngseed", "manualseed", "seedeverything", "seeds")
# A spreadsheet has rounded a seed such as 3.66E+09, whereas R writes 100000 as 1e+05.
_NO_SEED = re.compile(r"%|[.,]\d+e|e\+?(1[5-9]|[2-9]\d|\d{3})", re.IGNORECASE)


def name_seeds(tables: Mapping[str, Table], given: str | None, scores: Collection[str]) -> None:
    """Gives each table a column `seed`."""
    if given == NONE:
        rows_before = 0
        for table in tables.values():
            # No two rows share a number, so no runs are taken for a pair.
            table.set_aside(SEED)
            table.columns[SEED] = [str(rows_before + row) for row in range(len(table.places))]
            rows_before += len(table.places)
        return
    values: dict[str, set[str]] = {}
    for table in tables.values():
        for column in seed_like(table.columns):
            values.setdefault(column, set()).update(table.columns[column])
    distinct = {column: sum(map(has_digit, cells)) for column, cells in values.items()}
    chosen = {
        source: table.column(given, f"--seed, in {source}")
        if given
        else _seed_column(source, table, distinct, scores)
        for source, table in tables.items()
    }
    names = {cell for source, table in tables.items() for cell in table.columns[chosen[source]]}
    parts = numbered({name for name in names if not readings(name)})
    for source, table in tables.items():
        column, cells = chosen[source], table.columns[chosen[source]]
        table.rename(column, SEED)
        if len({stem for stem, _ in parts.values()}) > 1:
            # The rest of a name such as `ours_seed3` may be all that tells the methods apart.
            table.columns["name" if column == SEED else column] = cells


def seed_like(columns: Iterable[str]) -> list[str]:
    return [c for c in columns if canonical(c).endswith("seed") or canonical(c) in _USUAL]


def _seed_column(
    source: str, table: Table, distinct: Mapping[str, int], scores: Collection[str]
) -> str:
    if tuple(table.columns)[: len(LEADING_COLUMNS)] == LEADING_COLUMNS:
        return SEED
    # lm-eval writes four seeds, of which a user may vary any.
    likely = seed_like(table.columns)
    likely = [column for column in likely if distinct[column] > 1] or likely
    if usual := first_named(likely, _USUAL):
        return usual
    spelt = [table.columns[column] for column in likely]
    if not likely:
        for column, cells in table.columns.items():
            stated = stated_seeds(set(cells))
            if stated and (len(stated) > 1 or mostly(cell in stated for cell in cells)):
                likely.append(column)
                spelt.append([str(stated[cell][1]) if cell in stated else "" for cell in cells])
    if likely and all(cells == spelt[0] for cells in spelt):
        return likely[0]
    if likely:
        raise InputError(
            f"{source}: cannot tell which of {listed(likely, 12)} is the seed. "
            "Give --seed COLUMN, or --seed none if each run had a seed of its own."
        )
    possible = [
        f"--seed {shlex.quote(column)}"
        for column, cells in table.columns.items()
        if column not in (*scores, LOG, RUN_DIR)
        and canonical(column) not in PROGRESS
        and _may_be_seeds(set(cells))
    ]
    raise InputError(
        f"{source} has no column that is named like a seed. Give --seed none if each run had a "
        "seed of its own"
        + f", or name the column that holds it: {' or '.join(possible[:6])}" * bool(possible)
        + "."
    )


def _may_be_seeds(cells: Collection[str]) -> bool:
    names = [cell for cell in cells if not readings(cell)]
    found = len(_whole_numbers(cells, ".")) + len(numbered(names))
    return found > max(1, len(cells) / 2)


def read_seeds(table: Table) -> list[Seed]:
    """Whole numbers, or else names throughout. A row that breaks the pattern is refused."""
    cells = table.columns[SEED]
    names = dict.fromkeys(cells)
    whole = max((_whole_numbers(names, mark) for mark in ".,"), key=len)
    seeds: dict[str, Seed] = dict(whole)
    parts = numbered([name for name in names if name not in seeds])
    stated = stated_seeds(parts)
    if stated or (len({stem for stem, _ in parts.values()}) > 1 and not seeds):
        seeds |= {name: number for name, (_, number) in parts.items()}
    elif not seeds:
        seeds = {name: name for name in parts or names if not is_missing(name)}
    summaries = suspect_rows.summary_labels([name for name in names if name not in stated])
    if odd := [name for name in names if name not in seeds or name in summaries]:
        problem = "is not a seed" if len(odd) == 1 else "are not seeds"
        raise suspect_rows.not_runs(table, SEED, odd, problem)
    return [seeds[cell] for cell in cells]


def _whole_numbers(cells: Iterable[str], decimal: str) -> dict[str, int]:
    """The cells that are integers. It reads their digits, since floats would merge large seeds."""
    found = {}
    for cell in cells:
        if cell.isdecimal() and len(cell) <= 40:
            found[cell] = int(cell)
        elif (value := parse_number(cell, decimal)) is None or not value.is_integer():
            continue
        elif not _NO_SEED.search(cell):
            digits = re.sub(r"[^\d-]", "", cell.partition(decimal)[0])
            found[cell] = int(value) if abs(value) < 2**53 else int(digits)
    return found


_SEED_IN_NAME = re.compile(
    r"(?:(?<![a-z])seed|(?<=[a-z])S(?i:eed)|Seed|SEED)[ _=:#-]{0,2}(\d{1,40})(?!\d)"
)
_COUNTER = re.compile(r"(?:(?<![A-Za-z])(?i:s|r|run|rep|trial)[ _=#-]?)?(?<!\d)(\d{1,40})(?!\d)")
_LONGEST_NAME = 300
_JOINTS = " _-,;/.#=(["
_LAST_NUMBERED_WORD = re.compile(r"[ _/:.#-][^ _/:.#\d-]*\d[^ _/:.#-]*$")
_TIME_OR_SUFFIX = re.compile(
    r"[ _-]?20\d\d-?[01]\d-?[0-3]\d(?:[T_ /-]\d\d[-:]?\d\d(?:[-:]?\d\d)?(?:\.\d+)?)?(?!\d)"
    r"|(?:/[a-z_]+)?\.[a-z]{2,7}$"
)

# What is left of a name without its number, and that number.
Parts = tuple[str, int]


def are_names(values: Sequence[Any]) -> bool:
    """Whether the values are short texts, rather than numbers or a list of each epoch's loss."""
    texts = [value for value in set(values) if isinstance(value, str)]
    return bool(texts) and max(map(len, texts)) <= _LONGEST_NAME


def stated_seeds(names: Collection[str]) -> dict[str, Parts]:
    """Splits each name that spells out exactly one seed, as `ours_seed3` does."""
    found = ((name, list(_SEED_IN_NAME.finditer(name))) for name in names)
    return {name: _without(matches[0]) for name, matches in found if len(matches) == 1}


def numbered(names: Collection[str]) -> dict[str, Parts]:
    """Splits names that number their runs, as `Run 0` and `Run 1` do. Empty if they do not."""
    if stated := stated_seeds(names):
        return stated
    found = ((name, list(_COUNTER.finditer(name))) for name in names)
    parts = {name: _without(matches[-1]) for name, matches in found if matches}
    stems = Counter(stem for stem, _ in parts.values())
    return parts if mostly(stems[stem] > 1 for stem, _ in parts.values()) else {}


def without_seeds(names: Sequence[Any], seeds: Sequence[Seed]) -> list[Any] | None:
    """The names less each row's own seed, or None if they do not hold it."""
    stated = stated_seeds({name for name in set(names) if isinstance(name, str)})
    if stated:
        rows = [(name, seed) for name, seed in zip(names, seeds, strict=True) if name in stated]
        if all(stated[name][1] == seed for name, seed in rows):
            return [stated[name][0] or None if name in stated else name for name in names]
    if not isinstance(names[0], str) or len(set(seeds)) < 2:
        return None
    # A bare number is the seed only if it stands in the same place in every name.
    count = len(_COUNTER.findall(names[0]))
    for place in (*range(-1, -count - 1, -1), *range(count)):
        stems = []
        for name, seed in zip(names, seeds, strict=True):
            match = [*_COUNTER.finditer(str(name))][place:][:1]
            if not match or int(match[0][1]) != seed:
                break
            stems.append(_without(match[0])[0] or None)
        else:
            return stems
    return None


def shared_prefixes(names: Sequence[Any]) -> list[Any] | None:
    """`ours` for `ours_0714_a8f3`: the names less their dates, and enough last words to repeat."""
    if 2 * len(set(names)) <= len(names) or not all(isinstance(name, str) for name in names):
        return None
    prefixes = [_TIME_OR_SUFFIX.sub("", name) for name in names]
    while 2 * len(set(prefixes)) > len(prefixes):
        shorter = [_LAST_NUMBERED_WORD.sub("", prefix) for prefix in prefixes]
        if not mostly(map(str.__ne__, shorter, prefixes)):
            return None
        prefixes = shorter
    shared = [prefix for prefix, count in Counter(prefixes).items() if count > 1]
    return prefixes if sum(any(map(str.isalpha, each)) for each in shared) > 1 else None


def _without(match: re.Match[str]) -> Parts:
    before, after = match.string[: match.start()], match.string[match.end() :]
    if before.endswith(("(", "[")):
        after = after.lstrip(")]")
    return (before.rstrip(_JOINTS) + after).strip(_JOINTS), int(match[1])
