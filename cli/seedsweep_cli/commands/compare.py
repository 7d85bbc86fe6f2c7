"""`seedsweep compare`: one report on revisions of a sweep, or of several. It trains nothing."""

import argparse
from dataclasses import replace

from seedsweep_analysis.analysis import Analysis
from seedsweep_cli.local.history import NamedRevision, describe
from seedsweep_cli.local.outputs import analysis_of, write_outputs
from seedsweep_cli.options import (
    add_baseline_argument,
    add_out_argument,
    add_paper_argument,
    add_store_argument,
    output_folder,
)
from seedsweep_core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("first", metavar="FILE_OR_NAME[@REVISION]", help="a sweep or a revision")
    parser.add_argument(
        "others", nargs="+", metavar="FILE_OR_NAME[@REVISION]", help="those to compare it with"
    )
    add_store_argument(parser)
    add_out_argument(parser)
    add_paper_argument(parser)
    add_baseline_argument(parser)


def main(args: argparse.Namespace) -> int:
    named = [NamedRevision.named(text, args.store) for text in [args.first, *args.others]]
    sides = {f"{each.name}@{each.number}": each for each in named}
    if len(sides) < len(named):
        raise InputError("two of these are the same revision; `seedsweep history` lists them")
    out = output_folder(args.out, "-vs-".join(sides))
    analyses = {label: analysis_of(stored) for label, stored in sides.items()}
    experiments, notes = [], []
    seen: dict[object, str] = {}
    for label, stored in sides.items():
        notes.append(f"{label} is {describe(stored.revision, stored.number)}.")
        notes += [f"{label}: {note}" for note in stored.plan.notes]
        for planned, each in zip(stored.plan.experiments, analyses[label].experiments, strict=True):
            scores = each.metric, tuple(run.seed for run in each.runs), tuple(each.losses.items())
            keys = [(planned.fingerprint, scores), (each.name, scores)]
            if twin := next(filter(None, map(seen.get, keys)), None):  # Nothing is there to rank.
                notes.append(f"{label} {each.name} has the same score as {twin} under every seed.")
                continue
            seen |= dict.fromkeys(keys, f"{label} {each.name}")
            factors = {**each.factors, "revision": label}
            experiments.append(replace(each, name=f"{label} {each.name}", factors=factors))
    roles = [analysis.roles for analysis in analyses.values()]
    within = tuple(dict.fromkeys(name for each in roles for name in each.within))
    both = Analysis(" and ".join(sides), experiments, replace(roles[0], within=within), notes)
    both.interim = any(each.interim for each in analyses.values())
    both.baseline = args.baseline
    write_outputs(both, named[0].store, out, args.paper)
    return 0
