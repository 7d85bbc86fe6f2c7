"""The analysis Job: puts a sweep's three outputs in the store, and then its headline figures."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import asdict

from seedsweep import layout
from seedsweep.errors import InputError, StoreError
from seedsweep.handoff import ExperimentFigures, Figures, load_plan
from seedsweep.store import open_store
from seedsweep_analysis.analysis import Analysis
from seedsweep_analysis.experiments import Experiment
from seedsweep_analysis.sweep import analyse_sweep
from seedsweep_analysis.wording import printable

_RELAYED = (
    *("mean", "median", "iqm", "min", "max", "range", "std", "std_population", "skewness"),
    *("shapiro_w", "shapiro_p", "cvar", "next_seed_bound"),
    *("lower_outliers", "upper_outliers", "underperforming", "overperforming"),
)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m seedsweep_analysis", description=__doc__)
    parser.add_argument("--store", required=True, help="a folder or s3://bucket/prefix")
    parser.add_argument("--plan", required=True, help="the key of the prepared plan")
    parser.add_argument("--attempt", required=True, help="the attempt whose failures count")
    parser.add_argument("--output", required=True, help="the key prefix of the outputs")
    args = parser.parse_args(arguments)
    try:
        store = open_store(args.store)
        analysis = analyse_sweep(store, load_plan(store, args.plan), args.attempt)
        for name, content in analysis.outputs().items():
            store.put(f"{args.output.rstrip('/')}/{name}", content)
        # Last, because the operator takes this key to mean that the outputs are there.
        figures = _figures(analysis)
        figures.save(store, layout.figures_key(args.output))
    except (InputError, StoreError) as error:
        print(error, file=sys.stderr)
        return 1
    print(*figures.findings, sep="\n")
    return 0


def _figures(analysis: Analysis) -> Figures:
    return Figures(
        experiments=[_experiment_figures(experiment) for experiment in analysis.experiments],
        findings=[printable(finding.text) for finding in analysis.findings],
    )


def _experiment_figures(experiment: Experiment) -> ExperimentFigures:
    fields = asdict(experiment.distribution)
    return ExperimentFigures(
        name=experiment.name,
        metric=experiment.metric.name,
        goal=experiment.metric.goal,
        n=experiment.distribution.n,
        diverged=len(experiment.unscored["diverged"]),
        failed=len(experiment.unscored["failed"]),
        missing=len(experiment.unscored["missing"]),
        values={name: fields[name] for name in _RELAYED},
    )


if __name__ == "__main__":
    sys.exit(main())
