"""The gauges of one sweep's scores. Their number and the length of their labels are capped."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from seedsweep_core.published import (
    HISTOGRAM_BINS,
    MAX_OTHER_METRICS,
    ExperimentStatistics,
    PublishedStatistics,
)
from seedsweep_core.spec import MAX_RUNS
from seedsweep_core.values import digest

_MAX_EXPERIMENTS_WITH_GAUGES = 100
_MAX_HISTOGRAMS = 50
_MAX_STATISTICS = 24
_MAX_LABEL = 250

Sample = tuple[str, tuple[str, ...], float]
"""A family's name, the labels after `namespace` and `sweep`, and the value."""


@dataclass(frozen=True, slots=True)
class Scores:
    """One metric of one experiment."""

    experiment: str
    metric: str
    seeds: int
    statistics: dict[str, float]
    outcomes: dict[str, int]
    histogram: list[int]

    def samples(self) -> Iterator[Sample]:
        labels = self.experiment, self.metric
        yield "score_seeds", labels, self.seeds
        for outcome, count in self.outcomes.items():
            yield "experiment_runs", (self.experiment, outcome), count
        for statistic, value in self.statistics.items():
            yield "score", (*labels, statistic), value
        low, high = (self.statistics.get(end, math.nan) for end in ("min", "max"))
        for place, count in enumerate(self.histogram):
            center = low + (high - low) * (place + 0.5) / len(self.histogram)
            yield "score_bin_runs", (*labels, f"{place:02}"), count
            yield "score_bin_center", (*labels, f"{place:02}"), center


def scores_of(published: PublishedStatistics) -> list[Scores]:
    """Each experiment's first metric comes first, so it is the last to lose its histogram."""
    found: dict[tuple[str, str], Scores] = {}
    counted: set[str] = set()
    for each in (
        *published.experiments[:_MAX_EXPERIMENTS_WITH_GAUGES],
        *published.other_metrics[:MAX_OTHER_METRICS],
    ):
        experiment, metric = _label(each.name), _label(each.metric)
        if (experiment, metric) in found:
            continue
        outcomes = {"ok": each.n, "diverged": each.diverged, "failed": each.failed}
        first = experiment not in counted and len(counted) < _MAX_EXPERIMENTS_WITH_GAUGES
        histogram = each.histogram[:HISTOGRAM_BINS] if len(found) < _MAX_HISTOGRAMS else []
        found[experiment, metric] = Scores(
            experiment,
            metric,
            seeds=_count(each.n),
            statistics=dict(islice(_statistics(each), _MAX_STATISTICS)),
            outcomes={name: _count(count) for name, count in outcomes.items() if first},
            histogram=[_count(count) for count in histogram],
        )
        counted.add(experiment)
    return list(found.values())


def _statistics(published: ExperimentStatistics) -> Iterator[tuple[str, float]]:
    for name, value in chain(published.values.items(), published.percentiles.items()):
        if value is not None and math.isfinite(value):
            yield _label(name), value


def _label(text: str) -> str:
    """Shortens a long name, and adds a hash so that similar names stay distinct."""
    return text if len(text) <= _MAX_LABEL else f"{text[: _MAX_LABEL - 9]}…{digest(text)[:8]}"


def _count(number: int) -> int:
    """Clamps a count, because one that overflows a float would fail the whole scrape."""
    return max(0, min(number, MAX_RUNS))
