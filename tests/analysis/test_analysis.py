"""Rankings, findings and outputs, from small tables whose answers are plain."""

import csv
import io
import json
import math
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seedsweep_analysis import InputError, analyze, analyze_files
from seedsweep_analysis.report import page, paper

NOISE = np.random.default_rng(0).normal(0, 0.01, (4, 40))


def table(scores, **columns):
    rows = [(name, seed, x) for name, values in scores.items() for seed, x in enumerate(values)]
    return pd.DataFrame(rows, columns=["model", "seed", "loss"]).assign(**columns)


def analysed(scores, **options):
    return analyze(table(scores), "loss:min", missing="diverged", **options)


def said(analysis, topic):
    return " ".join(finding.text for finding in analysis.findings if finding.topic == topic)


@pytest.mark.parametrize(
    ("leader", "rival", "verdict"),
    [
        (NOISE[0], NOISE[1] + 0.05, "Choose leader:"),
        (NOISE[0], NOISE[0][::-1] + 0.0001, "There is no clear winner: leader leads rival"),
        ([-9, *NOISE[0][1:] + 0.05], NOISE[1], "The safer choice is rival"),
        (NOISE[0][:3], NOISE[1][:3] + 1, "It is too early to choose"),
    ],
)
def test_the_findings_say_whether_the_ranking_can_be_trusted(leader, rival, verdict):
    analysis = analysed({"rival": rival, "leader": leader})
    assert analysis.groups[0].leader.name == "leader"
    assert analysis.findings[0].text.startswith(verdict)


def test_the_worst_tail_need_not_be_the_worst_mean_and_its_seed_is_named():
    analysis = analysed({"steady": NOISE[0] + 0.1, "risky": [*NOISE[1][:39], 1.5]})
    [group] = analysis.summary()["groups"]
    assert group["ranking"][0] == group["worst_tail"] == "risky"
    assert "risky is better, but it also has the worst run (1.500)" in analysis.findings[0].text
    assert "in risky, where seed 39 scored 1.500" in said(analysis, "Outliers")


def test_a_run_that_blew_up_is_drawn_at_the_edge_of_a_readable_axis():
    figures = page.plots_of(analysed({"net": [*NOISE[0], 1e12]}))
    texts = [*ElementTree.fromstring(figures["density-net"]).itertext()]
    assert "0.01" in texts and "seed 40: 1.000e+12" in texts
    assert "1 seed far off the scale" in " ".join(texts)


def test_a_diverged_run_loses_its_pairings_and_is_counted_in_the_papers_table():
    analysis = analysed({"unstable": [*NOISE[0][:39], math.nan], "stable": NOISE[1] + 1})
    assert analysis.compare("unstable", "stable").win_probability == pytest.approx(39 / 40)
    assert "(n=39, 1 diverged)" in paper.markdown(analysis.groups)


@pytest.mark.parametrize(("column", "options"), [("dataset", {}), ("lang", {"within": "lang"})])
def test_scores_on_different_data_are_never_ranked(column, options):
    runs = pd.concat(
        table({"aaa": NOISE[0], "bbb": NOISE[1]}, **{column: x}) for x in ("one", "two")
    )
    analysis = analyze(runs, "loss:min", **options)
    assert analysis.comparisons()[["a", "b"]].map(lambda name: name[-3:]).values.tolist() == [
        ["one", "one"],
        ["two", "two"],
    ]
    assert f"with the same {column} and metric" in said(analysis, "Scope")
    with pytest.raises(InputError, match="not comparable"):
        analysis.compare("aaa one", "aaa two")


def test_a_data_set_that_by_leaves_out_still_limits_ranks():
    runs = pd.concat([table({"aaa": NOISE[0]}, dataset="x"), table({"bbb": NOISE[1]}, dataset="y")])
    assert analyze(runs, "loss:min", by="model").summary()["comparisons"] == []


