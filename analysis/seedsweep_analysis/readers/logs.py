"""Tables with a row for each epoch or step of a run, which become a row and a curve for each run.

A column tells runs apart if the rows go through training once for each of its values. One that
changes within a run, as a scheduled learning rate does, is something that the run logged.
"""

import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seedsweep_analysis.formatting import listed
from seedsweep_analysis.readers import grouping, trackers
from seedsweep_analysis.readers.options import NONE, Options, column_of, filter_rows
from seedsweep_analysis.readers.seeds import read_seeds, seed_like, without_seeds
from seedsweep_analysis.readers.table import (
    CONFIGURED,
    FILE,
    LOG,
    MEASURED,
    SEED,
    STATUS,
    Log,
    Table,
    as_number,
    read_scores,
    read_settings,
    stack,
)
from seedsweep_analysis.runs.experiments import Metric
from seedsweep_analysis.runs.factors import canonical, grouped
from seedsweep_analysis.stats import Floats
from seedsweep_core.errors import InputError
from seedsweep_core.numerals import is_missing

_SHORTEST_LOG = 3
_MOST_OTHER_SERIES = 3
_SUMS_UP = (*trackers.SECONDS, *trackers.DEVICE, "bestepoch")
_BOOLEANS = ("true", "false")
# Fewer experiments than this are still a readable report, as the 62 of the study's epochs are.
_MANY_EXPERIMENTS = 100

Rows = NDArray[np.intp]


def axis_of_single_logs(
    tables: Collection[Table], metrics: Sequence[Metric], options: Options
) -> str | None:
    """The column that counts through one run in each file, unless options ask for single epochs."""
    named = [*options.get("by", ()), *map(column_of, options.get("where", ()))]
    if (
        not metrics
        or len(tables) < 2
        or not options.get("seed", NONE) == options.get("epoch", NONE) == NONE
        or options.get("wide")
        or any(canonical(column) in trackers.PROGRESS for column in named)
        or max(len(table.places) for table in tables) < _SHORTEST_LOG
    ):
        return None
    counts: Counter[str] = Counter()
    for table in tables:
        if seed_like(table.columns) or not (counters := _counters(table, metrics[0].name)):
            return None
        counts.update(counters)
    return counts.most_common(1)[0][0]


def _counters(table: Table, score: str) -> list[str]:
    scores = table.columns.get(table.find(score, MEASURED) or "", [])
    scored = [row for row, cell in enumerate(scores) if not is_missing(cell)]
    return [
        column
        for column, cells in table.columns.items()
        if canonical(column) in trackers.PROGRESS and _counts_up([*map(as_number, cells)], scored)
    ]


def _counts_up(steps: Sequence[float | None], scored: Sequence[int]) -> bool:
    """Whether the steps rise from the start of training, with a score at even intervals."""
    known = [step for step in steps if step is not None]
    first = list(dict.fromkeys(known))[:2]
    if not known or known != sorted(known) or first[0] > max(1, first[-1] / 2):
        return False
    gaps = {(steps[b] or 0) - (steps[a] or 0) for a, b in pairwise(scored)}
    return len(gaps) <= 1 and 0 not in gaps


