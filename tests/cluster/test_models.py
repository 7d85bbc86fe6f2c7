"""Sweeps on the packed engine, from `kubectl apply` to the report."""

import csv
import json
import math
import sys
from pathlib import Path

import pytest

from harness import tools
from harness.cluster import images
from harness.cluster.release import HOME, mounting, sweep_file
from harness.polling import wait_for

pytestmark = pytest.mark.cluster


def scores(rows):
    return {(row["experiment"], row["seed"]): (row["mae"], row["mse"]) for row in rows}


def trained(release, name):
    """How many runs the sweep's pods have trained, repeats aside."""
    return sum(
        each.get("stored", 0) for each in release.stored(f"sweeps/{name}/heartbeats/").values()
    )


@pytest.mark.xdist_group("gauges")  # It restarts the operator, which test_watching scrapes.
def test_the_cluster_gives_the_local_scores_and_trains_only_added_seeds(release, data, tmp_path):
    file = tmp_path / "sweep.yaml"

    def apply(count):
        experiments = [{"model": "nlinear", "dataset": "etth1", "params": {"epochs": 2}}]
        sweep = sweep_file("nlinear", seeds={"count": count}, experiments=experiments, gpus=0)
        file.write_text(json.dumps(sweep))
        release.cluster.kubectl("apply", "--filename", file)

    apply(20)
    assert release.completed("nlinear")["progress"] == "20/20"
    assert trained(release, "nlinear") == 20
    first_records = release.stored("runs/")

    apply(24)
    release.cluster.kubectl("wait", "--for=condition=Complete", "seedsweep/nlinear", "--timeout=4m")
    status = release.sweep("nlinear")["status"]
    assert status["progress"] == "24/24"
    assert trained(release, "nlinear") == 24
    assert first_records.items() <= release.stored("runs/").items()

    seedsweep = Path(sys.executable).with_name("seedsweep")
    places = ("--data", data, "--store", tmp_path / "store", "--out", tmp_path / "out")
    tools.run(seedsweep, "run", file, *places)
    with (tmp_path / "out/results.csv").open() as local:
        expected = scores(csv.DictReader(local))
    assert len(set(expected.values())) == 24
    assert scores(release.results(status)) == expected
    local_keys = {str(p.relative_to(tmp_path / "store")) for p in tmp_path.glob("store/runs/*/*")}
    assert len(local_keys.intersection(release.stored("runs/"))) == 24

    check_figures_are_relayed(release, status)


def check_figures_are_relayed(release, status):
    [summary] = json.loads(release.output(status, "summary.json"))["experiments"]
    assert "<svg" in release.output(status, "report.html")
    assert status["experiments"][0]["figures"]["median"] == summary["median"]
    assert f"mae {summary['mean']:.4g}" in release.cluster.kubectl("get", "seedsweeps")

    def mean_gauge():
        wanted = {"statistic": "mean", "metric": "mae"}
        return [s.value for s in release.gauges("nlinear") if wanted.items() <= s.labels.items()]

    operator = "deployment/seedsweep-operator"
    release.cluster.kubectl("rollout", "restart", "-n", HOME, operator)
    release.cluster.kubectl("rollout", "status", "-n", HOME, operator)
    assert wait_for("the gauges to outlast a restart", mean_gauge) == [summary["mean"]]
    assert release.sweep("nlinear")["status"] == status

    release.cluster.kubectl("delete", "seedsweep/nlinear")
    wait_for("the gauges to go", lambda: not release.gauges("nlinear"))
    wait_for("the Jobs to go", lambda: not release.of_sweep("jobs,pods", "nlinear"))
    assert release.output(status, "results.csv")


@pytest.mark.xdist_group("life")
def test_your_own_module_and_data_train_on_the_engine(release):
    recipe = f"FROM {images.TORCH}\nWORKDIR /work\nCOPY forecaster.py ."
    module = tools.REPO / "examples/own-module/forecaster.py"
    image = images.build_from("localhost/own-module:1", recipe, {module.name: module})
    images.load(release.cluster, image)
    wave = "\n".join(["level", *(f"{math.sin(step / 3):.4f}" for step in range(1500))])
    head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "wave"}}
    experiment = {
        "model": "forecaster:Forecaster",
        "image": image,
        "dataset": "/data/wave.csv",
        "params": {"lookback": 24, "horizon": 12, "epochs": 5, "lr": 0.01},
        "podTemplate": mounting({"name": "wave", "configMap": {"name": "wave"}}, "/data"),
    }
    sweep = sweep_file("own", seeds={"count": 4}, experiments=[experiment])
    release.cluster.apply(head | {"data": {"wave.csv": wave}}, sweep)

    maes = [float(row["mae"]) for row in release.results(release.completed("own"))]
    assert len(set(maes)) == 4
    assert max(maes) < 0.3  # guessing the mean of a scaled sine wave gives 0.9
