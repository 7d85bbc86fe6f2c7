"""Runs `seedsweep gc` over and over beside a test or a benchmark."""

import contextlib
import json
import os
import sys
import threading
import time
from dataclasses import dataclass, field

from harness import tools
from harness.cluster.state import STATE

AT_ONCE = [f"--{kind}=0" for kind in ("unused", "snapshots", "checkpoints", "interim")]


@dataclass
class Rounds:
    seconds: list[float] = field(default_factory=list)
    """How long each round took that succeeded."""
    removed: int = 0
    errors: list[str] = field(default_factory=list)
    """A fault can cut a round short, and so can a sweep that is slow to start."""

    def __str__(self):
        slowest = max(self.seconds, default=0)
        return (
            f"gc: {len(self.seconds)} rounds of up to {slowest:.1f} s removed {self.removed} keys, "
            f"and {len(self.errors)} were cut short"
        )


@contextlib.contextmanager
def collecting(cluster, namespace="default", options=AT_ONCE, pause=10):
    """By default it keeps only what is needed. Fails if no round succeeded, or one crashed."""
    command = [sys.executable, "-m", "seedsweep_cli", "gc", "-n", namespace, "-o", "json", *options]
    variables = {
        "PATH": os.pathsep.join([str(tools.kubectl().parent), os.defpath]),
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        "HOME": str(STATE / "home"),
        "KUBECONFIG": str(cluster.kubeconfig),
    }
    rounds, over = Rounds(), threading.Event()

    def keep_collecting():
        while True:
            started, done = time.monotonic(), tools.run(*command, env=variables, check=False)
            if done.returncode:
                rounds.errors.append(done.stderr)
            else:
                rounds.seconds.append(time.monotonic() - started)
                rounds.removed += len(json.loads(done.stdout)["keys"])
            if over.wait(pause):
                return

    thread = threading.Thread(target=keep_collecting, daemon=True)
    thread.start()
    try:
        yield rounds
    finally:
        over.set()
        thread.join()
    assert rounds.seconds and not any("Traceback" in each for each in rounds.errors), rounds.errors
