"""Reads from the store what the reconciler needs to know about one attempt of a sweep.

Documents never change, so each is read once and cached. Any pod in the sweep's namespace can write
to the store, so what is read is checked before it is used.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice, takewhile, zip_longest
from typing import Any

from seedsweep_core import layout, ledger
from seedsweep_core.documents import D
from seedsweep_core.errors import InputError, StoreError
from seedsweep_core.messages import Assignment, Prepared, Round
from seedsweep_core.plan import Plan
from seedsweep_core.published import PublishedStatistics
from seedsweep_core.records import RunRecord
from seedsweep_core.spec import MAX_EXPERIMENTS, MAX_RUNS
from seedsweep_core.status import MAX_FAILURES
from seedsweep_core.store import Store
from seedsweep_core.store.space import check_room
from seedsweep_core.sweep_object import SweepObject
from seedsweep_operator.model.actions import FailRun, SetAside
from seedsweep_operator.model.observation import Observation, PinnedImage
from seedsweep_operator.observe.heartbeats import WorkerReader
from seedsweep_operator.observe.tally_cache import TallyCache
from seedsweep_operator.reconcile.reconciler import MAX_ROUNDS, MILESTONES


class StoreReader:
    def __init__(
        self,
        store: Store,
        sweep: SweepObject,
        list_sweeps: Callable[[], Iterable[SweepObject]] = list,
    ) -> None:
        """`list_sweeps` returns all the sweeps in the namespace."""
        self.attempt = sweep.attempt
        self._store, self._list_sweeps = store, list_sweeps
        self._workers = WorkerReader(store, sweep.heartbeats_prefix)
        self._used: set[str] = set()
        self._nodes: dict[str, str] = {}
        self._checkpoints_cleared = False
        self._set_aside: set[SetAside] = set()
        self.forget()

    def forget(self) -> None:
        """Drops the cache, so that the next pass reads the plan and the runs again."""
        self._tally_cache: TallyCache | None = None
        self._documents: dict[str, Any] = {}

    def note(self, done: FailRun | SetAside) -> None:
        """The operator has changed a run, so its experiment must be read again."""
        run = done.record if isinstance(done, FailRun) else done
        if isinstance(done, SetAside):
            self._set_aside.add(done)
        if self._tally_cache:
            self._tally_cache.forget(run.fingerprint)
        prefix = layout.failures_prefix(run.fingerprint, self.attempt)
        self._documents.pop(layout.seed_key(prefix, run.seed), None)

    def observe(self, seen: Observation) -> Observation:
        """Adds what the store holds to an observation of the cluster."""
        if seen.sweep.finished:
            return seen
        self._used = set()
        try:
            seen = self._observe(seen)
            check_room(self._store)  # After the rest, so that the status still counts the runs.
        except StoreError as error:
            return replace(seen, store_error=str(error))
        except InputError:  # the reconciler reports it
            return seen
        self._documents = {key: self._documents[key] for key in self._used}
        return seen

    def _find(self, kind: type[D], key: str) -> D | None:
        document: D | None = self._documents.get(key) or kind.find(self._store, key)
        if document:
            self._documents[key] = document
            self._used.add(key)
        return document

    def _observe(self, seen: Observation) -> Observation:
        sweep = seen.sweep
        images = {each.image for each in sweep.spec.experiments if each.image}
        seen = replace(seen, prepared=self._find(Prepared, sweep.plan_key))
        if seen.prepared is None:
            pins = {image: self._find(PinnedImage, sweep.image_key(image)) for image in images}
            return replace(seen, images={name: pin.reference for name, pin in pins.items() if pin})
        if seen.prepared.plan is None:
            return seen
        return self._observe_training(seen, seen.prepared.plan)

    def _observe_training(self, seen: Observation, plan: Plan) -> Observation:
        sweep, jobs = seen.sweep, seen.training_jobs
        if self._tally_cache is None:
            if not _matches_sweep(plan, sweep):
                del self._documents[sweep.plan_key]
                raise StoreError(
                    f"{self._store.url}/{sweep.plan_key} is not this sweep's plan; remove it"
                )
            self._tally_cache = TallyCache(self._store, plan, sweep.attempt)
        assignments = {
            j.assignment_id: self._find(Assignment, sweep.assignment_key(j.assignment_id))
            for j in jobs
        }
        workers = self._workers.read([job for job in seen.jobs if job.trains])
        tallies = self._tally_cache.tallies({job.uid for job in jobs}, workers)
        if plan.until:
            seen = replace(seen, rounds=self._rounds(sweep))
            plan = seen.plan or plan
            tallies = {name: each.among(plan.seeds_of(name)) for name, each in tallies.items()}
        seen = replace(seen, tallies=tallies, assignments=assignments, workers=workers)
        milestone, interim_statistics = self._latest_interim(
            sweep, max(len(seen.rounds), len(MILESTONES))
        )
        return replace(
            seen,
            set_aside=frozenset(self._set_aside),
            first_nodes=self._first_nodes(seen, plan),
            failures=self._some_failures(seen),
            statistics=self._find(
                PublishedStatistics, layout.figures_key(sweep.report_prefix(tallies))
            ),
            milestone=milestone,
            interim_statistics=interim_statistics,
            unused_checkpoints=self._unused_checkpoints(seen),
        )

    def _rounds(self, sweep: SweepObject) -> list[Round]:
        keys = (sweep.round_key(number) for number in range(1, MAX_ROUNDS + 1))
        return [*filter(None, takewhile(bool, (self._find(Round, key) for key in keys)))]

    def _latest_interim(
        self, sweep: SweepObject, last: int
    ) -> tuple[int, PublishedStatistics | None]:
        keys = self._store.keys(sweep.interim_prefix)
        for milestone in range(last, 0, -1):
            if (key := layout.figures_key(sweep.interim_report_prefix(milestone))) in keys:
                with suppress(StoreError):  # a bad interim report must not block the sweep
                    return milestone, self._find(PublishedStatistics, key)
                return milestone, None
        return 0, None

    def _first_nodes(self, seen: Observation, plan: Plan) -> dict[str, str]:
        def read(group: ledger.SeedGroup) -> None:
            key = layout.seed_key(layout.runs_prefix(group.fingerprint), group.seeds[0])
            self._nodes[group.fingerprint] = RunRecord.load(self._store, key).host

        skipped = self._nodes.keys() | {
            p.fingerprint for p in ledger.missing_runs(plan, seen.tallies)
        }
        due = ledger.missing_repeats(plan, seen.tallies)
        self._store.map(read, [group for group in due if group.fingerprint not in skipped])
        return dict(self._nodes)

    def _some_failures(self, seen: Observation) -> list[RunRecord]:
        """Takes one from each experiment in turn, so that one broken experiment hides no other."""
        by_experiment = [
            [(fingerprint, seed) for seed in sorted(tally.failed)[:MAX_FAILURES]]
            for fingerprint, tally in seen.tallies.items()
        ]
        runs = filter(None, chain.from_iterable(zip_longest(*by_experiment)))
        records = []
        for fingerprint, seed in islice(runs, MAX_FAILURES):
            key = layout.seed_key(layout.failures_prefix(fingerprint, self.attempt), seed)
            if record := self._find(RunRecord, key):
                records.append(record.model_copy(update={"fingerprint": fingerprint, "seed": seed}))
        return records

    def _unused_checkpoints(self, seen: Observation) -> list[str]:
        """Waits for the pods of earlier edits to end, because they store checkpoints on exit."""
        if self._checkpoints_cleared or any(j.attempt != self.attempt for j in seen.training_jobs):
            return []
        prefixes: list[str] = []
        with suppress(StoreError):  # when in doubt, keep the checkpoints and go on
            prefixes = self._dropped_by_edits(seen.sweep)
        self._checkpoints_cleared = not prefixes
        return prefixes

    def _dropped_by_edits(self, sweep: SweepObject) -> list[str]:
        """Checkpoints of experiments that this sweep once had, and no unfinished sweep has now."""
        earlier = [key for key in self._store.keys(sweep.plans_prefix) if key != sweep.plan_key]
        if not earlier:
            return []
        root = layout.checkpoints_prefix("").removesuffix("/")
        unused = {key[len(root) :].partition("/")[0] for key in self._store.keys(root)}
        if unused:
            unused -= self._fingerprints([sweep.plan_key])
        if unused:
            unused &= self._fingerprints(earlier)
        if unused:
            unused -= self._fingerprints(s.plan_key for s in self._list_sweeps() if not s.finished)
        return [layout.checkpoints_prefix(each) for each in sorted(unused) if each.isalnum()]

    def _fingerprints(self, plan_keys: Iterable[str]) -> set[str]:
        plans = (found.plan for key in plan_keys if (found := Prepared.find(self._store, key)))
        return {each.fingerprint for plan in plans if plan for each in plan.experiments}


def _matches_sweep(plan: Plan, sweep: SweepObject) -> bool:
    spec, experiments = sweep.spec, plan.experiments
    return (
        plan.seeds == spec.seeds.values()
        and (plan.until, plan.reach) == (spec.seeds.until, None)
        and 0 < len(experiments) <= MAX_EXPERIMENTS
        and plan.runs <= MAX_RUNS
        and len({each.fingerprint for each in experiments}) == len(experiments)
        and all(re.fullmatch("[0-9a-f]{1,64}", each.fingerprint) for each in experiments)
        and all(0 <= each.entry < len(spec.experiments) for each in experiments)
    )
