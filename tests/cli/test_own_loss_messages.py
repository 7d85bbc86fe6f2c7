"""What a sweep tells the author of modules that have their own loss."""

import numpy as np

NETS = """
import warnings
from torch import nn
from torch.nn.functional import cross_entropy

class Plain(nn.Linear):
    def __init__(self, momentum=0.99):
        super().__init__(2, 2)
    def loss(self, batch):
        warnings.warn("mind the gap")
        return {"loss": cross_entropy(self(batch["x"]), batch["y"]), "acc": 0.01}

class Bare(Plain):
    def predict(self, batch):
        return self(batch["x"]).softmax(1)[:, 1]

class Right(Plain):
    def predict(self, batch):
        return {"logits": self(batch["x"])}
"""


def test_the_terminal_and_the_report_name_each_trap(project):
    x = np.random.default_rng(0).normal(size=(100, 2))
    np.savez(project.folder / "d.npz", x=x, y=(x[:, 0] > 0).astype(int))
    project.write("nets.py", NETS)

    def entry(name, kind, **params):
        model = {"model": f"nets:{kind}", "dataset": "d.npz"}
        return model | {"name": name, "params": {"epochs": 1, **params}}

    entries = [entry(kind.lower(), kind) for kind in ("Plain", "Bare", "Right")]
    project.sweep(*entries, entry("shadowed", "Plain", momentum=0.5), keepPredictions=True)
    output = " ".join(project.call("run", "--workers", 1, expect=1).split())
    assert 1 <= output.count("the module warns: mind the gap") <= 3
    assert "own `momentum` keeps its default" in output
    assert "accuracy" not in (project.out / "results.csv").read_text().partition("\n")[0]
    assert "may not be comparable" in output
    assert "because the module has its own `loss` and no `predict" in output
    assert "seed 0's result of `predict` has" in output
    assert "--again" not in output
    assert "but the runs report acc 0.01" in (project.out / "report.html").read_text()
