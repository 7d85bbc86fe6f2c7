"""Catches rows that would pass for an experiment of their own: a misspelt name, or a total."""

import unicodedata
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from seedsweep.errors import InputError
from seedsweep_analysis.experiments import Experiment
from seedsweep_analysis.factors import grouped
from seedsweep_analysis.wording import listed, text_of

_SUMMARIES = ("total", "grandtotal", "sum", "mean", "average", "avg", "median", "std", "stdev")


def refuse(places: Mapping[Experiment, str]) -> None:
    """`places` has each experiment's first row."""
    for alike in grouped(
        places, lambda e: (_fold(e.name), *map(_fold, e.factors.values()))
    ).values():
        for first, second in pairwise(alike):
            if {run.seed for run in first.runs}.isdisjoint(run.seed for run in second.runs):
                raise InputError(
                    f"{places[first]} has {first.name!r}, and {places[second]} has "
                    f"{second.name!r}. Spell them alike if they are one experiment, or clearly "
                    "apart if they are two."
                )
    for experiment in _lone(list(places)):
        for column, value in {**experiment.factors, "experiment": experiment.name}.items():
            if _fold(value) in _SUMMARIES:
                raise InputError(
                    f"{places[experiment]} looks like a summary of the other rows, not a run. "
                    f"Remove it, or give --where '{column}!={value}'."
                )


def notes(experiments: Sequence[Experiment]) -> list[str]:
    names = listed(experiment.name for experiment in _lone(experiments))
    return [f"Only one row, where others have more: {names}. Check its settings."] if names else []


def _lone(experiments: Sequence[Experiment]) -> list[Experiment]:
    lone = [experiment for experiment in experiments if len(experiment.runs) == 1]
    return lone if len(lone) < len(experiments) else []


def _fold(value: Any) -> str:
    text = unicodedata.normalize("NFKC", text_of(value)).casefold()
    return "".join(filter(str.isprintable, "".join(text.split()))).rstrip(".:")
