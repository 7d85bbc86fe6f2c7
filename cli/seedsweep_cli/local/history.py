"""Keeps the revisions of a sweep that runs on this machine, and finds them for other commands."""

import re
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path

from seedsweep_core import layout
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.history import Revision, kept, numbered, plan_of, revisions, sweep_names
from seedsweep_core.layout import STATE_FOLDER
from seedsweep_core.messages import Prepared
from seedsweep_core.plan import Plan, PlannedExperiment
from seedsweep_core.store import FolderStore, Store, open_store
from seedsweep_core.values import digest

_EARLIER_SHOWN = 5


class LocalHistory:
    def __init__(self, store: Store, name: str, folder: Path) -> None:
        self._store, self._name, self._folder = store, name, folder
        self._plans: dict[str, dict[str, PlannedExperiment]] = {}
        self._lock = threading.Lock()
        self._unsaved: Plan | None = None

    @cached_property
    def revisions(self) -> list[Revision]:
        return revisions(self._store, self._name)

    def last_with_runs(self, experiment: str, unless: str = "") -> PlannedExperiment | None:
        """The experiment of this name in the latest revision that has runs of it.

        If that has the fingerprint `unless`, an earlier one is taken only if it was not finished.
        """
        for revision in self._latest_first():
            found = self._planned(revision).get(experiment)
            if found and found.fingerprint == unless:
                if revision.done == revision.total:
                    return None
            elif found and self._store.keys(layout.runs_prefix(found.fingerprint)):
                return found
        return None

    def has_planned(self, experiment: PlannedExperiment) -> bool:
        earlier = (self._planned(each).get(experiment.name) for each in self._latest_first())
        return any(each and each.fingerprint == experiment.fingerprint for each in earlier)

    def _latest_first(self) -> list[Revision]:
        return [each for each in reversed(self.revisions) if not each.deleted]

    def _planned(self, revision: Revision) -> dict[str, PlannedExperiment]:
        if revision.plan_key not in self._plans:
            planned = plan_of(self._store, revision).experiments
            self._plans[revision.plan_key] = {each.name: each for each in planned}
        return self._plans[revision.plan_key]

    def prepare(self, plan: Plan, attempt: str, file: Path | None, data: Path | None) -> None:
        """Finds or makes the plan's revision. Call it before runs are observed: git opens files."""
        last = self.revisions[-1] if self.revisions else None
        before = plan_of(self._store, last) if last and not last.deleted else None
        if last and before and _results_of(before) == _results_of(plan):
            self._earlier, self._revision = self.revisions[:-1], last
        else:
            # Shards that start together come to the same name.
            name = digest([last and last.plan_key, _results_of(plan)])[:12]
            commit, dirty = _git_state(self._folder)
            self._earlier = self.revisions
            self._revision = Revision(
                at=datetime.now(timezone.utc),
                attempt=attempt,
                plan_key=layout.plan_key(plan.name, name),
                done=0,
                total=plan.runs,
                commit=commit,
                dirty=dirty,
            )
        paths = {"file": file and str(file.absolute()), "data": data and str(data.absolute())}
        self._revision = self._revision.model_copy(update={"attempt": attempt, **paths})
        self._unsaved = plan

    def record(self) -> None:
        """Stores the revision once it has a result or a log. An earlier stop leaves no trace."""
        with self._lock:
            if self._unsaved:
                # A `delete` that was cut short may have left a mark on this name.
                self._store.delete(layout.deletion_key(self._name, self._revision.plan_key))
                if self._revision.plan_key != layout.last_local_plan_key(self._name):
                    Prepared(plan=self._unsaved).save(self._store, self._revision.plan_key)
                for each in [
                    *self._earlier[:1],
                    self._revision,
                ]:  # A 0.2.0 one is slow to work out.
                    if each is self._revision or each.plan_key.endswith(layout.LAST_LOCAL_PLAN):
                        each.store_for(self._store, self._name)
                self._unsaved = None

    def conclude(self, done: int, total: int) -> list[Revision]:
        """Returns the revisions up to this one."""
        was = self._revision
        self._revision = was.model_copy(update={"done": done, "total": total})
        if self._unsaved:
            self.record()
        elif was != self._revision:
            self._revision.store_for(self._store, self._name)
        return [*self._earlier, self._revision]


