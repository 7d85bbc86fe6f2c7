"""Checks that a sweep's experiments can answer what it asks: `until`, `expect`, `keepWeights`."""

import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from seedsweep_core import layout
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.plan import Baseline, EngineTask, Gate, Plan, PlannedExperiment
from seedsweep_core.spec import Expectation, SweepSpec
from seedsweep_core.store import Store
from seedsweep_core.values import digest
from seedsweep_jobs.prepare.baselines import Earlier, scores_of, spaced

MAX_PAIRS = 10_000


def check_questions(plan: Plan) -> None:
    if plan.keep_weights and not any(isinstance(e.task, EngineTask) for e in plan.experiments):
        raise InputError(
            "spec.keepWeights: this is for models; a command saves its own in $(run_dir)"
        )
    if plan.until != "ranked":
        return
    place = "spec.seeds.until"
    if any(each.varies_one_source for each in plan.experiments):
        raise InputError(f"{place}: runs with `seed_varies` are not ranked; use a fixed count")
    pairs = sum(math.comb(len(group), 2) for group in plan.rivals())
    if not pairs:
        raise InputError(
            f"{place}: a ranking needs two experiments with the same metric, data set and "
            "horizon; add one, or use `until: precise` with a `precision`"
        )
    if pairs > MAX_PAIRS:
        raise InputError(
            f"{place}: there are {pairs:,} pairs to rank, and the limit is {MAX_PAIRS:,}; "
            "split the sweep, or narrow it with compareWithin"
        )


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
            key = layout.baseline_key(digest(baseline.scores))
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
