"""Reads a metric's numbers from a command's log, after a label or by a regular expression.

A number is always read whole, and a progress bar never overrides a score that was printed after it.
"""

import re
from contextlib import suppress
from functools import lru_cache

from seedsweep_core.numerals import NUMBER, parse_number
from seedsweep_core.score_files import NoScore, Value
from seedsweep_core.spec import Metric
from seedsweep_jobs.scores.series import Series

_OPENING = re.compile(r"""\s*(?:[A-Za-z][\w.]*\(|[(\['"])*""")  # tensor(0.91), [0.91]
_CLOSING = re.compile(r"""[\s)\]}'";|.,]*""")
_LONGEST_NUMBER = 64
# A fast path for ordinary decimals. Checking a number's surroundings takes five times as long.
_PLAIN = re.compile(r" ?(?<=[ :=])([0-9]+\.[0-9]+)(?=$|,? [^%/]|\])")
_FRACTION = re.compile(r"[/:]\d| / \d+(?![.\d])")
_TQDM = re.compile(r".*?\[(?:\d+:)+\d\d[<,](?:[^][]|\[[^][]*\])*\] *")
_NEW_TQDM = re.compile(r"\[00:00(?:<\?)?, \?[\w/ ]*(\])?")  # No rate yet; perhaps no values.
_MAX_WORDINGS = 20
_WORD = r"(?<![\w/.@-])[^\W\d_][\w/.@-]{0,60}"
_WORDS_BEFORE_A_NUMBER = re.compile(
    rf"""((?:{_WORD} ){{0,3}}{_WORD})(?: ?[(\[]%[)\]])?['"]?(?: *[:=|│][=> ]*| +)"""
    rf"""(?:[\w.]+\()?['"]?(?i:{NUMBER.pattern})"""
)
_MAX_SEARCHED, _MAX_LABELS = 2**20, 40


class OutputReader:
    def __init__(self, metric: Metric) -> None:
        self._finder = _Label(metric.label) if metric.label else _Pattern(metric.pattern or "")
        self._metric = metric
        self._plain, self._bars = Series(metric), Series(metric)
        """The values from ordinary lines, and the final value of each progress bar."""
        self._last_is_plain = False
        self._bar: list[Value] = []
        """What a progress bar showed last."""
        self._bar_has_value = False
        """Whether the bar has shown a value on the current, unfinished line."""
        self._bar_has_changed = False
        self._is_tqdm = False
        self._tqdm_has_rate = True
        self._bar_is_superseded = False
        self._tqdm_is_superseded = False
        """A score was printed after the bar. For tqdm, that holds until a new bar starts."""

    def scan(self, text: str, bar_is_open: bool = False) -> None:
        """`text` has whole lines, and whole redraws of a progress bar, each after a `\\r`.

        With `bar_is_open`, the other stream has a bar whose line has not ended.
        """
        in_bar = self._bar_is_superseded or self._bar_has_value or _NEW_TQDM.search(text)
        if not (in_bar or self._finder.may_match(text.replace("\r", "\n"))):
            return
        *lines, unfinished = text.split("\n")
        for line in lines:
            if "\r" in line:
                overwritten, _, last = line.rpartition("\r")
                self._scan_redraws(overwritten)
                self._scan_last_redraw(last)
                self._end_bar()
                self._bar_is_superseded = False
            elif found := self._finder.find(line, is_plain=True):
                self._add_plain(found)
                self._bar_is_superseded = bar_is_open
        self._scan_redraws(unfinished)

    def series(self) -> Series:
        """Returns the values of the ordinary lines or of the progress bars, whichever came last."""
        metric = self._metric
        self._end_bar()
        if self._last_is_plain:
            if ambiguity := self._finder.ambiguity(only_last_counts=metric.take == "last"):
                raise NoScore(f"{metric.name}: {ambiguity}")
            return self._plain
        if metric.take != "last" and self._bars.count == 1 and self._bar_has_changed:
            raise NoScore(
                f"{metric.name}: only one progress bar shows it, which gives just one value for "
                f"`take: {metric.take}`. Print each epoch's value on a line, or use `take: last`"
            )
        return self._bars

    def _scan_redraws(self, text: str) -> None:
        if not (_NEW_TQDM.search(text) or self._finder.may_match(text.replace("\r", "\n"))):
            return
        for redraw in text.split("\r"):
            # Setting a value draws a bar again before its first step, and so does closing it.
            new = _NEW_TQDM.search(redraw)
            if new and (new[1] or self._tqdm_has_rate):
                self._end_bar()
                self._bar_is_superseded = self._tqdm_is_superseded = False
                self._is_tqdm = True
            if redraw.strip():
                self._tqdm_has_rate = not new
            if not (self._bar_is_superseded or (self._tqdm_is_superseded and _TQDM.match(redraw))):
                self._show(self._finder.find(redraw))

    def _scan_last_redraw(self, text: str) -> None:
        """The line may have been ended by a `print`, which wrote after the bar or over it."""
        if bar := _TQDM.match(text):
            self._scan_redraws(bar[0])
            self._add_plain(self._finder.find(text[bar.end() :], is_plain=True))
        elif not self._bar_is_superseded:
            found = self._finder.find(text)
            if self._bar_has_value and not self._is_tqdm:
                self._show(found[: len(self._bar)])
                self._add_plain(found[len(self._bar) :])
            elif self._is_tqdm or not self._is_redrawn(found):
                self._add_plain(self._finder.find(text, is_plain=True))

    def _is_redrawn(self, found: list[Value]) -> bool:
        return self._last_is_plain and repr(found) == repr(self._bar)

    def _show(self, found: list[Value]) -> None:
        if found and not self._is_redrawn(found):
            self._bar_has_changed |= self._bar_has_value and found != self._bar
            self._bar, self._bar_has_value, self._last_is_plain = found, True, False

    def _end_bar(self) -> None:
        if self._bar_has_value:
            self._bar_has_value = False
            for each in self._bar:
                self._bars.add(each)

    def _add_plain(self, found: list[Value]) -> None:
        for each in found:
            self._last_is_plain = self._tqdm_is_superseded = True
            self._plain.add(each)


