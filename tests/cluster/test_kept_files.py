"""What scripts write in a pod comes back with `fetch --files`, also from a bare shell's image."""

import hashlib
import json
import uuid

import pytest
import yaml

from harness.cluster import images
from harness.cluster.release import sweep_file
from harness.cluster.terminal import Terminal

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("files")]

SCRIPT = """
import hashlib, os, sys
seed, out = int(sys.argv[1]), sys.argv[2]
model = os.urandom(9 << 20 if seed == 0 else 1000)  # The first is uploaded in parts.
open(f"{out}/model.ckpt", "wb").write(model)
os.mkdir(f"{out}/logs")
open(f"{out}/logs/events.out.tfevents.1.host", "wb").close()
open(f"{out}/logs/50% é+?#.txt", "w").write(hashlib.sha256(model).hexdigest())
open(f"{out}/optimizer.ckpt", "wb").truncate(101 << 20)
os.symlink("/etc/seedsweep-keys/AWS_SECRET_ACCESS_KEY", f"{out}/link")
rows = (f"{i},{i % 2},{(i + (i == seed)) % 2}" for i in range(10))
print("id,target,prediction", *rows, sep="\\n", file=open(f"{out}/predictions.csv", "w"))
assert seed != 2, "it broke"
print("test acc: 0.9")
"""


def test_files_and_predictions_are_kept_by_default_and_the_rest_is_named(release, tmp_path):
    user, name = Terminal(release.cluster, tmp_path), f"files-{uuid.uuid4().hex[:6]}"
    common = {"metrics": [{"name": "acc", "goal": "max", "label": "test acc"}]}
    binary = r'printf "\000\377$SEED" >"$1/model.bin"; echo "test acc: 0.5"'
    bare = {"name": "bare", "image": images.load(release.cluster, images.bare_shell())}
    experiments = [
        common | {"name": "mine", "command": ["python", "train.py", "$(seed)", "$(run_dir)", name]},
        common | bare | {"command": ["/bin/sh", "-c", binary, name, "$(run_dir)"]},
    ]
    spec = {"seeds": {"count": 3}, "gpus": 0, "parallelism": 1, "keepPredictions": True}
    sweep = sweep_file(name, experiments=experiments, **spec)
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    (tmp_path / "train.py").write_text(SCRIPT)
    try:
        user.seedsweep("submit", "sweep.yaml", "--watch", status=1)
    finally:
        release.cluster.kubectl("delete", f"seedsweep/{name}", "--ignore-not-found")

    named = user.seedsweep("fetch", name, "--files", "--out", "out").stderr
    assert "mine, seeds 0, 1, 2: not kept: optimizer.ckpt: over `keepFiles.maxSize`" in named
    assert "not kept: link: a symbolic link" in named
    for seed in range(3):
        [folder] = tmp_path.glob(f"out/files/mine-*/seed-{seed}")
        assert {each.name for each in folder.iterdir()} == {"model.ckpt", "logs", "predictions.csv"}
        digest = hashlib.sha256((folder / "model.ckpt").read_bytes()).hexdigest()
        assert (folder / "logs/50% é+?#.txt").read_text() == digest
        assert (folder / "logs/events.out.tfevents.1.host").read_bytes() == b""
        [model] = tmp_path.glob(f"out/files/bare-*/seed-{seed}/model.bin")
        assert model.read_bytes() == b"\0\xff%d" % seed
    log = user.seedsweep("logs", name, "--seed=2", "-e", "mine").stdout
    assert "seedsweep: not kept: optimizer.ckpt (101.0 MiB)" in log

    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert "Files of 3 runs are not kept, such as optimizer.ckpt" in " ".join(summary["notes"])
    predictions = summary["predictions"][0]
    assert predictions["seeds"] == [0, 1]
    assert predictions["together"]["disagreement"] == pytest.approx(0.2)
    assert len([*tmp_path.glob("out/predictions/mine-*/seed-*.csv")]) == 2
