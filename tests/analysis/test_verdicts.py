"""The headlines: which experiment leads, whether that can be trusted, and what the scores hide."""

import math
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from seedsweep_analysis import Analysis
from seedsweep_analysis.report import page, paper
from seedsweep_analysis.runs.experiments import Experiment, Metric, Roles, Run
from seedsweep_analysis.verdicts.ranking import rank
from seedsweep_analysis.verdicts.until import Pair

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/false_verdicts.py"))
DIVERGED, FAILED, MISSING = "diverged", "failed", "missing"


def bell(n, mean, std=0.003, order=0):
    """Gaussian quantiles, shuffled."""
    return np.random.default_rng(order).permutation(norm.ppf((np.arange(n) + 0.5) / n, mean, std))


def experiment(name, scores, goal="max", first_seed=0, **factors):
    sign = 1 if goal == "max" else -1
    runs = [
        Run(seed, x) if isinstance(x, str) else Run(seed, "ok", {"acc": sign * float(x)})
        for seed, x in enumerate(scores, first_seed)
    ]
    return Experiment(name, factors, [Metric("acc", goal)], runs)


def analysed(goal="max", apart=False, **scores):
    experiments = [
        experiment(name, own, goal, 1000 * place * apart)
        for place, (name, own) in enumerate(scores.items())
    ]
    return Analysis("test", experiments, Roles())


def said(analysis, topic):
    return " ".join(finding.text for finding in analysis.findings if finding.topic == topic)


def bold(analysis):
    rows = paper.markdown(analysis.groups).splitlines()
    return [row.split()[1] for row in rows if "**" in row]


STEADY = bell(40, 0.8, order=1)


@pytest.mark.parametrize("goal", ["max", "min"])
@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    ("a", "b", "first", "outcome", "in_bold"),
    [
        ([*bell(39, 0.95), DIVERGED], STEADY, "a", "better", "a"),
        ([*bell(39, 0.95), FAILED], STEADY, "a", "better", "a"),
        ([*bell(22, 0.95), *[FAILED] * 18], STEADY, "a", "survivors only", ""),
        ([*bell(5, 0.95), *[MISSING] * 35], STEADY, "a", "survivors only", ""),
        ([*bell(5, 0.95), *[FAILED] * 35], STEADY, "b", "survivors only", ""),
        ([*bell(5, 0.95), *[DIVERGED] * 35], STEADY, "b", "better", "b"),
        ([DIVERGED] * 5, STEADY[:5], "b", "better", "b"),
        (
            [*bell(8, 0.95), *[DIVERGED] * 32],
            [*STEADY[:8], *[DIVERGED] * 32],
            *("a", "survivors only", ""),
        ),
        ([0.4, *bell(39, 0.812)], STEADY, "a", "too close", "ab"),
        (bell(15, 0.83), [-1e6, *STEADY[:14]], "a", "better", "a"),
        (bell(40, 0.79), [*STEADY[:28], *[0.1] * 12], "a", "better", "a"),
        ([0.9], [0.8], "a", "too few seeds", ""),
    ],
)
def test_every_output_gives_the_same_verdict(a, b, first, outcome, in_bold, goal, apart):
    analysis = analysed(goal, apart, a=a, b=b)
    summary = analysis.summary()
    [group], [pair] = summary["groups"], summary["comparisons"]
    assert (group["ranking"][0], pair["outcome"]) == (first, outcome)
    assert group["leader_trusted"] == (outcome == "better")
    assert group["leader_trusted"] == summary["recommendation"].startswith(f"Choose {first}:")
    assert bold(analysis) == [*in_bold]
    if len(a) > 1 and group["choice"] in (first, None):
        rate = math.ceil(round(100 * group["bad_seed_rate"], 9))
        assert f"up to {rate}%" in said(analysis, "Worst runs")


SCORES = st.lists(st.sampled_from([DIVERGED, FAILED, 0.5]) | st.floats(0, 1), max_size=20)


@settings(max_examples=60)
@given(SCORES, SCORES, st.booleans())
def test_only_a_winner_is_trusted(a, b, apart):
    analysis = analysed(apart=apart, a=[0.1, *a], b=[0.2, *b])
    [pair] = analysis.groups[0].comparisons
    if pair.confirms and not pair.b.unscored[DIVERGED]:
        assert pair.means.capped_interval.high < 0
    if pair.confirms:
        assert pair.a.distribution.n > pair.a.without_score


@pytest.mark.parametrize("extra", [[], [0.8], [FAILED]])
def test_a_small_gain_under_every_shared_seed_is_trusted(extra):
    splits = bell(15, 0.8, 0.05)
    ours = splits + bell(15, 0.01, 0.001, order=1)
    analysis = analysed(base=[*splits, *extra], ours=ours)
    [pair] = analysis.summary()["comparisons"]
    assert (pair["a"], pair["paired"], pair["outcome"]) == ("ours", True, "better")
    assert pair["mean_difference"] == pytest.approx(0.01)
    assert pair["seeds_won"] == {"wins": 15, "ties": 0, "defeats": 0}
    assert analysis.compare("base", "ours").mean_difference == pytest.approx(-0.01)
    assert not analysed(apart=True, base=splits, ours=ours).groups[0].decision.trusted


def test_the_difference_is_in_scores_whichever_way_is_better():
    pair = analysed("min", a=STEADY + bell(40, 0.1), b=STEADY).compare("a", "b")
    assert pair.mean_difference_interval.low < -0.1 < pair.mean_difference_interval.high < 0
    assert pair.mean_difference == pytest.approx(-0.1)


