"""Chooses the fingerprint under which an experiment's runs are stored, and those that count.

The same experiment may be run again after its code or data changed. Each such state is a version,
with a number, a fingerprint of its own, and a record of all that its runs read. The versions of an
experiment are found under a digest of its settings, without its metrics.

A sweep continues the newest version that is not stale and has the same metrics, or else starts a
new one. Runs of other versions that are not stale are copied into it, and scored again if needed.
"""

import os
import re
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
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
from seedsweep_jobs.inputs.declared import DeclaredInputs
from seedsweep_jobs.inputs.digests import file_stamp, is_seedsweep_file
from seedsweep_jobs.inputs.project_files import first_bytes, leading_text
from seedsweep_jobs.inputs.records import UNKNOWN, CombinedInputs, Input, Inputs
from seedsweep_jobs.inputs.staleness import StalenessChecker
from seedsweep_jobs.inputs.workspace import Workspace
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs

if TYPE_CHECKING:
    from seedsweep_jobs.reuse.rescoring import Rescorer

_AGAIN_MARKER = "afresh"  # Stored in a version that `--again` began. No earlier version counts.


class Version(Document):
    fingerprint: str
    ingredients: dict[str, str]
    kept: str = ""
    """The changes that the user declared harmless with `--keep-runs`, in words."""


@dataclass
class StoredVersion:
    """A version whose runs may be copied into another."""

    version: Version
    inputs: CombinedInputs


@dataclass
class ChosenVersion:
    """The version under which this sweep stores an experiment's runs."""

    experiment: PlannedExperiment
    """It has the version's number and fingerprint."""
    inputs: CombinedInputs = field(default_factory=CombinedInputs)
    parts: set[str] = field(default_factory=set)
    """The digests of the stored Inputs that make up `inputs`."""
    is_new: bool = False
    again: bool = False
    kept: str = ""
    copies: dict[int, tuple[RunRecord, StoredVersion]] = field(default_factory=dict)
    """The runs of other versions that `save` will copy into this one, by seed."""


