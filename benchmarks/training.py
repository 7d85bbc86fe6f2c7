"""Times `seedsweep run` beside its peers, on the same work and hardware, and prints a table.

All are timed as whole commands. seedsweep starts from an empty store, parses the data and writes
its report; the peers get parsed arrays and write only their scores.
"""

import argparse
import json
import math
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import yaml
from peers import limit
from scipy import stats
from stopwatch import Reading, timed
from sweeps import RUN, write_sweep

from seedsweep_core import layout
from seedsweep_core.catalogue import catalogue
from seedsweep_core.history import plan_of, revisions
from seedsweep_core.ledger import read_runs
from seedsweep_core.records import RunRecord
from seedsweep_core.store import open_store
from seedsweep_jobs.datasets import synthetic
from seedsweep_jobs.launch.machine import cpu_allowance
from seedsweep_jobs.runner.models.session import training_request
from seedsweep_jobs.runner.models.trainer_client import ALLOCATOR_SETTINGS
from seedsweep_jobs.trainer.common.task import TrainingTask
from seedsweep_jobs.trainer.messages import TrainingRequest, encode

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent / "examples"
MODULES = [
    HERE / "own_modules.py",
    EXAMPLES / "own-module/forecaster.py",
    *(EXAMPLES / name / f"{name}.py" for name in ("vae", "pinn", "gpt")),
]
MODULE_PATH = [str(each.parent) for each in MODULES]
DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"
HEADER = ["Work", "Seeds", "seedsweep", "Ray Tune", "Pool", "Script", "Limit", "MiB", "Scores"]
HEADER += ["Same distribution"]
FEWEST_TO_COMPARE = 20
# Ray can probe cloud metadata addresses as it starts, so it gets a network with only loopback.
WITHOUT_NETWORK = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up; exec "$@"',
    "sh",
]
ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join([*MODULE_PATH, *sys.path[1:]]),
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "OMP_NUM_THREADS": "1",
    **ALLOCATOR_SETTINGS,  # They are no secret of seedsweep's.
}


@dataclass(frozen=True)
class Result:
    reading: Reading
    scores: list[float]
    ends: Sequence[float] = ()
    """When each seed of a pool ended, in seconds."""


