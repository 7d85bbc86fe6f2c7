"""The time of `seedsweep analyze`, start-up and report included, as the table grows.

    python benchmarks/analysis_speed.py main.csv

The larger tables repeat the study's experiments under new names: on new data sets (more groups),
and as new models on one data set (one huge group).
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

METRICS = ["--metric", "mae:min", "--metric", "accuracy:max"]


def tables(study: pd.DataFrame) -> dict[str, pd.DataFrame]:
    def tenfold(table: pd.DataFrame, column: str) -> pd.DataFrame:
        return pd.concat(table.assign(**{column: table[column] + f"-{i}"}) for i in range(10))

    keys = ["model", "dataset", "horizon", "pretrained"]
    one_group = study.assign(
        model="m" + study.groupby(keys, dropna=False).ngroup().astype(str),
        mae=study["mae"].fillna(1 - study["accuracy"]),
    )[["model", "parameters_m", "seed", "mae"]].assign(accuracy=None)
    return {
        "1 experiment": study.query("model == 'NLinear' and dataset == 'ETTh1' and horizon == 96"),
        "122 experiments": study,
        "1,220 experiments": tenfold(study, "dataset"),
        "122 in one group": one_group,
        "1,220 in one group": tenfold(one_group, "model"),
    }


def timed(file: Path) -> tuple[float, float]:
    """Wall-clock and CPU seconds."""
    command = [Path(sys.executable).with_name("seedsweep"), "analyze", file, *METRICS]
    cpu, wall = _cpu_of_children(), time.perf_counter()
    subprocess.run([*command, "--out", file.parent / "out"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - wall, _cpu_of_children() - cpu


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="the study's scores, as main.csv")
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    args = parser.parse_args()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "scores.csv")
        for name, table in tables(pd.read_csv(args.table)).items():
            table.to_csv(file, index=False)
            walls, cpus = zip(*(timed(file) for _ in range(args.repeats)), strict=True)
            wall, cpu = statistics.median(walls), statistics.median(cpus)
            print(f"{name:<20} {wall:6.2f} s wall {cpu:6.2f} s CPU", flush=True)


if __name__ == "__main__":
    main()
