"""Divides missing runs among the indexes of a Job, and pods among Jobs."""

import heapq
import math
from collections.abc import Mapping, Sequence

from seedsweep_core.ledger import SeedGroup
from seedsweep_core.plan import PlannedExperiment

# Several indexes for each pod even out slow nodes and long runs.
INDEXES_PER_POD = 3
# A GPU trains many seeds of a small model in the time of one, so splitting further only costs.
_MIN_ENGINE_SEEDS = 16
_LANES_PER_GPU = 128


def into_indexes(
    groups: Sequence[SeedGroup], experiments: Mapping[str, PlannedExperiment], pods: int, gpus: int
) -> list[list[SeedGroup]]:
    """Puts each seed in exactly one index, and leaves no index empty.

    Experiments that the engine can train together are split as one, to keep each pod's GPU full.
    """
    total = sum(len(group.seeds) for group in groups)
    devices = max(gpus, 1)
    alike: dict[str, list[SeedGroup]] = {}
    for group in groups:
        task = experiments[group.fingerprint].task
        key = task.pack_key if task.kind == "engine" else group.fingerprint
        alike.setdefault(key, []).append(group)
    pieces = []
    for members in alike.values():
        task = experiments[members[0].fingerprint].task
        if task.kind == "engine":
            wanted = max(math.ceil(total / pods), _MIN_ENGINE_SEEDS * devices)
            size = min(wanted, _LANES_PER_GPU * devices)
        elif task.runs_per_gpu == "auto":  # Each pod measures its first run, so few pods are best.
            size = math.ceil(total / pods)
        else:
            size = max(math.ceil(total / (pods * INDEXES_PER_POD)), task.runs_per_gpu * devices)
        pieces += _cut(members, size)

    indexes: list[list[SeedGroup]] = [[] for _ in range(min(len(pieces), pods * INDEXES_PER_POD))]
    loads = [(0, position) for position in range(len(indexes))]
    for piece in pieces:
        load, position = loads[0]
        indexes[position].extend(piece)
        heapq.heapreplace(loads, (load + sum(len(group.seeds) for group in piece), position))
    return indexes


def _cut(groups: Sequence[SeedGroup], size: int) -> list[list[SeedGroup]]:
    """Splits the runs into equal pieces of at most `size`. A piece may span experiments."""
    total = sum(len(group.seeds) for group in groups)
    count = math.ceil(total / size)
    pieces: list[list[SeedGroup]] = [[] for _ in range(count)]
    part = start = 0
    for group in groups:
        seeds = group.seeds
        while seeds:
            room = total * (part + 1) // count - start
            pieces[part].append(group.model_copy(update={"seeds": seeds[:room]}))
            start += min(room, len(seeds))
            part, seeds = part + (room <= len(seeds)), seeds[room:]
    return pieces


def share_pods(free: int, held: Sequence[int], wanted: Sequence[int]) -> list[int]:
    """Gives each free pod to the Job that has fewest and can use more. None is taken away."""
    shares = list(held)
    wanting = [(share, job) for job, share in enumerate(shares) if share < wanted[job]]
    heapq.heapify(wanting)
    while free > 0 and wanting:
        _, job = heapq.heappop(wanting)
        shares[job] += 1
        free -= 1
        if shares[job] < wanted[job]:
            heapq.heappush(wanting, (shares[job], job))
    return shares
