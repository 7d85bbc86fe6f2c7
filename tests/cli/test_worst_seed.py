"""The command that the report gives for the worst seed works when it is pasted into a shell."""

import html
import re
import shlex
import sys
from pathlib import Path

from seedsweep_cli.main import main

SCRIPT = """
import sys
for epoch in range(3):
    print("loss:", (int(sys.argv[1]) + 1) / (epoch + 1))
"""


def commands(out):
    found = re.findall(r"<pre>(seedsweep .*?)</pre>", Path(out, "report.html").read_text())
    return sorted(shlex.split(html.unescape(each)) for each in found)


def test_a_file_is_replayed_and_a_command_line_has_its_log(project, monkeypatch, capsys):
    project.write("train.py", SCRIPT)
    monkeypatch.chdir(project.folder)
    options = ["-n", "2", "--metric", "loss:min", "--vary", "tag=it's,b", "--save", "my file.yaml"]
    script = ["--", sys.executable, "train.py", "{seed}", "{tag}"]
    assert main(["run", *options, "--store", "a store", "--out", "a", *script]) == 0
    ending = ["--store", "a store", "--experiment=train tag=it's", "--seed", "1"]
    assert commands("a")[1] == ["seedsweep", "logs", "train@1", *ending]
    capsys.readouterr()
    assert main(commands("a")[1][1:]) == 0
    assert "loss: 2.0" in capsys.readouterr().out

    assert main(["run", "my file.yaml", "--store", "a store", "--out", "b"]) == 0
    assert commands("b")[1] == ["seedsweep", "replay", "my file.yaml", *ending]
    assert main(commands("b")[1][1:]) == 0
    assert main(["report", "train", "--store", "a store", "--out", "c"]) == 0
    assert commands("c") == commands("b")
