"""Lets the slow parts of a short sweep overlap: imports, reading the data, and training."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from seedsweep_cli.local_sweep import LocalSweep
from seedsweep_core.catalogue import catalogue
from seedsweep_core.plan import Plan
from seedsweep_core.spec import SweepSpec
from seedsweep_core.values import as_text
from seedsweep_jobs.launch.local import LocalLauncher
from seedsweep_jobs.prepare.matrix import expand
from seedsweep_jobs.runner.trainer_client import Trainer


class HeadStart:
    """Trainers that import torch while the plan is made."""

    def __init__(self, workers: int | None) -> None:
        self._workers = workers
        self._launcher: LocalLauncher | None = None
        self.trainers: list[Trainer] = []

    def begin(self, sweep: LocalSweep, spec: SweepSpec) -> None:
        """Only on a sweep's first run, which reads its data. Later plans take a moment.

        And only for built-in models, since a user's module is watched from its trainer's start.
        """
        if sweep.history.revisions:
            return
        cells = expand(spec)
        if not all(
            as_text(cell.settings.get("model")) in catalogue().models
            and cell.settings.get("framework", "pytorch") == "pytorch"
            for cell in cells
        ):
            return
        launcher = self.launcher(sweep)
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
    """While models train, this process has little to do. A command's score readers import too."""
    models_only = all(each.task.kind == "engine" for each in plan.experiments)
    thread = threading.Thread(
        target=import_module, args=["seedsweep_cli.local_outputs"], daemon=True
    )
    if models_only:
        thread.start()
    yield
    if models_only:
        thread.join()
