"""Do gradient norms or the sharpness of the minimum explain why scores differ between seeds?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seedsweep_analysis.questions import MIN_CASES
from seedsweep_analysis.questions.curves import Band, series_bands
from seedsweep_analysis.runs.experiments import Experiment, Metric
from seedsweep_analysis.stats import is_constant
from seedsweep_analysis.stats.significance import spearman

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
        sharpness = _sharpness(experiment)
        if gradients or sharpness:
            link = _against_loss(sharpness, experiment) if sharpness else None
            found.append(Landscape(experiment, gradients, sharpness, link))
    return found


def _sharpness(experiment: Experiment) -> Experiment | None:
    if all(run.sharpness is None for run in experiment.runs):
        return None
    sharpness = experiment.rescored(experiment.name, SHARPNESS, lambda run: run.sharpness)
    return sharpness if sharpness.scored else None


def _against_loss(sharpness: Experiment, experiment: Experiment) -> tuple[float, float] | None:
    if len(sharpness.scored) < MIN_CASES:
        return None
    losses = np.array([experiment.losses[run.seed] for run in sharpness.scored])
    if not np.isfinite(losses).all() or is_constant(losses) or sharpness.distribution.constant:
        return None
    return spearman(sharpness.scores, losses)
