"""Runs are reused exactly as long as what they read stays the same."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import h5py
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.polling import wait_for
from harness.project import SCORE, series_text, shell
from harness.s3 import s3_server, s3_url  # noqa: F401
from seedsweep_jobs.inputs.inotify import Inotify
from seedsweep_jobs.inputs.trace import SHIM, shim_variables

PRELUDE = "import glob, json, os, sys, time\nseed = int(os.environ['SEED'])\n"


@pytest.fixture(autouse=True)
def no_bytecode(monkeypatch):
    """Python would take an edit within the same second, to the same size, for none."""
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


def python(*words, **fields):
    return {
        "name": "e",
        "command": [sys.executable, "train.py", *words],
        "metrics": [SCORE],
    } | fields


@pytest.fixture
def script(project):
    def write(body, *words, seeds=3, files=None, **fields):
        for name, text in (files or {}).items():
            project.write(name, text)
        project.write("train.py", PRELUDE + body.replace("\n        ", "\n"))
        project.sweep(python(*words, **fields), seeds=seeds)

    return write


@pytest.fixture
def meanwhile(project, tmp_path):
    """Runs the sweep, and calls `action` while a run waits at `hold`."""
    gate = tmp_path / "gate"
    gate.mkdir()

    def run(action, *options, expect=0):
        def act():
            try:
                wait_for("a run to wait", (gate / "waiting").exists, every=0.01)
                action()
            finally:
                (gate / "open").touch()

        thread = threading.Thread(target=act)
        thread.start()
        try:
            return project.call("run", "--workers", "1", *options, expect=expect)
        finally:
            thread.join()

    run.hold = f"touch {gate}/waiting; until [ -e {gate}/open ]; do sleep 0.01; done"
    wait = f"while not os.path.exists('{gate}/open'): time.sleep(0.01)"
    run.hold_python = f"open('{gate}/waiting', 'w').close()\n {wait}"
    return run


def test_what_a_script_read_counts_wherever_it_lies_and_nothing_else(project, script, monkeypatch):
    read = ["lib.py", "../src/far.py", "conf.yaml", "../data/a.csv.gz", "child.txt"]
    script(
        """
        import subprocess, lib, far
        open("conf.yaml").read(), open("../data/a.csv.gz", "rb").read(), os.environ.get("RATE")
        subprocess.run([sys.executable, "-c", "open('child.txt').read()"])
        os.path.exists(".env"), os.path.exists("flag"), dict(os.environ)
        try:
            import local_settings
        except ImportError:
            print("score:", seed)
        """,
        files=dict.fromkeys([*read, "plot.py", "other.yaml", "flag"], "x = 1"),
        env={"PYTHONPATH": "../src"},
    )
    project.call("run")
    for name in ("plot.py", "other.yaml", "todo.txt", "../data/b.csv", "../src/new.py"):
        project.write(name, "x = 2")
    project.write("lib.py", "# A comment.\nx  =  (1)\n")
    monkeypatch.setenv("UNREAD", "1")
    assert project.why_new() == {}
    for name in read:
        project.write(name, "x = 2")
        assert project.why_new() == {"e": f"file {name} changed"}
        project.write(name, "x = 1")
    for name in (".env", "local_settings.py", "far.py"):
        project.write(name, "")
        assert project.why_new() == {"e": f"file {name} is new"}
        (project.folder / name).unlink()
    assert project.why_new() == {}
    monkeypatch.setenv("RATE", "1")
    (project.folder / "flag").unlink()
    assert project.why_new() == {"e": "file flag is gone, variable RATE is new"}


def test_a_source_counts_when_its_bytecode_is_cached(project, script, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE")
    script("import lib; print('score:', lib.x)", files={"lib.py": "x = 1"})
    subprocess.run([sys.executable, "-c", "import lib"], cwd=project.folder, check=True)
    project.call("run")
    project.write("lib.py", "x = 22")
    assert project.why_new() == {"e": "file lib.py changed"}


@pytest.mark.parametrize("listed", [False, True], ids=["copied", "installed"])
def test_a_package_that_changes_during_a_run_gives_no_score_to_its_new_version(
    project, script, tmp_path, listed
):
    site = tmp_path / "site-packages"
    project.write(f"{site}/used.py", "x = 1")
    edit = f"open('{site}/used.py', 'w').write('x = 22')"
    if listed:
        project.write(f"{site}/used-1.dist-info/RECORD", "used.py,,\n")
        edit += f"; os.rename('{site}/used-1.dist-info', '{site}/used-2.dist-info')"
    start = "import os, time, used\nprint('score:', used.x)\ntime.sleep(0.02)\n"
    text = f"{start}if used.x == 1 and os.environ['SEED'] == '0': {edit}"
    script(text, env={"PYTHONPATH": "../site-packages"})
    assert "while the sweep ran, package used" in project.call("run", expect=None)
    project.call("run")
    assert project.column("score") == [22] * 3


def test_an_imported_package_counts_by_its_version(project, script, tmp_path):
    def install(name, version):
        for old in (site := tmp_path / "site-packages").glob(f"{name}-*"):
            old.rename(site / f"{name}-{version}.dist-info")
        project.write(f"{site}/{name}/__init__.py", "")
        project.write(f"{site}/{name}-{version}.dist-info/RECORD", f"{name}/__init__.py,,\n")

    install("used", "1.0"), install("unused", "1.0")
    script("import used; print('score: 1')", env={"PYTHONPATH": "../site-packages"})
    project.call("run")
    install("unused", "2.0")
    assert project.why_new() == {}
    install("used", "2.0")
    assert project.why_new() == {"e": "package used is now used 2.0"}


def test_the_shim_leaves_a_program_as_it_is(project, script):
    script(
        """
        import pickle, shutil, sitecustomize
        assert sitecustomize.MINE and not any(folder.endswith("shim") for folder in sys.path)
        assert os.stat in os.supports_fd and pickle.loads(pickle.dumps(os.stat)) is os.stat
        assert pickle.loads(pickle.dumps(os.path.expanduser))("a") == "a"
        assert shutil.rmtree.avoids_symlink_attacks and not os.path.exists("a\\0b")
        os.closerange(3, 100)
        print("score:", os.fstat(os.open("train.py", os.O_RDONLY)).st_size)
        """,
        files={"site/sitecustomize.py": "MINE = True"},
        env={"PYTHONPATH": "site"},
    )
    project.call("run")


def test_torch_can_still_compile_a_function_that_reads_a_variable(project, script):
    function = "lambda x: x * float(os.environ.get('SCALE', 2))"
    compiled = f"torch.compile({function}, fullgraph=True, backend='eager')"
    script(f"import torch; print('score:', {compiled}(torch.ones(1)).item())", seeds=1)
    project.call("run")
    assert project.column("score") == [2]


def test_the_shim_works_from_site_packages(project, script, monkeypatch):
    project.write("../site-packages/shim/sitecustomize.py", SHIM.read_text())
    installed = project.folder.parent / "site-packages/shim/sitecustomize.py"
    monkeypatch.setattr(shim_variables, "__defaults__", (installed,))
    script("print('score:', os.getenv('RA' + 'TE', 1))", seeds=1)
    project.call("run")
    monkeypatch.setenv("RATE", "2")
    assert project.why_new() == {"e": "variable RATE is new"}


def test_a_searched_folder_counts_unless_it_is_for_outputs(project, script):
    script(
        """
        os.makedirs("logs", exist_ok=True)
        os.makedirs(f"logs/version_{len(os.listdir('logs'))}_{seed}")
        total = sum(int(open(name).read()) for name in glob.glob("data/*.csv"))
        open(f"data/seen-{seed}.tmp", "w").close()
        print("score:", total)
        """,
        files={"data/a.csv": "1"},
    )
    project.call("run")
    project.write("logs/by_hand/log.txt", "")
    assert project.why_new() == {}
    project.write("data/b.csv", "1")
    assert project.why_new() == {"e": "the list of files in data changed"}


def test_each_seed_may_read_its_own_fold(project, script):
    folds = {f"fold{n}.csv": str(n) for n in range(4)}
    script("print('score:', open(f'fold{seed}.csv').read())", files=folds)
    project.call("run")
    project.write("fold3.csv", "9")
    assert project.why_new() == {}
    project.write("fold2.csv", "9")
    assert project.why_new() == {"e": "file fold2.csv changed"}


CACHING = """
        if not os.path.exists("cache.txt"):
            open(f"draft{seed}", "w").write(open("raw.txt").read())
            os.replace(f"draft{seed}", "cache.txt")
        print("score:", open("cache.txt").read())
