"""What runs logged as they trained: the spread at each epoch, when they stopped, and whether
gradient norms or the sharpness of the minimum explain why scores differ between seeds.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from seedsweep_analysis.questions import MIN_CASES
from seedsweep_analysis.runs.experiments import Experiment, Metric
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


GRADIENT_SERIES = {
    "gradient_norm_mean": "mean of the gradient's norm",
    "gradient_norm_variance": "variance of the gradient's norm",
}
SHARPNESS = Metric("sharpness", "min")


@dataclass(frozen=True)
class Landscape:
    experiment: Experiment
    gradients: dict[str, list[Band]]
    """The bands of each gradient series, by the name of the series."""
    sharpness: Experiment | None
    """The same runs, with their sharpness for a score."""
    against_loss: tuple[float, float] | None
    """Spearman's correlation and its p-value. It is positive if sharper runs score worse."""


def landscapes(experiments: Sequence[Experiment]) -> list[Landscape]:
    found = []
    for experiment in experiments:
        gradients = series_bands(experiment, GRADIENT_SERIES, least=1)
        sharpness = None
        if any(run.sharpness is not None for run in experiment.runs):
            rescored = experiment.rescored(experiment.name, SHARPNESS, lambda run: run.sharpness)
            sharpness = rescored if rescored.scored else None
        if gradients or sharpness:
            link = _against_loss(sharpness, experiment) if sharpness else None
            found.append(Landscape(experiment, gradients, sharpness, link))
    return found


def _against_loss(sharpness: Experiment, experiment: Experiment) -> tuple[float, float] | None:
    if len(sharpness.scored) < MIN_CASES:
        return None
    losses = np.array([experiment.losses[run.seed] for run in sharpness.scored])
    if not np.isfinite(losses).all() or is_constant(losses) or sharpness.distribution.constant:
        return None
    return spearman(sharpness.scores, losses)
