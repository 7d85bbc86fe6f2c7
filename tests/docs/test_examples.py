"""The manual's tutorial and recipes, run from the Markdown itself."""

import json
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pandas as pd
import pytest

from harness.manual import DOCS, README, blocks_in, follow, run, save_files

TUTORIAL = (DOCS / "tutorial.md").read_text()


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "my project").mkdir()
    monkeypatch.chdir(tmp_path / "my project")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def with_seeds(count, text):
    return re.sub(r"count: \d+", f"count: {count}", text)


def how_to(name):
    return (DOCS / f"how-to/{name}.md").read_text()


def results(name):
    runs = pd.read_csv(f"seedsweep-results/{name}/results.csv")
    assert set(runs.status) == {"ok"}
    return runs


def summary(name):
    return json.loads(Path(f"seedsweep-results/{name}/summary.json").read_text())


def test_the_tutorial_reaches_its_decision():
    follow(TUTORIAL)
    found = summary("circle")
    assert found["groups"][0]["ranking"] == ["net lr=1", "net lr=4"]
    assert found["groups"][0]["leader_trusted"]
    assert found["comparisons"][0]["seeds_won"]["wins"] == 17
    assert Path("seedsweep-results/circle/replay-net-lr=4-seed-16").is_dir()
    run("seedsweep report circle@1")
    assert summary("circle@1")["groups"][0]["leader_trusted"] is False


def test_a_module_trains_on_its_own_loss_and_its_figures_are_the_metrics():
    follow(with_seeds(3, how_to("train-your-own-module")))
    runs, (first, _) = results("denoiser"), summary("denoiser")["experiments"]
    assert list(runs.loss) == pytest.approx(list(runs.error + runs.sparsity * runs.activity))
    assert runs.loss.nunique() == 6 and runs.worst_error.gt(runs.error).all()
    assert (first["metric"], first["goal"]) == ("loss", "min")
    unnamed = {(each["metric"], each["goal"], each["cvar"]) for each in first["other_metrics"]}
    assert unnamed == {(name, None, None) for name in ("error", "activity", "worst_error")}

    sweep = Path("sweep.yaml")
    named = sweep.read_text() + "      metrics: [{name: worst_error, goal: min}]\n"
    sweep.write_text(named)
    run("seedsweep run sweep.yaml")
    assert summary("denoiser")["experiments"][0]["metric"] == "worst_error"
    assert list(results("denoiser").seconds) == list(runs.seconds)


def test_the_readme_sweeps_the_tutorials_script():
    save_files(TUTORIAL)
    run(re.search(r"seedsweep run .*", README.read_text())[0].replace("-n 20", "-n 1"))
    assert list(results("train").lr) == [0.01, 0.1]


def test_revisions_are_compared_and_a_harmless_change_trains_nothing():
    for seeds in (1, 2):  # The tutorial leaves two revisions.
        save_files(with_seeds(seeds, TUTORIAL))
        run("seedsweep run sweep.yaml")
    assert " 0 to train" in follow(how_to("compare-revisions"))
    both = results("circle@2-vs-circle@3").groupby("revision").accuracy
    assert list(both.count()) == [4, 4] and both.mean().is_unique


def test_lightning():
    follow(with_seeds(1, how_to("lightning")))
    assert 0 < results("lightning").test_loss.item() < 1


def test_hugging_face_trainer():
    follow(with_seeds(1, how_to("hugging-face-trainer")))
    (row,) = results("bert").itertuples()
    written = json.loads(Path(row.run_dir, "eval_results.json").read_text())
    assert row.eval_accuracy == pytest.approx(written["eval_accuracy"])
    assert row.eval_loss == pytest.approx(written["eval_loss"])


def test_hydra_trains_again_only_what_loaded_the_edited_config():
    follow(with_seeds(2, how_to("hydra")))
    before = results("hydra")
    assert before.loss.nunique() == 4
    assert all(Path(folder, ".hydra/config.yaml").exists() for folder in before.run_dir)
    Path("conf/optimizer/fast.yaml").write_text("lr: 0.3")
    run("seedsweep run sweep.yaml")
    same_folder = results("hydra").run_dir == before.run_dir
    assert list(same_folder) == list(before.optimizer == "slow")


def test_the_tasks_of_a_slurm_array_share_the_runs():
    save_files(with_seeds(2, TUTORIAL))
    before, after = how_to("slurm").split("sbatch sweep.sbatch\n")
    follow(before + "```")
    count = int(re.search(r"#SBATCH --array=0-(\d+)", Path("sweep.sbatch").read_text())[1]) + 1
    array = os.environ | {"SLURM_ARRAY_TASK_COUNT": str(count)}
    tasks = [
        subprocess.Popen(["bash", "sweep.sbatch"], env=array | {"SLURM_ARRAY_TASK_ID": str(task)})
        for task in range(count)
    ]
    assert [task.wait() for task in tasks] == [0] * count
    assert results("circle").accuracy.nunique() == 4
    Path("seedsweep-results/circle/results.csv").unlink()
    follow(after.removeprefix("```"))
    assert len(results("circle")) == 4


def test_tables_are_analysed():
    follow(how_to("analyze-a-table").split("## Other sources")[0])
    assert summary("runs")["groups"][0]["ranking"] == ["ours", "base"]
    assert summary("wide")["groups"] == summary("runs")["groups"]
    assert [each["axis"] for each in summary("log")["curves"]] == ["step", "step"]
    assert Path("seedsweep-results/runs/paper/table.tex").exists()


def test_the_python_api(capsys):
    (example,) = blocks_in((DOCS / "reference/python-api.md").read_text())
    exec(example.text, {})
    assert "Recommendation: Choose ours: its mean accuracy" in capsys.readouterr().out
    assert Path("report/report.html").exists()
