"""Divides missing runs among the indexes of a Job, and pods among Jobs."""

import heapq
import math
from collections.abc import Mapping, Sequence

from seedsweep_core.ledger import SeedGroup
from seedsweep_core.plan import PlannedExperiment

# Several indexes for each pod even out slow nodes and long runs.
INDEXES_PER_POD = 3
# A GPU trains many seeds of a small model in the time of one, so splitting further only costs.
_SMALLEST_ENGINE_PACK = 16
_LANES_PER_GPU = 128


def into_indexes(
    packs: Sequence[SeedGroup], experiments: Mapping[str, PlannedExperiment], pods: int, gpus: int
) -> list[list[SeedGroup]]:
    """Each seed lands in exactly one index, and no index is empty.

    Experiments that can share a pack are cut as one, so that a pod's lanes are full.
    """
    total = sum(len(pack.seeds) for pack in packs)
    devices = max(gpus, 1)
    alike: dict[str, list[SeedGroup]] = {}
    for pack in packs:
        task = experiments[pack.fingerprint].task
        key = task.pack_key if task.kind == "engine" else pack.fingerprint
        alike.setdefault(key, []).append(pack)
    pieces = []
    for group in alike.values():
        task = experiments[group[0].fingerprint].task
        if task.kind == "engine":
            wanted = max(math.ceil(total / pods), _SMALLEST_ENGINE_PACK * devices)
            size = min(wanted, _LANES_PER_GPU * devices)
        else:
            size = max(math.ceil(total / (pods * INDEXES_PER_POD)), task.runs_per_gpu * devices)
        pieces += _cut(group, size)

    indexes: list[list[SeedGroup]] = [[] for _ in range(min(len(pieces), pods * INDEXES_PER_POD))]
    loads = [(0, position) for position in range(len(indexes))]
    for piece in pieces:
        load, position = loads[0]
        indexes[position].extend(piece)
        heapq.heapreplace(loads, (load + sum(len(pack.seeds) for pack in piece), position))
    return indexes


def _cut(packs: Sequence[SeedGroup], size: int) -> list[list[SeedGroup]]:
    """Into equal pieces of at most so many runs, which may span experiments."""
    total = sum(len(pack.seeds) for pack in packs)
    count = math.ceil(total / size)
    pieces: list[list[SeedGroup]] = [[] for _ in range(count)]
    part = start = 0
    for pack in packs:
        seeds = pack.seeds
        while seeds:
            room = total * (part + 1) // count - start
            pieces[part].append(pack.model_copy(update={"seeds": seeds[:room]}))
            start += min(room, len(seeds))
            part, seeds = part + (room <= len(seeds)), seeds[room:]
    return pieces


def share_pods(free: int, held: Sequence[int], wanted: Sequence[int]) -> list[int]:
    """Gives each free pod to the Job that has fewest and can use more. None is taken away."""
    shares = list(held)
    hungry = [(share, job) for job, share in enumerate(shares) if share < wanted[job]]
    heapq.heapify(hungry)
    while free > 0 and hungry:
        _, job = heapq.heappop(hungry)
        shares[job] += 1
        free -= 1
        if shares[job] < wanted[job]:
            heapq.heappush(hungry, (shares[job], job))
    return shares
