import math
from dataclasses import asdict
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from seedsweep_analysis.stats import intervals
from seedsweep_analysis.stats.comparison import mean_difference, win_probability, wrong_winner_rates
from seedsweep_analysis.stats.distribution import describe
from seedsweep_analysis.stats.significance import holm, spearman, surely_more_often

grid_scores = st.lists(st.integers(0, 400).map(lambda k: k / 400), min_size=1, max_size=60)


def sample(n, seed=0):
    return np.random.default_rng(seed).gamma(3, size=n)


@pytest.mark.parametrize("n", [3, 4, 5, 6, 11, 12, 100, 2000])
def test_figures_equal_scipys(n):
    scores = sample(n)
    found = describe(scores, 1)
    assert (found.shapiro_w, found.shapiro_p) == approx(stats.shapiro(scores), rel=1e-5, abs=0)
    assert found.skewness == approx(stats.skew(scores))
    assert found.iqm == approx(stats.trim_mean(scores, 0.25))
    assert found.std == approx(scores.std(ddof=1))
    if n >= 5:
        assert found.mean_interval == approx(stats.ttest_1samp(scores, 0).confidence_interval())
        tied = sample(n, 1).round()
        assert spearman(scores, tied) == approx(stats.spearmanr(scores, tied))


@pytest.mark.parametrize(("figure", "n"), [("mean", 5), ("median", 6), ("std", 10), ("cvar", 20)])
def test_an_interval_appears_once_there_are_seeds_enough(figure, n):
    too_few = asdict(describe(sample(n - 1), 1))
    assert too_few[figure] is not None and too_few[f"{figure}_interval"] is None
    assert asdict(describe(sample(n), 1))[f"{figure}_interval"] is not None


def test_the_median_interval_of_100_seeds_is_their_40th_and_61st():
    assert intervals.median_interval(np.arange(1.0, 101)) == (40, 61)


@pytest.mark.parametrize(("n", "expected"), [(3, 3), (39, 39), (40, 39.5), (100, 98)])
def test_cvar_is_the_worst_5_percent_and_at_least_the_worst_one(n, expected):
    scores = np.arange(1.0, n + 1)
    assert describe(scores, 1).cvar == expected
    assert describe(scores, -1).cvar == n + 1 - expected


@given(grid_scores, st.sampled_from([np.float64, np.float32]))
def test_a_score_on_a_fence_is_no_outlier_whatever_the_rounding(scores, precision):
    exact = (np.array(scores) * 400).round()
    first, third = np.quantile(exact, [0.25, 0.75])
    reach = 1.5 * (third - first)
    found = describe(np.array(scores, precision).astype(float), -1)
    assert found.lower_outliers == found.underperforming == (exact < first - reach).sum()
    assert found.upper_outliers == found.overperforming == (exact > third + reach).sum()


@pytest.mark.parametrize("precision", [np.float64, np.float32])
def test_scores_on_both_fences_are_inside_at_every_offset(precision):
    for offset in range(9000, 9300):
        scores = (offset + np.array([-3, 0, 0, 0, 1, 2, 2, 2, 5])) / 10000
        found = describe(scores.astype(precision).astype(float), -1)
        assert (found.lower_outliers, found.upper_outliers) == (0, 0)


@given(grid_scores, st.integers(0, 3), st.randoms())
def test_figures_mirror_with_the_goal_and_ignore_the_order(scores, diverged, random):
    found = describe(np.array(scores), 1, diverged)
    random.shuffle(scores)
    assert describe(np.array(scores), 1, diverged) == found
    mirrored = describe(-np.array(scores), -1, diverged)
    for name in ("mean", "median", "iqm", "cvar", "next_seed_bound"):
        value = getattr(found, name)
        assert getattr(mirrored, name) == (None if value is None else approx(-value))
    for name in ("mean", "median", "std", "cvar"):
        if interval := getattr(found, f"{name}_interval"):
            assert interval.low <= getattr(found, name) <= interval.high


def test_a_diverged_run_is_the_worst_in_ranks_and_tails_but_in_no_moment():
    scores = np.arange(1.0, 21)
    clean, found = describe(scores, 1), describe(scores, 1, diverged=2)
    assert (found.n, found.mean, found.std) == (20, clean.mean, clean.std)
    assert (clean.median, found.median) == (10.5, 11.5)
    assert found.cvar is found.cvar_interval is None
    assert stats.binom.cdf(19, 22, found.next_seed_share) == approx(0.95)


@pytest.mark.parametrize("scores", [[0.3] * 30, [0.3, 0.1 + 0.2] * 15])
def test_constant_scores_get_no_test_and_no_interval(scores):
    found = describe(np.array(scores), 1)
    assert (found.constant, found.std, found.underperforming) == (True, 0, 0)
    assert found.shapiro_p is found.skewness is found.next_seed_share is None
    assert found.mean_interval is found.median_interval is None
    assert found.std_interval is found.cvar_interval is None


