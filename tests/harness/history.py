"""Feeds the pure reconciler histories of snapshots, too many and too odd for a real cluster.

It plays the parts around the reconciler: it carries out the actions, and lets Jobs take one step at
a time, in an order and with mishaps that a seeded generator chooses.
"""

import copy
from collections import Counter

from harness.sweeps import NOW, SETTINGS, plan_of
from seedsweep import layout, ledger
from seedsweep.handoff import Assignment, Figures, Prepared, PrepareRequest, load_plan
from seedsweep.records import Failure, RunRecord
from seedsweep.store import Store
from seedsweep.sweep_file import parse_sweep
from seedsweep_operator.job_view import JobView, Step
from seedsweep_operator.observe import observe
from seedsweep_operator.reconcile import reconcile
from seedsweep_operator.snapshot import CreateJob, ResizeJob, Save, Snapshot
from seedsweep_operator.summary import summarize
from seedsweep_operator.sweep import SweepObject


class MemoryStore(Store):
    url = "s3://results/lab"

    def __init__(self):
        self.contents = {}

    def get(self, key):
        return self.contents.get(key)

    def put(self, key, content):
        self.contents[key] = content

    def put_if_absent(self, key, content):
        return self.contents.setdefault(key, content) is content

    def exists(self, key):
        return key in self.contents

    def keys(self, prefix):
        return sorted(key for key in self.contents if key.startswith(prefix))

    def upload(self, key, file):
        self.put(key, file.read_bytes())

    def download(self, key, file):
        file.write_bytes(self.contents[key])


def option(job, name):
    """An option on the command line of a Job's first container."""
    command = job["spec"]["template"]["spec"]["containers"][0]["command"]
    return command[command.index(name) + 1]


class History:
    def __init__(self, sweep, fails=lambda experiment, seed: False):
        self.body = copy.deepcopy(sweep.body)
        self.store = MemoryStore()
        self.jobs, self.pods = {}, {}
        self.fails = fails
        self.tags = {}
        self.created = []
        self.assigned = Counter()
        """How often each (fingerprint, seed) was handed to a Job after it was stored for good."""

    @property
    def sweep(self):
        return SweepObject(self.body)

    def views(self):
        return [JobView(job, self.pods.get(name, [])) for name, job in self.jobs.items()]

    def running(self):
        return [view for view in self.views() if not view.finished]

    def edit(self, **changes):
        self.body["spec"] |= changes
        self.body["metadata"]["generation"] += 1

    def reconcile(self, crash_after=None):
        """One pass, or as much of one as `crash_after` actions."""
        seen = observe(self.store, Snapshot(self.sweep, NOW, self.views()))
        decision = reconcile(SETTINGS, seen)
        for action in decision.actions[:crash_after]:
            self._act(action)
        if crash_after is None:
            status = summarize(seen, decision.verdict, self.store.url)
            self.body["status"] = status.model_dump(mode="json", exclude_none=True)
        return decision

    def _act(self, action):
        if isinstance(action, Save):
            action.document.save_if_absent(self.store, action.key)
        elif isinstance(action, CreateJob):
            self._create(copy.deepcopy(action.manifest))
        elif isinstance(action, ResizeJob):
            self.jobs[action.name]["spec"]["parallelism"] = action.parallelism
        else:
            self.jobs[action.name]["metadata"]["deletionTimestamp"] = NOW.isoformat()

    def _create(self, job):
        name = job["metadata"]["name"]
        assert name not in self.jobs
        job["metadata"]["creationTimestamp"] = NOW.isoformat()
        self.jobs[name] = job | {"status": {"succeeded": 0}}
        self.created.append(JobView(self.jobs[name]))
        if JobView(job).step is Step.TRAIN:
            for index in Assignment.load(self.store, option(job, "--assignment")).indexes:
                for pack in index:
                    prefix = layout.runs_prefix(pack.fingerprint)
                    stored = [
                        s for s in pack.seeds if self.store.exists(layout.seed_key(prefix, s))
                    ]
                    self.assigned.update((pack.fingerprint, seed) for seed in stored)

    def remove(self, name):
        del self.jobs[name]
        self.pods.pop(name, None)

    def end(self, name, kind="Complete", **terminated):
        self.jobs[name]["status"]["conditions"] = [{"type": kind, "status": "True"}]
        image = self.jobs[name]["spec"]["template"]["spec"]["containers"][0]["image"]
        state = {"terminated": {"exitCode": 0} | terminated}
        container = {"name": "train", "state": state, "imageID": self.tags.get(image, "sha256:1")}
        self.pods[name] = [{"status": {"containerStatuses": [container]}}]

    def step(self, view):
        """Lets a Job finish one index, or go, if it is being deleted."""
        job = view.job
        if view.deleting:
            return self.remove(view.name)
        if view.step is Step.PREPARE:
            request = PrepareRequest.load(self.store, option(job, "--request"))
            plan = plan_of(parse_sweep(request.sweep).spec, request.images)
            Prepared(plan=plan).save(self.store, option(job, "--output"))
        elif view.step is Step.ANALYZE:
            Figures(experiments=[]).save(self.store, layout.figures_key(option(job, "--output")))
        elif view.trains:
            self._train(job)
        job["status"]["succeeded"] += 1
        return None if view.open_indexes else self.end(view.name)

    def _train(self, job):
        assignment = Assignment.load(self.store, option(job, "--assignment"))
        plan = load_plan(self.store, assignment.plan_key)
        names = {experiment.fingerprint: experiment.name for experiment in plan.experiments}
        for pack in assignment.indexes[job["status"]["succeeded"]]:
            for seed in pack.seeds:
                outcome = {"status": "ok"}
                if self.fails(names[pack.fingerprint], seed):
                    failure = Failure(message="é" * 9999, exit_code=3, log_tail="é" * 9999 + "end")
                    outcome = {"status": "failed", "failure": failure}
                record = RunRecord(fingerprint=pack.fingerprint, seed=seed, host="first", **outcome)
                ledger.save_run(self.store, record, assignment.attempt, pack.repeat)

    def steppable(self):
        return [view for view in self.views() if view.deleting or not view.finished]

    def run_until(self, reached):
        for _ in range(300):
            self.reconcile()
            if reached():
                return self.sweep.status
            for view in self.steppable():
                self.step(view)
        raise AssertionError(f"the sweep does not get there: {self.body['status']}")

    def finish(self):
        return self.run_until(lambda: self.sweep.finished)

    def start_training(self):
        self.run_until(lambda: any(view.trains for view in self.running()))
        return [view for view in self.running() if view.trains]
