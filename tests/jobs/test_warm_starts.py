"""Scripts and packages written to break a fork server. Each gives what it gives in plain runs."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from harness.polling import wait_for
from harness.project import is_alive
from harness.warm import SLOW, Lab
from seedsweep_jobs.launch.base import Interrupted
from seedsweep_jobs.warm import in_program, starts

WARM = [2, 3, 4, 5, 6, 7]  # The first two runs are observed.
both_places = pytest.mark.parametrize("in_pod", [False, True], ids=["local", "pod"])


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setattr(starts, "COST_IN_RUNS", 0)  # On a busy machine, few runs would not pay.
    return Lab(tmp_path)


LIBRARY = """
    import atexit, logging, os, signal, slow, sys, warnings
    slow.time, os.getlogin = 'patched', lambda: 'patched'
    MODE = os.environ.get("MODE", "default")
    os.environ["SET_BY_LIBRARY"] = "yes"
    print("library: hello")
    warnings.warn("shown at import")
    warnings.warn("shown at the script's line", DeprecationWarning, stacklevel=2)
    OWN = {k: v for k, v in os.environ.items() if k.startswith("LIBRARY_")}
    warnings.warn("hidden by the script")
    warnings.filterwarnings("ignore", "hidden by the library")
    logging.getLogger().addHandler(logging.NullHandler())
    signal.signal(signal.SIGUSR1, lambda *_: print("library: signal"))
    sys.setrecursionlimit(1234)
    ORDER = []
    atexit.register(ORDER.append, "library")
    def later():
        import part
        return part.VALUE
"""
EVERYTHING = """
    import atexit, logging, signal, subprocess, threading, time, warnings
    def state():
        names = [name for name in ("slow", "library", "part", "extra") if name in sys.modules]
        print(names, os.environ.get("SET_BY_LIBRARY"), sys.getrecursionlimit(), sys.path[:2])
        print(logging.root.handlers, callable(signal.getsignal(signal.SIGUSR1)))
    state()
    atexit.register(lambda: print("exit handlers:", library.ORDER))
    os.environ["MODE"] = "set by the script"
    warnings.filterwarnings("ignore", "hidden by the script")
    sys.path.append(os.environ["PYTHONPATH"].split(":")[-1] + "/more")
    import slow
    print(slow.time, os.getlogin.__name__)
    import library, extra
    print(slow.time, os.getlogin.__name__)
    state()
    <SEED>
    os.environ["PYTHONHASHSEED"] = str(seed)
    print(library.MODE, library.later(), type(sys.argv[:]), sys.argv, os.environ["SEED"])
    print(getattr(sys, "orig_argv", [])[1:], __name__, __file__, sys.flags, repr(sys.stdin.read()))
    print(open("/proc/self/cmdline").read().rstrip("\\0").split("\\0")[1:])
    print(sorted(os.listdir("/proc/self/fd")))
    print(signal.set_wakeup_fd(-1))
    print([signal.getsignal(each) for each in (signal.SIGTERM, signal.SIGCHLD, signal.SIGINT)])
    warnings.warn("hidden by the library")
    os.kill(os.getpid(), signal.SIGUSR1)
    subprocess.run(["sh", "-c", "echo child: $SEED $MODE"])
    threading.Thread(target=lambda: time.sleep(0.02) or print(f"score: {seed}")).start()
