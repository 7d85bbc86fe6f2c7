"""The sweeps' gauges. They are rebuilt at each scrape, so a deleted sweep's series disappear.

Whatever the store holds, the number of series and the length of their labels are capped.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from seedsweep_core.published import HISTOGRAM_BINS, MAX_OTHER_METRICS, PublishedStatistics, Verdict
from seedsweep_core.spec import MAX_RUNS
from seedsweep_core.status import Phase, Status
from seedsweep_core.values import digest
from seedsweep_operator.metrics.queues import waits_its_turn
from seedsweep_operator.model.job_view import parse_time
from seedsweep_operator.model.progress import finite
from seedsweep_operator.work_queue import Key

_MAX_EXPERIMENTS_WITH_GAUGES = 100
_MAX_HISTOGRAMS = 50
_MAX_STATISTICS = 24
_MAX_LABEL = 250

Sample = tuple[str, tuple[str, ...], float]
"""A family's name, the labels after `namespace` and `sweep`, and the value."""
_OF_A_METRIC = ("experiment", "metric")
# For each metric, its help text and then its labels after `namespace` and `sweep`.
FAMILIES: dict[str, tuple[str, ...]] = {
    "phase": ("1 for the phase that the sweep is in.", "phase"),
    "waiting": ("1 while the sweep is waiting, with the reason.", "reason"),
    "queued": ("1 while the sweep only waits for other work to end.",),
    "runs": ("The sweep's runs by state.", "state"),
    "progress_ratio": ("Progress from 0 to 1. Unfinished runs count by their epochs.",),
    "time_left_seconds": ("The estimated training time left, at the current pace.",),
    "training_pods": ("Training pods that are running.",),
    "gpu_seconds_total": ("The time that each pod has had a node, multiplied by its GPUs.",),
    "oldest_run_start_time_seconds": ("When the oldest run in status.running began.",),
    "overdue_run": ("1 for a run that takes far longer than others.", "experiment", "seed", "node"),
    "bad_gpu": ("1 for a GPU that the sweep has found to be bad.", "node", "device"),
    "retries_total": ("How many times a failed command has been tried again.",),
    "preemptions_total": ("Training pods that were stopped or lost.",),
    "scores_interim": ("1 while the scores describe only the runs so far.",),
    "expectations": ("1 for the verdict on the sweep's expectations.", "verdict"),
    "experiment_runs": ("Analysed runs by outcome.", "experiment", "outcome"),
    "score": ("A statistic of a metric over the seeds.", *_OF_A_METRIC, "statistic"),
    "score_seeds": ("The number of finite scores in the statistics.", *_OF_A_METRIC),
    "score_bin_runs": ("Runs in one of the equal bins from min to max.", *_OF_A_METRIC, "bin"),
    "score_bin_center": ("The score at the center of a histogram bin.", *_OF_A_METRIC, "bin"),
}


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
        values = chain(finite(each.values), finite(each.percentiles))
        outcomes = {"ok": each.n, "diverged": each.diverged, "failed": each.failed}
        first = experiment not in counted and len(counted) < _MAX_EXPERIMENTS_WITH_GAUGES
        histogram = each.histogram[:HISTOGRAM_BINS] if len(found) < _MAX_HISTOGRAMS else []
        found[experiment, metric] = Scores(
            experiment,
            metric,
            seeds=_count(each.n),
            statistics={_label(name): value for name, value in islice(values, _MAX_STATISTICS)},
            outcomes={name: _count(count) for name, count in outcomes.items() if first},
            histogram=[_count(count) for count in histogram],
        )
        counted.add(experiment)
    return list(found.values())


def _label(text: str) -> str:
    """Shortens a long name, and adds a hash so that similar names stay distinct."""
    return text if len(text) <= _MAX_LABEL else f"{text[: _MAX_LABEL - 9]}…{digest(text)[:8]}"


def _count(number: int) -> int:
    """Clamps a count, because one that overflows a float would fail the whole scrape."""
    return max(0, min(number, MAX_RUNS))


class Gauges(Collector):
    def __init__(self) -> None:
        self._sweeps: dict[Key, tuple[Status, list[Scores]]] = {}

    def show(self, key: Key, status: Status, statistics: PublishedStatistics | None) -> None:
        self._sweeps[key] = status, scores_of(statistics) if statistics else []

    def forget(self, key: Key) -> None:
        self._sweeps.pop(key, None)

    def collect(self) -> Iterable[Metric]:
        families = {
            name: (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
                f"seedsweep_{name}", meaning, labels=("namespace", "sweep", *labels)
            )
            for name, (meaning, *labels) in FAMILIES.items()
        }
        for key, (status, scores) in self._sweeps.copy().items():
            for name, labels, value in _samples(status, scores):
                families[name].add_metric((*key, *labels), value)
        return families.values()


def _samples(status: Status, scores: list[Scores]) -> Iterator[Sample]:
    for phase in Phase:
        yield "phase", (phase.value,), phase is status.phase
    wait = status.condition("Waiting")
    reason = wait.reason if wait and wait.status == "True" else None
    yield "waiting", (reason or "None",), reason is not None
    yield "queued", (), bool(wait and reason and waits_its_turn(wait))
    for state in ("done", "failed", "missing") if status.runs else ():
        yield "runs", (state,), getattr(status.runs, state)
    yield "progress_ratio", (), status.fraction_done or 0
    if status.phase.is_final or status.phase is Phase.ANALYZING:
        yield "time_left_seconds", (), 0
    elif status.seconds_left is not None:
        yield "time_left_seconds", (), status.seconds_left
    yield "training_pods", (), status.training_pods
    yield "gpu_seconds_total", (), status.gpu_seconds
    yield "retries_total", (), status.retries
    yield "preemptions_total", (), status.preemptions
    if status.running:
        oldest = min(parse_time(run.since) for run in status.running)
        yield "oldest_run_start_time_seconds", (), oldest.timestamp()
    # Sets, because the status shortens names, and a series may be served only once.
    for run in {(r.experiment, str(r.seed), r.node) for r in status.running if r.overdue}:
        yield "overdue_run", run, 1
    for gpu in {(each.node, each.device) for each in status.bad_gpus}:
        yield "bad_gpu", gpu, 1
    for verdict in get_args(Verdict) if status.verdict else ():
        yield "expectations", (verdict,), verdict == status.verdict
    if scores:
        yield "scores_interim", (), status.interim is not None
    for each in scores:
        yield from each.samples()