"""


@pytest.mark.parametrize("workers", ["1", "3"])
def test_a_cache_stands_for_what_its_writer_read(project, script, workers):
    script(CACHING, files={"raw.txt": "1"}, seeds=4)
    project.call("run", "--workers", workers)
    (project.folder / "cache.txt").unlink()
    assert project.why_new() == {}
    project.sweep(python(), seeds=6)
    assert "4 stored" in project.call("run", "--workers", workers)
    project.write("raw.txt", "2")
    assert project.why_new() == {"e": "file raw.txt changed"}
    project.call("run")  # The script itself goes on with its stale cache.
    assert project.column("score") == [1] * 6
    (project.folder / "cache.txt").unlink()
    project.sweep(python(), seeds=7)
    project.call("run")
    assert project.column("score") == [2] * 7


def test_shards_that_start_together_share_a_cache(project, script):
    script(CACHING, files={"raw.txt": "1"}, seeds=9)
    for process in [project.start("--shard", f"{index}/3", "--workers", "1") for index in range(3)]:
        output = process.communicate()[0]
        assert process.returncode == 0, output
    (project.folder / "cache.txt").unlink()
    assert project.why_new() == {}


def test_an_edit_during_the_last_run_is_mentioned(project, script, meanwhile):
    script(f"import lib\nif True:\n {meanwhile.hold_python}\nprint('score:', lib.x)", seeds=1)
    project.write("lib.py", "x = 1")
    output = meanwhile(lambda: project.write("lib.py", "x = 2"))
    assert "file lib.py changed. The runs started before that change" in output
    assert project.column("score") == [1]


def test_a_cache_that_is_replaced_by_hand_counts(project, script):
    script(CACHING, files={"raw.txt": "1"})
    project.call("run", "--workers", "1")
    project.write("cache.txt", "5")
    assert project.why_new() == {"e": "file cache.txt changed"}


SAVES_AGAIN = """
        base = int(open("config.yaml").read().split()[0])
        open(f"draft{seed}", "w").write(f"{base} saved by {seed}")
        os.replace(f"draft{seed}", "config.yaml")
