"""Tells an ordinary queue from a wait that will not end by itself. Only Kubernetes' text says."""

import re

from kubernetes.utils import parse_quantity

from seedsweep_core.status import Condition, Reason

_NODES_ARE_BUSY = re.compile(r"nodes are available: .*(Insufficient|Too many pods)")
# From Kubernetes 1.34, the scheduler says this of a node that would be too small even when empty.
_NO_NODE_WOULD_DO = re.compile(r"preemption: 0/(\d+) nodes are available: \1 Preemption is not")
_AMOUNTS = r"((?:[^\s=,]+=[\d.]+[a-zA-Z]*,?)+)"
_QUOTA = re.compile(rf"exceeded quota: \S+ requested: {_AMOUNTS} used: \S+ limited: {_AMOUNTS}")


def waits_its_turn(wait: Condition) -> bool:
    """Whether the sweep will go on once other work has ended."""
    if wait.reason == Reason.POD_PENDING:
        busy = _NODES_ARE_BUSY.search(wait.message)
        return bool(busy) and not _NO_NODE_WOULD_DO.search(wait.message)
    if wait.reason == Reason.JOB_REFUSED and (quota := _QUOTA.search(wait.message)):
        requested, limits = map(_amounts, quota.groups())
        return all(amount <= limits.get(name, 0) for name, amount in requested.items())
    return wait.reason == Reason.QUEUED


def _amounts(text: str) -> dict[str, float]:
    pairs = re.findall(r"([^=,]+)=([^,]+)", text)
    try:
        return {name: float(parse_quantity(amount)) for name, amount in pairs}  # type: ignore[no-untyped-call]
    except ValueError:
        return {}
