"""Reads a folder for each run into a table, with the readers of score files that `run` uses.

A run is a folder with a file that has the metric. A folder that is laid out like the runs but has
no score is a run that failed. Settings and seeds come from the path and from saved configurations.
"""

import json
import math
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from seedsweep_analysis.formatting import counted, listed
from seedsweep_analysis.readers import folder_names, trackers
from seedsweep_analysis.readers.files import from_records, read_bytes
from seedsweep_analysis.readers.logs import not_superseded
from seedsweep_analysis.readers.options import NONE, Options, filter_rows
from seedsweep_analysis.readers.seeds import seed_like
from seedsweep_analysis.readers.table import LOG, SEED, STATUS, Log, Table
from seedsweep_analysis.runs.factors import RUN_DIR, canonical, first_named, grouped
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.numerals import is_missing
from seedsweep_core.score_files import NoScore, NotInFile, Point, points_in_file, scalars_in_events
from seedsweep_core.tabular import leaves

_TABLES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
_COUNTERS = (
    *("step", "global_step", "_step", "epoch", "iteration", "iter", "training_iteration"),
    *("timestep", "episode", "round", "Step", "Epoch"),
)
_UNCOUNTED = "position in the log"
_REACHED = "_reached"
_TRAINER_LOG = "trainer_state.json"
_TRAINER_RESULTS = re.compile(r"(all|eval|test|predict|train)_results\.json")

Source = dict[str, list[Point]]
"""What one file has, by metric."""


def read_folders(
    paths: Sequence[Path], metrics: Sequence[str], options: Options
) -> tuple[Table, list[Path]]:
    """A row for each run, and the files that have scores."""
    if not metrics:
        raise InputError("Name the score and its goal, such as --metric accuracy:max.")
    # A pattern such as `runs/*` also matches the logs that Slurm left beside the folders.
    if tables := [each for each in paths if not each.is_dir() and each.suffix != ".out"]:
        raise InputError(f"{tables[0]} is not a folder. Give either files or folders, not both.")
    paths = [each for each in paths if each.is_dir()]
    if any(each.is_absolute() or ".." in each.parts for each in paths[1:]):
        paths = [each.resolve() for each in paths]
    root = Path(os.path.commonpath(paths))
    tree = dict(each for path in paths for each in _walk(path))
    reader = _ScoreFiles(metrics, options)
    files = [file for listing in tree.values() for file in listing if reader.may_read(file)]
    sources = {file: found for file in files if (found := reader.read(file))}
    runs, summaries = _runs(sources, root)
    if not runs:
        raise _no_runs(root, files, summaries, reader)
    failed = _failed_runs(runs, tree)
    folders = sorted([*runs, *failed], key=_in_natural_order)
    records, logs = {}, {}
    for folder in folders:
        own = {file: sources[file] for file in runs.get(folder, ())}
        records[folder], logs[str(folder)] = reader.run(folder, own)
    settings, named = folder_names.settings_of(root, folders, records, failed, options)
    rows = {}
    for folder in folders:
        rows[folder] = settings[folder] | {name: records[folder].get(name) for name in metrics}
        rows[folder] |= {RUN_DIR: folder, LOG: folder}
        if folder in failed:
            rows[folder][STATUS] = options.get("missing", "failed")
    table = from_records((str(folder), row) for folder, row in rows.items())
    _refuse_unknown_runs(table, failed, options)
    for metric in metrics:
        if not any(table.columns[metric]):
            raise InputError(reader.not_found(metric, root, files))
    table.logs, table.settings = logs, named
    if axes := [log.axis for log in logs.values() if log.series]:
        # How far each run came shows those that were cut short.
        table.axis = axes[0]
        table.columns[table.axis] = [str(records[each].get(_REACHED, "")) for each in folders]
    table.notes.append(
        f"Each folder is one run, scored by its last value in {listed(reader.used)}."
    )
    if failed:
        table.notes.append(
            f"No score was found in {counted(len(failed), 'folder')}: {listed(failed, 3)}. Such a "
            f"run counts as {options.get('missing', 'failed')}, unless it was done again."
        )
    if summaries:
        table.notes.append(f"Left out, as they belong to no single run: {listed(summaries, 3)}.")
    return table, [*sources]