def lay_out(case: dict, data: list[Path], folder: Path) -> Path:
    experiment = dict(case)
    seeds, rows = experiment.pop("seeds"), experiment.pop("rows", None)
    (folder / "data").mkdir()
    for module in MODULES:
        shutil.copy(module, folder)
    if example := experiment.pop("example", None):
        sweep = yaml.safe_load((EXAMPLES / example / "sweep.yaml").read_text())
        (given,) = sweep["spec"]["experiments"]
        params = given["params"] | experiment.get("params", {})
        return write_sweep(folder, "bench", seeds, given | experiment | {"params": params})
    published = catalogue().datasets.get(case["dataset"])
    name = published.files[0].file if published else case["dataset"]
    target = folder / "data" / name
    if size := experiment.pop("invented", None):
        (synthetic.write_images if target.suffix == ".npz" else synthetic.write_series)(
            target, size
        )
    elif not (source := next((each / name for each in data if (each / name).exists()), None)):
        sys.exit(f"no folder of --data holds {name}")
    elif not rows:
        (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
    elif source.suffix == ".npz":
        with np.load(source) as arrays:
            np.savez(target, x=arrays["x_train"][:rows], y=arrays["y_train"][:rows])
    else:
        target.write_text("".join(source.read_text().splitlines(keepends=True)[: rows + 1]))
    return write_sweep(folder, "bench", seeds, experiment)


def run_seedsweep(sweep: Path) -> tuple[Result, TrainingRequest, list[RunRecord]]:
    """Also gives the first experiment's request for the peers, and every run's record."""
    folder = sweep.parent
    shutil.rmtree(folder / ".seedsweep", ignore_errors=True)
    command = [*RUN, sweep, "--data", folder / "data"]
    reading = timed([*command, "--out", folder / "seedsweep-results"], dict(os.environ))
    store = open_store(folder / ".seedsweep")
    plan = plan_of(store, revisions(store, "bench")[-1])
    records = [record for runs in read_runs(store, plan, "") for record in runs.records]
    task = plan.experiments[0].task
    request = training_request(task, lambda data: f"{store.url}/{layout.data_key(data)}", DEVICE)
    headline = plan.experiments[0].metrics[0].name
    request.metrics = [headline]  # The peers must be scored by the same figure.
    scores = [record.metrics[headline] for record in records]
    return Result(reading, scores), request, records


def run_peer(peer: str, case: dict, request: TrainingRequest, seeds: int, workers: int) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        job, scores = Path(folder, "job.json"), Path(folder, "scores.json")
        job.write_bytes(encode(request))
        command = [sys.executable, "-m", "peers", peer, job, scores]
        command += [f"--seeds={seeds}", f"--workers={workers}", f"--device={request.device}"]
        command += [f"--framework={case.get('framework', 'pytorch')}"]
        reading = timed(WITHOUT_NETWORK + command if peer == "ray" else command, ENVIRONMENT)
        return Result(reading, **json.loads(scores.read_text()))


def run_scripts(case: dict, request: TrainingRequest, seeds: int, workers: int) -> Result:
    """A process per seed shares nothing, so one wave of them gives the time of all."""
    wave = run_peer("script", case, request, min(seeds, workers), workers)
    seconds = wave.reading.seconds * math.ceil(seeds / workers)
    return Result(Reading(seconds, wave.reading.mebibytes), wave.scores)


def least_seconds(case: dict, request: TrainingRequest, epochs: list[int]) -> float:
    if model := catalogue().models.get(case.get("model")):  # Keras has the same products.
        request = replace(request, factory=model.factory)
    sys.path.extend(MODULE_PATH)
    cores = cpu_allowance() if DEVICE == "cpu" else 1
    return limit.operations(TrainingTask.load(request), epochs) / limit.best_rate(DEVICE) / cores


def measure(case: dict, args: argparse.Namespace) -> list[str]:
    rounds = {name: [] for name in ("seedsweep", "ray", "pool", "script")}
    with tempfile.TemporaryDirectory() as folder:
        sweep = lay_out(case, args.data, Path(folder))
        for _ in range(args.rounds):
            ours, request, records = run_seedsweep(sweep)
            rounds["seedsweep"].append(ours)
            seeds = len(records)  # A rate changes no step's cost, so peers take the first for all.
            for peer in args.peers:
                tries = [
                    run_scripts(case, request, seeds, n)
                    if peer == "script"
                    else run_peer(peer, case, request, seeds, n)
                    for n in args.workers
                ]
                rounds[peer].append(min(tries, key=lambda each: each.reading.seconds))
        least = least_seconds(case, request, [len(each.series["val_loss"]) for each in records])

    def median(name: str, figure: str) -> float:
        return statistics.median(getattr(each.reading, figure) for each in rounds[name])

    def beside_ours(name: str) -> str:
        if not rounds[name]:
            return ""
        seconds = median(name, "seconds")
        return f"{seconds:.1f} s, **{seconds / median('seedsweep', 'seconds'):.2f}×**"

    def same_scores() -> str:
        """Kolmogorov and Smirnov's test. The pool has other random numbers, and the first rate."""
        if not rounds["pool"] or "matrix" in case or seeds < FEWEST_TO_COMPARE:
            return ""
        both = (rounds[name][0].scores for name in ("seedsweep", "pool"))
        return f"p = {stats.ks_2samp(*both).pvalue:.2f}"

    ran = [name for name in rounds if rounds[name]]
    return [
        *(str(seeds), f"{median('seedsweep', 'seconds'):.1f} s"),
        *map(beside_ours, ("ray", "pool", "script")),
        f"{least:.1f} s",
        " / ".join(f"{median(name, 'mebibytes'):.0f}" for name in ran),
        " / ".join(f"{statistics.median(rounds[name][0].scores):.3f}" for name in ran),
        same_scores(),
    ]


def main() -> None:
    cases = yaml.safe_load((HERE / "cases.yaml").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, nargs="*", default=[], help="folders of data sets")
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases), metavar="NAME")
    parser.add_argument("--peers", nargs="*", default=["ray", "pool", "script"])
    parser.add_argument("--rounds", type=int, default=1, help="alternating; the median counts")
    parser.add_argument(
        "--workers",
        type=int,
        nargs="+",
        default=[cpu_allowance()] if DEVICE == "cpu" else [4, 8, 16],
        help="numbers of processes to try for each peer; the fastest counts",
    )
    args = parser.parse_args()
    print(f"| {' | '.join(HEADER)} |\n{'| --- ' * len(HEADER)}|", flush=True)
    for name in args.cases:
        print(f"| {' | '.join([name, *measure(cases[name], args)])} |", flush=True)


if __name__ == "__main__":
    main()
