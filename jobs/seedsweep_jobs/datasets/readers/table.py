"""Reads a CSV table with a row per sample, whose target the user names.

Where a column could mean two things, as whole numbers could be classes, amounts or ids, the reader
stops and names the parameter that settles it.
"""

import re
import sys
import unicodedata
from array import array
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import numpy as np

from seedsweep_core.errors import InputError
from seedsweep_core.numerals import is_missing, readings
from seedsweep_core.tabular import read_delimited
from seedsweep_core.user_text import printable
from seedsweep_jobs.datasets.options import DataOptions
from seedsweep_jobs.datasets.readers.csv_cells import (
    VALUE,
    decimal_mark,
    finite_numbers,
    open_text,
    position_of,
)
from seedsweep_jobs.datasets.readers.splits import (
    SPLIT_NAMES,
    Array,
    ParsedData,
    mean_and_scale,
    split_and_scale,
    split_of,
    without_targets,
)

MAX_CATEGORIES = 100
MAX_VALUES = 2**29
_ROWS_AT_ONCE = 2000
_MOST_QUESTIONS = 10
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|index|idx))|.*[a-z]I[dD]")
_ROW_NUMBERS = ("", "Unnamed: 0")  # As pandas and R head them.
_SPLIT_OF_WORD = {word: place for place, words in enumerate(SPLIT_NAMES) for word in words}


@dataclass
class _Column:
    title: str
    file: str
    lines: "array[int]"
    """Each row's line in the file. All columns share it."""
    declared_text: bool
    numbers: "array[float]" = field(default_factory=lambda: array("d"))
    """NaN for a cell that is not a number."""
    texts: list[str] = field(default_factory=list)
    """The cells that are not numbers, which include the missing ones."""

    def extend(self, cells: tuple[str, ...], decimal: str) -> None:
        if not self.declared_text and (numbers := finite_numbers(cells, decimal)):
            self.numbers.fromlist(numbers)
            return
        read = {c: None if self.declared_text else finite_numbers([c], decimal) for c in {*cells}}
        self.numbers.fromlist([(read[cell] or [np.nan])[0] for cell in cells])
        self.texts += [sys.intern(cell) for cell in cells if not read[cell]]

    @property
    def values(self) -> Array:
        return np.frombuffer(self.numbers)

    @property
    def is_text(self) -> bool:
        return len(self.texts) == len(self.numbers)

    def error(self, problem: str, text: str | None = None) -> InputError:
        """With `text`, the message names the first line that has it."""
        place = self.file
        if text is not None:
            row = np.flatnonzero(np.isnan(self.values))[self.texts.index(text)]
            place += f", line {self.lines[row]}"
        return InputError(f"{place}, column '{self.title}': {problem}")

    def check_numbers(self, otherwise: str) -> None:
        if stray := next((text for text in self.texts if not _is_gap(text)), None):
            raise self.error(f"'{stray:.60}' is not a plain number. Correct it{otherwise}", stray)

    def categories(self, otherwise: str) -> tuple[Array, Array]:
        """The distinct texts in sorted order, and each row's position among them."""
        names = sorted({*self.texts})
        spellings: dict[str, str] = {}
        for name in () if self.declared_text else names:
            if (other := spellings.setdefault(_plainly(name), name)) != name:
                raise self.error(
                    f"it has both '{other:.60}' and '{name:.60}'. Spell them alike, or if they "
                    f"differ in meaning, {otherwise}",
                    name,
                )
        positions = {name: position for position, name in enumerate(names)}
        return np.array(names), np.array([positions[text] for text in self.texts], np.int64)


def read_table(file: Path, name: str, options: DataOptions, named: bool) -> ParsedData:
    """With `named`, also gives `x` and `y` unscaled, for a module that has its own loss."""
    features, targets = _read_columns(file, name, options)
    notes: list[str] = []
    count = len(features[0].numbers)
    order, sizes = _given_splits(features, count, notes)
    y, classes = _targets(targets, options) if targets else (None, None)
    y = None if y is None else y[order]
    split = split_of(name, sizes, y)
    x, one_hot = _features(features, order[split.rows[0]], options, name, notes)
    x = x[order]
    if y is None:
        parsed = without_targets(name, sizes, f"{name} has no `target_column`")
    else:
        mean, scale = mean_and_scale(x[split.rows[0]], (0,))
        scaling = np.where(one_hot, 0, mean), np.where(one_hot, 1, scale)
        train, validation, test = ((x[rows], y[rows]) for rows in split.rows)
        parsed = split_and_scale(name, train, validation, test, scaling)
        parsed.split = split
    if named:
        parsed.add_named("x", x.astype(np.float32))
        if y is not None:
            parsed.add_named("y", y)
    parsed.split.names, parsed.split.classes = order, classes
    if y is not None and classes is not None and len(lone := classes[np.bincount(y) == 1]):
        notes.append(f"{name}: only one row has the class {' or '.join(lone):.200}")
    parsed.notes += notes
    return parsed


