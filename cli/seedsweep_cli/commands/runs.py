"""`seedsweep runs`: lists the runs that a sweep is training on a cluster."""

import argparse
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone

from pydantic import ValidationError

from seedsweep_cli.cluster.kubectl import Kubectl, current_status, require_sweep
from seedsweep_cli.options import add_cluster_arguments
from seedsweep_cli.terminal import aligned, say, say_json
from seedsweep_cli.terminal.status import age, progress_line
from seedsweep_core.messages import Heartbeat, Prepared
from seedsweep_core.overdue import Overdue
from seedsweep_core.status import MAX_RUNNING, Phase, RunningRunStatus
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
    # The status holds only a few runs, and none while pods go on training after an invalid edit.
    if len(runs) >= MAX_RUNNING or (status.phase is Phase.FAILED and not status.report):
        runs = list(_all_runs(kubectl, sweep))
    runs = sorted(runs, key=lambda run: (not run.overdue, run.since, run.experiment, run.seed))
    if args.output:
        say_json([run.model_dump(mode="json") for run in runs])
    elif runs:
        say(aligned([("EXPERIMENT", "SEED", "NODE", "POD", "AGE", ""), *map(_row, runs)]))
    else:
        say(f"No run is being trained. {sweep.name}: {progress_line(status)}", stderr=True)
    return 0


def _row(run: RunningRunStatus) -> tuple[str, ...]:
    note = "overdue" if run.overdue else ""
    return run.experiment, str(run.seed), run.node, run.pod, age(run.since), note


def _all_runs(kubectl: Kubectl, sweep: SweepObject) -> Iterator[RunningRunStatus]:
    """From the heartbeats of running pods, since the last one of a killed pod still lists runs."""
    alive = (f"--selector={SWEEP_LABEL}={sweep.name}", "--field-selector=status.phase=Running")
    pods = {pod["metadata"]["name"] for pod in kubectl.objects("get", "pods", *alive)}
    if not pods:
        return
    with kubectl.store() as store:
        beats = list(_heartbeats(store, sweep))
        prepared = Prepared.find(store, sweep.plan_key)
    experiments = prepared.plan.experiments if prepared and prepared.plan else ()
    names = {each.fingerprint: each.name for each in experiments}
    overdue = Overdue(beats, datetime.now(timezone.utc))
    for beat in beats:
        for run in beat.running if beat.pod in pods else ():
            yield RunningRunStatus(
                experiment=names.get(run.fingerprint, run.fingerprint),
                seed=run.seed,
                node=beat.node,
                pod=beat.pod,
                since=timestamp(run.since),
                overdue=overdue(run),
            )


def _heartbeats(store: Store, sweep: SweepObject) -> Iterator[Heartbeat]:
    keys = [key for key in store.keys(sweep.heartbeats_prefix) if key.endswith(".json")]
    for content in store.get_many(keys):
        with suppress(ValidationError):
            yield Heartbeat.model_validate_json(content or b"")