class Versions:
    def __init__(
        self, store: Store, staleness: StalenessChecker, folder: Path | None = None
    ) -> None:
        """`folder` is where commands run, if their files are within reach."""
        self._store, self._staleness, self._folder = store, staleness, folder
        self._stored = staleness.current.stored

    @cached_property
    def _rescore(self) -> "Rescorer":
        from seedsweep_jobs.reuse.rescoring import Rescorer

        return Rescorer(self._store, self._folder)

    def choose(
        self, experiment: PlannedExperiment, seeds: list[int], again: bool = False
    ) -> ChosenVersion:
        """Writes nothing to the store. `save` does that."""
        parts, last = self._list_versions(experiment)
        if experiment.code is None and not (parts or again):  # It has none of the user's code.
            return ChosenVersion(experiment)
        new = _as_version(experiment, uuid.uuid4().hex[:24], last + 1)
        chosen = ChosenVersion(new, is_new=True, again=again)
        # Newest first, except that versions with no inputs, and so no runs, come last.
        numbers = [] if again else sorted(parts, key=lambda number: not parts[number])
        if_fresh = cache(lambda number: self._load_if_fresh(experiment, number, parts[number]))
        for number in numbers:
            if (same := if_fresh(number)) and same.version.ingredients == experiment.ingredients:
                renamed = _as_version(experiment, same.version.fingerprint, number)
                chosen = ChosenVersion(renamed, same.inputs, parts[number], kept=same.version.kept)
                numbers.remove(number)
                break
        if numbers:
            self.find_runs_to_copy(chosen, filter(None, map(if_fresh, numbers)), seeds)
        return chosen

    def find_runs_to_copy(
        self, chosen: ChosenVersion, sources: Iterable[StoredVersion], seeds: list[int]
    ) -> None:
        """Adds to `chosen.copies` the runs of these versions for the seeds that it lacks."""
        experiment, store = chosen.experiment, self._store
        code = self._staleness.code_patterns(experiment)
        done = read_tally(store, experiment.fingerprint, seeds, "").done
        lacking = set(seeds) - done - chosen.copies.keys()
        for source in sources if lacking else ():
            taken = {id(each): each.inputs for _, each in chosen.copies.values()}
            others = (each.as_inputs() for each in (*taken.values(), source.inputs))
            if self._staleness.conflicts(chosen.inputs.plus(*others), code):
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
        """Stores the version and its copied runs. Shards that start together get the same one."""
        while chosen.is_new:
            experiment, key = chosen.experiment, f"{_version_key(chosen.experiment)}.json"
            wanted = Version(fingerprint=experiment.fingerprint, ingredients=experiment.ingredients)
            wanted.save_if_absent(self._store, key)
            found = Version.load(self._store, key)  # Some S3 servers tell every writer that it won.
            if found == wanted or (found.ingredients == wanted.ingredients and not chosen.again):
                chosen.experiment = _as_version(experiment, found.fingerprint, experiment.version)
                chosen.is_new = False
            else:
                chosen.experiment = _next_number(experiment)
        if chosen.kept and chosen.copies:
            key = f"{_version_key(chosen.experiment)}.json"
            version = Version.load(self._store, key)
            version.model_copy(update={"kept": chosen.kept}).save(self._store, key)
        if chosen.again:
            self._store.put(f"{_version_key(chosen.experiment)}/{_AGAIN_MARKER}", b"")
        for source in {id(each): each for _, each in chosen.copies.values()}.values():
            if self.add_inputs(chosen, source.inputs.as_inputs()):
                raise StoreError(
                    "another seedsweep command is running this experiment in the same store with "
                    "different code or data; try again when it has finished"
                )
        fingerprint = chosen.experiment.fingerprint
        records = [record for record, _ in chosen.copies.values()]
        self._store.map(lambda record: self._copy(record, fingerprint, sweep), records)
        chosen.copies = {}

    def add_inputs(self, chosen: ChosenVersion, inputs: Inputs) -> list[str]:
        """Adds a run's inputs to the version. If they conflict with it, returns the conflicts."""
        new = chosen.inputs.new_in(inputs)
        if new is None:
            return []
        code = self._staleness.code_patterns(chosen.experiment)
        combined = chosen.inputs.plus(new)
        if found := self._staleness.conflicts(combined, code):
            return found
        # Each process writes before it reads, so of two that conflict at least one finds out.
        name = self._stored.put(new)
        self._store.put(key := f"{_version_key(chosen.experiment)}/{name}", b"")
        chosen.parts.add(name)
        if found := self.load_concurrent_inputs(chosen, combined):
            chosen.parts.remove(name)
            self._store.delete(key)
        return found

    def load_concurrent_inputs(
        self, chosen: ChosenVersion, own: CombinedInputs | None = None
    ) -> list[str]:
        """Loads the inputs that other processes added to the version, or returns the conflicts.

        Another process may have different code, if it chose the version while that had no runs.
        """
        staleness, code = self._staleness, self._staleness.code_patterns(chosen.experiment)
        others = self._parts_of(chosen.experiment) - chosen.parts
        combined = own or chosen.inputs
        if others:
            known = set(combined)
            combined = combined.plus(*map(self._part, others))
            staleness.forget()
            theirs = staleness.changes(set(combined) - known, code)
            if found := theirs or staleness.conflicts(combined, code):
                return found
        chosen.inputs, chosen.parts = combined, chosen.parts | others
        return []

    def make_separate_version(self, experiment: PlannedExperiment, inputs: Inputs) -> str:
        """Makes a version for a run that fits no existing one, and returns its fingerprint."""
        version = Version(fingerprint=uuid.uuid4().hex[:24], ingredients=experiment.ingredients)
        aside = _as_version(experiment, version.fingerprint, self._list_versions(experiment)[1] + 1)
        while not version.save_if_absent(self._store, f"{_version_key(aside)}.json"):
            aside = _next_number(aside)
        self._store.put(f"{_version_key(aside)}/{self._stored.put(inputs)}", b"")
        return version.fingerprint

    def inputs_of(self, experiment: PlannedExperiment) -> CombinedInputs:
        """What the runs of an experiment in an earlier plan read."""
        return CombinedInputs(map(self._part, self._parts_of(experiment)))

    def _parts_of(self, experiment: PlannedExperiment) -> set[str]:
        prefix = f"{_version_key(experiment)}/"
        keys = [] if experiment.version is None else self._store.keys(prefix)
        return {key.rpartition("/")[2] for key in keys} - {_AGAIN_MARKER}

    def _list_versions(self, experiment: PlannedExperiment) -> tuple[dict[int, set[str]], int]:
        """The parts of each version since the last `--again`, newest first, and the top number."""
        prefix = layout.versions_prefix(_settings_digest(experiment))
        parts: dict[int, set[str]] = defaultdict(set)
        for key in self._store.keys(prefix):
            number, _, part = key.removeprefix(prefix).removesuffix(".json").partition("/")
            if number.isdecimal():
                parts[int(number)].update([part] if part else [])
        first = max((n for n in parts if _AGAIN_MARKER in parts[n]), default=0)
        live = {n: parts[n] - {_AGAIN_MARKER} for n in sorted(parts, reverse=True) if n >= first}
        return live, max(parts, default=0)

    def _part(self, name: str) -> Inputs:
        """A part that is missing from the store makes its version stale."""
        lost = Input("file", layout.inputs_key(name), UNKNOWN)
        return self._stored.get(name) or Inputs(read=[lost])

    def _load_if_fresh(
        self, experiment: PlannedExperiment, number: int, parts: set[str]
    ) -> StoredVersion | None:
        staleness, code = self._staleness, self._staleness.code_patterns(experiment)
        if any(staleness.changes(self._part(name).read, code) for name in parts):
            return None
        inputs = CombinedInputs(map(self._part, parts))
        if staleness.changes(inputs, code) or staleness.conflicts(inputs, code):
            return None
        key = f"{_version_key(_as_version(experiment, '', number))}.json"
        version = Version.find(self._store, key)  # `gc` removes this first, and keeps `afresh`.
        return StoredVersion(version, inputs) if version else None

    def _copy(self, record: RunRecord, fingerprint: str, sweep: str) -> None:
        """Copies a run with its log, weights, predictions and its determinism check."""
        store, seed, both = self._store, record.seed, (record.fingerprint, fingerprint)
        old, new = (layout.seed_key(layout.logs_prefix(each), seed) for each in both)
        if (log := store.get(old)) is not None:
            store.put(new, log)
        kept = [
            [layout.weights_key(layout.weights_prefix(f, owner), seed) for f in both]
            for owner in ((None, sweep) if record.parameters else ())
        ]
        for suffix in layout.PREDICTIONS_SUFFIXES:
            kept.append([layout.predictions_key(f, seed, suffix) for f in both])
        for old, new in kept:
            if store.exists(old):
                with tempfile.NamedTemporaryFile() as file:
                    store.download(old, Path(file.name))
                    store.upload(new, Path(file.name))
        repeat = RunRecord.find(store, layout.seed_key(layout.repeats_prefix(both[0]), seed))
        if repeat and repeat.metrics.keys() == record.metrics.keys():
            save_run(store, repeat.model_copy(update={"fingerprint": fingerprint}), "", repeat=True)
        save_run(store, record.model_copy(update={"fingerprint": fingerprint}), "")


