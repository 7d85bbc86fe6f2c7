"""How a `baseline` with no `margin` is judged, on the study's 122 distributions.

    python benchmarks/gate_verdicts.py main.csv

Both sweeps draw their seeds from one experiment's 100 scores, with replacement. The new sweep's
scores are then made worse by some standard deviations.
"""

import argparse
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np

from seedsweep_analysis import analyze_files
from seedsweep_analysis.runs.experiments import Experiment, Run
from seedsweep_analysis.verdicts.expectations import judge
from seedsweep_core.spec import COMPARED_FIGURES, Expectation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--draws", type=int, default=10, help="for each experiment")
    args = parser.parse_args()
    experiments = analyze_files(args.table, ["mae:min", "accuracy:max"]).experiments * args.draws
    generator, expectation = np.random.default_rng(0), Expectation(baseline="earlier")
    print("| seeds | worse by | mean: met, undecided, violated | cvar: met, undecided, violated |")
    for seeds, shift in product((20, 100), (0, 1)):
        counts: Counter[tuple[str, str]] = Counter()
        for each in experiments:
            old, new = generator.choice(each.scores, (2, seeds))
            new += each.metric.sign * shift * each.scores.std()
            runs = [Run(seed, "ok", {each.metric.name: x}) for seed, x in enumerate(new.tolist())]
            baseline = {str(seed): x for seed, x in enumerate(old.tolist())}
            judged = judge(expectation, Experiment("new", {}, [each.metric], runs), baseline)
            counts.update((each.found.statistic, each.verdict) for each in judged)
        cells = (
            ", ".join(
                f"{counts[figure, verdict] / len(experiments):.0%}"
                for verdict in ("met", "undecided", "violated")
            )
            for figure in COMPARED_FIGURES
        )
        print(f"| {seeds} | {shift} std | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
