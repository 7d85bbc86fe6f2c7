"""`seedsweep submit`: applies a sweep file to a cluster, with a snapshot of its code."""

import argparse
import shlex
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from seedsweep_cli.cluster import pins, training_image
from seedsweep_cli.cluster.bundle import CodeBundle, gather
from seedsweep_cli.cluster.kubectl import Kubectl
from seedsweep_cli.cluster.lifecycle import after_submit
from seedsweep_cli.one_line import add_one_line_arguments, sweep_source
from seedsweep_cli.options import add_cluster_arguments
from seedsweep_cli.terminal import first_few, say, say_json
from seedsweep_core import layout
from seedsweep_core.errors import InputError
from seedsweep_core.sizes import size_text
from seedsweep_core.spec import KIND
from seedsweep_core.store import Store
from seedsweep_core.store.holds import hold
from seedsweep_core.sweep_file import SweepSource
from seedsweep_core.sweep_object import SweepObject
from seedsweep_jobs.packages.environment import Environment, ImageContents
from seedsweep_jobs.prepare.snapshot import CodeSnapshot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-w", "--watch", action="store_true", help="then follow the sweep until it ends")
    add("--dry-run", action="store_true", help="list the files that would be sent, and stop")
    add("--upgrade", action="store_true", help="choose the versions for requirements.txt afresh")
    add(
        "-n",
        action="append",
        default=[],
        metavar="NAMESPACE|N",
        help="the namespace, as in kubectl; or, with a command and a number, how many seeds",
    )
    add_one_line_arguments(parser, "--seeds")
    add_cluster_arguments(parser, name=False, short_namespace=False)
    parser.set_defaults(runs_here=False)


def main(args: argparse.Namespace) -> int:
    for text in args.n:
        if args.command is not None and text.isdecimal():
            args.seeds = int(text)
        else:
            args.namespace = text
    source = sweep_source(args)
    sweep = source.sweep
    try:
        bundle = gather(sweep.spec, source.folder)
    except InputError as error:
        raise source.blamed(error) from None
    for note in bundle.notes if bundle else ():
        say(note, stderr=True)
    if args.dry_run:
        _list_files(bundle, as_json=bool(args.output))
        return 0

    kubectl, name = Kubectl(args), sweep.metadata.name
    # kubectl reads the file, so that it means just what it would to `kubectl apply`.
    reading = ("create", "--dry-run=client", "--validate=false", f"--filename={args.file or '-'}")
    objects = kubectl.objects(*reading, given=source.document)
    wanted = _the_sweep(objects)
    if namespace := wanted["metadata"].get("namespace"):
        kubectl.options["namespace"] = namespace
    before = kubectl.sweep(name)
    wanted["spec"].pop("snapshot", None)
    with ExitStack() as until_applied:
        if bundle:
            store = until_applied.enter_context(kubectl.store())
            # So that `gc` removes nothing that is found or sent here before the sweep names it.
            until_applied.enter_context(hold(store, lambda text: say(text, stderr=True)))
            earlier = before["spec"].get("snapshot") if before else None
            last = CodeSnapshot.find(store, layout.snapshot_key(earlier)) if earlier else None
            bundle = _with_packages(kubectl, store, source, bundle, last, args.upgrade)
            _send(store, bundle, last)
            wanted["spec"]["snapshot"] = bundle.snapshot.digest
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        applied = _the_sweep(kubectl.objects("apply", "--filename=-", given=listed))
        applied = after_submit(kubectl, wanted, applied)

    if not args.output:
        _announce(kubectl, before, SweepObject(applied), args.watch)
    elif not args.watch:
        say_json(applied)
    if args.watch:
        from seedsweep_cli.commands.watch import watch

        return watch(kubectl, name, as_json=bool(args.output))
    return 0


def _the_sweep(objects: list[dict[str, Any]]) -> dict[str, Any]:
    return next(each for each in objects if each["kind"] == KIND)


def _describe(snapshot: CodeSnapshot) -> str:
    count = len(snapshot.files)
    size = size_text(snapshot.size)
    return f"Snapshot {snapshot.digest}: {count:,} file{'s' * (count != 1)}, {size}"


def _describe_packages(environment: Environment, image: ImageContents) -> str:
    added = [
        f"{name} {version}"
        + (f" (the image has {image.packages[name].version})" if name in image.packages else "")
        for name, version in pins.versions(environment).items()
    ]
    if not added:
        return "Packages: the training image has all that requirements.txt asks for"
    size = size_text(sum(each.size for each in environment.wheels))
    return f"Packages added to the training image, {size}: {', '.join(added)}"


def _list_files(bundle: CodeBundle | None, as_json: bool) -> None:
    files = bundle.snapshot.from_folder if bundle else {}
    if as_json:
        sizes = {name: each.size for name, each in files.items()}
        say_json({"snapshot": bundle.snapshot.digest if bundle else None, "files": sizes})
        return
    for name in files:
        say(name)
    say(_describe(bundle.snapshot) if bundle else "The sweep needs no files.", stderr=True)
    if bundle and bundle.requirements:
        say(f"The packages of {bundle.requirements.file} would be added.", stderr=True)


def _with_packages(
    kubectl: Kubectl,
    store: Store,
    source: SweepSource,
    bundle: CodeBundle,
    last: CodeSnapshot | None,
    upgrade: bool,
) -> CodeBundle:
    if not (requirements := bundle.requirements):
        return bundle
    image = training_image.contents(kubectl, store, source.sweep.spec.pod_template, upgrade)
    chosen = pins.pinned(store, requirements, image, last.environment if last else None, upgrade)
    say(_describe_packages(chosen, image), stderr=True)
    if requirements.names_local_files:  # Building a project writes to its folder.
        bundle = gather(source.sweep.spec, source.folder) or bundle
    return replace(bundle, snapshot=bundle.snapshot.with_environment(chosen))


def _send(store: Store, bundle: CodeBundle, last: CodeSnapshot | None) -> None:
    snapshot = bundle.snapshot
    snapshot.upload(store, bundle.paths, bundle.arrays)
    line = _describe(snapshot)
    if last:
        old, new = last.from_folder, snapshot.from_folder
        changes = [
            f"{name} {'is new' if name not in old else 'changed' if name in new else 'is gone'}"
            for name in sorted(old.keys() | new.keys())
            if old.get(name) != new.get(name)
        ]
        changes += [
            f"the data of {name} changed"
            for name, digest in snapshot.datasets.items()
            if last.datasets.get(name) != digest
        ]
        if len({each.environment and each.environment.digest for each in (last, snapshot)}) > 1:
            changes.insert(0, "the packages changed")
        line += f"; {first_few(changes) or 'no file changed'}"
    say(line, stderr=True)


def _announce(
    kubectl: Kubectl, before: dict[str, Any] | None, sweep: SweepObject, watching: bool
) -> None:
    same = before is not None and SweepObject(before).generation == sweep.generation
    say(f"seedsweep/{sweep.name} {'unchanged' if same else 'configured' if before else 'created'}")
    flags = shlex.join(kubectl.flags)
    if same and sweep.body.get("status", {}).get("phase") == "Failed":
        say(f"To retry its failed runs: {kubectl.command('retry', sweep.name)}", stderr=True)
    elif not watching:
        say(f"Follow it with: seedsweep watch {sweep.name} {flags}".rstrip(), stderr=True)
