"""`seedsweep run` with models on the engine."""

import json
import os
import shutil
import signal

import pandas as pd
import psutil
import pytest
import torch
from scipy.stats import ks_2samp

from harness.polling import wait_for
from harness.project import is_alive, series_text, shell
from harness.s3 import s3_server, s3_url  # noqa: F401
from harness.tools import REPO

SMALL = {"model": "nlinear", "dataset": "load.csv", "params": {"horizon": 12, "lookback": 24}}


def study_scores(shared, dataset, horizon):
    table = pd.read_csv(shared / "data/study/main.csv")
    return table.query("model == 'NLinear' and dataset == @dataset and horizon == @horizon").mae


def test_the_example_reproduces_the_study(project, shared):
    shutil.copy(REPO / "examples/nlinear-etth1.yaml", project.folder / "sweep.yaml")
    output = project.run("--data", shared / "data/forecasting")
    ours = pd.Series(project.column("mae"))
    assert len(ours) == 100
    assert ks_2samp(ours, study_scores(shared, "ETTh1", 96)).pvalue > 0.001
    assert ours.median() == pytest.approx(0.3941, abs=0.002)
    assert ours.max() > 0.403
    (summary,) = json.loads((project.out / "summary.json").read_text())["experiments"]
    assert summary["mean"] == pytest.approx(ours.mean())
    assert "exactly the same" in output and "report.html" in output


@pytest.mark.parametrize(("dataset", "horizon"), [("ETTh1", 192), ("ETTh2", 96)])
def test_other_cells_agree_with_the_study(project, shared, dataset, horizon):
    cell = {"model": "nlinear", "dataset": dataset.lower(), "params": {"horizon": horizon}}
    project.sweep(cell, seeds=int(os.environ.get("STUDY_SEEDS", 12)))
    project.call("run", "--data", shared / "data/forecasting")
    assert ks_2samp(project.column("mae"), study_scores(shared, dataset, horizon)).pvalue > 0.001


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_sweep_goes_on_to_the_same_bits(project, tmp_path, how):
    project.write("load.csv", series_text(3000))
    project.sweep(SMALL, seeds=80)
    process = project.start("--workers", "2")
    wait_for("a stored run", project.records, every=0.02)
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(how)
    process.communicate()
    assert process.returncode == (130 if how == signal.SIGINT else -how)
    wait_for(
        "every child to end", lambda: not any(is_alive(child.pid) for child in children), every=0.02
    )
    before = project.records()
    assert len(before) < 80

    assert f"{len(before)} stored" in project.call("run")
    assert all(record in project.records() for record in before)
    resumed = project.column("mae")
    project.sweep(SMALL, seeds=[79, 0, 40])
    project.call("run", "--store", tmp_path / "other", "--workers", "1")
    assert project.column("mae") == [resumed[79], resumed[0], resumed[40]]


def test_more_seeds_train_only_the_new_ones_in_s3(project, s3_url):  # noqa: F811
    project.write("load.csv", series_text())
    project.sweep(SMALL, seeds=3)
    project.call("run", "--store", s3_url)
    first = project.rows()
    project.sweep(SMALL, seeds=5)
    assert "3 stored in s3://" in project.call("plan", "--store", s3_url)
    assert "3 stored, 2 to train" in project.call("run", "--store", s3_url)
    assert project.rows()[:3] == first


def test_plan_stores_nothing_and_bad_input_exits_with_2(project):
    project.write("load.csv", series_text())
    project.sweep(SMALL)
    assert "3 to train" in project.plan()
    assert not (project.folder / ".seedsweep").exists()
    project.sweep(SMALL | {"params": {"horizon": 720}})
    assert "params.horizon: 720 is longer than the data" in project.run(expect=2)


def test_diverged_runs_are_counted_and_not_retried(project):
    project.write("load.csv", series_text())
    project.sweep(SMALL | {"params": SMALL["params"] | {"optimizer": "sgd", "lr": 1e6}})
    project.call("run")
    assert project.column("status", str) == ["diverged"] * 3
    assert "3 stored, 0 to train" in project.call("run")


def test_own_modules_are_stacked_or_say_why_not(project):
    shutil.copy(REPO / "examples/own-module/forecaster.py", project.folder)
    project.write("load.csv", series_text())
    project.write(
        "nets/recurrent.py",
        """
        from torch import nn

        class Net(nn.Module):
            def __init__(self, channels, horizon):
                super().__init__()
                print("chatter that must not disturb the runner")
                self.lstm, self.horizon = nn.LSTM(channels, channels, batch_first=True), horizon
                self.compile(backend=lambda *_: exit("compiled"))

            def forward(self, window):
                return self.lstm(window)[0][:, -self.horizon:]
        """,
    )
    params = SMALL["params"] | {"epochs": 2}
    project.sweep(
        SMALL | {"model": "forecaster:Forecaster", "params": params | {"hidden": 8}},
        SMALL | {"model": "nets.recurrent:Net", "params": params},
    )
    output = project.run()
    assert "nets.recurrent:Net load.csv: seeds train" in output and "not stacked" in output
    by_size = {each["parameters"]: each["environment"]["stepper"] for each in project.records()}
    assert by_size == {312: "stacked", 48: "graphs" if torch.cuda.is_available() else "separate"}
    assert len(set(project.column("mae"))) == 6
    project.write("nets/recurrent.py", "# edited")
    assert "file nets/recurrent.py changed" in project.plan()


