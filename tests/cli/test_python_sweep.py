"""`seedsweep.sweep`, from a script and from a real notebook."""

import html
import signal
import subprocess
import sys
import threading

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import seedsweep
from harness.manual import README, blocks_in

CELL = """
import dataclasses, enum, functools, re
import numpy as np, pandas as pd, torch
from seedsweep_jobs.function_digest import Digester

class Kind(enum.Enum):
    A = 1
@dataclasses.dataclass
class Config:
    width: int = 8
    tags: frozenset = frozenset({"a", "b", "c", "d"})
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 3)
torch.manual_seed(0)
net, X, table = Net(), torch.arange(6.0).reshape(2, 3).T, pd.DataFrame({"a": [1.5], "b": ["x"]})
rng, unused, pattern = np.random.default_rng(5), 100, re.compile("p")
def helper(n):
    return helper(n - 1) if n else 77
scaled = functools.partial(helper, n=4)
def train(seed):
    return [each for each in (net, X, table, rng, Config(), Kind.A, scaled(), pattern)], seed.unused
"""
HARMLESS = [("import numpy", "\n# A note.\nimport numpy"), ("100", "101")]
EDITS = [
    *[("8", "9"), ('"d"', '"e"'), ("A = 1", "A = 2"), ("seed(0)", "seed(1)"), ("3).T", "3)")],
    *[("1.5", "2.5"), ('"x"', '"y"'), ("rng(5)", "rng(6)"), ("77", "78"), ("n=4", "n=5")],
    *[('"p"', '"q"'), ("(2, 3)\ntorch", "(2, 3, False)\ntorch"), ("n - 1", "n - 2")],
]


@pytest.fixture(autouse=True)
def _in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.folder)


def test_a_digest_changes_with_what_the_function_uses_and_with_nothing_else(monkeypatch):
    def digest(cell):
        namespace = {"__name__": "__main__"}
        exec(compile(cell, f"<cell {len(cell)}>", "exec"), namespace)
        return namespace["Digester"]().digest(namespace["train"]).hex()

    first = digest(CELL)
    assert {digest(CELL.replace(*edit)) for edit in HARMLESS} == {first}
    assert len({first, *(digest(CELL.replace(*edit)) for edit in EDITS)}) == 1 + len(EDITS)
    monkeypatch.setenv("PYTHONHASHSEED", "123")
    program = f"{CELL}\nimport cloudpickle; cloudpickle.dumps(train)\n"
    program += "print(Digester().digest(train).hex())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == first


def test_runs_are_reused_until_a_value_changes(capsys):
    def sweep(offset, rates):
        def train(lr, seed):
            return {"acc": np.float32(offset + seed), "model": object()}

        result = seedsweep.sweep(train, [3, 5], {"lr": rates}, ["acc:max"])
        return result.runs, capsys.readouterr().err

    handler = signal.getsignal(signal.SIGTERM)
    runs, _ = sweep(10, [1.0, None])
    assert list(runs.acc) == [13, 15, 13, 15] and list(runs.lr) == ["1", "1", "None", "None"]
    assert "6 runs, 4 stored" in sweep(10, [1.0, None, min])[1]
    runs, said = sweep(20, [1.0, None])
    assert list(runs.acc) == [23, 25, 23, 25]
    assert "the function or a value that it uses changed" in said
    assert signal.getsignal(signal.SIGTERM) == handler


def test_bad_seeds_are_counted_and_values_keep_their_types(project):
    def train(number, rate):
        assert type(rate) is float
        return [0.5, float("nan"), None][number] or 1 / 0

    result = seedsweep.sweep(train, 3, {"rate": [1.0]}, {"loss": "min"}, out="out", timeout=60)
    assert list(result.runs.status) == project.column("status", str) == ["ok", "diverged", "failed"]
    assert not any((project.folder / ".seedsweep/functions").iterdir())


