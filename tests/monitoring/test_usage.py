"""GPU time is counted once, from a pod's placement to its end, whatever happens to operators."""

import random
from dataclasses import dataclass
from datetime import timedelta

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from harness import tools
from harness.history import MemoryStore
from harness.polling import wait_for
from harness.sweeps import NOW, sweep_object
from seedsweep_core.status import Status
from seedsweep_core.sweep_object import OWNER_ANNOTATION
from seedsweep_operator.metrics.usage import MAX_OWNERS, Usage
from seedsweep_operator.model.gpu_time import hold_of
from seedsweep_operator.model.job_view import JobView, PodView, timestamp
from seedsweep_operator.model.observation import Observation

KEY = "lab", "study"


def at(second):
    return NOW + timedelta(seconds=second)


@dataclass
class Pod:
    placed: int
    ended: int
    gpus: int = 1
    resource: str = "nvidia.com/gpu"

    def view(self, second):
        placed = {"status": "True", "lastTransitionTime": timestamp(at(self.placed))}
        status = {"conditions": [{"type": "PodScheduled", **placed}] * (second >= self.placed)}
        if second >= self.ended:
            end = {"terminated": {"finishedAt": timestamp(at(self.ended))}}
            status |= {"phase": "Succeeded", "containerStatuses": [{"name": "train", "state": end}]}
        limits = {"cpu": "500m", self.resource: str(self.gpus)}
        spec = {"containers": [{"name": "runner"}, {"resources": {"limits": limits}}]}
        return PodView(status, uid=str(id(self)), spec=spec)


class Lab:
    """A namespace with one sweep at a time."""

    def __init__(self, *pods):
        self.store, self.pods, self.orphans = MemoryStore(), list(pods), []
        self.second, self.listings, self.uid, self.owner = 0, 0, "first", "ada"

    def operator(self, load=True):
        usage = Usage("example.com/gpu", lambda _: self.store, self._list)
        if load:
            usage.load("lab")
        return usage

    def _list(self, namespace, name):
        self.listings += 1
        return [pod.view(self.second) for pod in self.pods + self.orphans]

    def look(self, usage, second):
        """One pass. Returns the status, if the sweep exists."""
        self.second = second
        if self.uid is None:
            return usage.count(KEY, None, at(second))
        sweep = sweep_object()
        sweep.body["metadata"] |= {"uid": self.uid, "annotations": {OWNER_ANNOTATION: self.owner}}
        seen = Observation(sweep, at(second), [JobView({}, [p.view(second) for p in self.pods])])
        usage.count(KEY, seen, seen.now)
        return usage.counted(KEY, seen, Status())

    def delete_sweep(self):
        self.uid, self.pods, self.orphans = None, [], self.pods


def served(usage):
    """The counter, and then the GPUs that are held, by owner."""
    return [{s.labels["owner"]: s.value for s in family.samples} for family in usage.collect()]


def test_time_runs_from_placement_to_the_end_for_every_kind_of_gpu():
    slices, others = Pod(10, 20, 2, "nvidia.com/mig-1g.10gb"), Pod(10, 11, 1, "example.com/gpu")
    lab = Lab(Pod(5, 20), slices, others, Pod(0, 99, 0), Pod(0, 99, 1, "example.com/nic"))
    usage = lab.operator()
    assert (lab.look(usage, 4).gpu_seconds, usage.delay(KEY), lab.store.contents) == (0, None, {})
    status = lab.look(usage, 12)
    assert (status.gpu_seconds, status.gpus) == (7 + 4 + 1, 3)
    assert served(usage) == [{"ada": 12}, {"ada": 3}]
    status = lab.look(usage, 500)
    assert (status.gpu_seconds, status.gpus, usage.delay(KEY)) == (15 + 20 + 1, 0, None)
    assert (served(usage), lab.listings) == ([{"ada": 36}, {"ada": 0}], 0)


def test_a_pod_that_reports_no_end_stops_counting():
    running = Pod(0, 999).view(1)
    assert hold_of(PodView(running.status, deletion_time=at(30)), 1).end == at(30)
    ready = {"type": "Ready", "lastTransitionTime": timestamp(at(40))}
    unknown = {"name": "train", "state": {"terminated": {"finishedAt": None}}}
    conditions = [*running.status["conditions"], ready]
    evicted = {"phase": "Failed", "conditions": conditions, "containerStatuses": [unknown]}
    assert hold_of(PodView(evicted), 1).end == at(40)


