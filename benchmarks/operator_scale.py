"""Measures the operator on the test cluster. Run it with PYTHONPATH=tests.

`latency` times small sweeps one after another, `large` finishes one sweep of which most runs are
stored beforehand, and `many` holds small sweeps at once. Requests and their times come from the API
server's audit log, and memory is the peak of the operator's process.
"""

import argparse
import csv
import io
import json
import re
import statistics
import time
import urllib.request
import uuid
from collections import Counter
from contextlib import nullcontext
from datetime import datetime
from pathlib import Path
from typing import Any

from harness.cluster import images
from harness.cluster.collector import collecting
from harness.cluster.release import HOME, NAMESPACES, Release, restricted_namespace, sweep_file
from harness.cluster.setup import GPUS, ready_cluster
from harness.cluster.state import AUDIT_LOG
from harness.polling import wait_for
from seedsweep_core import layout

SPACE = NAMESPACES[1]
OPERATOR = ("-n", HOME, "deployment/seedsweep-operator")
SEEDS, STORED = 100, 98
IDLE_SECONDS = 70  # longer than a watch lasts
FILL = f"""
import sys
from seedsweep_core import layout
from seedsweep_core.messages import load_plan
from seedsweep_core.records import RunRecord
from seedsweep_core.store import open_store
store = open_store(sys.argv[1])
for each in load_plan(store, sys.argv[2]).experiments:
    prefix = layout.runs_prefix(each.fingerprint)
    there = store.keys(prefix)
    def put(seed):
        outcome = dict(seed=seed, status="ok", metrics=dict(score=seed))
        record = RunRecord(fingerprint=each.fingerprint, **outcome)
        if (key := layout.seed_key(prefix, seed)) not in there:
            record.save(store, key)
    store.map(put, range({STORED}))
"""


class Bench:
    def __init__(self, release: Release) -> None:
        self.release, self.cluster = release, release.cluster
        self.image = images.load(self.cluster, images.busybox())

    def sweep(self, name: str, script: str, seeds: int, cells: list[Any], **spec: Any) -> Any:
        experiment = {
            "image": self.image,
            "command": ["/bin/sh", "-c", script, "sh", "$(seed)", "$(cell)"],
            "matrix": {"cell": cells},
            "metrics": [{"name": "score", "goal": "max", "pattern": r"score: (\S+)"}],
        }
        sweep = sweep_file(name, seeds={"count": seeds}, experiments=[experiment], **spec)
        sweep["metadata"]["namespace"] = SPACE
        return sweep

    def wait(self, phase: str, every: float = 1) -> tuple[list[Any], int]:
        """The statuses, once all sweeps are in that phase, and the largest seen, in bytes."""
        sizes = [0]

        def reached() -> Any:
            found = [each.get("status", {}) for each in self.cluster.get("seedsweeps", "-n", SPACE)]
            sizes.extend(len(json.dumps(each, separators=(",", ":"))) for each in found)
            assert all(each.get("phase") != "Failed" for each in found), found
            return all(each.get("phase") == phase for each in found) and found

        return wait_for(f"the phase {phase}", reached, seconds=7200, every=every), max(sizes)

    def clear(self) -> None:
        self.cluster.kubectl("delete", "seedsweeps", "-n", SPACE, "--all", "--wait=false")
        wait_for("the Jobs to go", lambda: not self.cluster.get("jobs", "-n", SPACE), seconds=900)

    def restart_operator(self) -> None:
        self.cluster.kubectl("rollout", "restart", *OPERATOR)
        self.cluster.kubectl("rollout", "status", *OPERATOR)

    def peak_mebibytes(self) -> float:
        status = self.cluster.kubectl("exec", *OPERATOR, "--", "cat", "/proc/1/status")
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024

    def store_requests(self) -> float:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with self.cluster.forwarded(HOME, "service/seedsweep-operator", 9090) as url:
            text = direct.open(f"{url}/metrics", timeout=60).read().decode()
        return sum(map(float, re.findall(r"store_request_duration_seconds_count\S* (\S+)", text)))

    def scores(self, status: Any) -> list[tuple[int, float]]:
        bucket, _, folder = status["report"].removeprefix("s3://").partition("/")
        with self.release.s3(SPACE) as s3:
            body = s3.get_object(Bucket=bucket, Key=f"{folder}results.csv")["Body"].read()
        rows = csv.DictReader(io.StringIO(body.decode()))
        return [(int(row["seed"]), float(row["score"])) for row in rows]

    def last_record_at(self, status: Any) -> float:
        """When the last run was stored, rounded down to the second."""
        bucket = status["report"].removeprefix("s3://").partition("/")[0]
        with self.release.s3(SPACE) as s3:
            pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix="runs/")
            return float(max(pages.search("Contents[].LastModified")).timestamp())

    def report(self, since: float, status_bytes: int) -> None:
        writes = Counter(
            what for _, what, _ in requests(since) if not what.startswith(("get", "list"))
        )
        print(f"  {time.time() - since:.0f} s; API writes: {writes.total()}, {dict(writes)}")
        print(f"  largest status: {status_bytes / 1024:.1f} KiB")
        print(f"  peak memory: {self.peak_mebibytes():.0f} MiB", flush=True)

    def report_idle(self) -> None:
        time.sleep(20)  # for the last Jobs to say that they have finished
        since, before = time.time(), self.store_requests()
        time.sleep(IDLE_SECONDS)
        to_api, to_store = len(requests(since)), self.store_requests() - before
        print(f"  in {IDLE_SECONDS} s idle: {to_api} API and {to_store:.0f} store requests")


