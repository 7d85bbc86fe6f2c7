"""`--paper` on the commands that report on sweeps."""

from pathlib import Path

from seedsweep_cli.main import main


def test_run_report_and_compare_write_the_files_for_a_paper(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, digit in (("low", 1), ("high", 8)):
        options = ["-n", "2", "--metric", "acc:max", "--out", name]
        paper = ["--paper"] * (name == "low")
        assert main(["run", *options, *paper, "--", "echo", f"acc: 0.{digit}{{seed}}"]) == 0
    assert not Path("high/paper").exists()
    assert main(["report", "echo", "--paper", "--out", "again"]) == 0
    assert main(["compare", "echo@1", "echo@2", "--paper", "--out", "both"]) == 0
    for folder, means in {"low": ["0.105"], "again": ["0.805"], "both": ["0.105", "0.805"]}.items():
        files = Path(folder, "paper")
        assert all(mean in (files / "table.tex").read_text() for mean in means)
        assert {file.suffix for file in files.iterdir()} == {".tex", ".md", ".svg", ".pdf", ".png"}
