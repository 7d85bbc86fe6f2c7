"""Runs `tests/cluster` on one cluster: `python -m harness.cluster.suite [PYTEST OPTIONS]`.

The tests mostly wait for pods, so those that can share the cluster run side by side, with one
process for each `xdist_group`. Those that are marked `alone` follow, one at a time.
"""

import contextlib
import os
import subprocess
import sys

from harness import tools
from harness.cluster import cgroups, release, setup

ROUNDS = (["-m", "not alone", "--numprocesses=5", "--dist=loadgroup"], ["-m", "alone"])


def main():
    pytest = [sys.executable, "-m", "pytest", tools.REPO / "tests/cluster", *sys.argv[1:]]
    with contextlib.ExitStack() as stack:
        if cgroups.are_usable():
            stack.enter_context(cgroups.favoured())
        try:
            stack.enter_context(setup.ready_cluster(release.install))
        except tools.UnavailableError:
            return subprocess.call(pytest)  # The tests skip, and say why.
        environment = os.environ | {setup.INSTALLED: "1"}
        return max([abs(subprocess.call([*pytest, *each], env=environment)) for each in ROUNDS])


if __name__ == "__main__":
    sys.exit(main())
