"""What `du`, `delete` and `gc` share: which store they work on, and how they show amounts."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from seedsweep_cli.cluster.kubectl import SWEEPS, Kubectl, current_status
from seedsweep_cli.options import KUBECTL_OPTIONS, add_cluster_arguments
from seedsweep_cli.terminal import aligned, say, say_json
from seedsweep_core import layout
from seedsweep_core.errors import InputError
from seedsweep_core.sizes import size_text
from seedsweep_core.store import Entry, FolderStore, Store, open_store
from seedsweep_core.sweep_object import SweepObject
from seedsweep_core.upkeep.inventory import size_of
from seedsweep_core.upkeep.shares import Amount, by_kind
from seedsweep_core.upkeep.sweeps import ListSweeps
from seedsweep_jobs.inputs.project_files import STORE_MARKER


def add_place_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store", metavar="DIR_OR_URL", help="a folder or an s3:// URL (default: .seedsweep)"
    )
    parser.add_argument(
        "--cluster", action="store_true", help="the store of the context's namespace, as with -n"
    )
    add_cluster_arguments(parser, name=False)


def add_dry_run_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show what would go, and stop")


def cluster_of(args: argparse.Namespace) -> Kubectl | None:
    """A cluster is used only if an option names it, since these commands remove things."""
    if not (args.cluster or any(getattr(args, name) for name in KUBECTL_OPTIONS)):
        return None
    if args.store:
        raise InputError("--store: give either a store or a cluster's namespace, not both")
    return Kubectl(args)


@contextmanager
def opened(
    kubectl: Kubectl | None, location: str | None
) -> Iterator[tuple[Store, ListSweeps | None]]:
    if kubectl:
        with kubectl.store() as store:
            yield store, lambda: _sweeps(kubectl)
        return
    store = open_store(location or layout.STATE_FOLDER)
    if isinstance(store, FolderStore) and not (
        store.exists(STORE_MARKER) or store.keys(layout.SWEEPS_PREFIX)
    ):
        raise InputError(
            f"there is no store at {store.url}; name one with --store, or -n NAMESPACE"
        )
    yield store, None


def _sweeps(kubectl: Kubectl) -> list[SweepObject]:
    sweeps = [SweepObject(each) for each in kubectl.objects("get", SWEEPS)]
    for each in sweeps:
        current_status(each)  # Refuses a later release's status, which may hide that a sweep runs.
    return sweeps


def table(amounts: Mapping[str, Amount]) -> str:
    rows = [[kind, f"{a.files:,}", size_text(a.bytes)] for kind, a in amounts.items()]
    return aligned([["KIND", "FILES", "SIZE"], *rows])


def as_json(amounts: Mapping[str, Amount]) -> dict[str, Any]:
    return {kind: asdict(amount) for kind, amount in amounts.items()}


def in_words(entries: Sequence[Entry]) -> str:
    return f"{size_text(size_of(entries))} in {len(entries):,} file{'s' * (len(entries) != 1)}"


def show_removal(store: Store, entries: Sequence[Entry], args: argparse.Namespace) -> None:
    if args.output:
        head = {"store": store.url, "dry_run": args.dry_run, "bytes": size_of(entries)}
        keys = sorted(each.key for each in entries)
        say_json(head | {"kinds": as_json(by_kind(entries)), "keys": keys})
    elif entries:
        say(table(by_kind(entries)))
        say(f"{'Would remove' if args.dry_run else 'Removed'} {in_words(entries)} from {store.url}")
    else:
        say(f"There is nothing to remove from {store.url}")
