"""`seedsweep du`: shows what takes the room in a store."""

import argparse
import time
from dataclasses import asdict

from seedsweep_cli.commands._upkeep import (
    add_place_arguments,
    as_json,
    cluster_of,
    in_words,
    opened,
    table,
)
from seedsweep_cli.terminal import aligned, say, say_json
from seedsweep_core.sizes import size_text
from seedsweep_core.store.space import Space, read_space
from seedsweep_core.upkeep.collector import Collector
from seedsweep_core.upkeep.garbage import Retention
from seedsweep_core.upkeep.inventory import size_of
from seedsweep_core.upkeep.shares import Share, by_sweep, contents


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_place_arguments(parser)


def main(args: argparse.Namespace) -> int:
    with opened(cluster_of(args), args.store) as (store, list_sweeps):
        collector, space = Collector(store, list_sweeps), read_space(store)
        sweeps = collector.reader.read(now := time.time())
        garbage = collector.garbage(sweeps, Retention(), now)
        kinds, shares = contents(collector.inventory), by_sweep(collector.inventory, sweeps)
    total = sum(each.bytes for each in kinds.values())
    if args.output:
        head = {"store": store.url, "bytes": total, "gc_bytes": size_of(garbage)}
        parts = {"kinds": as_json(kinds), "sweeps": [*map(asdict, shares)]}
        say_json(head | parts | {"volume": space and asdict(space)})
        return 0
    say(f"{table(kinds)}\n")
    if shares:
        say(aligned([["SWEEP", "REVISIONS", "SIZE", "UNSHARED", ""], *map(_row, shares)]) + "\n")
    say(f"{store.url} holds {size_text(total)}.")
    if space:
        say(_describe(space))
    if garbage:
        say(f"`seedsweep gc` would remove {in_words(garbage)}.")
    return 0


def _row(share: Share) -> list[str]:
    sizes = map(size_text, (share.bytes, share.own_bytes))
    return [share.name, str(share.revisions), *sizes, "live" * share.live]


def _describe(space: Space) -> str:
    used = f"{size_text(space.used)} of {size_text(space.capacity)} in use"
    return f"Its volume is full, with {used}." if space.full else f"Its volume has {used}."
