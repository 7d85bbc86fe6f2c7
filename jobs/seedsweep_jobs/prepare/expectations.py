"""Reads the earlier scores that a sweep is held to, before any run is spent on it."""

import io
import math
import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from seedsweep_core.errors import InputError, suggest
from seedsweep_core.history import plan_of, revisions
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

_STATUSES = ("ok", "diverged", "failed", "missing")


class Finished(NamedTuple):
    seed: str
    diverged: bool
    cells: dict[str, str | float | None]
    """The scores among them are by metric."""


Earlier = dict[str, list[Finished]]
"""By experiment, also those that have no finished run."""


def baseline_files(spec: SweepSpec) -> set[str]:
    locations = (each.baseline or "" for each in spec.expect)
    return {os.path.normpath(location) for location in locations if _is_file(location)}


def read_baselines(sweep: Sweep, finder: DataFinder) -> dict[str, Earlier]:
    """By their spelling in the sweep."""
    found: dict[str, Earlier] = {}
    for position, expectation in enumerate(sweep.spec.expect):
        if not (location := expectation.baseline) or location in found:
            continue
        try:
            if location == sweep.metadata.name:
                raise InputError("a sweep cannot be its own baseline; keep its results.csv as one")
            if _is_file(location):
                found[location] = _in_file(finder.find_own(location))
            else:
                found[location] = _in_store(finder.store, location)
        except InputError as error:
            raise InputError(f"spec.expect[{position}].baseline: {error}") from None
    return found


def scores_of(runs: list[Finished], metric: str) -> dict[str, float | None]:
    """By seed. None is a diverged run."""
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


def spaced(text: str) -> str:
    return " ".join(text.split())


def _is_file(location: str) -> bool:
    return location.lower().endswith(".csv")


def _in_file(file: Path) -> Earlier:
    advice = "give a results.csv as seedsweep wrote it"
    try:
        text = io.StringIO(file.read_text(encoding="utf-8-sig"), newline="")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {file.name} ({error}); {advice}") from None
    grid = read_delimited(text, file.name, lambda cell: cell.lower() == LEADING_COLUMNS[0])
    columns = [unquoted(spaced(name)) for name in grid.header]
    if not set(LEADING_COLUMNS) <= {name.lower() for name in columns}:
        raise InputError(f"{file.name} does not start with experiment,seed,status; {advice}")
    earlier: Earlier = {}
    for line, cells in grid.rows(needed=len(LEADING_COLUMNS)):
        row = dict(zip(columns, map(spaced, cells), strict=True))
        row = {name.lower(): cell for name, cell in row.items()} | row
        name, seed, status = (row[column] for column in LEADING_COLUMNS)
        if status not in _STATUSES:
            raise InputError(f"line {line} of {file.name} has the status {status!r:.40}; {advice}")
        runs = earlier.setdefault(unquoted(name), [])
        if status in ("ok", "diverged"):
            runs.append(Finished(seed.removesuffix(".0"), status == "diverged", dict(row)))
    return earlier


def _in_store(store: Store, name: str) -> Earlier:
    """The stored runs of the sweep in its last revision."""
    plan = None
    if name == file_name(name):
        known = revisions(store, name)
        plan = plan_of(store, known[-1]) if known else None
    if plan is None:
        raise InputError(
            f"{store.url} has no results of a sweep '{name}'; "
            "run that sweep first, or give the path of its results.csv"
        )
    return {
        spaced(stored.experiment.name): [
            Finished(str(record.seed), record.status == "diverged", dict(record.metrics))
            for record in stored.records
        ]
        for stored in read_runs(store, plan, attempt="none")
    }


def resolve_gates(
    spec: SweepSpec,
    experiments: Sequence[PlannedExperiment],
    baselines: Mapping[str, Earlier],
    store: Store | None,
) -> list[Gate]:
    """Each baseline's scores go into the store, if there is one, and stay as they are now."""
    gates = []
    for position, expectation in enumerate(spec.expect):
        place, key = f"spec.expect[{position}]", None
        chosen = _choose(place, expectation, experiments)
        if expectation.baseline:
            earlier = baselines[expectation.baseline]
            baseline = _match(place, expectation, [experiments[n] for n in chosen], earlier)
            key = baseline_key(digest(baseline.scores))
            if store:
                baseline.save_if_absent(store, key)
        gates.append(Gate(expectation=expectation, experiments=chosen, baseline=key))
    return gates


def _choose(
    place: str, expectation: Expectation, experiments: Sequence[PlannedExperiment]
) -> list[int]:
    names, pattern = [each.name for each in experiments], expectation.experiment
    if pattern is None:  # One source's spread is a diagnosis, unless the sweep has nothing else.
        whole = [n for n, each in enumerate(experiments) if not each.varies_one_source]
        chosen = whole or list(range(len(names)))
    elif pattern in names:
        chosen = [names.index(pattern)]
    elif not (chosen := [n for n, name in enumerate(names) if fnmatchcase(name, pattern)]):
        raise InputError(
            f"{place}.experiment: none is called '{pattern}'. {suggest(pattern, names[:100])}"
        )
    if not (metric := expectation.metric):
        return chosen
    metrics = {n: [each.name for each in experiments[n].metrics] for n in chosen}
    if not (chosen := [n for n in chosen if metric in metrics[n]]):
        known = {name for some in metrics.values() for name in some}
        raise InputError(f"{place}.metric: no metric '{metric}'. {suggest(metric, known)}")
    return chosen


def _match(
    place: str, expectation: Expectation, held: Sequence[PlannedExperiment], earlier: Earlier
) -> Baseline:
    """By name, unless there is just one experiment on each side."""
    scores, finished = {}, [name for name, runs in earlier.items() if runs]
    for experiment in held:
        name = next(iter(earlier)) if len(earlier) == len(held) == 1 else spaced(experiment.name)
        try:
            if not earlier.get(name):
                raise InputError(
                    f"it has no finished run of '{name}'. {suggest(name, finished[:100])} "
                    "Rename the experiment, or leave it out with `experiment`"
                )
            metric = expectation.metric or experiment.metrics[0].name
            scores[experiment.name] = scores_of(earlier[name], metric)
        except InputError as error:
            raise InputError(f"{place}.baseline: {expectation.baseline}: {error}") from None
    return Baseline(scores=scores)
