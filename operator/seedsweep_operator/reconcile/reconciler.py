"""The reconciler: a pure function from an observation of a sweep to the actions to take.

A sweep goes through three stages: prepare, train and analyze. A stage is over when its result is
in the store, whatever its Jobs say, so a pass can be repeated or interrupted at any point. With
`until`, training goes in rounds, and an analysis Job decides after each what the next one needs.
"""

from collections.abc import Collection
from dataclasses import replace
from itertools import islice

from seedsweep_core.errors import InputError
from seedsweep_core.ledger import missing_runs
from seedsweep_core.messages import PrepareRequest
from seedsweep_core.plan import Plan
from seedsweep_core.status import Pause, Phase, Reason
from seedsweep_core.sweep_object import SweepObject
from seedsweep_core.values import digest
from seedsweep_operator.manifests import pods
from seedsweep_operator.manifests.jobs import job_manifest
from seedsweep_operator.manifests.pod_template import user_template
from seedsweep_operator.model import actions as do
from seedsweep_operator.model.actions import Action, Decision, SweepState
from seedsweep_operator.model.job_view import JobKind, JobView
from seedsweep_operator.model.observation import Observation, PinnedImage
from seedsweep_operator.model.progress import count_runs, estimate_progress
from seedsweep_operator.reconcile.cleanup import jobs_to_delete, stop_stuck_pods
from seedsweep_operator.reconcile.diagnosis import explain_failure, explain_wait, out_of_memory
from seedsweep_operator.reconcile.training import TrainingScheduler
from seedsweep_operator.retry_policy import used_a_try
from seedsweep_operator.settings import Settings

MAX_ROUNDS = 60
"""Each round adds a third more seeds, so even the largest sweep needs fewer than 40."""
MILESTONES = (1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4)
"""The fractions of the runs at which an interim report is written. They are numbered from 1."""
_MIN_INTERIM_RUNS = 3
# An interim report is skipped when the final one is this close.
_NEARLY_DONE_FRACTION = 0.9
_NEARLY_DONE_SECONDS = 20
_IMAGES_AT_ONCE = 10
_HOW_TO_RETRY = "To try again, use `seedsweep retry` or edit the sweep."


def reconcile(settings: Settings, seen: Observation) -> Decision:
    """Suspending a sweep and removing Jobs need only the cluster, so they work without a store."""
    pause, stopped = stop_stuck_pods(seen)
    decision = _decide(settings, seen, pause.lanes if pause else ())
    unwanted = jobs_to_delete(settings, seen, decision.state.phase)
    actions: list[Action] = [do.DeleteJob(job.name) for job in unwanted]
    actions += stopped + decision.actions
    actions += [do.DeletePrefix(prefix) for prefix in seen.unused_checkpoints]
    return Decision(_with_wait_reason(seen, decision.state, pause), actions)


def waiting(sweep: SweepObject, reason: Reason, message: str) -> SweepState:
    """The state to report when a pass cannot tell how far the sweep is: it keeps its phase."""
    status = sweep.status
    known = status.attempt == sweep.attempt and status.phase is not Phase.SUSPENDED
    return SweepState(status.phase if known else Phase.PREPARING, reason, message)


def store_unavailable(sweep: SweepObject, error: str) -> SweepState:
    cause = "The operator cannot use the store. The sweep will continue once this is fixed:"
    return waiting(sweep, Reason.STORE_UNAVAILABLE, f"{cause}\n{error}")


def _decide(settings: Settings, seen: Observation, paused: Collection[str]) -> Decision:
    sweep = seen.sweep
    if sweep.finished:
        return Decision(SweepState(sweep.status.phase))
    if sweep.option("suspend"):
        message = "The sweep is suspended. `seedsweep retry` resumes it, by clearing spec.suspend."
        return Decision(SweepState(Phase.SUSPENDED, message=message))
    if seen.store_error is not None:
        return Decision(store_unavailable(sweep, seen.store_error))
    try:
        return _next_stage(settings, seen, paused)
    except InputError as error:
        return Decision(SweepState(Phase.FAILED, Reason.INVALID_SWEEP, str(error)))


def _next_stage(settings: Settings, seen: Observation, paused: Collection[str]) -> Decision:
    """Raises InputError if the sweep is invalid."""
    sweep = seen.sweep
    for experiment in sweep.spec.experiments:  # refuses a wrong podTemplate before any pod runs
        user_template(settings, sweep.spec, experiment)
    if seen.prepared is None:
        return _pin_images(settings, seen) or _prepare(settings, seen)
    plan = seen.plan
    if plan is None:  # a retry may help, because the cause can be a missing data file
        raise InputError(f"{seen.prepared.error}\n{_HOW_TO_RETRY}")

    training = TrainingScheduler(settings, seen, plan, paused).schedule()
    if training.in_progress:
        interim = [] if plan.until else _interim_report(settings, seen, plan)
        then = Decision(SweepState(Phase.TRAINING), interim)
    elif _needs_round(seen, plan) and not (training.failures and missing_runs(plan, seen.tallies)):
        number = len(seen.rounds) + 1
        key = sweep.round_key(number)
        options = (sweep.interim_report_prefix(number), "--interim", "--round", key)
        then = _analyze(settings, seen, Phase.TRAINING, key, *options)
    elif seen.statistics is None:
        output = sweep.report_prefix(seen.tallies)
        then = _analyze(settings, seen, Phase.ANALYZING, output, output)
    else:
        then = Decision(_final_state(seen, plan, training.failures))
    return Decision(then.state, training.actions + then.actions)


