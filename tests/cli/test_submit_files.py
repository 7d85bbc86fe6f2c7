"""What `seedsweep submit` sends, and what that makes of fingerprints. No cluster is needed."""

import json
import os
import subprocess
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seedsweep_cli.cluster.bundle import gather
from seedsweep_cli.main import main
from seedsweep_core import layout
from seedsweep_core.errors import InputError
from seedsweep_core.store import FolderStore
from seedsweep_core.sweep_file import load_sweep
from seedsweep_jobs.prepare.snapshot import MAX_BYTES, CodeSnapshot, unpack

METRICS = [{"name": "score", "goal": "max", "pattern": r"score: (\S+)"}]


@pytest.fixture(autouse=True)
def no_git_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "no-config"))


def write(folder, *empty, **texts):
    for name, text in (dict.fromkeys(empty, "x") | texts).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def sweep_in(folder, *experiments, seeds=2, **fields):
    experiments = experiments or [{"command": ["python", "train.py"], "metrics": METRICS}]
    head = {"apiVersion": "seedsweep.dev/v1alpha1", "kind": "SeedSweep", "metadata": {"name": "a"}}
    spec = {"seeds": {"count": seeds}, "experiments": list(experiments), **fields}
    write(folder, **{"sweep.yaml": json.dumps(head | {"spec": spec})})
    return folder / "sweep.yaml"


def bundle(file):
    return gather(load_sweep(file).spec, file.parent)


def sent(file):
    return set(bundle(file).snapshot.from_folder)


def git(folder, *arguments):
    subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize("repository", [False, True])
def test_secrets_outputs_and_ignored_files_stay_behind(tmp_path, repository):
    wanted = {"train.py", "lib/model.py", "lib/keep.ckpt", "images/a b.png", "-dash.txt"}
    secrets = [".env", "lib/.env.local", "prod.env", ".ENV", ".aws/credentials", "lib/tls.pem"]
    secrets += ["credentials.json", "lib/Secrets.yaml", "gcp-service-account.json", "hf_token.txt"]
    secrets += ["kubeconfig.yaml", "cert.p12", "wandb_api_key.txt"]
    wanted |= {"lib/secrets.py", "tokens.txt", "tokenizer.json", "conf/cls_token.yaml"}
    wanted |= {"credentials/a.py", "kubeconfig_utils.py", "rapid_key.yaml"}
    made = ["venv/pyvenv.cfg", "venv/a.py", "out/report.html", "out/summary.json", "out/a.csv"]
    made += ["report.html", "results.csv", "lib/__pycache__/a.pyc", "run.log", "README.md"]
    ignored = ["data/big.csv", "lib/last.ckpt", "lib/private.yaml", "notes/idea.txt"]
    rules = {
        ".gitignore": "/data\n*.ckpt\n",
        "lib/.gitignore": "private.yaml\n!keep.ckpt\n",
        ".seedsweepignore": "notes/\n",
    }
    write(tmp_path, *wanted, *secrets, *made, *ignored, **rules)
    (tmp_path / "settings").symlink_to(".env")
    if repository:
        git(tmp_path, "init")
        git(tmp_path, "add", "--force", ".env", "train.py")
    assert sent(sweep_in(tmp_path)) == wanted


def test_a_repositorys_outer_rules_and_inner_clones_count(tmp_path):
    git(tmp_path, "init")
    folder = tmp_path / "study"
    write(tmp_path, **{".gitignore": "local.txt\ndata/\nscratch/\n", ".git/info/exclude": "mine*"})
    write(folder, "train.py", "local.txt", "mine.txt", "data/load.py", "data/x.csv", "gone.py")
    write(folder / "vendor", "lib.py", "build/lib.so", **{".gitignore": "build/"})
    git(folder / "vendor", "init")
    git(folder, "add", "--force", "data/load.py", "gone.py")
    (folder / "gone.py").unlink()
    assert sent(sweep_in(folder)) == {"train.py", "data/load.py", "vendor/lib.py"}

    write(tmp_path / "scratch", "train.py", "local.txt")
    assert sent(sweep_in(tmp_path / "scratch")) == {"train.py"}


