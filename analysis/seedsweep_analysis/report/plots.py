"""The report's plots. Each takes numbers that are already computed, and returns an SVG element."""

from collections.abc import Mapping, Sequence

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from seedsweep_analysis.formatting import counted, number
from seedsweep_analysis.questions.curves import Band, Stopping
from seedsweep_analysis.report.svg import BAD, BLUE, GOOD, INK, MUTED, Canvas, Scale
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.stats import Floats
from seedsweep_analysis.stats.distribution import outlier_sides
from seedsweep_analysis.stats.significance import normal_scores

_HEIGHT, _TOP, _BOTTOM = 250, 24, 210
_MOST_NAMED_OUTLIERS = 50
# In spans of the fences.
_FARTHEST = 20


def density(experiment: Experiment) -> Markup:
    """Every seed under a kernel density, with the median and the fences. Needs a finite score."""
    stats, metric = experiment.distribution, experiment.metric
    assert stats.fences is not None
    canvas = Canvas(f"Distribution of {metric.name} for {experiment.name}", 640, _HEIGHT)
    x = _score_axis(canvas, [experiment], stats.fences, 24)
    _curve(canvas, experiment, x, baseline=160, height=126)
    if stats.std:
        for fence, anchor in zip(x(stats.fences).tolist(), ("end", "start"), strict=True):
            canvas.line(fence, [_TOP, _BOTTOM], MUTED, dashed=True)
            canvas.text(fence + (-3 if anchor == "end" else 3), _TOP + 10, "fence", anchor)
    if stats.median is not None:
        canvas.line(x(stats.median), [_TOP - 4, _BOTTOM], INK)
        canvas.text(float(x(stats.median)), _TOP - 9, "median")
    _seeds(canvas, experiment, x(experiment.scores), 170 + 32 * _jitter(stats.n))
    return canvas.svg()


def side_by_side(
    experiments: Sequence[Experiment], title: str, names: Mapping[Experiment, str] | None = None
) -> Markup:
    """Experiments on one axis, a row each, with a tick at the mean. One needs a finite score."""
    names = {each: names[each] if names else each.name for each in experiments}
    row = 58 if len(names) <= 8 else 44
    for each in names:
        if diverged := each.unscored["diverged"]:
            names[each] += f" ({len(diverged)} diverged)"
    left = 20 + 6.6 * min(46, max(map(len, names.values())))
    canvas = Canvas(title, 1000, 48 + row * len(names))
    x = _score_axis(canvas, experiments, (), left)
    for place, (experiment, name) in enumerate(names.items()):
        baseline = 8 + row * (place + 0.62)
        canvas.text(left - 10, baseline + 2, name, "end", most=46)
        if experiment.distribution.mean is not None:
            _curve(canvas, experiment, x, baseline, height=0.56 * row)
            ys = baseline + row * (0.08 + 0.2 * _jitter(len(experiment.scores)))
            _seeds(canvas, experiment, x(experiment.scores), ys, size=3.5)
            mean = x(experiment.distribution.mean)
            canvas.line(mean, [baseline - 0.3 * row, baseline], INK, 2)
    return canvas.svg()


def quantiles(experiment: Experiment) -> Markup:
    """A Q-Q plot. The line is the Gaussian with the same mean and standard deviation."""
    stats, scores, metric = experiment.distribution, experiment.scores, experiment.metric.name
    expected = normal_scores(stats.n)
    line = (stats.mean or 0) + (stats.std or 0) * expected[[0, -1]]
    title = f"Q-Q plot for {experiment.name}"
    canvas, x, y = _frame(title, expected, [*scores, *line], "Gaussian quantile", metric)
    canvas.line(x(expected[[0, -1]]), y(line), MUTED, dashed=True)
    _seeds(canvas, experiment, x(expected[scores.argsort(kind="stable").argsort()]), y(scores), 4)
    return canvas.svg()


def epoch_bands(bands: Sequence[Band], name: str, series: str, logarithmic: bool = False) -> Markup:
    """The median, the middle half and the full range of the seeds at each epoch.

    With `logarithmic`, values that span orders of magnitude are drawn so.
    """
    epochs = [band.epoch for band in bands]
    values, up = _quantiles(bands), series
    if logarithmic and 0 < 100 * values.min() < values.max():
        values, up = np.log10(values), f"{series}, log₁₀"
    canvas, x, y = _frame(f"{series} by epoch for {name}", epochs, values, "epoch", up, True)
    _bands(canvas, x(epochs), y(values))
    return canvas.svg()