def _pin_images(settings: Settings, seen: Observation) -> Decision | None:
    """Resolves each image's tag to a digest. Returns None once they are all resolved."""
    sweep = seen.sweep
    unpinned = {
        e.image: e for e in sweep.spec.experiments if e.image and e.image not in seen.images
    }
    actions: list[Action] = []
    for image, experiment in islice(unpinned.items(), _IMAGES_AT_ONCE):
        series = digest(image)
        job = seen.find_job(JobKind.IMAGE, series)
        if job is None:
            pod = pods.image_pod(settings, sweep, experiment)
            actions.append(do.CreateJob(job_manifest(settings, sweep, JobKind.IMAGE, series, pod)))
        elif reference := job.pulled_image():
            actions.append(do.Save(sweep.image_key(image), PinnedImage(reference=reference)))
        elif used_a_try(job) and job.pods:
            cause = f"Cannot run /bin/sh in the image {image}. {explain_failure(job)}"
            return Decision(_pods_failed(cause))
        elif used_a_try(job):  # its pod was deleted before we read the digest from it
            actions.append(do.DeleteJob(job.name))
    return Decision(SweepState(Phase.PREPARING), actions) if unpinned else None


def _prepare(settings: Settings, seen: Observation) -> Decision:
    sweep = seen.sweep
    if job := seen.find_job(JobKind.PREPARE, ""):
        return _wait_for(job, Phase.PREPARING)
    request = PrepareRequest(
        sweep=sweep.document,
        uid=sweep.uid,
        images=dict(seen.images),
        pod_template=settings.pod_template,
    )
    manifest = job_manifest(settings, sweep, JobKind.PREPARE, "", pods.prepare_pod(settings, sweep))
    actions: list[Action] = [do.Save(sweep.request_key, request), do.CreateJob(manifest)]
    return Decision(SweepState(Phase.PREPARING), actions)


def _needs_round(seen: Observation, plan: Plan) -> bool:
    over = len(seen.rounds) >= MAX_ROUNDS or any(each.final for each in seen.rounds[-1:])
    return bool(plan.until) and not over


def _analyze(
    settings: Settings, seen: Observation, phase: Phase, series: str, output: str, *options: str
) -> Decision:
    if job := seen.find_job(JobKind.ANALYZE, series):
        return _wait_for(job, phase)
    pod = pods.analysis_pod(settings, seen.sweep, output, *options)
    manifest = job_manifest(settings, seen.sweep, JobKind.ANALYZE, series, pod)
    return Decision(SweepState(phase), [do.CreateJob(manifest)])


def _wait_for(job: JobView, phase: Phase) -> Decision:
    """For a Job whose result is not in the store. If it has used its try, the sweep fails."""
    return Decision(_pods_failed(explain_failure(job)) if used_a_try(job) else SweepState(phase))


def _pods_failed(cause: str) -> SweepState:
    return SweepState(Phase.FAILED, Reason.PODS_FAILED, f"{cause}\n{_HOW_TO_RETRY}")


def _interim_report(settings: Settings, seen: Observation, plan: Plan) -> list[Action]:
    """Analyzes the runs so far at each milestone. The sweep never waits or fails because of this.

    One such Job runs at a time. A failed one is kept until the next milestone, to prevent a retry.
    """
    runs = count_runs(plan, seen.tallies)
    milestone = sum(runs.done >= max(share * runs.total, _MIN_INTERIM_RUNS) for share in MILESTONES)
    output = seen.sweep.interim_report_prefix(milestone)
    due = milestone > seen.milestone
    if jobs := [job for job in seen.jobs if job.kind is JobKind.INTERIM]:
        old = [job for job in jobs if used_a_try(job) and not (due and job.series == output)]
        return [do.DeleteJob(job.name) for job in old]
    if not due or runs.done >= _NEARLY_DONE_FRACTION * runs.total or _may_end_soon(seen, plan):
        return []
    pod = pods.analysis_pod(settings, seen.sweep, output, "--interim")
    return [do.CreateJob(job_manifest(settings, seen.sweep, JobKind.INTERIM, output, pod))]


def _may_end_soon(seen: Observation, plan: Plan) -> bool:
    seconds_left = estimate_progress(seen, plan).seconds_left
    if seconds_left is not None and seconds_left < _NEARLY_DONE_SECONDS:
        return True
    return all(job.age(seen.now) < _NEARLY_DONE_SECONDS for job in seen.jobs if job.trains)


def _final_state(seen: Observation, plan: Plan, job_failures: list[str]) -> SweepState:
    runs = count_runs(plan, seen.tallies)
    if runs.done == runs.total:
        message = f"All {runs.total} runs are stored."
        if job_failures:
            message += f" The determinism check did not run. {job_failures[0]}"
        return SweepState(Phase.COMPLETE, Reason.ALL_RUNS_STORED, message)
    counts = f"Of {runs.total} runs, {runs.failed} failed and {runs.missing} were not trained."
    if job_failures:
        return _pods_failed(f"{counts} {job_failures[0]}")
    if memory := next(filter(None, map(out_of_memory, seen.jobs)), None):
        counts += f" {memory}"
    message = f"{counts} The errors are in status.failures and in the report. {_HOW_TO_RETRY}"
    return SweepState(Phase.FAILED, Reason.RUNS_FAILED, message)


def _with_wait_reason(seen: Observation, state: SweepState, pause: Pause | None) -> SweepState:
    if state.phase.is_final or state.phase is Phase.SUSPENDED:
        return state
    state = replace(state, pause=pause)
    if state.reason:
        return state
    if pause:
        message = (
            "Some pods could not start, so they were removed to give their GPUs back. They will be "
            f"tried again at {pause.until}, or as soon as you edit or retry the sweep."
        )
        return replace(state, reason=Reason.STARTUP_TIMEOUT, message=f"{message}\n{pause.cause}")
    if wait := explain_wait(seen.jobs, seen.now):
        return replace(state, reason=wait.reason, message=wait.message)
    return state
