"""How often the leader's interval covers its true mean, and the contenders hold the true best.

    python benchmarks/leader_coverage.py [main.csv]

Equal experiments are the hardest case, since luck alone picks the leader. With the study's table,
each of its experiments also stands for the distribution of all experiments in a sweep, and each of
its groups for a sweep of unequal ones.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seedsweep_analysis import analyze_files
from seedsweep_analysis.runs.experiments import Experiment, Metric, Run
from seedsweep_analysis.stats import Floats
from seedsweep_analysis.verdicts.ranking import rank

_LOSS = Metric("loss", "min")

Sweep = Callable[[np.random.Generator, int], tuple[Floats, Floats]]
"""Draws a row of losses for each experiment, with so many seeds, and gives their true means."""


class Rates(NamedTuple):
    plain: float
    """Coverage of the leader's ordinary t interval."""
    corrected: float
    holds_best: float
    any_false: float
    """How often any comparison or choice favours an experiment that has no better mean."""


def gaussian(means: Sequence[float]) -> Sweep:
    true = np.array(means, dtype=float)
    return lambda generator, seeds: (generator.normal(true, 1, (seeds, len(true))).T, true)


def resampled(groups: Sequence[Sequence[Floats]]) -> Sweep:
    def draw(generator: np.random.Generator, seeds: int) -> tuple[Floats, Floats]:
        group = groups[int(generator.integers(len(groups)))]
        rows = [generator.choice(each, seeds) for each in group]
        return np.array(rows), np.array([each.mean() for each in group])

    return draw


def measure(sweep: Sweep, seeds: int, sweeps: int) -> Rates:
    generator, found = np.random.default_rng(0), []
    for _ in range(sweeps):
        rows, means = sweep(generator, seeds)
        runs = ([Run(n, "ok", {"loss": x}) for n, x in enumerate(row)] for row in rows.tolist())
        experiments = [Experiment(str(n), {}, [_LOSS], own) for n, own in enumerate(runs)]
        true = dict(zip(experiments, means.tolist(), strict=True))
        [group] = rank(experiments, ())
        decision = group.decision
        assert decision
        intervals = decision.leader.distribution.mean_interval, decision.leader_interval
        covered = [
            bool(ends and ends.low <= true[decision.leader] <= ends.high) for ends in intervals
        ]
        best = min(experiments, key=true.__getitem__)
        false = any(each.confirms and true[each.a] >= true[each.b] for each in group.comparisons)
        if choice := decision.choice:
            false |= any(true[choice] >= true[each] for each in experiments if each is not choice)
        found.append([*covered, best in decision.contenders, false])
    return Rates(*np.mean(found, axis=0).tolist())


def _sweeps(table: Path | None) -> Iterator[tuple[str, Sweep]]:
    for count in (2, 5, 50):
        yield f"{count} equal, Gaussian", gaussian([0] * count)
    yield "20 spread over 3 standard deviations", gaussian(np.linspace(0, 3, 20).tolist())
    if table:
        groups = analyze_files(table, ["mae:min", "accuracy:max"]).groups
        losses = [[np.array([*each.losses.values()]) for each in g.experiments] for g in groups]
        for count in (2, 5, 50):
            alike = [[each] * count for group in losses for each in group]
            yield f"{count} equal, from the study", resampled(alike)
        yield "the study's groups", resampled([group for group in losses if group[1:]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", type=Path, help="the study's scores, as main.csv")
    parser.add_argument("--sweeps", type=int, default=1000, help="for each row of the table")
    parser.add_argument("--seeds", type=int, nargs="+", default=[5, 20])
    args = parser.parse_args()
    print("| experiments | seeds | plain | corrected | best among contenders | any false verdict |")
    for name, sweep in _sweeps(args.table):
        for seeds in args.seeds:
            rates = " | ".join(f"{rate:.1%}" for rate in measure(sweep, seeds, args.sweeps))
            print(f"| {name} | {seeds} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