def _settings_digest(experiment: PlannedExperiment) -> str:
    """The snapshot is left out because the recorded inputs say which of its files matter."""
    inputs = FingerprintInputs.from_stored(experiment.ingredients)
    return digest(replace(inputs, metrics={}, score_readers=None, snapshot=None).stored())


def _version_key(experiment: PlannedExperiment) -> str:
    return f"{layout.versions_prefix(_settings_digest(experiment))}{experiment.version}"


def _as_version(old: PlannedExperiment, fingerprint: str, number: int | None) -> PlannedExperiment:
    return old.model_copy(update={"fingerprint": fingerprint, "version": number})


def _next_number(experiment: PlannedExperiment) -> PlannedExperiment:
    return _as_version(experiment, experiment.fingerprint, (experiment.version or 0) + 1)


def inputs_as_if_read_now(
    staleness: StalenessChecker, experiment: PlannedExperiment, old: CombinedInputs
) -> CombinedInputs:
    """For `--keep-runs`: makes earlier runs count as if they had read what is there now."""
    declared, workspace = DeclaredInputs.of(experiment, 0, staleness), staleness.workspace
    named = [workspace.input("file", path, value) for path, value in declared.files.items()]
    if not old:  # Release 0.2.0 did not record what runs read, so every file counts.
        project = declared.whole_project(staleness.current, watched=False)
        return CombinedInputs([Inputs(read=[*named, *project])])

    def updated(inputs: Iterable[Input]) -> list[Input]:
        return [staleness.updated(each, declared.code) for each in inputs]

    known = {each.name for each in old if each.kind == "file"}
    for path in map(workspace.path_of, known):  # Otherwise new runs would find the caches stale.
        output, writers = workspace.output(path), workspace.writer_inputs
        if output and output.writer_inputs and (writer := writers.get(output.writer_inputs)):
            name = writers.put(Inputs(read=updated(writer.all())))
            workspace.record_outputs({path: output._replace(writer_inputs=name)})
    read = updated(old.read)
    opened = {suffix: updated(files) for suffix, files in (old.opened or {}).items()}
    added = [each for each in named if each.name not in known]
    changed = [each.name for each in {*read, *added} - old.read if each.kind == "file"]
    for name in _files_named_in(workspace, changed, known | {*changed}):
        added.append(staleness.current.input("file", name, declared.code))
    added = [each for each in added if not is_seedsweep_file(each.value)]
    return CombinedInputs([Inputs(read=[*read, *added], opened=opened)])


def _files_named_in(workspace: Workspace, names: list[str], known: set[str]) -> Iterator[str]:
    """Further files that the edited ones name or import, such as a module that code moved to."""
    while names:
        path = workspace.path_of(names.pop())
        text = re.sub(r"#.*", "", leading_text(first_bytes(path)))
        text = re.sub(r"from\s+(\S+)\s+import\s+(\w+)", r"\1 \1.\2", text)
        for word in set(re.findall(r"[\w./-]+", text)):
            module = word.strip(".").replace(".", "/")
            for folder in {os.path.dirname(path), str(workspace.folder)}:
                for file in (word, f"{module}.py", f"{module}/__init__.py"):
                    found = os.path.normpath(os.path.join(folder, file))
                    name = workspace.name_of(found)
                    if name not in known and file_stamp(found) and not workspace.output(found):
                        known.add(name)
                        names.append(name)
                        yield name
