"""Where the variance comes from: the spread from one source of randomness, beside the total."""

from collections.abc import Sequence
from dataclasses import dataclass

from seedsweep_analysis.runs.experiments import Experiment, Seed
from seedsweep_analysis.runs.factors import grouped, key_of

_PARAMETERS = ("seed_varies", "held_seed")


@dataclass(frozen=True)
class VarianceSources:
    """One configuration, run with all sources of randomness (`total`) and with each alone."""

    name: str
    total: Experiment | None
    parts: dict[Experiment, str]
    """The experiments in which one source varies, each with the name of that source."""

    @property
    def rows(self) -> dict[Experiment, str]:
        return ({self.total: "all"} if self.total else {}) | self.parts

    @property
    def worst_seed(self) -> Seed | None:
        """The worst seed of `total`. In each part, it has the same draws of the varying source."""
        losses = self.total.losses if self.total else {}
        return max(losses, key=losses.__getitem__, default=None)

    def at_worst_seed(self, experiment: Experiment) -> float | None:
        seed = self.worst_seed
        loss = None if seed is None else experiment.losses.get(seed)
        return None if loss is None else experiment.metric.sign * loss


def tail_length(experiment: Experiment) -> float | None:
    stats = experiment.distribution
    return None if stats.cvar is None or stats.median is None else abs(stats.cvar - stats.median)


def variance_sources(experiments: Sequence[Experiment]) -> list[VarianceSources]:
    if not any(each.source for each in experiments):
        return []
    columns = sorted({c for each in experiments for c in each.factors} - {*_PARAMETERS})
    found = []
    for alike in grouped(experiments, lambda e: (e.metric, key_of(e.factors, columns))).values():
        parts = [each for each in alike if each.source]
        names = {each: str(each.source) for each in parts}
        if len({each.value("held_seed") for each in parts}) > 1:
            names = {each: f"{each.source} (held seed {each.value('held_seed')})" for each in parts}
        total = next((each for each in alike if not each.source), None)
        if parts:
            name = (total or parts[0]).name_without(_PARAMETERS) or parts[0].name
            found.append(VarianceSources(name, total, names))
    return found
