"""When to analyse a sweep that is still training. No sweep waits for this, or fails of it."""

from seedsweep_core.plan import Plan
from seedsweep_operator.manifests import pods
from seedsweep_operator.manifests.jobs import single_job
from seedsweep_operator.model.job_view import Step
from seedsweep_operator.model.observation import Action, CreateJob, DeleteJob, Snapshot
from seedsweep_operator.model.progress import count_runs, pace
from seedsweep_operator.settings import Settings

MILESTONES = (1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4)
"""Shares of the sweep's runs, numbered from 1."""
_FEWEST_RUNS = 3
# The final report is at hand once so much is stored, or so few seconds are left.
_NEARLY_ALL = 0.9
_MOMENTS = 20


def interim_actions(settings: Settings, seen: Snapshot, plan: Plan) -> list[Action]:
    """One Job at a time. One that failed stays until the next milestone, in place of a retry."""
    runs = count_runs(plan, seen.tallies)
    milestone = sum(runs.done >= max(share * runs.total, _FEWEST_RUNS) for share in MILESTONES)
    output = f"{seen.sweep.interim_prefix}{milestone}"
    due = milestone > seen.milestone
    jobs = [job for job in seen.jobs if job.step is Step.INTERIM]
    spent = [job for job in jobs if job.counts and not (due and job.lane == output)]
    if jobs or not due or runs.done >= _NEARLY_ALL * runs.total or _ends_soon(seen, plan):
        return [DeleteJob(job.name) for job in spent]
    pod = pods.analysis_pod(settings, seen.sweep, output)
    pod["spec"]["containers"][0]["command"].append("--interim")
    return [CreateJob(single_job(settings, seen.sweep, Step.INTERIM, output, pod))]


def _ends_soon(seen: Snapshot, plan: Plan) -> bool:
    if (seconds_left := pace(seen, plan).seconds_left) is not None and seconds_left < _MOMENTS:
        return True
    return all(job.age(seen.now) < _MOMENTS for job in seen.jobs if job.trains)
