"""A requirements.txt, from the user's folder to a run, with the real pip and packages made here."""

import base64
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from harness import wheels
from harness.project import series_text, shell
from seedsweep_cli.cluster import pins
from seedsweep_cli.cluster.bundle import gather
from seedsweep_core.errors import InputError
from seedsweep_core.ledger import missing_runs, read_runs, read_tallies
from seedsweep_core.store import FolderStore
from seedsweep_core.sweep_file import load_sweep
from seedsweep_jobs.launch.local import LocalLauncher
from seedsweep_jobs.packages import environment, in_image
from seedsweep_jobs.packages.environment import Environment, ImageContents, Wheel
from seedsweep_jobs.prepare.planner import OnCluster, make_plan
from seedsweep_jobs.prepare.snapshot import UnpackedSnapshot
from seedsweep_jobs.reuse.pod_tracker import PodTracker, choose_versions
from seedsweep_jobs.runner.run_logs import RunLogs
from seedsweep_jobs.runner.runner import Runner

# It is unlike any machine on which the tests run.
IMAGE = ImageContents(
    markers={"python_version": "3.9", "python_full_version": "3.9.7", "platform_machine": "s390x"},
    platforms=["manylinux_2_17_s390x", "linux_s390x"],
    packages={
        "torch": {"version": "2.0+cpu", "requires": ["sympy; extra == 'more'"], "extras": ["more"]},
        "numpy": {"version": "2.0", "requires": [], "extras": []},
        "pandas": {"version": "2.0", "requires": ["numpy>=2"], "extras": []},
    },
)


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    (folder := tmp_path / "index").mkdir()
    settings = {"CONFIG_FILE": os.devnull, "NO_INDEX": 1, "NO_CACHE_DIR": 1, "FIND_LINKS": folder}
    for name, value in settings.items():
        monkeypatch.setenv(f"PIP_{name}", str(value))
    return folder


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path / "store")


def bundle_of(project, text):
    project.write("requirements.txt", text)
    if not (project.folder / "sweep.yaml").exists():
        project.sweep(shell("echo score: 1"))
    return gather(load_sweep(project.folder / "sweep.yaml").spec, project.folder)


def pinned(store, bundle, earlier=None, upgrade=False, image=IMAGE):
    return pins.pinned(store, bundle.requirements, image, earlier, upgrade)


def unpacked(store, bundle, chosen):
    snapshot = bundle.snapshot.with_environment(chosen)
    snapshot.upload(store, bundle.paths, bundle.arrays)
    root = Path(tempfile.mkdtemp(dir=store.root.parent), "code")
    return UnpackedSnapshot(store, snapshot.digest, root)


def test_wheels_fit_the_image_and_only_add_to_it(project, store, index, tmp_path, capfd):
    needs = ["torch[more]", "there; python_version < '3.10'", "here; platform_machine != 's390x'"]
    for tag in ("cp39-cp39-manylinux_2_17_s390x", "cp39-cp39-macosx_11_0_arm64"):
        wheels.wheel(index, "fast", "1.0", *needs, tag=tag)
    wheels.wheel(index, "fast", "2.0", python=">=3.10")
    for name, version in ("torch", "9"), ("numpy", "1.0"), ("sympy", "1"), ("there", "1"):
        wheels.wheel(index, name, version)
    wheels.source_package(index, tmp_path, "plain")
    project.write("more/base.txt", "numpy<2\nplain\nabsent; platform_machine != 's390x'")
    chosen = pinned(store, bundle_of(project, "fast\ntorch==2.0\n-r more/base.txt"))
    assert [each.file for each in chosen.wheels] == [
        "fast-1.0-cp39-cp39-manylinux_2_17_s390x.whl",
        "numpy-1.0-py3-none-any.whl",
        "plain-1.0-py3-none-any.whl",
        "sympy-1-py3-none-any.whl",
        "there-1-py3-none-any.whl",
    ]
    printed = capfd.readouterr()
    assert not printed.out and "pandas 2.0 requires numpy>=2" in printed.err


def test_versions_move_only_on_request(project, store, index, capfd):
    wheels.wheel(index, "old", "1.0")
    first = pinned(store, bundle := bundle_of(project, "old"))
    wheels.wheel(index, "old", "2.0"), wheels.wheel(index, "new", "1.0")
    capfd.readouterr()
    assert pinned(store, bundle_of(project, "# A comment\nold  # Another\n")) == first
    assert "Fetching" not in capfd.readouterr().err

    store.delete(first.wheels[0].keys[0])
    assert pinned(store, bundle) == first and first.wheels[0].is_stored(store)
    more = pinned(store, bundle_of(project, "old\nnew"), first)
    assert pins.versions(more) == {"old": "1.0", "new": "1.0"}

    upgraded = pinned(store, bundle_of(project, "old"), first, upgrade=True)
    assert pins.versions(upgraded) == {"old": "2.0"}
    assert (pinned(store, bundle), pinned(store, bundle, first)) == (upgraded, first)


def test_a_private_index_is_used_and_its_password_stays_here(project, store, tmp_path, monkeypatch):
    class Index(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] != f"Basic {base64.b64encode(b'me:hunter2').decode()}":
                return self.send_error(403)
            return super().do_GET()

    built = Wheel.of(wheels.wheel(tmp_path / "served/mine", "mine"))
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Index, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        project.write("index.txt", f"--index-url http://me:hunter2@127.0.0.1:{server.server_port}")
        bundle = bundle_of(project, f"-r index.txt\nmine==1.0 --hash=sha256:{built.sha256}")
        chosen = pinned(store, bundle)
        server.shutdown()
    assert chosen.wheels == [built] and "index.txt may hold a password" in bundle.notes[0]
    files = [*unpacked(store, bundle, chosen).root.rglob("*"), *store.root.rglob("*")]
    assert not [file for file in files if file.is_file() and b"hunter2" in file.read_bytes()]


