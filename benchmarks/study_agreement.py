"""Trains cells of the study, and prints our MAEs beside the published ones as a Markdown table.

Runs are kept in --store, so the command can be stopped and started again.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from scipy.stats import ks_2samp

# Model, data set, horizon and seeds.
CELLS = [
    ("nlinear", "etth1", 96, 100),
    ("nlinear", "etth2", 96, 100),
    ("nlinear", "etth1", 192, 30),
    ("nlinear", "etth1", 336, 30),
    ("nlinear", "etth1", 720, 30),
    ("nlinear", "etth2", 720, 30),
    ("itransformer", "etth1", 96, 10),
    ("tsmixer", "etth1", 96, 10),
]


def train(args: argparse.Namespace, cell: tuple[str, str, int, int]) -> pd.DataFrame:
    model, dataset, horizon, seeds = cell
    experiment = {"model": model, "dataset": dataset, "params": {"horizon": horizon}}
    sweep = {
        "apiVersion": "seedsweep.dev/v1alpha1",
        "kind": "SeedSweep",
        "metadata": {"name": f"{model}-{dataset}-{horizon}"},
        "spec": {"seeds": {"count": seeds}, "experiments": [experiment]},
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sweep.yaml").write_text(json.dumps(sweep))
        run = [sys.executable, "-m", "seedsweep_cli", "run", f"{folder}/sweep.yaml"]
        options = ["--data", args.data, "--store", args.store, "--out", folder]
        subprocess.run([*run, *options], check=True, stdout=subprocess.DEVNULL)
        return pd.read_csv(Path(folder, "results.csv"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", help="the study's runs, with model, dataset, horizon and mae")
    parser.add_argument("--data", required=True, help="a folder with the data sets")
    parser.add_argument("--store", default="seedsweep-results/study-store")
    args = parser.parse_args()
    study = pd.read_csv(args.study)
    published = study.groupby([study.model.str.lower(), study.dataset.str.lower(), "horizon"]).mae
    print("| Model | Data | Horizon | Seeds | Ours, mean (std) | The study's | KS p |")
    print("| --- " * 7 + "|")
    for cell in CELLS:
        ours, theirs = train(args, cell).mae, published.get_group(cell[:3])
        figures = [f"{each.mean():.4f} ({each.std():.4f})" for each in (ours, theirs)]
        row = [*cell, *figures, f"{ks_2samp(ours, theirs).pvalue:.2g}"]
        print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    main()
