"""Sweeps, `gc` and `delete` race on one store, and take turns at random after each request.

The sweeps note every key that they wrote or reused. Those keys must stay for as long as the sweep
runs or its revision is kept, however short the retention and wherever a removal is cut short.
"""

import itertools
import json
import os
import random
import threading
import time
from contextlib import ExitStack, suppress
from datetime import datetime, timezone

import pytest

from seedsweep_core import layout
from seedsweep_core.errors import InputError, StoreError
from seedsweep_core.history import Revision, kept, revisions
from seedsweep_core.messages import Prepared
from seedsweep_core.plan import Plan
from seedsweep_core.store import Entry, Store, holds
from seedsweep_core.sweep_object import SweepObject
from seedsweep_core.upkeep import collector
from seedsweep_core.upkeep.collector import collect
from seedsweep_core.upkeep.deletion import Deletion, Target
from seedsweep_core.upkeep.garbage import DAY, Retention
from seedsweep_core.upkeep.needs import Needs
from seedsweep_core.values import digest

HISTORIES = int(os.environ.get("SEEDSWEEP_HISTORIES", 60))
NOT_OURS = {
    "datasets/mine.csv",
    "usage/a-1.json",
    "later-release/x",
    "logs/notes.txt",
    "runs/my-own/1.json",
    "data/table.npz",
    f"environments/pins/{digest(0)}.json",
}
AT_ONCE = Retention(unused=0, snapshots=0, checkpoints=0, interim=0)


class Scheduler:
    """Runs one thread at a time, so that a seed decides how their requests interleave."""

    def __init__(self, draw):
        self._draw, self._gates, self._errors = draw, {}, []
        self._done = threading.Event()

    def run(self, actors):
        def act(actor):
            self._gates[threading.current_thread()].acquire()
            try:
                actor()
            except BaseException as error:
                self._errors.append(error)
            del self._gates[threading.current_thread()]
            self._wake()

        threads = [threading.Thread(target=act, args=(each,), daemon=True) for each in actors]
        self._gates = {each: threading.Semaphore(0) for each in threads}
        self._done.clear()
        for each in threads:
            each.start()
        self._wake()
        assert self._done.wait(60)
        if self._errors:
            raise self._errors[0]

    def pause(self, chance=1):
        gate = self._gates.get(threading.current_thread())
        if gate and self._draw.random() < chance:
            self._wake()
            gate.acquire()

    def _wake(self):
        self._draw.choice([*self._gates.values()]).release() if self._gates else self._done.set()


class RacedStore(Store):
    url = "s3://raced"

    def __init__(self, pause=lambda: None):
        self.contents, self.times, self.pause, self.requests = {}, {}, pause, 0
        self.deletions_until_crash = -1

    def _request(self):
        self.requests += 1
        self.pause()
        return self.contents

    def get(self, key):
        return self._request().get(key)

    def put(self, key, content):
        self._request()[key], self.times[key] = content, time.time()

    def put_if_absent(self, key, content):
        if key not in self._request():
            self.contents[key], self.times[key] = content, time.time()

    def delete(self, key):
        self._request().pop(key, None)

    def delete_many(self, keys):
        for key in keys:
            self.deletions_until_crash -= 1
            if self.deletions_until_crash == 0:
                raise StoreError("the connection ended")
            self.delete(key)

    def exists(self, key):
        return key in self._request()

    def keys(self, prefix):
        return sorted(key for key in self._request() if key.startswith(prefix))

    def entries(self, prefix):
        """In two pages, between which others write."""
        first = [key for key in self.keys(prefix) if key < "s"]
        page = [Entry(key, len(self.contents[key]), self.times[key]) for key in first]
        rest = [key for key in self.keys(prefix) if key >= "s"]
        return page + [Entry(key, len(self.contents[key]), self.times[key]) for key in rest]

    upload = download = None


def plan_of(name, fingerprints, data="", snapshot=None, baseline=None):
    task = {"kind": "engine", "factory": "m:f", "arguments": {}, "recipe": {}, "data": data}
    common = {"factors": {}, "metrics": [], "ingredients": {}, "check_determinism": False}
    experiments = [
        common | {"name": each, "fingerprint": each, "task": task, "entry": 0, "image": None}
        for each in fingerprints
    ]
    gate = {"expectation": {"baseline": "other"}, "experiments": [0]}
    gates = [gate | {"baseline": baseline}] if baseline else []
    return Plan(
        name=name,
        seeds=[0],
        experiments=experiments,
        compare_within=[],
        snapshot=snapshot,
        gates=gates,
    )


