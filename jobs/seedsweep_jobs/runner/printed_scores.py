"""Finds a metric's values in what a command prints, after a label or by a pattern.

A number is always read whole, and a progress bar never overrides a score that was printed after it.
"""

import re
from contextlib import suppress

from seedsweep.numerals import NUMBER, parse_number
from seedsweep.spec import Metric
from seedsweep_jobs.runner.scores import Found, NoScore, Series

_OPENING = re.compile(r"""\s*(?:[A-Za-z][\w.]*\(|[(\['"])*""")  # tensor(0.91), [0.91]
_CLOSING = re.compile(r"""[\s)\]}'";|.,]*""")
_LONGEST_NUMBER = 64
# Most numbers in a long log need no look at their surroundings, which takes five times as long.
_PLAIN = re.compile(r" ?(?<=[ :=])([0-9]+\.[0-9]+)(?=$|,? [^%]|\])")


class PrintedScores:
    def __init__(self, metric: Metric) -> None:
        self._finder = _Label(metric.label) if metric.label else _Pattern(metric.pattern or "")
        self._all, self._plain = Series(metric), Series(metric)
        self._last_line = ""
        """The line of the last value, unless that was a progress bar."""
        self._last_is_plain = False
        self._bar: list[Found] = []
        """What a progress bar showed last."""
        self._bar_has_value = False
        """Whether it did so on the line that is still open."""
        self._bar_is_overtaken = False

    def scan(self, text: str, bar_is_open: bool = False) -> None:
        """`text` has whole lines, and whole drawings of a progress bar, each after a `\\r`.

        With `bar_is_open`, the other stream has a bar whose line has not ended.
        """
        in_bar = self._bar_is_overtaken or self._bar_has_value
        if not (in_bar or self._finder.may_match(text.replace("\r", "\n"))):
            return
        *lines, unfinished = text.split("\n")
        for line in lines:
            if "\r" in line:
                overwritten, _, last = line.rpartition("\r")
                self._scan_drawings(overwritten)
                self._scan_drawings(last, stays=True)
                self._bar_is_overtaken = self._bar_has_value = False
            elif found := self._finder.find(line):
                self._add(found, plain=True)
                self._last_line = line
                self._bar_is_overtaken = bar_is_open
        self._scan_drawings(unfinished)

    def series(self) -> Series:
        """Where plain lines have the last word, the running values of bars are left out."""
        if doubt := self._finder.doubt(self._last_line):
            raise NoScore(f"{self._all.metric.name}: {doubt}")
        return self._plain if self._last_is_plain else self._all

    def _scan_drawings(self, text: str, stays: bool = False) -> None:
        if self._bar_is_overtaken or not self._finder.may_match(text.replace("\r", "\n")):
            return
        for found in map(self._finder.find, text.split("\r")):
            if not found or (self._last_is_plain and repr(found) == repr(self._bar)):
                continue
            # What a bar did not show before was printed over it, or after it by way of `2>&1`.
            shown = len(self._bar) * self._bar_has_value if stays else len(found)
            if shown:
                self._add(found[:shown], plain=False)
                self._bar, self._bar_has_value = found[:shown], True
            if found[shown:]:
                self._add(found[shown:], plain=True)

    def _add(self, found: list[Found], plain: bool) -> None:
        self._last_is_plain, self._last_line = plain, ""
        for each in found:
            self._all.add(each)
            if plain:
                self._plain.add(each)


class _Label:
    def __init__(self, label: str) -> None:
        self._label, words = label, label.rstrip(" :=").split()
        self._first_word = words[0].lower()
        # `acc` is no part of `val_acc`, `train/acc` or `accuracy`.
        self._regex = re.compile(
            rf"(?={re.escape(words[0][0])})(?<![\w/@-])(?<!\w\.)"
            + r"\s+".join(map(re.escape, words))
            + r"""(?:\s*[(\[]%[)\]])?['"]?"""
            + r"(?:\s*(?P<sign>[:=])[=>]*|\s*[|│]|\s+(?:is|was|of|-+>?):?(?=\s)|(?=\s))",
            re.IGNORECASE,
        )

    def may_match(self, text: str) -> bool:
        return self._first_word in text.lower()

    def find(self, line: str) -> list[Found]:
        """In `acc: 0.8, best acc: 0.9`, the label `acc` means the one with no word before it."""
        found = self._by_position(line)
        if len(found) > 1:
            found = {at: each for at, each in found.items() if not _word_before(line, at)} or found
        return list(found.values())

    def doubt(self, line: str) -> str:
        words = dict.fromkeys(_word_before(line, at) for at in self._by_position(line))
        if len(words) < 2 or "" in words:
            return ""
        choices = " or ".join(f"'{word} {self._label}'" for word in words)
        return f"the label '{self._label}' fits several numbers on one line; write {choices}"

    def _by_position(self, line: str) -> dict[int, Found]:
        found = {}
        for match in self._regex.finditer(line):
            value = _number_after(line, match.end())
            if match["sign"] or not isinstance(value, str):  # Or else it is only mentioned.
                found[match.start()] = value
        return found


