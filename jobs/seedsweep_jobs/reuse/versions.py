"""Chooses the fingerprint under which an experiment's runs are stored, and those that count.

Experiments that the sweep file describes alike, but for their metrics, are a family. It has a
version for each state of the code and data that was run, with a fingerprint of its own and the
footprint of its runs. A run that also counts for another version is copied there.
"""

import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from seedsweep_core import layout
from seedsweep_core.documents import Document
from seedsweep_core.errors import StoreError
from seedsweep_core.ledger import read_tally, save_run
from seedsweep_core.plan import PlannedExperiment
from seedsweep_core.records import RunRecord
from seedsweep_core.store import Store
from seedsweep_core.values import digest
from seedsweep_jobs.inputs.records import Footprint, Input, Inputs
from seedsweep_jobs.inputs.staleness import StalenessChecker
from seedsweep_jobs.inputs.workspace import UNKNOWN
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs

if TYPE_CHECKING:
    from seedsweep_jobs.reuse.rescoring import Rescorer

_AFRESH = "afresh"


class Version(Document):
    fingerprint: str
    ingredients: dict[str, str]
    kept: str = ""
    """The changes that the user has declared harmless, in words."""


@dataclass
class StoredVersion:
    """Stored runs that may count for another version."""

    version: Version
    footprint: Footprint


@dataclass
class ChosenVersion:
    experiment: PlannedExperiment
    """With the version's number and fingerprint."""
    footprint: Footprint = field(default_factory=Footprint)
    parts: set[str] = field(default_factory=set)
    """The digests of the stored Inputs that make up the footprint."""
    is_new: bool = False
    afresh: bool = False
    kept: str = ""
    copies: dict[int, tuple[RunRecord, StoredVersion]] = field(default_factory=dict)
    """By seed, runs of other versions that are to be copied into this one."""


