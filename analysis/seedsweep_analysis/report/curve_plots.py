"""Plots of learning curves: methods overlaid, their spread, and one run among the other seeds."""

from collections.abc import Callable, Sequence

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from seedsweep_analysis.questions.curves import Curve, Panel, values_of
from seedsweep_analysis.report.svg import BAD, BLUE, INK, SERIES, Canvas, Scale, frame
from seedsweep_analysis.runs.experiments import Run
from seedsweep_analysis.stats import Floats

_MOST_POINTS = 400
_MOST_MARKS = 30
# How far the axis reaches beyond the medians, in spans of them. A run that blows up would
# otherwise squeeze everything else into a line.
_FARTHEST = 5

Pixels = Callable[[Floats], Floats]


def overlaid(panel: Panel) -> Markup:
    curves = [line.curve for line in panel.lines]
    title = f"{panel.series} during training" + f" on {panel.task}" * bool(panel.task)
    bands = [edge for each in curves for edge in (each.lower_quartile, each.upper_quartile)]
    steps = [each.steps for each in curves]
    canvas, x, y = _frame(title, panel.axis, panel.series, steps, [c.median for c in curves], bands)
    for line in panel.lines:
        curve = line.curve
        canvas.area(
            x(curve.steps),
            y(curve.lower_quartile),
            y(curve.upper_quartile),
            0.2,
            SERIES[line.colour],
        )
    for line in panel.lines:
        canvas.key(line.name, SERIES[line.colour])
        _line(canvas, x(line.curve.steps), y(line.curve.median), line.curve, SERIES[line.colour])
    canvas.key("middle half of the seeds", INK, "pale area")
    _explain_dashes(canvas, curves)
    for line in panel.lines:
        for seed, point in [*line.curve.diverged.items()][:_MOST_MARKS]:
            name = f"{line.name}, seed {seed}"
            canvas.named_dot(float(x(point[0])), float(y(np.array(point[1]))), BAD, name)
            canvas.key("last finite value of a run that diverged", BAD, "dot")
    return canvas.svg()


def spread(panel: Panel) -> Markup | None:
    lines = [line for line in panel.lines if (line.curve.n > 1).any()]
    if not lines:
        return None
    curves = [line.curve for line in lines]
    steps, stds = [c.steps[c.n > 1] for c in curves], [c.std[c.n > 1] for c in curves]
    title = f"Spread of {panel.series} between seeds" + f" on {panel.task}" * bool(panel.task)
    usual = [np.quantile(each, [0, 0.9]) for each in stds]
    canvas, x, y = _frame(title, panel.axis, "standard deviation", steps, usual, stds)
    for line, at, std in zip(lines, steps, stds, strict=True):
        canvas.key(line.name, SERIES[line.colour])
        _line(canvas, x(at), y(std), line.curve, SERIES[line.colour], line.curve.n > 1)
    _explain_dashes(canvas, curves)
    return canvas.svg()


def among_others(
    run: Run, series: str, others: Curve | None, experiment: str, kept: float | None = None
) -> Markup:
    """One run's series, which needs a finite value, over the bands of the other seeds."""
    steps, values = values_of(run, series)
    steps, values = _thinned(steps[np.isfinite(values)], values[np.isfinite(values)])
    title = f"{series} of seed {run.seed} in {experiment}"
    if others is None:
        canvas, x, y = _frame(title, run.axis, series, [steps], [values], [])
    else:
        usual = [others.median, np.median(values, keepdims=True)][: 1 + (run.status == "ok")]
        rest = [values, others.min, others.max]
        canvas, x, y = _frame(title, run.axis, series, [steps, others.steps], usual, rest)
        canvas.area(x(others.steps), y(others.min), y(others.max), 0.14)
        canvas.area(x(others.steps), y(others.lower_quartile), y(others.upper_quartile), 0.3)
        _line(canvas, x(others.steps), y(others.median), others, BLUE)
    canvas.line(x(steps), y(values), BAD, 2)
    canvas.dots(x(steps[-1:]), y(values[-1:]), BAD)
    canvas.key(f"seed {run.seed}", BAD)
    if others:
        canvas.key("median of the others", BLUE)
        canvas.key("their middle half", BLUE, "area")
        canvas.key("all of them", BLUE, "pale area")
        _explain_dashes(canvas, [others])
    if kept is not None and (run.best_epoch is None or run.axis == "epoch"):
        at = y(np.interp([kept], steps, values))
        canvas.named_dot(float(x(kept)), float(at[0]), INK, f"{run.axis} {kept:g}", 9)
        canvas.key(f"the {run.axis} that was kept", INK, "dot")
    return canvas.svg()


def _frame(
    title: str,
    axis: str,
    up: str,
    steps: Sequence[Floats],
    usual: Sequence[Floats],
    rest: Sequence[Floats],
) -> tuple[Canvas, Scale, Pixels]:
    """The axis holds the `usual` values, and those of the `rest` that are not far from them."""
    xs, core, values = np.concatenate(steps), np.concatenate(usual), np.concatenate([*usual, *rest])
    reach = _FARTHEST * max(np.ptp(core), 0.2 * np.abs(core).max()) or np.inf
    near = values[(core.min() - reach <= values) & (values <= core.max() + reach)]
    is_logarithmic = 0 < 300 * near.min() < near.max() and 300 * core.min() < core.max()
    up += ", log₁₀" * int(is_logarithmic) + " (cut off at the edge)" * (len(near) < len(values))

    def scaled(values: Floats) -> Floats:
        return np.log10(values.clip(1e-300)) if is_logarithmic else values

    canvas, x, y = frame(title, xs, scaled(near), axis, up, bool((xs == xs.round()).all()))
    return canvas, x, lambda values: y(scaled(values))


def _line(
    canvas: Canvas,
    xs: Floats,
    ys: Floats,
    curve: Curve,
    colour: str,
    drawn: NDArray[np.bool_] | slice = slice(None),
) -> None:
    """The line is dashed where some runs have no value, since it then shows only the others."""
    whole = curve.n[drawn] == curve.runs
    solid = whole[1:] & whole[:-1]
    for part in np.split(np.arange(len(solid)), np.flatnonzero(np.diff(solid)) + 1):
        if len(part):
            points = slice(part[0], part[-1] + 2)
            canvas.line(xs[points], ys[points], colour, 2, dashed=not solid[part[0]])
    if len(xs) == 1:
        canvas.dots(xs, ys, colour)


def _explain_dashes(canvas: Canvas, curves: Sequence[Curve]) -> None:
    if any((each.n < each.runs).any() for each in curves):
        canvas.key("only some of the runs", INK, "dashed")


def _thinned(steps: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The lowest and highest value of each stretch of a long series, so that a spike stays."""
    if len(steps) <= _MOST_POINTS:
        return steps, values
    kept = {0, len(steps) - 1}
    for part in np.array_split(np.arange(len(steps)), _MOST_POINTS // 2):
        kept |= {int(part[values[part].argmin()]), int(part[values[part].argmax()])}
    return steps[sorted(kept)], values[sorted(kept)]
