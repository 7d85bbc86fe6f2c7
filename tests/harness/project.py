"""A user's folder with a sweep file, driven through the real command line."""

import csv
import io
import json
import os
import subprocess
import sys
import textwrap
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

import numpy as np
import psutil
import pytest

from seedsweep_cli.main import main

SCORE = {"name": "score", "goal": "max", "pattern": r"score: (\S+)"}


def sweep_of(*experiments, seeds=3, **spec):
    seeds = {"count": seeds} if isinstance(seeds, int) else {"list": seeds}
    return {
        "apiVersion": "seedsweep.dev/v1alpha1",
        "kind": "SeedSweep",
        "metadata": {"name": "test"},
        "spec": {"seeds": seeds, "experiments": list(experiments), **spec},
    }


def shell(script, *arguments, **fields):
    return {"command": ["sh", "-c", script, "sh", *arguments], "metrics": [SCORE], **fields}


def series_text(rows=600):
    values = np.sin(np.arange(rows)[:, None] / [3, 7]) + np.random.default_rng(0).random((rows, 2))
    times = np.datetime64("2020-01-01T00:00:00") + np.arange(rows) * np.timedelta64(1, "h")
    lines = (
        f"{t},{a:.4f},{b:.4f}".replace("T", " ") for t, (a, b) in zip(times, values, strict=True)
    )
    return "\n".join(["date,load,heat", *lines, ""])


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "out"

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def sweep(self, *experiments, **spec):
        self.write("sweep.yaml", json.dumps(sweep_of(*experiments, **spec)))

    def start(self, *options, verb="run", **env):
        out = ["--out", self.out] if verb == "run" else []
        command = [sys.executable, "-m", "seedsweep_cli", verb, self.folder / "sweep.yaml", *out]
        return subprocess.Popen(
            [*command, *options],
            cwd=self.folder.parent,
            env={**os.environ, "COLUMNS": "300", **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *options, expect=0, **how):
        process = self.start(*options, **how)
        output = process.communicate(timeout=400)[0]
        assert process.returncode == expect, output
        assert "seedsweep_cli/main.py" not in output, f"a traceback:\n{output}"
        return output

    def call(self, verb, *options, expect=0, file="sweep.yaml", **env):
        """Runs a command in this process, which spares it the imports."""
        out = ["--out", self.out] * (verb in ("run", "report", "compare", "replay"))
        words = [verb, *([self.folder / file] if file else []), *out, *options]
        output, variables = io.StringIO(), patch.dict(os.environ, COLUMNS="800", **env)
        with redirect_stdout(output), redirect_stderr(output), patch("signal.signal"), variables:
            status = main([*map(str, words)])
        assert expect in (status, None), output.getvalue()
        return output.getvalue()

    def why_new(self):
        """What `plan` gives as the reasons for new runs, by experiment."""
        output = self.call("plan")
        lines = (
            line.removeprefix("New runs for ") for line in output.splitlines() if "New" in line
        )
        reasons = dict(line.split(": ", 1) for line in lines)
        assert bool(reasons) != (" 0 to train" in output), output
        return reasons

    def plan(self, *options, **how):
        return self.run(*options, verb="plan", **how)

    def rows(self):
        with (self.out / "results.csv").open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    def column(self, name, kind=float):
        return [kind(row[name]) if row[name] else None for row in self.rows()]

    def records(self, kind="runs"):
        files = sorted((self.folder / ".seedsweep" / kind).rglob("*.json"))
        return [json.loads(file.read_text()) for file in files]


@pytest.fixture
def project(tmp_path):
    (tmp_path / "my project").mkdir()
    return Project(tmp_path / "my project")