"""


def other_pythons():
    """The oldest and the newest that pyenv or the system has, of those that can start warm."""
    found = {}
    for minor in range(8, 16):
        installed = Path.home().glob(f".pyenv/versions/3.{minor}.*/bin/python")
        for path in filter(None, [*installed, shutil.which(f"python3.{minor}", path=os.defpath)]):
            found[minor] = str(path)
    return sorted({found[pick(found)] for pick in (min, max)}) if found else []


@pytest.mark.parametrize(
    ("python", "in_pod"),
    [(sys.executable, False), (sys.executable, True), *((p, False) for p in other_pythons())],
)
def test_a_script_cannot_tell_a_warm_start_from_a_plain_one(lab, python, in_pod):
    lab.install(library=LIBRARY, part="VALUE = 5", more__extra="")
    command = [python, "-u", "-O", "train.py", "$(seed)", "two words", ""]
    seen = lab.same_as_plain(EVERYTHING, in_pod, command=command)
    assert (seen.scores, seen.warm, seen.notes) == (list(range(8)), WARM, [])


@both_places
def test_every_way_to_end_gives_the_same_code_and_traceback(lab, in_pod):
    script = """
        import slow
        <SEED>
        print(f"score: {seed}")
        class Last:
            def __del__(self): print("finalised")
        last = Last()
        def fail(): raise ValueError(seed)
        def interrupt(): raise KeyboardInterrupt
        endings = [fail, lambda: sys.exit(3), lambda: sys.exit("words"), lambda: os._exit(4),
                   lambda: os.kill(os.getpid(), 15), interrupt]
        if seed > 1: endings[seed - 2]()
    """
    seen = lab.same_as_plain(script, in_pod)
    assert [record.failure.exit_code for record in seen.records[2:]] == [1, 3, 1, 4, 143, 130]
    assert seen.warm == WARM


@pytest.mark.parametrize("modules", [1, 250], ids=["small", "large"])
def test_a_file_that_a_package_never_closes_is_flushed(lab, modules):
    parts = {f"big__part{number}": "" for number in range(modules)}
    imports = "".join(f"from . import part{number}\n" for number in range(modules))
    lab.install(**parts, big____init__=f"{SLOW}{imports}FILES = []")
    script = """
        import big
        <SEED>
        class Last:
            def __del__(self): print("finalised")
        last = Last()
        if seed % 2:
            big.FILES.append(open(sys.argv[2] + "/score.json", "w"))
            big.FILES[0].write('{"score": %d}' % seed)
        else:
            with open(sys.argv[2] + "/score.json", "w") as file: file.write('{"score": %d}' % seed)
    """
    seen = lab.same_as_plain(
        script,
        command=[sys.executable, "train.py", "$(seed)", "$(run_dir)"],
        metrics=[{"name": "score", "goal": "max", "file": "$(run_dir)/score.json", "key": "score"}],
    )
    assert (seen.scores, seen.warm) == (list(range(8)), WARM)
    assert not list(lab.folder.glob("runs/*/*-warm"))


@pytest.mark.parametrize("form", ["module", "code", "shebang"])
def test_other_ways_to_start_python(lab, form):
    script = "import slow\nprint(sys.argv, repr(sys.path[0]), __spec__ and __spec__.name)\n"
    script += "print('score:', sys.argv[1])"
    tool = lab.folder / "tool"
    tool.write_text(f"#!{sys.executable}\nimport sys\n{script}")
    tool.chmod(0o755)
    command = {
        "module": [sys.executable, "-m", "train"],
        "code": [sys.executable, "-c", f"import sys\n{script}"],
        "shebang": ["./tool"],
    }[form]
    assert lab.same_as_plain(script, command=[*command, "$(seed)"]).warm == WARM


def test_workers_that_are_forked_or_spawned(lab):
    lab.install(slow=SLOW.replace("time.sleep", "import os\n'WORKER' in os.environ or time.sleep"))
    lab.install(part="VALUE = 5")
    script = """
        import multiprocessing, slow
        def work(number):
            import part
            return number * part.VALUE + int(sys.argv[1])
        if __name__ == "__main__":
            os.environ["WORKER"] = "1"
            with multiprocessing.get_context(["fork", "spawn"][sys.argv[1] == "5"]).Pool(1) as pool:
                print("score:", sum(pool.map(work, [1, 2])))
    """
    assert lab.same_as_plain(script).warm == WARM


def test_exit_handlers_of_the_standard_library_run(lab):
    """Only multiprocessing's handler waits for this process."""
    script = """
        import slow, multiprocessing, time
        multiprocessing.get_context("fork").Process(
            target=lambda: time.sleep(0.1) or print("score:", sys.argv[1])
        ).start()
    """
    seen = lab.same_as_plain(script)
    assert (seen.scores, seen.warm) == (list(range(8)), WARM)


