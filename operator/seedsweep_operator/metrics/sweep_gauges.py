"""The sweeps' gauges. They are rebuilt at each scrape, so a deleted sweep's series disappear."""

from collections.abc import Iterable, Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from seedsweep_core.published import PublishedStatistics, Verdict
from seedsweep_core.status import Phase, Status
from seedsweep_operator.metrics.score_gauges import Sample, Scores, scores_of
from seedsweep_operator.work_queue import Key

_OF_A_METRIC = ("experiment", "metric")
# For each metric, its help text and then its labels after `namespace` and `sweep`.
FAMILIES: dict[str, tuple[str, ...]] = {
    "phase": ("1 for the phase that the sweep is in.", "phase"),
    "waiting": ("1 while the sweep is waiting, with the reason.", "reason"),
    "runs": ("The sweep's runs by state.", "state"),
    "progress_ratio": ("Progress from 0 to 1. Unfinished runs count by their epochs.",),
    "time_left_seconds": ("The estimated training time left, at the current pace.",),
    "training_pods": ("Training pods that are running.",),
    "gpu_seconds_total": ("Each training pod's time, multiplied by its GPUs.",),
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
    for verdict in get_args(Verdict) if status.verdict else ():
        yield "expectations", (verdict,), verdict == status.verdict
    if scores:
        yield "scores_interim", (), status.interim is not None
    for each in scores:
        yield from each.samples()