def _read_columns(
    file: Path, name: str, options: DataOptions
) -> tuple[list[_Column], list[_Column]]:
    """Returns the columns that may be features, and the targets."""
    given = options.target_column
    titles = [given] if isinstance(given, str) else given or []
    wanted = {title.strip().lower() for title in (*titles, *(options.columns or ()))}
    with open_text(file, name) as text:
        grid = read_delimited(text, name, lambda cell: cell.lower() in wanted)
        header, rows = grid.header, grid.rows()
        if not (chunk := list(islice(rows, _ROWS_AT_ONCE))):
            raise InputError(f"{name} has no rows below a row that names each column")

        def positions(columns: list[str]) -> list[int]:
            found = [position_of(column.strip(), header, name) for column in columns]
            if twice := [header[i] for i in found if header.count(header[i]) > 1]:
                raise InputError(f"{name} has two columns called '{twice[0]}'; rename one")
            return found

        targets, as_text = positions(titles), positions(options.categorical_columns)
        left_out = {*targets, *positions(options.ignore_columns)}
        chosen = positions(options.columns) if options.columns else range(len(header))
        if not (features := [i for i in dict.fromkeys(chosen) if i not in left_out]):
            raise InputError(f"{name} has no column left to use as a feature")
        lines = array("q")
        columns = {i: _Column(header[i], name, lines, i in as_text) for i in (*features, *targets)}
        cells = {row[i] for _, row in chunk[:200] for i in columns if i not in as_text}
        decimal = decimal_mark({*filter(readings, cells)}, grid.separator, name)
        if options.target_kind == "classes":  # They may be words, numbers, or some of each.
            for i in targets:
                words = any(row[i] and not readings(row[i]) for _, row in chunk)
                columns[i].declared_text |= words
        while chunk:
            lines.extend(line for line, _ in chunk)
            by_column = list(zip(*(row for _, row in chunk), strict=True))
            for i, column in columns.items():
                column.extend(by_column[i], decimal)
            chunk = list(islice(rows, _ROWS_AT_ONCE))
    return [columns[i] for i in features], [columns[i] for i in targets]


def _is_gap(cell: str) -> bool:
    return is_missing(cell) or cell.lower() == "nan"


def _plainly(text: str) -> str:
    """Without the differences that typing and copying make, and that rarely mean anything."""
    words = unicodedata.normalize("NFKC", printable(text, "")).casefold().split()
    return " ".join(words).rstrip(".") or text


def _given_splits(
    features: list[_Column], count: int, notes: list[str]
) -> tuple[Array, list[int | None]]:
    """Removes a column of train, val and test. Returns the rows by split, and the splits' sizes."""
    for column in features:
        words = {text.lower() for text in {*column.texts}}
        if column.is_text and not column.declared_text and words <= _SPLIT_OF_WORD.keys():
            places = np.array([_SPLIT_OF_WORD[text.lower()] for text in column.texts])
            sizes = np.bincount(places, minlength=3).tolist()
            if sizes[0]:  # Otherwise it is an ordinary word, such as `valid`.
                features.remove(column)
                notes.append(f"{column.file}: the column '{column.title}' gives each row's split")
                return np.argsort(places, kind="stable"), [size or None for size in sizes]
    return np.arange(count), [count, None, None]


def _targets(columns: list[_Column], options: DataOptions) -> tuple[Array, Array | None]:
    """Returns class numbers with the classes' names, or else a column of values for each target."""
    first, kind = columns[0], options.target_kind
    if columns[1:] and kind == "classes":
        raise first.error("classes must be in one column, but `target_column` names several")
    for column in columns:
        # In a column of words, `none` and `-` are usual names for a class.
        words = ("none", "-") if column.is_text else ()
        gaps = (t for t in column.texts if _is_gap(t) and t.lower() not in words)
        if (gap := next((t for t in gaps if not (t and column.declared_text)), None)) is not None:
            fix = f". If '{gap}' is a class, set `target_kind: classes`" * bool(gap)
            raise column.error(f"the target is missing. Fill it in, or remove the row{fix}", gap)
    as_classes = "set `target_kind: classes`"
    if first.is_text and not columns[1:] and kind != "numbers":
        classes, codes = first.categories(as_classes)
        if not kind and (all(map(VALUE.fullmatch, classes)) or 2 * len(classes) > len(codes)):
            raise first.error(
                f"its {len(classes):,} values, such as '{classes[0]:.60}', are not plain numbers, "
                f"and do not look like classes. Write plain numbers, or {as_classes}"
            )
    else:
        for column in columns:
            column.check_numbers("" if kind else f", or if it is a class, {as_classes}")
        values, codes = np.unique(first.values, return_inverse=True)
        whole = bool((values % 1 == 0).all())
        if columns[1:] or kind == "numbers" or not (kind or whole):
            return np.stack([column.values for column in columns], 1).astype(np.float32), None
        if not kind and len(values) > 2:
            raise first.error(
                f"it holds {len(values):,} different whole numbers, from {values[0]:.0f} to "
                f"{values[-1]:.0f}, which could be classes or amounts. In `params`, {as_classes} "
                "to classify, or `target_kind: numbers` for regression"
            )
        classes = (values.astype(np.int64) if whole else values).astype(str)
    if len(classes) < 2:
        raise first.error(f"every row has the target '{classes[0]:.60}'; choose another column")
    return codes.astype(np.int64), classes


