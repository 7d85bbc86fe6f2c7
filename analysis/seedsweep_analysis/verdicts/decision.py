"""Which experiment of a group to choose. Every sentence on who is better comes from a Decision."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.stats.intervals import ERROR, MIN_SEEDS, Interval, best_mean_interval
from seedsweep_analysis.stats.significance import surely_more_often
from seedsweep_analysis.verdicts.comparisons import Comparison

Kind: TypeAlias = Literal["winner", "safer", "too few seeds", "no clear winner"]


@dataclass(frozen=True)
class Decision:
    against: Sequence[Comparison]
    """The leader against each other experiment that has a finished run, in their order of rank."""
    losers: Collection[Experiment]
    """The experiments that any comparison shows to be worse than another."""
    against_baseline: Sequence[Comparison] = ()

    @property
    def leader(self) -> Experiment:
        return self.against[0].a

    @cached_property
    def unsettled(self) -> list[Comparison]:
        return [each for each in self.against if not each.confirms]

    @property
    def trusted(self) -> bool:
        """Whether the leader is shown to be better than every other experiment."""
        return not self.unsettled

    @property
    def beaten(self) -> list[Experiment]:
        return [each.b for each in self.against if each.confirms]

    @cached_property
    def contenders(self) -> list[Experiment]:
        """The leader, and those that cannot be told from it. Most of their runs have a score."""
        rivals = (each.b for each in self.unsettled)
        return [self.leader, *(e for e in rivals if self.leader.mostly_lost or not e.mostly_lost)]

    @cached_property
    def choice(self) -> Experiment | None:
        """The winner; or, of those that the means leave in the race, the only one that is safe."""
        if self.trusted:
            return self.leader
        untested = (
            each for each in self.unsettled if each.outcome in ("constant", "too few seeds")
        )
        if any(each.b in self.contenders for each in untested):
            return None
        left = [self.leader, *(each.b for each in self.unsettled)]
        safest = min(left, key=lambda each: (each.lost[0] / each.lost[1], _worst(each)))
        safe = all(riskier(each, safest) for each in left if each is not safest)
        return safest if safe and safest not in self.losers else None

    @property
    def kind(self) -> Kind:
        if self.choice:
            return "winner" if self.trusted else "safer"
        return "too few seeds" if self.pair.outcome == "too few seeds" else "no clear winner"

    @cached_property
    def pair(self) -> Comparison:
        """The comparison on which the decision turns: the leader against its nearest rival."""
        pairs = self.unsettled or self.against
        return next((each for each in pairs if each.b is self.choice), pairs[0])

    @cached_property
    def seeds_to_settle(self) -> int | None:
        """The seeds a side that would probably decide `pair`, if more seeds can do that."""
        if self.trusted or self.pair.outcome not in ("too close", "too few seeds"):
            return None
        # With too few seeds nothing was tested, so the tests to come are not counted yet.
        tests = max(self.pair.tests, len(self.against))
        return self.pair.means.seeds_to_show(ERROR / tests)

    @cached_property
    def leader_interval(self) -> Interval | None:
        """The 95% interval of the leader's mean, allowing for its being picked as the best."""
        sign = self.leader.metric.sign
        # A rival that stays in the race only through the leader's lost runs is no source of luck.
        behind = {e.b for e in self.unsettled if e.a.without_score and e.mean_winner is e.a}
        own, *rivals = (sign * each.scores for each in self.contenders if each not in behind)
        interval = best_mean_interval(own, rivals)
        return interval and interval.times(sign)


def runs_beyond(experiment: Experiment, other: Experiment) -> int:
    """How many of its finite scores are worse than every finite score of the other."""
    return int((experiment.metric.sign * experiment.scores > _worst(other)).sum())


def riskier(experiment: Experiment, other: Experiment) -> bool:
    """Whether its bad seeds are clearly worse, or more frequent, than the other's."""
    (lost, runs), (other_lost, other_runs) = experiment.lost, other.lost
    if lost and not other_lost and other_runs >= runs:
        return True
    if experiment.mostly_lost and not other.mostly_lost:
        return True
    if min(runs, other_runs) < MIN_SEEDS["cvar"]:
        return False
    # If the two were alike, each of the worst runs would be as likely to belong to either.
    return surely_more_often((lost + runs_beyond(experiment, other), runs), other.lost)


def _worst(experiment: Experiment) -> float:
    return max(experiment.finite_losses.values(), default=math.inf)
