"""The product works when it is installed outside the checkout."""

import os
import subprocess
import sys
import sysconfig
import venv

import pytest

from harness.project import series_text, shell
from harness.tools import REPO


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_run_works_from_an_installed_copy(project, tmp_path, source):
    target = f"git+file://{REPO}"
    if source == "wheel":
        build = [sys.executable, "-m", "build", "--outdir", tmp_path / "dist", REPO]
        subprocess.run(build, check=True, capture_output=True)
        (target,) = (tmp_path / "dist").glob("*.whl")
    home = tmp_path / "venv"
    venv.create(home)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-deps", target], check=True)
    # Borrows the dependencies. The checkout's own .pth file is not read from a borrowed folder.
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    project.write("load.csv", series_text())
    where = 'python -c "import seedsweep_jobs as j; print(j.__file__)" >where; echo score: 1'
    model = {"model": "nlinear", "dataset": "load.csv", "params": {"horizon": 8}}
    project.sweep(model, shell(where), seeds=2)
    subprocess.run(
        [home / "bin/seedsweep", "run", "sweep.yaml", "--out", "out"],
        cwd=project.folder,
        env=os.environ | {"PATH": f"{home / 'bin'}:/usr/bin:/bin"},
        check=True,
    )
    assert project.column("status", str) == ["ok"] * 4
    assert (project.folder / "where").read_text().startswith(str(packages))
    assert "<svg" in (project.out / "report.html").read_text()
