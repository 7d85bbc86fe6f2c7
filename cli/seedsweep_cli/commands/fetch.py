"""`seedsweep fetch`: brings a sweep's outputs from a cluster's store to a folder."""

import argparse
import json
import webbrowser
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from seedsweep_cli.cluster.kubectl import (
    Kubectl,
    current_status,
    find_revision,
    find_sweep,
    no_such_sweep,
)
from seedsweep_cli.kept_files import CopiedRun, copy_files, copy_run, copy_weights
from seedsweep_cli.options import (
    add_cluster_arguments,
    add_out_argument,
    add_revision_argument,
    choose_experiment,
    output_folder,
)
from seedsweep_cli.terminal import first_few, say, say_json
from seedsweep_core.errors import InputError, StoreError
from seedsweep_core.history import Revision, kept, revisions
from seedsweep_core.ledger import read_runs
from seedsweep_core.messages import Prepared
from seedsweep_core.plan import Plan
from seedsweep_core.published import EXPECTATIONS_FILE
from seedsweep_core.sizes import size_text
from seedsweep_core.store import FolderStore, Store
from seedsweep_core.sweep_object import SweepObject

OUTPUTS = ("results.csv", "summary.json", "report.html")
_MAX_LINES = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_out_argument(parser)
    add_revision_argument(parser)
    add = parser.add_argument
    add("--list", action="store_true", help="list the revisions, and fetch nothing")
    add("--open", action="store_true", help="show the report in a browser")
    add("--files", action="store_true", help="also fetch what runs left in $(run_dir)")
    add("--seed", type=int, action="append", metavar="N", help="only this seed's files; repeatable")
    add("-e", "--experiment", metavar="NAME", help="only this experiment's files")
    add_cluster_arguments(parser)


def main(args: argparse.Namespace) -> int:
    return list_revisions(args) if args.list else fetch(args)


def list_revisions(args: argparse.Namespace) -> int:
    kubectl = Kubectl(args)
    sweep = find_sweep(kubectl, args.name)
    with kubectl.store() as store:
        known = list(kept(revisions(store, args.name)).items())
    if not known and not sweep:
        raise no_such_sweep(args.name)
    if args.output:
        shown = {"at", "done", "total", "snapshot"}
        say_json(
            [{"revision": n} | each.model_dump(mode="json", include=shown) for n, each in known]
        )
        return 0
    say(f"{'REVISION':8}  {'ANALYSED':19}  {'DONE':15}  SNAPSHOT")
    for number, each in known:
        time, done = each.at.astimezone(), f"{each.done}/{each.total}"
        say(f"{number:<8}  {time:%Y-%m-%d %H:%M:%S}  {done:15}  {each.snapshot or '-'}")
    return 0


def fetch(args: argparse.Namespace) -> int:
    if not args.files and (args.seed or args.experiment):
        raise InputError("--seed and --experiment choose whose files to fetch; add --files")
    kubectl, out = Kubectl(args), output_folder(args.out, args.name)
    sweep = find_sweep(kubectl, args.name)
    sweep = sweep if args.revision is None else None
    report, interim = _current_report(sweep, needed=not args.files) if sweep else (None, False)
    with kubectl.store() as store:
        state = sweep or find_revision(store, args.name, args.revision)
        if isinstance(state, Revision):
            report = f"{store.url}/{state.report}"
        plan = _chosen_runs(store, state.plan_key, args) if args.files else None
        outputs = _fetch_report(store, report, out) if report else []
        copied = _fetch_files(store, plan, state.attempt, out / "files") if plan else None
    page = (out / "report.html").absolute()
    if args.output:
        files = [str((out / name).absolute()) for name in outputs]
        runs = {} if copied is None else {"runs": [*map(_as_json, copied)]}
        say_json({"sweep": args.name, "source": report, "interim": interim, "files": files} | runs)
    else:
        if report:
            say(f"Report: {page}")
        if copied is not None:
            say(_summary(copied, out / "files"))
    if args.open and report and not webbrowser.open(page.as_uri()):
        say(f"This machine has no browser. Open {page} on another.", stderr=True)
    return 0


def _fetch_report(store: Store, report: str, out: Path) -> list[str]:
    if not report.startswith(f"{store.url}/"):
        raise StoreError(f"the report is at {report}, and the store is now {store.url}")
    prefix = report.removeprefix(f"{store.url}/").rstrip("/")
    contents = {name: store.get(f"{prefix}/{name}") for name in OUTPUTS}
    verdicts = store.get(f"{prefix}/{EXPECTATIONS_FILE}")
    contents |= {EXPECTATIONS_FILE: verdicts} if verdicts else {}
    _write(out, report, contents)
    copy_weights(store, _kept(contents["summary.json"], "weights"), out)
    for each in _kept(contents["summary.json"], "predictions"):
        copy_files(store, each["files"], out)
    return [*contents]


