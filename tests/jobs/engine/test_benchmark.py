"""The training benchmark compares the same figure of the same work."""

import sys
from importlib import import_module

import pytest

from harness.tools import REPO
from seedsweep_jobs.trainer.common.task import TrainingTask


def test_the_pool_is_scored_by_the_sweeps_metric(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(REPO / "benchmarks"), *sys.path])
    training = import_module("training")
    sys.path.extend(training.MODULE_PATH)
    monkeypatch.delitem(sys.modules, "training")
    # By then the error is several times the loss, and two runs differ far less than that.
    case = {"seeds": 1, "example": "pinn", "params": {"epochs": 10, "lr": 0.01}, "gpus": 0}
    ours, request, (record,) = training.run_seedsweep(training.lay_out(case, [], tmp_path))
    pool = training.run_peer("pool", case, request, seeds=1, workers=1)
    error, loss = record.metrics["error"], record.metrics["loss"]
    assert ours.scores == [error] and error > 3 * loss
    assert pool.scores[0] == pytest.approx(error, rel=0.5)

    # The points on the boundary are drawn once for a batch, and not for every two samples.
    per_sample = training.limit.operations(TrainingTask.load(request), [1]) / 2800
    assert 30_000 < per_sample < 100_000