def _word_before(line: str, position: int) -> str:
    word = re.search(r"(?<!\S)[^\W\d]+(?= $)", line[max(position - _LONGEST_NUMBER, 0) : position])
    return word[0] if word and parse_number(word[0]) is None else ""


def _number_after(line: str, position: int) -> Found:
    """Not one of a list, a fraction or a time, and not one with a unit."""
    if plain := _PLAIN.match(line, position):
        return float(plain[1])
    start = _opening_end(line, position, len(line))
    if number := NUMBER.match(line, start):
        rest = line[number.end() : number.end() + 2]
        in_list = "[" in line[position:start] and not rest.startswith("]")
        if not in_list and not re.match(r"\w|[/:]\d", rest):
            value = parse_number(number[0])
            if value is not None:
                return value
    return line[position:].strip()


def _opening_end(line: str, start: int, end: int) -> int:
    return _OPENING.match(line, start, end).end()  # type: ignore[union-attr]


_PATTERN_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?P<\w+>|\(\??|\)", re.DOTALL)
_WILDCARD = re.compile(r"(?<!\\)\.[*+{]|\\[DSw]|\[\^")
_UNUSUAL = r"(?<![\w.])(?=[-+−]|[0-9.]+e|[0-9]+,[0-9]{3}|nan|inf)"


class _Pattern:
    """The group says where the number is. What the number is, the line itself says."""

    def __init__(self, pattern: str) -> None:
        self._regex = re.compile(pattern, re.MULTILINE)
        self._before, opening, inside, self._after = _around_group(pattern)
        # `([0-9.]+)` would pass over a line with -0.35 or nan, and so give an earlier value. Where
        # the pattern skips text, its group may be narrow in order to pass over ordinary numbers.
        is_exact = re.search(r"\w\w", self._before) and not _WILDCARD.search(self._before)
        lead = r"(?:[a-z][\w.]*\()?" if is_exact else _UNUSUAL
        number = rf"(?i:{lead}{NUMBER.pattern}(?![/:]?[0-9]))"
        with suppress(re.error):  # A look-behind cannot be widened.
            widened = f"{self._before}{opening}{inside}|{number}){self._after}"
            self._regex = re.compile(widened, re.MULTILINE)

    def may_match(self, text: str) -> bool:
        return bool(self._regex.search(text))

    def find(self, line: str) -> list[Found]:
        return [self._whole_number(line, *each.span(1)) for each in self._regex.finditer(line)]

    def doubt(self, line: str) -> str:
        return ""

    def _whole_number(self, line: str, start: int, end: int) -> Found:
        if start < 0:
            return ""
        text = line[start:end]
        if (plain := _PLAIN.match(line, start)) and plain.end() == end:
            return float(text)
        # What the pattern spells before its group is no part of the number.
        reach = 0 if self._before.endswith(("-", ",", r"\.")) else min(start, _LONGEST_NUMBER)
        near = line[start - reach : end + _LONGEST_NUMBER]
        first, end = _opening_end(near, reach, reach + len(text)), reach + len(text)
        number = next((each for each in NUMBER.finditer(near) if each.end() > first), None)
        whole = text
        if number and number.start() <= first and _CLOSING.fullmatch(near[number.end() : end]):
            whole = number[0]
            if self._after.startswith(",") and parse_number(whole) is None:
                whole = text  # The first of `5,10`.
        if "%" in self._after or ("%" in self._before and "%" not in text):
            whole = whole.removesuffix("%")
        value = parse_number(whole)
        return whole if value is None else value


def _around_group(pattern: str) -> tuple[str, str, str, str]:
    """What comes before the pattern's one group, its opening bracket, its inside, and the rest."""
    opened: list[re.Match[str]] = []
    for token in _PATTERN_TOKEN.finditer(pattern):
        if token[0].startswith("("):
            opened.append(token)
        elif token[0] == ")" and opened and (group := opened.pop())[0] != "(?":
            inside = pattern[group.end() : token.start()]
            return pattern[: group.start()], group[0], inside, pattern[token.end() :]
    return pattern, "", "", ""
