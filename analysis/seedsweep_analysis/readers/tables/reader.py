"""The steps from tables to experiments: finds the role of each column, and groups the rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from seedsweep_analysis.formatting import counted, listed
from seedsweep_analysis.readers.tables import grouping, logs, suspect_rows, trackers
from seedsweep_analysis.readers.tables.columns import combine
from seedsweep_analysis.readers.tables.options import NONE, Options, filter_rows
from seedsweep_analysis.readers.tables.runs import RunReader
from seedsweep_analysis.readers.tables.seeds import (
    are_names,
    read_seeds,
    shared_prefixes,
    without_seeds,
)
from seedsweep_analysis.readers.tables.table import (
    CONFIGURED,
    FILE,
    SEED,
    STATUS,
    Table,
    read_scores,
    read_settings,
)
from seedsweep_analysis.runs import factors as names
from seedsweep_analysis.runs.experiments import Experiment, Metric, Roles, Status
from seedsweep_analysis.runs.factors import (
    AT_EPOCH,
    RUN_DIR,
    SHARPNESS,
    canonical,
    experiment_names,
    first_named,
    grouped,
)
from seedsweep_core.errors import InputError


def read_experiments(
    name: str, tables: Mapping[str, Table], metrics: Sequence[Metric], options: Options
) -> tuple[list[Experiment], Roles, list[str]]:
    """The experiments, the roles of their columns, and notes on how the tables were read."""
    are_logs = bool(metrics) and logs.are_logs_of_single_runs(
        tables.values(), metrics[0].name, options
    )
    whole = combine(tables, metrics, options, are_logs)
    table = filter_rows(whole, options.get("where", ()))
    suspect_rows.refuse_summaries(table, options)
    reader = _run_reader(table, metrics, options)
    columns = list(reader.values)
    by = _factors(table, reader, options)
    roles = _roles(table, reader.values, by, options)
    by += [column for column in _defining(table, reader, options) if column not in by]
    left_out = len(whole.places) - len(table.places)
    if reader.progress_column:
        padded = logs.with_lost_runs(whole, table, by, options)
        if padded is not table:
            table, reader = padded, _run_reader(padded, metrics, options)
            _split_run_names(reader)
    keys = grouping.row_keys(reader.values, by, len(reader.places))
    members = grouped(range(len(keys)), keys.__getitem__)
    if options.get("seed") == NONE:
        suspect_rows.refuse_means(table, reader.scores, members.values())
    roles = _without_varying_roles(roles, reader, by, members.values(), options)
    experiments = _experiments(name, reader, by, members, roles)

    pooled = [c for c in columns if c not in (*by, RUN_DIR) and len(set(reader.values[c])) > 1]
    notes = [f"An experiment is one combination of: {listed(by, 12)}."] if by else []
    if pooled and "by" not in options:
        notes.append(
            f"These columns vary but do not define an experiment: {listed(pooled, 8)}. If one is "
            "a setting, name it with --by."
        )
    if are_logs:
        notes.append("Each file is the log of one run, which is scored by its last value.")
    if left_out:
        notes.append(f"{counted(left_out, 'row')} did not meet {listed(options['where'])}.")
    if reader.set_aside:
        rows, places = counted(len(reader.set_aside), "row"), listed(reader.set_aside, 3)
        notes.append(
            f"Left out {rows}, replaced by another run of the same seed (see --repeats): {places}."
        )
    notes += suspect_rows.notes(experiments)
    return experiments, roles, notes


def _run_reader(table: Table, metrics: Sequence[Metric], options: Options) -> RunReader:
    decimal = options.get("decimal")
    at_epochs = list(filter(None, map(AT_EPOCH.fullmatch, table.columns)))
    taken = {SEED, STATUS, *(metric.name for metric in metrics), *(each[0] for each in at_epochs)}
    values = {
        column: read_settings(texts, decimal)
        for column, texts in table.columns.items()
        if column not in taken
    }
    details = {"seconds": trackers.SECONDS, "device": trackers.DEVICE, "best_epoch": ["bestepoch"]}
    details["sharpness"] = [canonical(SHARPNESS)]
    finished: list[Status] = ["ok"]
    progress = first_named((c for c in values if not c.startswith(CONFIGURED)), trackers.PROGRESS)
    if trackers.own_settings(table, [metric.name for metric in metrics]) is not None:
        progress = None  # A sweep has seen each of its runs end.
    steps = values[progress] if progress else []
    statuses = (
        trackers.statuses(table, STATUS)
        if STATUS in table.columns
        else finished * len(table.places)
    )
    return RunReader(
        places=table.places,
        seeds=read_seeds(table),
        statuses=statuses,
        scores={metric: read_scores(table, metric.name, decimal) for metric in metrics},
        epoch_scores={
            (int(each[2]), metric.name): read_scores(table, each[0], decimal)
            for each in at_epochs
            for metric in metrics
            if canonical(each[1]) == canonical(metric.name)
        },
        values=values,
        details={key: c for key, usual in details.items() if (c := first_named(values, usual))},
        progress={
            row: step
            for row, step in enumerate(steps)
            if isinstance(step, int | float) and statuses[row] == "ok"
        },
        progress_column=progress,
        stated={row for row, cell in enumerate(table.columns.get(STATUS, ())) if cell},
        options=options,
    )


def _factors(table: Table, reader: RunReader, options: Options) -> list[str]:
    own = trackers.own_settings(table, [metric.name for metric in reader.scores])
    stems, prefixes = _split_run_names(reader) if own is None else ([], [])
    if "by" in options:
        return _settings(table, reader.values, options["by"], "--by")
    if own is not None:
        # One that varies within an experiment is a score that no --metric names.
        same = ["experiment", *[FILE] * (FILE in reader.values)]
        counts = {
            c: len(set(grouping.row_keys(reader.values, [*same, c], 0))) for c in (*same, *own)
        }
        return ["experiment", *(c for c in own if counts[c] == counts["experiment"])]
    values = dict(reader.values)
    if first_named(values, names.MODEL) and FILE not in stems and options.get("seed") != NONE:
        # Where rows name their model, a file with further seeds is a batch of runs.
        values.pop(FILE, None)
    rows = grouping.Rows(values, reader.seeds, reader.finished())
    by = rows.infer_factors(_defining(table, reader, options), stems, prefixes, options)
    suspect_rows.refuse_omitted_names(table, by)
    return by


def _split_run_names(reader: RunReader) -> tuple[list[str], list[str]]:
    """Takes seeds out of run names. Returns the columns changed, and the prefix columns added."""
    stems, prefixes = [], []
    for column, values in list(reader.values.items()):
        if trackers.is_bookkeeping(column, numeric=False) or not are_names(values):
            continue
        if without := without_seeds(values, reader.seeds):
            reader.values[column] = values = without
            stems.append(column)
        if shared := shared_prefixes(values):
            prefixes.append(f"{column}_prefix")
            reader.values.setdefault(prefixes[-1], shared)
    return stems, prefixes


def _defining(table: Table, reader: RunReader, options: Options) -> list[str]:
    """The columns that define an experiment because --within or --epoch names them."""
    within = _settings(table, reader.values, options.get("within", ()), "--within")
    epoch = _settings(table, reader.values, [options.get("epoch", NONE)], "--epoch")
    return list(dict.fromkeys(within + epoch))


def _roles(table: Table, values: Collection[str], by: Sequence[str], options: Options) -> Roles:
    def role(option: str, usual: Sequence[str], among: Collection[str]) -> str | None:
        name = options.get(option)
        if name is None:
            return first_named(among, usual)
        return None if name == NONE else _setting(table, values, str(name), f"--{option}")

    within = _settings(table, values, options.get("within", ()), "--within")
    usual = by if NONE in options.get("within", ()) else values
    within += [column for column in usual if canonical(column) in names.PROBLEM]
    return Roles(
        within=tuple(dict.fromkeys(within)),
        between=role("between", (), ()),
        size=role("size", names.SIZE, values),
        epoch=role("epoch", names.EPOCH, by),
        family=first_named(values, ["family"]),
        pretrained=first_named(values, ["pretrained"]),
    )


def _without_varying_roles(
    roles: Roles,
    reader: RunReader,
    by: Sequence[str],
    experiments: Collection[Sequence[int]],
    options: Options,
) -> Roles:
    """Drops a role whose value differs between an experiment's runs, as size does after pruning."""
    found = {"size": roles.size, "family": roles.family, "pretrained": roles.pretrained}
    mixed: dict[str, Any] = {
        role: None
        for role, column in found.items()
        if column
        and column not in by
        and role not in options
        and reader.varies(column, experiments)
    }
    return replace(roles, **mixed)