def test_a_run_that_blew_up_overflows_nothing():
    found = describe(np.array([*sample(24), 1e300]), 1)
    assert found.std == approx(1e300 / 5)
    assert found.skewness == approx(23 / math.sqrt(24))


def test_the_seeds_needed_are_the_fewest_that_reach_the_margin():
    n = intervals.seeds_for_margin(std=1, margin=0.1)
    margins = [stats.t.ppf(0.975, each - 1) / math.sqrt(each) for each in (n - 1, n)]
    assert margins[0] > 0.1 >= margins[1]
    assert intervals.seeds_for_margin(std=1, margin=1e-9) is None


@given(grid_scores, grid_scores)
def test_the_win_probability_counts_all_pairs_and_ties_as_half(a, b):
    a = [*a, math.inf]
    probability, interval = win_probability(dict(enumerate(a)), dict(enumerate(b)))
    assert probability == approx(np.mean([(x < y) + (x == y) / 2 for x in a for y in b]))
    assert (interval is None) == (min(len(a), len(b)) < 5)
    assert interval is None or 0 <= interval.low <= probability <= interval.high <= 1


@pytest.mark.parametrize("n", [5, 12, 200])
def test_the_difference_of_means_is_scipys(n):
    a, b, longer = sample(n), sample(n, 1) + 0.4, sample(2 * n, 2)
    for rival, paired, expected in [
        (enumerate(b), True, stats.ttest_rel(a, b)),
        (enumerate(longer), True, stats.ttest_rel(a, longer[:n])),
        (enumerate(longer, n - 1), False, stats.ttest_ind(a, longer, equal_var=False)),
    ]:
        found = mean_difference(dict(enumerate(a)), dict(rival))
        assert (found.paired, found.p) == (paired, approx(expected.pvalue))
        assert found.interval == approx(expected.confidence_interval())


@given(grid_scores, grid_scores, st.sampled_from([0, 100]))
def test_the_difference_its_interval_and_its_p_value_agree(a, b, first_seed):
    found = mean_difference(dict(enumerate(a)), dict(enumerate(b, first_seed)))
    assert (found.interval is None) == (min(len(a), len(b)) < 5)
    if found.interval:
        low, high = found.interval
        assert low <= found.value <= high
        assert (found.p < 0.05) == (low > 0 or high < 0)
        low, high = found.capped_interval
        assert (min(found.p, found.p_capped) < 0.05) == (low > 0 or high < 0)
        assert high < 0 or not found.robust


@pytest.mark.parametrize(("n", "seeds"), [(9, 2), (9, 5), (9, 9), (42, 40)])
def test_the_expected_cvar_is_the_average_over_all_smaller_samples(n, seeds):
    losses = sample(n)
    every = [intervals.cvar(np.array(each)) for each in combinations(losses, seeds)]
    assert intervals.expected_cvar(losses, seeds) == approx(np.mean(every))


@pytest.mark.parametrize(("new", "old"), [((5, 5), (0, 5)), ((3, 5), (0, 5)), ((9, 40), (4, 70))])
def test_a_higher_rate_is_judged_by_fishers_test(new, old):
    table = [[events, runs - events] for events, runs in (new, old)]
    assert surely_more_often(new, old) == (stats.fisher_exact(table, "greater").pvalue < 0.025)


def test_shared_seeds_are_resampled_by_seed():
    a = dict(enumerate(sample(100)))
    shared = {seed: loss + 0.05 for seed, loss in a.items()}
    separate = {seed + 1000: loss for seed, loss in shared.items()}
    generator = np.random.default_rng(0)
    assert wrong_winner_rates(a, shared, generator) == {1: 0, 3: 0, 5: 0, 10: 0}
    assert wrong_winner_rates(a, separate, generator)[1] == approx(0.49, abs=0.03)
    assert np.ptp(win_probability(a, shared)[1]) < 0.8 * np.ptp(win_probability(a, separate)[1])


def test_wrong_winner_rates_are_those_of_two_gaussians():
    quantiles = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    better, worse = dict(enumerate(quantiles)), dict(enumerate(quantiles + 0.5, 5000))
    expected = {k: stats.norm.cdf(-0.5 * math.sqrt(k / 2)) for k in (1, 3, 5, 10)}
    first, second = (wrong_winner_rates(better, worse, np.random.default_rng(s)) for s in (0, 1))
    assert first == approx(expected, abs=0.02)
    assert first != second


def test_a_draw_with_a_diverged_run_loses():
    better = dict(enumerate([*[1.0] * 9, math.inf] * 4))
    rates = wrong_winner_rates(better, dict.fromkeys(range(40), 2.0), np.random.default_rng(0))
    assert rates == approx({k: 1 - 0.9**k for k in (1, 3, 5, 10)}, abs=0.02)


def test_holm_steps_down_and_skips_tests_that_were_not_made():
    assert holm([0.04, None, 0.01, 0.03]) == [approx(0.06), None, approx(0.03), approx(0.06)]
