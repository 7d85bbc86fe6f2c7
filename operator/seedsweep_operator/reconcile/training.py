"""Decides which training Jobs should run, given the runs that are stored.

Missing runs are grouped by the shape of the pod that they need. Each shape has a series of Jobs
that run one at a time, and each Job takes whatever the one before left missing. All the series
together stay within the sweep's `parallelism`.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain

from seedsweep_core.ledger import SeedGroup, missing_repeats, missing_runs
from seedsweep_core.messages import Assignment
from seedsweep_core.plan import Plan
from seedsweep_core.sweep_object import Manifest
from seedsweep_core.values import digest
from seedsweep_operator.manifests.jobs import job_manifest, queue_labels
from seedsweep_operator.manifests.training_pod import PodShape, framework_of, shape_of, training_pod
from seedsweep_operator.model.actions import Action, CreateJob, DeleteJob, ResizeJob, Save
from seedsweep_operator.model.job_view import QUEUE_LABEL, JobKind, JobView
from seedsweep_operator.model.observation import Observation
from seedsweep_operator.reconcile.diagnosis import explain_failure
from seedsweep_operator.reconcile.packing import into_indexes, share_pods
from seedsweep_operator.retry_policy import next_training_try, used_a_try
from seedsweep_operator.settings import Settings

_MAX_SEEDS_TO_ISOLATE = 1000


@dataclass
class _Series:
    kind: JobKind
    shape: PodShape
    avoid_node: str = ""
    missing: list[SeedGroup] = field(default_factory=list)

    @property
    def name(self) -> str:
        shape = self.shape.digest
        return shape if self.kind is JobKind.TRAIN else digest([shape, self.avoid_node])


@dataclass(frozen=True)
class _PlannedJob:
    series: _Series
    assignment: Assignment
    assignment_id: str


@dataclass(frozen=True)
class Schedule:
    actions: list[Action]
    in_progress: bool
    """Whether a Job that may still store a run is running, or is about to start."""
    failures: list[str]
    """An explanation for each series that has used all its tries."""


class TrainingScheduler:
    def __init__(
        self, settings: Settings, seen: Observation, plan: Plan, paused: Collection[str]
    ) -> None:
        """`paused` names the series that must get no new pods."""
        self._settings, self._seen, self._plan, self._paused = settings, seen, plan, paused
        self._sweep = seen.sweep
        self._experiments = {each.fingerprint: each for each in plan.experiments}
        spec = seen.sweep.spec
        needs = {e.fingerprint: (e.entry, e.image, framework_of(e)) for e in plan.experiments}
        shapes = {
            need: shape_of(settings, spec, spec.experiments[need[0]], *need[1:])
            for need in set(needs.values())
        }
        self._shapes = {fingerprint: shapes[need] for fingerprint, need in needs.items()}
        self._jobs = [job for job in seen.jobs if job.trains]
        self._missing_runs = missing_runs(plan, seen.tallies)
        self._missing_repeats = missing_repeats(plan, seen.tallies)

    def schedule(self) -> Schedule:
        running = self._seen.training_jobs
        spare = self._sweep.spec.parallelism - sum(job.max_pods for job in running)
        obsolete = [job for job in running if job.active and self._is_obsolete(job, spare)]
        actions = self._stop(obsolete)
        stopped = any(tally.given_up for tally in self._seen.tallies.values())
        if not (self._missing_runs or self._missing_repeats or stopped):
            return Schedule(actions, False, [])  # all is stored, even if the Jobs have yet to end

        busy = {job.series for job in self._jobs if not used_a_try(job)}
        planned, failures = [], []
        for series in self._idle_series(busy):
            layouts = self._layouts(series)
            ids = {each.assignment_id for each in layouts}
            earlier = [job for job in self._jobs if job.assignment_id in ids]
            if (choice := next_training_try(earlier, len(layouts))) is not None:
                planned.append(layouts[choice])
            else:
                failures.append(explain_failure(max(earlier, key=lambda job: job.number)))
        resizable = [job for job in running if job.active and job not in obsolete and not job.queue]
        actions += self._share_pods(
            spare,
            [job for job in resizable if job.series not in self._paused],
            [each for each in planned if each.series.name not in self._paused],
        )
        return Schedule(actions, bool(busy or planned), failures)

    def _is_obsolete(self, job: JobView, spare: int) -> bool:
        """A Job survives an edit if the sweep still wants all its runs, in the same pod shape."""
        if job.attempt == self._sweep.attempt:
            return False
        assignment = self._seen.assignments.get(job.assignment_id)
        if assignment is None or spare < 0:
            return True
        seeds = set(self._plan.seeds)
        return not all(
            group.fingerprint in self._shapes
            and self._shapes[group.fingerprint].digest == job.series
            and seeds.issuperset(group.seeds)
            for group in chain.from_iterable(assignment.indexes)
        )

    def _stop(self, obsolete: list[JobView]) -> list[Action]:
        """Asks Kubernetes first whether the edited pods are valid, so a typo stops no training."""
        if not obsolete:
            return []
        shapes = {shape.digest: shape for shape in self._shapes.values()}.values()
        checks = [self._manifest(_Series(JobKind.TRAIN, shape), "check", 1, 1) for shape in shapes]
        return [
            *(CreateJob(c, dry_run=True) for c in checks),
            *(DeleteJob(j.name) for j in obsolete),
        ]

    def _idle_series(self, busy: set[str]) -> list[_Series]:
        """The series with missing runs and no Job. Determinism checks wait for the other runs."""
        assigned = {
            group.fingerprint
            for job in self._jobs
            if job.active and (assignment := self._seen.assignments.get(job.assignment_id))
            for group in chain.from_iterable(assignment.indexes)
        }
        # An upgrade of the chart can change an experiment's pod shape while its Job is running.
        busy = busy | {self._shapes[each].digest for each in assigned & self._shapes.keys()}
        found: dict[str, _Series] = {}
        for group in self._missing_runs:
            series = _Series(JobKind.TRAIN, self._shapes[group.fingerprint])
            found.setdefault(series.name, series).missing.append(group)
        for group in self._missing_repeats:
            shape = self._shapes[group.fingerprint]
            if shape.digest not in found and shape.digest not in busy:
                first_node = self._seen.first_nodes.get(group.fingerprint, "")
                series = _Series(JobKind.REPEAT, shape, first_node)
                found.setdefault(series.name, series).missing.append(group)
        return [series for name, series in found.items() if name not in busy]

    def _layouts(self, series: _Series) -> list[_PlannedJob]:
        """Two ways to divide the missing runs among pods: the efficient one, and a fallback.

        The fallback gives each group of seeds its own pod, in case one of them crashes its pod.
        """
        pods = self._sweep.spec.parallelism
        indexes = into_indexes(series.missing, self._experiments, pods, series.shape.gpus)
        groups = list(chain.from_iterable(indexes))
        if sum(len(group.seeds) for group in groups) <= _MAX_SEEDS_TO_ISOLATE:
            groups = [part for group in groups for part in self._isolate_seeds(group)]
        return [self._plan_job(series, each) for each in (indexes, [[group] for group in groups])]

    def _isolate_seeds(self, group: SeedGroup) -> list[SeedGroup]:
        """If a command has worked for some seeds, only a few of the others may crash the pod."""
        is_command = self._experiments[group.fingerprint].task.kind == "command"
        if not (is_command and self._seen.tallies[group.fingerprint].done):
            return [group]
        return [group.model_copy(update={"seeds": [seed]}) for seed in group.seeds]

    def _plan_job(self, series: _Series, indexes: list[list[SeedGroup]]) -> _PlannedJob:
        sweep = self._sweep
        assignment = Assignment(
            plan_key=sweep.plan_key, attempt=sweep.attempt, indexes=indexes, heartbeats=""
        )
        assignment_id = digest(assignment.model_dump(exclude={"heartbeats"}))
        heartbeats = {"heartbeats": f"{sweep.heartbeats_prefix}{assignment_id}/"}
        return _PlannedJob(series, assignment.model_copy(update=heartbeats), assignment_id)

    def _share_pods(
        self, spare: int, running: list[JobView], new: list[_PlannedJob]
    ) -> list[Action]:
        """Uses the `spare` pods to enlarge running Jobs and to start new ones."""
        held = [job.max_pods for job in running] + [0] * len(new)
        wanted = [job.open_indexes for job in running] + [len(j.assignment.indexes) for j in new]
        shares = share_pods(spare, held, wanted)
        actions: list[Action] = []
        for job, share in zip(running, shares, strict=False):
            if share > job.parallelism:
                actions.append(ResizeJob(job.name, share))
        # Under Kueue a Job cannot grow later, so it waits until its fair share is free.
        queued = QUEUE_LABEL in queue_labels(self._settings, self._sweep)
        job_count = len(new) + len(self._seen.training_jobs)
        fair = self._sweep.spec.parallelism // max(job_count, 1) if queued else 1
        for planned, share in zip(new, shares[len(running) :], strict=True):
            indexes = len(planned.assignment.indexes)
            if share and share >= min(fair, indexes):
                key = self._sweep.assignment_key(planned.assignment_id)
                manifest = self._manifest(planned.series, planned.assignment_id, indexes, share)
                actions += [Save(key, planned.assignment), CreateJob(manifest)]
        return actions

    def _manifest(self, series: _Series, assignment_id: str, indexes: int, pods: int) -> Manifest:
        settings, sweep = self._settings, self._sweep
        earlier = [j for j in self._jobs if (j.attempt, j.series) == (sweep.attempt, series.name)]
        key = sweep.assignment_key(assignment_id)
        return job_manifest(
            settings,
            sweep,
            series.kind,
            series.name,
            training_pod(settings, sweep, series.shape, key, series.avoid_node),
            assignment_id=assignment_id,
            number=max((job.number for job in earlier), default=-1) + 1,
            indexes=indexes,
            parallelism=pods,
        )
