"""Scales, axes and marks for small SVG plots that stand alone as files."""

import math
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike

from seedsweep_analysis.stats import Floats
from seedsweep_core.user_text import printable

# Blue, vermilion and green stay apart under the common kinds of colour blindness.
INK, MUTED, GRID, BLUE, BAD, GOOD = "#1d2733", "#5d6b7a", "#e6eaef", "#2166ac", "#d55e00", "#00876c"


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
    def __init__(self, title: str, width: int, height: int) -> None:
        self.width, self.height = width, height
        self._parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            f'width="{width}" height="{height}" role="img" aria-label="{_text(title)}" '
            f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{MUTED}">'
        ]

    def svg(self) -> Markup:
        return Markup("".join(self._parts) + "</svg>")

    def text(self, x: float, y: float, text: str, anchor: str = "middle", most: int = 70) -> None:
        """A text of more than `most` characters loses its middle, and shows in full on hover."""
        content = _text(text)
        if len(text) > most:
            short = f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"
            content = f"{_text(short)}<title>{content}</title>"
        self._parts.append(f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{content}</text>')

    def line(
        self, xs: ArrayLike, ys: ArrayLike, colour: str, width: float = 1, dashed: bool = False
    ) -> None:
        dashes = ' stroke-dasharray="4 3"' if dashed else ""
        self._parts.append(
            f'<path d="M{"L".join(_points(xs, ys))}" fill="none" stroke="{colour}" '
            f'stroke-width="{width}"{dashes}/>'
        )

    def area(self, xs: Floats, lower: ArrayLike, upper: ArrayLike, opacity: float) -> None:
        outline = [*_points(xs, upper), *_points(xs, lower)[::-1]]
        self._parts.append(f'<path d="M{"L".join(outline)}Z" fill="{BLUE}" opacity="{opacity}"/>')

    def dots(self, xs: ArrayLike, ys: ArrayLike, colour: str, size: float = 5) -> None:
        """One path for all, which keeps a page with 100,000 seeds light."""
        marks = "".join(f"M{point}h.1" for point in dict.fromkeys(_points(xs, ys)))
        self._parts.append(
            f'<path class="dots" d="{marks}" stroke="{colour}" stroke-width="{size}" '
            'stroke-linecap="round" opacity=".7"/>'
        )

    def named_dot(self, x: float, y: float, colour: str, name: str, size: float) -> None:
        self._parts.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{size / 2}" fill="{colour}">'
            f"<title>{_text(name)}</title></circle>"
        )

    def x_axis(self, x: Scale, top: float, bottom: float, title: str, whole: bool = False) -> None:
        ticks = x.ticks(40 if whole else 56, whole)
        grid = "".join(f"M{pixel:.1f} {top}V{bottom}" for pixel in ticks.values())
        self._parts.append(f'<path d="{grid}" stroke="{GRID}"/>')
        crowded = max(map(len, ticks), default=0) > 8
        for tick, pixel in list(ticks.items())[:: 1 + crowded]:
            self.text(pixel, bottom + 15, tick)
        self.text((x.start + x.end) / 2, bottom + 33, title)

    def y_axis(self, y: Scale, left: float, right: float, title: str) -> None:
        ticks = y.ticks(24)
        grid = "".join(f"M{left} {pixel:.1f}H{right}" for pixel in ticks.values())
        self._parts.append(f'<path d="{grid}" stroke="{GRID}"/>')
        for tick, pixel in ticks.items():
            self.text(left - 5, pixel + 4, tick, "end")
        self.text(4, 12, title, "start", most=48)


def _points(xs: ArrayLike, ys: ArrayLike) -> list[str]:
    x_list, y_list = (each.ravel().tolist() for each in np.broadcast_arrays(xs, ys))
    return [f"{x:.1f} {y:.1f}" for x, y in zip(x_list, y_list, strict=True)]


def _text(text: str) -> str:
    return str(escape(printable(text)))
