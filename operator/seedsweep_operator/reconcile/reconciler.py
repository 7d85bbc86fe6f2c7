"""The reconciler: a pure function from what was seen to what should be done.

A pass can be repeated, or cut short, at any point. Suspension, the start-up deadline and the
removal of Jobs need only the cluster, so they go on while the store is down.
"""

from dataclasses import replace

from seedsweep_core.errors import InputError
from seedsweep_core.status import Pause, Phase, Reason
from seedsweep_core.sweep_object import SweepObject
from seedsweep_operator.model.observation import (
    Action,
    Decision,
    DeleteJob,
    Remove,
    Snapshot,
    Verdict,
)
from seedsweep_operator.reconcile.cleanup import unwanted_jobs
from seedsweep_operator.reconcile.diagnosis import holdup
from seedsweep_operator.reconcile.stages import advance
from seedsweep_operator.reconcile.startup import release_gpus
from seedsweep_operator.settings import Settings


def reconcile(settings: Settings, seen: Snapshot) -> Decision:
    pause, released = release_gpus(seen)
    decision = _decide(settings, seen, pause)
    unwanted = unwanted_jobs(settings, seen, decision.verdict.phase)
    actions: list[Action] = [DeleteJob(job.name) for job in unwanted]
    actions += released + decision.actions + [Remove(each) for each in seen.dropped_checkpoints]
    return Decision(_explained(seen, decision.verdict, pause), actions)


def waiting(sweep: SweepObject, reason: Reason, message: str) -> Verdict:
    """For a pass that cannot tell how far the sweep is."""
    status = sweep.status
    known = status.attempt == sweep.attempt and status.phase is not Phase.SUSPENDED
    return Verdict(status.phase if known else Phase.PREPARING, reason, message)


def store_unavailable(sweep: SweepObject, error: str) -> Verdict:
    cause = "The operator cannot use the store. The sweep goes on once this is mended:"
    return waiting(sweep, Reason.STORE_UNAVAILABLE, f"{cause}\n{error}")


def _decide(settings: Settings, seen: Snapshot, pause: Pause | None) -> Decision:
    sweep = seen.sweep
    if sweep.finished:
        return Decision(Verdict(sweep.status.phase))
    if sweep.option("suspend"):
        message = "The sweep is suspended. Set spec.suspend to false to go on."
        return Decision(Verdict(Phase.SUSPENDED, message=message))
    if seen.store_error is not None:
        return Decision(store_unavailable(sweep, seen.store_error))
    try:
        return advance(settings, seen, paused=pause.lanes if pause else ())
    except InputError as error:
        return Decision(Verdict(Phase.FAILED, Reason.INVALID_SWEEP, str(error)))


def _explained(seen: Snapshot, verdict: Verdict, pause: Pause | None) -> Verdict:
    if verdict.phase.is_final or verdict.phase is Phase.SUSPENDED:
        return verdict
    verdict = replace(verdict, pause=pause)
    if verdict.reason:
        return verdict
    if pause:
        message = (
            f"Pods that could not start have given their GPUs back until {pause.until}. "
            f"An edit or a retry ends the wait.\n{pause.cause}"
        )
        return replace(verdict, reason=Reason.STARTUP_TIMEOUT, message=message)
    if found := holdup(seen.jobs, seen.now):
        return replace(verdict, reason=found.reason, message=found.message)
    return verdict
