"""`seedsweep delete`: removes sweeps or revisions from a store, with all that only they need."""

import argparse
import sys

from seedsweep_cli.cluster.kubectl import SWEEPS, KubectlError, current_status
from seedsweep_cli.cluster.lifecycle import is_cancelled
from seedsweep_cli.commands._upkeep import (
    add_dry_run_argument,
    add_place_arguments,
    cluster_of,
    in_words,
    opened,
    show_removal,
)
from seedsweep_cli.local.history import locate, split_revision
from seedsweep_cli.terminal import first_few, say
from seedsweep_core.errors import InputError
from seedsweep_core.status import Phase
from seedsweep_core.sweep_object import SweepObject
from seedsweep_core.upkeep.deletion import Deletion, Target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sweeps", nargs="+", metavar="FILE_OR_NAME[@REVISION]", help="whole sweeps, or revisions"
    )
    add_dry_run_argument(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask in a terminal")
    add_place_arguments(parser)


def main(args: argparse.Namespace) -> int:
    kubectl, targets, places = cluster_of(args), [], set()
    for text, number in map(split_revision, args.sweeps):
        name, place = locate(text, args.store)
        targets.append(Target(name, number))
        places.add(place.url)
    if len(places) > 1 and not kubectl:
        raise InputError(f"these sweeps are in different stores: {first_few(sorted(places))}")
    whole = {each.name for each in targets if each.number is None}
    with opened(kubectl, places.pop()) as (store, list_sweeps):
        # The object of a sweep that has ended goes with it. Any other makes the deletion refuse.
        objects = list_sweeps() if list_sweeps else ()
        ended = {each.uid: each.name for each in objects if each.name in whole and _is_over(each)}

        def staying() -> list[SweepObject]:
            listed = list_sweeps() if list_sweeps else ()
            return [each for each in listed if not (each.uid in ended and _is_over(each))]

        deletion = Deletion(store, targets, list_sweeps and staying)
        entries = deletion.preview()
        if not args.dry_run:
            whose = "the cluster's store" if kubectl else "this machine's store"
            what = f"{first_few([*map(str, targets)])} from {whose} {store.url}"
            if not (args.yes or _agrees(f"{what}, {in_words(entries)}")):
                say("Nothing was deleted.", stderr=True)
                return 1
            if kubectl and ended:
                deletion.preview()  # One may have been edited or retried while the question stood.
                with kubectl.start("delete", "--ignore-not-found", SWEEPS, *ended.values()) as run:
                    if error := run.error_text():
                        raise KubectlError(error)
            entries = deletion.carry_out()
        for name in ended.values():
            say(f"seedsweep/{name} {'would be ' * args.dry_run}deleted", stderr=True)
        show_removal(store, entries, args)
    return 0


def _is_over(sweep: SweepObject) -> bool:
    if not is_cancelled(sweep):
        return sweep.finished
    status = current_status(sweep)
    return sweep.finished or (status.phase is Phase.SUSPENDED and not status.training_pods)


def _agrees(what: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        return True
    say(f"Delete {what}? This cannot be undone. [y/N]", stderr=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