def test_a_broken_module_stops_its_experiment_and_no_other(project):
    project.write("load.csv", series_text())
    project.write("broken.py", "def net(width):\n    return 1 / 0")
    broken = SMALL | {"model": "broken:net", "params": SMALL["params"] | {"width": 3}}
    project.sweep(broken, SMALL, seeds=12)
    output = project.run(expect=1)
    assert 'broken.py", line 2, in net' in output and "seedsweep_jobs" not in output
    statuses = project.column("status", str)
    assert {*statuses[:12]} == {"failed", "missing"} and statuses[12:] == ["ok"] * 12


def test_a_seed_that_kills_its_trainer_fails_alone(project):
    project.write("load.csv", series_text())
    project.write(
        "fragile.py",
        """
        import os, torch
        from seedsweep_jobs.trainer.common.streams import Purpose, as_integer, stream
        from seedsweep_jobs.models.nlinear import NLinear

        def net(lookback, horizon):
            if torch.initial_seed() == as_integer(stream(2, Purpose.INITIALISATION)):
                os.kill(os.getpid(), 9)
            return NLinear(lookback, horizon)
        """,
    )
    project.sweep(SMALL | {"model": "fragile:net"}, seeds=5)
    assert "was killed (exit code 137)" in project.call("run", "--workers", "1", expect=1)
    assert project.column("status", str) == ["ok", "ok", "failed", "ok", "ok"]


def test_a_folder_of_real_images_is_learnt(project, shared):
    project.write(
        "net.py",
        """
        from torch import nn

        def small(classes):
            layers = nn.Conv2d(3, 16, 3, 2), nn.BatchNorm2d(16), nn.ReLU(), nn.AvgPool2d(3)
            return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.1), nn.LazyLinear(classes))
        """,
    )
    flowers = {"model": "net:small", "dataset": "flowers-sample"}
    project.sweep(flowers | {"params": {"image_size": 32, "lr": 0.01}})
    project.call("run", "--data", shared / "data")
    assert min(project.column("accuracy")) > 0.4  # Five classes.


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_a_gpu_is_used_and_repeats_itself(project, tmp_path):
    project.write("load.csv", series_text())
    project.sweep(SMALL, seeds=140)
    assert "exactly the same" in project.run()
    assert {each["device"] for each in project.records()} == {torch.cuda.get_device_name()}
    together = project.column("mae")
    project.sweep(SMALL, seeds=[139])
    project.run("--store", tmp_path / "other")
    assert project.column("mae") == [together[139]]

    project.sweep(shell('echo "score: ${#CUDA_VISIBLE_DEVICES}"', runsPerGpu=2))
    project.run()
    assert min(project.column("score")) > 0
    assert set(project.column("device", str)) == {torch.cuda.get_device_name()}


COUNTED = """
import os, torch
from seedsweep_jobs.models.nlinear import NLinear

DEFAULTS = {"scale": 1.0}
START = torch.rand(())

def net(lookback, horizon, **options):
    DEFAULTS.update(options)
    module = NLinear(lookback, horizon)
    module.linear.weight.data *= DEFAULTS["scale"] + START
    print(torch.initial_seed(), file=open(os.environ["BUILDS"], "a"))
    return module
"""


def test_experiments_share_one_start_and_keep_the_bits_that_they_have_alone(project, tmp_path):
    def sweep(store, *experiments):
        project.sweep(*({**SMALL, "model": "net:net", **each} for each in experiments), seeds=2)
        builds = tmp_path / f"builds-{store}"
        output = project.call(
            "run", "--workers", "1", "--store", tmp_path / store, BUILDS=str(builds)
        )
        assert "exactly the same" in output
        return project.column("mae"), len(builds.read_text().split())

    project.write("load.csv", series_text())
    project.write("net.py", COUNTED)
    last = {"params": SMALL["params"] | {"lr": 0.03, "epochs": 3, "weight_decay": 0.1}}
    alone, builds_alone = sweep("a", last)
    matrix = {"lr": [0.01, 0.03], "epochs": [1, 3], "weight_decay": [0, 0.1]}
    mixed, builds_mixed = sweep("b", {"matrix": matrix})
    assert mixed[-2:] == alone and len(set(mixed)) == 16
    assert builds_mixed < 4 * builds_alone  # Eight experiments and their checks, probed once.
    # The first experiment changes the factory's defaults, which the second must not inherit.
    assert sweep("c", {"params": SMALL["params"] | {"scale": 3.0}}, last)[0][-2:] == alone


def test_a_refused_module_is_refused_once(project, tmp_path):
    project.write("load.csv", series_text())
    project.write(
        "net.py",
        f"""
        from seedsweep_jobs.models.nlinear import NLinear
        print(file=open({str(tmp_path / "imports")!r}, "a"))

        class Net(NLinear):
            def training_step(self, batch, index): ...
        """,
    )
    project.sweep(SMALL | {"model": "net:Net", "matrix": {"lr": [0.1, 0.2]}}, seeds=8)
    assert "defines `training_step`" in project.call("run", "--workers", "1", expect=1)
    assert {*project.column("status", str)} == {"failed", "missing"}
    assert (tmp_path / "imports").read_text() == "\n"
