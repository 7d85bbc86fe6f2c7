"""How many runs make a pod worth its start, and how pods are divided among series of Jobs."""

import heapq
import math
from collections.abc import Mapping, Sequence

from seedsweep_core.ledger import SeedGroup
from seedsweep_core.plan import PlannedExperiment

# A GPU trains many seeds of a small model in the time of one, so splitting further only costs.
_MIN_ENGINE_SEEDS = 16
LANES_PER_GPU = 128


def runs_at_once(experiment: PlannedExperiment, gpus: int) -> int:
    """The fewest runs that keep a pod busy."""
    if experiment.task.kind == "engine":
        return _MIN_ENGINE_SEEDS * max(gpus, 1)
    return 1 if experiment.task.runs_per_gpu == "auto" else experiment.task.runs_per_gpu


def into_indexes(
    checks: Sequence[SeedGroup], experiments: Mapping[str, PlannedExperiment], pods: int, gpus: int
) -> list[list[SeedGroup]]:
    """Divides determinism checks among at most `pods` indexes. Neighbours stay together."""
    needed = sum(1 / runs_at_once(experiments[each.fingerprint], gpus) for each in checks)
    size = math.ceil(len(checks) / min(math.ceil(needed), pods))
    return [[*checks[start : start + size]] for start in range(0, len(checks), size)]


def share_pods(free: int, held: Sequence[int], wanted: Sequence[int]) -> list[int]:
    """Gives each free pod to the series that has fewest and can use more. None is taken away."""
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
