"""A GPU that does not work is named as such, and no seed is blamed. `seedsweep doctor`."""

import ctypes
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from harness.project import series_text, shell
from seedsweep_cli.commands import doctor
from seedsweep_cli.main import main
from seedsweep_core.errors import GpuError
from seedsweep_jobs.launch import pod
from seedsweep_jobs.launch.local import LocalLauncher
from seedsweep_jobs.trainer.common import host
from seedsweep_jobs.trainer.torch_engine import backend

SMALL = {"model": "nlinear", "dataset": "load.csv", "params": {"horizon": 12, "lookback": 24}}
# As on a node whose fabric manager is not running: NVML lists the GPU, and CUDA does not start.
LISTED_BUT_DEAD = """
import sys
if "gpus" in sys.orig_argv:
    import torch
    def init():
        raise RuntimeError("Error 802: system not yet initialized")
    torch.cuda.device_count, torch.cuda.init = lambda: 1, init
"""
MISMATCH = "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18"


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def install(script):
        (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


@pytest.fixture
def run_with_a_gpu(project, monkeypatch):
    monkeypatch.setattr(LocalLauncher, "may_have_gpus", lambda self: True)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return lambda: main(["run", str(project.folder / "sweep.yaml"), "--out", str(project.out)])


def test_cuda_that_cannot_start_stops_the_sweep_and_fails_no_seed(
    project, run_with_a_gpu, tmp_path, monkeypatch, capsys
):
    (tmp_path / "sitecustomize.py").write_text(LISTED_BUT_DEAD)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    project.write("load.csv", series_text())
    project.sweep(SMALL, seeds=8)
    assert run_with_a_gpu() == 1
    assert "GPU cannot be used: torch cannot start CUDA: Error 802" in capsys.readouterr().err
    assert project.records() == project.records("failures") == []


def test_a_script_that_asks_for_a_gpu_does_not_train_without_it(
    project, run_with_a_gpu, nvidia_smi, capsys
):
    nvidia_smi(MISMATCH)
    project.sweep(shell("echo score: 1", gpus=1))
    assert run_with_a_gpu() == 1
    assert "version mismatch" in capsys.readouterr().err
    assert project.records() == project.records("failures") == []


def test_a_device_that_cannot_compute_is_blamed_before_any_model_runs(monkeypatch):
    def no_kernel(_):
        raise RuntimeError("CUDA error: no kernel image is available\nmore")

    monkeypatch.setattr(backend, "use_device", no_kernel)
    with pytest.raises(GpuError, match=r"cannot compute on cuda:1: CUDA error: no kernel image"):
        backend._working_device("cuda:1")


@pytest.mark.parametrize(("code", "error"), [(0, None), (100, None), (803, "CUDA error 803: old")])
def test_the_drivers_own_error_is_passed_on(code, error, monkeypatch):
    def describe(_, words):
        words._obj.value = b"old"

    driver = SimpleNamespace(cuInit=lambda _: code, cuGetErrorString=describe)
    monkeypatch.setattr(ctypes, "CDLL", lambda _: driver)
    monkeypatch.setenv("CUDA_MODULE_LOADING", "LAZY")
    assert host.start_driver().result() == error


@pytest.mark.parametrize(
    ("script", "found"), [("echo NVIDIA L4", (0, "NVIDIA L4\n", "")), (MISMATCH, (1, "", "Failed"))]
)
def test_a_pod_looks_for_its_gpu_also_where_gke_puts_the_program(
    script, found, nvidia_smi, tmp_path
):
    nvidia_smi(script)
    search = pod._FIND_GPU.replace("/usr/local/nvidia/bin", str(tmp_path))
    done = subprocess.run(
        ["/bin/sh", "-c", search], env={"PATH": "/none"}, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr[:6]) == found


def test_doctor_trains_on_what_the_machine_has(capsys):
    assert main(["doctor"]) == 0
    said = capsys.readouterr().out
    assert f"PyTorch {torch.__version__}" in said and "trained and repeated exactly" in said
    assert sys.version.split()[0] in said and "No problem was found" in said


def test_doctor_names_a_broken_driver(nvidia_smi, monkeypatch, capsys):
    nvidia_smi(MISMATCH)
    monkeypatch.setattr(doctor, "PACKAGES", {"pytorch": "absent"})
    assert main(["doctor"]) == 1
    said = capsys.readouterr().out
    assert "version mismatch. Reinstall NVIDIA's driver" in said and "pip install absent" in said


def test_doctor_names_a_gpu_that_training_does_not_use(nvidia_smi, monkeypatch, capsys):
    nvidia_smi("echo '0, GPU-absent, NVIDIA Invented'")
    monkeypatch.setattr(doctor, "PACKAGES", {"pytorch": "torch"})
    assert main(["doctor"]) == 1
    assert "PyTorch on NVIDIA Invented (GPU-absent): it trained on" in capsys.readouterr().out
