"""`until`: its errors, its cost, and what its rounds may depend on."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.stats import norm

from seedsweep_analysis import analyze_files
from seedsweep_analysis.stats import sequential
from seedsweep_analysis.verdicts.until import SeedLosses, until_precise, until_ranked
from seedsweep_core.spec import MAX_SEEDS
from seedsweep_operator.reconcile.reconciler import MAX_ROUNDS


def stored(losses):
    return SeedLosses(np.array(losses, float), np.ones(len(losses), bool))


def ranked(**losses):
    results = {name: stored(each) for name, each in losses.items()}
    return until_ranked(results, [[*results]], len(losses["a"]))


def test_on_the_study_false_winners_are_rare_and_pairs_take_few_seeds(shared):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/sequential_stopping.py"))
    analysis = analyze_files(shared / "data/study/main.csv", ["mae:min", "accuracy:max"])
    simulation = benchmark["Simulation"](analysis, draws=100)
    assert 0.01 < simulation.identical()["false winners"] <= 0.05
    pairs = simulation.pairs()
    assert (pairs["all"]["pairs"], pairs["close"]["pairs"]) == (230, 22)
    assert pairs["all"]["seeds"] <= 15 and pairs["clear"]["seeds"] <= 12
    assert simulation.means(0.5)["average coverage"] >= 0.95


def test_the_exact_chance_of_a_false_winner_stays_under_5_percent_for_1000_seeds():
    going, false = np.ones(1), 0.0  # By number of wins, the chance that a fair coin is undecided.
    for seeds in range(1, 1001):
        going, wins = np.convolve(going, [0.5, 0.5]), np.arange(seeds + 1)
        decided = sequential._log_evidence(wins, seeds - wins) >= np.log(20)
        false, going = false + going[decided].sum(), going * ~decided
    assert 0.03 < false < 0.05


@pytest.mark.parametrize("n", [34, 48])
def test_the_margin_is_where_the_mixture_of_likelihood_ratios_reaches_20(n):
    shift = sequential.margin_in_deviations(n, 0.05)
    total, squares = n * shift, n * (1 + shift**2)

    def likelihood(effect):
        def at(scale):
            exponent = -squares * scale**2 / 2 + effect * total * scale - n * effect**2 / 2
            return scale ** (n - 1) * np.exp(exponent)

        return quad(at, 0, 6, epsabs=0)[0]

    mixture = quad(lambda e: likelihood(e) * norm.pdf(e, scale=0.5**0.5), -5, 5, epsabs=0)[0]
    assert mixture / likelihood(0) == pytest.approx(20, rel=1e-4)


def test_the_error_is_split_over_all_pairs():
    assert ranked(a=[0] * 30, b=[1] * 30).seeds == {"a": 7, "b": 7}
    four = ranked(**{name: [place] * 30 for place, name in enumerate("abcd")})
    assert set(four.seeds.values()) == {10}
    results = {name: stored([place] * 30) for place, name in enumerate("abcd")}
    assert set(until_ranked(results, ["ab", "cd"], 30).seeds.values()) == {8}


def test_a_diverged_run_loses_and_a_tie_counts_for_neither():
    [pair] = ranked(a=[np.inf, 1, *[np.inf] * 28], b=[np.inf, 1, *[5] * 28]).pairs
    assert (pair.winner, pair.seeds) == ("b", 9)


def test_a_failed_run_is_a_defeat_for_its_own_side_and_no_win_for_the_other():
    assert not ranked(a=[0, np.nan] * 50, b=[1] * 100).answered
    [pair] = ranked(a=[2, np.nan] * 50, b=[1] * 100).pairs
    assert (pair.winner, pair.seeds) == ("b", 13)
    [pair] = ranked(a=[np.nan, *[0] * 29], b=[1] * 30).pairs
    assert (pair.winner, pair.seeds) == ("a", 12)


@pytest.mark.parametrize(("experiments", "seeds"), [(1, 34), (2, 40), (10, 56)])
def test_no_mean_is_precise_before_one_bad_seed_in_ten_would_have_shown(experiments, seeds):
    calm = {f"e{n}": stored([0, 1e-6] * 50) for n in range(experiments)}
    rounds = until_precise(calm, 1, 100)
    assert rounds.answered and set(rounds.seeds.values()) == {seeds}


@pytest.mark.parametrize("lost", [np.nan, np.inf])
def test_the_mean_of_the_surviving_runs_is_no_answer(lost):
    rounds = until_precise({"a": stored([lost, *[0, 1e-6, 0] * 33])}, 1, 100)
    assert (rounds.final, rounds.answered) == (True, False)


def test_a_maximum_too_small_for_any_answer_ends_without_one():
    rounds = ranked(a=[0] * 6, b=[1] * 6)
    assert (rounds.final, rounds.answered, rounds.seeds) == (True, False, {"a": 6, "b": 6})
    rounds = until_precise({"a": stored([1, 1.001, 1])}, 5, 3)
    assert (rounds.final, rounds.answered) == (True, False)


def test_scores_that_have_all_tied_give_no_precision():
    assert not until_precise({"a": stored([1] * 100)}, 5, 100).answered


def test_the_operator_allows_more_rounds_than_any_sweep_has():
    assert len(sequential.round_sizes(7, MAX_SEEDS)) + 1 < MAX_ROUNDS


@given(st.integers(0, 2**32), st.booleans())
def test_the_order_in_which_runs_end_and_runs_stored_earlier_change_nothing(seed, by_rank):
    draw, most = np.random.default_rng(seed), 80
    losses = {name: draw.normal(2 * draw.random(), draw.random(), most) for name in "abc"}

    def decide(known):
        results = {k: SeedLosses(np.where(known[k], losses[k], np.nan), known[k]) for k in losses}
        return (
            until_ranked(results, ["abc"], most) if by_rank else until_precise(results, 0.3, most)
        )

    known = {name: draw.random(most) < 0.3 for name in losses}
    expected = decide({name: np.ones(most, bool) for name in losses})
    while not (rounds := decide(known)).final:
        assert all(rounds.seeds[name] <= expected.seeds[name] for name in losses)
        for name, seeds in rounds.seeds.items():
            known[name][:seeds] |= draw.random(seeds) < 0.8
    assert rounds == expected