def one_row_per_run(
    table: Table,
    axis: str,
    metrics: Sequence[Metric],
    options: Options,
    by_file: Sequence[int] = (),
) -> Table:
    """Each run's last values, and its log. If each file is a run, `by_file` has their lengths."""
    names = [metric.name for metric in metrics]
    axis = table.find(axis, MEASURED) or table.column(axis, "--curve")
    if axis in (SEED, STATUS, *names):
        raise InputError(f"--curve: '{axis}' holds the seed, the status or a score, not a step.")
    steps = _numbers(table, axis, options)
    series = {name: _numbers(table, name, options) for name in names}
    logged = {name: _filled(table.columns[name]) & np.isfinite(steps) for name in names}
    if not any(each.any() for each in logged.values()):
        raise InputError(f"--curve: no row has both a {axis} and a {names[0]}.")
    if by_file:
        runs = np.split(np.arange(len(steps)), np.cumsum(by_file)[:-1])
    else:
        runs = _runs(table, axis, steps, logged, options)
        runs = [_one_pass(table, axis, rows, steps, logged, options) for rows in runs]
    reduced = Table({}, [table.places[rows[-1]] for rows in runs], table.renamed, axis)
    for column, cells in table.columns.items():
        filled = _filled(cells)
        changes = _changes_within(runs, cells, filled)
        # Of what changes within a run, few values say anything about the run as a whole.
        kept = by_file or column in (SEED, STATUS, axis, *names) or canonical(column) in _SUMS_UP
        if kept or not changes:
            last = (_last(rows, filled, column in names) for rows in runs)
            reduced.columns[column] = [cells[row] for row in last]
        has_room = column not in series and len(series) < len(names) + _MOST_OTHER_SERIES
        if changes and has_room and trackers.is_named_like_a_score(column):
            series[column], logged[column] = _floats(cells), filled & np.isfinite(steps)
    if options.get("seed") == NONE:
        reduced.columns[SEED] = [*map(str, range(len(runs)))]
    reduced.columns[LOG] = [*map(str, range(len(runs)))]
    for key, rows in zip(reduced.columns[LOG], runs, strict=True):
        log = reduced.logs[key] = Log(axis)
        for name, values in series.items():
            own = rows[logged[name][rows]]
            if len(own) and (np.diff(steps[own]) > 0).all():
                log.steps[name], log.series[name] = steps[own], values[own].tolist()
    unit = "Each file is the log of one run, which" if by_file else "Each run"
    reduced.notes.append(f"{unit} is scored by its last value.")
    return reduced


def _numbers(table: Table, column: str, options: Options) -> Floats:
    return np.array(read_scores(table, column, options.get("decimal")), dtype=float)


def _floats(cells: Sequence[str]) -> Floats:
    """NaN where a cell is no number."""
    return np.array([*map({cell: as_number(cell) for cell in set(cells)}.get, cells)], dtype=float)


def _filled(cells: Sequence[str]) -> NDArray[np.bool_]:
    empty = set(filter(is_missing, set(cells)))
    return np.array([cell not in empty for cell in cells])


def _split(groups: Sequence[Rows], cells: Sequence[Any]) -> list[Rows]:
    """Divides each group by its cells. Rows and groups stay in the order of the file."""
    numbers = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    codes, parts = np.array([*map(numbers.get, cells)], dtype=np.intp), []
    for rows in groups:
        ordered = rows[codes[rows].argsort(kind="stable")]
        parts += np.split(ordered, np.flatnonzero(np.diff(codes[ordered])) + 1)
    return sorted(parts, key=lambda rows: int(rows[0]))


def _changes_within(runs: Sequence[Rows], cells: Sequence[str], filled: NDArray[np.bool_]) -> bool:
    return any(len({cells[row] for row in rows[filled[rows]].tolist()}) > 1 for rows in runs)


def _last(rows: Rows, filled: NDArray[np.bool_], is_score: bool) -> int:
    """The row with a run's last value. Lightning logs each metric in a row of its own."""
    places = np.flatnonzero(filled[rows])
    # Scores that were in every row and then stop have become NaN, as pandas writes it.
    if not len(places) or (is_score and places[-1] < len(places)):
        return int(rows[-1])
    return int(rows[places[-1]])


def _named_runs(table: Table, options: Options) -> list[Rows]:
    """The rows, divided by the seed, the file, and the columns that are known to be settings."""
    given = [*options.get("by", ()), *options.get("within", ())]
    named = {table.find(each) for each in given} | {FILE}
    named |= set() if options.get("seed") == NONE else {SEED}
    runs = [np.arange(len(table.places))]
    for column, cells in table.columns.items():
        if column in named or grouping.is_fixed_setting(column):
            runs = _split(runs, cells if column == SEED else read_settings(cells, None))
    return runs


