"""Times unchanged training scripts under seedsweep, a shell loop on every core, and Ray Tune."""

import argparse
import csv
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stopwatch import timed
from sweeps import RUN, write_sweep

from seedsweep_jobs.launch.base import THREAD_VARIABLES
from seedsweep_jobs.launch.machine import cpu_allowance

FOLDER = Path(__file__).with_name("ordinary_scripts")
CASES = {
    "lightning": ["lightning_hydra.py", "seed={seed}"],
    "trainer": ["hugging_face_trainer.py", "--seed", "{seed}"],
    "keras": ["keras_convnet.py", "--seed", "{seed}"],
    "sklearn": ["sklearn_forest.py", "--seed", "{seed}"],
    "numpy": ["numpy_regression.py", "--seed", "{seed}"],
    "bandit-long": ["bandit.py", "{seed}", "4000000"],
    "bandit-short": ["bandit.py", "{seed}", "400000"],
    "bandit-instant": ["bandit.py", "{seed}", "100"],
}
SCORE = r"test loss: (\S+)"
ENV = {
    **os.environ,
    **dict.fromkeys(
        THREAD_VARIABLES, "1"
    ),  # As seedsweep sets them, since they can change a score.
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
}
RAY_TUNE = """
import subprocess, sys, tempfile
import ray
from ray import tune

folder, seeds, workers, *command = sys.argv[1:]

def trial(config):
    words = [word.format(**config) for word in command]
    with open(f"{folder}/{config['seed']}.log", "w") as log:
        subprocess.run(words, cwd=folder, stdout=log, stderr=log, check=True)
    return {"finished": 1}

ray.init(num_cpus=int(workers), include_dashboard=False, _node_ip_address="127.0.0.1")
space = {"seed": tune.grid_search(list(range(int(seeds))))}
with tempfile.TemporaryDirectory() as results:
    tune.Tuner(
        trial,
        param_space=space,
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(storage_path=results, verbose=0),
    ).fit()
"""


def logged_scores(folder: Path, seeds: int) -> list[float]:
    logs = ((folder / f"{seed}.log").read_text() for seed in range(seeds))
    return [float(re.findall(SCORE, log)[-1]) for log in logs]


def loop(folder: Path, command: list[str], seeds: int) -> tuple[float, list[float]]:
    one = f"{shlex.join(command).format(seed='@')} >@.log 2>&1"
    each = f"xargs -P {cpu_allowance()} -I @ sh -c {shlex.quote(one)}"
    script = f"cd {shlex.quote(str(folder))} && seq 0 {seeds - 1} | {each}"
    return timed(["sh", "-c", script], ENV).seconds, logged_scores(folder, seeds)


def ray(folder: Path, command: list[str], seeds: int) -> tuple[float, list[float]]:
    reading = timed([sys.executable, "-c", RAY_TUNE, folder, seeds, cpu_allowance(), *command], ENV)
    return reading.seconds, logged_scores(folder, seeds)


def seedsweep(
    folder: Path, command: list[str], seeds: int, warm: bool = True
) -> tuple[float, list[float]]:
    """With the defaults, so the time includes the proof of the warm start, and the report."""
    experiment = {
        "command": [word.format(seed="$(seed)") for word in command],
        "metrics": [{"name": "loss", "goal": "min", "pattern": SCORE}],
        "warmStart": warm,
    }
    sweep = write_sweep(folder, "script", seeds, experiment)
    seconds = timed([*RUN, sweep, "--out", folder / "out"], ENV).seconds
    with (folder / "out" / "results.csv").open(encoding="utf-8-sig") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: int(row["seed"]))
    return seconds, [float(row["loss"]) for row in rows]


PEERS = {"loop": loop, "ray": ray, "plain": lambda *job: seedsweep(*job, warm=False)}


def share_of_imports(folder: Path, command: list[str]) -> tuple[float, float]:
    """The seconds of one run, and the part of them that Python's own timer gives to imports."""
    words = [command[0], "-X", "importtime", *(word.format(seed=0) for word in command[1:])]
    for _ in range(2):  # The first fills the disk's cache.
        started = time.perf_counter()
        run = subprocess.run(words, cwd=folder, env=ENV, capture_output=True, text=True, check=True)
    seconds = time.perf_counter() - started
    microseconds = re.findall(r"^import time: +(\d+) ", run.stderr, re.MULTILINE)
    return seconds, sum(map(int, microseconds)) / 1e6 / seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=PEERS,
        default=["loop", "ray"],
        help="`plain` is seedsweep with `warmStart: false`",
    )
    parser.add_argument("--seeds", type=int, default=96)
    args = parser.parse_args()
    columns = ["Script", "One run", "Imports", "seedsweep", *args.peers, "Same scores"]
    print(f"{args.seeds} seeds on {cpu_allowance()} cores\n")
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    all_same = True
    for case in args.cases:
        command = [sys.executable, *CASES[case]]
        with tempfile.TemporaryDirectory() as name:
            folders = (shutil.copytree(FOLDER, Path(name, str(n))) for n in range(len(PEERS) + 2))
            one, share = share_of_imports(next(folders), command)
            ours, scores = seedsweep(next(folders), command, args.seeds)
            peers = [PEERS[peer](next(folders), command, args.seeds) for peer in args.peers]
        same = all(theirs == scores for _, theirs in peers)
        all_same &= same
        cells = [case, f"{one:.2g} s", f"{share:.0%}", f"{ours:.1f} s"]
        cells += [f"{seconds:.1f} s ({seconds / ours:.2f}×)" for seconds, _ in peers]
        cells.append("not compared" if not peers else "yes" if same else "NO")
        print(f"| {' | '.join(cells)} |", flush=True)
    return int(not all_same)


if __name__ == "__main__":
    sys.exit(main())
