"""A sweep's three stages: prepare, train, analyse.

Each is over when its result is in the store, whatever its Jobs say. With `until`, training
goes in rounds, each decided by an analysis Job.
"""

from collections.abc import Collection
from itertools import islice

from seedsweep_core.errors import InputError
from seedsweep_core.ledger import missing_runs
from seedsweep_core.messages import PrepareRequest
from seedsweep_core.plan import Plan
from seedsweep_core.status import Phase, Reason
from seedsweep_core.sweep_object import RETRY_ANNOTATION
from seedsweep_core.values import digest
from seedsweep_operator.manifests import pods
from seedsweep_operator.manifests.jobs import single_job
from seedsweep_operator.manifests.pod_template import user_template
from seedsweep_operator.model.job_view import Step
from seedsweep_operator.model.observation import (
    Action,
    CreateJob,
    Decision,
    DeleteJob,
    PinnedImage,
    Save,
    Snapshot,
    Verdict,
)
from seedsweep_operator.model.progress import count_runs
from seedsweep_operator.reconcile.diagnosis import failure, out_of_memory
from seedsweep_operator.reconcile.interim import interim_actions
from seedsweep_operator.reconcile.rounds import deciding_job, due_round
from seedsweep_operator.reconcile.training import Training
from seedsweep_operator.settings import Settings

_HOW_TO_RETRY = f"To try again, edit the sweep or give it a new {RETRY_ANNOTATION} annotation."
_IMAGES_AT_ONCE = 10


def advance(settings: Settings, seen: Snapshot, paused: Collection[str]) -> Decision:
    """No pod is added to a `paused` lane. Raises InputError for an invalid sweep."""
    spec = seen.sweep.spec
    for experiment in spec.experiments:  # so that a wrong template is refused before any pod runs
        user_template(settings, spec, experiment)
    if seen.prepared is None:
        return _pin_images(settings, seen) or _prepare(settings, seen)
    plan = seen.plan
    if plan is None:  # the cause may lie outside the spec, as a missing data file does
        raise InputError(f"{seen.prepared.error}\n{_HOW_TO_RETRY}")
    progress = Training(settings, seen, plan, paused).advance()
    if progress.busy:
        interim = [] if plan.until else interim_actions(settings, seen, plan)
        return Decision(Verdict(Phase.TRAINING), progress.actions + interim)
    if (key := due_round(seen, plan)) and not (progress.given_up and _lacks_runs(seen, plan)):
        deciding = _decide_round(settings, seen, key)
        return Decision(deciding.verdict, progress.actions + deciding.actions)
    if seen.figures is None:
        analysis = _analyze(settings, seen)
        return Decision(analysis.verdict, progress.actions + analysis.actions)
    return Decision(_outcome(seen, plan, progress.given_up), progress.actions)


def _failed(cause: str) -> Decision:
    return Decision(Verdict(Phase.FAILED, Reason.PODS_FAILED, f"{cause}\n{_HOW_TO_RETRY}"))


def _pin_images(settings: Settings, seen: Snapshot) -> Decision | None:
    sweep = seen.sweep
    unpinned = {
        e.image: e for e in sweep.spec.experiments if e.image and e.image not in seen.images
    }
    actions: list[Action] = []
    for image, experiment in islice(unpinned.items(), _IMAGES_AT_ONCE):
        lane = digest(image)
        job = seen.job_of(Step.IMAGE, lane)
        if job is None:
            pod = pods.image_pod(settings, sweep, experiment)
            actions.append(CreateJob(single_job(settings, sweep, Step.IMAGE, lane, pod)))
        elif reference := job.pulled_image():
            actions.append(Save(sweep.image_key(image), PinnedImage(reference=reference)))
        elif job.counts and job.pods:
            return _failed(f"Cannot run /bin/sh in the image {image}. {failure(job)}")
        elif job.counts:  # its pod was removed before it was read
            actions.append(DeleteJob(job.name))
    return Decision(Verdict(Phase.PREPARING), actions) if unpinned else None


def _prepare(settings: Settings, seen: Snapshot) -> Decision:
    sweep = seen.sweep
    if job := seen.job_of(Step.PREPARE, ""):
        return _failed(failure(job)) if job.counts else Decision(Verdict(Phase.PREPARING))
    request = PrepareRequest(
        sweep=sweep.document,
        uid=sweep.uid,
        images=dict(seen.images),
        pod_template=settings.pod_template,
    )
    manifest = single_job(settings, sweep, Step.PREPARE, "", pods.prepare_pod(settings, sweep))
    return Decision(
        Verdict(Phase.PREPARING), [Save(sweep.request_key, request), CreateJob(manifest)]
    )


def _lacks_runs(seen: Snapshot, plan: Plan) -> bool:
    return bool(missing_runs(plan, seen.tallies))


def _decide_round(settings: Settings, seen: Snapshot, key: str) -> Decision:
    if job := seen.job_of(Step.ANALYZE, key):
        return _failed(failure(job)) if job.counts else Decision(Verdict(Phase.TRAINING))
    return Decision(Verdict(Phase.TRAINING), [CreateJob(deciding_job(settings, seen, key))])


def _analyze(settings: Settings, seen: Snapshot) -> Decision:
    output = seen.sweep.report_prefix(seen.tallies)
    if job := seen.job_of(Step.ANALYZE, output):
        return _failed(failure(job)) if job.counts else Decision(Verdict(Phase.ANALYZING))
    pod = pods.analysis_pod(settings, seen.sweep, output)
    return Decision(
        Verdict(Phase.ANALYZING),
        [CreateJob(single_job(settings, seen.sweep, Step.ANALYZE, output, pod))],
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
    if memory := next(filter(None, map(out_of_memory, seen.jobs)), None):
        counts += f" {memory}"
    message = f"{counts} See status.failures, and the report. {_HOW_TO_RETRY}"
    return Verdict(Phase.FAILED, Reason.RUNS_FAILED, message)
