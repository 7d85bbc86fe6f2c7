"""Finds the runs that kill their pods, by filling its memory or its disk for example.

Each run that a pod was training when it died is tried again in half as much company. One that has
been in two such pods, and alone in the last, counts as failed.
"""

from collections import Counter
from dataclasses import dataclass, field

from seedsweep_core.records import Failure, RunRecord
from seedsweep_operator.model.actions import Action, FailRun, Put
from seedsweep_operator.model.job_view import timestamp
from seedsweep_operator.model.observation import Observation
from seedsweep_operator.model.worker import Crash, RunKey, crash_key
from seedsweep_operator.reconcile.diagnosis import explain_crash

_CRASHES_TO_FAIL = 2


@dataclass
class DeadlyRuns:
    actions: list[Action] = field(default_factory=list)
    max_company: dict[RunKey, int] = field(default_factory=dict)
    """For each run under suspicion, how many runs its next pod may hold."""
    failed: set[RunKey] = field(default_factory=set)
    jobs: set[str] = field(default_factory=set)
    """The names of the Jobs whose failure a run may explain."""


def find_deadly_runs(seen: Observation) -> DeadlyRuns:
    found = DeadlyRuns()
    crashes: Counter[RunKey] = Counter()
    for worker in seen.current_workers:
        beat, crash = worker.beat, worker.crash
        if not crash and beat.running and worker.pod and (cause := explain_crash(worker.pod)):
            crash = Crash(cause=cause)
            found.actions.append(Put(crash_key(worker.key), crash))
        if not crash:
            continue
        found.jobs |= {worker.job.name} if worker.job else set()
        for run in (each.key for each in beat.running if seen.is_missing(each.key)):
            crashes[run] += 1
            found.max_company[run] = max(len(beat.running) // 2, 1)
            if crashes[run] >= _CRASHES_TO_FAIL and len(beat.running) == 1:
                message = f"{crashes[run]} pods died while they trained this seed. {crash.cause}"
                record = RunRecord(
                    fingerprint=run[0],
                    seed=run[1],
                    status="failed",
                    failure=Failure(message=message),
                    host=beat.node,
                    finished_at=timestamp(seen.now),
                )
                found.failed.add(run)
                found.actions.append(FailRun(record))
    return found