def _runs(
    table: Table,
    axis: str,
    steps: Floats,
    logged: Mapping[str, NDArray[np.bool_]],
    options: Options,
) -> list[Rows]:
    def passes(groups: Sequence[Rows]) -> int:
        return sum(_passes(rows, steps, logged) for rows in groups)

    runs = _named_runs(table, options)
    others = {c: set(x) for c, x in table.columns.items() if c not in (axis, SEED, *logged)}
    total = passes(runs)
    for column in sorted(others, key=lambda column: len(others[column])):
        if total > len(runs) and 1 < len(others[column]) <= 2 * total:
            parts = _split(runs, table.columns[column])
            after = passes(parts) if len(parts) <= 2 * total else None
            if after is not None and after - len(parts) < total - len(runs):
                runs, total = parts, after
    if "by" not in options:
        ordered = [rows[steps[rows].argsort()] for rows in runs]
        for column, values in others.items():
            _refuse_interleaved(table, column, values, ordered)
    return runs


def _passes(rows: Rows, steps: Floats, logged: Mapping[str, NDArray[np.bool_]]) -> int:
    """How often the rows go through training: steps recur, or they start again further down."""
    most = 1
    for scored in logged.values():
        if len(own := steps[rows[scored[rows]]]) > 1:
            falls = np.flatnonzero(np.diff(own) < 0)
            most = max(most, int(np.unique(own, return_counts=True)[1].max()))
            # In shuffled rows the steps fall all the time, which says nothing.
            if 3 * (len(falls) + 1) <= len(own) and np.diff(own).clip(0).sum() > np.ptp(own) * 1.01:
                most = max(most, len(falls) + 1)
    return most


def _refuse_interleaved(
    table: Table, column: str, values: Collection[str], runs: Sequence[Rows]
) -> None:
    """Runs that share no step can be sorted into each other, and only their names show it."""
    words = [each for each in values if not is_missing(each) and each.lower() not in _BOOLEANS]
    if not 1 < len(words) <= len(table.places) / len(runs) or as_number(words[0]) is not None:
        return
    cells = table.columns[column]
    for rows in runs:
        own = [cells[row] for row in rows.tolist() if cells[row]]
        if sum(map(str.__ne__, own, own[1:])) > 2 * len(set(own)):
            named = [each for each in table.columns if grouping.is_fixed_setting(each)]
            raise InputError(
                f"{table.places[rows[0]]}: {column} changes back and forth within this run. Give "
                f"{grouping.by_option([*named, column])} if its values are different runs, or "
                f"{grouping.by_option(named)} if they are not."
            )


def _one_pass(
    table: Table,
    axis: str,
    rows: Rows,
    steps: Floats,
    logged: Mapping[str, NDArray[np.bool_]],
    options: Options,
) -> Rows:
    """A run's rows in the order of their steps. A row with no step stays after the one above it."""
    known = np.where(np.isnan(steps[rows]), 0, np.arange(len(rows)))
    own = np.nan_to_num(steps[rows][np.maximum.accumulate(known)], nan=-np.inf)
    if _passes(rows, steps, logged) == 1:
        return rows[own.argsort(kind="stable")]
    scored = np.any([each[rows] for each in logged.values()], axis=0)
    if "repeats" not in options:
        again = np.flatnonzero(np.diff(own[scored]) <= 0)[0] + 1
        row = rows[scored][again]
        raise InputError(
            f"{table.places[row]}: this run comes to {axis} {table.columns[axis][row]} after it "
            f"has been to {axis} {table.columns[axis][rows[scored][again - 1]]}. If these are "
            "different runs, name the columns that tell them apart with --by or --seed. If the "
            "run was resumed or repeated, give --repeats last or --repeats first. If it logs "
            f"several scores in each {axis}, give --curve a column that counts them."
        )
    kept = np.zeros(len(rows), dtype=bool)
    for each in logged.values():
        places = np.flatnonzero(each[rows])
        if options["repeats"] == "last":
            kept[places[not_superseded(own[places])]] = True
        else:
            kept[places[not_superseded(-own[places][::-1])[::-1]]] = True
    return rows[kept][own[kept].argsort(kind="stable")]


