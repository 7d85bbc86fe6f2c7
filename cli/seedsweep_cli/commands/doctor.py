"""`seedsweep doctor`: tries this machine and each of its GPUs, or a cluster, and names fixes."""

import argparse
import csv
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import packages_distributions, version
from pathlib import Path
from textwrap import indent
from typing import Any

import psutil

from seedsweep_cli.cluster import checks
from seedsweep_cli.cluster.kubectl import Kubectl, KubectlError
from seedsweep_cli.cluster.trial import Trial
from seedsweep_cli.local.training import PACKAGES
from seedsweep_cli.options import KUBECTL_OPTIONS
from seedsweep_cli.terminal import say
from seedsweep_core.errors import GpuError
from seedsweep_core.spec import Framework
from seedsweep_core.sweep_file import sweep_document
from seedsweep_jobs.datasets import synthetic
from seedsweep_jobs.launch.machine import Gpu, cpu_allowance, visible_gpus

_NAMES: dict[Framework, str] = {"pytorch": "PyTorch", "tensorflow": "TensorFlow"}
_SEEDS = 4
_MOST_SECONDS = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("to check a cluster instead of this machine").add_argument
    add("-n", "--namespace", help="the namespace in which you want to run sweeps")
    add("--context", help="the kubeconfig context (default: the current one)")
    add("--kubeconfig", metavar="FILE", help="the kubeconfig file (default: $KUBECONFIG)")
    add(
        "--wait",
        type=int,
        default=600,
        metavar="SECONDS",
        help="how long the trial sweep may take, with its image pulls (default: 600)",
    )


def main(args: argparse.Namespace) -> int:
    say(f"seedsweep {version('seedsweep')} on Python {platform.python_version()}")
    on_cluster = any(getattr(args, name) for name in KUBECTL_OPTIONS)
    problems = _cluster_problems(Kubectl(args), args.wait) if on_cluster else list(_problems())
    for problem in problems:
        say(f"\nProblem: {problem}")
    say(f"\nProblems found: {len(problems)}." if problems else "\nNo problem was found.")
    return int(bool(problems))


def _cluster_problems(kubectl: Kubectl, seconds: int) -> list[str]:
    """Each check needs what the one before it has shown to work."""
    try:
        if problems := list(checks.check_installation(kubectl)):
            return problems
        checks.show_quotas(kubectl)
        return (
            list(checks.check_courier(kubectl))
            or list(checks.check_store(kubectl))
            or list(Trial(kubectl, seconds).problems())
        )
    except KubectlError as error:
        fix = " Ask for the `edit` role in the namespace." * ("forbidden" in str(error).lower())
        return [f"The checks cannot go on.{fix}\n{error}"]


def _problems() -> Iterator[str]:
    memory = psutil.virtual_memory().total / 2**30
    say(f"This machine has {cpu_allowance()} usable cores and {memory:.0f} GiB of memory.")
    say("It can sweep your own scripts and analyse tables, which needs no framework.")
    try:
        gpus = visible_gpus()
        say(f"GPUs: {', '.join(map(_name, gpus))}." if gpus else "It has no NVIDIA GPU in view.")
    except GpuError as error:
        gpus = []
        yield f"{error}. Reinstall NVIDIA's driver, or restart the machine if it was just updated."
    installed = packages_distributions()
    for framework, package in PACKAGES.items():
        name = _NAMES[framework]
        if package not in installed:
            say(f"{name} is not installed. To train built-in models in it: pip install {package}")
            continue
        say(f"{name} {version(installed[package][0])} is installed.")
        # Without a GPU, one framework shows all that there is to see, and TensorFlow starts slowly.
        on_cpu: list[Gpu | None] = [None] if framework == "pytorch" else []
        for gpu in gpus or on_cpu:
            if problem := _try(framework, gpu):
                yield f"{name} on {_name(gpu)}: {problem}"


def _name(gpu: Gpu | None) -> str:
    return f"{gpu.model} ({gpu.id})".lstrip() if gpu else "the CPU"


def _try(framework: Framework, gpu: Gpu | None) -> str | None:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="seedsweep-") as name:
        folder = Path(name)
        (folder / "sweep.yaml").write_text(json.dumps(_sweep(folder, framework, gpu)))
        command = [sys.executable, "-m", "seedsweep_cli", "run", "sweep.yaml", "--out", "out"]
        try:
            done = subprocess.run(
                [*command, "--workers", "1"],
                cwd=folder,
                env=os.environ | ({"CUDA_VISIBLE_DEVICES": gpu.id} if gpu else {}),
                capture_output=True,
                text=True,
                timeout=_MOST_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"a sweep of a few seconds did not end in {_MOST_SECONDS} s."
        if done.returncode:
            return f"a small sweep failed.\n{indent(done.stderr[-2000:].strip(), '  | ')}"
        with (folder / "out/results.csv").open(encoding="utf-8-sig") as file:
            runs = list(csv.DictReader(file))
        summary = json.loads((folder / "out/summary.json").read_text())
    if problem := _problem_in(runs, summary, PACKAGES[framework], gpu):
        return problem
    seconds = time.monotonic() - started
    say(f"  On {_name(gpu)}, {len(runs)} runs trained and repeated exactly ({seconds:.0f} s).")
    return None


def _sweep(folder: Path, framework: Framework, gpu: Gpu | None) -> dict[str, Any]:
    """A model that stacks and, on a GPU, one that convolves, since they use other libraries."""
    synthetic.write_series(folder / "series.csv", rows=1200)
    synthetic.write_images(folder / "images.npz", count=400)
    datasets = {"tsmixer": "series.csv"} | ({"resnet20": "images.npz"} if gpu else {})
    common = {"framework": framework, "params": {"epochs": 1}}
    experiments = [{"model": model, "dataset": file} | common for model, file in datasets.items()]
    document = sweep_document("doctor", {"count": _SEEDS}, experiments)
    document["spec"]["gpus"] = int(bool(gpu))
    return document


def _problem_in(
    runs: list[dict[str, str]], summary: dict[str, Any], package: str, gpu: Gpu | None
) -> str | None:
    if gpu and any(gpu.model not in run["device"] for run in runs):
        return (
            f"it trained on {runs[0]['device']} instead. Install a build of {package} for CUDA "
            "that this machine's NVIDIA driver supports."
        )
    if any(run["status"] != "ok" for run in runs):
        return "some runs diverged, which these never do on working hardware."
    if not all(each["determinism"]["agrees"] for each in summary["experiments"]):
        return "a seed that was trained twice gave two results, which points to faulty hardware."
    return None
