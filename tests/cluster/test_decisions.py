"""`until`, `expect` and kept weights in one sweep, and a replay of one of its runs."""

import json

import numpy as np
import pytest
import yaml

from harness.cluster.release import condition, sweep_file
from harness.cluster.terminal import Terminal
from harness.polling import wait_for
from harness.project import series_text

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("decisions")]

MODEL = {
    "name": "net",
    "model": "nlinear",
    "dataset": "load.csv",
    "params": {"horizon": 12, "lookback": 24, "epochs": 2},
    "matrix": {"lr": [1e-6, 0.01]},
    "checkDeterminism": False,
}


def script(name, score):
    metrics = [{"name": "score", "goal": "max", "pattern": r"score: (\S+)"}]
    command = ["sh", "-c", f"echo score: $(({score}))", "sh", "$(seed)"]
    return {"name": name, "command": command, "metrics": metrics}


def test_a_sweep_stops_when_ranked_is_judged_and_can_be_replayed(release, tmp_path):
    user = Terminal(release.cluster, tmp_path)
    (tmp_path / "load.csv").write_text(series_text())
    earlier = (f"high,{seed},ok,{seed - 100}\n" for seed in range(10))
    (tmp_path / "old.csv").write_text("".join(["experiment,seed,status,score\n", *earlier]))
    sweep = sweep_file(
        "weekly",
        seeds={"count": 100, "until": "ranked"},
        parallelism=1,
        keepWeights="extremes",
        # The scripts tie under seed 0, so they need a second round, and the models do not.
        experiments=[MODEL, script("low", "$1"), script("high", "2 * $1")],
        expect=[
            {"figure": "diverged", "max": 0},
            {"figure": "cvar", "max": 100, "experiment": "net *"},
            {"figure": "mean", "baseline": "old.csv", "experiment": "high"},
        ],
    )
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    watched = user.seedsweep("submit", "sweep.yaml", "--watch", status=4)
    assert "Complete, 38/38 runs" in watched.stdout
    verdict = condition(release.sweep("weekly"), "ExpectationsMet")
    assert (verdict["status"], verdict["reason"]) == ("Unknown", "Undecided")
    assert "2 undecided and 5 met" in verdict["message"]
    shown = wait_for(
        "the gauge",
        lambda: [g for g in release.gauges("weekly") if "verdict" in g.labels],
        retry_on=(AssertionError, OSError),  # Another test may be restarting the operator.
    )
    assert [each.labels["verdict"] for each in shown if each.value] == ["undecided"]

    user.seedsweep("fetch", "weekly")
    out = tmp_path / "seedsweep-results/weekly"
    summary = json.loads((out / "summary.json").read_text())
    assert summary["until"]["seeds"] == {"net lr=1e-06": 8, "net lr=0.01": 8, "low": 11, "high": 11}
    assert [pair["winner"] for pair in summary["until"]["pairs"]] == ["net lr=0.01", "high"]
    assert "expectations undecided" in (out / "expectations.md").read_text()
    with release.s3() as s3:
        kept = s3.list_objects_v2(Bucket="seedsweep-default", Prefix="sweeps/weekly/weights/")
    assert kept["KeyCount"] == 4

    best = next(each for each in summary["weights"] if each["experiment"] == "net lr=0.01")
    run = ("-e", "lr=0.01", "--seed", str(best["seed"]), "-o", "json")
    # The image's torch need not be this machine's, so the bits may differ; then it says so.
    done = user.run(*user.command("replay", "sweep.yaml", "--cluster", *run), check=False)
    found = json.loads(done.stdout or pytest.fail(done.stderr))
    assert done.returncode == (0 if found["identical"] else 3)
    assert found["identical"] or found["differences"]
    assert found["replayed"]["metrics"] == pytest.approx(found["stored"]["metrics"], rel=1e-4)
    assert (out / best["file"]).stat().st_size == next(out.glob("replay-*/w*")).stat().st_size
    with np.load(out / best["scaling_file"]) as kept, np.load(*out.glob("replay-*/sc*")) as again:
        np.testing.assert_allclose(kept["scale"], again["scale"])
