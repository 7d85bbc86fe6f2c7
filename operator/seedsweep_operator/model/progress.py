"""A sweep's progress and cost, computed from its stored runs and its pods' heartbeats."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from seedsweep_core.ledger import SeedGroup, Tally
from seedsweep_core.plan import Plan
from seedsweep_core.status import Runs
from seedsweep_operator.model.job_view import JobKind
from seedsweep_operator.model.observation import Heartbeats, Observation


@dataclass(frozen=True)
class Progress:
    fraction_done: float
    seconds_left: int | None


@dataclass(frozen=True)
class Cost:
    retries: int
    preemptions: int


def count_finished(groups: Sequence[SeedGroup], tallies: Mapping[str, Tally]) -> int:
    """How many of these seeds need no more training."""
    count = 0
    for group in groups:
        tally = tallies.get(group.fingerprint, Tally())
        ended = [tally.repeated] if group.repeat else [tally.done, tally.failed]
        count += sum(len(seeds.intersection(group.seeds)) for seeds in ended)
    return count


def count_runs(plan: Plan, tallies: Mapping[str, Tally]) -> Runs:
    done = sum(len(tally.done) for tally in tallies.values())
    failed = sum(len(tally.failed) for tally in tallies.values())
    return Runs(total=plan.runs, done=done, failed=failed, missing=plan.runs - done - failed)


def estimate_progress(seen: Observation, plan: Plan) -> Progress:
    """The time left assumes that the remaining runs take as long as the current Jobs' runs."""
    jobs = [job for job in seen.training_jobs if job.kind is JobKind.TRAIN and job.active]
    assignments = {job.assignment_id: seen.assignments.get(job.assignment_id) for job in jobs}
    begun = trained = seconds = 0.0
    for (assignment_id, index), beats in seen.heartbeats.items():
        if (assignment := assignments.get(assignment_id)) and index < len(assignment.indexes):
            groups = assignment.indexes[index]
            claimed = sum(beat.stored for beat in beats) + beats[-1].begun
            reached = min(claimed, sum(len(group.seeds) for group in groups))
            # A heartbeat may still count as begun a run that has been stored since.
            begun += min(beats[-1].begun, max(reached - count_finished(groups, seen.tallies), 0))
            trained += reached
            seconds += sum(beat.seconds for beat in beats)
    stopped = sum(
        len(plan.seeds_of(name)) - len(t.failed) for name, t in seen.tallies.items() if t.given_up
    )
    left = max(count_runs(plan, seen.tallies).missing - stopped - begun, 0)
    pods = sum(job.running_pods for job in jobs)
    seconds_left = round(left * seconds / trained / pods) if trained > 1e-6 and pods else None
    return Progress(round(1 - left / plan.runs if plan.runs else 0, 6), seconds_left)


def cost(heartbeats: Heartbeats) -> Cost:
    """A pod that is lost with its node reports nothing, so it is counted when it is replaced."""
    beats = [beat for each in heartbeats.values() for beat in each]
    lost = sum(beat.state == "running" for each in heartbeats.values() for beat in each[:-1])
    return Cost(
        retries=sum(beat.retries for beat in beats),
        preemptions=lost + sum(beat.state == "stopped" for beat in beats),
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
