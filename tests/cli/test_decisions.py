"""`until`, `expect`, `seed_varies`, `keepWeights` and `replay`, through the command line."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from harness.project import shell, sweep_of
from harness.tools import REPO
from seedsweep_analysis.__main__ import main as analysis_job
from seedsweep_cli.main import main
from seedsweep_core import layout
from seedsweep_core.history import plan_of, revisions
from seedsweep_core.messages import Prepared, Round
from seedsweep_core.published import PublishedStatistics
from seedsweep_core.store import FolderStore

MODULE = """
from torch import nn

def net(features, outputs):
    return nn.Sequential(
        nn.Linear(features, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, outputs)
    )
"""


@pytest.fixture
def seedsweep(project, capsys, monkeypatch):
    """Runs a command in this process, which spares each the imports."""
    monkeypatch.setenv("COLUMNS", "800")
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(verb, *options, status=0):
        out = ["--out", project.out] * (verb != "plan")
        code = main([*map(str, [verb, project.folder / "sweep.yaml", *out, *options])])
        output = "".join(capsys.readouterr())
        assert code == status, output
        return output

    return run


def write(project, *experiments, name="test", seeds, **spec):
    sweep = sweep_of(*experiments, **spec) | {"metadata": {"name": name}}
    sweep["spec"]["seeds"] = seeds
    project.write("sweep.yaml", json.dumps(sweep))


def scoring(name, score):
    return shell(f"echo score: $(({score}))", "$(seed)", name=name)


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_a_baseline_is_checked_before_training_and_heads_every_comparison(project, seedsweep):
    rivals = [scoring("high", "900 + $1 * 2"), scoring("old", "500 + $1"), scoring("low", "$1 % 2")]
    write(project, *rivals, seeds={"count": 5})
    assert "Did you mean 'old'" in seedsweep("run", "--baseline", "olds", status=2)
    assert not project.records()
    for verb in ("run", "report"):
        assert "Compared with the baseline old, high is" in seedsweep(verb, "--baseline", "old")
        pairs = [(each["a"], each["b"]) for each in summary(project.out)["comparisons"]]
        assert pairs == [("high", "old"), ("low", "old")]
    write(project, *rivals[:2], scoring("low", "$1 % 3"), seeds={"count": 5})
    seedsweep("run")
    later = f"{project.folder / 'sweep.yaml'}@1"
    assert "the baseline test@1 low" in seedsweep("compare", later, "--baseline", "test@1 low")


def test_each_experiment_stops_when_it_is_ranked_whatever_else_is_stored(project, seedsweep):
    rivals = [scoring("far", "900 + $1"), scoring("odd", "$1 % 2"), scoring("even", "1 - $1 % 2")]
    write(project, *rivals, seeds={"count": 20, "until": "ranked"})
    output = seedsweep("run")
    assert len(project.records()) == 9 + 20 + 20
    assert "After 49 of at most 60 runs: far beats odd and far beats even" in output
    assert (
        "The maximum of 20 seeds was reached, so there is no answer for odd against even" in output
    )
    assert "After 9 runs of far, up to 29% of new seeds could still score worse" in output
    first = summary(project.out) | {"notes": None}  # They name the revision.
    write(project, *rivals, seeds={"count": 20})
    assert "49 stored, 11 to train" in seedsweep("run")
    write(project, *rivals, seeds={"count": 20, "until": "ranked"})
    assert "49 stored, 0 to train" in seedsweep("run")
    assert summary(project.out) | {"notes": None} == first
    assert "--shard" in seedsweep("run", "--shard", "0/2", status=2)


def test_a_mean_is_made_as_precise_as_asked(project, seedsweep):
    seeds = {"count": 45, "until": "precise", "precision": 0.5}
    write(project, scoring("calm", "$1 % 2"), scoring("wild", "$1 % 2 * 9"), seeds=seeds)
    assert "known to within ±0.5 for calm" in seedsweep("run")
    assert summary(project.out)["until"]["seeds"] == {"calm": 40, "wild": 45}


def test_a_mean_that_gets_no_answer_gets_a_reason(project, seedsweep):
    seeds = {"count": 20, "until": "precise", "precision": 0.001}
    unstable = shell('[ "$1" = 3 ] && echo score: nan || echo score: 1.0000$1', "$(seed)")
    rivals = scoring("short", "$1"), shell("exit 1", name="broken"), unstable | {"name": "nan"}
    write(project, *rivals, seeds=seeds)
    output = seedsweep("run", status=1)
    assert "It takes 44 seeds to rule out that 10% of seeds fail to learn" in output
    assert "the maximum is 20, so there is no answer for short." in output
    assert "over all seeds unknown, so there is no answer for nan." in output
    assert "Runs failed, so there is no answer for broken." in output


def test_the_verdict_is_the_exit_status(project, seedsweep):
    for expect, status, verdict in [
        ({"figure": "mean", "min": 50}, 0, "met"),
        ({"figure": "mean", "min": 150}, 3, "violated"),
        ({"figure": "cvar", "min": 50}, 4, "undecided"),
    ]:
        write(project, scoring("@me | <b>", "100 + $1"), seeds={"count": 6}, expect=[expect])
        seedsweep("run", status=status)
        text = (project.out / "expectations.md").read_text()
        assert f"test: expectations {verdict}" in text
        assert r"| \@me \| \<b\> |" in text
    write(project, scoring("@me | <b>", "100 + $1"), seeds={"count": 6})
    seedsweep("run")
    assert not (project.out / "expectations.md").exists()


def test_a_baseline_is_an_earlier_sweep_or_its_results(project, seedsweep):
    write(project, scoring("=net", "100 + $1 % 5"), name="before", seeds={"count": 20})
    seedsweep("run")
    shutil.copy(project.out / "results.csv", project.folder / "before.csv")
    write(
        project,
        scoring("=net", "100 + $1 % 5"),
        seeds={"count": 20},
        expect=[{"baseline": "before.csv"}],
    )
    assert "20 stored, 0 to train" in seedsweep("run")
    saved_again = (project.folder / "before.csv").read_text().replace(",", "; ")
    project.write("before.csv", f"\ufeff{saved_again} \n;;\n")
    assert "Of 2 expectations: 2 met" in seedsweep("run")
    write(
        project,
        scoring("=net", "90 + $1 % 5"),
        seeds={"count": 20},
        expect=[{"baseline": "before"}],
    )
    assert "Of 2 expectations: 2 violated" in seedsweep("run", status=3)


def test_a_copy_of_the_results_is_no_reason_to_train_again(project, seedsweep):
    write(project, scoring("net", "$1"), seeds={"count": 2})
    seedsweep("run")
    shutil.copy(project.out / "results.csv", project.folder / "last week.csv")
    assert "2 stored, 0 to train" in seedsweep("run")


def test_a_sweep_does_not_write_over_its_baseline(project, seedsweep):
    write(project, scoring("net", "100 + $1"), seeds={"count": 6})
    seedsweep("run")
    before = (project.out / "results.csv").read_text()
    expect = [{"baseline": str(project.out / "results.csv")}]
    write(project, scoring("net", "$1"), seeds={"count": 6}, expect=expect)
    assert "is a baseline of this sweep" in seedsweep("run", status=2)
    assert (project.out / "results.csv").read_text() == before


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"seeds": {"count": 9, "until": "ranked"}}, "a ranking needs two experiments"),
        ({"seeds": {"count": 9, "until": "precise"}}, "`precision`, such as 0.001"),
        ({"seeds": {"until": "ranked"}}, "give either `count"),
        ({"expect": [{"figure": "cvar"}]}, "spec.expect[0]: give either `figure` with"),
        ({"expect": [{"figure": "var", "max": 1}]}, "should be 'mean', 'median'"),
        ({"expect": [{"figure": "n", "min": 2, "max": 1}]}, "swap them"),
        ({"expect": [{"figure": "n", "min": 1, "experiment": "nett"}]}, "Did you mean 'net'"),
        ({"expect": [{"figure": "n", "min": 1, "metric": "scor"}]}, "Did you mean 'score'"),
        ({"expect": [{"baseline": "never"}]}, "no results of a sweep 'never'"),
        ({"expect": [{"baseline": "../.."}]}, "no results of a sweep '../..'"),
        ({"expect": [{"baseline": "test"}]}, "its own baseline"),
        ({"expect": [{"baseline": "gone.csv"}]}, "cannot find gone.csv"),
        ({"expect": [{"baseline": "other.csv"}]}, "no number for score at seed 0"),
        ({"expect": [{"baseline": "sweep.csv"}]}, "does not start with experiment,seed,status"),
        ({"expect": [{"baseline": "failed.csv"}]}, "no finished run of 'net'"),
        ({"keepWeights": "all"}, "this is for models"),
    ],
)
def test_a_question_that_cannot_be_answered_costs_no_run(project, seedsweep, spec, message):
    project.write("sweep.csv", "")
    project.write("failed.csv", "experiment,seed,status,score\nbig,0,ok,1\nnet,0,failed,\n")
    project.write("other.csv", "experiment,seed,status,loss\nnet,0,ok,1\n")
    write(project, scoring("net", "1"), **{"seeds": {"count": 3}} | spec)
    assert message in seedsweep("run", status=2)
    assert not project.records()


def test_a_command_that_ignores_its_seed_does_not_replay(project, seedsweep):
    write(project, shell('echo score: $$; echo kept >"$1/model"', "$(run_dir)"), seeds={"count": 2})
    assert "has no stored run" in seedsweep("replay", status=2)
    seedsweep("run")
    records = project.records()
    assert "it has 0, 1" in seedsweep("replay", "--seed", "5", status=2)
    assert "a generator that the seed does not reach" in seedsweep(
        "replay", "--seed", "1", status=3
    )
    assert [each.read_text() for each in project.out.glob("replay-*/run-dirs/*/1/*")] == ["kept\n"]
    assert project.records() == records


def test_a_replay_that_fails_leaves_no_earlier_verdict(project, seedsweep):
    write(project, shell("echo score: 1; [ ! -e ../broken ]"), seeds={"count": 1})
    seedsweep("run")
    seedsweep("replay")
    [verdict] = project.out.glob("replay-*/summary.json")
    project.write("../broken", "")
    seedsweep("replay", status=1)
    assert not verdict.exists()


def test_kept_weights_are_the_tested_ones_and_a_replay_makes_the_same(project, seedsweep):
    inputs = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
    targets = inputs.sum(axis=1, keepdims=True)
    inputs = inputs * [1, 10, 100] + 50
    arrays = {f"x_{split}": inputs for split in ("train", "val", "test")}
    np.savez(project.folder / "data.npz", **arrays, **{f"y{k[1:]}": targets for k in arrays})
    project.write("mine.py", MODULE)
    params = {"epochs": 8, "patience": 3, "lr": 0.3, "batch_size": 16}
    model = {"model": "mine:net", "dataset": "data.npz", "params": params}
    write(project, model, seeds={"count": 6}, keepWeights="extremes")
    seedsweep("run", "--workers", "1")
    records = {record["seed"]: record for record in project.records()}
    ordered = sorted(records, key=lambda seed: min(records[seed]["series"]["val_loss"]))
    kept = summary(project.out)["weights"]
    assert [(e["rank"], e["seed"]) for e in kept] == [("best", ordered[0]), ("worst", ordered[-1])]
    assert len([*(project.folder / ".seedsweep").rglob("*.safetensors")]) == 2
    assert any(records[each["seed"]]["best_epoch"] < 8 for each in kept)
    exec(MODULE, namespace := {})
    for each in kept:
        module = namespace["net"](3, 1).eval()
        module.load_state_dict(load_file(project.out / each["file"]))
        with np.load(project.out / each["scaling_file"]) as scaling:
            scaled = (inputs - scaling["mean"]) / scaling["scale"]
        errors = module(torch.from_numpy(scaled).float()).detach().numpy() - targets
        assert abs(errors).mean() == pytest.approx(records[each["seed"]]["metrics"]["mae"], 1e-4)

    assert "identical, bit for bit" in seedsweep("replay", "--seed", ordered[-1])
    [weights] = project.out.glob("replay-*/weights.safetensors")
    assert weights.read_bytes() == (project.out / kept[1]["file"]).read_bytes()
    scaling = (project.out / kept[1]["scaling_file"]).read_bytes()
    assert weights.with_name("scaling.npz").read_bytes() == scaling

    write(project, model, seeds={"count": 6}, keepWeights="all")
    output = seedsweep("run")
    assert "6 stored, 0 to train" in output
    assert "The weights of 2 runs are kept" in output
    assert "`seedsweep replay` trains a run again" in output

    # A module may have its own loss, which gets unscaled arrays, so other units are other data.
    arrays = dict.fromkeys(arrays, 4 * inputs)
    np.savez(project.folder / "data.npz", **arrays, **{f"y{k[1:]}": targets for k in arrays})
    assert "data changed" in seedsweep("run", "--workers", "1")
    with np.load(project.out / summary(project.out)["weights"][0]["scaling_file"]) as scaling:
        assert scaling["mean"] == pytest.approx(4 * inputs.mean(axis=0))


def test_the_example_finds_that_data_order_makes_nlinears_tail(project, seedsweep, shared):
    example = (REPO / "examples/worst-seed/sweep.yaml").read_text()
    data = "--data", shared / "data/forecasting"
    project.write("sweep.yaml", example.replace("order]", "dropout]"))
    assert "has no dropout, so every seed" in seedsweep("plan", *data, status=2)
    project.write("sweep.yaml", example.replace("count: 100", "list: [0, 1, 2, 3, 75]"))
    assert "need not add up" in seedsweep("run", *data)
    [found] = summary(project.out)["sources"]
    total, start, order = found["sources"]
    assert found["worst_seed"] == 75
    assert order["tail_length"] > 0.8 * total["tail_length"] > 50 * start["tail_length"]
    assert summary(project.out)["comparisons"] == []
    replayed = seedsweep("replay", *data, "-e", "seed_varies=all")
    assert "Seed 75 of nlinear etth1 seed_varies=all is identical" in replayed
    assert next(project.out.glob("replay-*/report.html")).read_text().count('role="img"') == 2


def test_a_baseline_may_be_a_sweep_that_ended_on_a_cluster(project, seedsweep):
    write(project, scoring("net", "$1"), name="nightly", seeds={"count": 20})
    seedsweep("run")
    store = FolderStore(project.folder / ".seedsweep")
    Prepared(plan=plan_of(store, *revisions(store, "nightly"))).save(store, "plan.json")
    store.delete_below(layout.sweep_prefix("nightly"))
    job = ["--store", store.url, "--plan", "plan.json", "--attempt", "a", "--output", "report"]
    assert analysis_job(job) == 0
    expect = [{"baseline": "nightly", "figure": "mean"}]
    write(project, scoring("renamed", "$1 + 50"), seeds={"count": 20}, expect=expect)
    assert "59.50 (95% interval 56.73 to 62.27, 20 seeds) against 9.500" in seedsweep("run")


def test_the_job_that_decides_a_round_leaves_an_interim_report(project, seedsweep):
    write(project, scoring("low", "$1"), scoring("high", "2 * $1"), seeds={"count": 7})
    seedsweep("run")
    store = FolderStore(project.folder / ".seedsweep")
    plan = plan_of(store, *revisions(store, "test"))
    plan = plan.model_copy(update={"until": "ranked", "seeds": [*range(100)]})
    Prepared(plan=plan).save(store, "plan.json")
    job = ["--store", store.url, "--plan", "plan.json", "--attempt", "a", "--output", "so-far"]
    assert analysis_job([*job, "--interim", "--round", "round.json"]) == 0
    upcoming = Round.load(store, "round.json")
    assert ([*upcoming.reach.values()], upcoming.final) == ([10, 10], False)
    interim, answer = PublishedStatistics.load(store, "so-far/figures.json").findings[1:3]
    assert interim == "These are interim statistics, with 6 of 20 runs still to come."
    assert answer.startswith("There is no answer yet for low against high.")


def test_a_score_that_is_the_best_of_its_run_says_so_in_every_output(project, seedsweep):
    metric = {"name": "acc", "goal": "max", "pattern": r"acc: (\S+)", "take": "best"}
    write(
        project,
        shell("echo acc: 9$1; echo acc: 1", "$(seed)", metrics=[metric]),
        seeds={"count": 2},
    )
    output = seedsweep("run")
    assert "(take: best)" in output and "That makes a test score look too good" in output
    assert summary(project.out)["experiments"][0]["take"] == "best"
    assert "the best value that it reached" in (project.out / "report.html").read_text()
