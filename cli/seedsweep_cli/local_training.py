"""Trains packs on this machine, with a display of progress and a watch on the user's files."""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

from seedsweep_cli.local_sweep import LocalSweep
from seedsweep_core.errors import InputError
from seedsweep_core.ledger import SeedGroup
from seedsweep_core.plan import CommandTask, Plan
from seedsweep_core.spec import Framework
from seedsweep_core.store import Store
from seedsweep_jobs.launch.local import LocalLauncher
from seedsweep_jobs.reuse.tracker import Tracker
from seedsweep_jobs.runner.runner import Runner
from seedsweep_jobs.runner.trainer_client import Trainer

PACKAGES: dict[Framework, str] = {"pytorch": "torch", "tensorflow": "tensorflow"}


def check_runnable(plan: Plan, packs: list[SeedGroup]) -> None:
    due = {pack.fingerprint for pack in packs}
    for experiment in (each for each in plan.experiments if each.fingerprint in due):
        if not isinstance(experiment.task, CommandTask):
            if not find_spec(package := PACKAGES[experiment.task.framework]):
                raise InputError(f"{experiment.name} needs {package}: pip install {package}")
            continue
        for variable in experiment.task.env:
            if variable.value_from and variable.name not in os.environ:
                raise InputError(
                    f"spec.experiments[{experiment.entry}].env: {variable.name} has `valueFrom`, "
                    "which only a cluster can read; export it in your shell"
                )


@contextmanager
def training(
    sweep: LocalSweep,
    tracker: Tracker,
    plan: Plan,
    store: Store,
    launcher: LocalLauncher,
    started: Sequence[Trainer] = (),
) -> Iterator[Callable[[list[SeedGroup]], None]]:
    """Gives a function that trains packs. Its trainers stay alive from one call to the next."""
    from seedsweep_cli.progress import Progress

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # Under nohup, a hang-up stays ignored.
            signal.signal(number, signal.default_int_handler)
    progress = Progress(store, sweep.history.record)
    runner = Runner(store, plan, sweep.attempt, launcher, progress, tracker, started)

    def train(packs: list[SeedGroup]) -> None:
        progress.expect(sum(len(pack.seeds) for pack in packs if not pack.repeat))
        runner.run(packs)

    with tracker.watching(launcher.scratch), progress.kept(), progress.display:
        try:
            yield train
        finally:
            launcher.stop()  # What runs write as they are stopped is theirs too.
