"""The training policy: which Jobs should run, given what is stored.

Missing runs are grouped into lanes by the shape of their pods. A lane has one Job at a time, and
its next round takes whatever that Job left missing. All lanes together stay within `parallelism`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from seedsweep.handoff import Assignment
from seedsweep.ledger import Pack, missing_repeats, missing_runs
from seedsweep.plan import Plan
from seedsweep.values import digest
from seedsweep_operator.job_view import JobView, Step
from seedsweep_operator.jobs import indexed_job
from seedsweep_operator.packing import into_indexes, share_pods
from seedsweep_operator.settings import Settings
from seedsweep_operator.snapshot import Action, CreateJob, DeleteJob, ResizeJob, Save, Snapshot
from seedsweep_operator.training_pod import Shape, shape_of, training_pod


@dataclass
class Lane:
    step: Step
    shape: Shape
    avoid_node: str = ""
    packs: list[Pack] = field(default_factory=list)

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
    """Jobs are running, or are about to."""
    given_up: list[str]
    """Why, for each lane whose pods keep failing."""


class Training:
    def __init__(self, settings: Settings, seen: Snapshot, plan: Plan) -> None:
        self._settings, self._seen, self._plan = settings, seen, plan
        self._sweep = seen.sweep
        self._experiments = {each.fingerprint: each for each in plan.experiments}
        spec = seen.sweep.spec
        shapes = {
            (entry, image): shape_of(settings, spec, spec.experiments[entry], image)
            for entry, image in {(each.entry, each.image) for each in plan.experiments}
        }
        self._shapes = {
            each.fingerprint: shapes[each.entry, each.image] for each in plan.experiments
        }
        self._jobs = [job for job in seen.jobs if job.trains]

    def advance(self) -> Progress:
        running = [job for job in self._jobs if not job.finished]
        spare = self._sweep.spec.parallelism - sum(job.slots for job in running)
        obsolete = [job for job in running if not job.deleting and self._is_obsolete(job, spare)]
        growing = [job for job in running if not job.deleting and job not in obsolete]

        rounds, given_up = [], []
        for lane in self._lanes({job.lane for job in running}):
            options = self._possible_rounds(lane)
            tries = [job for job in self._jobs if job.work in {each.work for each in options}]
            if len(tries) < len(options):
                rounds.append(options[len(tries)])
            else:
                given_up.append(max(tries, key=lambda job: job.number).failure())

        held = [job.slots for job in growing] + [0] * len(rounds)
        wanted = [job.open_indexes for job in growing] + [len(r.assignment.indexes) for r in rounds]
        shares = share_pods(spare, held, wanted)
        actions: list[Action] = [DeleteJob(job.name) for job in obsolete]
        for job, share in zip(growing, shares, strict=False):
            if share > job.parallelism:
                actions.append(ResizeJob(job.name, share))
        for upcoming, share in zip(rounds, shares[len(growing) :], strict=True):
            if share:
                actions += self._start(upcoming, share)
        return Progress(actions, bool(running or rounds), given_up)

    def _is_obsolete(self, job: JobView, spare: int) -> bool:
        """A Job outlives an edit if the sweep still wants all of its work, in the same pods."""
        if job.attempt == self._sweep.attempt:
            return False
        assignment = self._seen.earlier_assignments.get(job.name)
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
        tallies = self._seen.tallies
        for pack in missing_runs(self._plan, tallies):
            lane = Lane(Step.TRAIN, self._shapes[pack.fingerprint])
            lanes.setdefault(lane.name, lane).packs.append(pack)
        for pack in missing_repeats(self._plan, tallies):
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
        assignments = [
            Assignment(plan_key=sweep.plan_key, attempt=sweep.attempt, indexes=each)
            for each in (indexes, [[pack] for index in indexes for pack in index])
        ]
        return [Round(lane, each, digest(each.model_dump())) for each in assignments]

    def _start(self, upcoming: Round, parallelism: int) -> list[Action]:
        sweep, lane = self._sweep, upcoming.lane
        key = sweep.assignment_key(upcoming.work)
        earlier = [
            j.number for j in self._jobs if (j.attempt, j.lane) == (sweep.attempt, lane.name)
        ]
        job = indexed_job(
            sweep,
            lane.step,
            training_pod(self._settings, sweep, lane.shape, key, lane.avoid_node),
            lane=lane.name,
            work=upcoming.work,
            number=max(earlier, default=-1) + 1,
            indexes=len(upcoming.assignment.indexes),
            parallelism=parallelism,
        )
        return [Save(key, upcoming.assignment), CreateJob(job)]
