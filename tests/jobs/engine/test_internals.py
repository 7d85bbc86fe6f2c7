"""Private names of PyTorch are in one module, and a PyTorch without them still trains."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from harness.modules import MODULES
from harness.plain_loop import check
from seedsweep_jobs.trainer.torch_engine import internals
from seedsweep_jobs.trainer.torch_engine.pack import Pack

JOBS = Path(internals.__file__).parents[2]
# The names are hidden only while the engine is imported, since torch itself needs them later.
WITHOUT_PRIVATE_NAMES = """
import sys
import numpy as np, pytest, torch
with pytest.MonkeyPatch.context() as patch:
    for name in ("_foreach_copy_", "_safe_softmax", "_fused_adam_", "_fused_adamw_"):
        patch.delattr(torch, name)
    patch.delattr(torch.nn.modules.conv, "_ConvNd")
    patch.setitem(sys.modules, "torch.utils._python_dispatch", None)
    from seedsweep_jobs.trainer.torch_engine import backend
from harness import modules, plain_loop
from seedsweep_core.catalogue import Recipe
series = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
arrays = {"series": series, "borders": np.array([240, 320, 400])}
problem = backend.problem_for(arrays, modules.LOOKBACK, modules.HORIZON, backend.use_device("cpu"))
setup = backend.TrainingSetup(modules.MODULES["layer norm"], problem, Recipe(epochs=2))
plain_loop.check(setup, series)
print(backend.Pack(backend.TrainingSetup(lambda: modules.attention(0.2), problem, Recipe())).notes)
"""


def private_names(file):
    for node in ast.walk(ast.parse(file.read_text())):
        names = []
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = ".".join([getattr(node, "module", ""), *(each.name for each in node.names)])
            names = names.split(".")
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            names = [node.attr]
        elif isinstance(node, ast.Constant) and str(node.value).isidentifier():
            names = [str(node.value)]
        yield from (name for name in names if name[:1] == "_" and name[1:2].isalpha())


def test_only_one_module_has_private_names():
    files = [*JOBS.glob("trainer/**/*.py"), *JOBS.glob("models/*.py")]
    # Python's own, Lightning's, and the end of an f-string.
    harmless = {"_replace", "_exit", "_getframe", "_trainer", "_backward"}
    found = {file.name for file in files if {*private_names(file)} - harmless}
    assert found == {"internals.py"}


def test_the_installed_torch_has_them_all():
    assert internals.incompatibility() is None


def test_a_torch_without_them_trains_with_plain_steps():
    command, tests = [sys.executable, "-c", WITHOUT_PRIVATE_NAMES], Path(__file__).parents[2]
    notes = subprocess.check_output(command, text=True, cwd=tests)
    assert "one after another" in notes and "it lacks torch._foreach_copy_" in notes


@pytest.mark.parametrize("changed", [lambda: None, lambda *_, **__: None], ids=["raises", "wrong"])
def test_a_fused_optimiser_that_has_changed_is_not_used(changed, make_setup, series, monkeypatch):
    monkeypatch.setitem(internals._FUSED_ADAM, "adam", changed)
    monkeypatch.setattr(internals, "incompatibility", internals.incompatibility.__wrapped__)
    setup = make_setup(MODULES["nlinear"])
    chosen = Pack(setup).selection
    assert chosen.name == "separate" and f"PyTorch {torch.__version__}" in chosen.reason
    check(setup, series)
