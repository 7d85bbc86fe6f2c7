"""Short, distinct names for the experiments of a table."""

from collections.abc import Mapping, Sequence
from typing import Any

from seedsweep_analysis.formatting import label, text_of
from seedsweep_analysis.runs.factors import DATA, MODEL, distinguishing, plain


def experiment_names(factors: Sequence[Mapping[str, Any]], fallback: str) -> list[str]:
    """The first of these that tells all apart: `experiment`, a few factors, every factor."""
    columns = distinguishing(factors) or [c for c in factors[0] if plain(c) in MODEL + DATA]
    for names in (
        [text_of(each.get("experiment")) for each in factors],
        [label({column: each[column] for column in columns}) or fallback for each in factors],
    ):
        if len(set(names) - {""}) == len(factors):
            return names
    return [", ".join(f"{column}={value!r}" for column, value in each.items()) for each in factors]
