"""Hashes a user's files, and learns which of them their program writes.

An edit must mean new runs, and an output must not. So the folder is watched while a sweep runs:
a file that appears then is an output, and so is one that run after run rewrites. What was learnt
is kept beside the sweep file. Where it is unclear, the file counts, which costs time but is safe.
"""

import re
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from seedsweep.documents import Document
from seedsweep.errors import InputError, StoreError
from seedsweep.store import FolderStore
from seedsweep_jobs.datasets.sources import file_digest
from seedsweep_jobs.prepare.code_files import candidate_files, written_by_hand

STATE_FOLDER = ".seedsweep"
_MEMO_KEY = "files.json"
_REWRITES = 3  # So many changes in one sweep are a program's, not a person's.

Scope = tuple[frozenset[str], tuple[str, ...] | None]
"""The files that an experiment names, and its `code`."""


class Memo(Document):
    hashes: dict[str, tuple[str, str]] = Field(default_factory=dict)
    """A stamp and the digest that goes with it, so that a large file is read once."""
    appeared: dict[str, str] = Field(default_factory=dict)
    """Outputs, with their stamps: one that looks like source counts again once it is edited."""
    rewritten: dict[str, str] = Field(default_factory=dict)
    """Outputs that were there before the first sweep, with the digests that it hashed."""
    before_unfinished: list[str] | None = None
    """While a sweep runs, and after it was killed: the files that were there at its start."""


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._state = FolderStore(self.folder / STATE_FOLDER)
        self._memo = Memo.find(self._state, _MEMO_KEY) or Memo()
        self._scopes: dict[Scope, dict[str, str]] = {}
        self._stamps: dict[str, str] = {}
        self._changes: Counter[str] = Counter()
        self._runs = 0
        self._lock = threading.Lock()

    def digests(self, named: set[str], patterns: list[str] | None) -> dict[str, str]:
        """Of each file that counts."""
        scope = frozenset(named), tuple(patterns) if patterns else None
        if scope not in self._scopes:
            files = candidate_files(self.folder, named, patterns)
            if self._memo.before_unfinished is not None:
                self._note_appeared(files.difference(self._memo.before_unfinished, named))
            self._scopes[scope] = {
                name: self._memo.rewritten.get(name) or self._digest(name)
                for name in sorted(files)
                if not self._appeared(name)
            }
        return self._scopes[scope]

    def begin(self) -> None:
        counted = {name for files in self._scopes.values() for name in files}
        self._stamps = {
            name: self._memo.hashes[name][0] for name in counted - self._memo.rewritten.keys()
        }
        self._save(before=sorted(counted))

    def after_run(self) -> None:
        """Raises if the run may have used edited code, and so must not be stored."""
        with self._lock:
            self._runs += 1
            for name, stamp in list(self._stamps.items()):
                if (now := self._stamp(name)) == stamp:
                    continue
                if written_by_hand(name) and self._differs(name):
                    raise _edited(name)
                self._stamps[name] = now
                self._changes[name] += not written_by_hand(name)
                # A number in its name is most likely a seed's, so only one run writes it.
                if self._changes[name] >= (1 if re.search(r"\d", name) else _REWRITES):
                    self._note_rewritten(name)

    def end(self) -> None:
        with self._lock:
            for named, patterns in self._scopes:
                with suppress(InputError):
                    files = candidate_files(self.folder, set(named), list(patterns or ()))
                    self._note_appeared(files.difference(self._memo.before_unfinished or ()))
            for name, changes in list(self._changes.items()):
                if name in self._stamps and changes >= max(self._runs - 1, 2):
                    self._note_rewritten(name)
            self._save(before=None)

    def check_unedited(self) -> None:
        """A file that changed just once in a long sweep was edited by a person."""
        for name in self._changes if self._runs > 2 * _REWRITES else ():
            if name in self._stamps and self._differs(name):
                raise _edited(name)

    def _appeared(self, name: str) -> bool:
        stamp = self._memo.appeared.get(name)
        return stamp is not None and (not written_by_hand(name) or stamp == self._stamp(name))

    def _note_appeared(self, names: set[str]) -> None:
        self._memo.appeared.update({name: self._stamp(name) for name in names})

    def _note_rewritten(self, name: str) -> None:
        self._memo.rewritten[name] = self._memo.hashes[name][1]
        del self._stamps[name]
        self._save(self._memo.before_unfinished)

    def _stamp(self, name: str) -> str:
        try:
            status = (self.folder / name).stat()
        except OSError:
            return ""
        return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size}"

    def _digest(self, name: str) -> str:
        stamp = self._stamp(name)
        if self._memo.hashes.get(name, ("",))[0] != stamp or not stamp:
            self._memo.hashes[name] = stamp, self._read_digest(name)
        return self._memo.hashes[name][1]

    def _read_digest(self, name: str) -> str:
        try:
            return file_digest(self.folder / name)[:24]
        except OSError:
            return "unreadable"

    def _differs(self, name: str) -> bool:
        return self._read_digest(name) != self._memo.hashes[name][1]

    def _save(self, before: list[str] | None) -> None:
        self._memo = self._memo.model_copy(update={"before_unfinished": before})
        if self._scopes:
            with suppress(StoreError):  # Then no program can write here either.
                self._memo.save(self._state, _MEMO_KEY)


def _edited(name: str) -> InputError:
    return InputError(
        f"{name} changed while the sweep ran, so its runs are not alike. Run again to train with "
        f"the new file. If the program itself writes it, add `code: ['!{name}']` to the experiment."
    )
