"""Joins tables whose seed, state and score columns go by different names."""

from collections.abc import Mapping, Sequence

from seedsweep_analysis.formatting import listed
from seedsweep_analysis.readers import trackers
from seedsweep_analysis.readers.options import NONE, Options
from seedsweep_analysis.readers.seeds import name_seeds
from seedsweep_analysis.readers.table import FILE, MEASURED, SEED, STATUS, Table, stack
from seedsweep_analysis.runs.experiments import Metric
from seedsweep_analysis.runs.factors import first_named
from seedsweep_core.errors import InputError, suggest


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
        # A run that crashed never came to log its test score.
        if not are_logs or any(table.find(metric.name, MEASURED) for metric in metrics):
            _name_scores(source, table, metrics)
        _name_status(table, options.get("status"))
        if len(tables) > 1:
            table.columns.setdefault(FILE, [source] * len(table.places))
    name_seeds(tables, options.get("seed"), [metric.name for metric in metrics])
    whole = stack(tables.values()) if len(tables) > 1 else next(iter(tables.values()))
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
