"""Learning curves: how the values that runs logged spread at each epoch, and when runs stopped."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from seedsweep_analysis.questions import MIN_CASES
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.stats import LARGEST, Floats, is_constant
from seedsweep_analysis.stats.significance import spearman

MOST_EPOCHS_DRAWN = 120


@dataclass(frozen=True)
class Band:
    """The quartiles and extremes of all seeds' finite values at one epoch."""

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
class Stopping:
    """Each run's best epoch and score, and the rank correlation between the two."""

    points: list[tuple[int, float]]
    spearman: float
    """Positive where runs that stop later score worse."""
    p: float


def series_names(experiment: Experiment) -> list[str]:
    return list(dict.fromkeys(name for run in experiment.runs for name in run.series))


def series_bands(
    experiment: Experiment, names: Iterable[str], least: int = 2
) -> dict[str, list[Band]]:
    """Bands for each series with at least `least` epochs. A run drops out once it has stopped."""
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
