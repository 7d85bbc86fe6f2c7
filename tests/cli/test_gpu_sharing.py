"""`runsPerGpu: auto`, on made-up readings and with a stand-in for nvidia-smi."""

import os
import random
import threading
import time

import pytest

from harness.project import shell
from seedsweep_core.records import Failure, Outcome
from seedsweep_jobs.launch.base import Slot, Usage
from seedsweep_jobs.launch.local import LocalLauncher
from seedsweep_jobs.launch.pod import PodLauncher
from seedsweep_jobs.runner.commands import gpu_sharing
from seedsweep_jobs.runner.commands.gpu_sharing import GpuSharing, is_steady, runs_that_fit

GIB = 2**30
BEFORE = Usage(0, GIB, 79 * GIB, GIB, 100 * GIB, 0)


def readings(gpu, host, cores, seconds=5):
    importing = Usage(1, GIB, 0, GIB, 0, 9)
    return [importing] + [
        Usage(2 + t, GIB + gpu * GIB, 0, GIB + host * GIB, 0, 9 + cores * t) for t in range(seconds)
    ]


@pytest.mark.parametrize(
    ("gpu", "host", "cores", "gpus", "expected"),
    [
        (1, 2, 1.02, 1, 16),  # An eager ResNet-20 keeps one core busy.
        (10, 2, 1, 1, 6),
        (1, 20, 1, 1, 4),
        (1, 2, 5, 1, 3),  # With loader workers.
        (1, 4, 2, 2, 8),  # The host's readings are of a run on each GPU.
        (1, 1, 0.01, 1, 32),
        (77, 2, 1, 1, 1),  # TensorFlow
        (60, 2, 1, 1, 1),  # JAX
        (0, 2, 1, 1, 1),
    ],
)
def test_the_scarcest_resource_decides(gpu, host, cores, gpus, expected):
    assert runs_that_fit(BEFORE, readings(gpu, host, cores), gpus, 16) == expected


def test_a_long_run_is_measured_once_its_memory_is_steady():
    assert not is_steady(BEFORE, readings(0, 2, 1, seconds=100))
    assert not is_steady(BEFORE, readings(1, 2, 1, seconds=20))
    assert is_steady(BEFORE, readings(1, 2, 1, seconds=40))


@pytest.mark.parametrize("seed", range(4))
def test_only_a_seed_that_fails_alone_counts_as_failed(seed):
    chance, lock, inside = random.Random(seed), threading.Lock(), []
    room, waiting, outcomes = chance.choice([1, 2, 3]), list(range(30)), {}
    sharing = GpuSharing([Slot(1)], 4, lambda: None, lambda text: None)
    sharing.limit = 8

    def once(run):
        with lock:
            inside.append(run)
            fails = len(inside) > room or run == 7
        time.sleep(chance.random() / 200)
        inside.remove(run)
        failure = Failure(message="no memory") if fails else None
        return Outcome(seed=run, status="failed" if fails else "ok", failure=failure)

    def train(slot):
        while True:
            with sharing.turn(slot):
                with lock:
                    if not waiting:
                        return
                    run = waiting.pop()
                outcomes[run] = sharing.run(slot, lambda run=run: once(run))

    threads = [threading.Thread(target=each) for each in sharing.workers(train)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert len(outcomes) == 30
    assert [run for run, each in outcomes.items() if each.failure] == [7]
    assert sharing.limit < 8


NVIDIA_SMI = """#!/bin/sh
case $1 in
  *memory*) set -- "$CARD"/*; [ -e "$1" ] && used=$(($# * 3000)) || used=0
            echo "$used, $((12000 - used))" ;;
  *) echo "0, GPU-a, Pretend" ;;
esac
"""
# Three runs fit by the first one's memory, but from the fifth seed on a run needs the whole card.
RUN = """
touch "$CARD/$SEED"; sleep 0.6; together=$(ls "$CARD" | wc -l); rm "$CARD/$SEED"
[ $SEED -ge 4 ] && [ $together -gt 1 ] && exit 1
echo "$OMP_NUM_THREADS $SEEDSWEEP_SWEEP $SEEDSWEEP_EXPERIMENT" >"$1/seen"; echo score: $together
"""


def test_a_sweep_fills_the_gpu_and_makes_room(project, tmp_path, monkeypatch):
    for folder in ("card", "bin"):
        (tmp_path / folder).mkdir()
    (tmp_path / "bin/nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("CARD", str(tmp_path / "card"))
    for name in ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(LocalLauncher, "may_have_gpus", lambda _: True)
    monkeypatch.setattr("seedsweep_jobs.launch.local.cpu_allowance", lambda: 8)
    monkeypatch.setattr(gpu_sharing, "_READ_EVERY_SECONDS", 0.03)
    project.sweep(shell(RUN, "$(run_dir)", name="small", runsPerGpu="auto"), seeds=7)
    output = project.call("run")
    assert "3 runs at once" in output and "failed beside others" in output
    scores = project.column("score")
    assert scores[0] == 1 and 1 < max(scores) <= 3 and scores[4:] == [1, 1, 1]
    seen = {each.read_text() for each in project.folder.rglob("seen")}
    assert seen == {"1 test small\n"}


def test_a_pod_reads_its_containers_cgroup():
    printed = (
        "500, 1500\n--\nlimit 4096\nanon 1000\nshmem 24\nusage_usec 2500000\nMemAvailable: 9 kB\n"
    )
    pod = object.__new__(PodLauncher)
    pod._output = lambda argv: printed.encode()
    assert [*vars(pod.usage([])).values()][1:] == [500 * 2**20, 1500 * 2**20, 1024, 3072, 2.5]
    printed = printed.replace("limit 4096", "limit max")
    assert pod.usage([]).host_free == 9 * 1024
    printed = printed.replace("500, 1500", "[N/A], [N/A]")
    assert pod.usage([]) is None
