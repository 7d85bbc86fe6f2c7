"""What else, besides the seed, could be behind an experiment's scores, and why runs have none."""

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from seedsweep_analysis.formatting import exactly, listed
from seedsweep_analysis.runs.experiments import Experiment, Run, Seed
from seedsweep_analysis.runs.factors import grouped
from seedsweep_analysis.stats import intervals, normality

if TYPE_CHECKING:
    from seedsweep_core.ledger import DeterminismCheck
    from seedsweep_core.records import Failure, RunRecord

_DIGITS = re.compile(r"0x[0-9a-f]+|\d+")


@dataclass(frozen=True)
class Failures:
    """Runs that failed in the same way."""

    example: "Failure"
    """That of the first run."""
    seeds: dict[Experiment, list[Seed]]


def equal_failures(experiments: list[Experiment]) -> list[Failures]:
    """Equal means the same exit code, message and last line of the log, numbers aside."""

    def cause(failure: "Failure") -> tuple[int | None, str]:
        return failure.exit_code, _DIGITS.sub("0", f"{failure.message}\n{last_line(failure)}")

    failed = [(e, run.seed, run.failure) for e in experiments for run in e.runs if run.failure]
    found = []
    for cases in sorted(
        grouped(failed, lambda case: cause(case[2])).values(), key=lambda c: -len(c)
    ):
        by_experiment = grouped(cases, lambda case: case[0])
        seeds = {each: [seed for _, seed, _ in own] for each, own in by_experiment.items()}
        found.append(Failures(cases[0][2], seeds))
    return found


def last_line(failure: "Failure") -> str:
    return failure.log_tail.strip().rpartition("\n")[2]


def by_device(experiment: Experiment) -> list[Experiment]:
    """The experiment's runs on each device model, if there were several."""
    finished: list[Run] = [run for run in experiment.runs if run.status in ("ok", "diverged")]
    devices = grouped(finished, lambda run: run.device or "unknown device")
    if len(devices) < 2:
        return []
    return [Experiment(name, {}, experiment.metrics, devices[name]) for name in sorted(devices)]


def determinism_verdict(check: "DeterminismCheck") -> str:
    first, second = _place(check.first), _place(check.second)
    where = f"both times on {first}" if first == second else f"on {first}, then on {second}"
    opening = f"Seed {check.first.seed} was trained twice, {where}"
    if check.second.status == "failed":
        cause = f" ({check.second.failure.message})" if check.second.failure else ""
        return f"{opening}, but the repeat failed{cause}, so the check says nothing."
    if check.agrees:
        scope = " on this hardware" if check.first.device == check.second.device else ""
        return (
            f"{opening}, and gave exactly the same {listed(check.compared) or 'result'}: "
            f"training is deterministic, so the spread{scope} comes from the seed."
        )
    differences = (
        f"{name} {exactly(a)} against {exactly(b)}"
        for name, (a, b) in check.compared.items()
        if a != b
    )
    return f"{opening}, and gave {listed(differences)}: the spread is not the seed's alone."


def why_no_interval(experiment: Experiment, figure: str) -> str:
    """For `mean`, `median`, `std` or `cvar`."""
    needed = intervals.MIN_SEEDS[figure]
    counts_diverged = figure in ("median", "cvar")
    if counts_diverged and experiment.losses and getattr(experiment.distribution, figure) is None:
        return "unbounded: runs diverged"
    if experiment.distribution.constant:
        return "no interval: all scores tie"
    if len(experiment.losses if counts_diverged else experiment.scored) < needed:
        return f"an interval needs {needed} seeds"
    return "no interval: the worst scores tie"


def why_no_normality_test(experiment: Experiment) -> str:
    if experiment.distribution.n < normality.MIN_SCORES:
        return f"the test needs {normality.MIN_SCORES} seeds"
    return "not testable: all scores tie"


def seeds_needed(experiment: Experiment, precision: float | None) -> dict[float, int | None]:
    """Seeds for the mean to within ±margin: the one asked for, or round ones near today's."""
    figures = experiment.distribution
    if figures.mean_interval is None or not figures.std:
        return {}
    if precision is None:
        margin = figures.std / math.sqrt(figures.n) * 2
        power = math.floor(math.log10(margin))
        ladder = [float(f"{m}e{p}") for p in range(power - 1, power + 2) for m in (1, 2, 5)]
        place = sum(step <= margin for step in ladder)
        margins = [ladder[place], ladder[place - 1], ladder[place - 2]]
    else:
        margins = [precision]
    return {margin: intervals.seeds_for_margin(figures.std, margin) for margin in margins}


def _place(record: "RunRecord") -> str:
    device = record.device or "an unknown device"
    return f"{device} at {record.host}" if record.host else device
