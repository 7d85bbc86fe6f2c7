"""The usual names of columns, and the factors (settings) that tell experiments apart."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from seedsweep_analysis.formatting import label, text_of, without_prefix

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

# Names as `canonical` spells them, in order of preference.
MODEL = ("model", "modelname", "method", "algorithm", "algo", "arch", "architecture", "variant")
DATA = ("dataset", "datasetname", "data", "benchmark", "env", "envid", "envname", "environment")
PROBLEM = (*DATA, "task", "taskname", "horizon", "predlen", "predictionlength")
# These name a task beside a method, but a table with nothing else to rank compares their values.
LIKELY_TASK = tuple(
    name + suffix
    for name in ("game", "problem", "scenario", "corpus", "environment", "task", "dataset")
    for suffix in ("", "name", "id")
)
SIZE = ("parameters", "parametersm", "numparameters", "nparameters", "numparams", "nparams")
EPOCH = ("epoch", "epochs", "numepochs", "nepochs", "maxepochs", "trainepochs")

# Columns of results.csv. `sharpness` is already the name of the parameter that asks for it.
SHARPNESS, RUN_DIR = "measured_sharpness", "run_dir"
AT_EPOCH = re.compile(r"(.+)@epoch([1-9]\d{0,8})", re.IGNORECASE)


@cache
def canonical(column: str) -> str:
    """One spelling for names such as `Random Seed`, `random_seed` and `params.random-seed`."""
    return re.sub(r"[\W_]+", "", without_prefix(column).lower())


def first_named(columns: Iterable[str], usual_names: Sequence[str]) -> str | None:
    found = [column for column in columns if canonical(column) in usual_names]
    return min(found, key=lambda column: usual_names.index(canonical(column)), default=None)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups the items by key, in the order in which the keys first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def key_of(factors: Mapping[str, Any], columns: Iterable[str]) -> tuple[str, ...]:
    return tuple(text_of(factors.get(column)) for column in columns)


def distinguishing(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """A small set of columns that tells the rows apart, preferring the model and the data."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    columns.sort(
        key=lambda c: (
            canonical(c) not in MODEL,
            canonical(c) not in DATA,
            canonical(c) not in PROBLEM,
            canonical(c) in SIZE,
        )
    )

    texts = {column: [text_of(row.get(column)) for row in rows] for column in columns}

    def distinct(chosen: Sequence[str]) -> int:
        return len(set(zip(*(texts[column] for column in chosen), strict=True))) or 1

    headline = [c for c in columns if canonical(c) in MODEL + DATA and distinct([c]) > distinct([])]
    return fewest([c for c in columns if c not in headline], distinct, headline)


def fewest(
    columns: Sequence[str], measure: Callable[[Sequence[str]], int], kept: Sequence[str]
) -> list[str]:
    """`kept`, and the columns without which the measure would fall. Earlier ones are preferred."""
    chosen, reached = list(kept), measure(kept)
    for column in columns:
        if (more := measure([*chosen, column])) > reached:
            chosen, reached = [*chosen, column], more
    for column in chosen[len(kept) :][::-1]:
        fewer = [other for other in chosen if other != column]
        if measure(fewer) == reached:
            chosen = fewer
    return chosen


def experiment_names(factors: Sequence[Mapping[str, Any]], fallback: str) -> list[str]:
    """Distinct names: from the column `experiment`, else a few factors, else all of them."""
    columns = distinguishing(factors) or [c for c in factors[0] if canonical(c) in MODEL + DATA]
    for names in (
        [text_of(each.get("experiment")) for each in factors],
        [label({column: each[column] for column in columns}) or fallback for each in factors],
    ):
        if len(set(names) - {""}) == len(factors):
            return names
    return [", ".join(f"{column}={value!r}" for column, value in each.items()) for each in factors]
