"""A script whose packages are in a requirements.txt, on a node that reaches no package index."""

import os
import uuid

import pytest

from harness import wheels
from harness.cluster.terminal import Terminal

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("terminal")]

SCRIPT = """
import os, subprocess, sys
import numpy, tiny

assert numpy.__file__.startswith("/opt/seedsweep/")
assert not [name for name in os.environ if name.startswith("AWS_")]
print("total:", int(sys.argv[1]) + float(tiny.VERSION) + float(subprocess.check_output("part")))
"""


def test_one_line_submits_a_script_with_its_requirements(release, tmp_path_factory):
    folder, index = map(tmp_path_factory.mktemp, ["project", "index"])
    user = Terminal(release.cluster, folder)
    user.environment |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1"}
    user.environment["PIP_FIND_LINKS"] = str(index)
    wheels.wheel(index, "tiny", "10", "part", "numpy", "torch")
    wheels.wheel(index, "part", "0.5")
    wheels.wheel(index, "numpy", "99")
    (folder / "requirements.txt").write_text(f"tiny != 0.{uuid.uuid4().int}")
    (folder / "train.py").write_text(SCRIPT)
    (folder / ".gitignore").write_text("data/")
    (folder / "data").mkdir()
    (folder / "data/table.csv").write_text("1")

    def submit(*options):
        sweep = ["-n", "2", "--name=requirements", "--metric=total:max", *options]
        return user.run(
            *user.command("submit", *sweep), "--", "python", "train.py", "{seed}", check=False
        )

    first = submit()
    assert first.returncode == 0, first.stderr
    assert ": part 0.5, tiny 10\n" in first.stderr and "will not find data/" in first.stderr
    status = release.completed("requirements")
    assert [float(row["total"]) for row in release.results(status)] == [10.5, 11.5]

    wheels.wheel(index, "tiny", "20")
    second = submit()
    assert second.stdout == "seedsweep/requirements unchanged\n" and "Fetching" not in second.stderr
    release.cluster.kubectl("delete", "seedsweep/requirements")
