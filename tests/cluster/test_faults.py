"""Whatever is killed, and whenever, a sweep's scores are those of an undisturbed run.

SEEDSWEEP_FAULTS and SEEDSWEEP_FAULT_SEED choose how many faults strike, and their order. The sweep
starts again from an empty store each time it ends, until they all have. All the while, `gc`
removes whatever it thinks is not needed.
"""

import csv
import json
import os
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from botocore.exceptions import BotoCoreError, ClientError

from harness import tools
from harness.cluster.collector import collecting
from harness.cluster.faults import Faults
from harness.cluster.release import sweep_file
from harness.polling import wait_for

pytestmark = pytest.mark.cluster

WEIGHTS = {
    "evict_pod": 5,
    "delete_pod": 2,
    "kill_container": 2,
    "delete_job": 4,
    "kill_operator": 4,
    "second_operator": 3,
    "kill_store": 1,
    "kill_api_server": 1,
}
COUNT = int(os.environ.get("SEEDSWEEP_FAULTS", len(WEIGHTS)))
MODEL = {
    "model": "nlinear",
    "dataset": "etth1",
    # About 20 s of training, where 8 s are enough to be evicted after the first checkpoint.
    "params": {"epochs": 80, "patience": 0, "schedule": "constant"},
    "checkDeterminism": False,
}
SEEDS = 4
NOT_YET = (RuntimeError, AssertionError, BotoCoreError, ClientError)


def table(rows):
    """A list, so that a run that is there twice shows."""
    return [(r["experiment"], r["seed"], r["status"], r.get("mae") or r["score"]) for r in rows]


def undisturbed(data, folder):
    (folder / "sweep.yaml").write_text(
        json.dumps(sweep_file("calm", seeds={"count": SEEDS}, experiments=[MODEL]))
    )
    places = ("--data", data, "--store", folder / "store", "--out", folder, "--workers=1")
    tools.run(Path(sys.executable).with_name("seedsweep"), "run", folder / "sweep.yaml", *places)
    with (folder / "results.csv").open() as results:
        model = table(csv.DictReader(results))
    assert len({score for *_, score in model}) == SEEDS
    return model + [("squares", str(seed), "ok", f"{seed * seed}.5") for seed in range(SEEDS)]


def keys(release, *prefixes, delete=False):
    def attempt():
        with release.s3() as s3:
            pages = (s3.list_objects_v2(Bucket="seedsweep-default", Prefix=p) for p in prefixes)
            found = [each["Key"] for page in pages for each in page.get("Contents", [])]
            for key in found if delete else ():
                s3.delete_object(Bucket="seedsweep-default", Key=key)
        return [found]

    return wait_for("the store", attempt, seconds=300, every=2, retry_on=NOT_YET)[0]


def ended(release):
    return release.sweep("stormy").get("status", {}).get("phase") in ("Complete", "Failed")


def evict_the_model_in_mid_run(release, faults):
    """Whether that left a checkpoint. The model may have ended first."""

    times = set()

    def has_checkpoint():
        """A trainer hands over its first after some seconds."""
        beats = release.stored("sweeps/stormy/heartbeats/").values()
        times.update(b["seconds"] for b in beats if b.get("state") == "running" and b["begun"] > 0)
        return times and max(times) - min(times) > 3.5

    wait_for("the first epochs", lambda: has_checkpoint() or ended(release), seconds=600, every=1)
    for pod in release.of_sweep("pods", "stormy", step="train"):
        if "seedsweep-torch" in pod["spec"]["containers"][1]["image"] and not has_ended(pod):
            faults.evict_pod(pod)

    def outcome():
        return "saved" if keys(release, "checkpoints/") else ended(release)

    return wait_for("a checkpoint", outcome, seconds=600, every=1) == "saved"


def strike_until_the_end(release, faults, waiting, struck, draw):
    """A fault that finds nothing to strike lets one of the next few go first."""
    while waiting:
        with suppress(RuntimeError):  # what it chose has just gone
            if ended(release):
                return
            if kind := next((each for each in waiting[:6] if getattr(faults, each)()), None):
                print(time.strftime("%X"), kind)
                waiting.remove(kind)
                struck[kind] += 1
        time.sleep(draw.uniform(0, 4))  # so that faults meet the sweep in different states


@pytest.fixture
def gc(cluster):
    with collecting(cluster) as rounds:
        yield
    print(rounds)


@pytest.mark.timeout(900 + 20 * COUNT)
@pytest.mark.alone
def test_faults_lose_and_double_no_run(release, shell, data, gc, tmp_path):
    draw = random.Random(int(os.environ.get("SEEDSWEEP_FAULT_SEED", 0)))
    order = [*WEIGHTS, *draw.choices(list(WEIGHTS), list(WEIGHTS.values()), k=COUNT)][:COUNT]
    waiting, struck, rounds = draw.sample(order, COUNT), Counter(), 0
    faults = Faults(release, "stormy", draw)
    experiments = [MODEL | {"gpus": 0}, shell("squares", 'sleep 2; echo "score: $(($1 * $1)).5"')]
    sweep = sweep_file("stormy", seeds={"count": SEEDS}, experiments=experiments, parallelism=2)
    meanwhile = ThreadPoolExecutor()
    expected, checkpointed = meanwhile.submit(undisturbed, data, tmp_path), False
    try:
        while waiting or not checkpointed:
            assert checkpointed or rounds < 3, "an evicted model leaves no checkpoint"
            release.cluster.apply(sweep)
            checkpointed = checkpointed or evict_the_model_in_mid_run(release, faults)
            strike_until_the_end(release, faults, waiting, struck, draw)
            release.wait("stormy", "Complete", "Failed", seconds=900)
            status = release.completed("stormy")
            assert status["runs"] == {
                "total": 2 * SEEDS,
                "done": 2 * SEEDS,
                "failed": 0,
                "missing": 0,
            }
            assert table(results(release, status)) == expected.result()
            rounds += 1
            print(
                f"round {rounds}: {status['preemptions']} pods stopped, {len(waiting)} faults to go"
            )
            start_over(release, status)
    finally:
        meanwhile.shutdown()
        faults.operators(1)
    print(f"{struck.total()} faults in {rounds} rounds: {dict(struck)}")


def results(release, status):
    return wait_for("the results", lambda: release.results(status), seconds=300, retry_on=NOT_YET)


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def start_over(release, status):
    [prepared] = release.stored(f"sweeps/stormy/plans/{status['attempt']}").values()
    release.cluster.kubectl("delete", "seedsweep/stormy")
    wait_for("the Jobs to go", lambda: not release.of_sweep("jobs", "stormy"), seconds=300)
    # Kubernetes can leave its finalizer on an ended pod whose Job was deleted and made again.
    wait_for("the pods to end", lambda: all(map(has_ended, release.of_sweep("pods", "stormy"))))
    fingerprints = [each["fingerprint"] for each in prepared["plan"]["experiments"]]
    assert len(keys(release, *(f"runs/{each}/" for each in fingerprints), delete=True)) == 2 * SEEDS
    assert not keys(release, *(f"checkpoints/{each}/" for each in fingerprints))
    keys(release, "sweeps/stormy/", delete=True)