@pytest.mark.parametrize("name", [".gitignore", ".seedsweepignore"])
def test_ignore_files_as_windows_saves_them(tmp_path, name):
    write(tmp_path, "train.py", "local.txt", "tökén.txt")
    for encoding in ("utf-8", "utf-8-sig"):
        write(tmp_path, **{name: "local.txt\r\ntökén.txt \r\n".encode(encoding)})
        assert sent(sweep_in(tmp_path)) == {"train.py"}
    write(tmp_path, **{name: "local.txt\r\n".encode("utf-16")})
    with pytest.raises(InputError, match="not UTF-8"):
        sent(sweep_in(tmp_path))


def test_an_ignored_file_that_the_sweep_names_is_reported_and_can_be_brought_back(tmp_path):
    write(tmp_path, "train.py", "data/a.csv", "data/.env", **{".gitignore": "data/\ntrain.py"})
    file = sweep_in(tmp_path, {"command": ["python", "train.py", "data/a.csv"], "metrics": METRICS})
    with pytest.raises(InputError, match=r"add the line !train\.py"):
        bundle(file)
    write(tmp_path, **{".seedsweepignore": "!train.py"})
    assert "!data/a.csv" in bundle(file).notes[0]
    write(tmp_path, **{".seedsweepignore": "!train.py\n!data/"})
    assert (sent(file), bundle(file).notes) == ({"train.py", "data/a.csv"}, [])


@pytest.mark.parametrize(
    ("lines", "more"),
    [
        ("!data/", {"data/a.csv"}),
        ("!data/*", {"data/a.csv"}),
        ("*\n!*/\n!*.py", set()),
        ("\n# Keys\n!*.key", {"lib/b.key"}),
        ("!data/sa.key\n!.config/", {"data/sa.key", ".config/a.py"}),
    ],
)
def test_keys_and_hidden_files_come_back_only_by_name(tmp_path, lines, more):
    private = ["data/sa.key", "data/.cache/token", ".config/a.py", "lib/settings.py"]
    private += ["lib/b.key", ".config/id_rsa"]
    rules = {".gitignore": "data/\nsettings.py", ".seedsweepignore": lines}
    write(tmp_path, "train.py", "lib/a.py", "data/a.csv", *private, **rules)
    assert sent(sweep_in(tmp_path)) == {"train.py", "lib/a.py", *more}
    if lines == "!data/":
        assert "stay behind: lib/b.key" in bundle(tmp_path / "sweep.yaml").notes[0]


def test_links_are_copied_only_if_they_lead_to_what_is_sent(tmp_path):
    folder = tmp_path / "study"
    write(tmp_path, "private/keys.txt", "study/train.py", "study/lib/a.py")
    for link, target in {"same.py": "train.py", "twin": "lib", "out": "../private"}.items():
        (folder / link).symlink_to(target)
    (folder / "broken").symlink_to("nothing")
    (folder / "loop").symlink_to(".")
    file = sweep_in(folder)
    assert sent(file) == {"train.py", "same.py", "lib/a.py", "twin/a.py"}
    assert "out is a link to ../private" in bundle(file).notes[-1]
    write(folder, **{".seedsweepignore": "!out"})
    assert "out/keys.txt" in sent(file)


def test_data_that_stays_behind_is_named_until_it_is_sent_or_listed(tmp_path):
    folder = tmp_path / "study"
    write(tmp_path, "corpus/a.txt", "scratch/a.bin", "mounted/a.bin")
    quiet = ["logs/run.log", "venv/pyvenv.cfg", "venv/a.py", "a.egg-info/PKG-INFO", ".cache/a"]
    write(folder, "train.py", "data/raw/a.csv", "data/README.md", "lib/a.py", "lib/b.csv", *quiet)
    write(folder, **{".gitignore": "/data/raw\n*.csv\nlogs\nvenv\n*.egg-info\nimages"})
    (folder / "images").symlink_to("../scratch")
    command = ["python", "train.py", "lib", "--text=../corpus", str(tmp_path / "mounted")]
    file = sweep_in(folder, {"command": command, "metrics": METRICS})
    relative, absolute = bundle(file).notes
    assert relative.startswith("Runs will not find ../corpus/, data/, images, lib/b.csv, which")
    assert "such as !../corpus/ to .seedsweepignore" in relative
    assert f"is not sent: {tmp_path}/mounted." in absolute

    write(folder, **{".seedsweepignore": "!../corpus/\n!data/\n!images\nlib/b.csv"})
    assert sent(file) >= {"../corpus/a.txt", "data/raw/a.csv", "images/a.bin"}
    assert bundle(file).notes == [absolute]


