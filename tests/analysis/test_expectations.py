"""The verdicts on expectations."""

import math
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from seedsweep_analysis.report import expectations_md
from seedsweep_analysis.report.sentences.expectations import evidence
from seedsweep_analysis.runs.experiments import Experiment, Metric, Run
from seedsweep_analysis.verdicts.expectations import judge
from seedsweep_core.spec import Expectation, Figure

DIVERGED, FAILED = math.nan, None


def bell(n, mean=0.0):
    return (mean + norm.ppf((np.arange(n) + 0.5) / n)).tolist()


def judged(scores, goal="min", earlier=None, name="net", **fields):
    def run(seed, score):
        if score is FAILED:
            return Run(seed, "failed")
        return Run(seed, "ok" if math.isfinite(score) else "diverged", {"x": score, "y": 7.0})

    metrics = [Metric("x", goal), Metric("y", goal)]
    experiment = Experiment(name, {}, metrics, [run(*each) for each in enumerate(scores)])
    if earlier is not None:
        fields["baseline"] = "old"
        earlier = {str(n): None if math.isnan(x) else x for n, x in enumerate(earlier)}
    return list(judge(Expectation(**fields), experiment, earlier))


def verdicts(*arguments, **fields):
    return " ".join(each.verdict for each in judged(*arguments, **fields))


@pytest.mark.parametrize(
    ("scores", "fields", "verdict"),
    [
        (bell(100), {"figure": "mean", "max": 0.3}, "met"),
        (bell(100), {"figure": "mean", "max": 0.1}, "undecided"),
        (bell(100), {"figure": "mean", "max": -0.1}, "undecided"),
        (bell(100), {"figure": "mean", "min": 0.3, "max": 9}, "violated"),
        (bell(4), {"figure": "mean", "max": 99}, "undecided"),
        (bell(100), {"figure": "cvar", "max": 4}, "met"),
        (bell(19), {"figure": "cvar", "max": 99}, "undecided"),
        (bell(10), {"figure": "cvar", "max": -5}, "violated"),
        (bell(3), {"figure": "max", "max": 0}, "violated"),
        (bell(3), {"figure": "max", "max": 99}, "undecided"),
        (bell(20), {"figure": "p95", "max": 2}, "met"),
        ([1.0] * 20, {"figure": "cvar", "max": 1}, "met"),
        (bell(20), {"figure": "mean", "min": 6, "metric": "y"}, "met"),
        (bell(3), {"figure": "diverged", "max": 0}, "met"),
        ([*bell(3), DIVERGED], {"figure": "diverged", "max": 0}, "violated"),
        ([*bell(99), DIVERGED], {"figure": "cvar", "max": 99}, "violated"),
        ([*bell(99), DIVERGED], {"figure": "max", "max": 99}, "violated"),
        ([*bell(99), DIVERGED], {"figure": "median", "max": 1}, "met"),
        ([0.4, DIVERGED], {"figure": "median", "max": 1}, "undecided"),
        ([0.4, *[DIVERGED] * 9], {"figure": "median", "max": 1}, "violated"),
        ([DIVERGED] * 20, {"figure": "underperforming", "max": 0}, "undecided"),
        ([*bell(19), DIVERGED], {"figure": "diverged", "max": 0, "metric": "y"}, "violated"),
        ([*bell(19), DIVERGED], {"figure": "cvar", "max": 9, "metric": "y"}, "violated"),
        ([0.1, 0.0] * 30, {"figure": "cvar", "max": 0.1}, "met"),
        ([0.1] * 22, {"figure": "iqm", "min": 0.1, "max": 0.1}, "met"),
        ([DIVERGED] * 9, {"figure": "mean", "max": 1}, "undecided"),
        ([*bell(6), *[DIVERGED] * 18], {"figure": "mean", "max": 9}, "undecided"),
        ([*bell(6), *[DIVERGED] * 18], {"figure": "mean", "max": -9}, "violated"),
        ([*bell(30), DIVERGED], {"figure": "std", "max": 9}, "undecided"),
        ([*bell(30), DIVERGED], {"figure": "underperforming", "max": 0}, "undecided"),
        ([*bell(30), DIVERGED], {"figure": "min", "max": 0}, "met"),
        ([*bell(99), FAILED], {"figure": "cvar", "max": 99}, "undecided"),
        ([FAILED] * 5, {"figure": "diverged", "max": 0}, "undecided"),
        ([*bell(9), FAILED], {"figure": "failed", "max": 1}, "met"),
    ],
)
def test_bounds(scores, fields, verdict):
    assert verdicts(scores, **fields) == verdict


