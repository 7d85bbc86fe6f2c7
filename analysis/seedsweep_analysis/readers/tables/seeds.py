"""Finds the column that holds the seed, and reads it."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping

from seedsweep_analysis.formatting import listed
from seedsweep_analysis.readers.tables import run_names, suspect_rows
from seedsweep_analysis.readers.tables.options import NONE
from seedsweep_analysis.readers.tables.table import SEED, Table, has_digit, mostly
from seedsweep_analysis.readers.tables.trackers import PROGRESS
from seedsweep_analysis.runs.experiments import Seed
from seedsweep_analysis.runs.factors import first_named, plain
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
    distinct = _distinct_seeds(tables.values())
    chosen = {
        source: table.column(given, f"--seed, in {source}")
        if given
        else _seed_column(source, table, distinct, scores)
        for source, table in tables.items()
    }
    names = {cell for source, table in tables.items() for cell in table.columns[chosen[source]]}
    parts = run_names.numbered({name for name in names if not readings(name)})
    for source, table in tables.items():
        column, cells = chosen[source], table.columns[chosen[source]]
        table.rename(column, SEED)
        if len({stem for stem, _ in parts.values()}) > 1:
            # The rest of a name such as `ours_seed3` may be all that tells the methods apart.
            table.columns["name" if column == SEED else column] = cells


def seed_like(columns: Iterable[str]) -> list[str]:
    return [
        column for column in columns if plain(column).endswith("seed") or plain(column) in _USUAL
    ]


def _distinct_seeds(tables: Collection[Table]) -> dict[str, int]:
    """How many values each column that is named like a seed has in all the tables."""
    values: dict[str, set[str]] = {}
    for table in tables:
        for column in seed_like(table.columns):
            values.setdefault(column, set()).update(table.columns[column])
    return {column: sum(map(has_digit, cells)) for column, cells in values.items()}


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
            stated = run_names.stated_seeds(set(cells))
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
        if column not in scores and plain(column) not in PROGRESS and _may_be_seeds(set(cells))
    ]
    raise InputError(
        f"{source} has no column that is named like a seed. Give --seed none if each run had a "
        "seed of its own"
        + f", or name the column that holds it: {' or '.join(possible[:6])}" * bool(possible)
        + "."
    )


def _may_be_seeds(cells: Collection[str]) -> bool:
    names = [cell for cell in cells if not readings(cell)]
    found = len(_whole_numbers(cells, ".")) + len(run_names.numbered(names))
    return found > max(1, len(cells) / 2)


def read_seeds(table: Table) -> list[Seed]:
    """Whole numbers, or else names throughout. A row that breaks the pattern is refused."""
    cells = table.columns[SEED]
    names = dict.fromkeys(cells)
    whole = max((_whole_numbers(names, mark) for mark in ".,"), key=len)
    seeds: dict[str, Seed] = dict(whole)
    parts = run_names.numbered([name for name in names if name not in seeds])
    stated = run_names.stated_seeds(parts)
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
    """From the digits and not from a float, which would merge large seeds."""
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
