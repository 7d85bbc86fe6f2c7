"""`seedsweep logs`: shows what one run printed, on this machine or on a cluster."""

import argparse
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from seedsweep_cli.local.history import NamedRevision, locate
from seedsweep_cli.options import (
    KUBECTL_OPTIONS,
    add_cluster_arguments,
    add_experiment_argument,
    add_revision_argument,
    add_store_argument,
    choose_experiment,
    sweep_name,
)
from seedsweep_cli.terminal import first_few, say, say_json
from seedsweep_core import layout
from seedsweep_core.errors import InputError
from seedsweep_core.history import sweep_names
from seedsweep_core.messages import Prepared
from seedsweep_core.plan import Plan, PlannedExperiment
from seedsweep_core.records import RunLog, RunRecord
from seedsweep_core.store import Store

_POLL_SECONDS = 2
_NO_LOG = (
    "The store has no log of this run. Logs are missing after `seedsweep gc --logs`, for runs that "
    "ended while the store was full, and for runs that 0.2.0 made on your own machine."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", metavar="FILE_OR_NAME", help="the sweep")
    add("--seed", type=int, required=True, metavar="N", help="the run's seed")
    add_experiment_argument(parser)
    add("-f", "--follow", action="store_true", help="keep printing until the run ends")
    add_revision_argument(parser)
    add_store_argument(parser)
    add(
        "--cluster",
        action="store_true",
        help="look on the cluster, even if the sweep also ran here",
    )
    add_cluster_arguments(parser, name=False)


@dataclass(frozen=True)
class _Run:
    store: Store
    experiment: PlannedExperiment
    seed: int
    attempt: str

    def record(self) -> RunRecord | None:
        fingerprint = self.experiment.fingerprint
        prefixes = (
            layout.runs_prefix(fingerprint),
            layout.failures_prefix(fingerprint, self.attempt),
        )
        found = (RunRecord.find(self.store, layout.seed_key(each, self.seed)) for each in prefixes)
        return next(filter(None, found), None)

    def log(self) -> RunLog | None:
        prefix = layout.logs_prefix(self.experiment.fingerprint)
        return RunLog.find(self.store, layout.seed_key(prefix, self.seed))


class _Printer:
    """Prints each part of a growing log once."""

    def __init__(self) -> None:
        self._seen: RunLog | None = None

    def show(self, log: RunLog) -> None:
        position = self._seen.length if self._seen and self._seen.writer == log.writer else 0
        if self._seen and not position:
            say("seedsweep: the run has started again", stderr=True)
        if text := log.since(position):
            say(text.removesuffix("\n"))
        self._seen = log


def main(args: argparse.Namespace) -> int:
    if args.cluster or any(getattr(args, name) for name in KUBECTL_OPTIONS):
        return _show_from_cluster(args)
    if not (args.store or "@" in args.name or Path(args.name).is_file()):
        if args.name not in sweep_names(locate("", None)[1]):
            return _show_from_cluster(args)
        if shutil.which("kubectl"):
            say(
                f"This is {args.name} on this machine. For a cluster's, add --cluster.", stderr=True
            )
    stored = NamedRevision.named(args.name, args.store, args.revision)
    run = _find_run(stored.store, stored.plan, stored.revision.attempt, args)
    return _show(run, lambda: args.follow, args)


def _show_from_cluster(args: argparse.Namespace) -> int:
    from seedsweep_cli.cluster.kubectl import Kubectl, current_status, find_revision, find_sweep

    try:
        args.name = (
            locate(args.name, None)[0] if Path(args.name).is_file() else sweep_name(args.name)
        )
    except argparse.ArgumentTypeError as error:
        raise InputError(str(error)) from None
    kubectl = Kubectl(args)
    sweep = find_sweep(kubectl, args.name)

    def goes_on() -> bool:
        now = find_sweep(kubectl, args.name) if args.follow and args.revision is None else None
        same = now is not None and sweep is not None and now.attempt == sweep.attempt
        return now is not None and same and not current_status(now).phase.is_final

    with kubectl.store() as store:
        if sweep and args.revision is None:
            attempt, key = sweep.attempt, sweep.plan_key
        else:
            revision = find_revision(store, args.name, args.revision)
            attempt, key = revision.attempt, revision.plan_key
        while not store.exists(key) and goes_on():
            time.sleep(_POLL_SECONDS)
        prepared = Prepared.find(store, key)
        if prepared is None or prepared.plan is None:
            raise InputError(
                f"{args.name} has no runs so far; `seedsweep watch {args.name}` says why"
            )
        return _show(_find_run(store, prepared.plan, attempt, args), goes_on, args)


def _show(run: _Run, goes_on: Callable[[], bool], args: argparse.Namespace) -> int:
    printer = _Printer()
    while True:
        waiting = goes_on()  # First, so that the last look at the store misses nothing.
        record, log = run.record(), run.log()
        if log and not args.output:
            printer.show(log)
        if record or not waiting:
            break
        time.sleep(_POLL_SECONDS)
    _conclude(run, record, log, as_json=bool(args.output))
    return 0


def _find_run(store: Store, plan: Plan, attempt: str, args: argparse.Namespace) -> _Run:
    if args.seed not in plan.seeds:
        seeds = first_few([str(seed) for seed in plan.seeds])
        raise InputError(f"--seed: {args.name} has no seed {args.seed}; its seeds are {seeds}")
    return _Run(store, choose_experiment(plan, args.experiment), args.seed, attempt)


def _conclude(run: _Run, record: RunRecord | None, log: RunLog | None, as_json: bool) -> None:
    is_command = run.experiment.task.kind == "command"
    text = log.since(0) if log else _in_place_of_log(record, is_command) if record else ""
    if as_json:
        head = {"experiment": run.experiment.name, "seed": run.seed, "log": text}
        say_json(head | {"record": record.model_dump(mode="json") if record else None})
        return
    if text and not log:
        say(text)
    if record and is_command and not log:
        say(_NO_LOG, stderr=True)
    if record is None:
        ending = "has no result so far"
    elif record.failure:
        ending = f"failed: {record.failure.message}"
    else:
        scores = ", ".join(f"{name} {_number(value)}" for name, value in record.metrics.items())
        warm = " (warm start)" * record.warm
        ending = f"{record.status} after {record.seconds:.3g} s on {record.host}{warm}: {scores}"
    say(f"{run.experiment.name}, seed {run.seed} {ending}", stderr=True)


def _in_place_of_log(record: RunRecord, is_command: bool) -> str:
    """A model's run never has a log, since many seeds share one process's output."""
    if is_command:
        return record.failure.log_tail if record.failure else ""
    epochs = max(map(len, record.series.values()), default=0)
    lines = [f"{name}: {value}" for name, value in record.environment.items()]
    for epoch in range(epochs):
        values = (f"{k} {_number(v[epoch])}" for k, v in record.series.items() if epoch < len(v))
        best = " (best)" if epoch + 1 == record.best_epoch else ""
        lines.append(f"epoch {epoch + 1}: {', '.join(values)}{best}")
    return "\n".join([*lines, record.failure.log_tail] if record.failure else lines)


def _number(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.6g}"
