"""Refuses rows that only look like runs: summaries of other rows, and misspelt or omitted names."""

import math
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import islice, pairwise
from typing import Any

from seedsweep_analysis.formatting import listed, text_of
from seedsweep_analysis.readers.options import NONE, Options
from seedsweep_analysis.readers.table import INDEX, SEED, Table, has_digit
from seedsweep_analysis.runs.experiments import Experiment, Metric
from seedsweep_analysis.runs.factors import MODEL, PROBLEM, canonical, grouped
from seedsweep_core.errors import InputError

_STATISTIC = (
    r"(?:grand ?)?total|sum|count|mean|average|avg|median|overall|min(?:imum)?|max(?:imum)?"
    r"|variance|sd|sem|ci|stderr|st(?:d|andard)?[ ._]*(?:dev(?:iation)?|err(?:or)?)|std"
)
_SUMMARY = re.compile(rf"(?:\W*(?:{_STATISTIC}))+\W*", re.IGNORECASE)
_ENDS_IN_SUMMARY = re.compile(rf".*(?<![a-z])(?:{_STATISTIC})\W*", re.IGNORECASE)
_LONGEST_LABEL = 60


def summary_labels(names: Collection[str]) -> list[str]:
    """Among the names of single runs, those such as `Mean`, `ours_std` and pandas' `25%`."""
    found = [name for name in names if _ENDS_IN_SUMMARY.fullmatch(name[-_LONGEST_LABEL:])]
    if 2 * len(found) > len(names) and all(map(has_digit, found)):
        return []  # As in `run3_max`, the word is part of every name.
    return found and found + [name for name in names if name in ("25%", "50%", "75%")]


def not_runs(table: Table, column: str, cells: Sequence[str], problem: str) -> InputError:
    places = listed((table.place_of(column, cell) for cell in cells), 4)
    values = listed((f"'{cell[:60]}'" for cell in cells), 4)
    groups = [[cell] for cell in cells] if "," in "".join(cells) else [cells]
    tests = (shlex.quote(f"{column}!={','.join(group)}") for group in groups)
    return InputError(
        f"{places}: {values} under {column} {problem}. Correct such rows, or leave them out with "
        f"--where {' --where '.join(tests)}."
    )


def refuse_summaries(table: Table, options: Options) -> None:
    """Looks for a label such as `Mean` in a column whose other cells number or date the runs."""
    settings = {*MODEL, *PROBLEM, *map(canonical, options.get("by", ()))}
    unseeded = options.get("seed") == NONE
    columns = table.columns if unseeded else [*islice(table.columns, 1), INDEX]
    for column in columns:
        if column == SEED or canonical(column) in settings:
            continue
        counts = Counter(table.columns.get(column, ()))
        found = summary_labels(counts) if sum(map(has_digit, counts)) > 1 else []
        # Beside seeds, a word that several rows have is a setting, such as a way of pooling.
        if found and (unseeded or column == INDEX or all(counts[each] == 1 for each in found)):
            hint = "if it is a setting, name its column after --by"
            raise not_runs(table, column, found, f"looks like a summary of runs ({hint})")


def refuse_means(
    table: Table,
    scores: Mapping[Metric, Sequence[float | None]],
    experiments: Iterable[Sequence[int]],
) -> None:
    """Finds a row with no label that is the mean of those above it, to more digits than theirs."""
    values = next(iter(scores.values()))
    for rows in experiments:
        total, count, places = 0.0, 0, 0
        for row in rows:
            if (value := values[row]) is None or not math.isfinite(value):
                continue
            own = -int(Decimal(repr(value)).as_tuple().exponent)
            if count >= 3 and own > min(places, 8):
                error = abs(value - total / count)
                if error <= 0.51 * 10.0 ** -min(own, 12) and value != values[rows[0]]:
                    raise InputError(
                        f"{table.places[row]} holds the mean of the rows above it, so it is not a "
                        "run. Remove it, and any other summary below the runs."
                    )
            total, count, places = total + value, count + 1, max(places, own)


def refuse_omitted_names(table: Table, factors: Sequence[str]) -> None:
    """Refuses a name that is only in the first row of its block, as exported merged cells are."""
    for column in (each for each in factors if canonical(each) in MODEL + PROBLEM):
        cells = table.columns[column]
        named = [row for row, cell in enumerate([*cells, "end"]) if cell]
        if named[0] == 0 and len(named) > 2 and all(b - a > 1 for a, b in pairwise(named)):
            raise InputError(
                f"{table.places[1]} has no {column}, which only the first row of each block has. "
                "Write it in every row."
            )


def refuse_misnamed(places: Mapping[Experiment, str]) -> None:
    """Refuses near-identical names, and one-row summaries. `places` has each one's first row."""
    for alike in grouped(
        places, lambda e: (_normalised(e.name), *map(_normalised, e.factors.values()))
    ).values():
        for first, second in pairwise(alike):
            if _rows_of(first).isdisjoint(_rows_of(second)):
                raise InputError(
                    f"{places[first]} has {first.name!r}, and {places[second]} has "
                    f"{second.name!r}. Spell them alike if they are one experiment, or give them "
                    "clearly different names if they are two."
                )
    for experiment in with_one_run(list(places)):
        for column, value in {**experiment.factors, "experiment": experiment.name}.items():
            if _SUMMARY.fullmatch(text_of(value)[:_LONGEST_LABEL]):
                raise InputError(
                    f"{places[experiment]} looks like a summary of the other rows. Rename it if it "
                    f"is a run, or else give --where {shlex.quote(f'{column}!={value}')}."
                )


def _rows_of(experiment: Experiment) -> set[tuple[Any, Any]]:
    """Each seed, with each of its steps in a log."""
    name = experiment.metric.name
    return {(run.seed, step) for run in experiment.runs for step in run.steps.get(name, [None])}


def with_one_run(experiments: Sequence[Experiment]) -> list[Experiment]:
    lone = [experiment for experiment in experiments if len(experiment.runs) == 1]
    return lone if len(lone) < len(experiments) else []


def _normalised(value: Any) -> str:
    text = unicodedata.normalize("NFKC", text_of(value)).casefold()
    return "".join(filter(str.isprintable, "".join(text.split()))).rstrip(".:")