def test_a_module_beside_the_script_counts_as_an_input(project):
    script = """
        import seedsweep, settings
        def train(seed):
            return {"acc": settings.BASE + seed}
        print(seedsweep.sweep(train, 2, metrics="acc:max").runs.acc.sum())
    """
    project.write("code/main.py", script)
    for base, total in (1, "3.0"), (100, "201.0"):
        project.write("code/settings.py", f"BASE = {base}")
        assert subprocess.check_output([sys.executable, "code/main.py"], text=True).strip() == total


def test_showing_a_line_of_the_script_does_not_make_the_script_an_input(project):
    script = """
        import warnings, seedsweep
        def train(seed):
            warnings.warn("careful")
            return 1 / seed
        seedsweep.sweep(train, 2, metrics="acc:max")
    """
    for unrelated, expected in ("1", "return 1 / seed"), ("2", "1 stored, 1 to train"):
        project.write("main.py", f"{script}    unrelated = {unrelated}")
        assert expected in subprocess.getoutput(f"{sys.executable} main.py")


def test_values_that_were_set_in_an_imported_module_reach_the_runs(project, monkeypatch):
    module = """
        import enum, threading
        LR, TABLE, UNSET, LOCK = 1, {"width": 0}, object(), threading.Lock()
        class Kind(enum.Enum):
            A = 1
        class Defaults:
            depth = 0
            @property
            def total(self):
                return self.depth + TABLE["width"] + Kind.A.value - 1
        def helper(given=UNSET):
            assert given is UNSET and not LOCK.locked()
            return Defaults().total
    """
    project.write("own_config.py", module)
    monkeypatch.syspath_prepend(project.folder)
    import own_config
    from own_config import helper

    def through_a_helper(seed):
        return helper()

    def scores(function):
        return list(seedsweep.sweep(function, 1, metrics="a:max").runs.a)

    own_config.LR = 50
    assert scores(lambda seed: own_config.LR + own_config.helper()) == [50]
    assert scores(through_a_helper) == [0]
    own_config.TABLE["width"], own_config.Defaults.depth = 7, 100
    assert scores(through_a_helper) == [107]


LOCK = threading.Lock()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda seed: LOCK, 2, None, "a:max"), "uses `LOCK`, which cannot be copied"),
        ((lambda seed: 1, 2, {"lr": [1]}, "a:max"), "unexpected keyword argument 'lr'"),
        ((lambda seed, lr: 1, 2, {"lr": 0.1}, "a:max"), "must be a list of values"),
        ((lambda seed, x: 1, 2, {"x": [object(), object()]}, "a:max"), "name them with a dict"),
        ((lambda lr=0.5, state=0: 1, 2, None, "a:max"), "needs a parameter called `seed`"),
        ((lambda seed: 1, 2), "say which score"),
        (({"acc": 1}, 2, None, "a:max"), "the function itself"),
    ],
)
def test_mistakes_are_named_before_anything_runs(arguments, message):
    with pytest.raises(seedsweep.InputError, match=message):
        seedsweep.sweep(*arguments)


def test_the_readmes_cell_shows_the_report_in_a_notebook(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    (cell,) = (each.text for each in blocks_in(README.read_text()) if "sweep(" in each.text)
    cell = cell.replace("seeds=20", "seeds=2")
    faulty = "def fails(seed):\n    return 1 / seed\nseedsweep.sweep(fails, 2, metrics='x:max')"
    notebook = nbformat.v4.new_notebook(
        cells=[*map(nbformat.v4.new_code_cell, [cell, cell, faulty])]
    )
    first, again, failed = NotebookClient(notebook, kernel_name="python3").execute().cells
    assert "return 1 / seed" in html.unescape(failed.outputs[-1].data["text/html"])
    assert "train lr=0.01" in html.unescape(first.outputs[-1].data["text/html"])
    assert "4 stored, 0 to train" in again.outputs[0].text
