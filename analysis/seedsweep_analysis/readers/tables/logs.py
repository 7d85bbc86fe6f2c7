"""Tables with a row for each epoch or step of a run, as Keras and Lightning write them."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from seedsweep_analysis.formatting import listed
from seedsweep_analysis.readers.tables.options import NONE, Options, column_of, filter_rows
from seedsweep_analysis.readers.tables.seeds import read_seeds, seed_like, without_seeds
from seedsweep_analysis.readers.tables.table import (
    CONFIGURED,
    FILE,
    MEASURED,
    SEED,
    STATUS,
    Table,
    as_number,
    stack,
)
from seedsweep_analysis.readers.tables.trackers import PROGRESS
from seedsweep_analysis.runs.factors import canonical, first_named, grouped
from seedsweep_core.errors import InputError
from seedsweep_core.numerals import is_missing

_SHORTEST_LOG = 3


def are_logs_of_single_runs(tables: Collection[Table], score: str, options: Options) -> bool:
    """Whether each file counts through one run, and no option asks for its single epochs."""
    named = [*options.get("by", ()), *map(column_of, options.get("where", ()))]
    return (
        len(tables) > 1
        and options.get("seed", NONE) == options.get("epoch", NONE) == NONE
        and not options.get("wide")
        and not any(canonical(column) in PROGRESS for column in named)
        and max(len(table.places) for table in tables) >= _SHORTEST_LOG
        and all(_is_log(table, score) for table in tables)
    )


def _is_log(table: Table, score: str) -> bool:
    scores = table.columns.get(table.find(score, MEASURED) or "", [])
    scored = [row for row, cell in enumerate(scores) if not is_missing(cell)]
    return not seed_like(table.columns) and any(
        _counts_up([*map(as_number, cells)], scored)
        for column, cells in table.columns.items()
        if canonical(column) in PROGRESS
    )


def _counts_up(steps: Sequence[float | None], scored: Sequence[int]) -> bool:
    """Whether the steps rise from the start of training, with a score at even intervals."""
    known = [step for step in steps if step is not None]
    first = list(dict.fromkeys(known))[:2]
    if not known or known != sorted(known) or first[0] > max(1, first[-1] / 2):
        return False
    gaps = {(steps[b] or 0) - (steps[a] or 0) for a, b in pairwise(scored)}
    return len(gaps) <= 1 and 0 not in gaps


def keep_last_values(table: Table) -> None:
    """Reduces a log to one row of last values. Lightning logs each metric in a row of its own."""
    for column, cells in table.columns.items():
        filled = [row for row, cell in enumerate(cells) if not is_missing(cell)]
        # Values that were in every row and then stop have become NaN, as pandas writes it.
        has_gaps = bool(filled) and filled[-1] >= len(filled)
        table.columns[column] = [cells[filled[-1] if has_gaps else -1]]
    table.places = table.places[-1:]


def with_lost_runs(whole: Table, table: Table, by: Sequence[str], options: Options) -> Table:
    """Runs that ended before an epoch have no row for it, and would leave only the survivors.

    `table` has the rows of `whole` that meet --where. It gains a failed row for each such run and
    epoch, if --short says so.
    """
    conditions = options.get("where", ())
    named = [*by, *(whole.find(column_of(each)) or "" for each in conditions)]
    progress = first_named((c for c in named if not c.startswith(CONFIGURED)), PROGRESS)
    others = [each for each in conditions if whole.find(column_of(each)) != progress]
    unseeded = options.get("seed") == NONE
    if options.get("short") == "finished" or (unseeded and FILE not in whole.columns):
        return table
    if progress is None:
        return table
    whole = filter_rows(whole, others)
    settings = [column for column in by if column != progress and column in whole.columns]
    steps = [as_number(cell) or 0 for cell in whole.columns[progress]]
    runs = grouped(range(len(steps)), _keys(whole, settings, unseeded).__getitem__)
    if max(map(len, runs.values())) < _SHORTEST_LOG:
        return table
    kept = _keys(table, settings, unseeded)
    epochs: dict[tuple[str, ...], dict[str, None]] = {}
    for (setting, _), cell in zip(kept, table.columns[progress], strict=True):
        epochs.setdefault(setting, {})[cell] = None
    # Unless each epoch is an experiment, any row that is kept can stand for its run.
    present = set() if progress in by else set(kept)
    ends = {key: max(rows, key=steps.__getitem__) for key, rows in runs.items()}
    lost = [
        (end, cell)
        for key, end in ends.items()
        if key not in present
        for cell in epochs.get(key[0], ())
        if steps[end] < (as_number(cell) or 0)
    ]
    if not lost:
        return table
    if "short" not in options:
        end, cell = lost[0]
        more = list(dict.fromkeys(whole.places[row] for row, _ in lost if row != end))
        raise InputError(
            f"{whole.places[end]}: this run ends at {progress} {whole.columns[progress][end]}, "
            f"and has no row for {progress} {cell} as other runs have."
            + f" The same holds for {listed(more, 3)}."
            * bool(more)
            + " Give --short failed if such runs crashed or are still going, or --short finished "
            "to leave them out after their end."
        )
    failed = whole.take([end for end, _ in lost])
    failed.columns |= {progress: [cell for _, cell in lost], STATUS: ["failed"] * len(lost)}
    return stack([table, failed])


def _keys(
    table: Table, settings: Sequence[str], unseeded: bool
) -> list[tuple[tuple[str, ...], str]]:
    """Each row's settings and run. A name such as `ours_seed3` counts without its seed."""
    seeds = read_seeds(table)
    columns = [without_seeds(table.columns[c], seeds) or table.columns[c] for c in settings]
    runs = table.columns[FILE if unseeded else SEED]
    return [(tuple(key), run) for *key, run in zip(*columns, runs, strict=True)]