def test_a_deleted_sweeps_pods_count_until_they_stop_even_beside_the_next_of_its_name():
    lab = Lab(Pod(0, 30))
    usage = lab.operator()
    lab.look(usage, 10)
    lab.delete_sweep()
    lab.look(usage, 12)
    assert usage.delay(KEY)
    lab.uid, lab.owner, lab.pods = "second", "bob", [Pod(20, 25)]
    assert [lab.look(usage, second).gpu_seconds for second in (22, 31)] == [2, 5]
    lab.delete_sweep()
    lab.look(usage, 40)
    assert usage.delay(KEY) is None
    assert served(usage) == served(lab.operator()) == [{"ada": 30, "bob": 5}, {"ada": 0, "bob": 0}]


def test_a_sweep_that_changes_hands_leaves_its_past_with_its_first_owner():
    lab = Lab(Pod(0, 30))
    usage = lab.operator()
    lab.look(usage, 10)
    lab.owner = ""
    assert lab.look(usage, 40).gpu_seconds == 30
    assert served(lab.operator())[0] == {"ada": 10, "unknown": 20}


def test_counting_goes_on_while_the_store_is_down_and_the_counter_waits_for_it():
    lab = Lab(Pod(0, 10))
    lab.look(lab.operator(), 11)
    lab.pods, lab.store.down = [Pod(20, 30)], True
    usage = lab.operator(load=False)
    usage.load_in_background(["lab"])
    lab.look(usage, 31)
    assert (served(usage)[0], bool(usage.delay(KEY))) == ({}, True)
    lab.store.down = False
    assert lab.look(usage, 50).gpu_seconds == 20
    wait_for("the counter", lambda: served(usage)[0] == {"ada": 20})


@pytest.mark.parametrize("content", [b"<", b'{"seconds": {"a": NaN}}', b'{"until": "2026-01-01"}'])
def test_a_damaged_account_is_counted_again(content):
    lab = Lab(Pod(0, 10))
    lab.store.put("usage/first.json", content)
    assert lab.look(lab.operator(), 11).gpu_seconds == 10
    assert served(lab.operator())[0] == {"ada": 10}


def test_the_owners_are_bounded_and_stay_text(promtool):
    lab = Lab()
    usage = lab.operator()
    for number in range(MAX_OWNERS + 20):
        lab.uid, lab.owner = str(999 - number), f'{number} "}} \n\x1b' + "é" * 999
        lab.pods = [Pod(0, 10)]
        lab.look(usage, 10)
    totals = served(usage)[0]
    assert (len(totals), totals["other"], max(map(len, totals))) == (MAX_OWNERS + 1, 200, 100)
    assert served(lab.operator())[0] == totals
    registry = CollectorRegistry()
    registry.register(usage)
    promtool("check", "metrics", input=generate_latest(registry).decode())
    docs = (tools.REPO / "docs/reference/metrics.md").read_text()
    assert all(f"`{family.samples[0].name}`" in docs for family in usage.collect())


def test_the_stores_load_does_not_grow_with_the_pods_or_the_passes():
    lab = Lab(*(Pod(0, 999) for _ in range(20)))
    usage = lab.operator()
    for second in range(1, 151):
        lab.look(usage, second)
    assert (lab.store.requests, lab.listings) == (1 + 2 * 10, 0)


@pytest.mark.parametrize("seed", range(30))
def test_two_operators_and_their_restarts_count_each_second_once(seed):
    rng = random.Random(seed)
    starts = (rng.randrange(200) for _ in range(8))
    pods = [Pod(start, start + rng.randrange(1, 60), rng.randrange(3)) for start in starts]
    lab = Lab(*pods)
    operators, shown = [lab.operator(), lab.operator()], [0, 0]
    for second in range(0, 270, 3):
        one = rng.randrange(2)
        if rng.random() < 0.1:
            operators[one] = lab.operator()
        status = lab.look(operators[one], second)
        held = sum(p.gpus * max(min(p.ended, second) - p.placed, 0) for p in pods)
        counter = served(operators[one])[0].get("ada", 0)
        assert shown[one] <= counter <= held
        shown[one] = counter
        # An operator that missed a pod's last moments learns of them at its next save.
        assert status.gpu_seconds <= held
        if lab.store.contents and counter == held:  # as when a finished Job is deleted
            lab.pods = [p for p in lab.pods if p.ended > second or rng.random() < 0.5]
    lab.look(lab.operator(), 300)
    lab.delete_sweep()
    assert served(lab.operator())[0] == {"ada": sum(p.gpus * (p.ended - p.placed) for p in pods)}
