"""The sweeps' gauges. They are made anew at each scrape, so a deleted sweep's series disappear."""

from collections.abc import Iterable
from itertools import islice

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from seedsweep.handoff import Figures
from seedsweep_operator.status import Phase, Status
from seedsweep_operator.summary import finite_figures
from seedsweep_operator.work_queue import Key

MAX_EXPERIMENTS = 100
_MAX_STATISTICS = 50


class Gauges(Collector):
    def __init__(self) -> None:
        self._sweeps: dict[Key, tuple[Status, Figures | None]] = {}

    def show(self, key: Key, status: Status, figures: Figures | None) -> None:
        if figures:
            figures = Figures(experiments=figures.experiments[:MAX_EXPERIMENTS])
        self._sweeps[key] = status, figures

    def forget(self, key: Key) -> None:
        self._sweeps.pop(key, None)

    def collect(self) -> Iterable[GaugeMetricFamily]:
        def family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(
                f"seedsweep_{name}", meaning, labels=("namespace", "sweep", *labels)
            )

        phases = family("phase", "1 for the phase that the sweep is in.", "phase")
        runs = family("runs", "The sweep's runs by state.", "state")
        outcomes = family("experiment_runs", "Analysed runs by outcome.", "experiment", "outcome")
        scores = family(
            "score", "A statistic of the headline metric.", "experiment", "metric", "statistic"
        )
        for key, (status, figures) in self._sweeps.copy().items():
            for phase in Phase:
                phases.add_metric([*key, phase.value], phase is status.phase)
            for state in ("done", "failed", "missing") if status.runs else ():
                runs.add_metric([*key, state], getattr(status.runs, state))
            for each in figures.experiments if figures else ():
                counts = {"ok": each.n, "diverged": each.diverged, "failed": each.failed}
                for outcome, count in counts.items():
                    outcomes.add_metric([*key, each.name, outcome], count)
                for statistic, value in islice(finite_figures(each).items(), _MAX_STATISTICS):
                    scores.add_metric([*key, each.name, each.metric, statistic], value)
        return phases, runs, outcomes, scores