def _walk(top: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder with its files, but no hidden ones, and none of our own reports."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.")

    inside, seen = top.resolve(), set()
    for name, children, files in os.walk(top, onerror=refuse, followlinks=True):
        folder = Path(name)
        real = folder.resolve()
        # A link such as `latest` leads to a run that is read anyway.
        is_alias = folder != top and folder.is_symlink() and real.is_relative_to(inside)
        if (
            real in seen
            or is_alias
            or (folder != top and {"report.html", "summary.json"} <= {*files})
        ):
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(each for each in children if not each.startswith("."))
        yield folder, [folder / each for each in sorted(files) if not each.startswith(".")]


def _in_natural_order(folder: Path) -> list[Any]:
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d{1,30})", str(folder)))]


def _runs(files: Mapping[Path, Source], root: Path) -> tuple[dict[Path, list[Path]], list[Path]]:
    """The score files of each run, and those that lie above the runs, as a summary does."""
    homes = grouped(files, lambda file: folder_names.run_folder(file, root))
    below: dict[Path, list[Path]] = {home: [] for home in homes}
    for home in homes:
        for parent in filter(below.__contains__, home.parents):
            below[parent].append(home)
    runs: dict[Path, list[Path]] = {}
    summaries: list[Path] = []
    for home in sorted(homes, key=lambda each: len(each.parts)):
        owner = next((each for each in home.parents if each in runs), None)
        depth = len(home.parts)
        between = {p for each in below[home] for p in (each, *each.parents) if len(p.parts) > depth}
        if owner:
            runs[owner] += homes[home]
        elif (
            home == root
            or any(map(folder_names.starts_a_run, between))
            or (len(below[home]) > 1 and not folder_names.starts_a_run(home))
        ):
            summaries += homes[home]
        else:
            runs[home] = homes[home]
    return runs, summaries


def _failed_runs(runs: Mapping[Path, Any], tree: Mapping[Path, list[Path]]) -> dict[Path, None]:
    """The folders with no score that are named as the runs are, or that hold the same files."""

    def marks(folder: Path) -> set[tuple[int, str]]:
        names = [f"{folder.name}/", *(file.name for file in tree.get(folder, ()))]
        return {(len(folder.parts), re.sub(r"(?<==)[^,]+|\d+", "#", name)) for name in names}

    usual = set().union(*map(marks, runs))
    taken = {*runs, *(parent for each in runs for parent in each.parents)}
    found = [
        folder
        for folder in tree
        if folder not in taken
        and runs.keys().isdisjoint(folder.parents)
        and not folder_names.is_inside_a_run(folder.name)
        and (folder_names.starts_a_run(folder) or marks(folder) & usual)
    ]
    above = {parent for each in found for parent in each.parents}
    return dict.fromkeys(each for each in found if each not in above)


def _refuse_unknown_runs(table: Table, failed: Iterable[Path], options: Options) -> None:
    """A job that crashed before it saved its seed cannot be counted against its experiment."""
    seeds = [table.columns[column] for column in seed_like(table.columns)]
    rows = filter_rows(table, options.get("where", ()) if seeds else ()).places
    unseeded = {place for place, *own in zip(table.places, *seeds, strict=True) if not any(own)}
    unknown = sorted(unseeded.intersection(rows, map(str, failed)))
    if seeds and unknown and options.get("seed") != NONE:
        tests = " ".join(f"--where {shlex.quote(f'{RUN_DIR}!={each}')}" for each in unknown[:5])
        raise InputError(
            f"There is no score in {listed(unknown)}, and nothing there says which run it was. "
            "To count it as failed, add its settings and seed as config.yaml. To leave it out, "
            f"give {tests}."
        )


