"""The report's plots. Each takes numbers that are already computed, and returns an SVG element."""

from collections.abc import Mapping, Sequence

import numpy as np
from markupsafe import Markup

from seedsweep_analysis.formatting import counted, number, shortened
from seedsweep_analysis.questions.curves import Band, Stopping
from seedsweep_analysis.report.svg import (
    BAD,
    BLUE,
    GOOD,
    GRID,
    INK,
    LINE,
    MUTED,
    WIDTH,
    Canvas,
    Scale,
    frame,
    wrapped,
)
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.stats import Floats
from seedsweep_analysis.stats.distribution import outlier_sides
from seedsweep_analysis.stats.significance import normal_scores

_MOST_NAMED_OUTLIERS, _MOST_NAMED_EXPERIMENTS = 20, 200
# In spans of the fences.
_FARTHEST = 20


def density(experiment: Experiment) -> Markup:
    """Every seed under a kernel density, with the median and the fences. Needs a finite score."""
    stats, metric = experiment.distribution, experiment.metric
    assert stats.fences is not None
    canvas = Canvas(f"Distribution of {metric.name} for {experiment.name}", 240)
    x = _score_axis(canvas, [experiment], stats.fences)
    _curve(canvas, experiment, x, baseline=155, height=145)
    _seeds(canvas, experiment, x(experiment.scores), 163 + 32 * _jitter(stats.n))
    if stats.median is not None:
        canvas.line(x(stats.median), [2, 200], INK)
        canvas.key("median", INK)
    if stats.std:
        for fence in x(stats.fences):
            canvas.line(fence, [2, 200], MUTED, dashed=True)
        canvas.key("limits for outliers", MUTED, "dashed")
    return canvas.svg()


def side_by_side(
    experiments: Sequence[Experiment], title: str, names: Mapping[Experiment, str] | None = None
) -> Markup:
    """Experiments on one axis, a row each, with the mean and its interval. One needs a score."""
    short = shortened(names[each] if names else each.name for each in experiments)
    labels = []
    for experiment, name in zip(experiments, short, strict=True):
        lost = [f"{len(seeds):,} {why}" for why, seeds in experiment.unscored.items() if seeds]
        labels.append(wrapped(name + f" ({', '.join(lost)})" * bool(lost)))
    rise = 24 if len(experiments) <= 8 else 14
    canvas = Canvas(title, sum(LINE * len(lines) + rise + 20 for lines in labels) + 44)
    x, y = _score_axis(canvas, experiments, ()), 0
    for experiment, lines in zip(experiments, labels, strict=True):
        canvas.line([0, WIDTH], y + 2, GRID)
        for line in lines:
            y += LINE
            canvas.text(2, y, line, "start", INK)
        y += rise + 20
        stats, baseline = experiment.distribution, y - 16
        if stats.mean is None:
            continue
        _curve(canvas, experiment, x, baseline, rise)
        _seeds(canvas, experiment, x(experiment.scores), y - 12 + 9 * _jitter(stats.n), 4)
        canvas.line(x(stats.mean), [baseline - 14, baseline], INK, 2)
        if stats.mean_interval:
            canvas.line(x([*stats.mean_interval]), baseline - 7, INK, 2)
    with_interval = any(each.distribution.mean_interval for each in experiments)
    canvas.key("mean" + " and its 95% interval" * with_interval, INK)
    return canvas.svg()


def quantiles(experiment: Experiment) -> Markup:
    """A Q-Q plot. The line is the Gaussian with the same mean and standard deviation."""
    stats, scores, metric = experiment.distribution, experiment.scores, experiment.metric.name
    expected = normal_scores(stats.n)
    line = (stats.mean or 0) + (stats.std or 0) * expected[[0, -1]]
    title = f"Q-Q plot for {experiment.name}"
    canvas, x, y = frame(
        title, expected, [*scores, *line], "quantile of a standard Gaussian", metric
    )
    canvas.line(x(expected[[0, -1]]), y(line), MUTED, dashed=True)
    _seeds(canvas, experiment, x(expected[scores.argsort(kind="stable").argsort()]), y(scores), 4)
    canvas.key("where Gaussian scores would lie", MUTED, "dashed")
    return canvas.svg()


def epoch_bands(bands: Sequence[Band], name: str, series: str, logarithmic: bool = False) -> Markup:
    """The median, the middle half and the full range of the seeds at each epoch.

    With `logarithmic`, values that span orders of magnitude are drawn so.
    """
    epochs = [band.epoch for band in bands]
    values, up = _quantiles(bands), series
    if logarithmic and 0 < 100 * values.min() < values.max():
        values, up = np.log10(values), f"{series}, log₁₀"
    canvas, x, y = frame(f"{series} by epoch for {name}", epochs, values, "epoch", up, True)
    _bands(canvas, x(epochs), y(values))
    return canvas.svg()


