"""The analysis for notebooks: from a DataFrame or from files, with the options of the command."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from os.path import commonpath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from seedsweep_analysis.analysis import Analysis
from seedsweep_analysis.readers.files import from_records, names_rows, read_file
from seedsweep_analysis.readers.folders import read_folders
from seedsweep_analysis.readers.options import Options, checked
from seedsweep_analysis.readers.reader import read_experiments
from seedsweep_analysis.readers.reference import read_reference
from seedsweep_analysis.readers.table import INDEX, Table
from seedsweep_analysis.runs.experiments import Metric
from seedsweep_core.errors import InputError
from seedsweep_core.values import metric_and_goal

if TYPE_CHECKING:
    import pandas as pd
    from typing_extensions import Unpack

Metrics = str | Sequence[str] | Mapping[str, Literal["min", "max"]]
"""`"mae:min"`, a list of such, or `{"mae": "min"}`."""


def analyze(
    runs: pd.DataFrame | pd.Series,
    metrics: Metrics,
    name: str = "scores",
    **options: Unpack[Options],
) -> Analysis:
    """Analyse a row per run. NaN is an empty cell, as elsewhere in pandas; see `missing`.

    Raises InputError, which names the option that settles what is unclear.
    """
    import pandas as pd

    runs = pd.DataFrame(runs)
    if any(level is not None and level not in runs.columns for level in runs.index.names):
        runs = runs.reset_index()
    elif not any(runs.index.names) and names_rows(
        labels := [*map(str, runs.index.get_level_values(-1))]
    ):
        runs = runs if INDEX in runs.columns else runs.assign(**{INDEX: labels})
    if runs.columns.has_duplicates:
        raise InputError(f"Two columns are named '{runs.columns[runs.columns.duplicated()][0]}'.")
    records = runs.astype(object).where(runs.notna(), None).to_dict("records")
    table = from_records(zip((f"row {row}" for row in runs.index), records, strict=True))
    found = read_experiments(name, {"the table": table}, _parsed(metrics), checked(options))
    return Analysis(name, *found, options.get("precision"), **_comparing(options))


def analyze_files(
    files: str | PathLike[str] | Sequence[str | PathLike[str]],
    metrics: Metrics,
    **options: Unpack[Options],
) -> Analysis:
    """Analyse tables in files, or a folder for each run, as `seedsweep analyze` does."""
    paths = [Path(each) for each in ([files] if isinstance(files, str | PathLike) else files)]
    if not paths or len({path.resolve() for path in paths}) < len(paths):
        raise InputError("Give at least one file, and each file once.")
    parsed, options = _parsed(metrics), checked(options)
    names = options.get("wide") or [metric.name for metric in parsed]
    if any(path.is_dir() for path in paths):
        name = Path(commonpath([path.resolve() for path in paths])).name or "runs"
        table, paths = read_folders(paths, names, options)
        tables, options = {f"'{name}'": table}, {"missing": "failed", **options}
    else:
        name = paths[0].stem + (f" and {len(paths) - 1} more" if paths[1:] else "")
        tables = _tables(paths, names, options)
    found = read_experiments(name, tables, parsed, options)
    inputs = [path.absolute() for path in paths]
    return Analysis(name, *found, options.get("precision"), inputs, **_comparing(options))


def _tables(paths: Sequence[Path], scores: Sequence[str], options: Options) -> dict[str, Table]:
    if unused := options.keys() & {"file", "layout"}:
        raise InputError(f"--{min(unused)} is for folders of runs, but {paths[0]} is a file.")
    tables = {str(path): read_file(path, scores, options) for path in paths}
    # The folders of files with one run each may say which run it is.
    one_run_each = all(len(table.places) == 1 for table in tables.values())
    informative = one_run_each and len({path.parent for path in paths}) > 1
    if len({path.name for path in paths}) == len(paths) and not informative:
        return {path.name: tables[str(path)] for path in paths}
    return tables


def _comparing(options: Options) -> dict[str, Any]:
    reference = read_reference(Path(options["reference"])) if "reference" in options else None
    return {"baseline": options.get("baseline"), "reference": reference}


def _parsed(metrics: Metrics) -> list[Metric]:
    if isinstance(metrics, Mapping):
        metrics = [f"{name}:{goal}" for name, goal in metrics.items()]
    return [
        Metric(*metric_and_goal(text))
        for text in ([metrics] if isinstance(metrics, str) else metrics)
    ]
