"""Formats numbers, lists and names for people, so that every output shows them the same way."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

UNDEFINED = "–"

_TRACKER_PREFIX = re.compile(r"^(params|metrics|config|summary)\.(?=.)")
# Between words, and failing that between the parts of a path or an identifier. A number stays with
# what comes before it, as in `resnet-50` and `1e-3`.
_BREAKS = (re.compile(r"(?=\s)"), re.compile(r"(?=[\s/,]|[_-][^\W\d])"))
_SEPARATORS = " /,_-"
_SELF_EXPLAINING = re.compile(r"[^\W\d_][\w .+/-]{2,}")


def number(value: float | None, spread: float | None = None, digits: int = 4) -> str:
    """Rounds to significant digits, using more of them if that is needed to show `spread`."""
    if value is None or not math.isfinite(value):
        return UNDEFINED
    if spread and value:
        digits = max(digits, min(12, exponent(value) - exponent(spread) + 2))
    if 10**digits <= abs(value) < 1e9:
        return f"{value:.0f}"
    if 1e-6 <= abs(value) < 1e-4:  # Beside 0.0037, 0.000084 is easier to read than 8.4e-05.
        return f"{value:.{digits - 1 - exponent(value)}f}"
    return f"{value + 0.0:#.{digits}g}".removesuffix(".") if value else "0"


def exactly(value: float | None) -> str:
    return "not finite" if value is None else repr(value)


def plus_minus(mean: float | None, std: float | None) -> str:
    """`mean ± std`, both rounded at the second significant digit of the standard deviation."""
    if mean is None or not std:
        return number(mean) + ("" if std is None else " ± 0")
    if not 1e-8 < std < 1e8:
        return f"{number(mean, std)} ± {number(std, digits=2)}"
    places = max(0, 1 - exponent(std))
    return f"{mean:.{places}f} ± {std:.{places}f}"


def span(interval: tuple[float, float], spread: float | None = None, digits: int = 4) -> str:
    ends = (number(end, spread, digits) if math.isfinite(end) else "diverged" for end in interval)
    return " to ".join(ends)


def percent(share: float | None) -> str:
    """A percentage that is 0% or 100% only if the share is exactly that."""
    if share is None:
        return UNDEFINED
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def percent_at_most(share: float) -> str:
    """A percentage that is rounded up, because it is an upper limit."""
    if share < 0.01:
        return f"{math.ceil(share * 1000) / 10:g}%"
    return f"{math.ceil(round(share * 100, 9))}%"


def p_value(p: float | None) -> str:
    """Rounds down, so that a significant p-value is never shown as 0.05."""
    if p is None:
        return UNDEFINED
    rounded = f"{math.floor(p * 1000) / 1000:.{3 if p < 0.1 else 2}f}"
    return "p < 0.001" if p < 0.001 else f"p = {rounded}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[object], most: int = 5) -> str:
    """`a, b and c`, or `a, b and 7 more`."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def text_of(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def label(factors: Mapping[str, Any]) -> str:
    """`NLinear ETTh1 horizon=96`: a word stands alone, and a number gets its column's name."""
    words = []
    for column, value in factors.items():
        if column == "pretrained" and isinstance(value, bool):
            words += [column] * value
        elif isinstance(value, str) and _SELF_EXPLAINING.fullmatch(value):
            words.append(value)
        elif value is not None:
            words.append(f"{without_prefix(column)}={text_of(value)}")
    return " ".join(words)


def shortened(names: Iterable[str], most: int = 40) -> list[str]:
    """If a name has more than `most` characters, the names without the parts that all share."""
    names = list(names)
    for breaks in _BREAKS:
        if len(set(names)) < 2 or max(map(len, names)) <= most:
            break
        split = [[(part, part.lstrip(_SEPARATORS)) for part in breaks.split(n)] for n in names]
        shared = set.intersection(*({word for _, word in parts} for parts in split))
        for parts in split:
            if all(word in shared for _, word in parts):  # It would be left with no name.
                shared.remove(parts[-1][1])
        short = [
            "".join(part for part, word in parts if word not in shared).lstrip(_SEPARATORS)
            for parts in split
        ]
        if len(set(short) - {""}) == len(set(names)):
            names = short
    return names


def slug(text: str) -> str:
    """A form of the text that is safe as a file name on any system, and as a label in LaTeX."""
    return re.sub(r"[^a-z0-9.]+", "-", text.lower())[:100].strip("-.")


def without_prefix(column: str) -> str:
    """The column's name without a prefix such as `params.`, as MLflow and W&B add."""
    return _TRACKER_PREFIX.sub("", column)


def exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))