class World:
    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.scheduler, often = Scheduler(self.draw), self.draw.choice([0.03, 0.1, 0.5])
        self.store = RacedStore(lambda: self.scheduler.pause(often))
        self.objects, self.needed, self.running = {}, {}, set()
        self.numbers = itertools.count()
        for key in NOT_OURS:
            self.store.put(key, b"mine")

    def list_sweeps(self):
        self.store.pause()
        return [SweepObject(each) for each in self.objects.values()]

    def use(self, used, key, content=b"x"):
        """As the product does with all that is named by its content: writes it only if absent."""
        self.store.put_if_absent(key, content)
        used.add(key)

    def submit(self, name, used):
        snapshot, arrays, wheel = (digest([k, self.draw.randrange(2)]) for k in "saw")
        snapshot = digest([snapshot, arrays, wheel])
        with holds.hold(self.store):
            self.use(used, f"{layout.wheel_prefix(wheel)}0")
            self.use(used, layout.snapshot_arrays_key(arrays))
            self.use(used, layout.snapshot_archive_key(snapshot))
            self.use(used, layout.snapshot_key(snapshot), json.dumps([arrays, wheel]).encode())
            head = {"name": name, "namespace": "lab", "uid": next(self.numbers), "generation": 1}
            self.objects[name] = {"metadata": head, "spec": {"snapshot": snapshot}}
        return SweepObject(self.objects[name])

    def prepare(self, name, snapshot, used):
        """Reuses the runs of one of a few fingerprints, and copies those of another."""
        store, draw = self.store, self.draw
        own, other = map(digest, draw.sample(range(4), 2))
        data, baseline = digest(["d", draw.randrange(3)]), layout.baseline_key(digest([own]))
        self.use(used, layout.data_key(data))
        self.use(used, baseline)
        self.use(used, f"versions/{own}/1.json", b'{"fingerprint":"%b"}' % own.encode())
        for seed in range(3):
            key, source = (layout.seed_key(layout.runs_prefix(f), seed) for f in (own, other))
            if record := store.get(key) or store.get(source):
                self.use(used, key, record)
                used.add(json.loads(store.contents[key])["file"])
        return plan_of(name, [own], data, snapshot, baseline)

    def train(self, fingerprint, used):
        store, project, part = self.store, digest(["p", fingerprint]), digest(["i", fingerprint])
        for seed in range(self.draw.randint(1, 3)):
            if store.exists(key := layout.seed_key(layout.runs_prefix(fingerprint), seed)):
                continue
            store.put(checkpoint := f"checkpoints/{fingerprint}/{seed}.npz", b"x")
            for _ in range(self.draw.randint(1, 2)):  # The first try may be lost with its pod.
                prefix = layout.try_prefix(fingerprint, seed, f"{next(self.numbers)}")
                store.put(file := f"{prefix}model.pt", b"x")
            record = {"files": {"prefix": prefix}}
            if self.draw.random() < 0.5:
                store.put(file := f"run-dirs/{fingerprint}/{seed}/model.pt", b"x")
                record = {"run_dir": f"/home/.seedsweep/run-dirs/{fingerprint}/{seed}"}
            assert store.exists(checkpoint)
            self.use(used, layout.inputs_key(project))
            self.use(used, layout.inputs_key(part), project.encode())
            self.use(used, f"versions/{fingerprint}/1/{part}")
            self.use(used, layout.seed_key(layout.logs_prefix(fingerprint), seed))
            self.use(used, key, json.dumps(record | {"file": file}).encode())
            used.add(json.loads(store.contents[key])["file"])

    def sweep(self, name):
        """On the cluster if its name says so, and else as `seedsweep run`."""
        store, used, report = self.store, set(), ""
        with ExitStack() as stack:
            if name.startswith("cluster"):
                sweep = self.submit(name, used)
                attempt, report = (
                    sweep.attempt,
                    f"{layout.sweep_prefix(name)}reports/{sweep.attempt}",
                )
                self.use(notes := set(), sweep.request_key)
                with holds.hold(store):
                    plan = self.prepare(name, sweep.body["spec"]["snapshot"], used)
                    Prepared(plan=plan).save(store, sweep.plan_key)
                self.use(notes, f"{sweep.heartbeats_prefix}a/0-pod.json")
            else:
                attempt, notes = str(next(self.numbers)), set()
                lease = stack.enter_context(holds.hold(store))
                plan = self.prepare(name, None, used)
                lease.narrow(Needs.of(plan).model_dump_json().encode())
            self.train(plan.experiments[0].fingerprint, used)
            key = layout.plan_key(name, attempt)
            if self.draw.random() < 0.7:  # Or else it is given up before it has a revision.
                self.use(used, key, Prepared(plan=plan).model_dump_json().encode())
                if report:
                    self.use(used, f"{report}/report.html")
                at = datetime.now(timezone.utc)
                revision = Revision(
                    at=at, attempt=attempt, plan_key=key, report=report, done=1, total=1
                )
                revision.store_for(store, name)
                self.needed[name, key] = used
            assert not (used | notes) - store.contents.keys()
        if report and (name, key) in self.needed and self.draw.random() < 0.5:
            status = {"attempt": attempt, "specDigest": sweep.spec_digest, "phase": "Complete"}
            self.objects[name] = sweep.body | {"status": status | {"report": f"s3://r/{report}/"}}
        else:
            self.objects.pop(name, None)

    def gc(self):
        with suppress(StoreError):
            retention = self.draw.choice([AT_ONCE, AT_ONCE, Retention()])
            collect(self.store, retention, self.list_sweeps)

    def delete(self):
        name = self.draw.choice(NAMES)
        known = kept(revisions(self.store, name))
        number = self.draw.choice([None, *known])
        before = [key for key in self.needed if key[0] == name]
        with suppress(InputError, StoreError):
            Deletion(self.store, [Target(name, number)], self.list_sweeps).carry_out()
        # A whole sweep's deletion may also take a revision that was made while it looked.
        meant = [(name, known[number].plan_key)] if number else [*before, *self.needed]
        left = {each.plan_key for each in kept(revisions(self.store, name)).values()}
        for key in meant:
            if key[0] == name and key[1] not in left:
                self.needed.pop(key, None)

    def check(self):
        contents = self.store.contents
        for (name, key), used in self.needed.items():
            assert key in {each.plan_key for each in kept(revisions(self.store, name)).values()}
            assert used - contents.keys() == set()
        assert not NOT_OURS - contents.keys()


