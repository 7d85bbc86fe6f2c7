"""The steps from tables to experiments: finds the role of each column, and groups the rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from seedsweep_analysis.formatting import counted, listed
from seedsweep_analysis.readers import grouping, logs, suspect_rows, trackers
from seedsweep_analysis.readers.columns import combine
from seedsweep_analysis.readers.options import NONE, Options, filter_rows
from seedsweep_analysis.readers.runs import RunReader
from seedsweep_analysis.readers.seeds import are_names, shared_prefixes, without_seeds
from seedsweep_analysis.readers.table import CONFIGURED, FILE, LOG, Table
from seedsweep_analysis.runs import factors as known
from seedsweep_analysis.runs.experiments import Experiment, Metric, Roles
from seedsweep_analysis.runs.factors import RUN_DIR, canonical, first_named, grouped
from seedsweep_core.errors import InputError


def read_experiments(
    name: str, tables: Mapping[str, Table], metrics: Sequence[Metric], options: Options
) -> tuple[list[Experiment], Roles, list[str]]:
    """The experiments, the roles of their columns, and notes on how the tables were read."""
    axis = options.get("curve") or logs.axis_of_single_logs(tables.values(), metrics, options)
    whole = combine(tables, metrics, options, are_logs=bool(axis) and len(tables) > 1)
    if axis and "curve" not in options:
        lengths = [len(each.places) for each in tables.values()]
        whole = logs.one_row_per_run(whole, axis, metrics, options, lengths)
    table = filter_rows(whole, options.get("where", ()))
    left_out = len(whole.places) - len(table.places)
    if axis and LOG not in table.columns:
        table = logs.one_row_per_run(table, axis, metrics, options)
    try:
        experiments, roles, notes = _read(name, whole, table, metrics, options)
    except InputError as error:
        if "--curve" in str(error) or not (start := logs.suggest_curve(table, metrics, options)):
            raise
        raise InputError(f"{start}{error}") from None
    if left_out:
        notes.append(f"{counted(left_out, 'row')} did not meet {listed(options['where'])}.")
    return experiments, roles, notes


def _read(
    name: str, whole: Table, table: Table, metrics: Sequence[Metric], options: Options
) -> tuple[list[Experiment], Roles, list[str]]:
    """`table` has the rows of `whole` that meet --where."""
    suspect_rows.refuse_summaries(table, options)
    reader = RunReader(table, metrics, options)
    columns = list(reader.values)
    by = _factors(reader)
    roles = _roles(reader, by)
    by += [column for column in _defining(reader) if column not in by]
    if reader.progress_column and not table.axis:
        padded = logs.with_lost_runs(whole, table, by, options)
        if padded is not table:
            table, reader = padded, RunReader(padded, metrics, options)
            _split_run_names(reader)
    keys = grouping.row_keys(reader.values, by, len(reader.places))
    members = grouped(range(len(keys)), keys.__getitem__)
    if options.get("seed") == NONE:
        suspect_rows.refuse_means(table, reader.scores, members.values())
    roles = _without_varying_roles(roles, reader, by, members.values())
    experiments = _experiments(name, reader, by, members, roles)

    pooled = [c for c in columns if c not in (*by, RUN_DIR) and len(set(reader.values[c])) > 1]
    notes = [f"Runs with the same {_described(by)} count as one experiment."] if by else []
    if pooled and "by" not in options:
        notes.append(
            f"These columns vary but do not define an experiment: {listed(pooled, 8)}. If one is "
            "a setting, name it with --by."
        )
    notes += table.notes
    if reader.set_aside:
        rows, places = counted(len(reader.set_aside), "row"), listed(reader.set_aside, 3)
        notes.append(
            f"Left out {rows}, replaced by another run of the same seed (see --repeats): {places}."
        )
    if lone := listed(each.name for each in suspect_rows.with_one_run(experiments)):
        notes.append(
            f"Only one row belongs to {lone}, while other experiments have more. Check that row "
            "for a mistyped setting."
        )
    return experiments, roles, notes


def _described(columns: Sequence[str]) -> str:
    return listed(("name" if column == "experiment" else column for column in columns), 12)


def _factors(reader: RunReader) -> list[str]:
    own, options = reader.own_settings, reader.options
    stems, prefixes = _split_run_names(reader) if own is None else ([], [])
    if "by" in options:
        return _settings(reader, "by")
    if own is not None:
        # One that varies within an experiment is a score that no --metric names.
        same = ["experiment", *[FILE] * (FILE in reader.values)]
        counts = {
            c: len(set(grouping.row_keys(reader.values, [*same, c], 0))) for c in (*same, *own)
        }
        return ["experiment", *(c for c in own if counts[c] == counts["experiment"])]
    values = dict(reader.values)
    if first_named(values, known.MODEL) and FILE not in stems and options.get("seed") != NONE:
        # Where rows name their model, a file with further seeds is a batch of runs.
        values.pop(FILE, None)
    rows = grouping.Rows(values, reader.seeds, reader.finished())
    given = [*_defining(reader), *(c for c in values if c in reader.table.settings)]
    by = rows.infer_factors(given, stems, prefixes, options)
    if LOG not in reader.table.columns:
        logs.refuse_ranked_steps(values, by, given)
    suspect_rows.refuse_omitted_names(reader.table, by)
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


def _defining(reader: RunReader) -> list[str]:
    """The columns that define an experiment because --within or --epoch names them."""
    return list(dict.fromkeys(_settings(reader, "within") + _settings(reader, "epoch")))


def _roles(reader: RunReader, by: Sequence[str]) -> Roles:
    def role(option: str, usual: str | None) -> str | None:
        given = reader.options.get(option) is not None
        return next(iter(_settings(reader, option)), None) if given else usual

    usual = by if NONE in reader.options.get("within", ()) else reader.values
    within = _settings(reader, "within") + [c for c in usual if canonical(c) in known.PROBLEM]
    if NONE not in reader.options.get("within", ()):
        within += _likely_tasks(reader, by, within)
    return Roles(
        within=tuple(dict.fromkeys(within)),
        between=role("between", None),
        size=role("size", first_named(reader.values, known.SIZE)),
        epoch=role("epoch", first_named(by, known.EPOCH)),
        family=first_named(reader.values, ["family"]),
        pretrained=first_named(reader.values, ["pretrained"]),
    )


def _likely_tasks(reader: RunReader, by: Sequence[str], within: Sequence[str]) -> list[str]:
    """The settings with a name such as `game`, as long as they leave experiments to rank."""

    def count(columns: Sequence[str]) -> int:
        return len(set(grouping.row_keys(reader.values, columns, 1)))

    tasks: list[str] = []
    for column in (c for name in known.LIKELY_TASK for c in by if canonical(c) == name):
        if count([*within, *tasks, column]) < count([*within, *by]):
            tasks.append(column)
    return tasks


def _without_varying_roles(
    roles: Roles, reader: RunReader, by: Sequence[str], experiments: Collection[Sequence[int]]
) -> Roles:
    """Drops a role whose value differs between an experiment's runs, as size does after pruning."""
    mixed: dict[str, Any] = {}
    for role in {"size", "family", "pretrained"} - reader.options.keys():
        if (column := getattr(roles, role)) and column not in by:
            cells = reader.values[column]
            if any(len({cells[row] for row in rows} - {None}) > 1 for rows in experiments):
                mixed[role] = None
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
    places, names = {}, known.experiment_names(factors, title)
    for name, own, rows in zip(names, factors, members.values(), strict=True):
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


def _settings(reader: RunReader, option: str) -> list[str]:
    """The columns that an option names."""
    given: Any = reader.options.get(option) or []
    columns = []
    for name in filter(NONE.__ne__, [given] if isinstance(given, str) else given):
        # A prefix is in no file, and a metric of the same name may have taken the plain spelling.
        spellings = [part + name for part in ("", *CONFIGURED) if part + name in reader.values]
        columns.append(spellings[0] if spellings else reader.table.column(name, f"--{option}"))
        if columns[-1] not in reader.values:
            raise InputError(
                f"--{option}: '{columns[-1]}' holds the seed, the status or a score, not a setting."
            )
    return list(dict.fromkeys(columns))
