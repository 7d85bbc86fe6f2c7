"""The node's control groups: a subtree of the caller's in each v1 hierarchy, so its limits hold."""

import contextlib
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from harness.cluster.state import STATE
from harness.polling import wait_for

ROOT = Path("/sys/fs/cgroup")
_MEMORY_LIMIT = "16G"  # The images count too, since they are kept in memory.
_CPU_SHARES = "8192"  # As eight other processes have, since the cluster's tests take the longest.
# One name for each checkout, so that the next start removes what a killed test run left.
_NAME = f"seedsweep-test-{hashlib.sha256(bytes(STATE)).hexdigest()[:8]}"


@dataclass(frozen=True)
class Hierarchy:
    controllers: str
    own_path: str

    @property
    def mount_point(self):
        return ROOT / self.controllers.removeprefix("name=")

    @property
    def mount_options(self):
        return f"none,{self.controllers}" if "name=" in self.controllers else self.controllers

    @property
    def node_group(self):
        return self.mount_point / self.own_path.lstrip("/") / _NAME


def are_usable():
    """Whether this is cgroup v1, and ours to change."""
    return os.access(ROOT / "memory", os.W_OK)


def hierarchies():
    rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    return [Hierarchy(controllers, path) for _, controllers, path in rows if controllers]


def create():
    """Makes the groups, and returns the files that a process writes its id to, to join them."""
    for hierarchy in hierarchies():
        group = hierarchy.node_group
        group.mkdir()
        if hierarchy.controllers == "memory":
            (group / "memory.limit_in_bytes").write_text(_MEMORY_LIMIT)
        if "cpu" in hierarchy.controllers.split(","):
            (group / "cpu.shares").write_text(_CPU_SHARES)
        if hierarchy.controllers == "cpuset":
            for name in ("cpuset.cpus", "cpuset.mems"):
                (group / name).write_text((group.parent / name).read_text())
    return [hierarchy.node_group / "cgroup.procs" for hierarchy in hierarchies()]


@contextlib.contextmanager
def favoured():
    """Gives this process and its children the node's share of the CPU.

    Running the other tests under `nice` would not do, since it holds only within one session,
    and seedsweep starts each run in a new one.
    """
    [cpu] = (each for each in hierarchies() if "cpu" in each.controllers.split(","))
    group = cpu.node_group.with_name(f"{_NAME}-suite")
    group.mkdir(exist_ok=True)
    (group / "cpu.shares").write_text(_CPU_SHARES)
    (group / "cgroup.procs").write_text(str(os.getpid()))
    try:
        yield
    finally:
        (group.parent / "cgroup.procs").write_text(str(os.getpid()))
        with contextlib.suppress(OSError):  # A child is still ending. The next run uses it again.
            group.rmdir()


def _remove_all():
    for hierarchy in hierarchies():
        for group in sorted(hierarchy.node_group.glob("**/"), reverse=True):
            group.rmdir()
    return True


def remove():
    wait_for("the node's control groups to empty", _remove_all, retry_on=(OSError,))
