"""One decision behind every sentence, and comparisons that equal SciPy's."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

from seedsweep_analysis import Analysis, InputError, analyze
from seedsweep_analysis.outputs.published import published_statistics
from seedsweep_analysis.runs.experiments import Experiment, Metric, Roles, Run
from seedsweep_cli.main import main

COVERAGE = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/leader_coverage.py"))
NOISE = np.random.default_rng(0).normal(0, 0.01, (16, 100))


def analysed(scores, baseline=None, goal="min", apart=False):
    """Of losses, or a status in place of one."""
    metric, experiments = Metric("loss", goal), []
    for place, (name, own) in enumerate(scores.items()):
        runs = [
            Run(seed, x)
            if isinstance(x, str)
            else Run(seed, "ok", {"loss": metric.sign * float(x)})
            for seed, x in enumerate(own, 1000 * place * apart)
        ]
        experiments.append(Experiment(name, {}, [metric], runs))
    return Analysis("test", experiments, Roles(), baseline=baseline)


def table(scores, **columns):
    rows = [(name, seed, x) for name, values in scores.items() for seed, x in enumerate(values)]
    return pd.DataFrame(rows, columns=["model", "seed", "loss"]).assign(**columns)


def holm(p_values):
    order = np.argsort(p_values)
    steps = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(steps, 1)[np.argsort(order)].tolist()


@pytest.mark.parametrize("goal", ["min", "max"])
def test_a_tie_in_the_mean_goes_to_the_one_without_bad_runs(goal):
    wild = [*NOISE[1, :90] * 0.3 - 0.006, *NOISE[1, 90:] + 0.07]
    analysis = analysed({"steady": NOISE[0], "wild": wild, "slow": NOISE[2] + 0.05}, goal=goal)
    text = analysis.findings[0].text
    assert text.startswith("The safer choice is steady, which ties with wild on mean loss")
    assert (
        "In a typical run wild is slightly better, but its worst runs are far worse: 10 of" in text
    )
    assert text.endswith("slow is clearly worse than steady.")
    [group] = analysis.summary()["groups"]
    assert (group["decision"], group["choice"]) == ("safer", "steady")
    assert group["contenders"] == ["steady", "wild"]


@st.composite
def sweeps(draw):
    seeds, scores = draw(st.sampled_from([1, 3, 5, 8, 25])), {}
    generator = np.random.default_rng(draw(st.integers(0, 10**6)))
    for name in ("AAA", "BBB", "CCC", "DDD")[: draw(st.integers(2, 4))]:
        shift, spread = (
            draw(st.sampled_from([0, 0.5, 2, 9])),
            draw(st.sampled_from([0, 1, 1, 1, 4])),
        )
        own = generator.normal(shift, spread, draw(st.sampled_from([seeds, seeds, 6]))).round(1)
        fate = draw(st.sampled_from(["diverged", "failed", "missing", 40.0]))
        share = draw(st.sampled_from([0, 0, 0, 0.1, 0.4, 0.7, 1]))
        scores[name] = [fate if generator.random() < share else x for x in own]
    baseline, goal = draw(st.sampled_from([None, "BBB"])), draw(st.sampled_from(["min", "max"]))
    return analysed(scores, baseline, goal, draw(st.booleans()))


@settings(max_examples=250)
@given(sweeps())
def test_the_recommendation_never_contradicts_the_comparisons(analysis):
    [group] = analysis.groups
    if not (decision := group.decision):
        return
    first, *others = analysis.findings
    text = first.text.replace("the baseline ", "")
    assert first.topic == "Recommendation" and 1 <= text.count(". ") + 1 <= 3 and len(text) <= 500
    assert "–" not in text and "None" not in text
    chosen = [
        e for e in group.experiments if f"Choose {e.name}" in text or f"choice is {e.name}" in text
    ]
    assert chosen == [decision.choice] * bool(decision.choice)
    assert ("Choose" in text) == decision.trusted
    assert not any(word in f.text for f in others for word in ("better", "winner", "choice"))
    for pair in group.comparisons:
        if pair.outcome not in ("better", "worse"):
            assert not (decision.trusted and decision.leader in (pair.a, pair.b))
            continue
        winner, loser = (pair.a, pair.b) if pair.confirms else (pair.b, pair.a)
        assert loser is not decision.choice
        assert winner is not decision.leader or loser not in decision.contenders
        assert loser.unscored["diverged"] or pair.p_holm < 0.05 or pair.p_capped < 0.05
        assert group.compare(winner, loser).confirms and not group.compare(loser, winner).confirms
    assert set(group.highlighted) <= set(decision.contenders)
    if decision.choice and decision.choice.lost[0]:
        assert f"runs of {decision.choice.name}" in text


@pytest.mark.parametrize("baseline", [None, "m2"])
@pytest.mark.parametrize("apart", [False, True])
def test_every_test_is_scipys_with_holms_correction(apart, baseline):
    scores = {f"m{n}": NOISE[n, :15] + 0.006 * n for n in range(4)}
    scores["m3"] = np.array([1e3, *scores["m3"][1:] + 0.1])
    pairs = analysed(scores, baseline, apart=apart).summary()["comparisons"]
    assert len(pairs) == (3 if baseline else 6) and any(each["capped"] for each in pairs)
    for pair in pairs:
        a, b = scores[pair["a"]], scores[pair["b"]]
        expected = stats.ttest_ind(a, b, equal_var=False) if apart else stats.ttest_rel(a, b)
        assert pair["p"] == approx(expected.pvalue)
        assert pair["mean_difference"] == approx(a.mean() - b.mean())
        assert pair["mean_difference_interval"] == approx([*expected.confidence_interval()])
        assert pair["b"] == (baseline or pair["b"])
    assert [each["p_holm"] for each in pairs] == approx(holm([each["p"] for each in pairs]))


def test_pairs_that_a_large_group_leaves_out_still_count_in_the_correction():
    analysis = analysed({f"m{n}": NOISE[n, :8] + 0.02 * n for n in range(16)})
    smallest = min(analysis.groups[0].comparisons, key=lambda each: each.p)
    assert smallest.p_holm == approx(120 * smallest.p)
    assert analysis.compare("m3", "m12").p_holm == approx(120 * analysis.compare("m3", "m12").p)


@pytest.mark.parametrize(
    ("lead", "words"),
    [(0.01, "3 seeds can only show a difference above"), (1, "That is promising")],
)
def test_three_seeds_say_what_they_can_show_and_how_many_would_settle_it(lead, words):
    summary = analysed({"a": NOISE[0, :3], "b": NOISE[1, :3] + lead}).summary()
    needed = summary["groups"][0]["seeds_to_settle"]
    assert (
        words in summary["recommendation"] and f"about {needed} seeds" in summary["recommendation"]
    )
    differences = NOISE[1, :3] + lead - NOISE[0, :3]
    draws = np.random.default_rng(0).normal(
        differences.mean(), differences.std(ddof=1), (2000, needed)
    )
    power = (stats.ttest_1samp(draws, 0, axis=1).pvalue < 0.05).mean()
    assert power > 0.77 and (power < 0.92 or needed == 5)


def test_five_seeds_give_no_rate_of_reversal():
    [pair] = analysed({"a": NOISE[0, :5], "b": NOISE[1, :5] + 0.01}).summary()["comparisons"]
    assert pair["wrong_winner"] == {"1": None, "3": None, "5": None}


def test_the_leaders_interval_allows_for_its_selection():
    rates = COVERAGE["measure"](COVERAGE["gaussian"]([0] * 20), seeds=5, sweeps=60)
    assert rates.plain < 0.85 and rates.corrected >= 0.92 and rates.holds_best >= 0.92


def test_a_clear_winner_keeps_its_plain_interval():
    analysis = analysed({"a": NOISE[0], "b": NOISE[1] + 1}, goal="max")
    assert analysis.groups[0].decision.leader_interval == approx(
        analysis["a"].distribution.mean_interval
    )


def test_a_baseline_is_found_on_each_task_by_the_words_of_its_name():
    scores = {"net": NOISE[0], "net deep": NOISE[1] - 0.1, "linear": NOISE[2] + 0.1}
    runs = pd.concat([table(scores, dataset="cola"), table(scores, dataset="rte")])
    runs = runs[(runs.model != "linear") | (runs.dataset == "cola")]
    summary = analyze(runs, "loss:min", baseline="net").summary()
    assert [group["baseline"] for group in summary["groups"]] == ["net cola", "net rte"]
    assert [each["outcome"] for each in summary["comparisons"]] == ["better", "worse", "better"]
    assert "'linear' has no finished run on rte" in repr(
        analyze(runs, "loss:min", baseline="linear")
    )


def test_no_other_method_takes_the_place_of_a_missing_baseline():
    scores = {"net deep": NOISE[1], "linear": NOISE[2]}
    runs = pd.concat(
        [table(scores | {"net": NOISE[0]}, dataset="cola"), table(scores, dataset="rte")]
    )
    groups = analyze(runs, "loss:min", baseline="net").summary()["groups"]
    assert [group["baseline"] for group in groups] == ["net cola", None]


@pytest.mark.parametrize(
    ("name", "words"), [("nett lr=1", "Did you mean 'net lr=1'"), ("net", "fits 'net lr=1' and")]
)
def test_a_baseline_that_names_no_one_experiment_is_refused(name, words):
    with pytest.raises(InputError, match=words):
        analysed({"net lr=1": NOISE[0], "net lr=2": NOISE[1]}, name)


def test_the_terminal_the_summary_and_the_status_lead_with_the_same(tmp_path, capsys):
    runs = table({"ours": NOISE[0] - 0.1, "base": [*NOISE[1, :99], np.inf], "poor": NOISE[2] + 1})
    runs.to_csv(tmp_path / "runs.csv", index=False)
    options = ["--metric", "loss:min", "--baseline", "base", "--out", str(tmp_path / "out")]
    assert main(["analyze", str(tmp_path / "runs.csv"), *options]) == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    text, printed = summary["recommendation"], " ".join(capsys.readouterr().out.split())
    assert text.startswith("Compared with the baseline base, ours is clearly better (by 0.0")
    assert printed.startswith(f"Recommendation: {text}") and "100 of 100 < 0.001 better" in printed
    analysis = analyze(runs, "loss:min", baseline="base")
    assert published_statistics(analysis, analysis.findings).findings[0] == text


def test_a_score_at_its_limit_does_not_mean_that_the_seed_is_ignored():
    runs = table({"net": [0.1, 0.2]}, acc=1.0)
    assert "ignores its seed" in repr(analyze(runs.assign(loss=0.1), ["acc:max", "loss:min"]))
    said = repr(analyze(runs, ["acc:max", "loss:min"]))
    assert "ignores its seed" not in said and "the seed does reach the training" in said


def test_a_determinism_check_names_no_device_that_it_does_not_know(sweep):
    sweep.add("mine", NOISE[0, :20], host="vm")
    sweep.record("mine", 0, NOISE[0, 0], repeat=True, host="vm")
    assert "trained twice, both times on the machine vm, and gave" in repr(sweep.analyse())