def _features(
    columns: list[_Column], training: Array, options: DataOptions, name: str, notes: list[str]
) -> tuple[Array, Array]:
    """Returns [rows, features], and whether each feature is 0 or 1 for a category or a gap."""
    blocks: list[Array] = []
    text_columns, questions, room = [], [], MAX_VALUES
    for column in columns:
        if column.title in _ROW_NUMBERS and column is columns[0] and _names_rows(column):
            notes.append(f"{name}: its first column, which names the rows, is ignored")
        elif column.is_text and all(map(_is_gap, {*column.texts})):
            notes += [f"{name}: the column '{column.title}' is empty"] * bool(column.title)
        else:
            try:
                if not (options.columns or column.declared_text):
                    _refuse_id(column)
                if column.is_text:
                    blocks.append(_one_hot(column, room))
                    text_columns.append(f"'{column.title}' ({blocks[-1].shape[1]})")
                else:
                    blocks += _numbers(column, training, options.fill_missing)
                room -= blocks[-1].size
            except InputError as error:
                questions.append(str(error))
    if questions:  # All at once, so that one edit can answer them.
        raise InputError("\n".join(questions[:_MOST_QUESTIONS]))
    if not blocks:
        raise InputError(f"{name} has no column left to use as a feature")
    if text_columns:
        notes.append(f"{name}: each category is a feature in {', '.join(text_columns):.300}")
    one_hot = chain.from_iterable([block.dtype == bool] * block.shape[1] for block in blocks)
    return np.concatenate(blocks, 1, dtype=np.float64), np.array([*one_hot])


def _names_rows(column: _Column) -> bool:
    return bool((column.values % 1 == 0).all()) or len({*column.texts}) == len(column.numbers)


def _refuse_id(column: _Column) -> None:
    """A model that sees an id can learn the order of the rows, which is often that of the class."""
    values = column.values
    if _ID_NAME.fullmatch(column.title):
        why = "its name is that of an id"
    elif (values % 1 == 0).all() and len(np.unique(values)) == len(values):
        why = "it has another whole number in every row, as an id does"
    else:
        return
    raise column.error(
        f"{why}. To leave it out, set `ignore_columns: [{column.title}]` in `params`. To use it, "
        "list all the features in `columns`"
    )


def _one_hot(column: _Column, room: int) -> Array:
    declare = f"set `categorical_columns: [{column.title}]`"
    names, codes = column.categories(declare)
    words = [name for name in names.tolist() if not _is_gap(name)]
    many = len(words) > min(MAX_CATEGORIES, len(codes) / 2)
    if not column.declared_text and (many or all(map(VALUE.fullmatch, words))):
        raise column.error(
            f"its {len(words):,} different values, such as '{words[0]:.60}', are not plain "
            f"numbers, and do not look like categories. In `params`, set `ignore_columns: "
            f"[{column.title}]` to leave it out, or {declare} to make each value a feature"
        )
    if len(names) * len(codes) > room:
        raise column.error(
            f"with a feature for each of its {len(names):,} categories, the table would have over "
            f"{MAX_VALUES:,} values. Leave it out, or number them for an embedding in an .npz file"
        )
    return np.asarray(codes[:, None] == np.arange(len(names)))


def _numbers(column: _Column, training: Array, fill: bool) -> list[Array]:
    """The column, and if it has gaps, a second one that marks them."""
    column.check_numbers(f", or for categories, set `categorical_columns: [{column.title}]`")
    values = column.values[:, None]
    if not column.texts:
        return [values]
    gaps = np.isnan(values)
    if not fill:
        raise column.error(
            f"a value is missing ({gaps.sum():,} in this column). In `params`, set `fill_missing: "
            "true` to use the mean of the training rows, or list the column in `ignore_columns`",
            column.texts[0],
        )
    known = values[training][~gaps[training]]
    return [np.where(gaps, known.mean() if len(known) else 0, values), gaps]