@pytest.mark.parametrize(
    ("new", "old", "fields", "expected"),
    [
        (bell(20), bell(20), {}, "met met"),
        (bell(9), bell(9), {}, "met undecided"),
        (bell(100)[::-1], bell(100), {}, "met met"),
        (bell(6)[::-1], bell(6), {}, "undecided undecided"),
        (bell(100, 0.5), bell(100), {}, "violated met"),
        (bell(100, 0.5), bell(100), {"margin": 2}, "met met"),
        (bell(100, 0.5)[::-1], bell(100), {"margin": 0.5, "figure": "mean"}, "undecided"),
        (bell(15, 0.1), bell(15), {"figure": "mean"}, "violated"),
        (bell(15, 0.1), bell(15), {"margin": 0.2, "figure": "mean"}, "met"),
        ([*bell(97, -5), *[DIVERGED] * 3], bell(100), {"figure": "mean"}, "undecided"),
        ([*bell(99), DIVERGED], [*bell(99), DIVERGED], {"figure": "mean"}, "met"),
        (bell(100, -5), bell(100), {"margin": 0}, "met met"),
        ([*bell(90, -0.9), *range(5, 15)], bell(100), {"figure": "cvar"}, "violated"),
        ([*bell(99), DIVERGED], bell(100), {"figure": "cvar"}, "violated"),
        (bell(100), [*bell(99), DIVERGED], {"figure": "cvar"}, "met"),
        (bell(100, 400), [*bell(99), DIVERGED], {"figure": "cvar"}, "undecided"),
        (bell(100), [DIVERGED], {"figure": "cvar"}, "undecided"),
        ([*bell(40), *[DIVERGED] * 60], [*bell(99), DIVERGED], {}, "violated violated"),
        ([DIVERGED, *bell(99)], [*bell(99), DIVERGED], {"figure": "cvar"}, "undecided"),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_baselines(new, old, fields, expected, sign):
    new, old = ([sign * score for score in scores] for scores in (new, old))
    assert verdicts(new, "min" if sign > 0 else "max", old, **fields) == expected


SCORES = st.lists(st.sampled_from([DIVERGED, 0.0, 1.0]) | st.floats(-1e9, 1e9), max_size=30)


@given(SCORES, st.sampled_from(get_args(Figure)), st.sampled_from(["min", "max"]), st.floats(-9, 9))
def test_no_verdict_contradicts_the_figure(scores, figure, goal, bound):
    [found] = judged(scores or [FAILED], goal, figure=figure, max=bound)
    if found.verdict != "undecided":
        assert (found.found.value <= bound) == (found.verdict == "met")


@given(SCORES, SCORES)
def test_any_two_sets_of_scores_can_be_compared_and_a_better_mean_is_no_violation(new, old):
    mean, _ = judged(new or [FAILED], earlier=old)
    if mean.verdict == "violated" and not np.isnan(new).any():
        assert mean.found.value > np.nanmean(old)


def test_a_verdict_states_the_rate_of_bad_seeds_that_it_cannot_rule_out():
    [found] = judged(bell(10), figure="mean", max=9)
    assert (1 - found.experiment.bad_seed_rate) ** 10 == pytest.approx(0.05)
    assert "Up to 26% of new seeds could still do worse" in expectations_md.render("s", [found])


@pytest.mark.parametrize(
    ("new", "old", "figure", "text"),
    [
        ([1, 2, 3], None, "mean", "2.000 on 3 seeds, but a reliable estimate needs 5"),
        (
            [1, 2],
            [3, 4],
            "mean",
            "1.500 on 2 seeds against 3.500 on 2 seeds, but a reliable estimate needs 5",
        ),
        ([1, DIVERGED], None, "cvar", "1 diverged run"),
        (bell(9), bell(9), "mean", "the same scores on all 9 seeds"),
        (bell(20), [*bell(20), DIVERGED], "cvar", "the same scores on all 20 seeds"),
        ([*bell(9), *[DIVERGED] * 9], bell(18), "mean", "9 of 18 runs diverged, against 0 of 18"),
    ],
)
def test_the_evidence_is_worded_from_the_verdict(new, old, figure, text):
    [found] = judged(new, earlier=old, figure=figure, **({} if old else {"max": 9}))
    assert evidence(found) == text


def test_the_summary_of_a_huge_sweep_fits_a_comment_and_shows_the_worst_first():
    met = judged(bell(9), name="|" * 900, figure="mean", max=9)
    text = expectations_md.render("big", met * 5000 + judged(bell(9), figure="mean", max=-9))
    assert len(text) < 65_536
    assert text.splitlines()[6].startswith("| ❌ violated | net |")
    assert "1 violated and 5000 met" in text
