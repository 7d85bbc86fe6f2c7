"""Does longer training help? From experiments that differ in epochs alone, or from within runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from seedsweep_analysis.questions import MIN_CASES
from seedsweep_analysis.questions.shape import spearman
from seedsweep_analysis.runs.experiments import Experiment, Roles
from seedsweep_analysis.runs.factors import grouped, key_of
from seedsweep_analysis.stats import LARGEST, Floats, is_constant
from seedsweep_analysis.verdicts.ranking import Comparison, best_of

MOST_EPOCHS_DRAWN = 120


@dataclass(frozen=True)
class Band:
    """The finite values of all seeds at one epoch."""

    epoch: float
    n: int
    min: float
    lower_quartile: float
    median: float
    upper_quartile: float
    max: float

    @classmethod
    def of(cls, epoch: float, values: Floats) -> "Band":
        return cls(epoch, len(values), *np.quantile(values, [0, 0.25, 0.5, 0.75, 1]).tolist())


@dataclass(frozen=True)
class TrainingLength:
    """One configuration, trained for several numbers of epochs."""

    name: str
    epochs: dict[Experiment, float]
    """In rising order."""
    best: Experiment
    best_against_longest: Comparison | None
    within_runs: bool
    """Whether each seed was trained once, and tested along the way."""

    @classmethod
    def of(cls, name: str, epochs: dict[Experiment, float], within_runs: bool) -> "TrainingLength":
        best, longest = best_of([*epochs]), [*epochs][-1]
        versus = None if best is longest else Comparison(best, longest)
        return cls(name, epochs, best, versus, within_runs)

    @property
    def bands(self) -> list[Band]:
        return [Band.of(epoch, each.scores) for each, epoch in self.epochs.items() if each.scored]


@dataclass(frozen=True)
class Stopping:
    """The epoch that early stopping chose, against the score."""

    points: list[tuple[int, float]]
    spearman: float
    """Positive where runs that stop later score worse."""
    p: float


def training_lengths(experiments: Sequence[Experiment], roles: Roles) -> list[TrainingLength]:
    return [*filter(None, map(_within_runs, experiments)), *_across_runs(experiments, roles)]


def _within_runs(experiment: Experiment) -> TrainingLength | None:
    metric = experiment.metric

    def after(epoch: int) -> Experiment:
        name = f"{experiment.name} at epoch {epoch}"
        return experiment.rescored(
            name, metric, lambda run: run.epoch_scores.get(epoch, {}).get(metric.name)
        )

    tested = sorted({epoch for run in experiment.runs for epoch in run.epoch_scores})
    epochs: dict[Experiment, float] = {
        each: epoch for epoch in tested if (each := after(epoch)).losses
    }
    if len(epochs) < 2 or not any(each.scored for each in epochs):
        return None
    return TrainingLength.of(experiment.name, epochs, within_runs=True)


def _across_runs(experiments: Sequence[Experiment], roles: Roles) -> list[TrainingLength]:
    epochs = {
        each: epoch
        for each in experiments
        if (epoch := each.number(roles.epoch)) is not None and each.distribution.n
    }
    column = [roles.epoch or ""]

    def configuration(experiment: Experiment) -> tuple[object, ...]:
        """Two programs can have the same factors, and differ in their names alone."""
        others = [factor for factor in experiment.factors if factor not in column]
        name = experiment.name_without(column)
        return experiment.metric, name, *others, key_of(experiment.factors, others)

    alike = grouped(epochs, configuration)
    lengths = []
    for members in alike.values():
        members.sort(key=lambda each: epochs[each])
        if 1 < len(members) == len({epochs[each] for each in members}):
            name = members[0].name_without(column) or "the model"
            rising = {each: epochs[each] for each in members}
            lengths.append(TrainingLength.of(name, rising, within_runs=False))
    return lengths


def series_names(experiment: Experiment) -> list[str]:
    return list(dict.fromkeys(name for run in experiment.runs for name in run.series))


def series_bands(
    experiment: Experiment, names: Iterable[str], least: int = 2
) -> dict[str, list[Band]]:
    """For those with `least` epochs or more. Runs that stop early drop out of the later epochs."""
    bands = {}
    for name in names:
        series = [run.series[name] for run in experiment.runs if name in run.series]
        length = max(map(len, series), default=0)
        drawn = np.unique(np.linspace(0, length - 1, min(length, MOST_EPOCHS_DRAWN)).astype(int))
        found = []
        for index in drawn.tolist():
            values = np.array([each[index] for each in series if index < len(each)], dtype=float)
            if len(finite := values[np.abs(values) <= LARGEST]):
                found.append(Band.of(index + 1, finite))
        if len(found) >= least:
            bands[name] = found
    return bands


def stopping(experiment: Experiment) -> Stopping | None:
    name, sign = experiment.metric.name, experiment.metric.sign
    points = [(r.best_epoch, r.scores[name]) for r in experiment.scored if r.best_epoch is not None]
    if len(points) < MIN_CASES:
        return None
    epochs, scores = np.array(points, dtype=float).T
    if is_constant(epochs) or is_constant(scores):
        return None
    return Stopping(points, *spearman(epochs, sign * scores))
