"""Compares methods across the tasks that they share. A task is a group of experiments.

Raw scores of different tasks are never averaged: they are ranked or normalised within each task
first. A run that diverged or failed counts as worse than every run that has a score.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.runs.reference import ReferenceScores
from seedsweep_analysis.stats import Floats, aggregates
from seedsweep_analysis.stats.intervals import ERROR, Interval
from seedsweep_analysis.stats.significance import mid_ranks
from seedsweep_analysis.verdicts.ranking import ALL_PAIRS_UP_TO, Group

_MAX_SETS_INTERSECTED = 40
_THRESHOLDS = 101
_LARGEST_NORMALISED = 1e50


@dataclass(eq=False)
class Method:
    name: str
    mean_rank: float
    first_places: int
    """The number of tasks on which it alone ranks first."""
    iqm: float
    iqm_interval: Interval | None
    runs_without_score: int
    scores: Sequence[Floats]
    """The normalised scores on each task, with minus infinity for a run that has none."""


@dataclass(frozen=True)
class Improvement:
    a: str
    b: str
    probability: float
    interval: Interval
    significant: bool
    """Whether `a` wins more often than `b`, allowing for all the pairs that could be compared."""


@dataclass(eq=False)
class Overall:
    methods: Sequence[Method]
    """The best mean rank first."""
    tasks: Sequence[Group]
    left_out: Mapping[str, Sequence[str]]
    """Each further task that some of these methods have, with the methods that lack it."""
    other_methods: Sequence[str]
    """Those that have runs on too few of these tasks to be compared here."""
    by_reference: bool
    friedman_p: float | None

    @property
    def leader(self) -> Method:
        return self.methods[0]

    @property
    def critical_difference(self) -> float:
        return aggregates.critical_difference(len(self.methods), len(self.tasks))

    @cached_property
    def improvements(self) -> list[Improvement]:
        count, found = len(self.methods), []
        pairs = [*combinations(self.methods[:ALL_PAIRS_UP_TO], 2)]
        for a, b in [*pairs, *((self.leader, each) for each in self.methods[ALL_PAIRS_UP_TO:])]:
            strict = aggregates.improvement(a.scores, b.scores, ERROR / (count * (count - 1) / 2))
            estimate = aggregates.improvement(a.scores, b.scores)
            found.append(Improvement(a.name, b.name, *estimate, strict[1].low > 0.5))
        return found

    @cached_property
    def leads(self) -> list[Improvement]:
        """The leader against each other method, the closest first."""
        leads = (each for each in self.improvements if each.a == self.leader.name)
        return sorted(leads, key=lambda each: (each.significant, each.probability))

    @property
    def tied_by_seeds(self) -> list[str]:
        """The methods that the leader is not shown to beat, given the spread over seeds."""
        return [each.b for each in self.leads if not each.significant]

    @property
    def contenders(self) -> list[str]:
        """The leader, and those that tie with it and that no other method is shown to beat."""
        beaten = {each.b for each in self.improvements if each.significant}
        return [self.leader.name, *(name for name in self.tied_by_seeds if name not in beaten)]

    @property
    def wins_every_task(self) -> bool:
        """Whether the leader is first on all tasks, and so many that chance cannot explain it."""
        chance = len(self.methods) * (len(self.methods) - 1) / 2 ** min(len(self.tasks), 100)
        return self.leader.first_places == len(self.tasks) and chance < ERROR

    @property
    def tied_by_tasks(self) -> list[str]:
        """The methods that the leader is not shown to beat, given how much the tasks disagree."""
        limit = self.leader.mean_rank + self.critical_difference
        return [each.name for each in self.methods[1:] if each.mean_rank <= limit]

    @property
    def baseline(self) -> Method | None:
        """The method that `--baseline` names, if it is one of these."""
        names = {group.methods[group.baseline] for group in self.tasks if group.baseline}
        return next((each for each in self.methods if each.name in names), None)

    @property
    def better_than_baseline(self) -> list[str]:
        assert self.baseline
        base, error = self.baseline.scores, ERROR / (len(self.methods) - 1)
        wins = {
            each.name: aggregates.improvement(each.scores, base, error) for each in self.methods
        }
        return [name for name, (_, interval) in wins.items() if interval.low > 0.5]

    @property
    def best_iqm(self) -> Method:
        return max(self.methods, key=lambda each: each.iqm)

    @cached_property
    def thresholds(self) -> Floats:
        """For the performance profiles."""
        scores = np.concatenate([task for each in self.methods for task in each.scores])
        low, high = np.quantile(scores[np.isfinite(scores)], [0.01, 0.99])
        return np.linspace(min(low, 0), max(high, 1), _THRESHOLDS)

    def profile(self, method: Method) -> Floats:
        return aggregates.profile(method.scores, self.thresholds)


def compare_across_tasks(
    groups: Sequence[Group], reference: ReferenceScores | None = None
) -> list[Overall]:
    """The largest complete table of methods by tasks, then those that add a method to it.

    A table gives up as many as half of its tasks in order to include more methods.
    """
    tasks = [
        (group, {name: each for each, name in group.methods.items() if len(_scores(each))})
        for group in groups
        if not group.experiments[0].source and any(each.scored for each in group.experiments)
    ]
    times = Counter(name for _, methods in tasks for name in methods)
    sets = Counter(frozenset(n for n in methods if times[n] > 1) for _, methods in tasks)
    common = [names for names, _ in sets.most_common(_MAX_SETS_INTERSECTED)]
    candidates = {*sets, *(a & b for a, b in combinations(common, 2))}
    shared = {
        names: sum(count for others, count in sets.items() if names <= others)
        for names in candidates
        if len(names) > 1
    }
    found, covered = [], set[str]()
    for names in sorted(shared, key=lambda s: (-len(s) * shared[s], -len(s), sorted(s))):
        enough = max(shared[names] / 2, 2)
        has_wider = any(names < others and count >= enough for others, count in shared.items())
        if shared[names] > 1 and not has_wider and not names <= covered:
            covered |= names
            found.append(_overall(sorted(names), tasks, reference))
    return found


def _overall(
    names: list[str],
    tasks: Sequence[tuple[Group, dict[str, Experiment]]],
    reference: ReferenceScores | None,
) -> Overall:
    lacking = [[name for name in names if name not in methods] for _, methods in tasks]
    table = [
        (group, [methods[name] for name in names])
        for (group, methods), absent in zip(tasks, lacking, strict=True)
        if not absent
    ]
    ranks = np.array([_ranks(row) for _, row in table])
    by_task = [_normalised(group, row, reference) for group, row in table]
    worst = min(each[np.isfinite(each)].min(initial=0) for row in by_task for each in row)
    methods = []
    for name, own_ranks, scores in zip(names, ranks.T, zip(*by_task, strict=True), strict=True):
        finite = [np.sort(each).clip(min=worst) for each in scores]
        methods.append(
            Method(
                name=name,
                mean_rank=float(own_ranks.mean()),
                first_places=int((own_ranks == 1).sum()),
                iqm=aggregates.iqm(finite),
                iqm_interval=aggregates.iqm_interval(finite, np.random.default_rng(0)),
                runs_without_score=sum(int(np.isinf(each).sum()) for each in scores),
                scores=scores,
            )
        )
    return Overall(
        methods=sorted(methods, key=lambda each: (each.mean_rank, -each.iqm)),
        tasks=[group for group, _ in table],
        left_out={
            group.name: absent
            for (group, _), absent in zip(tasks, lacking, strict=True)
            if 0 < len(absent) < len(names)
        },
        other_methods=sorted(
            {
                name
                for (_, present), absent in zip(tasks, lacking, strict=True)
                for name in present.keys() - set(names)
                if not absent
            }
        ),
        by_reference=reference is not None,
        friedman_p=aggregates.friedman_p(ranks),
    )


def _scores(experiment: Experiment) -> Floats:
    """With higher as better, and minus infinity for each run that diverged or failed."""
    lost = len(experiment.unscored["diverged"]) + len(experiment.unscored["failed"])
    return np.concatenate([-experiment.metric.sign * experiment.scores, np.full(lost, -np.inf)])


def _ranks(row: Sequence[Experiment]) -> Floats:
    """By mean score, from 1, with the task's worst score for each run that has none.

    As in a task's own ranking, a method is last if half of its runs have no score.
    """
    scores = [_scores(each) for each in row]
    worst = min(each[np.isfinite(each)].min(initial=np.inf) for each in scores)
    means = np.array([(np.sort(each).clip(min=worst) / len(each)).sum() for each in scores])
    means[[np.isinf(each).mean() >= 0.5 for each in scores]] = -np.inf
    return mid_ranks(-means, -means) + 0.5


def _normalised(
    group: Group, row: Sequence[Experiment], reference: ReferenceScores | None
) -> list[Floats]:
    """0 and 1 are the reference's scores, or else those of the task's worst and best run."""
    scores = [_scores(each) for each in row]
    if reference:
        low, high = (-group.metric.sign * x for x in reference.of(row[0], group.name))
    else:
        pooled = np.concatenate(scores)
        finite = pooled[np.isfinite(pooled)] if any(each.scored for each in row) else np.zeros(1)
        low, high = finite.min(), finite.max()
    if low == high:
        return [np.where(np.isinf(each), each, 0.5) for each in scores]
    with np.errstate(over="ignore"):
        scaled = [(each - low) / (high - low) for each in scores]
    limit = _LARGEST_NORMALISED
    return [
        np.where(np.isinf(a), a, b.clip(-limit, limit)) for a, b in zip(scores, scaled, strict=True)
    ]
