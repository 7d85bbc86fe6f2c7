"""The reconciler: a pure function from what was seen to what should be done.

A sweep goes through three stages: prepare, train, analyse. Each is over when its result is in the
store, whatever its Jobs say, so a pass can be repeated, or cut short, at any point.
"""

from dataclasses import dataclass, field

from seedsweep.errors import InputError
from seedsweep.handoff import PrepareRequest
from seedsweep.plan import Plan
from seedsweep.values import digest
from seedsweep_operator import pods
from seedsweep_operator.job_view import JobView, Step
from seedsweep_operator.jobs import single_job
from seedsweep_operator.pod_template import user_template
from seedsweep_operator.settings import Settings
from seedsweep_operator.snapshot import (
    Action,
    CreateJob,
    DeleteJob,
    PinnedImage,
    Save,
    Snapshot,
    Verdict,
)
from seedsweep_operator.status import Phase, Reason
from seedsweep_operator.summary import count_runs
from seedsweep_operator.sweep import RETRY_ANNOTATION
from seedsweep_operator.training import Training

_HOW_TO_RETRY = f"To try again, edit the sweep or give it a new {RETRY_ANNOTATION} annotation."


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    actions: list[Action] = field(default_factory=list)
    """To be taken in order."""


def reconcile(settings: Settings, seen: Snapshot) -> Decision:
    if seen.sweep.finished:
        return Decision(Verdict(seen.sweep.status.phase), _clear_away(seen, final=True))
    try:
        decision = _advance(settings, seen)
    except InputError as error:
        decision = Decision(Verdict(Phase.FAILED, Reason.INVALID_SWEEP, str(error)))
    verdict = decision.verdict
    holdup = next(filter(None, (job.holdup(seen.now) for job in seen.jobs)), None)
    if holdup and not verdict.phase.is_final:
        verdict = Verdict(verdict.phase, Reason.POD_PENDING, holdup)
    return Decision(verdict, _clear_away(seen, verdict.phase.is_final) + decision.actions)


def _clear_away(seen: Snapshot, final: bool) -> list[Action]:
    """Finished Jobs of this attempt stay, for their logs. Training decides on its running Jobs."""

    def unwanted(job: JobView) -> bool:
        if job.trains and not job.finished:
            return final
        still_pulling = job.step is Step.IMAGE and not job.finished
        return job.attempt != seen.sweep.attempt or (final and still_pulling)

    return [DeleteJob(job.name) for job in seen.jobs if unwanted(job) and not job.deleting]


def _advance(settings: Settings, seen: Snapshot) -> Decision:
    spec = seen.sweep.spec
    for experiment in spec.experiments:  # so that a wrong template is refused before any pod runs
        user_template(settings, spec, experiment)
    if seen.prepared is None:
        return _pin_images(settings, seen) or _prepare(settings, seen)
    plan = seen.prepared.plan
    if plan is None:
        raise InputError(seen.prepared.error)
    progress = Training(settings, seen, plan).advance()
    if progress.busy:
        return Decision(Verdict(Phase.TRAINING), progress.actions)
    if seen.figures is None:
        return _analyze(settings, seen)
    return Decision(_outcome(seen, plan, progress.given_up))


def _job_of(seen: Snapshot, step: Step, lane: str) -> JobView | None:
    name = seen.sweep.job_name(step.value, lane, 0)
    return next((job for job in seen.jobs if job.name == name), None)


def _failed(cause: str) -> Decision:
    return Decision(Verdict(Phase.FAILED, Reason.PODS_FAILED, f"{cause}\n{_HOW_TO_RETRY}"))


def _pin_images(settings: Settings, seen: Snapshot) -> Decision | None:
    sweep = seen.sweep
    unpinned = {
        e.image: e for e in sweep.spec.experiments if e.image and e.image not in seen.images
    }
    actions: list[Action] = []
    for image, experiment in unpinned.items():
        lane = digest(image)
        job = _job_of(seen, Step.IMAGE, lane)
        if job is None:
            pod = pods.image_pod(settings, sweep, experiment)
            actions.append(CreateJob(single_job(sweep, Step.IMAGE, lane, pod)))
        elif reference := job.pulled_image():
            actions.append(Save(sweep.image_key(image), PinnedImage(reference=reference)))
        elif job.finished and job.pods:
            return _failed(f"Cannot run /bin/sh in the image {image}. {job.failure()}")
        elif job.finished and not job.deleting:  # its pod was removed before it was read
            actions.append(DeleteJob(job.name))
    return Decision(Verdict(Phase.PREPARING), actions) if unpinned else None


def _prepare(settings: Settings, seen: Snapshot) -> Decision:
    sweep = seen.sweep
    if job := _job_of(seen, Step.PREPARE, ""):
        return _failed(job.failure()) if job.finished else Decision(Verdict(Phase.PREPARING))
    request = PrepareRequest(sweep=sweep.document, uid=sweep.uid, images=dict(seen.images))
    manifest = single_job(sweep, Step.PREPARE, "", pods.prepare_pod(settings, sweep))
    return Decision(
        Verdict(Phase.PREPARING), [Save(sweep.request_key, request), CreateJob(manifest)]
    )


def _analyze(settings: Settings, seen: Snapshot) -> Decision:
    output = seen.sweep.report_prefix(seen.tallies)
    if job := _job_of(seen, Step.ANALYZE, output):
        return _failed(job.failure()) if job.finished else Decision(Verdict(Phase.ANALYZING))
    pod = pods.analysis_pod(settings, seen.sweep, output)
    return Decision(
        Verdict(Phase.ANALYZING), [CreateJob(single_job(seen.sweep, Step.ANALYZE, output, pod))]
    )


def _outcome(seen: Snapshot, plan: Plan, given_up: list[str]) -> Verdict:
    runs = count_runs(plan, seen.tallies)
    if runs.done == runs.total:
        unchecked = f" The determinism check did not run. {given_up[0]}" if given_up else ""
        message = f"All {runs.total} runs are stored.{unchecked}"
        return Verdict(Phase.COMPLETE, Reason.ALL_RUNS_STORED, message)
    counts = f"Of {runs.total} runs, {runs.failed} failed and {runs.missing} were not trained."
    if given_up:
        return _failed(f"{counts} {given_up[0]}").verdict
    message = f"{counts} See status.failures, and the report. {_HOW_TO_RETRY}"
    return Verdict(Phase.FAILED, Reason.RUNS_FAILED, message)
