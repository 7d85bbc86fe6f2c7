"""`seedsweep fetch`: brings a sweep's outputs from a cluster's store to a folder."""

import argparse
import json
from pathlib import Path
from typing import Any

from seedsweep_cli.cluster.kubectl import (
    Kubectl,
    current_status,
    find_revision,
    find_sweep,
    no_such_sweep,
)
from seedsweep_cli.kept_files import copy_files, copy_weights
from seedsweep_cli.options import (
    add_cluster_arguments,
    add_out_argument,
    add_revision_argument,
    output_folder,
)
from seedsweep_cli.terminal import say, say_json
from seedsweep_core.errors import InputError, StoreError
from seedsweep_core.history import revisions
from seedsweep_core.published import EXPECTATIONS_FILE
from seedsweep_core.store import FolderStore
from seedsweep_core.sweep_object import SweepObject

OUTPUTS = ("results.csv", "summary.json", "report.html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_out_argument(parser)
    add_revision_argument(parser)
    parser.add_argument("--list", action="store_true", help="list the revisions, and fetch nothing")
    add_cluster_arguments(parser)


def main(args: argparse.Namespace) -> int:
    return list_revisions(args) if args.list else fetch(args)


def list_revisions(args: argparse.Namespace) -> int:
    kubectl = Kubectl(args)
    sweep = find_sweep(kubectl, args.name)
    with kubectl.store() as store:
        known = list(enumerate(revisions(store, args.name), 1))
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
    kubectl, out = Kubectl(args), output_folder(args.out, args.name)
    sweep = find_sweep(kubectl, args.name)
    report, interim = _current_report(sweep) if sweep and args.revision is None else (None, False)
    with kubectl.store() as store:
        report = report or f"{store.url}/{find_revision(store, args.name, args.revision).report}"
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
    if args.output:
        files = [str((out / name).absolute()) for name in contents]
        say_json({"sweep": args.name, "source": report, "interim": interim, "files": files})
    else:
        say(f"Report: {(out / 'report.html').absolute()}")
    return 0


def _current_report(sweep: SweepObject) -> tuple[str, bool]:
    """The report of the present spec. An earlier edit's report would be mistaken for it."""
    status = current_status(sweep)
    if status.report:
        return status.report, False
    if status.interim:
        say(f"This is an interim report, on {status.interim.runs} runs.", stderr=True)
        return status.interim.report, True
    raise InputError(
        f"{sweep.name} has no report for its present spec; its phase is {status.phase.value}. "
        "`seedsweep watch` says more, and `seedsweep fetch --list` shows earlier reports"
    )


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
