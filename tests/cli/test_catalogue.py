"""`seedsweep list`, and the catalogue's image models through `seedsweep run`."""

import json
import re

import numpy as np

from seedsweep_cli.main import main
from seedsweep_core.catalogue import catalogue


def test_list_shows_every_name_and_each_ones_settings(capsys):
    def listed(*names, expect=0):
        assert main(["list", *names]) == expect
        return "".join(capsys.readouterr())

    overview = listed()
    assert re.search(r"resnet56 +classify +tensorflow +200 +sgd +0.1 +128 +blocks: 9", overview)
    for name in [*catalogue().models, *catalogue().datasets]:
        assert f"\n{name} " in overview
        assert listed(name).startswith(("task", "kind"))
    assert re.search(r"on traffic +lr: 0.05, batch_size: 16", listed("nlinear"))
    assert "Did you mean 'vit-b16'" in listed("vit_b16", expect=2)


def test_a_pretrained_vit_learns_a_folder_of_flowers(project, shared):
    for kind in ("rose", "sunflower"):
        (project.folder / "flowers" / kind).mkdir(parents=True)
        for file in sorted((shared / "data/flowers-sample" / kind).iterdir())[:15]:
            (project.folder / "flowers" / kind / file.name).symlink_to(file)
    params = {"pretrained": True, "epochs": 2, "batch_size": 7, "lr": 0.0002, "test_epochs": [1]}
    experiment = {"model": "vit-tiny16", "dataset": "flowers", "checkDeterminism": False}
    project.sweep(experiment | {"params": params | {"gradient_norms": True}}, seeds=1)
    project.run()
    (row,) = project.rows()
    assert (row["family"], row["pretrained"], row["parameters"]) == ("ViT", "true", "5524802")
    assert float(row["accuracy"]) >= 5 / 6
    assert float(row["loss"]) < 0.5 * np.log(2)
    questions = json.loads((project.out / "summary.json").read_text())["questions"]
    assert [each["epoch"] for each in questions["training_length"][0]["epochs"]] == [1, 2]
    assert len(questions["landscape"][0]["gradient_norm_variance"]) == 2