def _results_of(plan: Plan) -> str:
    """All that results.csv depends on."""
    fields = {"name", "fingerprint", "metrics", "factors"}
    experiments = [each.model_dump(mode="json", include=fields) for each in plan.experiments]
    return digest([plan.seeds, plan.until, plan.precision, experiments])


def _git_state(folder: Path) -> tuple[str | None, bool]:
    if not any((place / ".git").exists() for place in [folder, *folder.parents]):
        return None, False
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    with suppress(OSError, subprocess.SubprocessError):
        text = subprocess.run(command, cwd=folder, capture_output=True, timeout=30).stdout
        if commit := re.search(rb"^# branch\.oid ([0-9a-f]+)$", text, re.MULTILINE):
            return commit[1].decode(), bool(re.search(rb"^[^#\n]", text, re.MULTILINE))
    return None, False


def commit_of(revision: Revision) -> str:
    return f"{revision.commit[:10]}{' (dirty)' * revision.dirty}" if revision.commit else ""


def describe(revision: Revision, number: int) -> str:
    commit = f", at commit {commit_of(revision)}" if revision.commit else ""
    return f"revision {number}, of {revision.at.astimezone():%Y-%m-%d %H:%M}{commit}"


def note_on(known: list[Revision]) -> str:
    """A sentence for the report on the last of these revisions."""
    texts = [describe(each, number) for number, each in kept(known).items()]
    earlier = "; ".join(reversed(texts[:-1][-_EARLIER_SHOWN:]))
    return f"This is {texts[-1]}." + f" Before it came {earlier}." * bool(earlier)


def command_for_a_run(store: Store, name: str, known: list[Revision], number: int) -> list[str]:
    """`replay` where a file still describes the revision, and else `logs`, as typed from here."""

    def typed(path: Path | str) -> str:
        path = Path(path).absolute()
        short = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        return "./" * str(short).startswith("-") + str(short)

    revision, home = known[number - 1], Path()
    words = ["logs", f"{name}@{number}"]
    if number == len(known) and revision.file and Path(revision.file).is_file():
        words, home = ["replay", typed(revision.file)], Path(revision.file).parent
        words += ["--data", typed(revision.data)] if revision.data else []
    if not isinstance(store, FolderStore):
        words += ["--store", store.url]
    elif store.root.resolve() != (home / STATE_FOLDER).resolve():
        words += ["--store", typed(store.root)]
    return ["seedsweep", *words]


@dataclass(frozen=True)
class NamedRevision:
    """A revision that the user has named."""

    store: Store
    name: str
    known: list[Revision]
    number: int

    @classmethod
    def named(cls, text: str, store: str | None, number: int | None = None) -> "NamedRevision":
        """`FILE_OR_NAME`, or `FILE_OR_NAME@REVISION`."""
        text, given = split_revision(text)
        number = number if given is None else given
        name, found = locate(text, store)
        if not kept(known := revisions(found, name)):
            raise no_results(found, name)
        while known[-1].deleted and len(known) != number:  # The last that is left is the latest.
            known.pop()
        numbered(known, name, number := len(known) if number is None else number)
        return cls(found, name, known, number)

    @property
    def revision(self) -> Revision:
        return self.known[self.number - 1]

    @cached_property
    def plan(self) -> Plan:
        return plan_of(self.store, self.revision)


def split_revision(text: str) -> tuple[str, int | None]:
    subject, at, given = text.rpartition("@")
    named = at and given.isdecimal() and not Path(text).is_file()
    return (subject, int(given)) if named else (text, None)


def locate(text: str, store: str | None) -> tuple[str, Store]:
    """A sweep's name and its store, from its file or its name."""
    if re.fullmatch(r"[a-z0-9][a-z0-9.-]*|", text) and not text.endswith(
        (".yaml", ".yml", ".json")
    ):
        return text, open_store(store or STATE_FOLDER)
    from seedsweep_core.sweep_file import load_sweep

    name = load_sweep(Path(text)).metadata.name
    return name, open_store(store or Path(text).parent / STATE_FOLDER)


def no_results(store: Store, name: str) -> InputError:
    names = sweep_names(store)
    advice = suggest(name, names) if names else "Give the sweep's file, or its store with --store."
    what = f"the sweep '{name}'" if name else "any sweep"
    return InputError(f"{store.url} has no results of {what}. {advice}")
