"""Reference scores: for each task, the scores that count as 0 and as 1 once normalised."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from seedsweep_analysis.formatting import listed, text_of
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_core.errors import InputError


@dataclass(frozen=True)
class ReferenceScores:
    columns: Sequence[str]
    """The settings that name a task."""
    rows: Mapping[tuple[str, ...], tuple[float, float]]
    """By the values of those settings, the worst and the best score."""

    def of(self, experiment: Experiment, task: str) -> tuple[float, float]:
        if unknown := [name for name in self.columns if name not in experiment.settings]:
            raise InputError(
                f"--reference: the column '{unknown[0]}' is not a setting of the experiments. "
                f"Besides worst and best, use only {listed(experiment.settings, 12)}."
            )
        values = tuple(text_of(experiment.value(name)) for name in self.columns)
        # A sweep's report names a data file by the last part of its path.
        found = self.rows.get(values) or self.rows.get(tuple(PurePosixPath(v).name for v in values))
        if not found:
            raise InputError(f"--reference has no row for the task {task}. Add one for every task.")
        if experiment.metric.sign * found[0] <= experiment.metric.sign * found[1]:
            raise InputError(
                f"--reference: for {task}, the best score ({found[1]:g}) is no better than the "
                f"worst ({found[0]:g}), since {experiment.metric.direction}. Swap them."
            )
        return found
