"""Sentences on a run that was trained again: whether it matches the stored run, and if not, why."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from seedsweep_analysis.formatting import counted, exactly, listed
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_core.records import RunRecord


def on_replay(
    experiment: Experiment,
    stored: RunRecord,
    again: RunRecord,
    changes: Mapping[str, tuple[Any, Any]] | None,
) -> Iterator[str]:
    """`changes` has the device and versions that differ, and is None if the runs are identical."""
    run = f"Seed {stored.seed} of {experiment.name}"
    scores = listed(
        f"{name} {exactly(again.metrics.get(name))}"
        + f" against {exactly(was)} stored" * (was != again.metrics.get(name))
        for name, was in stored.metrics.items()
    )
    scores = scores or f"status {again.status}, and {stored.status} as stored"
    if changes is None:
        yield f"{run} is identical, bit for bit: {scores}."
    else:
        yield f"{run} is not identical: {scores}.{_first_difference(stored, again)}"
        changed = listed((f"{name} ({was}, now {now})" for name, (was, now) in changes.items()), 9)
        yield (
            f"These differ from the stored run, and can change the rounding: {changed}."
            if changed
            else "Its device and recorded versions are the same. Look for a generator that "
            "the seed does not reach, or for a package that has changed."
        )
    losses, own = experiment.losses.values(), experiment.losses[stored.seed]
    if not math.isinf(own) and len(losses) > 1:
        rank, seeds = sum(loss < own for loss in losses) + 1, counted(len(losses), "stored seed")
        yield f"By {experiment.metric.name} it ranks {rank} of {seeds}."


def _first_difference(stored: RunRecord, again: RunRecord) -> str:
    for name, values in stored.series.items():
        pairs = zip(values, again.series.get(name, ()), strict=False)
        if epoch := next((n for n, (a, b) in enumerate(pairs, 1) if a != b), None):
            return f" Its {name} first differs at epoch {epoch}."
    return ""
