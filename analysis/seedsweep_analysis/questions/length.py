"""Does longer training help? Compares numbers of epochs, across experiments or within runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from seedsweep_analysis.questions.curves import Band
from seedsweep_analysis.runs.experiments import Experiment, Roles
from seedsweep_analysis.runs.factors import grouped, key_of
from seedsweep_analysis.verdicts.comparisons import Comparison, rank_key


@dataclass(frozen=True)
class TrainingLength:
    """One configuration, trained for several numbers of epochs."""

    name: str
    epochs: dict[Experiment, float]
    """The number of epochs of each experiment, in rising order."""
    within_runs: bool
    """Whether each seed was trained once, and tested along the way."""

    @cached_property
    def best(self) -> Experiment:
        return min(self.epochs, key=rank_key)

    @cached_property
    def best_against_longest(self) -> Comparison | None:
        longest = [*self.epochs][-1]
        return None if self.best is longest else Comparison(self.best, longest)

    @property
    def bands(self) -> list[Band]:
        return [Band.of(epoch, each.scores) for each, epoch in self.epochs.items() if each.scored]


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
    epochs: dict[Experiment, float] = {e: epoch for epoch in tested if (e := after(epoch)).losses}
    if len(epochs) < 2 or not any(each.scored for each in epochs):
        return None
    return TrainingLength(experiment.name, epochs, within_runs=True)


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

    lengths = []
    for members in grouped(epochs, configuration).values():
        members.sort(key=lambda each: epochs[each])
        if 1 < len(members) == len({epochs[each] for each in members}):
            name = members[0].name_without(column) or "the model"
            rising = {each: epochs[each] for each in members}
            lengths.append(TrainingLength(name, rising, within_runs=False))
    return lengths