def _current_report(sweep: SweepObject, needed: bool) -> tuple[str | None, bool]:
    """The report of the present spec. An earlier edit's report would be mistaken for it."""
    status = current_status(sweep)
    if status.report:
        return status.report, False
    if status.interim:
        say(f"This is an interim report, on {status.interim.runs} runs.", stderr=True)
        return status.interim.report, True
    none = f"{sweep.name} has no report for its present spec; its phase is {status.phase.value}."
    if needed:
        raise InputError(
            f"{none} `seedsweep watch` says more, and `seedsweep fetch --list` shows earlier ones"
        )
    say(none, stderr=True)
    return None, False


def _chosen_runs(store: Store, plan_key: str, args: argparse.Namespace) -> Plan:
    """The plan, with only the seeds and the experiment that were asked for."""
    prepared = Prepared.find(store, plan_key)
    if prepared is None or (plan := prepared.plan) is None:
        raise InputError(f"{args.name} has no runs so far; `seedsweep watch {args.name}` says why")
    if unknown := {*(args.seed or ())}.difference(plan.seeds):
        seeds = first_few([str(seed) for seed in plan.seeds])
        raise InputError(f"--seed: {args.name} has no seed {min(unknown)}; its seeds are {seeds}")
    chosen = [choose_experiment(plan, args.experiment)] if args.experiment else plan.experiments
    return plan.model_copy(
        update={
            "seeds": [*dict.fromkeys(args.seed or plan.seeds)],
            "experiments": [each for each in chosen if each.task.kind == "command"],
        }
    )


def _fetch_files(store: Store, plan: Plan, attempt: str, top: Path) -> list[CopiedRun]:
    copied = []
    for runs in read_runs(store, plan, attempt):
        name = runs.experiment.name
        copied += [copy_run(store, name, record, top) for record in runs.records if record.files]
        if runs.missing and not plan.until:
            say(f"{name}: no run has ended for {_seeds(runs.missing)}", stderr=True)
    # Most runs leave out the same files for the same reason, which is said once.
    seeds: dict[tuple[str, str], list[int]] = {}
    for run in copied:
        lines = [f"not kept: {each.name}: {each.why}" for each in run.files.left_out]
        lines += ["not kept: more files than a record names"] * bool(run.files.more_left_out)
        if run.gone:
            cause = "a better or worse run, or by " * bool(run.files.extreme_of)
            lines.append(f"removed from the store by {cause}`gc`: {first_few(run.gone)}")
        if lines and run.record.run_dir:
            lines.append(f"the originals are below {PurePosixPath(run.record.run_dir).parent}")
        for line in lines:
            seeds.setdefault((run.experiment, line), []).append(run.record.seed)
    for (name, line), some in islice(seeds.items(), _MAX_LINES):
        say(f"{name}, {_seeds(some)}: {line}", stderr=True)
    if len(seeds) > _MAX_LINES:
        say(f"{len(seeds) - _MAX_LINES:,} more are not shown; `-o json` has them all.", stderr=True)
    return copied


def _seeds(seeds: list[int]) -> str:
    return f"seed{'s' * (len(seeds) > 1)} {first_few([*map(str, seeds)])}"


def _summary(copied: list[CopiedRun], top: Path) -> str:
    sizes = [run.files.kept[name] for run in copied for name in run.present]
    if not sizes:
        advice = "" if copied else " Only what a command writes to $(run_dir) in a pod is kept."
        return f"Files: none.{advice}"
    runs = sum(bool(run.present) for run in copied)
    count = f"{len(sizes):,} file{'s' * (len(sizes) > 1)} of {runs:,} run{'s' * (runs > 1)}"
    return f"Files: {top.absolute()} ({count}, {size_text(sum(sizes))})"


def _as_json(run: CopiedRun) -> dict[str, Any]:
    return {
        "experiment": run.experiment,
        "seed": run.record.seed,
        "status": run.record.status,
        "folder": str(run.folder.absolute()) if run.present else None,
        "files": run.present,
        "gone": run.gone,
    } | run.files.model_dump(include={"left_out", "more_left_out"})


def _kept(summary: bytes | None, kind: str) -> list[dict[str, Any]]:
    try:
        return list(json.loads(summary or "").get(kind, ()))
    except ValueError:  # The report is on disk, and shows what is wrong with it.
        return []


def _write(out: Path, report: str, contents: dict[str, bytes | None]) -> None:
    """All or none, so that a folder never mixes two reports."""
    found = {name: content for name, content in contents.items() if content is not None}
    if missing := contents.keys() - found.keys():
        raise StoreError(f"{report} has no {min(missing)}; if it was an interim one, fetch again")
    FolderStore(out).delete(EXPECTATIONS_FILE)
    for name, content in found.items():
        FolderStore(out).put(name, content)
