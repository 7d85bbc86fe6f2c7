"""How often each 95% interval covers the truth, on the study's 122 distributions.

    python benchmarks/analysis_coverage.py main.csv

Each experiment's 100 scores stand for its true distribution, from which n seeds are drawn with
replacement. Width is the median width, in standard deviations of the scores (for the win
probability, as a probability).
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seedsweep_analysis import Analysis, analyze_files
from seedsweep_analysis.stats import Floats, intervals
from seedsweep_analysis.stats.comparison import MIN_SEEDS, win_probability
from seedsweep_analysis.stats.intervals import Interval

SEEDS = (5, 6, 10, 20, 50, 100)
CLOSE = 0.9
FIGURES: dict[str, tuple[Callable[[Floats], Interval | None], Callable[[Floats], float]]] = {
    "mean": (intervals.mean_interval, np.mean),
    "median": (intervals.median_interval, np.median),
    "std": (intervals.std_interval, np.std),
    "cvar": (intervals.cvar_interval, intervals.cvar),
}

Trial = tuple[float, float, list[Interval | None]]
"""The truth, the unit of width, and an interval for each draw."""


class Coverage(NamedTuple):
    figure: str
    seeds: int
    average: float
    worst: float
    width: float
    shown: float


def measure(analysis: Analysis, draws: int, seeds: Sequence[int] = SEEDS) -> Iterator[Coverage]:
    generator = np.random.default_rng(0)
    populations = [np.array([*each.losses.values()]) for each in analysis.experiments]
    for figure, (interval, truth) in FIGURES.items():
        for n in (n for n in seeds if n >= intervals.MIN_SEEDS[figure]):
            trials = [
                (truth(each), each.std(), [*map(interval, generator.choice(each, (draws, n)))])
                for each in populations
            ]
            yield _coverage(figure, n, trials)
    for paired, figure in ((True, "win, shared seeds"), (False, "win, separate seeds")):
        for n in (n for n in seeds if n >= MIN_SEEDS):
            trials = list(_wins(analysis, n, draws, paired, generator))
            yield _coverage(figure, n, trials)
            # Most pairs never overlap, and any interval covers those.
            yield _coverage(f"{figure}, close pairs", n, [t for t in trials if t[0] < CLOSE])


def _wins(
    analysis: Analysis, n: int, draws: int, paired: bool, generator: np.random.Generator
) -> Iterator[Trial]:
    for pair in (each for group in analysis.groups for each in group.comparisons):
        a = np.array([*pair.a.losses.values()])
        b = np.array([pair.b.losses[seed] for seed in pair.a.losses])
        found = []
        for picks, others in generator.integers(len(a), size=(draws, 2, n)):
            rival = enumerate(b[picks]) if paired else enumerate(b[others], n)
            found.append(win_probability(dict(enumerate(a[picks])), dict(rival))[1])
        yield pair.win_probability, 1.0, found


def _coverage(figure: str, seeds: int, trials: Sequence[Trial]) -> Coverage:
    covered, widths, shown = [], [], []
    for truth, unit, found in trials:
        ends = np.array([each for each in found if each])
        shown.append(len(ends) / len(found))
        covered.append(np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])))
        widths.append(np.median(ends[:, 1] - ends[:, 0]) / unit)
    figures = np.mean(covered), np.min(covered), np.median(widths), np.mean(shown)
    return Coverage(figure, seeds, *map(float, figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="the study's scores, as main.csv or epochs.csv")
    parser.add_argument("--draws", type=int, default=400, help="for each experiment or pair")
    args = parser.parse_args()
    print("| interval | seeds | average coverage | worst coverage | width | shown |")
    print("| --- " * 6 + "|")
    for row in measure(analyze_files(args.table, ["mae:min", "accuracy:max"]), args.draws):
        print(
            f"| {row.figure} | {row.seeds} | {row.average:.1%} | {row.worst:.0%} "
            f"| {row.width:.2f} | {row.shown:.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
