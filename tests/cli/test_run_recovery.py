"""`seedsweep run` after a stop in mid-run, and when memory runs out."""

import signal

import pytest

from harness.polling import wait_for
from harness.project import series_text

SMALL = {"dataset": "load.csv", "params": {"horizon": 12, "lookback": 24}}

# Each line of `trace` is one validation. While `slow` exists, an epoch outlasts the pause between
# checkpoints.
TRACED = """
import os, time
from seedsweep_jobs.models.nlinear import NLinear

assert "BROKEN" not in os.environ

class Net(NLinear):
    def eval(self):
        print(file=open(os.environ["TRACE"], "a"))
        time.sleep(0.8 * os.path.exists(os.environ["TRACE"] + ".slow"))
        return super().eval()
"""


def test_a_stopped_run_goes_on_from_its_checkpoint(project, tmp_path):
    project.write("load.csv", series_text())
    project.write("net.py", TRACED)
    params = SMALL["params"] | {"epochs": 30}
    project.sweep(
        SMALL | {"model": "net:Net", "params": params, "checkDeterminism": False}, seeds=2
    )
    trace, checkpoints = tmp_path / "trace", project.folder / ".seedsweep/checkpoints"
    options, env = ("--workers", "1"), {"TRACE": str(trace)}

    def validations():
        return len(trace.read_text()) if trace.exists() else 0

    project.call("run", *options, "--store", tmp_path / "other", **env)
    expected, whole = project.column("mae"), validations()
    (tmp_path / "trace.slow").touch()
    process = project.start(*options, **env)
    wait_for("a fourth epoch", lambda: validations() >= whole + 7, every=0.05)
    process.send_signal(signal.SIGTERM)
    process.communicate()
    assert len([*checkpoints.rglob("*.npz")]) == 2

    project.call("run", *options, expect=1, BROKEN="1")
    (tmp_path / "trace.slow").unlink()
    trace.unlink()
    assert "go on from their checkpoints" in project.call("run", *options, **env)
    assert project.column("mae") == expected
    assert validations() <= whole - 2
    assert not [*checkpoints.rglob("*.npz")]


def test_running_out_of_memory_narrows_the_pack(project):
    project.write("load.csv", series_text())
    project.write(
        "net.py",
        """
        import torch
        from torch._C._functorch import get_unwrapped, is_batchedtensor
        from seedsweep_jobs.models.nlinear import NLinear

        class Net(NLinear):
            def forward(self, window):
                if is_batchedtensor(window) and len(get_unwrapped(window)) > 4:
                    torch.empty(2**60, dtype=torch.uint8, device=window.device)
                return super().forward(window)
        """,
    )
    project.sweep(SMALL | {"model": "net:Net"}, seeds=8)
    assert "ran out of memory; going on with" in project.call("run", "--workers", "1")
    assert project.column("status", str) == ["ok"] * 8
    for record in project.records():
        environment = record["environment"]
        assert environment["narrowed_for_memory"] and environment["stepper"] == "stacked"
        assert 1 < environment["pack_width"] <= 4


def test_workers_come_back_after_an_experiment_that_was_too_large(project, tmp_path):
    project.write("load.csv", series_text())
    project.write(
        "net.py",
        """
        import os, time
        from seedsweep_jobs.models.nlinear import NLinear

        def net(lookback, horizon, large):
            if large:
                raise MemoryError("too large")
            os.makedirs(f"{os.environ['WORKERS']}/{os.getpid()}", exist_ok=True)
            deadline = time.monotonic() + 60
            while len(os.listdir(os.environ["WORKERS"])) < 2:
                assert time.monotonic() < deadline, "no second worker came"
                time.sleep(0.05)
            return NLinear(lookback, horizon)
        """,
    )
    project.sweep(SMALL | {"model": "net:net", "matrix": {"large": [1, 0]}}, seeds=2)
    project.call("run", "--workers", "2", expect=1, WORKERS=str(tmp_path / "workers"))
    assert project.column("status", str) == ["failed", "failed", "ok", "ok"]


@pytest.mark.parametrize("once", [True, False])
def test_workers_that_do_not_fit_together_become_fewer(project, tmp_path, once):
    project.write("load.csv", series_text())
    project.write(
        "net.py",
        f"""
        import os
        from seedsweep_jobs.models.nlinear import NLinear

        def net(lookback, horizon):
            try:
                os.makedirs({str(tmp_path / "first")!r}, exist_ok={not once})
            except FileExistsError:
                return NLinear(lookback, horizon)
            {"os.kill(os.getpid(), 9)" if once else "raise MemoryError('too large')"}
        """,
    )
    project.sweep(SMALL | {"model": "net:net"}, seeds=2)
    output = project.call("run", "--workers", "2", expect=int(not once))
    assert "going on with fewer workers" in output
    assert project.column("status", str) == ["ok" if once else "failed"] * 2
    assert once or "failed: out of memory: too large" in output


def test_a_sweep_mixes_frameworks(project):
    project.write("load.csv", series_text())
    params = SMALL["params"] | {"epochs": 2, "blocks": 1}
    frameworks = {"framework": ["pytorch", "tensorflow"]}
    project.sweep(SMALL | {"model": "tsmixer", "params": params, "matrix": frameworks}, seeds=2)
    assert "exactly the same" in project.call("run", "--workers", "1")
    assert project.column("framework", str) == ["pytorch"] * 2 + ["tensorflow"] * 2
    assert len(set(project.column("mae"))) == 4
    assert len({record["parameters"] for record in project.records()}) == 1
