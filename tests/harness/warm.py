"""Sweeps of scripts that import made-up packages, on this machine or through a pod's driver."""

import os
import subprocess
import sys
import textwrap
from collections import defaultdict
from contextlib import contextmanager
from importlib.resources import files

from harness.project import SCORE, sweep_of
from seedsweep_core.ledger import SeedGroup
from seedsweep_core.store import open_store
from seedsweep_core.sweep_file import parse_sweep
from seedsweep_jobs.inputs.workspace import Workspace
from seedsweep_jobs.launch.local import LocalLauncher
from seedsweep_jobs.launch.pod import PodLauncher
from seedsweep_jobs.prepare.planner import OnMachine, make_plan
from seedsweep_jobs.runner.commands.run import START_OF_TRY
from seedsweep_jobs.runner.hooks import InputTracker, Observer
from seedsweep_jobs.runner.runner import Runner

SLOW = "import time\ntime.sleep(0.25)\n"
"""A package whose import is worth sparing, and costs no CPU time."""
SEEDS = 8


class Seen(Observer):
    def __init__(self):
        self.records, self.notes, self._logs = [], [], defaultdict(str)

    def ended(self, experiment, record, repeat):
        self.records.append(record)

    def printed(self, experiment, seed, text):
        self._logs[experiment.fingerprint, seed] += text

    def note(self, experiment, text):
        self.notes.append(text)

    @property
    def warm(self):
        return [record.seed for record in self.records if record.warm]

    @property
    def scores(self):
        return [record.metrics.get("score") for record in self.records]

    @property
    def results(self):
        """All that the runs gave. The order between the two output streams is not fixed."""
        return {
            (r.fingerprint, r.seed): (
                r.metrics,
                r.failure and r.failure.message,
                sorted(self._logs[r.fingerprint, r.seed].rpartition(START_OF_TRY)[2].splitlines()),
            )
            for r in self.records
        }


@contextmanager
def pod_launcher(exchange, folder):
    script = files("seedsweep_core").joinpath("driver.sh").read_text()
    # On its way out, the driver would signal other tests' processes, which a pod does not have.
    script = script.replace('signal KILL ""', ":").replace('signal TERM ""', ":")
    # A shell reads byte by byte, so it takes a second to search all processes of this machine.
    launched = "$(grep -ls SEEDSWEEP_LAUNCH= /proc/[0-9]*/environ | cut -d/ -f1-3)"
    script = script.replace("in /proc/[0-9]*;", f"in {launched};")
    umask, command = os.umask(0o22), ["/bin/sh", "-c", script, "driver", exchange]
    with subprocess.Popen(command, cwd=folder):
        launcher = PodLauncher(exchange, gpus=0, cpus=1)
        os.umask(umask)
        try:
            yield launcher
        finally:
            for name in list(launcher._running):  # A pod's end would stop the server.
                launcher._send("kill", name)
            launcher.release_driver()


class Lab:
    def __init__(self, folder):
        self.folder, self.packages = folder / "project", folder / "site-packages"
        self.folder.mkdir()
        self._attempts = 0
        self.install(slow=SLOW)

    def install(self, **modules):
        for name, text in modules.items():
            file = self.packages / f"{name.replace('__', '/', 1)}.py"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(textwrap.dedent(text))

    def experiment(self, script, **fields):
        """In the script, <SEED> stands for the line that reads `seed` from the arguments."""
        script = textwrap.dedent(script).replace("<SEED>", "seed = int(sys.argv[1])")
        (self.folder / "train.py").write_text(f"import os, sys\n{script}")
        env = [{"name": "PYTHONPATH", "value": str(self.packages)}, *fields.pop("env", ())]
        command = [sys.executable, "train.py", "$(seed)"]
        return {"command": command, "metrics": [SCORE], "env": env, "gpus": 0, **fields}

    @contextmanager
    def launcher(self, workers=1, in_pod=False):
        self._attempts += 1
        if in_pod:
            (exchange := self.folder.parent / f"exchange-{self._attempts}").mkdir()
            with pod_launcher(exchange, self.folder) as launcher:
                yield launcher
            return
        launcher = LocalLauncher(self.folder, self.folder / "runs", workers)
        try:
            yield launcher
        finally:
            launcher.close()

    def run(self, launcher, experiment, seen=None, seeds=SEEDS):
        store, seen = open_store(self.folder.parent / f"store-{self._attempts}"), seen or Seen()
        sweep = parse_sweep(sweep_of(experiment, seeds=seeds))
        plan = make_plan(sweep, store, OnMachine(Workspace(self.folder)))
        groups = [SeedGroup(fingerprint=e.fingerprint, seeds=plan.seeds) for e in plan.experiments]
        Runner(store, plan, "attempt", launcher, seen, InputTracker()).run(groups)
        return seen

    def sweep(self, experiment, workers=1, in_pod=False, seeds=SEEDS):
        with self.launcher(workers, in_pod) as launcher:
            return self.run(launcher, experiment, seeds=seeds)

    def same_as_plain(self, script, in_pod=False, seeds=SEEDS, **fields):
        """Sweeps with warm starts and without, and returns the first if all results agree."""
        experiment = self.experiment(script, **fields)
        seen = self.sweep(experiment, in_pod=in_pod, seeds=seeds)
        all_at_once = experiment | {"warmStart": False, "runsPerGpu": seeds}
        plain = self.sweep(all_at_once, seeds, in_pod, seeds)
        for run, result in plain.results.items():
            assert seen.results[run] == result, f"{run}:\n{seen.results[run]}\n{result}"
        assert not plain.warm and not plain.notes
        return seen