def labelled_numbers(output: str) -> dict[str, float]:
    """Each label that would give a score, with that score, in the order of their last lines."""
    labels: dict[str, None] = {}
    for match in _WORDS_BEFORE_A_NUMBER.finditer(output[-_MAX_SEARCHED:]):
        label = re.sub(r" (is|was|of)$", "", match[1])
        labels.pop(label, None)
        labels[label] = None
    found = {}
    for label in list(labels)[-_MAX_LABELS:]:
        reader = OutputReader(Metric(name="any", goal="max", label=label))
        reader.scan(output)
        with suppress(NoScore):
            found[label] = reader.series().score()
    return found


class _Label:
    def __init__(self, label: str) -> None:
        self._label, words = label, label.rstrip(" :=").split()
        self._first_word = words[0].lower()
        self._wordings: dict[tuple[str, bool], tuple[float, re.Match[str]]] = {}
        """The last value and match for each wording (the words before the label) in the log."""
        # The label `acc` must not match inside `val_acc`, `train/acc` or `accuracy`.
        self._regex = re.compile(
            rf"(?={re.escape(words[0][0])})(?<![\w/@-])(?<!\w\.)"
            + r"\s+".join(map(re.escape, words))
            + r"""(?:\s*[(\[]%[)\]])?['"]?"""
            + r"(?:\s*(?P<sign>[:=])[=>]*|\s*[|│]|\s+(?:is|was|of|-+>?):?(?=\s)|(?=\s))",
            re.IGNORECASE,
        )

    def may_match(self, text: str) -> bool:
        return self._first_word in text.lower()

    def find(self, line: str, is_plain: bool = False) -> list[Value]:
        """In `acc: 0.8, best acc: 0.9`, the label `acc` means the one with no word before it."""
        found = []
        for match in self._regex.finditer(line):
            value = _number_after(line, match.end())
            # Skip a mere mention of the label, and the start of a longer one, as in `acc 5: 0.99`.
            if match["sign"] or not (isinstance(value, str) or _RANK.match(line, match.end())):
                found.append((value, match))
        if len(found) > 1:
            found = [each for each in found if not _word_before(line, each[1].start())] or found
        values = []
        for value, match in found:
            values.append(value)
            if is_plain and not isinstance(value, str):
                before = line[: match.start()].encode().translate(_ONE_DIGIT)
                wording = _wording(before), not match["sign"]
                if len(self._wordings) < _MAX_WORDINGS or wording in self._wordings:
                    self._wordings[wording] = value, match
        return values

    def ambiguity(self, only_last_counts: bool) -> str:
        """Returns a message if the label has several wordings and the choice changes the score."""
        last = self._wordings.values()
        if len({repr(value) for value, _ in last} if only_last_counts else last) < 2:
            return ""
        matches = [match for _, match in last][-4:]
        words = [_word_before(each.string, each.start()) for each in matches]
        choices = " or ".join(
            f"`label: {word} {self._label}`"
            if word and words.count(word) == 1
            else f"`pattern: '{_pattern_for(match)}'`"
            for word, match in zip(words, matches, strict=True)
        )
        return (
            f"the label '{self._label}' matches numbers on lines that are worded differently. Say "
            f"which is the score, with {choices}"
        )


_RANK = re.compile(r" \d+ ?[:=]\s*[-+.\d]")
_ONE_DIGIT = bytes.maketrans(b"123456789", b"000000000")  # Makes most lines cache hits.
_NAMED_NUMBER = re.compile(r"(?:[^\W\d]+[\s:=#\[('\"]*)?-?(?:\d[\w.]*|\b(?:nan|inf)\b)")


