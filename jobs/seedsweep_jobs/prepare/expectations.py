"""Prepares `spec.expect`: finds each expectation's experiments, and reads its baseline scores."""

import io
import math
import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from seedsweep_core.errors import InputError, suggest
from seedsweep_core.history import kept, plan_of, revisions
from seedsweep_core.layout import LEADING_COLUMNS, baseline_key
from seedsweep_core.ledger import read_runs
from seedsweep_core.numerals import parse_number
from seedsweep_core.plan import Baseline, Gate, PlannedExperiment
from seedsweep_core.spec import Expectation, Sweep, SweepSpec
from seedsweep_core.store import Store
from seedsweep_core.tabular import read_delimited
from seedsweep_core.user_text import unquoted
from seedsweep_core.values import digest, file_name
from seedsweep_jobs.datasets.finder import DataFinder
from seedsweep_jobs.prepare.matrix import errors_at

_STATUSES = ("ok", "diverged", "failed", "missing")


class BaselineRun(NamedTuple):
    seed: str
    diverged: bool
    cells: dict[str, str | float | None]
    """The run's values by column name, including its scores."""


BaselineRuns = dict[str, list[BaselineRun]]
"""The finished runs by experiment name. An experiment with none has an empty list."""


def baseline_files(spec: SweepSpec) -> set[str]:
    locations = (each.baseline or "" for each in spec.expect)
    return {os.path.normpath(location) for location in locations if _is_file(location)}


def read_baselines(sweep: Sweep, finder: DataFinder) -> dict[str, BaselineRuns]:
    """Returns each baseline's runs under its name in the sweep file."""
    found: dict[str, BaselineRuns] = {}
    for position, expectation in enumerate(sweep.spec.expect):
        if not (location := expectation.baseline) or location in found:
            continue
        with errors_at(f"spec.expect[{position}].baseline"):
            if location == sweep.metadata.name:
                raise InputError("a sweep cannot be its own baseline; use its results.csv instead")
            if _is_file(location):
                found[location] = _in_file(finder.require(location))
            else:
                found[location] = _in_store(finder.store, location)
    return found


def scores_of(runs: list[BaselineRun], metric: str) -> dict[str, float | None]:
    """Returns the score of each seed, which is None if the run diverged."""
    scores: dict[str, float | None] = {}
    for seed, diverged, cells in runs:
        if seed in scores:
            raise InputError(f"it has seed {seed} twice")
        score = None if diverged else cells.get(metric, "")
        if isinstance(score, str):
            # seedsweep writes no thousands separators, so either mark is the decimal one.
            score = parse_number(score, "." if "." in score else ",")
            if score is None:
                raise InputError(f"it has no number for {metric} at seed {seed}")
        scores[seed] = score if score is not None and math.isfinite(score) else None
    return scores


def _single_spaced(text: str) -> str:
    return " ".join(text.split())


def _is_file(location: str) -> bool:
    return location.lower().endswith(".csv")


def _in_file(file: Path) -> BaselineRuns:
    fix = "give a results.csv as seedsweep wrote it"
    try:
        text = io.StringIO(file.read_text(encoding="utf-8-sig"), newline="")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {file.name} ({error}); {fix}") from None
    grid = read_delimited(text, file.name, lambda cell: cell.lower() == LEADING_COLUMNS[0])
    columns = [unquoted(_single_spaced(name)) for name in grid.header]
    if not set(LEADING_COLUMNS) <= {name.lower() for name in columns}:
        raise InputError(f"{file.name} does not start with experiment,seed,status; {fix}")
    by_name: BaselineRuns = {}
    for line, cells in grid.rows(needed=len(LEADING_COLUMNS)):
        row = dict(zip(columns, map(_single_spaced, cells), strict=True))
        row = {name.lower(): cell for name, cell in row.items()} | row
        name, seed, status = (row[column] for column in LEADING_COLUMNS)
        if status not in _STATUSES:
            raise InputError(f"line {line} of {file.name} has the status {status!r:.40}; {fix}")
        runs = by_name.setdefault(unquoted(name), [])
        if status in ("ok", "diverged"):
            runs.append(BaselineRun(seed.removesuffix(".0"), status == "diverged", dict(row)))
    return by_name


def _in_store(store: Store, name: str) -> BaselineRuns:
    """The stored runs of the sweep in its last revision."""
    known = [*kept(revisions(store, name)).values()] if name == file_name(name) else []
    if not known or (plan := plan_of(store, known[-1])) is None:
        raise InputError(
            f"{store.url} has no results of a sweep '{name}'; "
            "run that sweep first, or give the path of its results.csv"
        )
    return {
        _single_spaced(stored.experiment.name): [
            BaselineRun(str(record.seed), record.status == "diverged", dict(record.metrics))
            for record in stored.records
        ]
        for stored in read_runs(store, plan, attempt="none")
    }


def plan_gates(
    spec: SweepSpec,
    experiments: Sequence[PlannedExperiment],
    baselines: Mapping[str, BaselineRuns],
    store: Store | None,
) -> list[Gate]:
    """Copies the baselines' scores into the store, so that later changes cannot affect them."""
    gates = []
    for position, expectation in enumerate(spec.expect):
        path, key = f"spec.expect[{position}]", None
        chosen = _experiments_for(path, expectation, experiments)
        if expectation.baseline:
            with errors_at(f"{path}.baseline: {expectation.baseline}"):
                own, by_name = [experiments[n] for n in chosen], baselines[expectation.baseline]
                baseline = _baseline_scores(own, expectation.metric, by_name)
            key = baseline_key(digest(baseline.scores))
            if store:
                baseline.save_if_absent(store, key)
        gates.append(Gate(expectation=expectation, experiments=chosen, baseline=key))
    return gates


def _experiments_for(
    path: str, expectation: Expectation, experiments: Sequence[PlannedExperiment]
) -> list[int]:
    names, pattern = [each.name for each in experiments], expectation.experiment
    # `seed_varies` runs are diagnostic, so they count only if there are no others.
    if pattern is None:
        whole = [n for n, each in enumerate(experiments) if not each.varies_one_source]
        chosen = whole or list(range(len(names)))
    elif pattern in names:
        chosen = [names.index(pattern)]
    elif not (chosen := [n for n, name in enumerate(names) if fnmatchcase(name, pattern)]):
        raise InputError(
            f"{path}.experiment: '{pattern}' matches no experiment. {suggest(pattern, names[:100])}"
        )
    if not (metric := expectation.metric):
        return chosen
    metrics = {n: [each.name for each in experiments[n].metrics] for n in chosen}
    if not (chosen := [n for n in chosen if metric in metrics[n]]):
        known = {name for some in metrics.values() for name in some}
        raise InputError(f"{path}.metric: no metric '{metric}'. {suggest(metric, known)}")
    return chosen


def _baseline_scores(
    experiments: Sequence[PlannedExperiment], metric: str | None, by_name: BaselineRuns
) -> Baseline:
    """Pairs experiments with the baseline's by name, unless each side has just one."""
    scores, finished = {}, [name for name, runs in by_name.items() if runs]
    only_one = len(by_name) == len(experiments) == 1
    for experiment in experiments:
        name = next(iter(by_name)) if only_one else _single_spaced(experiment.name)
        if not by_name.get(name):
            raise InputError(
                f"it has no finished run of '{name}'. {suggest(name, finished[:100])} "
                "Rename the experiment, or leave it out with `experiment`"
            )
        scores[experiment.name] = scores_of(by_name[name], metric or experiment.metrics[0].name)
    return Baseline(scores=scores)
