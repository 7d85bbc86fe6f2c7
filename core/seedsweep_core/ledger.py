"""Counts each run exactly once: what is stored, what is still missing, and what came of it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from seedsweep_core import layout
from seedsweep_core.documents import Part
from seedsweep_core.plan import Plan, PlannedExperiment
from seedsweep_core.records import RunRecord
from seedsweep_core.store import Store

# With one seed in three crashing, five failures in a row still happen only 0.4% of the time.
GIVE_UP_AFTER = 5


class SeedGroup(Part):
    """Seeds of one experiment that are handed to one runner."""

    fingerprint: str
    seeds: list[int]
    repeat: bool = False
    """Train these finished seeds once more, for the determinism check."""


@dataclass(frozen=True)
class Tally:
    """One experiment's seeds by state, from the store's keys alone."""

    done: frozenset[int] = frozenset()
    """Ended `ok` or `diverged`."""
    failed: frozenset[int] = frozenset()
    """Failed in this attempt, and not done."""
    repeated: frozenset[int] = frozenset()
    """Trained again for the determinism check, or failed at that in this attempt."""

    @property
    def given_up(self) -> bool:
        return gives_up(len(self.done), len(self.failed))

    def among(self, seeds: list[int]) -> "Tally":
        return Tally(*(each.intersection(seeds) for each in vars(self).values()))


def gives_up(done: int, failed: int) -> bool:
    """An experiment whose first runs all fail stops, and leaves its other seeds missing."""
    return done == 0 and failed >= GIVE_UP_AFTER


def read_tally(store: Store, fingerprint: str, seeds: list[int], attempt: str) -> Tally:
    def stored(prefix: str, folder: str = "") -> frozenset[int]:
        pattern = re.compile(rf"(?:{re.escape(folder)})?(\d+)\.json")
        names = (pattern.fullmatch(key, len(prefix)) for key in store.keys(prefix))
        return frozenset(int(name[1]) for name in names if name).intersection(seeds)

    done = stored(layout.runs_prefix(fingerprint))
    failed: frozenset[int] = frozenset()
    if len(done) < len(seeds):
        failed = stored(layout.failures_prefix(fingerprint, attempt)) - done
    return Tally(done, failed, stored(layout.repeats_prefix(fingerprint), f"{attempt}/"))


def read_tallies(store: Store, plan: Plan, attempt: str) -> dict[str, Tally]:
    """By fingerprint."""
    fingerprints = [experiment.fingerprint for experiment in plan.experiments]
    tallies = store.map(
        lambda each: read_tally(store, each, plan.seeds_of(each), attempt), fingerprints
    )
    return dict(zip(fingerprints, tallies, strict=True))


def missing_runs(plan: Plan, tallies: Mapping[str, Tally]) -> list[SeedGroup]:
    """Each experiment's seeds that are still to train, in the plan's order."""
    groups = []
    for experiment in plan.experiments:
        tally = tallies[experiment.fingerprint]
        wanted = plan.seeds_of(experiment.fingerprint)
        seeds = [s for s in wanted if s not in tally.done and s not in tally.failed]
        if seeds and not tally.given_up:
            groups.append(SeedGroup(fingerprint=experiment.fingerprint, seeds=seeds))
    return groups


def missing_repeats(plan: Plan, tallies: Mapping[str, Tally]) -> list[SeedGroup]:
    """The determinism checks that are due: each repeats its experiment's first finished seed."""
    groups = []
    for experiment in plan.experiments:
        tally = tallies[experiment.fingerprint]
        if experiment.check_determinism and tally.done and not tally.repeated:
            seed = next(seed for seed in plan.seeds if seed in tally.done)
            groups.append(SeedGroup(fingerprint=experiment.fingerprint, seeds=[seed], repeat=True))
    return groups


def save_run(store: Store, record: RunRecord, attempt: str, repeat: bool = False) -> bool:
    """The first write of a key wins. Only `ok` and `diverged` take a run's own key."""
    if repeat:
        prefix = layout.repeats_prefix(record.fingerprint)
        prefix += f"{attempt}/" if record.status == "failed" else ""  # A new attempt retries.
    elif record.status == "failed":
        prefix = layout.failures_prefix(record.fingerprint, attempt)
    else:
        prefix = layout.runs_prefix(record.fingerprint)
    return record.save_if_absent(store, layout.seed_key(prefix, record.seed))