def not_superseded(steps: Floats) -> NDArray[np.bool_]:
    """A run that starts again from a step replaces all that it had logged from that step on."""
    return steps < np.append(np.minimum.accumulate(steps[::-1])[::-1][1:], np.inf)[: len(steps)]


def suggest_curve(table: Table, metrics: Sequence[Metric], options: Options) -> str:
    """The start of a question about a table that looks like a log, or else nothing."""
    given = {table.find(each) for each in (*options.get("by", ()), options.get("epoch", NONE))}
    if table.axis or any(canonical(each or "") in trackers.PROGRESS for each in given):
        return ""
    if options.get("seed") != NONE and len(set(table.columns[SEED])) * 2 > len(table.places):
        return ""
    runs, taken = _named_runs(table, options), {SEED, *given, *(each.name for each in metrics)}
    columns = [c for c in table.columns if c not in taken and not c.startswith(CONFIGURED)]
    for column in sorted(columns, key=lambda c: canonical(c) not in trackers.PROGRESS):
        steps = _floats(table.columns[column])
        least = _SHORTEST_LOG if canonical(column) in trackers.PROGRESS else 10
        owns = [own[~np.isnan(own)] for own in (steps[rows] for rows in runs)]
        rises = [np.diff(own) > 0 for own in owns if len(set(own.tolist())) >= least]
        if 2 * len(rises) > len(runs) and (least < 10 or np.concatenate(rises).mean() > 0.8):
            return f"{_looks_like_a_log(column)} If it is no log: "
    return ""


def refuse_ranked_steps(
    values: Mapping[str, Sequence[Any]], by: Sequence[str], given: Collection[str]
) -> None:
    """Asks before the steps of a log become experiments, as they would if they were a setting."""

    def experiments(columns: Sequence[str]) -> int:
        return len(set(grouping.row_keys(values, columns, 1)))

    kinds = {c: {*map(type, values[c])} - {type(None)} for c in by if c not in given}
    counters = [c for c in kinds if kinds[c] <= {int, float} and not grouping.is_usual_setting(c)]
    if not counters or any(canonical(c) in trackers.PROGRESS for c in given):
        return
    total = experiments(by)
    for column in sorted(counters, key=lambda c: canonical(c) not in trackers.PROGRESS):
        # A second counter, such as the step beside the epoch, follows from the first.
        follow = [c for c in counters if experiments([c, column]) == experiments([column])]
        each = total / experiments([c for c in by if c not in follow])
        is_named = canonical(column) in trackers.PROGRESS
        if total >= _MANY_EXPERIMENTS and each >= (_SHORTEST_LOG if is_named else 20):
            raise InputError(
                f"{_looks_like_a_log(column)} To rank each {column} as an experiment of its own, "
                f"which makes {total:,} experiments, give --epoch {shlex.quote(column)}."
            )


def _looks_like_a_log(column: str) -> str:
    return (
        f"The table looks like a log, with a row for each {column} of a run. Give --curve "
        f"{shlex.quote(column)} to draw learning curves, and score each run by its last value."
    )


def with_lost_runs(whole: Table, table: Table, by: Sequence[str], options: Options) -> Table:
    """Runs that ended before an epoch have no row for it, and would leave only the survivors.

    `table` has the rows of `whole` that meet --where. It gains a failed row for each such run and
    epoch, if --short says so.
    """
    conditions = options.get("where", ())
    named = [*by, *(whole.find(column_of(each)) or "" for each in conditions)]
    progress = trackers.progress_column(named)
    others = [each for each in conditions if whole.find(column_of(each)) != progress]
    unseeded = options.get("seed") == NONE
    unnamed = unseeded and FILE not in whole.columns
    if options.get("short") == "finished" or unnamed or progress is None:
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
            + (f" The same holds for {listed(more, 3)}." if more else "")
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
