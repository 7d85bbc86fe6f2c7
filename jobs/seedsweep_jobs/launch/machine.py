"""Finds this machine's name, and the CPU cores and GPUs that we may use."""

import math
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from seedsweep_core.errors import GpuError


class Gpu(NamedTuple):
    id: str
    model: str


def node_name() -> str:
    return os.environ.get("NODE_NAME") or socket.gethostname()


def pod_name() -> str:
    return os.environ.get("POD_NAME", "")


def cpu_allowance() -> int:
    """Cores within the affinity mask (Slurm, taskset) and the cgroup's quota (containers)."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            numbers = " ".join(Path("/sys/fs/cgroup", file).read_text() for file in files)
            quota, period = map(int, numbers.split())
            if quota > 0:
                return min(cores or 1, math.ceil(quota / period))
    return cores or 1


def memory_allowance() -> int:
    """The lowest memory limit of this process's cgroup and those above it, as Slurm sets one."""
    limits = [sys.maxsize]
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
        for group in [own, *own.parents]:
            with suppress(OSError, ValueError):
                limits.append(int(Path("/sys/fs/cgroup", group, "memory.max").read_text()))
    return min(limits)


def visible_gpus() -> list[Gpu]:
    query = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, check=True).stdout
    except OSError:
        return []
    except subprocess.CalledProcessError as error:
        words = " ".join(f"{error.stdout} {error.stderr}".split()).rstrip(".")
        raise GpuError(f"nvidia-smi fails with: {words[:300]}") from None
    rows = [line.split(", ", 2) for line in listing.splitlines()]
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return [Gpu(uuid, model) for _, uuid, model in rows]
    models = {name: model for index, uuid, model in rows for name in (index, uuid)}
    names = [name.strip() for name in chosen.split(",")]
    return [Gpu(name, models.get(name, "")) for name in names if name not in ("", "-1")]