def set_aside(store: Store, key: str, pod: str) -> None:
    """Makes a run that went wrong in this pod missing again. Its record is kept elsewhere."""
    record = RunRecord.find(store, key)
    if record and record.pod == pod and record.status != "ok":
        fingerprint = key.split("/")[1]
        record.save(store, layout.set_aside_key(fingerprint, record.seed, pod))
        store.delete(layout.checkpoint_key(fingerprint, record.seed))  # The GPU may have spoilt it.
        store.delete(key)


def adopt_failures(store: Store, groups: list[SeedGroup], attempt: str) -> None:
    """Counts these seeds' latest failures in this attempt too. Each shard is its own attempt."""
    for group in groups:
        names = {f"{seed}.json" for seed in group.seeds}
        keys = store.keys(layout.failures_prefix(group.fingerprint))
        records = (RunRecord.load(store, key) for key in keys if key.rpartition("/")[2] in names)
        for record in sorted(records, key=lambda each: each.finished_at, reverse=True):
            save_run(store, record, attempt)


@dataclass(frozen=True)
class DeterminismCheck:
    """One seed trained twice. A model's repeat stops after its first epoch."""

    first: RunRecord
    second: RunRecord
    """Its status is `failed` if the check could not be made."""
    compared: dict[str, tuple[float | None, float | None]]
    """Both values of each compared number, by a readable name."""

    @property
    def agrees(self) -> bool:
        return self.second.status != "failed" and all(a == b for a, b in self.compared.values())


@dataclass(frozen=True)
class ExperimentRuns:
    experiment: PlannedExperiment
    records: list[RunRecord]
    """In the order of the plan's seeds: `ok`, `diverged`, and `failed` in this attempt."""
    missing: list[int]
    """Seeds that were never run."""
    check: DeterminismCheck | None

    def among(self, seeds: list[int]) -> "ExperimentRuns":
        wanted = set(seeds)
        records = [record for record in self.records if record.seed in wanted]
        missing = [seed for seed in self.missing if seed in wanted]
        return ExperimentRuns(self.experiment, records, missing, self.check)


def read_runs(store: Store, plan: Plan, attempt: str) -> list[ExperimentRuns]:
    tallies = read_tallies(store, plan, attempt)
    return [
        _read_experiment(
            store, each, plan.seeds_of(each.fingerprint), tallies[each.fingerprint], attempt
        )
        for each in plan.experiments
    ]


def _read_experiment(
    store: Store, experiment: PlannedExperiment, seeds: list[int], tally: Tally, attempt: str
) -> ExperimentRuns:
    fingerprint = experiment.fingerprint
    prefixes = dict.fromkeys(tally.done, layout.runs_prefix(fingerprint))
    prefixes |= dict.fromkeys(tally.failed, layout.failures_prefix(fingerprint, attempt))
    keys = [layout.seed_key(prefixes[seed], seed) for seed in seeds if seed in prefixes]
    records = store.map(lambda key: RunRecord.load(store, key), keys)
    if any(record.own_loss for record in records):
        experiment = experiment.with_own_loss()
    check = None
    if first := next((r for r in records if r.seed in tally.repeated & tally.done), None):
        prefix = layout.repeats_prefix(fingerprint)
        second = RunRecord.find(store, layout.seed_key(prefix, first.seed))
        second = second or RunRecord.load(store, layout.seed_key(f"{prefix}{attempt}/", first.seed))
        check = _compare(experiment, first, second)
    return ExperimentRuns(experiment, records, [s for s in seeds if s not in prefixes], check)


def _compare(
    experiment: PlannedExperiment, first: RunRecord, second: RunRecord
) -> DeterminismCheck:
    if experiment.task.kind == "engine":
        compared = {
            f"{name} after epoch 1": (first.series[name][0], values[0])
            for name, values in second.series.items()
        }
    else:
        compared = {name: (first.metrics[name], value) for name, value in second.metrics.items()}
    return DeterminismCheck(first, second, compared)
