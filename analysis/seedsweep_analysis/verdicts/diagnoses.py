"""Finds problems in the runs: failures with one cause, and settings that had no effect."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from seedsweep_analysis.runs.experiments import Experiment, Seed
from seedsweep_analysis.runs.factors import grouped
from seedsweep_analysis.stats.significance import SIGNIFICANCE

if TYPE_CHECKING:
    from seedsweep_core.records import Failure

_DIGITS = re.compile(r"0x[0-9a-f]+|\d+")


@dataclass(frozen=True)
class FailureGroup:
    """Runs that failed in the same way, with the first one's failure as an example."""

    example: "Failure"
    seeds: dict[Experiment, list[Seed]]


def group_failures(experiments: list[Experiment]) -> list[FailureGroup]:
    """Groups by exit code, message and last line of the log, ignoring numbers. Largest first."""
    groups: dict[tuple[int | None, str], FailureGroup] = {}
    for experiment in experiments:
        for run in experiment.runs:
            if failure := run.failure:
                text = _DIGITS.sub("0", f"{failure.message}\n{last_line(failure)}")
                group = groups.setdefault((failure.exit_code, text), FailureGroup(failure, {}))
                group.seeds.setdefault(experiment, []).append(run.seed)
    return sorted(groups.values(), key=lambda group: -sum(map(len, group.seeds.values())))


def last_line(failure: "Failure") -> str:
    return failure.log_tail.strip().rpartition("\n")[2]


def identical_experiments(experiments: Sequence[Experiment]) -> list[list[Experiment]]:
    """Sets of experiments with equal scores on every seed, more often than chance can explain."""
    varying = [each for each in experiments if each.distribution.std and not each.source]
    alike = grouped(varying, lambda e: (e.metric, *e.losses, *e.losses.values())).values()
    if len(alike) == len(varying):
        return []
    # Coarse scores often coincide, and so the tie rate between all other runs sets the bar.
    counts = Counter(loss for same in alike for loss in same[0].losses.values())
    ties = sum(math.comb(count, 2) for count in counts.values())
    tie_rate = (ties + 1) / (math.comb(counts.total(), 2) + 1)
    pairs = math.comb(len(varying), 2)
    rare = (same for same in alike if pairs * tie_rate ** len(same[0].losses) < SIGNIFICANCE)
    return [same for same in rare if same[1:]]
