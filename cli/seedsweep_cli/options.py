"""The arguments that several commands share."""

import argparse
import os
import re
from pathlib import Path

from seedsweep_cli.terminal import first_few
from seedsweep_core.errors import InputError
from seedsweep_core.plan import Plan, PlannedExperiment

KUBECTL_OPTIONS = ("namespace", "context", "kubeconfig")


def add_sweep_arguments(parser: argparse.ArgumentParser, file: bool = True) -> None:
    if file:
        parser.add_argument("file", type=Path, metavar="FILE", help="the sweep file")
    add_store_argument(parser)
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="a folder to search first for data sets"
    )


def add_store_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store",
        metavar="DIR_OR_URL",
        help="where runs are kept: a folder or an s3:// URL (default: .seedsweep beside FILE)",
    )


def add_out_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="where to write (default: seedsweep-results/NAME)"
    )


def add_paper_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--paper",
        action="store_true",
        help="also write a LaTeX table, and the plots as SVG, PDF and PNG, to DIR/paper",
    )


def add_reference_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--reference",
        type=Path,
        metavar="FILE",
        help="a table with each task's worst and best score, by which to normalise across tasks",
    )


def add_baseline_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--baseline",
        metavar="NAME",
        help="compare every experiment with this one; give its name, or some words of it",
    )


def output_folder(given: Path | None, name: str) -> Path:
    """Checks the folder now, so that a mistake does not show only after hours of training."""
    out = given or Path("seedsweep-results", name)
    nearest = next(place for place in [out, *out.absolute().parents] if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"--out: {nearest} is not a folder that you can write to")
    return out


def add_experiment_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-e",
        "--experiment",
        metavar="NAME",
        help="the experiment's name, or some words of it (required if the sweep has several)",
    )


def choose_experiment(plan: Plan, wanted: str | None) -> PlannedExperiment:
    words = set((wanted or "").split())
    named = [each for each in plan.experiments if each.name == wanted]
    found = named or [each for each in plan.experiments if words <= {*each.name.split()}]
    if len(found) == 1:
        return found[0]
    names = first_few([f"'{each.name}'" for each in found or plan.experiments], most=20)
    problem = "" if found else f"none is called '{wanted}'; "
    raise InputError(f"--experiment: {problem}choose one of {names}")


def add_revision_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--revision",
        type=int,
        metavar="N",
        help="an earlier revision of the sweep, as `history` or `fetch --list` numbers them",
    )


def add_cluster_arguments(
    parser: argparse.ArgumentParser, name: bool = True, short_namespace: bool = True
) -> None:
    if name:
        parser.add_argument("name", type=sweep_name, metavar="NAME", help="the sweep")
    add = parser.add_argument_group("cluster options, as in kubectl").add_argument
    add(
        *["-n"] * short_namespace,
        "--namespace",
        help="the namespace (default: that of the context)",
    )
    add("--context", help="the kubeconfig context (default: the current one)")
    add("--kubeconfig", metavar="FILE", help="the kubeconfig file (default: $KUBECONFIG)")
    add("-o", "--output", choices=["json"], help="print JSON instead of text")


def sweep_name(text: str) -> str:
    name = re.fullmatch(r"((seed)?sweeps?(\.seedsweep\.dev)?/)?([a-z0-9][a-z0-9.-]{0,62})", text)
    if not name:
        raise argparse.ArgumentTypeError(
            f"'{text}' is not a sweep's name; `kubectl get seedsweeps` lists them"
        )
    return name[4]