def test_generators_that_nobody_seeded_differ_between_runs_and_seeded_ones_do_not(lab):
    library = """
        import random, numpy.random as np
        random.random()  # As rich does, which scikit-learn imports.
        FREE = [random.Random(), np.default_rng(), np.RandomState(), random, np]
        FIXED = [random.Random(1), np.default_rng(2**127 + 1), np.RandomState(1)]
    """
    lab.install(library=library)
    script = """
        import slow, library
        with open(f"drawn-{os.getpid()}", "w") as file:
            print(*(each.random() for each in library.FREE + library.FIXED), file=file)
        print("score:", library.FREE[0].random())
    """
    assert lab.sweep(lab.experiment(script)).warm == WARM
    rows = [file.read_text().split() for file in lab.folder.glob("drawn-*")]
    assert len(rows) == 10  # A score that is not deterministic takes two proofs.
    assert [len(set(column)) for column in zip(*rows, strict=True)] == [10] * 5 + [1] * 3


UNSAFE = {
    "seed variable": ("import os; VALUE = int(os.environ['SEED']) // 4", "", "reads SEED"),
    "copy of the variables": (
        "import os; VALUE = int(dict(os.environ)['SEED'])",
        "",
        "leaves values in library that differ",
    ),
    "deep copy of the variables": (
        "import os; KEPT = [[[[{k.lower(): v for k, v in os.environ.items()}]]]]; VALUE = 0",
        "",
        "copies SEED from the environment",
    ),
    "value made from a copy": (
        "import os; VALUE = int(dict(os.environ)['SEED']) // 4",
        "",
        "copies SEED from the environment",
    ),
    "copy of a variable from the seed": (
        "import os; VALUE = [int(v) // 4 for k, v in os.environ.items() if k == 'N'][0]",
        "os.environ['N'] = sys.argv[1]",
        "depends on the environment, which differs between runs",
    ),
    "file from the script": (
        "VALUE = int(open('seed' + __import__('os').environ['N']).read())",
        "os.environ['N'] = str(os.getpid()); open(f'seed{os.getpid()}', 'w').write('1')",
        "which each run writes",
    ),
    "logs": (
        "import logging; logging.getLogger('library').info('hello'); VALUE = 0",
        "import logging; logging.basicConfig(level='INFO')",
        "logs a message after the script has set up logging",
    ),
    "logs what the script hides": (
        "import logging; logging.getLogger('library').warning('hello'); VALUE = 0",
        "import logging; logging.getLogger('library').setLevel('ERROR')",
        "depends on the level of the logger library",
    ),
    "sets a logger's level": (
        "import logging; logging.getLogger('library').setLevel('INFO'); VALUE = 0",
        "import logging; logging.getLogger('library').setLevel('ERROR')",
        "depends on the level of the logger library",
    ),
    "arguments": ("import sys; VALUE = int('5' in sys.argv)", "", "reads the command's arguments"),
    "variable from the seed": (
        "import os; VALUE = int(os.environ['N'])",
        "os.environ['N'] = sys.argv[1]",
        "depends on the variable N, which differs between runs",
    ),
    "draws after seeding": (
        "import random; random.random(); VALUE = 0",
        "import random; random.seed(sys.argv[1])",
        "uses the generator of random after the script has",
    ),
    "seeds": ("import random; random.seed(1); VALUE = 0", "", "seeds the generator of random"),
    "process id": (
        "import os; PID = os.getpid(); VALUE = 0",
        "",
        "leaves values in library that differ",
    ),
    "patched first": (
        "from statistics import mean; VALUE = mean([1, 2])",
        "import statistics; statistics.mean = lambda _: 7",
        "leaves values in library that differ",
    ),
    "thread": (
        "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start(); VALUE = 0",
        "",
        "starts a thread",
    ),
    "native thread": (
        "import ctypes as c; libc = c.CDLL(None); VALUE = 0\n"
        "libc.pthread_create(c.byref(c.c_ulong()), None, libc.pause, None)",
        "",
        "starts a thread",
    ),
    "process": (
        "import os; os.spawnlp(os.P_NOWAIT, 'true', 'true'); VALUE = 0",
        "",
        "starts a process",
    ),
    "open file": ("file = open(__file__); VALUE = len(file.read(3))", "", "library.py open"),
    "writes": ("open('log', 'w').close(); VALUE = 0", "", "writes"),
    "shared memory": ("import mmap; M = mmap.mmap(-1, 8); VALUE = 0", "", "creates shared memory"),
    "user's module": ("import mine; VALUE = mine.VALUE", "", "imports your module mine"),
    "hidden state": (
        "import os; STATE = [[[[]]]]; VALUE = 0\n"
        "os.register_at_fork(after_in_child=lambda: globals().update(VALUE=9))",
        "",
        "seed 1 had another score after a warm start",
    ),
}