def requests(since: float) -> list[tuple[float, str, str]]:
    """The time, the verb and resource, and the object's name of each request except watches."""
    found = []
    for entry in map(json.loads, AUDIT_LOG.read_text().split("\n")[:-1]):
        at = datetime.fromisoformat(entry["stageTimestamp"].replace("Z", "+00:00")).timestamp()
        target = entry.get("objectRef", {})
        if at >= since and entry["verb"] != "watch" and target.get("namespace") == SPACE:
            found.append((at, f"{entry['verb']} {target['resource']}", target.get("name", "")))
    return found


def latency(bench: Bench, args: argparse.Namespace) -> None:
    """Each run's score is the time at which it ended, a little before its record is stored."""
    script = 'sleep 1; read -r uptime _ </proc/uptime; echo "score: $uptime"'
    first, last = [], []
    for _ in range(args.repeats):
        sweep = bench.sweep("latency", script, 4, [uuid.uuid4().hex], parallelism=1)
        since = time.time()
        booted = since - float(Path("/proc/uptime").read_text().split()[0])
        bench.cluster.apply(sweep)
        [status], _ = bench.wait("Complete")
        jobs = [(at, name) for at, what, name in requests(since) if what == "create jobs"]
        first.append(jobs[0][0] - since)
        ended = booted + max(score for _, score in bench.scores(status))
        last.append(next(at for at, name in jobs if "-analyze-" in name) - ended)
        bench.clear()
    for label, seconds in (("kubectl apply to first Job", first), ("last run to analysis", last)):
        print(f"  {label}: median {statistics.median(seconds):.2f} s, most {max(seconds):.2f} s")


def _large_sweep(bench: Bench, args: argparse.Namespace, **spec: Any) -> Any:
    cells = [f"{number}-of-{args.experiments}" for number in range(args.experiments)]
    return bench.sweep("large", 'echo "score: $1"', SEEDS, cells, parallelism=GPUS, **spec)


def fill(bench: Bench, args: argparse.Namespace) -> None:
    """The fingerprints come from a sweep whose pods are held back, and the writes from a pod."""
    held = {"spec": {"schedulingGates": [{"name": "seedsweep.dev/held"}]}}
    bench.cluster.apply(_large_sweep(bench, args, podTemplate=held))
    [status], _ = bench.wait("Training")
    [prepare] = bench.cluster.get("jobs", "-n", SPACE, "--selector=seedsweep.dev/step=prepare")
    bench.clear()
    pod = prepare["spec"]["template"]["spec"] | {"restartPolicy": "OnFailure"}
    [container] = pod["containers"]
    store, plan = container["command"][-1], layout.plan_key("large", status["attempt"])
    container["command"] = ["python", "-c", FILL, store, plan]
    head = {"name": "fill", "namespace": SPACE}
    bench.cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": head, "spec": pod})

    def filled() -> bool:
        return bool(bench.cluster.get("pod/fill", "-n", SPACE)["status"]["phase"] == "Succeeded")

    wait_for("the records", filled, seconds=7200, every=10)
    bench.cluster.kubectl("delete", "pod/fill", "-n", SPACE)


def large(bench: Bench, args: argparse.Namespace) -> None:
    """Finishes the large sweep whose runs `fill` has mostly stored, with `gc` running beside it."""
    bench.restart_operator()
    since = time.time()
    bench.cluster.apply(_large_sweep(bench, args))
    bench.wait("Training")  # Until it has a plan, the runs from `fill` belong to no sweep.
    with nullcontext("no gc") if args.no_gc else collecting(bench.cluster, SPACE) as rounds:
        [status], size = bench.wait("Complete", every=4)
        bench.report(since, size)
    print(f"  {rounds}")
    for at, what, name in requests(since):
        if what == "create jobs":
            print(f"  Job {name} at {at - since:.1f} s")
    print(f"  last record at {bench.last_record_at(status) - since:.1f} s")
    expected = {(seed, seed): args.experiments for seed in range(SEEDS)}
    assert Counter(bench.scores(status)) == expected
    print(f"  {status['progress']} runs, each once and with its score")
    bench.report_idle()
    bench.clear()


def many(bench: Bench, args: argparse.Namespace) -> None:
    """No GPU is offered, so they all go through `prepare` and then wait at once."""
    bench.restart_operator()
    bench.cluster.advertise_gpus(0)
    since, run = time.time(), uuid.uuid4().hex
    names = [f"small-{number}" for number in range(args.sweeps)]
    script = 'echo "score: $1"'
    bench.cluster.apply(*(bench.sweep(n, script, 1, [run + n], parallelism=1) for n in names))
    try:
        _, size = bench.wait("Training", every=10)
        print(f"  {args.sweeps} sweeps wait for a GPU")
        bench.report(since, size)
        bench.clear()
    finally:
        bench.cluster.advertise_gpus(GPUS)


def main() -> None:
    parts = {part.__name__: part for part in (latency, fill, large, many)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--experiments", type=int, default=1000)
    parser.add_argument("--sweeps", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--no-gc", action="store_true", help="run no `gc` beside the large sweep")
    args = parser.parse_args()
    with ready_cluster() as cluster:
        release = Release(cluster)
        cluster.apply(*map(restricted_namespace, [HOME, *NAMESPACES]))
        release.helm("upgrade", "--install")
        bench = Bench(release)
        for name in args.parts:
            print(name, flush=True)
            parts[name](bench, args)


if __name__ == "__main__":
    main()
