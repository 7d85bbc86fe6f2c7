"""How often a leader is wrongly trusted, and how often `until` stops on a false answer.

    python benchmarks/false_verdicts.py

Each sweep draws its scores from known distributions, and goes through the code that judges a real
one. A winner is wrong if it is better neither in the mean nor under most seeds. A precise mean is
wrong if it misses the mean of all seeds, which includes those that failed or diverged.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from seedsweep_analysis.runs.experiments import Experiment, Metric, Run
from seedsweep_analysis.stats import Floats
from seedsweep_analysis.verdicts.ranking import rank
from seedsweep_analysis.verdicts.until import SeedLosses, until_precise, until_ranked

MOST = 100
SEEDS = (5, 10, 30, 100)
PRECISIONS = (0.5, 1, 2)
"""In standard deviations of a typical seed."""

_LOSS = Metric("loss", "min")
_FAILED, _DIVERGED = np.nan, np.inf
_POPULATION = 400_000


class Source(NamedTuple):
    """Makes losses from standard Gaussian noise. The worst seeds can end without a score."""

    loss: Callable[[Floats], Floats] = np.asarray
    lost_above: float = np.inf
    fate: float = _FAILED

    def observed(self, noise: Floats) -> Floats:
        return np.where(noise > self.lost_above, self.fate, self.loss(noise))

    def true(self, noise: Floats) -> Floats:
        """A failed run had a score that nobody saw. A diverged run is worse than any score."""
        return self.loss(noise) if np.isnan(self.fate) else self.observed(noise)


class Scenario(NamedTuple):
    sources: Sequence[Source]
    correlation: float = 0
    """Between the experiments under one seed, as when the seed picks the data split."""
    shared_seeds: bool = True

    def noise(self, generator: np.random.Generator, seeds: int) -> Floats:
        common, *own = generator.normal(size=(len(self.sources) + 1, seeds))
        return self.correlation**0.5 * common + (1 - self.correlation) ** 0.5 * np.array(own)

    def observed(self, generator: np.random.Generator, seeds: int) -> list[Floats]:
        pairs = zip(self.sources, self.noise(generator, seeds), strict=True)
        return [source.observed(noise) for source, noise in pairs]

    def is_better(self) -> dict[tuple[int, int], bool]:
        """For each ordered pair. Experiments from one source are equal."""
        pairs = zip(self.sources, self.noise(np.random.default_rng(1), _POPULATION), strict=True)
        losses = [source.true(noise) for source, noise in pairs]
        return {
            (i, j): a.mean() < b.mean() - 0.02 or np.mean(a < b) > np.mean(a > b) + 0.01
            for i, a in enumerate(losses)
            for j, b in enumerate(losses)
        }


def _collapsing(noise: Floats) -> Floats:
    """One seed in ten fails to learn."""
    return noise + 38 * (noise > 1.2816)


GAUSSIAN, COLLAPSING = Source(), Source(_collapsing)
DISCRETE, BINARY = Source(np.round), Source(lambda noise: 2.0 * (noise > 0))
# 0.524 cuts off the worst 30% of seeds, and 1.2816 the worst 10%.
FAILING, DIVERGING = Source(lost_above=0.524), Source(lost_above=0.524, fate=_DIVERGED)
SCENARIOS = {
    "Gaussian": Scenario([GAUSSIAN] * 2),
    "Gaussian, correlated by seed": Scenario([GAUSSIAN] * 2, correlation=0.9),
    "Gaussian, separate seeds": Scenario([GAUSSIAN] * 2, shared_seeds=False),
    "Gaussian, five experiments": Scenario([GAUSSIAN] * 5),
    "discrete": Scenario([DISCRETE] * 2),
    "two values": Scenario([BINARY] * 2),
    "10% collapse on both sides": Scenario([COLLAPSING] * 2),
    "10% collapse on one side": Scenario([COLLAPSING, GAUSSIAN]),
    "the worst 10% fail on one side": Scenario([Source(lost_above=1.2816), GAUSSIAN]),
    "the worst 30% fail on one side": Scenario([FAILING, GAUSSIAN]),
    "the worst 30% fail on both sides": Scenario([FAILING] * 2),
    "the worst 30% diverge on one side": Scenario([DIVERGING, GAUSSIAN]),
    "the worst 30% diverge on both sides": Scenario([DIVERGING] * 2),
}


def wrongly_trusted(scenario: Scenario, seeds: int, sweeps: int) -> float:
    generator, is_better, wrong = np.random.default_rng(0), scenario.is_better(), 0
    for _ in range(sweeps):
        experiments = [
            _experiment(place, losses, 0 if scenario.shared_seeds else place * seeds)
            for place, losses in enumerate(scenario.observed(generator, seeds))
        ]
        [group] = rank(experiments, ())
        if group.decision and group.decision.trusted:
            leader, *rivals = (int(each.name) for each in group.experiments)
            wrong += not all(is_better[leader, rival] for rival in rivals)
    return wrong / sweeps


def falsely_ranked(scenario: Scenario, sweeps: int) -> float:
    is_better, wrong = scenario.is_better(), 0
    for results in _sweeps(scenario, sweeps):
        wrong += any(
            not is_better[int(pair.winner), int(pair.b if pair.winner == pair.a else pair.a)]
            for pair in until_ranked(results, [[*results]], MOST).pairs
            if pair.winner
        )
    return wrong / sweeps


def falsely_precise(scenario: Scenario, precision: float, sweeps: int) -> float:
    noise = np.random.default_rng(1).normal(size=_POPULATION)
    truths, wrong = [source.true(noise).mean() for source in scenario.sources], 0
    for results in _sweeps(scenario, sweeps):
        rounds = until_precise(results, precision, MOST)
        means = [each.losses[: rounds.seeds[name]].mean() for name, each in results.items()]
        wrong += any(
            answer.precise and not abs(mean - truth) <= precision
            for answer, mean, truth in zip(rounds.means, means, truths, strict=True)
        )
    return wrong / sweeps


def _sweeps(scenario: Scenario, count: int) -> Iterator[dict[str, SeedLosses]]:
    generator, stored = np.random.default_rng(0), np.ones(MOST, bool)
    for _ in range(count):
        drawn = enumerate(scenario.observed(generator, MOST))
        yield {str(place): SeedLosses(losses, stored) for place, losses in drawn}


def _experiment(place: int, losses: Floats, first_seed: int) -> Experiment:
    runs = [
        Run(seed, "ok", {_LOSS.name: loss})
        if loss < np.inf
        else Run(seed, "diverged" if loss == _DIVERGED else "failed")
        for seed, loss in enumerate(losses.tolist(), first_seed)
    ]
    return Experiment(str(place), {}, [_LOSS], runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=2000, help="for each number in the table")
    sweeps = parser.parse_args().sweeps
    print(f"| scores | trusted at {SEEDS} seeds | ranked | precise to {PRECISIONS} |")
    for name, scenario in SCENARIOS.items():
        cells = (
            [wrongly_trusted(scenario, seeds, sweeps) for seeds in SEEDS],
            [falsely_ranked(scenario, sweeps)],
            [falsely_precise(scenario, precision, sweeps) for precision in PRECISIONS],
        )
        texts = (", ".join(f"{rate:.1%}" for rate in rates) for rates in cells)
        print(f"| {name} | {' | '.join(texts)} |", flush=True)


if __name__ == "__main__":
    main()
