"""Sweep files for the benchmarks, and the command that runs them."""

import json
import sys
from pathlib import Path

SEEDSWEEP = [sys.executable, "-m", "seedsweep_cli"]
RUN = [*SEEDSWEEP, "run"]


def write_sweep(folder: Path, name: str, seeds: int, experiment: dict) -> Path:
    sweep = {
        "apiVersion": "seedsweep.dev/v1alpha1",
        "kind": "SeedSweep",
        "metadata": {"name": name},
        "spec": {
            "seeds": {"count": seeds},
            "experiments": [{"checkDeterminism": False} | experiment],
        },
    }
    (file := folder / "sweep.yaml").write_text(json.dumps(sweep))
    return file