NAMES = ["cluster-a", "cluster-b", "local-a", "local-b"]


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_nothing_needed_is_ever_removed_and_all_else_is(seed, monkeypatch):
    world = World(seed)
    store, draw = world.store, world.draw
    monkeypatch.setattr(holds.time, "sleep", lambda _: world.scheduler.pause())
    monkeypatch.setattr(collector, "_BATCH", 3)
    for _ in range(6):
        store.deletions_until_crash = draw.choice([-1, draw.randint(1, 20)])
        sweeps = [lambda name=name: world.sweep(name) for name in draw.sample(NAMES, 2)]
        world.scheduler.run([*sweeps, world.gc, draw.choice([world.gc, world.delete])])
        world.check()
        days = draw.choice([0, 0, 30])
        store.times = {key: written - days * DAY for key, written in store.times.items()}

    store.deletions_until_crash = -1
    world.objects.clear()
    foreseen = collect(store, AT_ONCE, world.list_sweeps, dry_run=True)
    assert sorted(collect(store, AT_ONCE, world.list_sweeps)) == sorted(foreseen)
    world.check()
    names = {key.split("/")[1] for key in store.keys(layout.SWEEPS_PREFIX)}
    Deletion(store, [*map(Target, names)], world.list_sweeps).carry_out()
    collect(store, AT_ONCE, world.list_sweeps)
    assert store.contents.keys() == NOT_OURS


def test_a_sweep_that_is_not_prepared_yet_holds_up_removals_unless_it_waits():
    world = World(seed=1)
    store, status = world.store, {"conditions": []}
    world.sweep("local-a")
    spec = {"expect": [{"baseline": "local-a"}]}
    new = world.submit("cluster-a", set()).body | {"status": status}
    world.objects["cluster-a"] = new | {"spec": new["spec"] | spec}
    store.put(unused := f"runs/{digest('unused')}/0.json", b"{}")
    with pytest.raises(holds.StoreBusy, match="cluster-a is starting"):
        collect(store, AT_ONCE, world.list_sweeps, patience=0)
    since = {"observedGeneration": 1, "lastTransitionTime": "2027-01-01T00:00:00Z"}
    status["conditions"].append({"type": "Waiting", "status": "True", "reason": "Queued"} | since)
    assert unused in [each.key for each in collect(store, AT_ONCE, world.list_sweeps, patience=0)]
    assert store.exists(layout.snapshot_key(new["spec"]["snapshot"]))
    with pytest.raises(InputError, match="cluster-a has local-a as its baseline"):
        Deletion(store, [Target("local-a")], world.list_sweeps).carry_out()
    with pytest.raises(InputError, match="is a cluster's store"):
        store.put(SweepObject(new).request_key, b"{}")
        collect(store, AT_ONCE)
    world.check()


def test_the_requests_of_gc_do_not_grow_with_the_runs_that_stay():
    def requests(seeds):
        store, fingerprints = RacedStore(), [digest(number) for number in range(11)]
        key, at = layout.plan_key("large", "a"), datetime.now(timezone.utc)
        Prepared(plan=plan_of("large", fingerprints[1:])).save(store, key)
        Revision(at=at, attempt="a", plan_key=key, done=0, total=0).store_for(store, "large")
        for each, seed in itertools.product(fingerprints[1:], range(seeds)):
            store.put(f"runs/{each}/{seed}.json", b"{}")
            store.put(f"files/{each}/{seed}/try/model.pt", b"x")
        store.put(unused := f"runs/{fingerprints[0]}/0.json", b"{}")
        store.requests = 0
        assert [each.key for each in collect(store, AT_ONCE)] == [unused]
        return store.requests

    assert requests(2) == requests(200)
