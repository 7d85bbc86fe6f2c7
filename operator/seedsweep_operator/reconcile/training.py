"""The training policy: which Jobs should run, given what is stored.

Missing runs are grouped into lanes by the shape of their pods. A lane has one Job at a time, and
its next round takes whatever that Job left missing. All lanes together stay within `parallelism`.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from seedsweep_core.ledger import SeedGroup, missing_repeats, missing_runs
from seedsweep_core.messages import Assignment
from seedsweep_core.plan import Plan
from seedsweep_core.sweep_object import Manifest
from seedsweep_core.values import digest
from seedsweep_operator.manifests.jobs import indexed_job, queue_labels
from seedsweep_operator.manifests.training_pod import Shape, framework_of, shape_of, training_pod
from seedsweep_operator.model.job_view import QUEUE_LABEL, JobView, Step
from seedsweep_operator.model.observation import (
    Action,
    CheckJob,
    CreateJob,
    DeleteJob,
    ResizeJob,
    Save,
    Snapshot,
)
from seedsweep_operator.reconcile.diagnosis import failure
from seedsweep_operator.reconcile.packing import into_indexes, share_pods
from seedsweep_operator.settings import Settings

# Those whose pods were killed from outside included: a lack of memory can look the same.
_MOST_FRUITLESS_ROUNDS = 10
_MOST_SEEDS_APART = 1000


@dataclass
class Lane:
    step: Step
    shape: Shape
    avoid_node: str = ""
    packs: list[SeedGroup] = field(default_factory=list)

    @property
    def name(self) -> str:
        return (
            self.shape.digest
            if self.step is Step.TRAIN
            else digest([self.shape.digest, self.avoid_node])
        )


@dataclass(frozen=True)
class Round:
    lane: Lane
    assignment: Assignment
    work: str


@dataclass(frozen=True)
class Progress:
    actions: list[Action]
    busy: bool
    """Jobs that may yet store a run are running, or are about to."""
    given_up: list[str]
    """Why, for each lane whose pods keep failing."""


class Training:
    def __init__(
        self, settings: Settings, seen: Snapshot, plan: Plan, paused: Collection[str]
    ) -> None:
        self._settings, self._seen, self._plan, self._paused = settings, seen, plan, paused
        self._sweep = seen.sweep
        self._experiments = {each.fingerprint: each for each in plan.experiments}
        spec = seen.sweep.spec
        kinds = {e.fingerprint: (e.entry, e.image, framework_of(e)) for e in plan.experiments}
        shapes = {
            (entry, image, framework): shape_of(
                settings, spec, spec.experiments[entry], image, framework
            )
            for entry, image, framework in set(kinds.values())
        }
        self._shapes = {fingerprint: shapes[kind] for fingerprint, kind in kinds.items()}
        self._jobs = [job for job in seen.jobs if job.trains]
        self._missing_runs = missing_runs(plan, seen.tallies)
        self._missing_repeats = missing_repeats(plan, seen.tallies)

    def advance(self) -> Progress:
        running = self._seen.training_jobs
        spare = self._sweep.spec.parallelism - sum(job.slots for job in running)
        obsolete = [job for job in running if job.active and self._is_obsolete(job, spare)]
        actions = self._stop(obsolete)
        if self._all_stored():  # its Jobs take some seconds more to say so
            return Progress(actions, False, [])

        occupied = {job.lane for job in self._jobs if not job.counts}
        rounds, given_up = [], []
        for lane in self._lanes(occupied):
            options = self._possible_rounds(lane)
            tries = [job for job in self._jobs if job.work in {each.work for each in options}]
            own_faults = sum(not job.killed for job in tries)
            if own_faults < len(options) and len(tries) < _MOST_FRUITLESS_ROUNDS:
                rounds.append(options[own_faults])
            else:
                given_up.append(failure(max(tries, key=lambda job: job.number)))
        growing = [
            job
            for job in running
            if job.active and job not in obsolete and not job.queue and job.lane not in self._paused
        ]
        actions += self._share(
            spare, growing, [r for r in rounds if r.lane.name not in self._paused]
        )
        return Progress(actions, bool(occupied or rounds), given_up)

    def _all_stored(self) -> bool:
        stopped = any(tally.given_up for tally in self._seen.tallies.values())
        return not (self._missing_runs or self._missing_repeats or stopped)

    def _stop(self, obsolete: list[JobView]) -> list[Action]:
        """Only Kubernetes can tell whether an edited podTemplate is valid, so it is asked first."""
        if not obsolete:
            return []
        shapes = {shape.digest: shape for shape in self._shapes.values()}
        checks = [CheckJob(self._job(Lane(Step.TRAIN, s), "check", 1, 1)) for s in shapes.values()]
        return [*checks, *(DeleteJob(job.name) for job in obsolete)]

    def _share(self, spare: int, growing: list[JobView], rounds: list[Round]) -> list[Action]:
        held = [job.slots for job in growing] + [0] * len(rounds)
        wanted = [job.open_indexes for job in growing] + [len(r.assignment.indexes) for r in rounds]
        shares = share_pods(spare, held, wanted)
        actions: list[Action] = []
        for job, share in zip(growing, shares, strict=False):
            if share > job.parallelism:
                actions.append(ResizeJob(job.name, share))
        # A Job of Kueue's never grows, so it waits for its fair share.
        queued = QUEUE_LABEL in queue_labels(self._settings, self._sweep)
        rivals = len(rounds) + len(self._seen.training_jobs)
        fair = self._sweep.spec.parallelism // max(rivals, 1) if queued else 1
        for upcoming, share in zip(rounds, shares[len(growing) :], strict=True):
            if share and share >= min(fair, len(upcoming.assignment.indexes)):
                actions += self._start(upcoming, share)
        return actions

    def _is_obsolete(self, job: JobView, spare: int) -> bool:
        """A Job outlives an edit if the sweep still wants all of its work, in the same pods."""
        if job.attempt == self._sweep.attempt:
            return False
        assignment = self._seen.assignments.get(job.work)
        if assignment is None or spare < 0:
            return True
        seeds = set(self._plan.seeds)
        return not all(
            pack.fingerprint in self._shapes
            and self._shapes[pack.fingerprint].digest == job.lane
            and seeds.issuperset(pack.seeds)
            for index in assignment.indexes
            for pack in index
        )

    def _lanes(self, occupied: set[str]) -> Iterable[Lane]:
        """Those with work to do and no Job. Repeats wait until their shape's runs are all done."""
        lanes: dict[str, Lane] = {}
        assigned = {
            pack.fingerprint
            for job in self._jobs
            if job.active and (assignment := self._seen.assignments.get(job.work))
            for index in assignment.indexes
            for pack in index
        }
        # After an upgrade of the chart, an experiment's Job may be of another lane.
        occupied = occupied | {self._shapes[each].digest for each in assigned & self._shapes.keys()}
        for pack in self._missing_runs:
            lane = Lane(Step.TRAIN, self._shapes[pack.fingerprint])
            lanes.setdefault(lane.name, lane).packs.append(pack)
        for pack in self._missing_repeats:
            shape = self._shapes[pack.fingerprint]
            if shape.digest not in lanes and shape.digest not in occupied:
                lane = Lane(Step.REPEAT, shape, self._seen.first_hosts.get(pack.fingerprint, ""))
                lanes.setdefault(lane.name, lane).packs.append(pack)
        return [lane for name, lane in lanes.items() if name not in occupied]

    def _possible_rounds(self, lane: Lane) -> list[Round]:
        """A lane is given up when both have ended without storing a run.

        The second gives each pack its own pod, so that one which kills its pod holds up no other.
        """
        sweep = self._sweep
        indexes = into_indexes(
            lane.packs, self._experiments, sweep.spec.parallelism, lane.shape.gpus
        )
        packs = [pack for index in indexes for pack in index]
        if sum(len(pack.seeds) for pack in packs) <= _MOST_SEEDS_APART:
            packs = [part for pack in packs for part in self._apart(pack)]
        return [self._round(lane, each) for each in (indexes, [[pack] for pack in packs])]

    def _apart(self, pack: SeedGroup) -> list[SeedGroup]:
        """A command that has worked for some seeds may kill its pod for just a few."""
        is_command = self._experiments[pack.fingerprint].task.kind == "command"
        if not (is_command and self._seen.tallies[pack.fingerprint].done):
            return [pack]
        return [pack.model_copy(update={"seeds": [seed]}) for seed in pack.seeds]

    def _round(self, lane: Lane, indexes: list[list[SeedGroup]]) -> Round:
        sweep = self._sweep
        assignment = Assignment(
            plan_key=sweep.plan_key, attempt=sweep.attempt, indexes=indexes, heartbeats=""
        )
        work = digest(assignment.model_dump(exclude={"heartbeats"}))
        heartbeats = f"{sweep.heartbeats_prefix}{work}/"
        return Round(lane, assignment.model_copy(update={"heartbeats": heartbeats}), work)

    def _start(self, upcoming: Round, parallelism: int) -> list[Action]:
        job = self._job(upcoming.lane, upcoming.work, len(upcoming.assignment.indexes), parallelism)
        return [
            Save(self._sweep.assignment_key(upcoming.work), upcoming.assignment),
            CreateJob(job),
        ]

    def _job(self, lane: Lane, work: str, indexes: int, parallelism: int) -> Manifest:
        settings, sweep = self._settings, self._sweep
        earlier = [
            j.number for j in self._jobs if (j.attempt, j.lane) == (sweep.attempt, lane.name)
        ]
        return indexed_job(
            settings,
            sweep,
            lane.step,
            training_pod(settings, sweep, lane.shape, sweep.assignment_key(work), lane.avoid_node),
            lane=lane.name,
            work=work,
            number=max(earlier, default=-1) + 1,
            indexes=indexes,
            parallelism=parallelism,
        )
