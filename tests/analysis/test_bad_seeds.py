"""Simulations of the tests for two groups and for failures to learn. `-s` prints the rates."""

import os

import numpy as np
import pytest

from seedsweep_analysis.questions.worst_seed import failures_to_learn
from seedsweep_analysis.runs.experiments import Experiment, Metric, Run

TRIALS = int(os.environ.get("SEEDSWEEP_TRIALS", "100"))
ONE_PEAK = {
    "Gaussian": lambda rng, n: rng.normal(size=n),
    "even": lambda rng, n: rng.random(n),
    "exponential": lambda rng, n: rng.exponential(size=n),
    "log-normal": lambda rng, n: rng.lognormal(size=n),
    "long good tail": lambda rng, n: -rng.lognormal(size=n),
    "heavy tails": lambda rng, n: rng.standard_t(3, n),
    "coarse grid": lambda rng, n: rng.binomial(30, 0.05, n),
}


def experiment(losses):
    runs = [
        Run(seed, "ok" if np.isfinite(loss) else "diverged", {"error": loss})
        for seed, loss in enumerate(losses.tolist())
    ]
    return Experiment("net", {}, [Metric("error", "min")], runs)


@pytest.mark.parametrize("shape", ONE_PEAK)
def test_one_peak_is_seldom_taken_for_two_groups_or_for_failures(shape):
    rng, split, failed = np.random.default_rng(0), [], []
    for n in (5, 10, 20, 100):
        draws = [experiment(0.3 + 0.005 * ONE_PEAK[shape](rng, n)) for _ in range(TRIALS)]
        split.append(np.mean([each.clusters is not None for each in draws]))
        failed.append(np.mean([failures_to_learn(each).count > 0 for each in draws]))
    print(f"\n{shape}: two groups {np.round(split, 3)}, a failure {np.round(failed, 3)}")
    assert np.mean(split) <= 0.05
    assert np.mean(failed) <= (0.1 if shape == "log-normal" else 0.04)


@pytest.mark.parametrize(
    ("n", "share", "apart", "least"), [(10, 0.3, 30, 0.9), (20, 0.3, 12, 0.8), (100, 0.5, 6, 0.9)]
)
def test_two_groups_are_found(n, share, apart, least):
    rng, bad = np.random.default_rng(0), np.arange(n) < share * n
    draws = [experiment(rng.normal(size=n) + apart * bad) for _ in range(TRIALS)]
    found = np.mean(
        [e.clusters is not None and abs(len(e.clusters[1]) - bad.sum()) <= 1 for e in draws]
    )
    print(f"\n{share:.0%} of {n} seeds, {apart} standard deviations apart: {found:.3f}")
    assert found >= least


@pytest.mark.parametrize("failure", ["collapse", "scatter", "divergence"])
def test_the_interval_of_the_failure_rate_covers(failure):
    rng, coverage = np.random.default_rng(0), []
    for n in (10, 20, 100):
        for rate in (0.02, 0.1, 0.3):
            covered = 0
            for _ in range(TRIALS // 2):
                bad = {
                    "collapse": rng.normal(0.9, 0.005, n),
                    "scatter": rng.uniform(0.3, 0.9, n),
                    "divergence": np.inf,
                }[failure]
                losses = np.where(rng.random(n) < rate, bad, 0.1 + rng.gamma(4, 0.003, n))
                low, high = failures_to_learn(experiment(losses)).interval
                covered += low <= rate <= high
            coverage.append(covered / (TRIALS // 2))
    print(f"\n{failure}: {np.round(coverage, 3)}")
    assert np.mean(coverage) >= 0.95


def test_groups_that_differ_little_are_no_failure_and_crashes_widen_the_interval():
    close = experiment(np.r_[np.linspace(0.3, 0.3001, 10), np.linspace(0.31, 0.3101, 10)])
    assert len(close.clusters[1]) == 10
    assert failures_to_learn(close).count == 0
    crashed = Experiment("net", {}, close.metrics, [*close.runs, Run(20, "failed")])
    assert failures_to_learn(crashed).interval == pytest.approx((0, 0.2382), abs=1e-4)
