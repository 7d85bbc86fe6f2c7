"""Scales, axes and marks, from which every plot is drawn as SVG.

A plot is laid out for WIDTH pixels, which suits both a phone and a column of a paper. It carries
its title and key, so the page and the saved files show the same SVG. On the page it may stretch
sideways: positions then move apart, while text and marks keep their size.
"""

import math
import textwrap
from dataclasses import dataclass
from typing import Literal

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike

from seedsweep_analysis.stats import Floats
from seedsweep_core.user_text import printable

WIDTH = 360
# The usual width of a character, and the height of a line of text.
CHARACTER, LINE = 6.6, 15

# These hues stay apart under the common kinds of colour blindness.
INK, MUTED, GRID, BLUE, BAD, GOOD = "#1d2733", "#566372", "#e3e8ed", "#2166ac", "#d55e00", "#00876c"
SERIES = (BLUE, "#c98a00", GOOD, "#b8519a", "#3fa7dc", "#7a4b1e", "#6a4fc9", "#7f8c1f")
"""A colour for each of several methods. BAD is left out, so that it can mark one run among them."""
IN_THE_DARK = {
    INK: "#e4e9ef",
    MUTED: "#a3afbd",
    GRID: "#2c3643",
    BAD: "#ff8a4c",
    BLUE: "#5c9ded",
    SERIES[1]: "#f0c04a",
    GOOD: "#3cc9a3",
    SERIES[3]: "#e58cc9",
    SERIES[4]: "#a5e3ff",
    SERIES[5]: "#c39a72",
    SERIES[6]: "#a895ff",
    SERIES[7]: "#bccb55",
}

Mark = Literal["line", "dashed", "dot", "area", "pale area"]
_SWATCHES: dict[Mark, str] = {
    "line": 'h14" stroke-width="2',
    "dashed": 'h14" stroke-width="1.5" stroke-dasharray="5 4',
    "dot": 'm9 0h.1" stroke-width="7" stroke-linecap="round',
    "area": 'h14" stroke-width="10" opacity=".4',
    "pale area": 'h14" stroke-width="10" opacity=".16',
}
MOST_DOTS = 500