class Versions:
    def __init__(self, store: Store, present: StalenessChecker, folder: Path | None = None) -> None:
        """`folder` is where commands run, if their files are within reach."""
        self._store, self._present, self._folder = store, present, folder

    @cached_property
    def _rescore(self) -> "Rescorer":
        from seedsweep_jobs.reuse.rescoring import Rescorer

        return Rescorer(self._store, self._folder)

    def choose(
        self, experiment: PlannedExperiment, seeds: list[int], afresh: bool = False
    ) -> ChosenVersion:
        """Writes nothing; see `settle`."""
        parts, last = self._survey(experiment)
        if experiment.code is None and not (parts or afresh):  # Only its ingredients can change.
            return ChosenVersion(experiment)
        chosen = ChosenVersion(_renamed(experiment, uuid.uuid4().hex[:24], last + 1), is_new=True)
        chosen.afresh = afresh
        # Newest first, but for those without a footprint, which have no runs.
        numbers = [] if afresh else sorted(parts, key=lambda number: not parts[number])
        true = cache(lambda number: self._if_true(experiment, number, parts[number]))
        for number in numbers:
            if (same := true(number)) and same.version.ingredients == experiment.ingredients:
                renamed = _renamed(experiment, same.version.fingerprint, number)
                chosen = ChosenVersion(
                    renamed, same.footprint, parts[number], kept=same.version.kept
                )
                numbers.remove(number)
                break
        if numbers:
            self.find_runs_to_copy(chosen, filter(None, map(true, numbers)), seeds)
        return chosen

    def find_runs_to_copy(
        self, chosen: ChosenVersion, sources: Iterable[StoredVersion], seeds: list[int]
    ) -> None:
        """Adds to `copies` the runs of these that the version lacks."""
        experiment, store = chosen.experiment, self._store
        choice = self._present.code_patterns(experiment)
        done = read_tally(store, experiment.fingerprint, seeds, "").done
        lacking = set(seeds) - done - chosen.copies.keys()
        for source in sources if lacking else ():
            taken = {id(each): each.footprint for _, each in chosen.copies.values()}
            parts = (chosen.footprint, *taken.values(), source.footprint)
            if self._present.disagreements(_joined(parts), choice):
                continue
            stored = read_tally(store, source.version.fingerprint, sorted(lacking), "").done
            prefix = layout.runs_prefix(source.version.fingerprint)
            keys = [layout.seed_key(prefix, seed) for seed in sorted(stored)]
            for record in store.map(lambda key: RunRecord.load(store, key), keys):
                if rescored := self._rescore(record, source.version.ingredients, experiment):
                    chosen.copies[record.seed] = rescored, source
                    chosen.kept = source.version.kept or chosen.kept
                    lacking.remove(record.seed)
            if not lacking:
                break

    def save(self, chosen: ChosenVersion, sweep: str) -> None:
        """Of commands that start the same version at once, as shards do, all get the first's."""
        while chosen.is_new:
            experiment, key = chosen.experiment, f"{_place(chosen.experiment)}.json"
            wanted = Version(fingerprint=experiment.fingerprint, ingredients=experiment.ingredients)
            won = wanted.save_if_absent(self._store, key)
            found = wanted if won else Version.load(self._store, key)
            if won or (found.ingredients == wanted.ingredients and not chosen.afresh):
                chosen.experiment = _renamed(experiment, found.fingerprint, experiment.version)
                chosen.is_new = False
            else:
                chosen.experiment = _next(experiment)
        if chosen.kept and chosen.copies:
            key = f"{_place(chosen.experiment)}.json"
            version = Version.load(self._store, key)
            version.model_copy(update={"kept": chosen.kept}).save(self._store, key)
        if chosen.afresh:
            self._store.put(f"{_place(chosen.experiment)}/{_AFRESH}", b"")
        for source in {id(each): each for _, each in chosen.copies.values()}.values():
            if self.extend(chosen, source.footprint.whole()):
                raise StoreError("another command is running other code in this store; try again")
        fingerprint = chosen.experiment.fingerprint
        self._store.map(
            lambda each: self._copy(each[0], fingerprint, sweep), [*chosen.copies.values()]
        )
        chosen.copies = {}

    def extend(self, chosen: ChosenVersion, inputs: Inputs) -> list[str]:
        """Adds a run's inputs to the version's, or else says in what they disagree."""
        news = chosen.footprint.news(inputs)
        if news is None:
            return []
        choice = self._present.code_patterns(chosen.experiment)
        joined = Footprint([chosen.footprint.whole(), news])
        if found := self._present.disagreements(joined, choice):
            return found
        # Written before the others' are read, so that of two that disagree, one finds out.
        prefix, name = f"{_place(chosen.experiment)}/", self._present.library.put(news)
        self._store.put(prefix + name, b"")
        chosen.parts.add(name)
        if found := self.catch_up(chosen, joined):
            chosen.parts.remove(name)
            self._store.delete(prefix + name)
        return found

    def catch_up(self, chosen: ChosenVersion, own: Footprint | None = None) -> list[str]:
        """Takes in what other commands have added to the version, or says how that is not so here.

        They may have chosen it while it had no runs, and have other code.
        """
        present, choice = self._present, self._present.code_patterns(chosen.experiment)
        others = self._parts_of(chosen.experiment) - chosen.parts
        joined = own or chosen.footprint
        if others:
            known = set(joined)
            joined = Footprint([joined.whole(), *map(self._part, others)])
            present.forget()
            theirs = present.changes(set(joined) - known, choice)
            if found := theirs or present.disagreements(joined, choice):
                return found
        chosen.footprint, chosen.parts = joined, chosen.parts | others
        return []

    def set_aside(self, experiment: PlannedExperiment, inputs: Inputs) -> str:
        """A version for one run that fits no other. Returns its fingerprint."""
        version = Version(fingerprint=uuid.uuid4().hex[:24], ingredients=experiment.ingredients)
        aside = _renamed(experiment, version.fingerprint, self._survey(experiment)[1] + 1)
        while not version.save_if_absent(self._store, f"{_place(aside)}.json"):
            aside = _next(aside)
        self._store.put(f"{_place(aside)}/{self._present.library.put(inputs)}", b"")
        return version.fingerprint

    def inputs_of(self, experiment: PlannedExperiment) -> Footprint:
        """Of an experiment of an earlier plan."""
        return Footprint(map(self._part, self._parts_of(experiment)))

    def _parts_of(self, experiment: PlannedExperiment) -> set[str]:
        keys = [] if experiment.version is None else self._store.keys(f"{_place(experiment)}/")
        return {key.rpartition("/")[2] for key in keys} - {_AFRESH}

    def _survey(self, experiment: PlannedExperiment) -> tuple[dict[int, set[str]], int]:
        """The parts of each version since the last `--again`, newest first; and the last number."""
        prefix = layout.versions_prefix(_family(experiment))
        parts: dict[int, set[str]] = defaultdict(set)
        for key in self._store.keys(prefix):
            number, _, part = key.removeprefix(prefix).removesuffix(".json").partition("/")
            if number.isdecimal():
                parts[int(number)].update([part] if part else [])
        first = max((n for n in parts if _AFRESH in parts[n]), default=0)
        live = {n: parts[n] - {_AFRESH} for n in sorted(parts, reverse=True) if n >= first}
        return live, max(parts, default=0)

    def _part(self, name: str) -> Inputs:
        lost = Input("file", layout.inputs_key(name), UNKNOWN)
        return self._present.library.get(name) or Inputs(read=[lost])

    def _if_true(
        self, experiment: PlannedExperiment, number: int, parts: set[str]
    ) -> StoredVersion | None:
        present, choice = self._present, self._present.code_patterns(experiment)
        if any(present.changes(self._part(name).read, choice) for name in parts):
            return None
        footprint = Footprint(map(self._part, parts))
        if present.changes(footprint, choice) or present.disagreements(footprint, choice):
            return None
        key = f"{_place(_renamed(experiment, '', number))}.json"
        return StoredVersion(Version.load(self._store, key), footprint)

    def _copy(self, record: RunRecord, fingerprint: str, sweep: str) -> None:
        """With its log, its weights and its determinism check."""
        store, seed, both = self._store, record.seed, (record.fingerprint, fingerprint)
        old, new = (layout.seed_key(layout.logs_prefix(each), seed) for each in both)
        if (log := store.get(old)) is not None:
            store.put(new, log)
        for owner in (None, sweep) if record.parameters else ():
            old, new = (layout.weights_key(layout.weights_prefix(f, owner), seed) for f in both)
            if store.exists(old):
                with tempfile.NamedTemporaryFile() as file:
                    store.download(old, Path(file.name))
                    store.upload(new, Path(file.name))
        repeat = RunRecord.find(store, layout.seed_key(layout.repeats_prefix(both[0]), seed))
        if repeat and repeat.metrics.keys() == record.metrics.keys():
            save_run(store, repeat.model_copy(update={"fingerprint": fingerprint}), "", repeat=True)
        save_run(store, record.model_copy(update={"fingerprint": fingerprint}), "")


def _family(experiment: PlannedExperiment) -> str:
    """A snapshot is left out too: the footprint says which of its files matter."""
    inputs = FingerprintInputs.from_stored(experiment.ingredients)
    return digest(replace(inputs, metrics={}, score_readers=None, snapshot=None).stored())


def _place(experiment: PlannedExperiment) -> str:
    return f"{layout.versions_prefix(_family(experiment))}{experiment.version}"


def _renamed(
    experiment: PlannedExperiment, fingerprint: str, version: int | None
) -> PlannedExperiment:
    return experiment.model_copy(update={"fingerprint": fingerprint, "version": version})


def _next(experiment: PlannedExperiment) -> PlannedExperiment:
    return _renamed(experiment, experiment.fingerprint, (experiment.version or 0) + 1)


def _joined(footprints: Iterable[Footprint]) -> Footprint:
    return Footprint(each.whole() for each in footprints)
