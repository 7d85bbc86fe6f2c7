"""The rounds of a sweep with `until`. An analysis Job decides each, and this only asks it to."""

from seedsweep_core.plan import Plan
from seedsweep_core.sweep_object import Manifest
from seedsweep_operator.manifests import pods
from seedsweep_operator.manifests.jobs import single_job
from seedsweep_operator.model.job_view import Step
from seedsweep_operator.model.observation import Snapshot
from seedsweep_operator.settings import Settings

# Rounds grow by a third, so the largest sweep has fewer than 40.
MAX_ROUNDS = 60


def due_round(seen: Snapshot, plan: Plan) -> str | None:
    """Once the last round's runs have ended: the key of the answer that has to come next."""
    over = len(seen.rounds) >= MAX_ROUNDS or any(each.final for each in seen.rounds[-1:])
    return seen.sweep.round_key(len(seen.rounds) + 1) if plan.until and not over else None


def deciding_job(settings: Settings, seen: Snapshot, key: str) -> Manifest:
    """It also leaves the interim report."""
    sweep = seen.sweep
    pod = pods.analysis_pod(settings, sweep, f"{sweep.interim_prefix}{len(seen.rounds) + 1}")
    pod["spec"]["containers"][0]["command"] += ["--interim", "--round", key]
    return single_job(settings, sweep, Step.ANALYZE, key, pod)
