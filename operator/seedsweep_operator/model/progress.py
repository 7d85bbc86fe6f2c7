"""A sweep's progress and cost, computed from its stored runs and its pods' heartbeats."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from seedsweep_core.ledger import Tally
from seedsweep_core.plan import Plan
from seedsweep_core.status import Runs
from seedsweep_operator.model.job_view import JobKind
from seedsweep_operator.model.observation import Observation


@dataclass(frozen=True)
class Progress:
    fraction_done: float
    seconds_left: int | None


@dataclass(frozen=True)
class Cost:
    retries: int
    preemptions: int


def count_runs(plan: Plan, tallies: Mapping[str, Tally]) -> Runs:
    done = sum(len(tally.done) for tally in tallies.values())
    failed = sum(len(tally.failed) for tally in tallies.values())
    return Runs(total=plan.runs, done=done, failed=failed, missing=plan.runs - done - failed)


def estimate_progress(seen: Observation, plan: Plan) -> Progress:
    """The time left assumes that the remaining runs take as long as those so far.

    While a run is overdue, there is no telling.
    """
    begun = trained = seconds = 0.0
    overdue = False
    for worker in seen.current_workers:
        beat = worker.beat
        # A heartbeat may still count as begun a run that has been stored since.
        running = [run for run in beat.running if not worker.gone and seen.is_missing(run.key)]
        begun += min(beat.begun, len(running))
        overdue |= any(map(seen.overdue, running))
        if beat.granted and not (beat.streak and beat.streak == beat.stored):
            trained += beat.stored + min(beat.begun, len(beat.running))
            seconds += beat.seconds
    stopped = sum(
        len(plan.seeds_of(name)) - len(t.failed) for name, t in seen.tallies.items() if t.given_up
    )
    left = max(count_runs(plan, seen.tallies).missing - stopped - begun, 0)
    pods = sum(job.running_pods for job in seen.training_jobs if job.kind is JobKind.TRAIN)
    known = trained > 1e-6 and pods and not overdue
    seconds_left = round(left * seconds / trained / pods) if known else None
    return Progress(round(1 - left / plan.runs if plan.runs else 0, 6), seconds_left)


def cost(seen: Observation) -> Cost:
    """A pod that is lost with its node never says that it has stopped."""
    ended = (each for each in seen.workers if each.gone and not each.crash)
    stopped = (each for each in ended if not (each.pod and each.pod.crashed))
    return Cost(
        retries=sum(each.beat.retries for each in seen.workers) + len(seen.set_aside),
        preemptions=sum(each.beat.state != "finished" for each in stopped),
    )


def finite(values: Mapping[str, float | None]) -> Iterator[tuple[str, float]]:
    return ((name, v) for name, v in values.items() if v is not None and math.isfinite(v))


def duration(seconds: int) -> str:
    """Formats a duration in its two largest units, as kubectl shows an age."""
    for size, unit, part, smaller in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if seconds >= size:
            return f"{seconds // size}{unit}{seconds % size // part}{smaller}"
    return f"{seconds}s"
