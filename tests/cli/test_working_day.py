"""A researcher's day with a real Lightning and Hydra project."""

import os
import subprocess
import sys

TRAIN = """
import os

import hydra
import lightning as L
import numpy as np
import torch
from dotenv import load_dotenv
from lightning.pytorch.loggers import CSVLogger

from mylib.model import Net

load_dotenv()


@hydra.main(version_base=None, config_path="conf", config_name="config")
def main(cfg):
    L.seed_everything(cfg.seed)
    table = torch.tensor(np.loadtxt(cfg.data, delimiter=","), dtype=torch.float32)
    rows = torch.utils.data.DataLoader(table, batch_size=8, shuffle=True)
    trainer = L.Trainer(max_epochs=1, accelerator="cpu", logger=CSVLogger("logs"))
    trainer.fit(model := Net(cfg.method.lr), rows)
    with torch.no_grad():
        loss = model.training_step(table, 0).item() * float(os.getenv("SCALE", 1))
    print(f"test loss: {loss}, test rmse: {loss ** 0.5}")


main()
"""
MODEL = """
import lightning as L
import torch


class Net(L.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, rows, _):
        return (self.layer(rows[:, :2]) - rows[:, 2:]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)
"""
CONFIG = """
defaults: [_self_, {method: slow}]
seed: 0
data: ${oc.env:DATA_DIR,../data}/train.csv
"""


def test_only_what_changes_a_result_trains_again(project, monkeypatch):
    def sweep(*labels):
        metrics = [{"name": label, "goal": "min", "label": f"test {label}"} for label in labels]
        command = [sys.executable, "train.py", "seed=$(seed)", "method=$(method)"]
        methods = {"name": "m", "matrix": {"method": ["slow", "fast"]}}
        project.sweep({"command": command, "metrics": metrics, **methods}, seeds=1)

    table = "".join(f"{n / 16},{n % 3},{n / 8}\n" for n in range(16))
    files = {"train.py": TRAIN, "../src/mylib/model.py": MODEL, "../data/train.csv": table}
    files |= {"conf/config.yaml": CONFIG, "plot.py": "print('a plot')"}
    files |= {"conf/method/slow.yaml": "lr: 0.01", "conf/method/fast.yaml": "lr: 0.1"}
    for name, text in files.items():
        project.write(name, text)
    monkeypatch.setenv("PYTHONPATH", str(project.folder.parent / "src"), prepend=os.pathsep)
    sweep("loss")
    project.call("run")
    before = project.column("loss")

    project.write("plot.py", "print('a better plot')")
    project.write("todo.txt", "Write the paper.")
    project.write("train.py", f"# Trains one method.\n{TRAIN}")
    project.write("conf/method/new.yaml", "lr: 1")
    subprocess.run(
        [sys.executable, "train.py"], cwd=project.folder, check=True, capture_output=True
    )
    sweep("loss", "rmse")
    assert "2 stored, 0 to train" in project.call("run")
    assert project.column("rmse") == [loss**0.5 for loss in before]

    def both(reason):
        return {"2 experiments": reason}

    for name, text in {"../src/mylib/model.py": "x = 1", "../data/train.csv": "1,1,1"}.items():
        project.write(name, files[name] + text)
        assert project.why_new() == both(f"file {name} changed")
        project.write(name, files[name])
    project.write(".env", "SCALE=2")
    assert project.why_new() == both("file .env is new")
    (project.folder / ".env").unlink()
    monkeypatch.setenv("DATA_DIR", "../other")
    assert project.why_new() == both("variable DATA_DIR is new")
    monkeypatch.delenv("DATA_DIR")

    project.write("conf/method/fast.yaml", "lr: 0.2")
    output = project.call("run")
    assert "1 stored, 1 to train" in output
    assert "New runs for m method=fast: file conf/method/fast.yaml changed\n" in output
    slow, fast = project.column("loss")
    assert slow == before[0] and fast != before[1]
    assert len(project.call("history").splitlines()) == 1 + 3
