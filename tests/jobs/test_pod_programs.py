"""The two programs of a cluster's pods, run here with the real driver script and a folder store."""

import contextlib
import os
import subprocess
import sys
from datetime import datetime, timezone

import pytest

from harness.polling import wait_for
from harness.project import shell, sweep_of
from seedsweep_core import ledger
from seedsweep_core.driver import driver_command
from seedsweep_core.ledger import SeedGroup
from seedsweep_core.messages import Assignment, Grant, Heartbeat, PrepareRequest, load_plan
from seedsweep_core.store import open_store


class Pod:
    def __init__(self, folder):
        self.folder, self.store = folder, open_store(folder / "store")

    def program(self, name, **options):
        options["store"] = self.store.root
        words = [f"--{key}={value}" for key, value in options.items()]
        return subprocess.Popen(
            [sys.executable, "-m", "seedsweep_jobs", name, *words],
            env=os.environ | {"JOB_COMPLETION_INDEX": "0", "POD_NAME": "pod"},
            stdout=subprocess.PIPE,
            text=True,
        )

    def prepare(self, script, **fields):
        sweep = sweep_of(shell(script, image="a@sha256:1", **fields), seeds=20)
        PrepareRequest(sweep=sweep, uid="uid").save(self.store, "request")
        self.program("prepare", request="request", output="plan").communicate(timeout=60)
        self.fingerprint = load_plan(self.store, "plan").experiments[0].fingerprint

    def group(self, seeds):
        return SeedGroup(fingerprint=self.fingerprint, seeds=seeds)

    @contextlib.contextmanager
    def running(self, indexes=(), gpus=0):
        assignment = Assignment(plan_key="plan", attempt="a", indexes=indexes, heartbeats="beats/")
        assignment.save(self.store, "a")
        (exchange := self.folder / "exchange").mkdir()
        command = [word.replace("$$", "$") for word in driver_command(str(exchange))]
        # On its way out, the driver would signal other tests' processes, which a pod does not have.
        command[2] = command[2].replace('signal KILL ""', ":").replace('signal TERM ""', ":")
        variables = {"PATH": f"{self.folder}:{os.environ['PATH']}", "OMP_NUM_THREADS": "7"}
        driver = subprocess.Popen(command, env=variables)
        runner = self.program(
            "run", assignment="a", exchange=exchange, gpus=gpus, cpus=1, masked=""
        )
        try:
            yield
            self.log = runner.communicate(timeout=60)[0]
            assert (runner.returncode, driver.wait(10)) == (0, 0)
        finally:
            driver.kill()
            runner.kill()

    def says(self, holds):
        def beat():
            found = Heartbeat.find(self.store, "beats/0-pod.json")
            return found and holds(found) and found

        return wait_for("a heartbeat", beat, every=0.02)

    def grant(self, number, seeds=(), **fields):
        groups = [self.group(seeds)] * bool(seeds)
        grant = Grant(number=number, at=datetime.now(timezone.utc), groups=groups, **fields)
        grant.save(self.store, "beats/0-pod.grant")

    def tally(self):
        return ledger.read_tally(self.store, self.fingerprint, [*range(20)], "a")


@pytest.fixture
def pod(tmp_path):
    return Pod(tmp_path)


def test_a_pod_trains_its_seeds_and_reports_that_it_has_finished(pod):
    pod.prepare("echo score: $((SEED * MKL_NUM_THREADS))")
    with pod.running([[pod.group([0, 1])]]):
        beat = pod.says(lambda beat: beat.state == "finished")
    assert "seed 1 ok: {'score': 7.0}" in pod.log  # The threads that the pod's template set.
    assert beat.stored == 2


def test_a_pod_asks_for_seeds_gives_back_what_it_has_not_begun_and_finishes_the_rest(pod):
    smi = pod.folder / "nvidia-smi"
    smi.write_text("#!/bin/sh\necho 'GPU 0: NVIDIA H100 (UUID: GPU-12ab-34)'")
    smi.chmod(0o755)
    gate = pod.folder / "gate"
    script = f"while [ $SEED != 0 ] && [ ! -e {gate} ]; do sleep 0.05; done; echo score: 1"
    pod.prepare(script, runsPerGpu=2)
    with pod.running(gpus=1):
        assert pod.says(lambda beat: beat.idle and beat.wanted).device == "GPU-12ab-34"
        pod.grant(1, [0, 1, 2, 3, 4])
        beat = pod.says(lambda beat: {run.seed for run in beat.running} == {1, 2})
        assert (beat.stored, beat.waiting, beat.idle) == (1, [pod.group([3, 4])], False)
        pod.grant(2, recall=True)
        assert not pod.says(lambda beat: beat.granted == 2).waiting
        pod.grant(3, [9])
        pod.says(lambda beat: beat.granted == 3)
        pod.grant(4, leave=True)
        pod.says(lambda beat: beat.granted == 4)
        gate.touch()
    assert pod.tally().done == {0, 1, 2}


@pytest.mark.parametrize(("proven", "failed"), [(False, 5), (True, 8)])
def test_a_pod_gives_up_an_experiment_unless_it_has_worked_elsewhere(pod, proven, failed):
    pod.prepare("exit 1")
    with pod.running():
        pod.grant(1, [*range(8)], proven=[pod.fingerprint] * proven)
        beat = pod.says(lambda beat: beat.stored and beat.idle and not beat.waiting)
        pod.grant(2, leave=True)
    assert (beat.streak, len(beat.bad), len(pod.tally().failed)) == (failed,) * 3