"""


@pytest.mark.parametrize("workers", ["1", "3"])
def test_a_file_that_every_run_saves_again_counts_as_the_user_left_it(project, script, workers):
    script(SAVES_AGAIN + "print('score:', base)", files={"config.yaml": "1"}, seeds=6)
    project.call("run", "--workers", workers)
    project.sweep(python(), seeds=8)
    assert "6 stored" in project.call("run", "--workers", workers)
    project.write("config.yaml", "2")
    assert project.why_new() == {"e": "file config.yaml changed"}


def test_an_edit_to_such_a_file_is_seen_while_its_writer_runs(project, script, meanwhile):
    hold = f"if seed == 1:\n {meanwhile.hold_python}\nprint('score:', base)"
    script(SAVES_AGAIN + hold, files={"config.yaml": "1"}, seeds=4)
    output = meanwhile(lambda: project.write("config.yaml", "2"), expect=2)
    assert "file config.yaml changed. So e stopped" in output
    assert [each["metrics"]["score"] for each in project.records()] == [1, 1]


@pytest.mark.parametrize("at", [0, 2])
def test_after_an_edit_no_old_run_is_lost_and_no_new_one_joins(project, script, meanwhile, at):
    body = f"import lib\nif seed == {at} and sys.argv[1] == 'a':\n {meanwhile.hold_python}\n"
    script(body + "print('score:', lib.x, open(sys.argv[1]).read())", files={"lib.py": "x = 1"})
    project.write("a", ""), project.write("b", "")
    project.sweep(python("a"), seeds=4)
    assert "file lib.py changed" in meanwhile(lambda: project.write("lib.py", "x = 2"), expect=2)
    project.call("report")
    assert project.column("score") == [1] * (at + 1) + [None] * (3 - at)
    assert " 0 stored" in project.call("plan")
    project.write("lib.py", "x = 1")
    assert f" {at + 1} stored" in project.call("run")


def test_a_run_that_reads_the_new_file_is_kept_for_the_new_version(project, script, meanwhile):
    body = f"if seed == 1:\n {meanwhile.hold_python}\nprint('score:', open('conf').read())"
    script(body, files={"conf": "1"})
    meanwhile(lambda: project.write("conf", "2"), expect=2)
    assert "1 stored, 2 to train" in project.call("run")
    assert project.column("score") == [2, 2, 2]


def test_folds_that_are_made_anew_during_a_sweep_are_not_mixed(project, script, meanwhile):
    body = f"if seed == 1:\n {meanwhile.hold_python}\nprint('score:', open(f'fold{{seed}}').read())"
    script(body, files={"fold0": "1", "fold1": "1"}, seeds=2)
    meanwhile(lambda: [project.write(f"fold{n}", "2") for n in (0, 1)], expect=2)
    project.call("run")
    assert project.column("score") == [2, 2]


def test_an_edit_stops_only_the_experiments_that_read_the_file(project, script, meanwhile):
    body = f"text = open(sys.argv[1] + '.yaml').read()\nif seed == 1:\n {meanwhile.hold_python}\n"
    script(body + "print('score:', text)", files={"a.yaml": "1", "b.yaml": "2"})
    project.sweep(python("a", name="a"), python("b", name="b"), seeds=4)
    assert "So a stopped" in meanwhile(lambda: project.write("a.yaml", "3"), expect=2)
    assert "4 stored, 4 to train" in project.call("run")


def test_what_arrow_opens_counts_and_what_an_editor_opens_does_not(project, script, meanwhile):
    def table(name, value):
        (project.folder / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"x": [value]}), project.folder / name)

    def edit_notes():
        project.write("notes.md", (project.folder / "notes.md").read_text() + "more")

    body = f"""
        import pyarrow.parquet as pq
        if seed == 0:
         {meanwhile.hold_python}
        tables = [pq.ParquetFile(name).read() for name in (f"fold{{seed}}.parquet", "../far/a.bin")]
        print("score:", sum(table["x"][0].as_py() for table in tables))
        """
    script(body, files={"notes.md": "ideas"}, seeds=2)
    names = ("fold0.parquet", "fold1.parquet", "../far/a.bin")
    for name in (*names, "unused.parquet"):
        table(name, 1)
    meanwhile(edit_notes)
    table("unused.parquet", 2)
    assert project.why_new() == {}
    for name in names:
        table(name, 2)
        assert project.why_new() == {"e": f"file {name} changed"}
        table(name, 1)


C_READ = """
        import ctypes
        def read(name):
            libc = ctypes.CDLL("libc.so.6")
            libc.close(libc.open(name.encode(), 0))
