"""The two programs of a cluster's pods, run here with the real driver script and a folder store."""

import os
import subprocess
import sys

from harness.project import shell, sweep_of
from seedsweep_core.driver import driver_command
from seedsweep_core.ledger import SeedGroup
from seedsweep_core.messages import Assignment, Heartbeat, PrepareRequest, load_plan
from seedsweep_core.store import open_store


def test_a_pod_trains_its_seeds_and_reports_that_it_has_finished(tmp_path):
    store = open_store(tmp_path / "store")
    (exchange := tmp_path / "exchange").mkdir()

    def program(name, **options):
        words = [f"--{key}={value}" for key, value in {"store": store.root, **options}.items()]
        return subprocess.run(
            [sys.executable, "-m", "seedsweep_jobs", name, *words],
            env=os.environ | {"JOB_COMPLETION_INDEX": "0"},
            check=True,
            stdout=subprocess.PIPE,
            text=True,
            timeout=60,
        ).stdout

    sweep = sweep_of(shell("echo score: $((SEED * MKL_NUM_THREADS))", image="a@sha256:1"))
    PrepareRequest(sweep=sweep, uid="uid").save(store, "request")
    program("prepare", request="request", output="plan")
    [experiment] = load_plan(store, "plan").experiments
    seeds = SeedGroup(fingerprint=experiment.fingerprint, seeds=[0, 1])
    Assignment(plan_key="plan", attempt="a", indexes=[[seeds]], heartbeats="beats/").save(
        store, "a"
    )
    command = [word.replace("$$", "$") for word in driver_command(str(exchange))]
    # On its way out, the driver would signal other tests' processes, which a pod does not have.
    command[2] = command[2].replace('signal KILL ""', ":").replace('signal TERM ""', ":")
    driver = subprocess.Popen(command, env={"PATH": os.environ["PATH"], "OMP_NUM_THREADS": "7"})
    try:
        log = program("run", assignment="a", exchange=exchange, gpus=0, cpus=1, masked="")
        assert driver.wait(10) == 0
    finally:
        driver.kill()
    assert "seed 1 ok: {'score': 7.0}" in log  # The threads that the pod's template set.
    [beat] = (Heartbeat.load(store, key) for key in store.keys("beats/"))
    assert (beat.state, beat.stored) == ("finished", 2)
