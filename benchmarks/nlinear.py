"""Times `seedsweep run` beside a tuned plain PyTorch loop, on the same seeds and hardware.

Both are timed as whole commands, from an empty store, in alternating rounds. The report counts
against seedsweep; the loop writes none.
"""

import argparse
import csv
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch
import yaml
from scipy.stats import ks_2samp

HERE = Path(__file__).parent


def timed(command: list[object]) -> tuple[float, float, str]:
    """Seconds, the peak memory of the largest process in MiB, and standard output."""
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, *map(str, command)], stdout=output)
        while True:
            try:
                code = process.wait(0.5)
                break
            except psutil.TimeoutExpired:
                peak = max([peak, *map(peak_kib, [process, *process.children(recursive=True)])])
        seconds = time.perf_counter() - started
        if code:
            sys.exit(f"{command} exited with {code}")
        output.seek(0)
        return seconds, peak / 1024, output.read()


def peak_kib(process: psutil.Process) -> int:
    try:
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
    except (OSError, IndexError):
        return 0


def run_seedsweep(args: argparse.Namespace) -> tuple[float, float, list[float]]:
    sweep = yaml.safe_load((HERE.parent / "examples/nlinear-etth1.yaml").read_text())
    sweep["spec"]["seeds"]["count"] = args.seeds
    sweep["spec"]["experiments"][0]["params"]["horizon"] = args.horizon
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "sweep.yaml")
        file.write_text(yaml.safe_dump(sweep))
        command = ["-m", "seedsweep_cli", "run", file, "--data", args.data, "--out", folder]
        seconds, memory, _ = timed(command)
        with Path(folder, "results.csv").open() as results:
            return seconds, memory, [float(row["mae"]) for row in csv.DictReader(results)]


def run_loop(args: argparse.Namespace, processes: int) -> tuple[float, float, list[float]]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    options = {"seeds": args.seeds, "horizon": args.horizon, "device": device}
    flags = [f"--{name}={value}" for name, value in (options | {"processes": processes}).items()]
    seconds, memory, output = timed([HERE / "plain_loop.py", args.data / "ETTh1.csv", *flags])
    return seconds, memory, json.loads(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder with ETTh1.csv")
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--horizon", type=int, default=96)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--processes",
        type=int,
        nargs="+",
        default=[os.cpu_count()],
        help="pool sizes to try for the loop; the fastest counts",
    )
    args = parser.parse_args()
    rounds = {"seedsweep": [], **{f"loop × {count}": [] for count in args.processes}}
    for _ in range(args.rounds):
        rounds["seedsweep"].append(run_seedsweep(args))
        for count in args.processes:
            rounds[f"loop × {count}"].append(run_loop(args, count))
    hardware = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    print(f"{args.seeds} seeds, horizon {args.horizon}, {hardware}, {os.cpu_count()} cores")
    medians = {name: statistics.median(each[0] for each in runs) for name, runs in rounds.items()}
    for name, runs in rounds.items():
        scores, ours = runs[0][2], rounds["seedsweep"][0][2]
        print(
            f"{name:10} {medians[name]:6.1f} s ({', '.join(f'{each[0]:.1f}' for each in runs)})  "
            f"peak {max(each[1] for each in runs):5.0f} MiB  "
            f"median MAE {statistics.median(scores):.4f}  KS p {ks_2samp(scores, ours).pvalue:.2f}"
        )
    ours = medians.pop("seedsweep")
    print(f"seedsweep is {min(medians.values()) / ours:.2f} times as fast as the fastest loop")


if __name__ == "__main__":
    main()
