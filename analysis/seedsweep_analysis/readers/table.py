"""A table as columns of text that knows where each row came from, and the reading of its cells."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from seedsweep_analysis.formatting import listed, without_prefix
from seedsweep_analysis.runs.factors import canonical
from seedsweep_analysis.stats import Floats
from seedsweep_core import numerals
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.numerals import is_missing, readings
from seedsweep_core.user_text import without_colours

SEED, STATUS, FILE = "seed", "status", "file"
INDEX = "index"
"""The column that pandas and R leave unnamed in the header."""

LOG = "_log"
"""The column with the key of each row's log."""

CONFIGURED = ("params.", "config.")
MEASURED = ("metrics.", "summary.")
"""The sections in which MLflow and Weights & Biases keep what was set, and what was logged."""


@dataclass
class Log:
    """What one run logged as it trained: the steps and the values of each series, in order."""

    axis: str
    steps: dict[str, Floats] = field(default_factory=dict)
    series: dict[str, list[float]] = field(default_factory=dict)


@dataclass
class Table:
    columns: dict[str, list[str]]
    """An empty cell is an empty string."""
    places: list[str]
    """Where each row came from, such as `runs.csv, line 7`."""
    renamed: dict[str, str] = field(default_factory=dict)
    """New names by old ones, so that options may still use the name that the file has."""
    axis: str | None = None
    """If each row stands for a run's log, the column that says how far the run came."""
    logs: dict[str, Log] = field(default_factory=dict)
    settings: set[str] = field(default_factory=set)
    """The columns that are known to be settings."""
    notes: list[str] = field(default_factory=list)

    def find(self, name: str, section: tuple[str, ...] = CONFIGURED) -> str | None:
        """The column of that name; else the one that differs in case, punctuation or prefix.

        Of a setting and a measurement with one name, it is the one in `section`.
        """
        if name in self.columns:
            return name
        known = self.renamed | {column: column for column in self.columns}
        alike = [column for column in known if canonical(column) == canonical(name) != ""]
        alike = [column for column in alike if without_prefix(column) == name] or alike
        if len({without_prefix(column) for column in alike}) == 1:
            alike = [column for column in alike if column.startswith(section)] or alike
        alike = list(dict.fromkeys(known[column] for column in alike))
        if len(alike) > 1:
            raise InputError(
                f"'{name}' could mean the columns {listed(alike)}. Give the column's full name."
            )
        return alike[0] if alike else None

    def column(self, name: str, option: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        raise InputError(f"{option}: there is no column '{name}'. {suggest(name, self.columns)}")

    def rename(self, column: str, name: str) -> None:
        if column != name:
            self.set_aside(name)
            self.columns = {name if c == column else c: cells for c, cells in self.columns.items()}
            self.renamed[column] = name

    def set_aside(self, name: str) -> None:
        """Renames the column of this name, if there is one, so that another can take the name."""
        if name in self.columns:
            self.rename(name, f"{name} (other)")

    def take(self, rows: Sequence[int]) -> "Table":
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return replace(self, columns=columns, places=[self.places[row] for row in rows])

    def place_of(self, column: str, cell: str) -> str:
        return self.places[self.columns[column].index(cell)]


def stack(tables: Iterable[Table]) -> Table:
    """Puts the tables one below the other. Columns that differ only in spelling become one."""
    whole = Table({}, [])
    for table in tables:
        lacking = {canonical(name): name for name in whole.columns if name not in table.columns}
        for name, cells in table.columns.items():
            target = name if name in whole.columns else lacking.pop(canonical(name), name)
            whole.columns.setdefault(target, [""] * len(whole.places)).extend(cells)
        whole.places += table.places
        whole.renamed |= table.renamed
        for cells in whole.columns.values():
            cells += [""] * (len(whole.places) - len(cells))
    return whole


# A setting such as `007`, `10%` or `[64]` stays as it is spelt.
_KEPT_AS_TEXT = re.compile(r"0\d|.*[%\])]$")


def read_scores(table: Table, column: str, decimal: str | None) -> list[float | None]:
    """The column as numbers, with None for an empty cell. A percentage becomes a fraction."""
    try:
        return numerals.read_column(table.columns[column], decimal)
    except numerals.UnreadableNumber as error:
        fix = "Correct the cell, or leave it empty"
        if isinstance(error, numerals.AmbiguousNumber):
            fix = "Give --decimal , or --decimal . to say which mark is the decimal one"
        place = table.place_of(column, error.cell)
        raise InputError(f"{place}: {column} is '{error.cell[:60]}', {error}. {fix}.") from None


def read_settings(cells: list[str], decimal: str | None) -> list[Any]:
    """Converts numbers and booleans, so that `96` and `96.0` are the same setting."""
    found = {cell: readings(cell) for cell in set(cells)}
    # Beside other words, `none` is a value like them.
    blank = {"", "-"}
    if all(each or is_missing(cell) for cell, each in found.items()):
        blank = {cell for cell, each in found.items() if not each or cell.lower() == "nan"}
    mark = decimal or ("," if numerals.decimal_marks(found.values()) == {","} else ".")
    settings = {
        cell: None if cell in blank else _setting(cell, each.get(mark))
        for cell, each in found.items()
    }
    return [settings[cell] for cell in cells]


def _setting(cell: str, number: float | None) -> Any:
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    if number is None or not math.isfinite(number) or _KEPT_AS_TEXT.match(cell):
        return unicodedata.normalize("NFC", " ".join(without_colours(cell).split()))
    if number.is_integer() and abs(number) < 2**64:
        return int(cell) if cell.isdecimal() else int(number)
    return number


def as_number(cell: str) -> float | None:
    return next(iter(readings(cell).values()), None)


def has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def mostly(truths: Iterable[bool]) -> bool:
    counted = list(truths)
    return 2 * sum(counted) > len(counted)
