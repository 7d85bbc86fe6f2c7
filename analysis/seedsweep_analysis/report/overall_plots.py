"""The plots that compare methods across tasks."""

from collections.abc import Sequence

from markupsafe import Markup

from seedsweep_analysis.formatting import shortened
from seedsweep_analysis.report.sentences.overall import scope
from seedsweep_analysis.report.svg import (
    BLUE,
    GRID,
    INK,
    MUTED,
    SERIES,
    WIDTH,
    Canvas,
    Scale,
    frame,
    wrapped,
)
from seedsweep_analysis.stats.intervals import Interval
from seedsweep_analysis.verdicts.overall import Overall

_MAX_ROWS, _ROW = 15, 30
Row = tuple[str, float, Interval | None]


def ranks(overall: Overall) -> Markup:
    """A critical-difference diagram, with a row for each method so that long names fit."""
    half = overall.critical_difference / 2
    rows = [
        (name, each.mean_rank, Interval(each.mean_rank - half, each.mean_rank + half))
        for name, each in zip(_names(overall), overall.methods, strict=True)
    ]
    title, axis = f"Mean rank across {scope(overall)}", "mean rank (1 is best)"
    canvas = _rows(
        title, rows, axis, [1, min(len(rows), _MAX_ROWS)], overall.leader.mean_rank + half
    )
    canvas.key("mean rank", INK, "dot")
    canvas.key(f"critical difference ({2 * half:.2f}): bars that overlap are tied", BLUE, "area")
    canvas.key("a bar that crosses this line is tied with the first", MUTED, "dashed")
    return canvas.svg()


def iqms(overall: Overall) -> Markup:
    rows = [
        (name, each.iqm, each.iqm_interval)
        for name, each in zip(_names(overall), overall.methods, strict=True)
    ]
    title = f"Typical normalised score across {scope(overall)}"
    canvas = _rows(title, rows, "IQM of normalised scores (higher is better)", [])
    canvas.key("IQM", INK, "dot")
    canvas.key("95% interval", BLUE, "area")
    return canvas.svg()


def improvements(overall: Overall) -> Markup:
    names = dict(zip((each.name for each in overall.methods), _names(overall), strict=True))
    rows = [(f"against {names[each.b]}", each.probability, each.interval) for each in overall.leads]
    title = f"How often a run of {overall.leader.name} wins, across {scope(overall)}"
    canvas = _rows(title, rows, "probability of improvement", [0.5, 1], 0.5)
    canvas.key("probability", INK, "dot")
    canvas.key("95% interval", BLUE, "area")
    canvas.key("an even chance", MUTED, "dashed")
    return canvas.svg()


def profiles(overall: Overall) -> Markup:
    thresholds, count = overall.thresholds, len(SERIES)
    title = f"Performance profiles across {scope(overall)}"
    title += f", for the first {count} methods" * (len(overall.methods) > count)
    canvas, x, y = frame(title, thresholds, [0, 1], "normalised score", "share of runs above it")
    for name, method, colour in zip(_names(overall), overall.methods, SERIES, strict=False):
        canvas.line(x(thresholds), y(overall.profile(method)), colour, 1.8)
        canvas.key(name, colour)
    return canvas.svg()


def _names(overall: Overall) -> list[str]:
    return shortened([each.name for each in overall.methods])


def _rows(
    title: str, rows: Sequence[Row], axis: str, shown: Sequence[float], mark: float | None = None
) -> Canvas:
    """A point and a bar for each row, below its name. The axis includes `shown`."""
    title += f" (the first {_MAX_ROWS})" * (len(rows) > _MAX_ROWS)
    rows = rows[:_MAX_ROWS]
    bottom = _ROW * len(rows) + 4
    canvas = Canvas(title, bottom + 40)
    values = [*shown, *(end for _, value, interval in rows for end in interval or [value])]
    x = Scale.around(values, 6, WIDTH - 6)
    canvas.x_axis(x, 0, bottom, axis)
    if mark is not None:
        canvas.line(x(mark), [0, bottom], MUTED, dashed=True)
    for y, (name, value, interval) in zip(range(22, bottom, _ROW), rows, strict=True):
        canvas.text(2, y - 9, wrapped(name, most=1)[0], "start", INK)
        canvas.line([0, WIDTH], y, GRID)
        if interval:
            canvas.area(x(interval), y + 4, y - 4, 0.4)
        canvas.named_dot(float(x(value)), y, INK, name)
    return canvas
