"""Joins tables whose seed, state and score columns go by different names.

Some are logs, with a row for each epoch or step of a run, as Keras and Lightning write them.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from seedsweep_analysis.formatting import listed
from seedsweep_analysis.readers import trackers
from seedsweep_analysis.readers.options import NONE, Options, column_of, filter_rows
from seedsweep_analysis.readers.seeds import name_seeds, read_seeds, seed_like, without_seeds
from seedsweep_analysis.readers.table import FILE, MEASURED, SEED, STATUS, Table, as_number, stack
from seedsweep_analysis.runs.experiments import Metric
from seedsweep_analysis.runs.factors import canonical, first_named, grouped
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.numerals import is_missing


def combine(
    tables: Mapping[str, Table], metrics: Sequence[Metric], options: Options, are_logs: bool
) -> Table:
    """One table with a column for `seed`, each metric, and where they apply `status` and `file`."""
    if len({metric.name for metric in metrics} - {SEED, STATUS, "experiment"}) < len(metrics):
        raise InputError(
            "--metric: name each score only once, and do not call one seed, status or experiment."
        )
    for source, table in tables.items():
        if not table.places:
            raise InputError(f"{source} has no runs: it needs a header, and a row for each run.")
        trackers.unpack_dictionaries(table)
        if wide := options.get("wide"):
            _wide_to_long(table, wide, metrics)
        if are_logs:
            keep_last_values(table)
        # A run that crashed never came to log its test score.
        if not are_logs or any(table.find(metric.name, MEASURED) for metric in metrics):
            _name_scores(source, table, metrics)
        _name_status(table, options.get("status"))
        if len(tables) > 1:
            table.columns.setdefault(FILE, [source] * len(table.places))
    name_seeds(tables, options.get("seed"), [metric.name for metric in metrics])
    whole = stack(tables.values())
    for metric in metrics:
        whole.column(metric.name, "--metric")
    return whole


def _wide_to_long(table: Table, names: Sequence[str], metrics: Sequence[Metric]) -> None:
    """From a column per model to a row per run. An empty cell is no run."""
    if len(metrics) != 1:
        raise InputError("--wide: say what the columns hold with one --metric, as in accuracy:max.")
    score = metrics[0].name
    wide = dict.fromkeys(table.column(name, "--wide") for name in names)
    scores = {column: table.columns.pop(column) for column in wide}
    if empty := [model for model in scores if not any(scores[model])]:
        raise InputError(
            f"--wide: there is no score under {listed(empty)}. Remove that column from --wide."
        )
    runs = [(row, model, x) for model in scores for row, x in enumerate(scores[model]) if x]
    table.set_aside("model")
    table.set_aside(score)
    long = table.take([row for row, _, _ in runs])
    table.places = long.places
    table.columns = {"model": [r[1] for r in runs], **long.columns, score: [r[2] for r in runs]}


def _name_scores(source: str, table: Table, metrics: Sequence[Metric]) -> None:
    if not metrics:
        raise InputError(
            "Name the score and its goal, such as --metric accuracy:max or --metric mae:min. "
            f"The columns of {source} are {listed(table.columns, 40)}."
        )
    found = {column: m.name for m in metrics if (column := table.find(m.name, MEASURED))}
    if not found:
        names = " or ".join(f"'{metric.name}'" for metric in metrics)
        raise InputError(
            f"--metric: {source} has no column {names}. {suggest(metrics[0].name, table.columns)} "
            "If each model has a column of its own, name those with --wide."
        )
    for column, name in found.items():
        table.rename(column, name)


def _name_status(table: Table, name: str | None) -> None:
    if name == NONE:
        table.set_aside(STATUS)
    elif name is not None:
        table.rename(table.column(name, "--status"), STATUS)
    elif column := first_named(table.columns, trackers.STATE):
        table.rename(column, STATUS)


_SHORTEST_LOG = 3


def are_logs_of_single_runs(
    tables: Collection[Table], metrics: Sequence[Metric], options: Options
) -> bool:
    """Whether each file counts through one run, and no option asks for its single epochs."""
    named = [*options.get("by", ()), *map(column_of, options.get("where", ()))]
    return (
        len(tables) > 1
        and options.get("seed", NONE) == options.get("epoch", NONE) == NONE
        and not options.get("wide")
        and not any(canonical(column) in trackers.PROGRESS for column in named)
        and max(len(table.places) for table in tables) >= _SHORTEST_LOG
        and all(metrics and _is_log(table, metrics[0].name) for table in tables)
    )


def _is_log(table: Table, score: str) -> bool:
    scores = table.columns.get(table.find(score, MEASURED) or "", [])
    scored = [row for row, cell in enumerate(scores) if not is_missing(cell)]
    return not seed_like(table.columns) and any(
        _counts_up([*map(as_number, cells)], scored)
        for column, cells in table.columns.items()
        if canonical(column) in trackers.PROGRESS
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