def test_a_huge_group_gets_a_linear_number_of_comparisons():
    analysis = analysed({f"m{i}": NOISE[0][:5] + i for i in range(100)})
    assert len(analysis.groups[0].comparisons) == 99 + 98


def test_options_name_the_size_and_epoch_columns_and_the_precision():
    runs = pd.concat(
        table({f"net{size}": NOISE[0] * size + abs(steps - 20)}, weights=size, steps=steps)
        for size in (1, 2, 3)
        for steps in (10, 20, 30)
    )
    plain = analyze(runs, "loss:min").summary()["questions"]
    assert plain["size"] == plain["training_length"] == []
    summary = analyze(runs, "loss:min", size="weights", epoch="steps", precision=0.001).summary()
    assert [each["best_epoch"] for each in summary["questions"]["training_length"]] == [20] * 3
    assert summary["questions"]["size"][0]["larger_lower"] == 0
    (needed,) = summary["experiments"][0]["seeds_needed"]
    assert needed["seeds"] == pytest.approx((1.96 * NOISE[0].std(ddof=1) / 0.001) ** 2, abs=4)


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        ([0.5], "One seed says nothing about the spread"),
        ([0.5] * 30, "probably ignores its seed"),
        ([math.nan] * 5, "No run gave a finite score"),
        (NOISE[0][:4], "an interval needs 5 seeds"),
        (NOISE[0][:19], "an interval needs 20 seeds"),
        ([*NOISE[0][:20], *[1.0] * 6], "the worst scores tie"),
        ([*NOISE[0], math.inf], "unbounded: runs diverged"),
    ],
)
def test_the_report_says_why_a_figure_is_absent(scores, words):
    assert words in analysed({"net": scores}).outputs()["report.html"].decode()


awkward = st.sampled_from(
    [0.0, 1.0, 0.5, 0.1 + 0.2, 0.3, math.nan, 1e300, -1e300, 1.7e308, 1e-300, 5e-324]
)
any_scores = st.lists(awkward | st.floats(-2, 2, width=32), min_size=1, max_size=25)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=100)
@given(st.lists(any_scores, min_size=1, max_size=6), st.randoms())
def test_any_scores_give_strict_outputs_whatever_the_order_of_rows(scores, random):
    runs = table({f"m{i}": each for i, each in enumerate(scores)})
    runs["parameters"] = runs["model"].str[1:]
    analysis = analyze(runs, "loss:min", missing="diverged")
    summary = json.loads(analysis.outputs()["summary.json"], parse_constant=pytest.fail)
    assert [each["n"] + each["diverged"] for each in summary["experiments"]] == [*map(len, scores)]
    for svg in page.plots_of(analysis).values():
        for element in ElementTree.fromstring(svg).iter():
            assert not {"nan", "inf"} & {*element.get("d", "").replace("L", " ").split()}
    shuffled = runs.sample(frac=1, random_state=random.getrandbits(32))
    again = analyze(shuffled, "loss:min", missing="diverged").summary()
    assert again["comparisons"] == summary["comparisons"]


NAMES = ["=cmd|' /C calc'!A0", "+1+1", "-x", "@SUM(A1)", "'=quoted", 'a,"b"']


def test_no_name_runs_in_a_spreadsheet_and_each_reads_back(tmp_path):
    analysis = analyze(
        table(dict.fromkeys(NAMES, (-1, -2)), **{"=col": 1}), "loss:min", by=["model", "=col"]
    )
    analysis.write(tmp_path)
    header, *rows = csv.reader(io.StringIO((tmp_path / "results.csv").read_text()))
    assert header[3:6] == ["model", "'=col", "loss"] and rows[0][5] == "-1.0"
    assert not [cell for row in rows for cell in row[:5] if cell[0] in "=+-@"]
    again = analyze_files(tmp_path / "results.csv", "loss:min")
    assert [each.factors for each in again.experiments] == [{"model": n, "=col": 1} for n in NAMES]
