"""Takes the controller and its reconciler through histories too many and too odd for a cluster.

It plays the parts around them: the API server, the store and the clock. Jobs take one step at a
time, in an order and with mishaps that the test chooses.
"""

import copy
import itertools
import json
from collections import Counter
from contextlib import suppress
from datetime import timedelta

from harness.pods import Pod
from harness.sweeps import NOW, SETTINGS, plan_of
from seedsweep_analysis.sweep import next_round
from seedsweep_core import layout, ledger
from seedsweep_core.errors import StoreError
from seedsweep_core.messages import Assignment, Prepared, PrepareRequest, load_plan
from seedsweep_core.published import ExperimentStatistics, PublishedStatistics
from seedsweep_core.store import Store
from seedsweep_core.sweep_file import parse_sweep
from seedsweep_core.sweep_object import SweepObject
from seedsweep_operator.controller import Controller
from seedsweep_operator.kube.api import ApiError
from seedsweep_operator.kube.client import RefusedError
from seedsweep_operator.model.job_view import JobKind, JobView, PodView, timestamp


class MemoryStore(Store):
    url = "s3://results/lab"

    def __init__(self):
        self.contents, self.requests, self.down = {}, 0, False

    def _reached(self):
        self.requests += 1
        if self.down:
            raise StoreError(f"cannot reach {self.url}")
        return self.contents

    def get(self, key):
        return self._reached().get(key)

    def put(self, key, content):
        self._reached()[key] = content

    def put_if_absent(self, key, content):
        return self._reached().setdefault(key, content) is content

    def delete(self, key):
        self._reached().pop(key, None)

    def exists(self, key):
        return key in self._reached()

    def keys(self, prefix):
        return sorted(key for key in self._reached() if key.startswith(prefix))

    def entries(self, prefix):
        return [(key, len(self.contents[key]), 0) for key in self.keys(prefix)]

    def upload(self, key, file):
        self.put(key, file.read_bytes())

    def download(self, key, file):
        file.write_bytes(self.get(key))


def command_of(job):
    return job["spec"]["template"]["spec"]["containers"][0]["command"]


def option(job, name):
    """An option on the command line of a Job's first container."""
    command = command_of(job)
    return command[command.index(name) + 1]


class Killed(BaseException):
    """The operator dies."""


class Surroundings:
    """Stands in for `KubeClient` and `Gauges`."""

    def __init__(self, sweep):
        self.body, self.store, self.now = copy.deepcopy(sweep.body), MemoryStore(), NOW
        self.jobs, self.pods, self.warnings = {}, {}, {}
        self.created, self.writes, self.events, self.shown = [], [], [], None
        self.assigned = Counter()
        """How often each run was granted although it was stored, or held by a pod."""
        self.granted = []
        self.writes_left, self.neighbours = None, []
        self._uids = itertools.count()

    @property
    def sweep(self):
        return SweepObject(self.body)

    def views(self):
        return [
            JobView(job, self.pods.get(name, []), self.warnings.get(name, ""))
            for name, job in self.jobs.items()
        ]

    def read_sweep(self, namespace, name, now):
        return self.sweep, self.views()

    def pods_of(self, namespace, name):
        return [pod for pods in self.pods.values() for pod in pods]

    def sweeps(self, namespace):
        return [self.sweep, *self.neighbours]

    def _write(self, *what):
        if self.writes_left is not None:
            self.writes_left -= 1
            if self.writes_left < 0:
                raise Killed
        self.writes.append(what)

    def create_job(self, manifest, dry_run=False):
        if "misspelt" in manifest["spec"]["template"]["spec"]:
            raise RefusedError(ApiError(400, 'unknown field "misspelt"'))
        if dry_run:
            return
        job, name = json.loads(json.dumps(manifest)), manifest["metadata"]["name"]
        self._write("create", name)
        assert name not in self.jobs
        job["metadata"] |= {"creationTimestamp": timestamp(self.now), "uid": next(self._uids)}
        self.jobs[name] = job | {"status": {"succeeded": 0}}
        self.created.append(JobView(self.jobs[name]))

    def resize_job(self, namespace, name, parallelism):
        self._write("resize", name)
        self.jobs[name]["spec"]["parallelism"] = parallelism
        if any(pod.node for pod in self.pods.get(name, [])):
            self.pods[name][:] = [pod for pod in self.pods[name] if pod.node]

    def delete_job(self, namespace, job):
        self._write("delete", job.name)
        job.job["metadata"]["deletionTimestamp"] = timestamp(self.now)

    def write_status(self, sweep, status):
        self._write("status", status.phase)
        self.body["status"] = status.model_dump(mode="json", exclude_none=True)
        return True

    def post_event(self, sweep, reason, message, time, *, warning):
        self._write("event", reason)
        self.events.append((reason, message))

    def show(self, key, status, figures):
        self.shown = figures


