import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from seedsweep_cli.main import main

TABLE = "method,lang,seed,f1\n" + "".join(
    f"{method},{lang},{seed},{base + seed % 4 / 100}\n"
    for method, base in (("ours", 0.8), ("base", 0.7))
    for lang in ("german", "french")
    for seed in range(8)
)
COMMAND = ["analyze", "runs.csv", "--metric", "f1:max"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs.csv").write_text(TABLE)


def test_it_writes_three_outputs_beside_the_files_name_and_prints_the_findings(capsys):
    assert main([*COMMAND, "--by", "method", "--within", "lang"]) == 0
    folder = Path("seedsweep-results/runs")
    assert {file.name for file in folder.iterdir()} == {
        "results.csv",
        "summary.json",
        "report.html",
    }
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["format"], summary["compared_within"]) == (1, ["lang"])
    assert summary["experiments"][0]["factors"] == {"method": "ours", "lang": "german"}
    shown = capsys.readouterr().out
    assert "Across french and german, ours is best overall" in shown
    assert str(folder / "report.html") in shown


def test_paper_adds_the_tables_and_plots():
    assert main([*COMMAND, "--where", "lang=german", "--paper", "--out", "out"]) == 0
    plots = ["group-f1", "density-ours", "density-base", "qq-ours", "qq-base"]
    assert {file.name for file in Path("out/paper").iterdir()} == {
        "table.tex",
        "table.md",
        *(f"{plot}.{kind}" for plot in plots for kind in ("svg", "pdf", "png")),
    }


def test_the_same_input_gives_the_same_bytes_without_torch():
    program = "import sys; sys.modules['torch'] = None; from seedsweep_cli.main import main; main()"
    for out in ("1", "2"):
        command = [sys.executable, "-c", program, *COMMAND, "--out", out]
        subprocess.run(command, check=True, env={**os.environ, "PYTHONHASHSEED": out})
    first, second = ({f.name: f.read_bytes() for f in Path(out).iterdir()} for out in ("1", "2"))
    assert len(first) == 3 and first == second


def test_an_output_never_replaces_an_input(capsys):
    Path("results.csv").symlink_to("runs.csv")
    assert main([*COMMAND, "--out", "."]) == 2
    assert "would replace the input" in capsys.readouterr().err
    assert Path("results.csv").read_text() == TABLE and not Path("report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["analyze", "absent.csv", "--metric", "f1:max"], "Cannot read absent.csv"),
        (["analyze", "runs.csv", "runs.csv", "--metric", "f1:max"], "each file once"),
        (["analyze", "runs.csv"], "--metric accuracy:max"),
        ([*COMMAND, "--out", "runs.csv/out"], "Cannot write to runs.csv/out"),
        ([*COMMAND, "--by", "\x1b[2Jlong"], "no column 'long'. Choose from"),
    ],
)
def test_bad_input_is_exit_status_2_and_writes_nothing(arguments, message, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err
    assert [file.name for file in Path().iterdir()] == ["runs.csv"]
