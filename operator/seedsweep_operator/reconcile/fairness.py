"""Decides when a sweep offers one of its GPUs to another sweep that has none.

Kubernetes' queue is not first come, first served: a new pod backs off for less time than an old
one, and so can pass it. A sweep that offers a GPU therefore has no pod in the queue for a while.
"""

from collections.abc import Iterable
from datetime import timedelta
from enum import Enum, auto

from seedsweep_operator.model.job_view import JobView
from seedsweep_operator.model.observation import Observation

# Enough for a pod to end, and for the scheduler's longest back-off of ten seconds.
_OFFER_LASTS = timedelta(seconds=20)


class Offer(Enum):
    NONE = auto()
    DUE = auto()
    """One pod should leave when its run ends."""
    OPEN = auto()
    """One has just left, and no pod of this sweep should take its place."""


def offer_of(seen: Observation, jobs: Iterable[JobView]) -> Offer:
    """The other sweep may be unable to use the GPU, so offers come half as often each time."""
    last = max(filter(None, (each.made_way_at for each in seen.workers)), default=None)
    if last and seen.others_waiting and seen.now - last < _OFFER_LASTS:
        return Offer.OPEN
    waits = [seen.others_waiting[gpu] for job in jobs for gpu in job.gpus & {*seen.others_waiting}]
    if not waits:
        return Offer.NONE
    since = max(waits)
    if last and last >= since and seen.now - last < max(2 * _OFFER_LASTS, last - since):
        return Offer.NONE
    return Offer.DUE