@lru_cache(1024)
def _wording(before: bytes) -> str:
    """The words of a line before the label, but not `epoch 3`, `loss: 0.2` or the time."""
    words = re.findall(r"\w+", _NAMED_NUMBER.sub(" ", before.decode().lower()))
    return " ".join(word for word in words if word != "final")  # Being last says as much.


def _pattern_for(label: re.Match[str]) -> str:
    """Suggests a pattern that matches the lines that begin as this one does."""
    parts = NUMBER.split(label.string[: label.end()])
    spelled = r"\S+".join(re.sub(r"([][(){}.*+?|^$\\])", r"\\\1", each) for each in parts)
    return "^" + re.sub(r"\s+", r"\\s*", f"{spelled} ").replace("'", "''") + "([0-9.]+)"


def _word_before(line: str, position: int) -> str:
    word = re.search(r"(?<!\S)[^\W\d]+(?= $)", line[max(position - _LONGEST_NUMBER, 0) : position])
    return word[0] if word and parse_number(word[0]) is None else ""


def _number_after(line: str, position: int) -> Value:
    """Returns the text instead if the number is part of a list, fraction or time, or has a unit."""
    if plain := _PLAIN.match(line, position):
        return float(plain[1])
    start = _opening_end(line, position, len(line))
    if number := NUMBER.match(line, start):
        rest = line[number.end() : number.end() + 2]
        in_list = "[" in line[position:start] and not rest.startswith("]")
        if not in_list and not (re.match(r"\w", rest) or _FRACTION.match(line, number.end())):
            value = parse_number(number[0])
            if value is not None:
                return value
    return line[position:].strip()


def _opening_end(line: str, start: int, end: int) -> int:
    return _OPENING.match(line, start, end).end()  # type: ignore[union-attr]


_PATTERN_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?P<\w+>|\(\??|\)", re.DOTALL)
_WILDCARD = re.compile(r"(?<!\\)\.[*+{]|\\[DSw]|\[\^")
_ENDS_IN_SIGN = re.compile(r"[:=]\]?(?:\\s|[ ?*+])*$")
_UNUSUAL = r"(?<![\w.])(?=[-+−]|[0-9.]+e|[0-9]+,[0-9]{3}|nan|inf)"


class _Pattern:
    """The pattern's group only locates the number, which is then read whole from the line."""

    def __init__(self, pattern: str) -> None:
        self._regex = re.compile(pattern, re.MULTILINE)
        self._before, opening, inside, self._after = _around_group(pattern)
        # `([0-9.]+)` would pass over a line with -0.35 or nan, and so give an earlier value. Where
        # the pattern skips text, its group may be narrow in order to pass over ordinary numbers.
        is_exact = re.search(r"\w\w", self._before) and not _WILDCARD.search(self._before)
        lead = r"(?:[a-z][\w.]*\()?" if is_exact else _UNUSUAL
        number = rf"(?i:{lead}{NUMBER.pattern}(?![/:]?[0-9]))"
        if is_exact and _ENDS_IN_SIGN.search(self._before):
            number += r"|(?i:[a-z<?][\w/<>]*|-+(?!\S))"  # It must not skip `acc: None` either.
        self._spells_fraction = bool(re.match(r"(?:\\s|[ *+?\\\[(]|(?<=\(\?):)*[/:]", self._after))
        with suppress(re.error):  # A look-behind cannot be widened.
            widened = f"{self._before}{opening}{inside}|{number}){self._after}"
            self._regex = re.compile(widened, re.MULTILINE)

    def may_match(self, text: str) -> bool:
        return bool(self._regex.search(text))

    def find(self, line: str, is_plain: bool = False) -> list[Value]:
        return [self._whole_number(line, *each.span(1)) for each in self._regex.finditer(line)]

    def ambiguity(self, only_last_counts: bool) -> str:
        return ""

    def _whole_number(self, line: str, start: int, end: int) -> Value:
        if start < 0:
            return ""
        text = line[start:end]
        if (plain := _PLAIN.match(line, start)) and plain.end() == end:
            return float(text)
        if not self._spells_fraction and _FRACTION.match(line, end):
            return line[start:].strip()
        # A sign or a point that the pattern matches before its group is not part of the number.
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
    """Splits a pattern into what precedes its group, the opening bracket, its body and the rest."""
    opened: list[re.Match[str]] = []
    for token in _PATTERN_TOKEN.finditer(pattern):
        if token[0].startswith("("):
            opened.append(token)
        elif token[0] == ")" and opened and (group := opened.pop())[0] != "(?":
            inside = pattern[group.end() : token.start()]
            return pattern[: group.start()], group[0], inside, pattern[token.end() :]
    return pattern, "", "", ""