def test_a_script_above_the_sweep_file_runs_from_the_same_place(tmp_path):
    write(tmp_path / "project", "src/train.py", "src/lib.py", "other/a.py", "shared/b.py")
    experiment = {"command": ["python", "../src/train.py", "/etc/passwd"], "metrics": METRICS}
    file = sweep_in(tmp_path / "project/sweeps", experiment | {"code": [".", "../shared"]})
    assert sent(file) == {"../src/train.py", "../src/lib.py", "../shared/b.py"}
    assert bundle(file).snapshot.folder == "sweeps"


def test_a_built_in_model_needs_only_its_own_data_file(tmp_path):
    write(tmp_path, "train.py", "data/mine.csv", "big/mine.csv", **{".gitignore": "big/"})
    assert bundle(sweep_in(tmp_path, {"model": "nlinear", "dataset": "etth1"})) is None
    datasets = {"dataset": ["data/mine.csv", "big/mine.csv"]}
    assert sent(sweep_in(tmp_path, {"model": "nlinear", "matrix": datasets})) == {"data/mine.csv"}
    held = {"expect": [{"baseline": "data/mine.csv"}]}
    file = sweep_in(tmp_path, {"model": "nlinear", "dataset": "etth1"}, **held)
    assert sent(file) == {"data/mine.csv"}


def test_too_much_is_refused_with_the_largest_parts(tmp_path, capsys):
    write(tmp_path, "train.py", "weights/a.pt")
    os.truncate(tmp_path / "weights/a.pt", MAX_BYTES)
    assert main(["submit", "--dry-run", str(sweep_in(tmp_path))]) == 2
    assert "limit is 100.0 MiB. The largest parts: weights (100.0 MiB)" in capsys.readouterr().err


NAMES = st.text("aZ ü-_'$*\"\n", min_size=1, max_size=6).map("{}.py".format)


@settings(max_examples=25)
@given(st.dictionaries(NAMES, st.tuples(st.binary(max_size=50), st.booleans()), max_size=5))
def test_files_arrive_with_their_bytes_and_their_right_to_run(files):
    with tempfile.TemporaryDirectory() as name:
        folder, store = Path(name, "study"), FolderStore(Path(name, "store"))
        for file, (content, executable) in files.items():
            write(folder / "lib", **{file: content})
            (folder / "lib" / file).chmod(0o700 if executable else 0o600)
        found = bundle(sweep_in(folder))
        assert found.snapshot.upload(store, found.paths, {})
        assert not found.snapshot.upload(store, found.paths, {})
        unpack(store, found.snapshot.digest, Path(name, "pod"))
        arrived = Path(name, "pod").glob("lib/*")
        assert {f.name: (f.read_bytes(), bool(f.stat().st_mode & 0o100)) for f in arrived} == files


def test_a_snapshot_that_is_missing_changed_or_leads_outside_is_refused(tmp_path):
    store = FolderStore(tmp_path / "store")
    write(tmp_path / "study", "train.py")
    found = bundle(sweep_in(tmp_path / "study"))
    name = found.snapshot.digest
    with pytest.raises(InputError, match="use `seedsweep submit`"):
        unpack(store, name, tmp_path / "first")

    found.snapshot.upload(store, found.paths, {})
    with zipfile.ZipFile(store.root / layout.snapshot_archive_key(name), "w") as archive:
        archive.writestr("train.py", "y")
    with pytest.raises(InputError, match=r"train\.py was changed"):
        unpack(store, name, tmp_path / "second")

    entry = found.snapshot.files["train.py"]
    outside = CodeSnapshot(folder=".", files={"../escaped.py": entry})
    outside.upload(store, {"../escaped.py": found.paths["train.py"]}, {})
    with pytest.raises(InputError, match="damaged"):
        unpack(store, outside.digest, tmp_path / "third")
    assert not (tmp_path / "escaped.py").exists()
