"""The errors and the seeds of `until`, on the study's 122 distributions.

    python benchmarks/sequential_stopping.py main.csv

Each experiment's 100 scores stand for its true distribution, from which up to 100 seeds are drawn
with replacement. Seeds are counted as a sweep trains them: to the end of the deciding round.
"""

import argparse
from itertools import combinations
from pathlib import Path

import numpy as np

from seedsweep_analysis import Analysis, analyze_files
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.stats import Floats, sequential
from seedsweep_analysis.stats.intervals import ERROR
from seedsweep_analysis.verdicts.ranking import Group

MOST = 100
CLOSE = 0.9
"""A pair is close if the better wins less often than this."""


class Simulation:
    def __init__(self, analysis: Analysis, draws: int) -> None:
        self._analysis, self._draws = analysis, draws
        self._generator = np.random.default_rng(0)

    def identical(self) -> dict[str, float]:
        """Two experiments with one distribution, so that any winner is false."""
        rates = [
            np.mean(_duel(self._draw(each), self._draw(each), ERROR)[0] != 0)
            for each in self._analysis.experiments
        ]
        return {"false winners": float(np.mean(rates))}

    def pairs(self) -> dict[str, dict[str, float]]:
        """Each pair of models as a sweep of its own."""
        rows = []
        for pair in (pair for group in self._analysis.groups for pair in _all_pairs(group)):
            a, b = pair
            truth = np.sign(_losses(b)[:, None] - _losses(a)).mean()
            winner, seeds = _duel(self._draw(a), self._draw(b), ERROR)
            close = (1 + abs(truth)) / 2 < CLOSE
            rows.append((close, seeds.mean(), np.mean(winner == 0), np.mean(winner * truth < 0)))
        table = np.array(rows)
        kinds = {"all": table, "clear": table[table[:, 0] == 0], "close": table[table[:, 0] == 1]}
        names = ("seeds", "undecided", "wrong")
        return {
            kind: {"pairs": len(part), **dict(zip(names, part[:, 1:].mean(axis=0), strict=True))}
            for kind, part in kinds.items()
        }

    def groups(self) -> dict[str, float]:
        """All models on one data set as one sweep, with the error split over its pairs."""
        spent, by_pair = [], []
        for group in self._analysis.groups:
            drawn = {each: self._draw(each) for each in group.experiments}
            needed = {each: np.zeros(self._draws) for each in drawn}
            pairs = _all_pairs(group)
            for a, b in pairs:
                seeds = _duel(drawn[a], drawn[b], ERROR / len(pairs))[1]
                by_pair.append(seeds.mean())
                needed |= {each: np.maximum(needed[each], seeds) for each in (a, b)}
            spent += [each.mean() for each in needed.values() if pairs]
        return {"seeds a pair": float(np.mean(by_pair)), "an experiment": float(np.mean(spent))}

    def means(self, precision: float) -> dict[str, float]:
        """`precision` is in standard deviations of the scores."""
        sizes = sequential.round_sizes(sequential.fewest_for_a_mean(ERROR), MOST)
        covered, spent = [], []
        for each in self._analysis.experiments:
            losses, drawn = _losses(each), self._draw(each)
            misses = np.array([abs(drawn[:, :n].mean(axis=1) - losses.mean()) for n in sizes])
            margins = np.array(
                [
                    drawn[:, :n].std(axis=1) * sequential.margin_in_deviations(n, ERROR)
                    for n in sizes
                ]
            )
            promised = np.maximum(margins, precision * losses.std())
            stops = margins <= precision * losses.std()
            stops[-1] = True
            last = stops.argmax(axis=0)
            covered.append((misses <= promised)[last, np.arange(self._draws)].mean())
            spent.append(np.take(sizes, last).mean())
        return {
            "seeds": float(np.mean(spent)),
            "average coverage": float(np.mean(covered)),
            "worst coverage": min(covered),
        }

    def _draw(self, experiment: Experiment) -> Floats:
        return self._generator.choice(_losses(experiment), (self._draws, MOST))


def _all_pairs(group: Group) -> list[tuple[Experiment, Experiment]]:
    return list(combinations(group.experiments, 2))


def _losses(experiment: Experiment) -> Floats:
    return experiment.metric.sign * experiment.scores


def _duel(a: Floats, b: Floats, error: float) -> tuple[sequential.Integers, sequential.Integers]:
    winner, seeds = sequential.first_winner(a, b, error)
    sizes = np.array(sequential.round_sizes(sequential.fewest_to_win(error), MOST))
    return winner, sizes[sizes.searchsorted(seeds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--draws", type=int, default=400)
    args = parser.parse_args()
    simulation = Simulation(analyze_files(args.file, ["mae:min", "accuracy:max"]), args.draws)
    rows = {"identical": simulation.identical(), **simulation.pairs()}
    rows["whole groups"] = simulation.groups()
    rows |= {f"mean to ±{each} std": simulation.means(each) for each in (1, 0.5)}
    for name, figures in rows.items():
        print(f"{name:18}", *(f"{label} {value:.4g}" for label, value in figures.items()), sep="  ")


if __name__ == "__main__":
    main()
