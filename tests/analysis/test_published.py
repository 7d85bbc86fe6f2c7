"""The percentiles and histograms that only status and gauges show."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seedsweep_analysis.stats.distribution import histogram, percentiles
from seedsweep_core.published import HISTOGRAM_BINS

SCORES = st.lists(st.floats(-1e6, 1e6), max_size=40).map(lambda each: np.array(each, dtype=float))


@given(SCORES, st.sampled_from([1, -1]), st.integers(0, 5))
def test_percentiles_are_numpys_with_diverged_runs_as_the_worst(scores, sign, diverged):
    everything = np.concatenate([scores, np.full(diverged, sign * 1e30)])
    for name, value in percentiles(scores, sign, diverged).items():
        expected = np.percentile(everything, int(name[1:])) if len(everything) else np.inf
        if value is None:
            assert abs(expected) > 1e20
        elif abs(expected) < 1e7:  # NumPy's place can be a rounding error into a diverged run.
            assert value == pytest.approx(expected, abs=1e-6)
        else:
            assert abs(expected) < 1e20


@given(st.lists(st.floats(-1e300, 1e300), max_size=40))
def test_a_histogram_holds_every_score_and_has_the_extremes_in_its_end_bins(scores):
    counts = histogram(np.array(scores, dtype=float), HISTOGRAM_BINS)
    assert sum(counts) == len(scores)
    assert len(counts) == (HISTOGRAM_BINS if len(set(scores)) > 1 else len(set(scores)))
    assert all(counts[:1] + counts[-1:])


def test_a_histogram_equals_numpys():
    scores = np.random.default_rng(0).lognormal(size=500)
    assert histogram(scores, HISTOGRAM_BINS) == np.histogram(scores, HISTOGRAM_BINS)[0].tolist()
