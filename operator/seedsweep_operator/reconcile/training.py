"""Decides which training Jobs should run, given the runs that are stored.

Missing runs are grouped by the shape of the pod that they need. Each shape has a series of Jobs.
A Job is a batch of pods that ask for their seeds, and another follows whenever the series needs
more. A Job of determinism checks has its runs fixed in advance. All the series together stay within
the sweep's `parallelism`.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain

from seedsweep_core.ledger import SeedGroup, missing_repeats, missing_runs
from seedsweep_core.messages import Assignment
from seedsweep_core.plan import Plan
from seedsweep_core.sweep_object import Manifest
from seedsweep_core.values import digest
from seedsweep_operator.manifests.jobs import job_manifest
from seedsweep_operator.manifests.training_pod import PodShape, framework_of, shape_of, training_pod
from seedsweep_operator.model.actions import Action, CreateJob, DeleteJob, Save
from seedsweep_operator.model.job_view import JobKind, JobView
from seedsweep_operator.model.observation import Observation
from seedsweep_operator.reconcile.bad_gpus import judge_gpus
from seedsweep_operator.reconcile.cleanup import drop_unplaced_pods
from seedsweep_operator.reconcile.deadly_runs import find_deadly_runs
from seedsweep_operator.reconcile.diagnosis import explain_failure
from seedsweep_operator.reconcile.fairness import Offer, offer_of
from seedsweep_operator.reconcile.hand_out import HandOut, Terms
from seedsweep_operator.reconcile.packing import into_indexes, share_pods
from seedsweep_operator.retry_policy import fruitless_jobs, next_training_try, used_a_try
from seedsweep_operator.settings import Settings

_TRIES = 2


@dataclass
class _Demand:
    """The pods that a series would like to add."""

    kind: JobKind
    series: str
    shape: PodShape
    pods: int
    avoided: list[str]
    indexes: list[list[SeedGroup]] = field(default_factory=list)


@dataclass
class Schedule:
    actions: list[Action]
    in_progress: bool
    """Whether a Job that may still store a run is running, or is about to start."""
    failures: list[str] = field(default_factory=list)
    """An explanation for each series that has used all its tries."""


class TrainingScheduler:
    def __init__(
        self, settings: Settings, seen: Observation, plan: Plan, paused: Collection[str]
    ) -> None:
        """`paused` names the series that must get no new pods."""
        self._settings, self._seen, self._plan, self._paused = settings, seen, plan, {*paused}
        self._sweep = seen.sweep
        spec = seen.sweep.spec
        needs = {e.fingerprint: (e.entry, e.image, framework_of(e)) for e in plan.experiments}
        shapes = {
            need: shape_of(settings, spec, spec.experiments[need[0]], *need[1:])
            for need in set(needs.values())
        }
        self._shapes = {fingerprint: shapes[need] for fingerprint, need in needs.items()}
        self._shape_of = {shape.digest: shape for shape in shapes.values()}
        self._jobs = [job for job in seen.jobs if job.trains]
        self._deadly, self._verdicts = find_deadly_runs(seen), judge_gpus(seen)
        experiments = {each.fingerprint: each for each in plan.experiments}
        self._terms = Terms(
            experiments, self._verdicts, self._deadly.max_company, settings.turn_seconds
        )
        self._missing = self._missing_runs()
        self._repeats = missing_repeats(plan, seen.tallies)
        self._spare = spec.parallelism - sum(job.max_pods for job in seen.training_jobs)
        self._schedule = Schedule([], False)

    def schedule(self) -> Schedule:
        seen, schedule = self._seen, self._schedule
        obsolete = [job for job in seen.training_jobs if job.active and self._is_obsolete(job)]
        corrections = [*self._deadly.actions, *self._verdicts.set_aside]
        schedule.actions += [*corrections, *self._stop(obsolete)]
        # Until a pod has reported its failures, it is not known whether they are its GPU's.
        unsettled = any(t.given_up or (t.failed and seen.held_runs) for t in seen.tallies.values())
        all_stored = not (self._missing or corrections or unsettled)

        free, jobs = self._free_runs(), defaultdict(list)
        for job in self._jobs:
            if job.kind is JobKind.TRAIN and job not in obsolete:
                jobs[job.series].append(job)
        demands = [
            demand
            for series in dict.fromkeys([*free, *jobs])
            if (demand := self._serve(series, free.get(series, []), jobs[series], all_stored))
        ]
        if all_stored and not self._repeats:  # even if the Jobs have yet to end
            return Schedule(schedule.actions, False)
        busy = {job.series for job in self._jobs if not used_a_try(job)}
        demands += self._repeat_demands(busy, set() if all_stored else busy | free.keys())
        schedule.in_progress = bool(busy or demands or corrections)
        self._start([each for each in demands if each.series not in self._paused])
        return schedule

    def _missing_runs(self) -> list[SeedGroup]:
        """Of an experiment that awaits a second opinion, only that run is due."""
        opinions = self._verdicts.second_opinions
        doubted = {name for name, _ in opinions}
        groups = missing_runs(self._plan, self._seen.tallies)
        due = filter(self._seen.is_missing, opinions)
        return [
            *(SeedGroup(fingerprint=name, seeds=[seed]) for name, seed in due),
            *(group for group in groups if group.fingerprint not in doubted),
        ]

    def _free_runs(self) -> dict[str, list[SeedGroup]]:
        """By series, the missing runs that no pod holds."""
        taken = defaultdict(set)
        for name, seed in self._seen.held_runs | self._deadly.failed:
            taken[name].add(seed)
        free = defaultdict(list)
        for group in self._missing:
            if held := taken.get(group.fingerprint):
                group = group.model_copy(
                    update={"seeds": [s for s in group.seeds if s not in held]}
                )
            if group.seeds:
                free[self._shapes[group.fingerprint].digest].append(group)
        return free

    def _is_obsolete(self, job: JobView) -> bool:
        """After an edit, a Job may finish its runs if the sweep still wants all of them."""
        if job.attempt == self._sweep.attempt:
            return False
        runs = [run.key for w in self._seen.workers if w.job is job for run in w.beat.running]
        runs += self._seen.fixed_runs(job)
        if not runs or self._spare < 0:
            return True
        return not all(
            self._seen.is_wanted(run) and self._shapes[run[0]].digest == job.series for run in runs
        )

    def _stop(self, obsolete: list[JobView]) -> list[Action]:
        """Asks Kubernetes first whether the edited pods are valid, so a typo stops no training."""
        demands = (_Demand(JobKind.TRAIN, *each, 1, []) for each in self._shape_of.items())
        checks = [CreateJob(self._manifest(each, "check", 1), dry_run=True) for each in demands]
        return [*checks, *(DeleteJob(job.name) for job in obsolete)] if obsolete else []

    def _serve(
        self, series: str, free: list[SeedGroup], jobs: list[JobView], all_stored: bool
    ) -> _Demand | None:
        """Answers the pods of a series, and says how many more it needs."""
        seen, shape, actions = self._seen, self._shape_of.get(series), self._schedule.actions
        active = [job for job in jobs if job.active and not seen.fixed_runs(job)]
        workers = [each for each in seen.workers if any(each.job is job for job in active)]
        placed = sum(job.placed_pods for job in active)
        hand_out = HandOut(seen, self._terms, free, workers, placed, shape.gpus if shape else 0)
        offer = offer_of(seen, jobs)
        actions += hand_out.answer(offer is Offer.DUE, all_stored)
        if offers_gpu := hand_out.made_way or offer is Offer.OPEN:
            self._paused.add(series)
        if offers_gpu or not (hand_out.has_unstarted_runs or hand_out.answers):
            actions += chain.from_iterable(map(drop_unplaced_pods, active))
        self._spare += hand_out.resting_pods
        serving = {pod.name for job in active for pod in job.pods if pod.live}
        fresh = sum(job.max_pods for job in active) - len(hand_out.granted_pods & serving)
        wanted = hand_out.pods_worth_starting(self._sweep.spec.parallelism) - max(fresh, 0)
        if shape is None or wanted <= 0 or all_stored or not self._may_add_job(jobs):
            return None
        return _Demand(JobKind.TRAIN, series, shape, wanted, sorted(self._verdicts.avoided))

    def _may_add_job(self, jobs: list[JobView]) -> bool:
        if any(job.finished and not used_a_try(job) for job in jobs):
            return False  # It is deleted after a pause, which spares a failing store or node.
        times = (each.beat.stored_at for each in self._seen.current_workers)
        own = [
            j for j in jobs if j.attempt == self._sweep.attempt and j.name not in self._deadly.jobs
        ]
        failed = fruitless_jobs(own, max(filter(None, times), default=None))
        return self._choose_try(failed, _TRIES) is not None

    def _choose_try(self, earlier: list[JobView], tries: int) -> int | None:
        choice = next_training_try(earlier, tries)
        if choice is None:
            self._schedule.failures.append(explain_failure(max(earlier, key=lambda j: j.number)))
        return choice

    def _repeat_demands(self, busy: set[str], training: set[str]) -> list[_Demand]:
        """Determinism checks wait for the other runs of their shape, and prefer another node."""
        due = defaultdict(list)
        for group in self._repeats:
            name = self._shapes[group.fingerprint].digest
            if name not in training:
                due[name, self._seen.first_nodes.get(group.fingerprint, "")].append(group)
        demands = []
        for (name, node), groups in due.items():
            series, shape = digest([name, node]), self._shape_of[name]
            if series in busy:
                continue
            avoided = sorted({node, *self._verdicts.avoided} - {""})
            pods = self._sweep.spec.parallelism
            together = into_indexes(groups, self._terms.experiments, pods, shape.gpus)
            # If a Job stores nothing, each check gets its own pod, in case one crashes its pod.
            layouts = [
                _Demand(JobKind.REPEAT, series, shape, len(indexes), avoided, indexes)
                for indexes in (together, [[group] for group in groups])
            ]
            ids = {self._assignment(each)[0] for each in layouts}
            earlier = [job for job in self._jobs if job.assignment_id in ids]
            if (choice := self._choose_try(earlier, len(layouts))) is not None:
                demands.append(layouts[choice])
        return demands

    def _start(self, demands: list[_Demand]) -> None:
        running = self._seen.training_jobs
        held = [sum(j.max_pods for j in running if j.series == each.series) for each in demands]
        wanted = [has + each.pods for has, each in zip(held, demands, strict=True)]
        shares = share_pods(self._spare + self._is_stuck(), held, wanted)
        for demand, has, share in zip(demands, held, shares, strict=True):
            if share > has:
                assignment_id, assignment = self._assignment(demand)
                manifest = self._manifest(demand, assignment_id, share - has)
                key = self._sweep.assignment_key(assignment_id)
                self._schedule.actions += [Save(key, assignment), CreateJob(manifest)]

    def _is_stuck(self) -> bool:
        """If every pod is on an overdue run, the sweep may have one pod more than its limit."""
        running = [each.beat.running for each in self._seen.workers if not each.gone]
        return bool(running) and all(running) and all(map(self._seen.overdue, chain(*running)))

    def _number(self, series: str) -> int:
        earlier = (j for j in self._jobs if (j.attempt, j.series) == (self._sweep.attempt, series))
        return max((job.number for job in earlier), default=-1) + 1

    def _assignment(self, demand: _Demand) -> tuple[str, Assignment]:
        sweep = self._sweep
        work = [[group.model_dump() for group in index] for index in demand.indexes]
        place = (demand.series, self._number(demand.series), demand.avoided)
        assignment_id = digest([sweep.attempt, work or place])
        return assignment_id, Assignment(
            plan_key=sweep.plan_key,
            attempt=sweep.attempt,
            indexes=demand.indexes,
            heartbeats=f"{sweep.heartbeats_prefix}{assignment_id}/",
            avoided=demand.avoided,
        )

    def _manifest(self, demand: _Demand, assignment_id: str, pods: int) -> Manifest:
        settings, sweep = self._settings, self._sweep
        key = sweep.assignment_key(assignment_id)
        return job_manifest(
            settings,
            sweep,
            demand.kind,
            demand.series,
            training_pod(settings, sweep, demand.shape, key, demand.avoided),
            assignment_id=assignment_id,
            number=self._number(demand.series),
            indexes=len(demand.indexes) or pods,
            parallelism=pods,
        )