@dataclass(frozen=True)
class Scale:
    """Maps values to pixels."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: ArrayLike, start: float, end: float) -> "Scale":
        low, high = float(np.min(values)), float(np.max(values))
        margin = 0.06 * (high - low)
        if margin <= max(1e-14 * abs(high), 1e-302):
            margin = 0.05 * abs(high) if abs(high) > 1e-300 else 1
        return cls(low - margin, high + margin, start, end)

    def __call__(self, values: ArrayLike) -> Floats:
        """A value off the scale is pinned to its end."""
        pinned = np.asarray(values, dtype=float).clip(self.low, self.high)
        share: Floats = (pinned - self.low) / (self.high - self.low)
        return self.start + share * (self.end - self.start)

    def ticks(self, room: float, whole: bool = False) -> dict[str, float]:
        """Round values about `room` pixels apart or more, as label and pixel."""
        least = max((self.high - self.low) * room / abs(self.end - self.start), float(whole))
        power = math.floor(math.log10(least))
        step = next(m * 10.0**power for m in (1, 2, 5, 10) if m * 10.0**power >= least)
        size = max(-self.low, self.high)
        if step > 1e-7 and size < 1e7:
            style = f".{max(0, -math.floor(math.log10(step) + 1e-9))}f"
        else:
            style = f".{math.ceil(math.log10(size / step)) + 1}g"
        values = np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1) * step
        return {format(v, style): x for v, x in zip(values, self(values).tolist(), strict=True)}


class Canvas:
    """An area of WIDTH by `height` pixels. The title goes above it, and the key below."""

    def __init__(self, title: str, height: float) -> None:
        self.title, self.height = title, height
        self._marks: list[str] = []
        self._labels: list[str] = []
        self._key: dict[str, tuple[str, Mark]] = {}

    def svg(self) -> Markup:
        title = wrapped(self.title, WIDTH / 1.15)
        top = LINE * len(title) + 6
        key, bottom = self._draw_key(top + self.height + 12)
        heading = "".join(
            f'<text x="2" y="{LINE * row - 2}">{_text(line)}</text>'
            for row, line in enumerate(title, 1)
        )
        return Markup(
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom:.0f}" '
            f'role="img" aria-label="{_text(self.title)}" font-size="12" fill="{MUTED}" '
            'font-family="Helvetica, Arial, Liberation Sans, sans-serif">'
            '<rect width="100%" height="100%" fill="#fff"/>'
            f'<g font-weight="bold" fill="{INK}">{heading}</g><g transform="translate(0 {top})">'
            f'<svg height="{self.height:.0f}" viewBox="0 0 {WIDTH} {self.height:.0f}" '
            f'preserveAspectRatio="none">{"".join(self._marks)}</svg>{"".join(self._labels)}</g>'
            f"{key}</svg>"
        )

    def key(self, label: str, colour: str, mark: Mark = "line") -> None:
        """Says what a mark means. A label that is given twice appears once."""
        self._key[label] = colour, mark

    def text(
        self, x: float, y: float, text: str, anchor: str = "middle", colour: str = MUTED
    ) -> None:
        fill = f' fill="{colour}"' * (colour != MUTED)
        self._labels.append(
            f'<text x="{x / WIDTH:.1%}" y="{y:.0f}" text-anchor="{anchor}"{fill}>'
            f"{_text(text)}</text>"
        )

    def line(
        self, xs: ArrayLike, ys: ArrayLike, colour: str, width: float = 1, dashed: bool = False
    ) -> None:
        dashes = ' stroke-dasharray="4 3"' if dashed else ""
        self._marks.append(
            f'<path d="M{"L".join(_points(xs, ys))}" fill="none" stroke="{colour}" '
            f'stroke-width="{width}"{dashes}/>'
        )

    def area(
        self, xs: ArrayLike, lower: ArrayLike, upper: ArrayLike, opacity: float, colour: str = BLUE
    ) -> None:
        outline = [*_points(xs, upper), *_points(xs, lower)[::-1]]
        self._marks.append(f'<path d="M{"L".join(outline)}Z" fill="{colour}" opacity="{opacity}"/>')

    def dots(self, xs: ArrayLike, ys: ArrayLike, colour: str, size: float = 5) -> None:
        """Of very many dots, those that would cover each other are drawn once."""
        points = np.column_stack(np.broadcast_arrays(xs, ys)).astype(float)
        cell = 1
        while len(points) > MOST_DOTS:
            points = points[np.unique(points // cell @ [1e4, 1], return_index=True)[1]]
            cell += 1
        marks = "".join(f"M{point}h.1" for point in dict.fromkeys(_points(*points.T)))
        self._marks.append(
            f'<path class="dots" d="{marks}" stroke="{colour}" stroke-width="{size}" '
            'stroke-linecap="round" opacity=".7"/>'
        )

    def named_dot(self, x: float, y: float, colour: str, name: str, size: float = 7) -> None:
        """A dot that shows its name when it is pointed at."""
        self._labels.append(
            f'<circle cx="{x / WIDTH:.2%}" cy="{y:.1f}" r="{size / 2}" fill="{colour}">'
            f"<title>{_text(name)}</title></circle>"
        )

    def x_axis(self, x: Scale, top: float, bottom: float, title: str, whole: bool = False) -> None:
        """Its labels take 40 pixels below `bottom`. The canvas grows if the title needs more."""
        ticks = x.ticks(40, whole)
        grid = "".join(f"M{pixel:.1f} {top}V{bottom}" for pixel in ticks.values())
        self._marks.insert(0, f'<path d="{grid}" stroke="{GRID}"/>')
        room = CHARACTER * (max(map(len, ticks), default=0) + 1.5)
        free_from = -room
        for tick, pixel in ticks.items():
            half = CHARACTER * len(tick) / 2
            if max(free_from, half) <= pixel <= WIDTH - half:
                self.text(pixel, bottom + LINE, tick)
                free_from = pixel + room
        for row, line in enumerate(wrapped(title, abs(x.end - x.start))):
            self.text((x.start + x.end) / 2, bottom + 33 + LINE * row, line)
            self.height = max(self.height, bottom + 40 + LINE * row)

    def y_axis(self, y: Scale, left: float, right: float, title: str) -> None:
        """Its title takes the first line of the canvas."""
        ticks = y.ticks(24)
        grid = "".join(f"M{left} {pixel:.1f}H{right}" for pixel in ticks.values())
        self._marks.insert(0, f'<path d="{grid}" stroke="{GRID}"/>')
        for tick, pixel in ticks.items():
            self.text(left - 5, pixel + 4, tick, "end")
        self.text(2, 12, wrapped(title, most=1)[0], "start")

    def _draw_key(self, y: float) -> tuple[str, float]:
        """The key in as many rows as it needs, and where it ends."""
        parts, x = [], 2.0
        for label, (colour, mark) in self._key.items():
            for row, line in enumerate(wrapped(label, WIDTH - 22)):
                width = 20 + CHARACTER * len(line)
                if row or (x > 2 and x + width > WIDTH):
                    x, y = 2, y + LINE + 2
                if not row:
                    parts.append(
                        f'<path stroke="{colour}" d="M{x:.0f} {y - 4:.0f}{_SWATCHES[mark]}"/>'
                    )
                parts.append(f'<text x="{x + 19:.0f}" y="{y:.0f}">{_text(line)}</text>')
                x += WIDTH if row else width + 10
        return f'<g class="key">{"".join(parts)}</g>', y + (6 if parts else -12)


def frame(
    title: str, xs: ArrayLike, ys: ArrayLike, across: str, up: str, whole: bool = False
) -> tuple[Canvas, Scale, Scale]:
    """A canvas with two axes that hold `xs` and `ys`. With `whole`, x is marked at integers."""
    canvas = Canvas(title, 240)
    y = Scale.around(ys, 200, 22)
    x = Scale.around(xs, 12 + 7 * max(map(len, y.ticks(24)), default=0), WIDTH - 10)
    canvas.x_axis(x, y.end, y.start, across, whole)
    canvas.y_axis(y, x.start, x.end, up)
    return canvas, x, y


def wrapped(text: str, pixels: float = WIDTH - 4, most: int = 4) -> list[str]:
    """Lines that fit the width. A text that needs more than `most` of them loses its middle."""
    width = int(pixels / CHARACTER)
    if len(text) > most * width:
        half = (most * width - 1) // 2
        text = f"{text[:half]}…{text[-half:]}"
    return [text] if len(text) <= width else textwrap.wrap(text, width) or [""]


def _points(xs: ArrayLike, ys: ArrayLike) -> list[str]:
    x_list, y_list = (each.ravel().tolist() for each in np.broadcast_arrays(xs, ys))
    return [f"{x:.1f} {y:.1f}" for x, y in zip(x_list, y_list, strict=True)]


def _text(text: str) -> str:
    return str(escape(printable(text)))
