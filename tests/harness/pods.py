"""A training pod for simulated histories. It speaks the hand-out's protocol, and trains nothing."""

from collections import deque
from datetime import timedelta

from seedsweep_core import layout, ledger
from seedsweep_core.messages import (
    BadRun,
    Grant,
    Heartbeat,
    Outcomes,
    RunningRun,
    grant_key,
    load_plan,
)
from seedsweep_core.records import Failure, RunRecord
from seedsweep_operator.model.job_view import PodView, timestamp

FAILURE = Failure(message="é" * 9999, exit_code=3, log_tail="é" * 9999 + "end")


def score_of(experiment, seed):
    """Experiments with longer names score higher, except under some seeds."""
    return len(experiment) + 3 * (seed % 7 == len(experiment))


class Pod:
    """It trains one run at a time. The history says how long each takes, and how it ends."""

    def __init__(self, history, job, index, name):
        self.history, self.job, self.index, self.name = history, job, index, name
        self.assignment = history.assignment(job)
        self.key = f"{self.assignment.heartbeats}{index}-{name}.json"
        plan = load_plan(history.store, self.assignment.plan_key)
        self.names = {each.fingerprint: each.name for each in plan.experiments}
        unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        status = {"phase": "Pending", "conditions": [unschedulable]}
        self.view = PodView(status, name, name, created=history.now)
        self.waiting, self.running, self.granted, self.leaving = deque(), None, 0, False
        self.outcomes, self.bad, self.streak, self.stored_at = {}, [], 0, None
        self.node, self.device, self.last_seconds, self.made_way_at = "", "", None, None

    def place(self, node="first", device=""):
        self.node, self.device, self.started = node, device, self.history.now
        self.view.spec["nodeName"] = node
        self.view.status.update(phase="Running", conditions=[])

    @property
    def held(self):
        return {*self.waiting, *([self.running.key] if self.running else [])}

    def tick(self, runs=None):
        """Reads its grant, and trains what is due by now, or at most this many runs."""
        history = self.history
        grant = Grant.find(history.store, grant_key(self.key))
        if grant and grant.number > self.granted:
            self.granted, self.leaving = grant.number, grant.leave
            self.made_way_at = grant.at if grant.make_way else None
            if grant.recall or grant.leave:
                self.waiting.clear()
            for run in ((group.fingerprint, s) for group in grant.groups for s in group.seeds):
                key = layout.seed_key(layout.runs_prefix(run[0]), run[1])
                if key in history.store.contents or any(run in p.held for p in history.live_pods()):
                    history.assigned[run] += 1
                history.granted.append(run[1])
                self.waiting.append(run)
        time = history.now
        while (self.running or self.waiting) and runs != 0:
            if not self.running:
                fingerprint, seed = self.waiting.popleft()
                self.running = RunningRun(fingerprint=fingerprint, seed=seed, since=time)
            seconds = history.seconds_of(
                self, self.names[self.running.fingerprint], self.running.seed
            )
            time = self.running.since + timedelta(seconds=seconds)
            if time > history.now:
                break
            self._finish(seconds)
            runs = runs and runs - 1
        if self.leaving and not self.running:
            return self.exit()
        return self.report()

    def store(self, fingerprint, seed, repeat=False):
        name = self.names[fingerprint]
        status = self.history.status_of(self, name, seed)
        record = RunRecord(
            fingerprint=fingerprint,
            seed=seed,
            host=self.node,
            pod=self.name,
            status=status,
            metrics={"score": score_of(name, seed)} if status == "ok" else {},
            failure=FAILURE if status == "failed" else None,
        )
        ledger.save_run(self.history.store, record, self.assignment.attempt, repeat)
        return status

    def _finish(self, seconds):
        (name, seed), self.running = self.running.key, None
        status, so_far = self.store(name, seed), self.outcomes.get(name, Outcomes())
        ok = status == "ok"
        longest = max(so_far.longest, seconds * ok)
        self.outcomes[name] = Outcomes(
            ok=so_far.ok + ok, bad=so_far.bad + (not ok), longest=longest
        )
        self.bad += [] if ok else [BadRun(fingerprint=name, seed=seed, diverged=status != "failed")]
        self.streak, self.stored_at = 0 if ok else self.streak + 1, self.history.now
        self.last_seconds = None if status == "failed" else seconds
        self.history.busy_seconds += seconds

    def report(self, **fields):
        ahead = 1 if self.last_seconds is None else int(8 // max(self.last_seconds, 0.01)) + 1
        usual = {
            "seconds": (self.history.now - self.started).total_seconds(),
            "gpus": len(self.job.gpus),
            "stored": sum(each.ok + each.bad for each in self.outcomes.values()),
            "begun": 0,
            "retries": 0,
            "state": "running",
            "pod": self.name,
            "attempt": self.assignment.attempt,
            "avoided": self.assignment.avoided,
            "running": [self.running] if self.running else [],
            "waiting": [ledger.SeedGroup(fingerprint=n, seeds=[s]) for n, s in self.waiting],
            "wanted": max(ahead - len(self.waiting), 0),
            "idle": not self.held,
        }
        own = ("node", "device", "granted", "outcomes", "bad", "streak", "stored_at", "made_way_at")
        usual |= {name: getattr(self, name) for name in own}
        Heartbeat(at=self.history.now, **usual | fields).save(self.history.store, self.key)

    def exit(self):
        self.report(state="finished")
        self.view.status["phase"] = "Succeeded"
        self.job.job["status"]["succeeded"] += 1
        if not self.job.open_indexes:
            self.history.mark(self.job.name, "Complete")

    def die(self, **status):
        """Its Job replaces it. The default is a container that ran out of memory."""
        end = {"exitCode": 137, "reason": "OOMKilled", "finishedAt": timestamp(self.history.now)}
        killed = {"containerStatuses": [{"name": "train", "state": {"terminated": end}}]}
        self.view.status.update(status or killed, phase="Failed")
