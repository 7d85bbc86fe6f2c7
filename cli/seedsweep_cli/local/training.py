"""Trains runs on this machine, with a display of progress and a watch on the user's files."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec

from seedsweep_cli.local.sweep import LocalSweep
from seedsweep_core.catalogue import catalogue
from seedsweep_core.errors import InputError
from seedsweep_core.ledger import SeedGroup
from seedsweep_core.plan import CommandTask, Plan
from seedsweep_core.spec import Framework, SweepSpec
from seedsweep_core.store import Store
from seedsweep_core.values import as_text
from seedsweep_jobs.launch.local import LocalLauncher
from seedsweep_jobs.prepare.matrix import expand
from seedsweep_jobs.reuse.local_tracker import EarlyTraces, LocalTracker
from seedsweep_jobs.runner.models.trainer_client import Trainer
from seedsweep_jobs.runner.runner import Runner

PACKAGES: dict[Framework, str] = {"pytorch": "torch", "tensorflow": "tensorflow"}


def check_runnable(plan: Plan, groups: list[SeedGroup]) -> None:
    due = {group.fingerprint for group in groups}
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
    tracker: LocalTracker,
    plan: Plan,
    store: Store,
    launcher: LocalLauncher,
    started: Sequence[Trainer] = (),
) -> Iterator[Callable[[list[SeedGroup]], None]]:
    """Gives a function that trains groups. Its trainers stay alive from one call to the next."""
    from seedsweep_cli.terminal.progress import Progress

    progress = Progress(store, sweep.history.record)
    runner = Runner(store, plan, sweep.attempt, launcher, progress, tracker, started)

    def train(groups: list[SeedGroup]) -> None:
        progress.expect(sum(len(group.seeds) for group in groups if not group.repeat))
        runner.run(groups)

    with (
        _stopping_on_signals(),
        tracker.watching(launcher.scratch),
        progress.kept(),
        progress.display,
    ):
        try:
            yield train
        finally:
            launcher.stop()  # Still watched, since runs may write files as they stop.


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP act like Ctrl-C, unless they are handled or ignored, as under nohup."""
    is_main = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGTERM, signal.SIGHUP) if is_main else ()
    taken = [number for number in signals if signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


class HeadStart:
    """Trainers that import torch while the plan is made."""

    def __init__(self, workers: int | None) -> None:
        self._workers = workers
        self._launcher: LocalLauncher | None = None
        self.trainers: list[Trainer] = []
        self.traces: EarlyTraces | None = None
        """Set if the trainers will run a user's module, whose inputs must be observed."""

    def begin(self, sweep: LocalSweep, spec: SweepSpec) -> None:
        """Starts trainers early on a sweep's first run, when planning has to read the data."""
        if sweep.history.revisions:
            return
        cells = expand(spec)
        if not all(
            not cell.spec.command and cell.settings.get("framework", "pytorch") == "pytorch"
            for cell in cells
        ):
            return
        launcher = self.launcher(sweep)
        if any(as_text(cell.settings.get("model")) not in catalogue().models for cell in cells):
            self.traces = EarlyTraces(launcher.scratch, sweep.workspace.folder)
            launcher.trainer_variables = self.traces.trainer_variables
        use_gpus = spec.gpus != 0 and launcher.may_have_gpus()
        count = 1 if use_gpus else self._workers or launcher.cpus
        runs = len(cells) * len(spec.seeds.values())
        self.trainers = [Trainer(launcher, "pytorch", use_gpus) for _ in range(min(count, runs))]

    def launcher(self, sweep: LocalSweep) -> LocalLauncher:
        if not self._launcher:
            self._launcher = LocalLauncher(sweep.workspace.folder, sweep.run_dirs, self._workers)
        return self._launcher

    def close(self) -> None:
        if self._launcher:
            self._launcher.close()


@contextmanager
def importing_the_report(plan: Plan) -> Iterator[None]:
    """Imports the report's code while models train, when this process has little to do.

    Not for commands, whose score readers would import the same packages in another thread.
    """
    models_only = all(each.task.kind == "engine" for each in plan.experiments)
    thread = threading.Thread(
        target=import_module, args=["seedsweep_cli.local.outputs"], daemon=True
    )
    if models_only:
        thread.start()
    yield
    if models_only:
        thread.join()