def among_others(
    own: Sequence[float | None], bands: Sequence[Band], name: str, series: str
) -> Markup:
    """One run's series, which needs a finite value, over the bands of the other seeds."""
    drawn = {epoch: value for epoch, value in enumerate(own, 1) if value is not None}
    epochs, values, mine = [band.epoch for band in bands], _quantiles(bands), [*drawn.values()]
    across, up = [*epochs, *drawn], [*values.ravel(), *mine]
    canvas, x, y = _frame(f"{series} by epoch for {name}", across, up, "epoch", series, True)
    if bands:
        _bands(canvas, x(epochs), y(values))
    canvas.line(x([*drawn]), y(mine), BAD, 2)
    canvas.dots(x([*drawn]), y(mine), BAD)
    return canvas.svg()


def stopping_epochs(stopping: Stopping, experiment: Experiment) -> Markup:
    epochs, scores = np.array(stopping.points).T
    metric = experiment.metric.name
    title = f"{metric} against the best epoch for {experiment.name}"
    canvas, x, y = _frame(title, epochs, scores, "epoch that early stopping chose", metric, True)
    canvas.dots(x(epochs) + 8 * _jitter(len(epochs)) - 4, y(scores), BLUE)
    return canvas.svg()


def mean_against_range(experiments: Sequence[Experiment], kind: str) -> Markup:
    means = np.array([each.distribution.mean for each in experiments])
    ranges = np.array([each.distribution.range for each in experiments])
    across = f"mean {experiments[0].metric.name}"
    canvas, x, y = _frame(f"Mean against range for {kind}", means, ranges, across, f"range: {kind}")
    for experiment, across_at, up_at in zip(experiments, x(means), y(ranges), strict=True):
        canvas.named_dot(across_at, up_at, BLUE, experiment.name, 6)
    return canvas.svg()


def _quantiles(bands: Sequence[Band]) -> Floats:
    return np.array([[b.min, b.lower_quartile, b.median, b.upper_quartile, b.max] for b in bands])


def _bands(canvas: Canvas, xs: Floats, quantiles: Floats) -> None:
    lowest, lower, median, upper, highest = quantiles.T
    canvas.area(xs, lowest, highest, 0.14)
    canvas.area(xs, lower, upper, 0.3)
    canvas.line(xs, median, BLUE, 2)
    if len(xs) == 1:
        canvas.dots(xs, quantiles[0], BLUE)


def _score_axis(
    canvas: Canvas, experiments: Sequence[Experiment], marks: Sequence[float], left: float
) -> Scale:
    """One run that blew up would squeeze all others into a pixel, so it is drawn at the edge."""
    scores = np.concatenate([each.scores for each in experiments])
    fences = np.array([each.distribution.fences for each in experiments if each.scored])
    reach = _FARTHEST * np.ptp(fences) or np.inf
    near = scores[(fences.min() - reach <= scores) & (scores <= fences.max() + reach)]
    x = Scale.around([*near, *marks], left, canvas.width - 24)
    title = f"{experiments[0].metric.name} ({experiments[0].metric.direction})"
    if far := len(scores) - len(near):
        title += f"; at the edge: {counted(far, 'seed')} far off the scale"
    canvas.x_axis(x, _TOP if marks else 4, canvas.height - 40, title)
    return x


def _frame(
    title: str, xs: ArrayLike, ys: ArrayLike, across: str, up: str, whole: bool = False
) -> tuple[Canvas, Scale, Scale]:
    canvas = Canvas(title, 340, _HEIGHT)
    y = Scale.around(ys, _BOTTOM, _TOP)
    x = Scale.around(xs, 12 + 7 * max(map(len, y.ticks(24)), default=0), 324)
    canvas.x_axis(x, _TOP, _BOTTOM, across, whole)
    canvas.y_axis(y, x.start, x.end, up)
    return canvas, x, y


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


def _seeds(canvas: Canvas, experiment: Experiment, xs: Floats, ys: Floats, size: float = 5) -> None:
    stats, scores = experiment.distribution, experiment.scores
    assert stats.fences is not None
    sides = outlier_sides(scores, stats.fences) * experiment.metric.sign
    canvas.dots(xs[sides == 0], ys[sides == 0], BLUE, size)
    for side, colour in ((1, BAD), (-1, GOOD)):
        places = np.flatnonzero(sides == side)
        if len(places) > _MOST_NAMED_OUTLIERS:
            canvas.dots(xs[places], ys[places], colour, size)
            continue
        for place in places:
            name = f"seed {experiment.scored[place].seed}: {number(scores[place], stats.std)}"
            canvas.named_dot(xs[place], ys[place], colour, name, size + 2)


def _jitter(n: int) -> Floats:
    """Evenly scattered offsets from 0 to 1, by the golden ratio, so that tied seeds stay apart."""
    return (0.5 + np.arange(n, dtype=float) * 0.618034) % 1