@pytest.mark.parametrize(
    ("text", "ours", "pips"),
    [
        ("numpy=1.26=py311_0", "pip cannot read", "line 1 of requirements.txt"),
        ("absent", "Python 3.9.7 on Linux", "No matching distribution found for absent"),
        (f"fine==1.0 --hash=sha256:{'0' * 64}", "pip cannot get", "DO NOT MATCH THE HASHES"),
        ("compiled", "compiled 1.0 has compiled code", ""),
    ],
)
def test_what_cannot_be_installed_is_refused(
    project, store, index, tmp_path, capfd, text, ours, pips
):
    wheels.wheel(index, "fine")
    wheels.source_package(index, tmp_path, "compiled", tag="cp39-cp39-linux_s390x")
    with pytest.raises(InputError, match=ours):
        pinned(store, bundle_of(project, text))
    assert pips in capfd.readouterr().err and not store.keys("environments/")


def test_the_file_is_not_read_for_an_image_or_if_it_is_ignored(project):
    project.sweep(shell("true", image="mine:1"))
    bundle = bundle_of(project, "not = valid")
    assert not bundle.requirements and "requirements.txt" in bundle.snapshot.files
    project.sweep(shell("true"))
    project.write(".seedsweepignore", "requirements.txt")
    assert bundle_of(project, "not = valid").notes == [
        "requirements.txt is ignored, so its packages are not installed"
    ]


def test_packages_are_in_the_fingerprints_of_only_the_runs_that_get_them(project, store):
    project.write("series.csv", series_text())
    data = {"dataset": "series.csv", "params": {"horizon": 8, "lookback": 16}}
    experiments = [
        shell("true", name="command"),
        shell("true", name="own image", image="mine@sha256:1"),
        {"name": "built in", "model": "nlinear", **data},
    ]

    def changed_by(*hashes):
        project.sweep(*experiments)
        bundle, found = bundle_of(project, ""), []
        for each in hashes:
            listed = [Wheel(file="a.whl", sha256=each * 64, size=1)] if each else []
            code = unpacked(store, bundle, Environment(source="", image="", wheels=listed))
            assert (code.name == bundle.snapshot.digest) == (not each)
            plan = make_plan(
                load_sweep(project.folder / "sweep.yaml"), store, OnCluster("", code=code)
            )
            found.append(
                {(e.name, str(e.ingredients | {"snapshot": ""})) for e in plan.experiments}
            )
        return {name for name, _ in found[0] ^ found[1]}

    project.write("requirements.txt", "")
    assert changed_by("", "a") == changed_by("a", "b") == {"command"}
    experiments.append({"name": "module", "model": "mine:Net", **data})
    assert changed_by("a", "b") == {"command", "module", "built in"}


def test_runs_get_modules_programs_and_the_editable_project(project, store, index, monkeypatch):
    """This Python stands for the image, and so its `pytest` for a program such as torchrun."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.defpath}")
    monkeypatch.setattr(environment, "PART_BYTES", 100)
    image = ImageContents.model_validate_json(subprocess.check_output(in_image.command("describe")))
    wheels.wheel(index, "tiny", "3", "numpy")
    wheels.wheel(index, "tqdm", "0.5")
    link = {"mine.pth": str(project.folder / "src")}
    wheels.project(project.folder, wheels.wheel(index.parent, "mine", "1", "tiny", files=link))
    project.write("src/mine.py", "X = 100")
    script = """
        python -c 'import mine, psutil, tqdm; print("score:", mine.X + float(tqdm.VERSION))' &&
        [ "$(tiny)" = 3 ] && head -1 "$(command -v pytest)" | grep -q /packages/bin/python
    """
    project.sweep(shell(script), seeds=1)
    bundle = bundle_of(project, "-e .\ntqdm==0.5")
    chosen = pinned(store, bundle, image=image)
    assert [*pins.versions(chosen)] == ["mine", "tiny", "tqdm"]
    own, shared = (unpacked(store, bundle, chosen) for _ in range(2))
    project.write("src/mine.py", "X = 200")  # Runs must use the snapshot's copy.

    sweep = load_sweep(project.folder / "sweep.yaml")
    plan = choose_versions(store, make_plan(sweep, store, OnCluster("", code=own)), own)
    with (
        closing(PodTracker(store, own, shared.root, "")) as tracker,
        closing(LocalLauncher(shared.folder, index.parent / "runs")) as launcher,
    ):
        tracker.install_packages(plan, launcher)
        assert "PATH" not in tracker.trainer_variables()
        missing = missing_runs(plan, read_tallies(store, plan, "a"))
        Runner(store, plan, "a", launcher, RunLogs(store), tracker).run(missing)
        own.environment = chosen.model_copy(update={"image": IMAGE.digest})
        with pytest.raises(InputError, match="the training image has changed"):
            tracker.install_packages(plan, launcher)
    [[record]] = (runs.records for runs in read_runs(store, plan, "a"))
    assert record.metrics == {"score": 100.5}, record.failure

    project.write("src/mine.py", "X = 100")
    for kept, missing in (chosen.wheels, 0), (chosen.wheels[1:], 1):
        code = unpacked(store, bundle, chosen.model_copy(update={"wheels": kept}))
        plan = choose_versions(store, make_plan(sweep, store, OnCluster("", code=code)), code)
        assert len(missing_runs(plan, read_tallies(store, plan, "a"))) == missing

    store.put(chosen.wheels[0].keys[1], b"damaged")
    with pytest.raises(InputError, match="missing or damaged"):
        chosen.wheels[0].download(store, index)