def test_a_lead_that_one_more_bad_seed_would_undo_is_not_trusted():
    analysis = analysed(a=STEADY + bell(40, 0.001), b=STEADY)
    assert analysis.compare("a", "b").p < 0.05
    assert said(analysis, "Recommendation").startswith("There is no clear winner")
    assert "a single further run as bad as its worst would" in said(analysis, "Recommendation")


def test_a_lead_that_comes_from_easier_seeds_is_not_trusted():
    analysis = analysed(a=[*STEADY[:10] - bell(10, 0.02), *[0.99] * 5], b=STEADY[:10])
    assert "but b leads a by 0.020 in mean acc on the seeds that both ran" in said(
        analysis, "Recommendation"
    )


@pytest.mark.parametrize(
    ("scores", "winner", "trusted"),
    [(STEADY + 0.1, "a", True), (STEADY + 0.1, None, False), ([0.4, *bell(39, 0.812)], "a", False)],
)
def test_after_stopping_early_both_tests_must_agree(scores, winner, trusted):
    [group] = rank([experiment("a", scores), experiment("b", STEADY)], (), [Pair("a", "b", winner)])
    assert (group.leader.name, group.decision.trusted) == ("a", trusted)


def test_one_seed_a_side_gives_no_chance_of_winning():
    analysis = analysed(a=[0.9], b=[0.8])
    assert "takes at least 5 seeds" in said(analysis, "Recommendation")
    body = page.render(analysis, analysis.findings).partition("<body>")[2]
    assert "100%" not in re.sub("<[^>]*>", "", body)


def test_the_worst_tail_is_not_just_that_of_more_seeds():
    analysis = analysed(many=bell(200, 0.8, 0.01), few=bell(5, 0.798, 0.01))
    assert analysis["many"].distribution.cvar < analysis["few"].distribution.cvar
    assert analysis.summary()["groups"][0]["worst_tail"] == "few"
    assert (
        analysed(many=bell(200, 0.8, 0.02), few=bell(5, 0.8, 0.01)).groups[0].worst_tail.name
        == "many"
    )
    assert analysed(a=[*bell(9, 0.9), FAILED], b=STEADY).groups[0].worst_tail.name == "a"


@pytest.mark.parametrize("goal", ["max", "min"])
@pytest.mark.parametrize(
    "bad", [bell(26, 0.1), [0.5] * 50, bell(80, 0.1), np.linspace(0.1, 0.7, 30)], ids=len
)
def test_seeds_that_fail_to_learn_are_found_however_many_they_are(bad, goal):
    analysis = analysed(goal, net=[*bad, *bell(100 - len(bad), 0.9, 0.01)])
    assert f"two groups: {len(bad)} of 100 seeds" in said(analysis, "Bad seeds")
    assert analysis.summary()["experiments"][0]["worse_cluster"] == len(bad)
    assert not said(analysis, "Outliers")


@pytest.mark.parametrize("decimals", [2, 9])
def test_one_group_of_scores_is_seldom_taken_for_two(decimals):
    draws = np.random.default_rng(0).normal(0.9, 0.01, (200, 20)).round(decimals)
    assert sum(experiment("net", each).clusters is not None for each in draws) <= 4


def test_experiments_that_agree_seed_for_seed_name_the_setting():
    rows = [(True, 0.1, STEADY), (False, 0.1, STEADY), (True, 0.2, STEADY - bell(40, 0.1))]
    experiments = [experiment(f"{a} {lr}", x, augment=a, lr=lr) for a, lr, x in rows]
    analysis = Analysis("test", experiments, Roles())
    assert "each of 40 seeds, so the training probably ignores augment." in said(
        analysis, "Setting ignored"
    )
    assert "type=bool" in said(analysis, "Setting ignored")
    assert "tie on every seed" in said(analysis, "Recommendation")
    assert len(bold(analysis)) == 2


def test_an_ignored_data_set_is_found_across_groups_and_a_coincidence_is_not():
    twins = [experiment(name, STEADY[:3], dataset=name) for name in ("cola", "rte")]
    assert "ignores dataset" in said(Analysis("t", twins, Roles(("dataset",))), "Setting ignored")
    coarse = np.random.default_rng(0).normal(0.9, 0.01, (60, 3)).round(2)
    assert len(np.unique(coarse, axis=0)) < 60
    assert not said(analysed(**{f"m{n}": x for n, x in enumerate(coarse)}), "Setting ignored")


@pytest.mark.parametrize(
    "name",
    [
        "Gaussian",
        "discrete",
        "10% collapse on both sides",
        "the worst 30% fail on one side",
        "the worst 30% diverge on one side",
    ],
)
def test_false_verdicts_are_rare(name):
    scenario = SIMULATION["SCENARIOS"][name]
    assert SIMULATION["wrongly_trusted"](scenario, seeds=30, sweeps=500) <= 0.06
    assert SIMULATION["falsely_ranked"](scenario, sweeps=500) <= 0.06
    assert SIMULATION["falsely_precise"](scenario, precision=1, sweeps=500) <= 0.06


def test_bold_marks_all_that_the_leader_is_not_shown_to_beat():
    analysis = analysed(a=bell(40, 0.8001), b=STEADY, c=bell(40, 0.5))
    assert bold(analysis) == ["a", "b"]
    assert "not shown to beat" in paper.markdown(analysis.groups)


def test_equal_tails_have_no_worst():
    assert analysed(a=STEADY, b=STEADY).groups[0].worst_tail is None


def test_a_difference_over_fewer_seeds_than_the_table_has_says_so():
    assert "on 6 seeds that both scored" in said(analysed(a=bell(6, 0.9), b=STEADY), "Evidence")