def _experiments(
    title: str,
    reader: RunReader,
    by: Sequence[str],
    members: Mapping[tuple[Any, ...], Sequence[int]],
    roles: Roles,
) -> list[Experiment]:
    factors = [dict(zip(by, key, strict=True)) for key in members]
    shared = (*roles.within, roles.between, roles.size, roles.family, roles.pretrained)
    places = {}
    for name, own, rows in zip(
        experiment_names(factors, title), factors, members.values(), strict=True
    ):
        metrics = reader.metrics(rows)
        runs = reader.runs(name, rows, metrics, by)
        traits = {c: reader.shared(c, name, rows, by) for c in shared if c and c not in by}
        if own.get("experiment") == name:
            del own["experiment"]
        experiment = Experiment(name, _filled(own), metrics, runs, _filled(traits))
        places[experiment] = reader.places[rows[0]]
    suspect_rows.refuse_misnamed(places)
    return list(places)


def _filled(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {column: value for column, value in settings.items() if value is not None}


def _settings(
    table: Table, values: Collection[str], given: Sequence[str], option: str
) -> list[str]:
    return list(
        dict.fromkeys(_setting(table, values, each, option) for each in given if each != NONE)
    )


def _setting(table: Table, values: Collection[str], name: str, option: str) -> str:
    # A prefix is in no file, and a metric of the same name may have taken the plain spelling.
    spellings = [section + name for section in ("", *CONFIGURED) if section + name in values]
    column = spellings[0] if spellings else table.column(name, option)
    if column not in values:
        raise InputError(
            f"{option}: '{column}' holds the seed, the status or a score, not a setting."
        )
    return column