def _no_runs(
    root: Path, files: Sequence[Path], summaries: Sequence[Path], reader: "_ScoreFiles"
) -> InputError:
    if root / "results.csv" in files:  # As in the outputs of a sweep.
        summaries = [root / "results.csv"]
    if not summaries:
        return InputError(reader.not_found(reader.metrics[0], root, files))
    return InputError(
        f"{root} is a folder, but it does not have a folder for each run. Give the folder above "
        f"the runs, or name the tables in it, as in {summaries[0]}."
    )


class _ScoreFiles:
    def __init__(self, metrics: Sequence[str], options: Options) -> None:
        self.metrics, self._options = metrics, options
        self._counters = [options["curve"]] if "curve" in options else _COUNTERS
        self.used: dict[str, None] = {}

    def may_read(self, file: Path) -> bool:
        if pattern := self._options.get("file"):
            return file.match(pattern)
        if folder_names.CHECKPOINT.fullmatch(file.parent.name):
            return file.name == _TRAINER_LOG
        is_table = file.suffix.lower() in _TABLES and not folder_names.is_configuration(file)
        return is_table or "tfevents" in file.name

    def read(self, file: Path) -> Source:
        content = read_bytes(file)
        # Most files, such as a tokenizer's, need not be parsed to see that they lack the metric.
        lower = content.lower()
        names = [m for m in self.metrics if re.split(r"[./]", m)[-1].lower().encode() in lower]
        found = {}
        for name in names:
            try:
                found[name] = self._points(file, content, name)
            except NotInFile:
                continue
            except NoScore as error:
                message = re.sub(r"`key: ([^`]*)`", r"--metric \1", str(error)).rstrip(".")
                if "not JSON" not in message:
                    raise InputError(f"{message}.") from None
                if "missing" not in self._options:
                    raise InputError(
                        f"{message}. If the job ended while it wrote this file, give --missing "
                        "failed. To read only other files, name them with --file."
                    ) from None
        return found

    def _points(self, file: Path, content: bytes, key: str) -> list[Point]:
        if "tfevents" in file.name:
            scalars = list(scalars_in_events(str(file), content))
            # Keras logs the same tag in the folders `train` and `validation`.
            points = [s.point for s in scalars if key in (s.tag, f"{file.parent.name}/{s.tag}")]
            if not points:
                raise NotInFile(f"{file} has no '{key}'. {suggest(key, {s.tag for s in scalars})}")
            return points
        if file.name == _TRAINER_LOG:
            with suppress(ValueError, KeyError, TypeError):
                content = json.dumps(json.loads(content)["log_history"]).encode()
            key = key.removeprefix("log_history.")
        return points_in_file(str(file), content, key, self._counters)

    def not_found(self, metric: str, root: Path, files: Sequence[Path]) -> str:
        """Says what a file of each name has instead."""
        hints = []
        for file in [*{_kind(PurePath(file.name)): file for file in files}.values()][:3]:
            try:
                self._points(file, read_bytes(file), metric)
            except NoScore as error:
                hints.append(re.sub(r"(?<![.?])$", ".", str(error).strip()))
        matching = f" that matches {self._options['file']}" if "file" in self._options else ""
        start = f"No JSON, CSV or TensorBoard file under {root}{matching} has '{metric}'."
        return " ".join([start, *hints])

    def run(self, folder: Path, sources: Mapping[Path, Source]) -> tuple[dict[str, Any], Log]:
        """The run's scores with what else its score file says about it, and its curves."""
        record: dict[str, Any] = {}
        log = Log(_UNCOUNTED)
        top = folder if all(file.is_relative_to(folder) for file in sources) else folder.parent
        for metric in self.metrics:
            files = sorted((f for f in sources if metric in sources[f]), key=_in_natural_order)
            if not files:
                continue
            # A job that was requeued or resumed has left several event files or checkpoints.
            kinds = grouped(files, lambda file: _kind(file.relative_to(top)))
            points = {k: [p for f in same for p in sources[f][metric]] for k, same in kinds.items()}
            kind = self._score_file(folder, metric, points)
            self.used[kind] = None
            record = self._facts(kinds[kind][-1]) | record
            record[metric] = _score(points[kind][-1].value)
            axis, steps, values = self._curve(folder, max(points.values(), key=len))
            if len(steps) and _REACHED not in record and metric == self.metrics[0]:
                record[_REACHED] = f"{steps[-1]:.15g}"
            if len(steps) > 1 and (not log.series or log.axis == axis):
                log.axis, log.steps[metric], log.series[metric] = axis, steps, values.tolist()
        return record, log

    def _score_file(self, folder: Path, metric: str, points: Mapping[str, list[Point]]) -> str:
        # The Trainer's results are of the model that it kept, which need not be its last.
        kinds = [k for k in points if _TRAINER_RESULTS.fullmatch(k)] or [*points]
        last = {kind: _score(points[kind][-1].value) for kind in kinds}
        first = min(kinds, key=lambda kind: ("tfevents" in kind, len(points[kind])))
        if all(_agree(last[first], each) for each in last.values()):
            return first
        values = listed(f"{value} in {kind}" for kind, value in last.items())
        choices = " or ".join(f"--file {shlex.quote(kind)}" for kind in kinds[:5])
        raise InputError(f"{folder}: {metric} is {values}. Say which is the score, with {choices}.")

    def _facts(self, file: Path) -> dict[str, Any]:
        """The seed, the state and the settings that a script saved beside its score."""
        if "tfevents" in file.name or file.name == _TRAINER_LOG:
            return {}
        if _TRAINER_RESULTS.fullmatch(file.name):
            return {STATUS: "finished"}
        content, facts = read_bytes(file), {}
        if b"seed" in content.lower():
            with suppress(NoScore):
                seeds = {each.value for each in points_in_file("", content, SEED)}
                if len(seeds) > 1:
                    raise InputError(
                        f"{file} holds several seeds, so its folder is not one run. Name such "
                        "tables themselves instead of their folder."
                    )
                seed = seeds.pop()
                facts[SEED] = f"{seed:.0f}" if isinstance(seed, float) else seed
        with suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(content), dict):
                facts |= {k: x for k, x in leaves(document, False) if not isinstance(x, list)}
        if "status" not in self._options and (state := first_named(facts, trackers.STATE)):
            facts[STATUS] = facts.pop(state)
        scores = {*map(canonical, self.metrics), *trackers.PROGRESS}
        return {name: value for name, value in facts.items() if canonical(name) not in scores}

    def _curve(self, folder: Path, points: Sequence[Point]) -> tuple[str, Any, Any]:
        points = [each for each in points if isinstance(each.value, float)]
        if counted_points := [each for each in points if each.step is not None]:
            steps, values = np.array([(each.step, each.value) for each in counted_points]).T
            kept = not_superseded(steps)
            return counted_points[-1].counter, steps[kept], values[kept]
        if len(points) > 1 and (curve := self._options.get("curve")):
            raise InputError(f"--curve: the log in {folder} has no '{curve}' beside its scores.")
        values = np.array([each.value for each in points])
        return _UNCOUNTED, np.arange(1.0, len(values) + 1), values


def _kind(file: PurePath) -> str:
    """A file's path within its run, as a pattern that fits the same file of every run."""
    if file.name == _TRAINER_LOG:
        return file.name
    if "tfevents" not in file.name:
        return re.sub(r"(?<![a-z])\d+|(?<=seed)\d+", "*", file.as_posix())
    return re.sub(r"[^/]*\d[^/]*/", "*/", (file.parent / "*tfevents*").as_posix())


def _score(value: float | str) -> float | str | None:
    return None if isinstance(value, str) and is_missing(value) else value


def _agree(a: Any, b: Any) -> bool:
    """TensorBoard keeps single precision, and scripts round what they print."""
    is_close = isinstance(a, float) and isinstance(b, float) and math.isclose(a, b, rel_tol=1e-4)
    return is_close or repr(a) == repr(b)
