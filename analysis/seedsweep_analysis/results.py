"""Everything that is computed about a set of experiments. Each part is computed when first used."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from seedsweep_analysis.predictions import KeptPredictions
from seedsweep_analysis.questions import curves, length, shape
from seedsweep_analysis.questions.variance import VarianceSources, variance_sources
from seedsweep_analysis.questions.worst_seed import WorstSeed, worst_seeds
from seedsweep_analysis.runs.experiments import Experiment, Roles
from seedsweep_analysis.runs.reference import ReferenceScores
from seedsweep_analysis.verdicts.diagnoses import FailureGroup, group_failures
from seedsweep_analysis.verdicts.expectations import ExpectationResult
from seedsweep_analysis.verdicts.overall import Overall, compare_across_tasks
from seedsweep_analysis.verdicts.ranking import Group, rank
from seedsweep_analysis.verdicts.until import Rounds
from seedsweep_analysis.weights import KeptWeights


@dataclass(eq=False)
class Results:
    name: str
    experiments: list[Experiment]
    roles: Roles
    notes: Sequence[str] = ()
    """Sentences on how the input was read."""
    precision: float | None = None
    """The report says how many seeds it takes to know each mean to within this margin."""
    input_files: Sequence[Path] = ()
    """The input files, which no output may replace."""
    interim: bool = False
    """Whether the sweep is still running, so that its missing runs are still to come."""
    rounds: Rounds | None = None
    expectations: Sequence[ExpectationResult] = ()
    weights: Sequence[KeptWeights] = ()
    predictions: Sequence[KeptPredictions] = ()
    baseline: str | None = None
    """The experiment that all others are compared with: its name, or some words of it."""
    reference: ReferenceScores | None = None
    """The scale for comparing across tasks. Without it, the runs at hand give the scale."""

    def __post_init__(self) -> None:
        if self.baseline is not None:
            _ = self.groups  # A wrong name is reported now, and not when a result is first read.

    @cached_property
    def fully_seeded(self) -> list[Experiment]:
        """The experiments in which the seed drives all randomness. Only these are ranked."""
        return [each for each in self.experiments if not each.source]

    @cached_property
    def groups(self) -> list[Group]:
        apart = [
            Group(
                f"{e.name}, by source", {}, next(iter(e.parts)).metric, [*e.parts], e.parts, False
            )
            for e in self.variance_sources
        ]
        tested = self.rounds.pairs if self.rounds else ()
        return rank(self.fully_seeded, self.roles.within, tested, self.baseline) + apart

    @cached_property
    def overall(self) -> list[Overall]:
        return compare_across_tasks(self.groups, self.reference)

    @cached_property
    def variance_sources(self) -> list[VarianceSources]:
        return variance_sources(self.experiments)

    @cached_property
    def failures(self) -> list[FailureGroup]:
        return group_failures(self.experiments)

    @cached_property
    def kinds(self) -> dict[str, list[Experiment]]:
        return shape.kinds(self.fully_seeded, self.roles)

    @cached_property
    def normality(self) -> list[shape.Normality]:
        return shape.normality(self.kinds)

    @cached_property
    def size_effects(self) -> list[shape.SizeEffect]:
        return shape.size_effects(self.kinds, self.roles)

    @cached_property
    def training_lengths(self) -> list[length.TrainingLength]:
        return length.training_lengths(self.fully_seeded, self.roles)

    @cached_property
    def curve_panels(self) -> tuple[list[curves.Panel], int]:
        """The panels of learning curves, and how many more are left out."""
        return curves.panels(self.groups)

    @cached_property
    def worst_seeds(self) -> list[WorstSeed]:
        return worst_seeds(self.fully_seeded)

    @cached_property
    def landscapes(self) -> list[curves.Landscape]:
        return curves.landscapes(self.experiments)

    @cached_property
    def mean_against_spread(self) -> list[shape.MeanAgainstSpread]:
        return shape.mean_against_spread(self.kinds)

    @cached_property
    def outliers_between(self) -> list[shape.OutlierContrast]:
        return shape.outliers_between(self.kinds, self.roles)
