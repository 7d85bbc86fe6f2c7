"""`seedsweep runs`: lists the runs that a sweep is training on a cluster."""

import argparse
from collections.abc import Iterator
from contextlib import suppress

from pydantic import ValidationError

from seedsweep_cli.cluster.kubectl import Kubectl, current_status, require_sweep
from seedsweep_cli.options import add_cluster_arguments
from seedsweep_cli.terminal import aligned, say, say_json
from seedsweep_cli.terminal.status import age, progress_line
from seedsweep_core.messages import Heartbeat, Prepared
from seedsweep_core.status import MAX_RUNNING, RunningRunStatus
from seedsweep_core.store import Store
from seedsweep_core.sweep_object import SWEEP_LABEL, SweepObject
from seedsweep_operator.model.job_view import timestamp


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_cluster_arguments(parser)


def main(args: argparse.Namespace) -> int:
    kubectl = Kubectl(args)
    sweep = require_sweep(kubectl, args.name)
    status = current_status(sweep)
    runs = sweep.status.running  # Runs go on through an edit that the operator has yet to see.
    if len(runs) >= MAX_RUNNING:
        runs = list(_all_runs(kubectl, sweep))
    runs = sorted(runs, key=lambda run: (not run.overdue, run.since, run.experiment, run.seed))
    if args.output:
        say_json([run.model_dump(mode="json") for run in runs])
    elif runs:
        say(aligned([("EXPERIMENT", "SEED", "NODE", "POD", "AGE", ""), *map(_row, runs)]))
    else:
        say(f"No run is being trained. {sweep.name}: {progress_line(status)}", stderr=True)
    if len(runs) > MAX_RUNNING == sum(run.overdue for run in runs):
        say(f"At most {MAX_RUNNING} runs are marked, so more may be overdue.", stderr=True)
    return 0


def _row(run: RunningRunStatus) -> tuple[str, ...]:
    note = "overdue" if run.overdue else ""
    return run.experiment, str(run.seed), run.node, run.pod, age(run.since), note


def _all_runs(kubectl: Kubectl, sweep: SweepObject) -> Iterator[RunningRunStatus]:
    """The status is too small to hold them all, so they are read from the pods' heartbeats."""
    alive = (f"--selector={SWEEP_LABEL}={sweep.name}", "--field-selector=status.phase=Running")
    pods = {pod["metadata"]["name"] for pod in kubectl.objects("get", "pods", *alive)}
    with kubectl.store() as store:
        beats = list(_heartbeats(store, sweep, pods))
        prepared = Prepared.find(store, sweep.plan_key)
    experiments = prepared.plan.experiments if prepared and prepared.plan else ()
    names = {each.fingerprint: each.name for each in experiments}
    overdue = {(run.pod, run.seed, run.experiment) for run in sweep.status.running if run.overdue}
    for beat in beats:
        for run in beat.running:
            found = RunningRunStatus(
                experiment=names.get(run.fingerprint, run.fingerprint),
                seed=run.seed,
                node=beat.node,
                pod=beat.pod,
                since=timestamp(run.since),
            )
            late = (found.pod, found.seed, found.experiment) in overdue
            yield found.model_copy(update={"overdue": late})


def _heartbeats(store: Store, sweep: SweepObject, pods: set[str]) -> Iterator[Heartbeat]:
    """Only these pods' count, since the last heartbeat of one that was killed still lists runs."""
    for key in store.keys(sweep.heartbeats_prefix):
        if key.rpartition("/")[2].partition("-")[2].removesuffix(".json") in pods:
            with suppress(ValidationError):
                yield Heartbeat.model_validate_json(store.get(key) or b"")
