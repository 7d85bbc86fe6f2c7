"""What seedsweep adds to each run of a command: 1,000 trivial runs, beside a bare loop of them."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 1000
COMMAND = ["echo", "score: $(seed)"]
SWEEP = {
    "apiVersion": "seedsweep.dev/v1alpha1",
    "kind": "SeedSweep",
    "metadata": {"name": "overhead"},
    "spec": {
        "seeds": {"count": RUNS},
        "experiments": [
            {"command": COMMAND, "metrics": [{"name": "s", "goal": "max", "pattern": r": (\d+)"}]}
        ],
    },
}


def seconds_for(command: list[str], times: int) -> float:
    started = time.perf_counter()
    for _ in range(times):
        subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "sweep.yaml")
        file.write_text(json.dumps(SWEEP))
        run = [sys.executable, "-m", "seedsweep_cli", "run", str(file), "--out", f"{folder}/out"]
        swept, bare = seconds_for([*run, "--workers", "1"], 1), seconds_for(COMMAND, RUNS)
    print(f"{RUNS} runs on one worker: {swept:.2f} s with start-up and report, {bare:.2f} s bare")
    print(f"overhead: {(swept - bare) / RUNS * 1000:.1f} ms per run")