@pytest.mark.parametrize("case", UNSAFE)
def test_an_unsafe_import_gives_plain_runs_and_a_note(lab, case, monkeypatch):
    # Three runs would gain. The library is worth that, but `logging` on a busy machine is not.
    monkeypatch.setattr(starts, "MIN_TOTAL_SECONDS", 0.7)
    library, before, reason = UNSAFE[case]
    lab.install(library=f"{SLOW}{library}")
    (lab.folder / "mine.py").write_text("VALUE = 1")
    seen = lab.same_as_plain(f"{before}\nimport library\nprint('score:', library.VALUE)", seeds=6)
    [note] = seen.notes
    assert not seen.warm and None not in seen.scores
    assert note.startswith("Each run starts a new Python, because") and reason in note
    assert reason in seen.records[2].plain_because


def test_an_unsafe_import_is_named_if_the_safe_ones_save_too_little(lab, monkeypatch):
    monkeypatch.setattr(starts, "MIN_SHARE", 0)
    monkeypatch.setattr(starts, "MIN_TOTAL_SECONDS", 0.7)
    lab.install(quick="", library=f"{SLOW}open('log', 'w').close()")
    seen = lab.sweep(lab.experiment("import quick, library\nprint('score: 1')"), seeds=6)
    [note] = seen.notes
    assert not seen.warm and "library writes" in note


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("open('all.csv', 'a').write('row')", "adds to all.csv"),
        ("open(name, 'a').write('row')", "adds to out1"),
        ("open(name, 'x')", "creates out1, which must not exist yet"),
        ("os.makedirs(name)", "creates out1, which must not exist yet"),
        ("os.path.exists(name); open(name, 'w')", "looks for out1 and later writes it"),
        ("glob.glob(name + '*'); open(name, 'w')", "looks for out1 and later writes it"),
        ("open('count').read(); open('count', 'w')", "reads count and later writes it"),
    ],
)
def test_a_seed_that_would_meet_its_own_files_is_not_repeated(lab, line, reason):
    (lab.folder / "count").touch()
    script = f"import glob, slow\nname = 'out' + sys.argv[1]\n{line}\nprint('score: 1')"
    seen = lab.sweep(lab.experiment(script), seeds=5)
    [note] = seen.notes
    assert reason in note and "$(run_dir)" in note
    assert not seen.warm and seen.scores == [1] * 5


def test_fresh_folders_caches_and_overwritten_files_allow_a_repeat(lab):
    script = """
        import shutil, slow, tempfile, time
        if not os.path.exists("logs"):
            os.mkdir("logs")
        if not os.path.exists("cache"):
            open("cache", "w")
        version, dated = f"logs/version_{len(os.listdir('logs'))}", time.strftime("%F/%H-%M-%S")
        os.mkdir(version)
        os.makedirs(dated, exist_ok=True)
        for folder in (version, dated, tempfile.mkdtemp(dir="."), sys.argv[2]):
            open(folder + "/log", "a").write("line")
        open("model" + sys.argv[1], "w").write("weights")
        shutil.copy("cache", "copy" + sys.argv[1])
        print("score: 1")
    """
    command = [sys.executable, "train.py", "$(seed)", "$(run_dir)"]
    seen = lab.sweep(lab.experiment(script, command=command))
    assert (seen.warm, seen.notes) == (WARM, [])


