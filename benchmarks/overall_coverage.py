"""How often the intervals across tasks hold the true value, and a tie is called a win.

Each simulated study draws its seeds from fixed populations: made-up ones, or with `--study` those
of the study's forecasters. docs/explanation/statistics.md has the results.
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from seedsweep_analysis.stats import Floats, aggregates

Rng = np.random.Generator
# For each method, the population of scores on each task.
Methods = Sequence[Sequence[Floats]]
Populations = Callable[[Rng, int], Methods]


def made_up(rng: Rng, tasks: int) -> Methods:
    shapes = [rng.normal, lambda size: -rng.lognormal(0, 0.8, size), rng.uniform]
    spreads = rng.uniform(0.3, 1.5, tasks)
    return [
        [rng.normal() + spread * shapes[task % 3](size=400) for task, spread in enumerate(spreads)]
        for _ in range(4)
    ]


def of_the_study(file: Path) -> Populations:
    scores = defaultdict(lambda: defaultdict(list))
    with file.open() as rows:
        for row in (row for row in csv.DictReader(rows) if row["mae"]):
            scores[row["dataset"], row["horizon"]][row["model"]].append(-float(row["mae"]))
    full = [
        [np.array(each) for each in task.values()] for task in scores.values() if len(task) == 4
    ]

    def populations(rng: Rng, tasks: int) -> Methods:
        return list(zip(*(full[each] for each in rng.permutation(len(full))[:tasks]), strict=True))

    return populations


def coverage(populations: Populations, tasks: int, seeds: int, studies: int, rng: Rng) -> Floats:
    """The shares of studies in which each interval holds the truth, and of false wins."""
    found = []
    for _ in range(studies):
        methods = populations(rng, tasks)
        samples = [[rng.choice(each, seeds) for each in method] for method in methods]
        # As in a report, the runs at hand give each task's scale.
        low, high = np.min(samples, axis=(0, 2)), np.max(samples, axis=(0, 2))
        a, b = rng.permutation(len(methods))[:2]
        truth, sample = (
            [(x - lo) / (hi - lo) for x, lo, hi in zip(each[a], low, high, strict=True)]
            for each in (methods, samples)
        )
        iqm = aggregates.iqm_interval(sample, rng)
        wins = aggregates.improvement(samples[a], samples[b])[1]
        twin = [rng.choice(each, seeds) for each in methods[a]]
        tie = aggregates.improvement(samples[a], twin)[1]
        found.append(
            (
                iqm.low <= aggregates.iqm(truth) <= iqm.high,
                wins.low <= aggregates.improvement(methods[a], methods[b])[0] <= wins.high,
                not tie.low <= 0.5 <= tie.high,
            )
        )
    return np.mean(found, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--study", type=Path, help="the study's table of scores")
    parser.add_argument("--studies", type=int, default=500)
    args = parser.parse_args()
    sources = {"made up": made_up} | ({"study": of_the_study(args.study)} if args.study else {})
    print("scores, tasks, seeds: IQM covered, improvement covered, tie called a win")
    for name, populations in sources.items():
        for tasks, seeds in (2, 5), (8, 3), (8, 5), (22, 5), (8, 20):
            shares = coverage(populations, tasks, seeds, args.studies, np.random.default_rng(0))
            print(f"{name}, {tasks}, {seeds}: {', '.join(f'{each:.1%}' for each in shares)}")


if __name__ == "__main__":
    main()
