"""An experiment's worst run beside its other seeds, and how often a seed fails to learn."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seedsweep_analysis.questions.curves import Curve, curve_of, series_names, sign_of, values_of
from seedsweep_analysis.runs.experiments import Experiment, Run
from seedsweep_analysis.stats.bad_seeds import rate_interval
from seedsweep_analysis.stats.intervals import Interval

# Seeds can differ clearly and yet little. A failure is worse than the others by this share too.
MATERIAL = 0.1


@dataclass(frozen=True)
class FailuresToLearn:
    """The runs that diverged, or whose scores are set apart from the others and far worse."""

    runs: int
    """All that have ended, with or without a score."""
    diverged: int
    far_worse: int
    least_bad: float | None
    """The best score among those that are far worse."""
    crashed: int

    @property
    def count(self) -> int:
        return self.diverged + self.far_worse

    @property
    def interval(self) -> Interval:
        return rate_interval(self.count, self.crashed, self.runs)


def failures_to_learn(experiment: Experiment) -> FailuresToLearn:
    sign, crashed = experiment.metric.sign, len(experiment.unscored["failed"])
    usual, far = experiment.set_apart
    if len(far):
        far = far[far - np.median(usual) >= MATERIAL * abs(np.median(usual))]
    return FailuresToLearn(
        runs=len(experiment.losses) + crashed,
        diverged=len(experiment.unscored["diverged"]),
        far_worse=len(far),
        least_bad=sign * float(far[0]) if len(far) else None,
        crashed=crashed,
    )


@dataclass
class WorstSeed:
    experiment: Experiment
    """Its seeds must not all tie."""

    @cached_property
    def run(self) -> Run:
        seed = max(self.experiment.losses, key=self.experiment.losses.__getitem__)
        return next(run for run in self.experiment.runs if run.seed == seed)

    @cached_property
    def others(self) -> list[Run]:
        return [run for run in self.experiment.runs if run is not self.run]

    @cached_property
    def failures(self) -> FailuresToLearn:
        return failures_to_learn(self.experiment)

    @property
    def score(self) -> float | None:
        return self.run.scores[self.experiment.metric.name] if self.run.status == "ok" else None

    @property
    def severity(self) -> tuple[float, float]:
        stats = self.experiment.distribution
        distance = abs((self.score or 0) - (stats.mean or 0)) / (stats.std or np.inf)
        return self.failures.count / self.failures.runs, distance

    @property
    def command(self) -> str | None:
        """The command that replays the run, or else shows its log."""
        start = self.experiment.command
        return shlex.join([*start, "--seed", str(self.run.seed)]) if start else None

    def kept(self, run: Run) -> float | None:
        """The epoch or step whose score counts, if that was chosen rather than the last."""
        metric = self.experiment.metric
        if run.status == "ok" and metric.take == "best" and metric.name in run.series:
            steps, values = values_of(run, metric.name)
            return float(steps[np.nan_to_num(metric.sign * values, nan=np.inf).argmin()])
        return run.best_epoch if run.status == "ok" else None

    @cached_property
    def bands(self) -> dict[str, Curve | None]:
        """The other seeds' curve, for the first series in which this run has a finite value."""
        names = [name for name in series_names(self.experiment) if name in self.run.series]
        finite = [name for name in names if np.isfinite(values_of(self.run, name)[1]).any()]
        return {name: curve_of(self.others, name) for name in finite[:2]}

    def fell_behind(self, name: str) -> float | None:
        """The step from which the run stayed worse than every other seed, if there is one."""
        sign, others = sign_of(name, self.experiment), self.bands[name]
        if not (sign and others):
            return None
        steps, values = values_of(self.run, name)
        shared = (steps[0] <= others.steps) & (others.steps <= steps[-1])
        own = np.interp(others.steps[shared], steps, values)
        limit = (others.max if sign > 0 else others.min)[shared]
        level = np.flatnonzero(~(sign * own > sign * limit))
        first = level[-1] + 1 if len(level) else 0
        return float(others.steps[shared][first]) if first < len(own) - 1 else None


def worst_seeds(experiments: Sequence[Experiment]) -> list[WorstSeed]:
    """The most severe first. An experiment whose seeds all tie has none."""
    varied = (e for e in experiments if e.distribution.std or e.unscored["diverged"])
    return sorted(map(WorstSeed, varied), key=lambda each: each.severity, reverse=True)