def stopping_epochs(stopping: Stopping, experiment: Experiment) -> Markup:
    epochs, scores = np.array(stopping.points).T
    metric = experiment.metric.name
    title = f"{metric} against the best epoch for {experiment.name}"
    canvas, x, y = frame(title, epochs, scores, "epoch that early stopping chose", metric, True)
    canvas.dots(x(epochs) + 8 * _jitter(len(epochs)) - 4, y(scores), BLUE)
    canvas.key("one seed", BLUE, "dot")
    return canvas.svg()


def mean_against_range(experiments: Sequence[Experiment], kind: str) -> Markup:
    means = np.array([each.distribution.mean for each in experiments])
    ranges = np.array([each.distribution.range for each in experiments])
    metric, title = experiments[0].metric.name, f"Mean against range for {kind}"
    canvas, x, y = frame(title, means, ranges, f"mean {metric}", f"range of {metric} over seeds")
    if len(experiments) > _MOST_NAMED_EXPERIMENTS:
        canvas.dots(x(means), y(ranges), BLUE)
    else:
        for experiment, across, up in zip(experiments, x(means), y(ranges), strict=True):
            canvas.named_dot(across, up, BLUE, experiment.name, 6)
    canvas.key("one experiment", BLUE, "dot")
    return canvas.svg()


def _quantiles(bands: Sequence[Band]) -> Floats:
    return np.array([[b.min, b.lower_quartile, b.median, b.upper_quartile, b.max] for b in bands])


def _bands(canvas: Canvas, xs: Floats, quantiles: Floats) -> None:
    lowest, lower, median, upper, highest = quantiles.T
    canvas.area(xs, lowest, highest, 0.14)
    canvas.area(xs, lower, upper, 0.3)
    canvas.line(xs, median, BLUE, 2)
    canvas.key("median", BLUE)
    canvas.key("middle half", BLUE, "area")
    canvas.key("all seeds", BLUE, "pale area")
    if len(xs) == 1:
        canvas.dots(xs, quantiles[0], BLUE)


def _score_axis(canvas: Canvas, experiments: Sequence[Experiment], marks: Sequence[float]) -> Scale:
    """One run that blew up would squeeze all others into a pixel, so it is drawn at the edge."""
    scores = np.concatenate([each.scores for each in experiments])
    fences = np.array([each.distribution.fences for each in experiments if each.scored])
    reach = _FARTHEST * np.ptp(fences) or np.inf
    near = scores[(fences.min() - reach <= scores) & (scores <= fences.max() + reach)]
    x = Scale.around([*near, *marks], 4, WIDTH - 4)
    title = f"{experiments[0].metric.name} ({experiments[0].metric.direction})"
    if far := len(scores) - len(near):
        title += f"; at the edge: {counted(far, 'seed')} far off the scale"
    canvas.x_axis(x, 2, canvas.height - 40, title)
    return x


def _curve(
    canvas: Canvas, experiment: Experiment, x: Scale, baseline: float, height: float
) -> None:
    """A Gaussian kernel with Silverman's width. Fewer than five scores have no shape to draw."""
    if experiment.distribution.n < 5 or experiment.distribution.constant:
        return
    pixels = x(experiment.scores)
    lower, upper = np.quantile(pixels, [0.25, 0.75])
    spread = min(pixels.std(), (upper - lower) / 1.34 or np.inf)
    width = max(0.9 * spread * len(pixels) ** -0.2, 1.5)
    start, end = max(x.start, pixels.min() - 3 * width), min(x.end, pixels.max() + 3 * width)
    grid = np.linspace(start, end, int(2 * (end - start) / width) + 24)
    centres, counts = np.unique(pixels.round(1), return_counts=True)
    heights = np.exp(-0.5 * ((grid[:, None] - centres) / width) ** 2) @ counts
    outline = baseline - height * heights / heights.max()
    canvas.area(grid, baseline, outline, 0.2)
    canvas.line(grid, outline, BLUE, 1.2)
    canvas.key("density", BLUE, "pale area")


def _seeds(canvas: Canvas, experiment: Experiment, xs: Floats, ys: Floats, size: float = 5) -> None:
    stats, scores = experiment.distribution, experiment.scores
    assert stats.fences is not None
    sides = outlier_sides(scores, stats.fences) * experiment.metric.sign
    canvas.dots(xs[sides == 0], ys[sides == 0], BLUE, size)
    canvas.key("one seed", BLUE, "dot")
    for side, colour, kind in ((1, BAD, "bad"), (-1, GOOD, "good")):
        places = np.flatnonzero(sides == side)
        if len(places):
            canvas.key(f"unusually {kind} seed", colour, "dot")
        if len(places) > _MOST_NAMED_OUTLIERS:
            canvas.dots(xs[places], ys[places], colour, size)
            continue
        for place in places:
            name = f"seed {experiment.scored[place].seed}: {number(scores[place], stats.std)}"
            canvas.named_dot(xs[place], ys[place], colour, name, size + 2)


def _jitter(n: int) -> Floats:
    """Evenly scattered offsets from 0 to 1, by the golden ratio, so that tied seeds stay apart."""
    return (0.5 + np.arange(n, dtype=float) * 0.618034) % 1
