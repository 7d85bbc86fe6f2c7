"""What runs logged as they trained: the spread at each epoch, when they stopped, and whether
gradient norms or the sharpness of the minimum explain why scores differ between seeds.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seedsweep_analysis.formatting import label, shortened
from seedsweep_analysis.questions import MIN_CASES
from seedsweep_analysis.runs.experiments import Experiment, Metric, Run, Seed
from seedsweep_analysis.stats import LARGEST, Floats, is_constant
from seedsweep_analysis.stats.significance import spearman
from seedsweep_analysis.verdicts.ranking import Group

# These bound the size of the page. There are eight colours for methods.
_MOST_STEPS, _MOST_METHODS, _MOST_PANELS = 120, 8, 24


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


@dataclass(frozen=True)
class Curve:
    """The seeds of one experiment at common steps, over the runs with a finite value there."""

    runs: int
    """How many runs finished, whether or not they logged this series."""
    steps: Floats
    n: NDArray[np.intp]
    min: Floats
    lower_quartile: Floats
    median: Floats
    upper_quartile: Floats
    max: Floats
    std: Floats
    diverged: dict[Seed, tuple[float, float]]
    """The last finite step and value of each run that diverged."""


@dataclass(frozen=True)
class Line:
    experiment: Experiment
    name: str
    colour: int
    """A method has the same number in every panel, unless there are too many methods."""
    curve: Curve


@dataclass(frozen=True)
class Panel:
    """One series of the methods that are compared with each other on one task."""

    task: str
    series: str
    axis: str
    lines: list[Line]
    not_drawn: list[str]
    """Methods beyond the best few, or without this series."""


def series_names(experiment: Experiment) -> list[str]:
    """The metrics come first, and then the validation loss. Gradients have their own section."""
    logged = dict.fromkeys(name for run in experiment.runs for name in run.series)
    first = [*(metric.name for metric in experiment.metrics), "val_loss"]
    return [n for n in dict.fromkeys([*first, *logged]) if n in logged and n not in GRADIENT_SERIES]


def sign_of(series: str, experiment: Experiment) -> int:
    """As a metric's sign, or 0 if it is not known whether more is better."""
    signs = {"train_loss": 1, "val_loss": 1} | {m.name: m.sign for m in experiment.metrics}
    return signs.get(series, 0)


def values_of(run: Run, series: str) -> tuple[Floats, Floats]:
    """The steps and the values, with NaN for a value that is not finite."""
    values = np.array(run.series[series], dtype=float)
    values[np.abs(values) > LARGEST] = np.nan
    return run.steps.get(series, np.arange(1.0, len(values) + 1)), values


def curve_of(runs: Sequence[Run], series: str) -> Curve | None:
    """A run is interpolated between its own steps, and never continued beyond them."""
    finished = [run for run in runs if run.status in ("ok", "diverged")]
    logs = [(run, *values_of(run, series)) for run in finished if len(run.series.get(series, ()))]
    if not logs:
        return None
    steps = np.unique(np.concatenate([own for _, own, _ in logs]))
    steps = steps[np.linspace(0, len(steps) - 1, min(len(steps), _MOST_STEPS)).astype(int)]
    ordered = np.sort([np.interp(steps, x, y, np.nan, np.nan) for _, x, y in logs], axis=0)
    n = np.isfinite(ordered).sum(axis=0)
    if not n.any():
        return None
    steps, ordered, n = steps[n > 0], ordered[:, n > 0], n[n > 0]
    places = np.outer([0, 0.25, 0.5, 0.75, 1], n - 1)
    below, above = (
        np.take_along_axis(ordered, f(places).astype(int), 0) for f in (np.floor, np.ceil)
    )
    lowest, lower, median, upper, highest = below + (above - below) * (places % 1)
    # In units of the range, since the squares of a run that blows up would overflow.
    unit = np.where(highest > lowest, highest - lowest, 1)
    std = unit * np.nanstd((ordered - lowest) / unit, axis=0) * np.sqrt(n / (n - 1).clip(1))
    diverged = {
        run.seed: (float(own[finite[-1]]), float(values[finite[-1]]))
        for run, own, values in logs
        if run.status == "diverged" and len(finite := np.flatnonzero(np.isfinite(values)))
    }
    std[n < 2] = np.nan
    return Curve(len(finished), steps, n, lowest, lower, median, upper, highest, std, diverged)


def panels(groups: Sequence[Group]) -> tuple[list[Panel], int]:
    """The first series of every task comes before any second one. Also counts those left out."""
    wanted = []
    for group in groups:
        members: dict[tuple[str, str], list[Experiment]] = {}
        for each in group.experiments:
            for series in series_names(each):
                if run := next((r for r in each.runs if len(r.series.get(series, ())) > 1), None):
                    members.setdefault((series, run.axis), []).append(each)
        wanted += [(place, group, *each) for place, each in enumerate(members.items())]
    wanted.sort(key=lambda each: each[0])
    shown = wanted[:_MOST_PANELS]
    methods = sorted({g.methods[e] for _, g, _, some in shown for e in some[:_MOST_METHODS]})
    found = []
    for _, group, (series, axis), some in shown:
        lines, short = [], shortened(group.methods[each] for each in some[:_MOST_METHODS])
        for place, each in enumerate(some[:_MOST_METHODS]):
            if curve := curve_of(each.runs, series):
                name = group.methods[each]
                colour = methods.index(name) if len(methods) <= _MOST_METHODS else place
                lines.append(Line(each, short[place], colour, curve))
        drawn = {line.experiment for line in lines}
        others = [group.methods[each] for each in group.experiments if each not in drawn]
        task = group.name if some[0].source else label(group.within)
        if lines:
            found.append(Panel(task, series, axis, lines, others))
    return found, len(wanted) - len(shown)


def _bands(curve: Curve) -> list[Band]:
    parts = (curve.min, curve.lower_quartile, curve.median, curve.upper_quartile, curve.max)
    return [*map(Band, *(each.tolist() for each in (curve.steps.astype(int), curve.n, *parts)))]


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
        gradients = {n: _bands(c) for n in GRADIENT_SERIES if (c := curve_of(experiment.runs, n))}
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