def test_the_imports_before_an_unsafe_one_are_still_shared(lab):
    """The library is configured alike for the two seeds that are observed."""
    lab.install(library=f"{SLOW}import slow\nVALUE = slow.SETTING")
    script = """
        import slow
        <SEED>
        slow.SETTING = seed // 4
        import library
        print("score:", library.VALUE)
    """
    seen = lab.same_as_plain(script)
    assert (seen.scores, seen.warm) == ([0] * 4 + [1] * 4, WARM)
    assert seen.notes == [
        "Each run repeats some imports, because the import of library comes after the script has "
        "begun to use other packages."
    ]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("os.environ['N'] = '9'", "depends on the variable N"),
        ("import random; random.seed(0)", "uses the generator of random"),
        ("sys.modules['part'] = sys", "replaced the module part"),
        ("print('score: -1'); sys.exit()", "is not made by every run"),
    ],
)
def test_a_run_that_departs_from_what_was_observed_starts_again_plainly(lab, line, reason):
    library = "import os, random, part\nrandom.random()\nVALUE = os.environ.get('N', '0')"
    lab.install(library=f"{SLOW}{library}", part="")
    script = f"""
        os.mkdir(sys.argv[2] + "/once")
        if sys.argv[1] == "4": {line}
        import library
        print("score:", library.VALUE, library.part.__name__)
        os.rmdir(sys.argv[2] + "/once")
    """.replace("sys.exit()", "os.rmdir(sys.argv[2] + '/once'); sys.exit()")
    seen = lab.same_as_plain(script, command=[sys.executable, "train.py", "$(seed)", "$(run_dir)"])
    assert seen.warm == [2, 3] and None not in seen.scores
    assert reason in seen.records[4].plain_because and seen.records[4].retries == 0


def test_experiments_share_a_server_but_not_a_plugin_that_one_of_them_loads(lab):
    loader = "VALUE = 0\ndef load(name): __import__(name)"
    lab.install(library=f"{SLOW}{loader}", one="import library; library.VALUE += 1", two="")
    script = "import library\nlibrary.load(sys.argv[2])\nprint('score:', library.VALUE)"
    command = [sys.executable, "train.py", "$(seed)", "$(plugin)"]
    seen = lab.same_as_plain(script, seeds=5, command=command, matrix={"plugin": ["one", "two"]})
    assert sorted(seen.scores) == [0] * 5 + [1] * 5
    assert len(seen.warm) >= 7


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"command": ["sh", "-c", f"{sys.executable} train.py $(seed)"]}, "Python through sh"),
        ({"env": [{"name": "PYTHONHASHSEED", "value": "$(seed)"}]}, "read as Python starts"),
        ({"command": [sys.executable, "-X", "n=$(seed)", "train.py"]}, "an option of Python"),
    ],
)
def test_commands_that_cannot_be_forked(lab, fields, reason):
    seen = lab.sweep(lab.experiment("import slow\nprint('score: 1')", **fields), 2, seeds=5)
    [note] = seen.notes
    assert reason in note and not seen.warm and seen.scores == [1] * 5


def test_quick_imports_are_not_worth_a_server_or_a_note(lab):
    seen = lab.sweep(lab.experiment("print('score: 1')"))
    assert not seen.warm and not seen.notes
    assert seen.records[-1].plain_because.startswith("imports take only")


