"""The programs of the prepare Job, and of the `runner` container in training pods."""

import argparse
import os
import signal
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from seedsweep_core.errors import GpuError, InputError, StoreError
from seedsweep_core.exit_codes import GPU_EXIT_CODE, STORE_EXIT_CODE
from seedsweep_core.messages import Assignment, Prepared, PrepareRequest, load_plan
from seedsweep_core.store import open_store
from seedsweep_core.store.holds import hold
from seedsweep_core.sweep_file import parse_sweep
from seedsweep_jobs.launch.base import Interrupted
from seedsweep_jobs.launch.machine import node_name, pod_name
from seedsweep_jobs.launch.pod import PodLauncher
from seedsweep_jobs.prepare.planner import OnCluster, make_plan
from seedsweep_jobs.prepare.snapshot import UnpackedSnapshot, unpack
from seedsweep_jobs.reuse.pod_tracker import PodTracker, choose_versions
from seedsweep_jobs.runner.heartbeat import PodObserver
from seedsweep_jobs.runner.hooks import InputTracker
from seedsweep_jobs.runner.runner import Runner
from seedsweep_jobs.runner.worker import Worker


def prepare(args: argparse.Namespace) -> None:
    """Stores the plan, or else the mistake in the sweep, which does not fail the Job."""
    store = open_store(args.store)
    request = PrepareRequest.load(store, args.request)
    with hold(store):  # Until the plan names the runs and data that it reuses.
        try:
            sweep = parse_sweep(request.sweep)
            with tempfile.TemporaryDirectory() as scratch:
                name = sweep.spec.snapshot
                code = UnpackedSnapshot(store, name, Path(scratch, "code")) if name else None
                site = OnCluster(request.uid, request.images, code, request.pod_template)
                plan = make_plan(sweep, store, site)
                prepared = Prepared(plan=choose_versions(store, plan, code) if code else plan)
        except InputError as error:
            prepared = Prepared(error=str(error))
        prepared.save(store, args.output)


def run(args: argparse.Namespace) -> None:
    launcher = PodLauncher(args.exchange, args.gpus, args.cpus)
    try:
        launcher.mask_variables(args.masked.split())
        store = open_store(args.store)
        assignment = Assignment.load(store, args.assignment)
        plan = load_plan(store, assignment.plan_key)
        index = int(os.environ["JOB_COMPLETION_INDEX"])
        tracker = InputTracker()
        if plan.snapshot:
            root = args.exchange / "code"
            launcher.folder = root / unpack(store, plan.snapshot, root).folder
            code = UnpackedSnapshot(store, plan.snapshot, Path(tempfile.mkdtemp(), "code"))
            tracker = PodTracker(store, code, root, *launcher.variables(["PYTHONPATH"]))
        pod = {
            "pod": pod_name(),
            "node": node_name(),
            "gpus": args.gpus,
            "device": launcher.gpu_ids(),
            "attempt": assignment.attempt,
            "avoided": assignment.avoided,
        }
        key = f"{assignment.heartbeats}{index}-{pod['pod']}.json"
        arguments = store, key, lambda: pod | {"idle_gpu": launcher.idle_gpu}
        observer = PodObserver(*arguments) if assignment.indexes else Worker(*arguments, plan)
        with observer.sending_heartbeats(), observer.kept(), closing(tracker):
            if args.default_image and isinstance(tracker, PodTracker):
                tracker.install_packages(plan, launcher)
            runner = Runner(store, plan, assignment.attempt, launcher, observer, tracker)
            if isinstance(observer, Worker):
                observer.serve(runner.train)
            else:
                runner.run(assignment.indexes[index])
        launcher.release_driver()
    finally:
        launcher.stop()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m seedsweep_jobs", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for program, options in (
        (prepare, ["store", "request", "output"]),
        (run, ["store", "assignment", "exchange", "gpus", "cpus", "masked"]),
    ):
        command = commands.add_parser(program.__name__)
        command.set_defaults(program=program)
        for name in options:
            kind = {"exchange": Path, "gpus": int, "cpus": int}.get(name, str)
            command.add_argument(f"--{name}", type=kind, required=True)
    commands.choices["run"].add_argument("--default-image", action="store_true")
    args = parser.parse_args()
    # A container's first process ignores SIGTERM by default.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        args.program(args)
    except GpuError as error:
        print(f"On node {node_name()}, {error}", file=sys.stderr)
        return GPU_EXIT_CODE
    except (InputError, StoreError) as error:
        print(f"error: {error}", file=sys.stderr)
        return STORE_EXIT_CODE if isinstance(error, StoreError) else 1
    except (KeyboardInterrupt, Interrupted):
        print("Stopped before all runs were stored.", file=sys.stderr)
        return 128 + signal.SIGTERM
    return 0


if __name__ == "__main__":
    sys.exit(main())