"""


def test_a_file_that_c_reads_for_one_seed_counts(project, script):
    body = "\n        if seed == 0:\n         read('a.bin'), read(os.path.expanduser('b.csv'))"
    files = {"a.bin": "\0", "b.csv": "1"}
    script(C_READ + body + "\nprint('score: 1')", files=files, seeds=2)
    project.call("run", "--workers", "1")
    project.write("a.bin", "\0\0"), project.write("b.csv", "2")
    assert project.why_new() == {"e": "file a.bin changed, file b.csv changed"}


def test_a_link_that_is_pointed_elsewhere_is_a_change(project, script):
    def point(link, target):
        (project.folder / link).unlink(missing_ok=True)
        (project.folder / link).symlink_to(target)

    links = {"plain": "v{}", "zc": "w{}", "far": "../far{}/x"}
    links["../resolved"] = f"{project.folder}/v{{}}"
    files = {f"{top}{n}/x": f"\0{n}" for top in ("v", "w", "../far") for n in (1, 2)}
    body = """
        open("plain/x").read(), open(os.path.realpath("../resolved/x")).read()
        read("zc/x"), read("far"), print("score: 1")
        """
    script(C_READ + body, files=files, seeds=1)
    for link, target in links.items():
        point(link, target.format(1))
    project.call("run")
    assert project.why_new() == {}
    for link, target in links.items():
        point(link, target.format(2))
        assert link in project.why_new()["e"]
        point(link, target.format(1))
    assert project.why_new() == {}


@pytest.mark.parametrize("options", [[], ["--again"]])
def test_a_run_that_resumes_from_an_earlier_versions_checkpoint_fails(project, script, options):
    body = """
        import lib
        score = open(name).read() if os.path.exists(name := f"ckpt{seed}") else lib.x
        open(name, "w").write(str(score))
        print("score:", score)
        """
    script(body, files={"lib.py": "x = 1"}, seeds=1)
    project.call("run")
    project.write("lib.py", "x = 1" if options else "x = 5")
    project.sweep(python(), seeds=2)
    assert "the run read ckpt0, which" in project.call("run", *options, expect=1)
    assert "the run read ckpt0, which" in project.call("run", expect=1)
    (project.folder / "ckpt0").unlink()
    project.call("run")
    assert project.column("score") == [1 if options else 5] * 2


def test_arrows_folder_and_an_hdf5_file_opened_for_appending_count(project, script):
    def save(part, value):
        pq.write_table(pa.table({"x": [value]}), project.folder / f"../parts/{part}.parquet")
        with h5py.File(project.folder / "data.h5", "w") as file:
            file["x"] = [value] * 10**5

    body = """
        import h5py, pyarrow.dataset
        rows = pyarrow.dataset.dataset("../parts").count_rows()
        print("score:", rows + h5py.File("data.h5", "a")["x"][0])
        """
    script(body, seeds=2)
    (project.folder / "../parts").mkdir()
    save(0, 1)
    project.call("run", "--workers", "1")
    assert project.why_new() == {}
    save(1, 2)
    assert project.why_new() == {"e": "file data.h5 changed, folder ../parts changed"}


@pytest.mark.parametrize("cache", ["cache", "../cache"])
def test_runs_on_a_stale_cache_of_arrows_are_not_pooled_with_later_ones(project, script, cache):
    body = f"""
        import pyarrow as pa, pyarrow.parquet as pq
        if not os.path.exists("{cache}"):
            os.system("cp -r parts" + open("raw").read() + " {cache}")
        print("score:", pq.read_table("{cache}")["x"][0])
        """
    for value, seeds in ((1, 1), (5, 1), (5, 2)):
        script(body, files={"raw": str(value)}, seeds=seeds)
        (parts := project.folder / f"parts{value}").mkdir(exist_ok=True)
        pq.write_table(pa.table({"x": [value]}), parts / "0.parquet")
        if seeds == 2:
            shutil.rmtree(project.folder / cache)
        project.call("run", "--workers", "1")
    assert project.column("score") == [5, 5]


def test_variables_that_are_taken_from_a_copy_count(project, script, monkeypatch):
    body = """
        os.environ.copy().get("RATE"), "{width}".format(**os.environ)
        print("score:", sum(name.startswith("MY_") for name in os.environ))
        """
    script(body, seeds=1)
    monkeypatch.setenv("width", "1")
    project.call("run")
    for name in ("RATE", "width", "MY_DEPTH", "UNREAD"):
        monkeypatch.setenv(name, "2")
    said = "variable MY_* is new, variable RATE is new, variable width changed"
    assert project.why_new() == {"e": said}


def test_a_child_with_variables_of_its_own_is_observed(project, script):
    body = """
        import subprocess
        subprocess.run([sys.executable, "../child.py"], env={"PYTHONPATH": "../src"})
        subprocess.run([sys.executable, "-I", "../isolated.py"])
        """
    files = {"../child.py": "import far; print('score: 1')", "../src/far.py": ""}
    script(body, files=files | {"../isolated.py": ""}, seeds=1)
    project.call("run")
    project.write("../src/far.py", "x = 1"), project.write("../isolated.py", "x = 1")
    assert project.why_new() == {"e": "file ../isolated.py changed, file ../src/far.py changed"}


def test_what_a_shell_script_sources_counts(project, in_shell):
    project.write("../env", '. "$(dirname "$0")/../rates"'), project.write("../rates", "RATE=1")
    in_shell(". ../env; echo $RATE >> ../log.txt")
    project.call("run")
    assert project.why_new() == {}
    project.write("../rates", "RATE=2")
    assert project.why_new() == {"e": "file ../rates changed"}


def test_of_a_searched_folder_only_the_names_that_fit_count(project, script):
    body = """
        import pathlib
        glob.glob("*.csv"), list(pathlib.Path("deep").rglob("*.npy")), glob.glob("all/*.a")
        print("score:", len(os.listdir("all")))
        """
    script(body, files={"deep/a/x.npy": "", "all/x.a": ""}, seeds=1)
    project.call("run")
    project.write("todo.txt", ""), project.write("deep/a/todo.txt", "")
    assert project.why_new() == {}
    for name in ("b.csv", "all/todo.txt", "deep/a/y.npy", "deep/b/x.npy"):
        project.write(name, "")
        assert "the list of files in" in project.why_new()["e"]
        (project.folder / name).unlink()


def test_seeds_that_are_filled_in_after_a_revert_blame_no_change(project, script):
    for text, seeds in (("1", 1), ("2", 2), ("1", 2)):
        script(f"print('score: {text}')", seeds=seeds)
        output = project.call("run")
    assert "1 stored, 1 to train" in output and "New runs" not in output


def test_a_checkpoint_that_c_writes_is_the_runs_own(project, script):
    script(
        """
        import ctypes
        libc, name = ctypes.CDLL("libc.so.6"), f"model-{seed}.pt"
        if not os.path.exists(name):
            libc.write(descriptor := libc.creat(name.encode(), 0o600), b"\\0", 1)
            libc.close(descriptor)
        print("score:", seed)
        """
    )
    project.call("run")
    assert project.why_new() == {}


def test_a_folder_of_many_files_counts_whole_and_is_read_once(project, script):
    files = {f"../images/{n % 20}/{n}.png": "1" for n in range(1400)}
    reading = "[open(f'../images/{n % 20}/{n}.png').read() for n in range(1400)]"
    script(f"print('score:', len({reading}))", files=files)
    project.call("run")
    inotify = Inotify()
    inotify.watch([str(project.folder.parent / "images")])
    assert project.why_new() == {}
    assert not inotify.take().opens
    inotify.close()
    project.write("../images/19/1399.png", "2")
    assert project.why_new() == {"e": "folder ../images changed"}


@pytest.fixture
def in_shell(project):
    def write(body, *words, seeds=3, **fields):
        project.write("train.sh", f"{body}\necho score: $SEED\n")
        command = ["sh", "train.sh", *words]
        project.sweep({"name": "e", "command": command, "metrics": [SCORE], **fields}, seeds=seeds)

    return write


def test_for_another_language_every_file_counts_but_for_outputs(project, in_shell, monkeypatch):
    inputs = ["train.csv.gz", "lib/noext", ".env", "../data/a.bin", ".hidden/b"]
    for name in (*inputs, "results.json", "env/pyvenv.cfg"):
        project.write(name, "1")
    in_shell(
        "echo $$ $RATE | tee results.json out-$SEED.csv >>log; tail -1 log",
        "--data=../data",
        ".hidden",
    )
    project.call("run", "--workers", "2")
    (project.folder / "out-0.csv").unlink()
    (project.folder / "last week.csv").write_bytes((project.out / "results.csv").read_bytes())
    for name in (".git/x", "env/a.py", "../beside.txt"):
        project.write(name, "2")
    assert project.why_new() == {}
    project.write("sweep.yaml", (project.folder / "sweep.yaml").read_text().replace(": 3", ": 5"))
    assert "3 stored" in project.call("run")
    for name in inputs:
        project.write(name, "2")
        assert project.why_new() == {"e": f"file {name} changed"}
        project.write(name, "1")
    project.write("out-1.csv", "now it is mine")
    monkeypatch.setenv("RATE", "2")
    assert project.why_new() == {"e": "file out-1.csv is new, variable RATE is new"}


@pytest.mark.parametrize("at", [0, 1])
def test_a_shell_script_stops_only_for_a_file_that_it_opened(project, in_shell, meanwhile, at):
    project.write("conf", "1"), project.write("notes", "1")
    in_shell(f"cat conf; if [ $SEED = {at} ]; then {meanwhile.hold}; fi", seeds=4)
    output = meanwhile(lambda: [project.write(name, "2") for name in ("conf", "notes")], expect=2)
    assert "while the sweep ran, file conf changed. So" in output
    project.write("conf", "1")
    assert f" {at + 1} stored" in project.call("plan")


def test_a_shell_run_that_may_have_read_the_new_file_does_not_join(project, meanwhile, tmp_path):
    project.write("conf", "1")
    second = f"until [ -e {tmp_path}/read ]; do sleep 0.01; done; {meanwhile.hold}"
    body = f"[ $SEED = 0 ] || {{ {second}; }}; echo score: $(cat conf); touch {tmp_path}/read"
    project.write("train.sh", body)
    project.sweep({"command": ["sh", "train.sh"], "metrics": [SCORE]}, seeds=2)
    meanwhile(lambda: project.write("conf", "2"), "--workers", "2", expect=2)
    project.write("conf", "1")
    project.call("run")
    assert project.column("score") == [1, 1]


def test_without_the_kernels_notices_every_file_counts(project, script, monkeypatch):
    monkeypatch.setattr("seedsweep_jobs.inputs.inotify._MAX_FOLDERS", 0)
    script("import sqlite3; sqlite3.connect(':memory:'); print('score: 1')", files={"a.h5": "1"})
    project.call("run")
    assert project.why_new() == {}
    project.write("a.h5", "2")
    assert project.why_new() == {"e": "file a.h5 changed"}


def test_python_behind_a_wrapper_is_observed_unless_a_script_has_logic(project, script):
    script("print('score: 1')", files={"plot.py": "", "run.sh": f"{sys.executable} train.py"})
    wrapped = python(name="wrapped", command=["env", "A=1", sys.executable, "train.py"])
    project.sweep(wrapped, python(name="script", command=["sh", "run.sh"]))
    project.call("run")
    project.write("plot.py", "x = 1")
    assert project.why_new() == {"script": "file plot.py changed"}


@pytest.mark.parametrize("parent", ["sh", "python"])
def test_a_python_that_hides_the_shim_is_seen_by_the_kernel(project, script, meanwhile, parent):
    body = f"import lib\nif seed == 1:\n {meanwhile.hold_python}\nprint('score:', lib.x)"
    script(body, files={"lib.py": "x = 1", "run.sh": f"PYTHONPATH=. {sys.executable} train.py"})
    subprocess.run([sys.executable, "-m", "compileall", "-q", "."], cwd=project.folder, check=True)
    launch = "import os, subprocess, sys; subprocess.run([sys.executable, '-E', 'train' + '.py'])"
    commands = {"sh": ["sh", "run.sh"], "python": [sys.executable, "-c", launch]}
    project.sweep(python(command=commands[parent]), seeds=4)
    assert "lib.py changed" in meanwhile(lambda: project.write("lib.py", "x = 22"), expect=2)
    project.call("run")
    assert project.column("score") == [22] * 4


def test_an_edit_of_the_sweep_file_during_a_sweep_is_no_input(project, in_shell, meanwhile):
    project.write("conf.yaml", "1")
    in_shell(f"cat conf.yaml; {meanwhile.hold}")
    more = lambda: project.write("sweep.yaml", (project.folder / "sweep.yaml").read_text() + " ")  # noqa: E731
    meanwhile(more)
    assert project.why_new() == {}


def test_a_librarys_cache_may_be_emptied(project, script):
    script("print('score:', open('../.cache/hub/weights').read())")
    project.write("../.cache/hub/weights", "1")
    project.call("run")
    (project.folder / "../.cache/hub/weights").unlink()
    assert project.why_new() == {}
    project.write("../.cache/hub/weights", "2")
    assert project.why_new() == {"e": "file ../.cache/hub/weights changed"}


def test_code_overrides_what_was_observed(project, script):
    names = (
        "lib.py",
        "src/a.py",
        "src/scratch/b.py",
        "../common/c.bin",
        "data/d",
        "src/data/e",
        ".conf/f",
    )
    code = ["src", "../common", "/data", ".conf", "!scratch", "!/src/data"]
    script("import lib; print('score: 1')", files=dict.fromkeys(names, "1"), code=code)
    project.call("run")
    for name in ("lib.py", "src/scratch/b.py", "src/data/e"):
        project.write(name, "2")
    assert project.why_new() == {}
    for name in ("src/a.py", "../common/c.bin", "data/d", ".conf/f", "train.py"):
        project.write(name, "2")
        assert f"file {name} changed" in project.why_new()["e"]


def test_leaving_a_file_or_a_variable_out_keeps_the_runs(project, script, monkeypatch):
    script("open('notes').read(), os.getenv('JOB'); print('score: 1')", files={"notes": "1"})
    project.call("run")
    project.write("notes", "2"), monkeypatch.setenv("JOB", "2")
    project.sweep(python(code=["!notes", "!$JOB"]))
    assert project.why_new() == {}
    project.sweep(python())
    assert project.why_new() == {"e": "file notes changed, variable JOB is new"}


def test_a_killed_run_resumes_only_under_the_same_code(project, script):
    body = """
        import lib
        if not os.path.exists(file := sys.argv[1] + "/checkpoint"):
            open(file, "w").write(str(lib.x))
            time.sleep(lib.pause)
        print("score:", open(file).read())
        """
    script(body, "$(run_dir)", files={"lib.py": "x, pause = 1, 300"}, seeds=1, runDir=".")
    process = project.start()
    journal = project.folder / ".seedsweep/unfinished"
    wait_for("a checkpoint", lambda: any("lib.py" in f.read_text() for f in journal.glob("*")))
    process.send_signal(signal.SIGKILL)
    process.communicate()
    project.write("lib.py", "x, pause = 2, 0")
    project.call("run")
    assert project.column("score") == [2]


@pytest.mark.parametrize("to", ["> log.txt 2>&1", "2>&1 | tee log.txt"])
def test_our_own_log_is_no_input(project, in_shell, to):
    in_shell("")
    for log in ("first.txt", "log.txt"):
        command = f"{sys.executable} -m seedsweep_cli run sweep.yaml {to.replace('log.txt', log)}"
        subprocess.run(command, shell=True, cwd=project.folder, check=True, capture_output=True)
    assert "3 stored, 0 to train" in (project.folder / "log.txt").read_text()


def test_keep_runs_is_the_users_word_and_the_report_says_so(project, script):
    script(CACHING, files={"raw.txt": "1", "helper.py": "x = 1"})
    project.call("run")
    script("\n        import helper" + CACHING, "--quiet")
    assert "3 stored, 0 to train" in project.call("run", "--keep-runs")
    said = "kept with --keep-runs, although file train.py changed, command changed"
    assert said in (project.out / "report.html").read_text()
    project.write("helper.py", "x = 2")
    assert project.why_new() == {"e": "file helper.py changed"}
    project.write("helper.py", "x = 1"), project.write("plot.py", "")
    project.sweep(python("--quiet"), seeds=5)
    output = project.call("run")
    assert "3 stored, 2 to train" in output and said in output and "New runs" not in output


def test_keep_runs_reaches_past_a_revision_that_crashed(project, script):
    script("print('score: 1')")
    project.call("run")
    script("prnt('score: 1')")
    project.call("run", expect=1)
    script("print('score:', 1)")
    assert "3 stored" in project.call("run", "--keep-runs")


def test_again_trains_afresh_and_the_old_runs_stay(project, script):
    script("print('score:', time.time_ns() % 10**9)")
    project.call("run")
    first = project.column("score")
    assert "0 stored" in project.call("run", "--again")
    second = project.column("score")
    assert "3 stored" in project.call("run") and project.column("score") == second != first
    project.call("report", file="sweep.yaml@1")
    assert project.column("score") == first
    assert "each shard" in project.call("run", "--again", "--shard", "0/2", expect=2)


def test_a_metric_that_is_stored_trains_nothing(project, script):
    script(
        """
        print("loss: 3\\nloss: 2\\nscore:", seed)
        print("\\rbar: 1\\rbar: 2")
        json.dump({"f1": seed * 2}, open(sys.argv[1] + "/scores.json", "w"))
        json.dump({"auc": seed * 3}, open(os.environ["SEEDSWEEP_RESULT"], "w"))
        json.dump({"last": seed}, open("shared.json", "w"))
        """,
        "$(run_dir)",
    )
    project.call("run")
    added = [
        {"name": "loss", "goal": "min", "label": "loss", "take": "mean"},
        {"name": "f1", "goal": "max", "file": "$(run_dir)/scores.json"},
        {"name": "auc", "goal": "max"},
    ]
    project.sweep(python("$(run_dir)", metrics=[*added, SCORE]))
    assert project.why_new() == {}
    assert "0 to train" in project.call("run")
    columns = [project.column(name) for name in ("loss", "f1", "auc", "score")]
    assert columns == [[2.5] * 3, [0, 2, 4], [0, 3, 6], [0, 1, 2]]
    for source in ({"label": "bar"}, {"label": "never"}, {"file": "shared.json"}):
        project.sweep(
            python("$(run_dir)", metrics=[SCORE, {"name": "last", "goal": "max", **source}])
        )
        assert "the stored logs and files do not give its score" in project.why_new()["e"]


def test_an_own_module_counts_by_what_it_read(project):
    project.write("load.csv", series_text())
    module = """
        import sizes
        from seedsweep_jobs.models.nlinear import NLinear

        def net(lookback, horizon):
            open("net.yaml").read()
            return NLinear(lookback, horizon)
    """
    for name, text in {"net.py": module, "sizes.py": "", "net.yaml": "", "plot.py": ""}.items():
        project.write(name, text)
    params = {"horizon": 12, "lookback": 24, "epochs": 1}
    project.sweep({"name": "e", "model": "net:net", "dataset": "load.csv", "params": params})
    project.call("run", "--workers", "1")
    project.write("plot.py", "x = 1"), project.write("sizes.py", "# Empty.")
    assert project.why_new() == {}
    project.write("sizes.py", "x = 1"), project.write("net.yaml", "x")
    assert project.why_new() == {"e": "file net.yaml changed, file sizes.py changed"}
    assert "3 stored" in project.call("run", "--keep-runs")


def test_a_bucket_knows_what_runs_read(project, script, s3_url):  # noqa: F811
    script("import lib; print('score:', lib.x, 'loss: 2')", files={"lib.py": "x = 1"})
    project.call("run", "--store", s3_url)
    project.sweep(python(metrics=[SCORE, {"name": "loss", "goal": "min", "label": "loss"}]))
    assert "3 stored, 0 to train" in project.call("run", "--store", s3_url)
    project.write("lib.py", "x = 2")
    assert "file lib.py changed" in project.call("plan", "--store", s3_url)
    assert "test@2" in project.call("history", "--store", s3_url)


@pytest.mark.parametrize("pause", [0, 0.5])  # The edit comes in the same poll, or in a later one.
def test_a_file_that_is_replaced_while_a_run_has_it_open_is_an_edit(project, meanwhile, pause):
    def replace():
        time.sleep(pause)
        project.write("../draft", "3\n")
        (project.folder / "../draft").replace(project.folder / "b.conf")

    project.write("b.conf", "1\n")
    project.write("train.sh", f"exec 3<b.conf; {meanwhile.hold}; read b <&3; echo score: $b")
    project.sweep({"command": ["sh", "train.sh"], "metrics": [SCORE]}, seeds=2)
    assert "b.conf changed" in meanwhile(replace, expect=2)
    project.call("run")
    assert project.column("score") == [3, 3]


def test_two_checkouts_that_share_a_store_never_share_unlike_runs(project, script, meanwhile):
    body = f"import lib\nif lib.x == 1:\n {meanwhile.hold_python}\nprint('score:', lib.x)"
    script(body, files={"lib.py": "x = 1", "../copy/lib.py": "x = 2"}, seeds=2)
    for name in ("train.py", "sweep.yaml"):
        project.write(f"../copy/{name}", (project.folder / name).read_text())
    other = [sys.executable, "-m", "seedsweep_cli", "run", "sweep.yaml"]
    other += ["--store", project.folder / ".seedsweep"]
    meanwhile(lambda: subprocess.run(other, cwd=project.folder / "../copy", check=True), expect=2)
    assert "1 stored" in project.call("run")
    assert project.column("score") == [1, 1]


def test_a_large_project_costs_little_for_each_run_and_each_experiment(project):
    for number in range(15_000):
        folder = project.folder / f"data/{number % 100}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").touch()
    project.sweep(shell("echo score: $1", "$(n)", matrix={"n": [*range(100)]}), seeds=1)
    stats, real = [], os.stat
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "stat", lambda *a, **k: stats.append(1) or real(*a, **k))
        project.call("run", "--shard", "0/2")
        project.call("plan")
    assert len(stats) < 10 * 15_000
    sizes = {
        kind: sum(file.stat().st_size for file in (project.folder / ".seedsweep" / kind).rglob("*"))
        for kind in ("sweeps", "inputs")
    }
    assert sizes["sweeps"] < 10**6 and sizes["inputs"] < 2 * 10**6
