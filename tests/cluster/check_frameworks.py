"""A sweep that mixes frameworks, each in the chart's image for it.

Building the TensorFlow image takes minutes, so pytest runs this file only when it is named.
"""

import pytest

from harness.cluster import images
from harness.cluster.release import sweep_file
from harness.project import series_text

pytestmark = pytest.mark.cluster


def test_each_framework_trains_in_its_own_image(release, tmp_path):
    tag, lock = "localhost/seedsweep-tensorflow:test", "images/locks/tensorflow-cpu.txt"
    images.product(tag, "torch", ["seedsweep_jobs"], BASE=images.base(), PACKAGES=lock)
    images.load(release.cluster, tag)
    (tmp_path / "load.csv").write_text(series_text())
    release.upload("datasets/load.csv", tmp_path / "load.csv")
    experiment = {
        "model": "tsmixer",
        "dataset": "load.csv",
        "params": {"horizon": 12, "lookback": 24, "epochs": 2},
        "matrix": {"framework": ["pytorch", "tensorflow"]},
    }
    release.cluster.apply(
        sweep_file("frameworks", seeds={"count": 2}, experiments=[experiment], gpus=0)
    )

    # Neither image has the other's framework.
    rows = release.results(release.completed("frameworks"))
    assert sorted((row["framework"], row["seed"], row["status"]) for row in rows) == [
        (framework, seed, "ok") for framework in ("pytorch", "tensorflow") for seed in "01"
    ]