class History(Surroundings):
    def __init__(self, sweep, fails=lambda experiment, seed: False, settings=SETTINGS):
        super().__init__(sweep)
        self.fails, self.settings, self.tags = fails, settings, {}
        self.operators, self.judgement = {}, None
        self.workers, self.busy_seconds = [], 0
        self.seconds_of = lambda pod, experiment, seed: 0
        self.status_of = lambda pod, name, seed: "failed" if self.fails(name, seed) else "ok"
        self.delay = None
        """After which the last pass asked for the next."""

    def running(self):
        return [view for view in self.views() if not view.finished]

    def edit(self, **changes):
        self.body["spec"] |= changes
        self.body["metadata"]["generation"] += 1

    def reconcile(self, after=10, operator=0, dies_after=None):
        """One pass, `after` some seconds. Returns its writes to the API server."""
        self.now += timedelta(seconds=after)
        if operator not in self.operators:
            parts = (self.settings, self, self, lambda _: self.store, lambda: self.now)
            self.operators[operator] = Controller(*parts)
        before, self.writes_left = len(self.writes), dies_after
        with suppress(Killed):
            self.delay = self.operators[operator].handle(("lab", self.sweep.name))
        if dies_after is not None:
            del self.operators[operator]
        return self.writes[before:]

    def remove(self, name):
        del self.jobs[name]
        self.pods.pop(name, None)

    def mark(self, name, kind):
        condition = {"type": kind, "status": "True", "lastTransitionTime": timestamp(self.now)}
        self.jobs[name]["status"]["conditions"] = [condition]

    def end(self, name, kind="Complete", container="train", **terminated):
        time = timestamp(self.now)
        self.mark(name, kind)
        image = self.jobs[name]["spec"]["template"]["spec"]["containers"][0]["image"]
        state = {"terminated": {"exitCode": 0, "finishedAt": time} | terminated}
        ended = {"name": container, "state": state, "imageID": self.tags.get(image, "sha256:1")}
        phase = "Succeeded" if kind == "Complete" else "Failed"
        self.pods[name] = [PodView({"phase": phase, "containerStatuses": [ended]})]

    def step(self, view):
        """Lets a Job take its next step, or go, if it is being deleted."""
        job = view.job
        if view.deleting:
            return self.remove(view.name)
        if view.kind is JobKind.PREPARE:
            request = PrepareRequest.load(self.store, option(job, "--request"))
            plan = plan_of(parse_sweep(request.sweep).spec, request.images)
            Prepared(plan=plan).save(self.store, option(job, "--output"))
        elif "--round" in command_of(job):
            plan = load_plan(self.store, option(job, "--plan"))
            answer = next_round(self.store, plan, option(job, "--attempt"))
            answer.save_if_absent(self.store, option(job, "--round"))
        elif view.kind in (JobKind.ANALYZE, JobKind.INTERIM):
            self._analyze(job)
        elif view.kind is JobKind.TRAIN:
            return [pod.tick() for pod in self.start_pods(view)]
        elif view.kind is JobKind.REPEAT:
            for group in self.assignment(view).indexes[job["status"]["succeeded"]]:
                Pod(self, view, 0, "repeat").store(group.fingerprint, group.seeds[0], repeat=True)
        job["status"]["succeeded"] += 1
        return None if view.open_indexes else self.end(view.name)

    def _analyze(self, job):
        plan = load_plan(self.store, option(job, "--plan"))
        tallies = ledger.read_tallies(self.store, plan, option(job, "--attempt"))
        rest = {"metric": "score", "goal": "max", "diverged": 0, "failed": 0, "values": {"mean": 1}}
        experiments = [
            ExperimentStatistics(name=each.name, n=len(tallies[each.fingerprint].done), **rest)
            for each in plan.experiments
        ]
        PublishedStatistics(experiments=experiments, expectations=self.judgement).save(
            self.store, layout.figures_key(option(job, "--output"))
        )

    def assignment(self, view):
        return Assignment.load(self.store, option(view.job, "--assignment"))

    def live_pods(self, view=None):
        names = [view.name] if view else self.jobs
        there = {id(pod) for name in names for pod in self.pods.get(name, []) if not pod.ended}
        return [pod for pod in self.workers if id(pod.view) in there]

    def start_pods(self, view, place=True):
        """Creates the pods that a Job lacks, and returns all its live ones."""
        pods = self.pods.setdefault(view.name, [])
        view = JobView(view.job, pods)
        for _ in range(view.max_pods - len(self.live_pods(view))):
            pod = Pod(self, view, 0, f"{view.name}-{next(self._uids)}")
            self.workers.append(pod)
            pods.append(pod.view)
        for pod in self.live_pods(view) if place else ():
            if not pod.node:
                pod.place()
        return self.live_pods(view)

    def hand_out(self, view, seconds=3600):
        """Starts a Job's pods and lets them begin runs that take this long. Returns the pods."""
        before, self.seconds_of = self.seconds_of, lambda *_: seconds
        self.step(view)
        self.reconcile(after=1)
        self.step(view)
        self.seconds_of = before
        return self.live_pods(view)

    def run_pods(self, view, count):
        self.pods[view.name] = [PodView({"phase": "Running"})] * count

    def steppable(self):
        return [view for view in self.views() if view.deleting or not view.finished]

    def run_until(self, reached, after=1):
        for _ in range(300):
            self.reconcile(after)
            if reached():
                return self.sweep.status
            for view in self.steppable():
                self.step(view)
        raise AssertionError(f"the sweep does not get there: {self.body['status']}")

    def finish(self, after=1):
        return self.run_until(lambda: self.sweep.finished, after)

    def start_training(self):
        self.run_until(lambda: any(view.trains and view.active for view in self.views()))
        return [view for view in self.running() if view.trains]

    def waiting(self):
        """The reason and the message, or None."""
        condition = self.sweep.status.condition("Waiting")
        return (condition.reason, condition.message) if condition.status == "True" else None
