"""Takes apart names such as `ours_seed3`, which hold both a run's method and its seed."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from seedsweep_analysis.readers.tables.table import mostly
from seedsweep_analysis.runs.experiments import Seed

_SEED = re.compile(r"(?:(?<![a-z])seed|(?<=[a-z])S(?i:eed)|Seed|SEED)[ _=:#-]{0,2}(\d{1,40})(?!\d)")
_COUNTER = re.compile(r"(?:(?<![A-Za-z])(?i:s|r|run|rep|trial)[ _=#-]?)?(?<!\d)(\d{1,40})(?!\d)")
_LONGEST_NAME = 300
_JOINTS = " _-,;/.#=(["
_LAST_NUMBERED_WORD = re.compile(r"[ _/:.#-][^ _/:.#\d-]*\d[^ _/:.#-]*$")
_TIME_OR_SUFFIX = re.compile(
    r"[ _-]?20\d\d-?[01]\d-?[0-3]\d(?:[T_ /-]\d\d[-:]?\d\d(?:[-:]?\d\d)?(?:\.\d+)?)?(?!\d)"
    r"|(?:/[a-z_]+)?\.[a-z]{2,7}$"
)

Parts = tuple[str, int]
"""What is left of a name without its number, and that number."""


def are_names(values: Sequence[Any]) -> bool:
    """Not numbers, nor long text such as a list of each epoch's loss."""
    texts = [value for value in set(values) if isinstance(value, str)]
    return bool(texts) and max(map(len, texts)) <= _LONGEST_NAME


def stated_seeds(names: Collection[str]) -> dict[str, Parts]:
    """Of the names that spell out one seed."""
    found = ((name, list(_SEED.finditer(name))) for name in names)
    return {name: _without(matches[0]) for name, matches in found if len(matches) == 1}


def numbered(names: Collection[str]) -> dict[str, Parts]:
    """Of the names that count runs, as `Run 0` and `Run 1` do; empty if these are no such names."""
    if stated := stated_seeds(names):
        return stated
    found = ((name, list(_COUNTER.finditer(name))) for name in names)
    parts = {name: _without(matches[-1]) for name, matches in found if matches}
    stems = Counter(stem for stem, _ in parts.values())
    return parts if mostly(stems[stem] > 1 for stem, _ in parts.values()) else {}


def without_seeds(names: Sequence[Any], seeds: Sequence[Seed]) -> list[Any] | None:
    """The names less each row's own seed, or None if they do not hold it."""
    stated = stated_seeds({name for name in set(names) if isinstance(name, str)})
    if stated:
        rows = [(name, seed) for name, seed in zip(names, seeds, strict=True) if name in stated]
        if all(stated[name][1] == seed for name, seed in rows):
            return [stated[name][0] or None if name in stated else name for name in names]
    if not isinstance(names[0], str) or len(set(seeds)) < 2:
        return None
    # A bare number is the seed only if it stands in the same place in every name.
    count = len(_COUNTER.findall(names[0]))
    for place in (*range(-1, -count - 1, -1), *range(count)):
        stems = []
        for name, seed in zip(names, seeds, strict=True):
            match = [*_COUNTER.finditer(str(name))][place:][:1]
            if not match or int(match[0][1]) != seed:
                break
            stems.append(_without(match[0])[0] or None)
        else:
            return stems
    return None


def shared_prefixes(names: Sequence[Any]) -> list[Any] | None:
    """`ours` for `ours_0714_a8f3`: the names less their dates, and enough last words to repeat."""
    if 2 * len(set(names)) <= len(names) or not all(isinstance(name, str) for name in names):
        return None
    prefixes = [_TIME_OR_SUFFIX.sub("", name) for name in names]
    while 2 * len(set(prefixes)) > len(prefixes):
        shorter = [_LAST_NUMBERED_WORD.sub("", prefix) for prefix in prefixes]
        if not mostly(map(str.__ne__, shorter, prefixes)):
            return None
        prefixes = shorter
    shared = [prefix for prefix, count in Counter(prefixes).items() if count > 1]
    return prefixes if sum(any(map(str.isalpha, each)) for each in shared) > 1 else None


def _without(match: re.Match[str]) -> Parts:
    before, after = match.string[: match.start()], match.string[match.end() :]
    if before.endswith(("(", "[")):
        after = after.lstrip(")]")
    return (before.rstrip(_JOINTS) + after).strip(_JOINTS), int(match[1])