def test_small_imports_are_worth_a_server_if_they_add_up(lab, monkeypatch):
    monkeypatch.setattr(starts, "MIN_SHARE", 0)  # On a busy machine, the rest of a run is slow.
    lab.install(quick="import time\ntime.sleep(0.05)")
    experiment = lab.experiment("import quick\nprint('score: 1')")
    assert lab.sweep(experiment, seeds=16).warm == [*range(2, 16)]
    monkeypatch.setattr(starts, "MIN_TOTAL_SECONDS", 60)
    seen = lab.sweep(experiment)
    assert not seen.warm and not seen.notes


def test_a_few_runs_are_not_worth_a_server(lab, monkeypatch):
    monkeypatch.undo()
    seen = lab.sweep(lab.experiment("import slow\nprint('score: 1')"), seeds=4)
    assert not seen.warm and not seen.notes
    assert seen.records[-1].plain_because.startswith("too few runs")


def test_a_package_that_changes_is_imported_again(lab):
    lab.install(library=f"{SLOW}VALUE = 1")
    script = """
        import library
        print("score:", library.VALUE)
        if sys.argv[1] == "3":
            with open(library.__file__, "a") as file: file.write("0")
    """
    seen = lab.sweep(lab.experiment(script), seeds=12)
    assert seen.scores == [1] * 4 + [10] * 8
    assert seen.warm == [2, 3, 7, 8, 9, 10, 11]
    assert seen.records[4].plain_because.endswith("library.py has changed")


DETACHING = """
    import subprocess, time, slow
    <SEED>
    if seed == 3:
        started = subprocess.Popen(["sleep", "60"], start_new_session=True).pid
        forked = os.fork()
        if not forked:
            os.setsid()
            time.sleep(60)
        with open("pids.tmp", "w") as file: print(os.getpid(), started, forked, file=file)
        os.rename("pids.tmp", "pids")
        {then}
    print(f"score: {{seed}}")
"""


def all_end(lab):
    pids = [int(word) for word in (lab.folder / "pids").read_text().split()]
    wait_for("the run's processes to end", lambda: not any(map(is_alive, pids)), 10)


@both_places
def test_a_time_out_ends_the_run_and_all_that_it_started_but_not_the_server(lab, in_pod):
    experiment = lab.experiment(DETACHING.format(then="time.sleep(60)"), timeout=3)
    with lab.launcher(in_pod=in_pod) as launcher:
        seen = lab.run(launcher, experiment)
        all_end(lab)
    assert "time limit" in seen.records[3].failure.message
    assert (seen.scores, seen.warm) == ([0, 1, 2, None, 4, 5, 6, 7], WARM)


@both_places
def test_the_death_of_the_server_fails_no_run(lab, in_pod):
    once = "os.kill(os.getppid(), 9); time.sleep(60)"
    script = DETACHING.format(then=once).replace(
        "seed == 3", "seed == 3 and not os.path.exists('pids')"
    )
    with lab.launcher(in_pod=in_pod) as launcher:
        seen = lab.run(launcher, lab.experiment(script), seeds=10)
        all_end(lab)
    assert (seen.scores, seen.warm) == (list(range(10)), [2, 4, 5, 6, 7, 8, 9])


def test_a_stop_gives_a_warm_run_time_to_save_and_stores_nothing_of_it(lab):
    saving = "lambda *_: (os.mkdir('saved'), print('score: 99'), sys.exit())"
    script = DETACHING.format(then="time.sleep(60)").replace(
        "<SEED>", f"<SEED>; import signal; signal.signal(15, {saving})"
    )
    with lab.launcher() as launcher:

        def stop():
            wait_for("the run to start", (lab.folder / "pids").exists)
            launcher.stop()

        threading.Thread(target=stop, daemon=True).start()
        with pytest.raises(Interrupted):
            lab.run(launcher, lab.experiment(script))
    assert (lab.folder / "saved").exists()
    assert len(list(lab.folder.parent.glob("store-*/runs/*/*"))) == 3
    all_end(lab)


def test_the_code_for_users_pythons_needs_only_the_standard_library():
    code = "import in_program.observer, in_program.server"
    subprocess.run(
        [sys.executable, "-S", "-c", code], cwd=Path(in_program.__file__).parents[1], check=True
    )
