"""The inputs of runs, as they are stored. Field names and values are part of the store's format."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from pydantic import Field

from seedsweep_core import layout
from seedsweep_core.documents import Document
from seedsweep_core.store import Store
from seedsweep_core.values import digest

Kind = Literal[
    "file",  # The contents of a file.
    "entry",  # Only that a path exists, and where it leads if it is a link.
    "listing",  # The names in a folder.
    "matches",  # The names in a folder that fit a pattern, as in data/*.csv.
    "folder",  # The contents of every file in and below a folder.
    "project",  # Like a folder, but without the files that were written during a sweep.
    "package",  # The version of an installed package.
    "program",  # Where on the PATH a program is found.
    "variable",  # An environment variable. NAME* means all longer names that begin with NAME.
]
PATH_KINDS: tuple[Kind, ...] = ("file", "entry", "listing", "matches", "folder")

ABSENT, EXISTS = "absent", "there"
UNKNOWN = "unknown"
"""The value of an input that changed while it was being read. It never counts as unchanged."""


class Input(NamedTuple):
    kind: Kind
    name: str
    value: str
    """Usually a digest. For a project, it is the digest of the `Inputs` that list its files."""


class Inputs(Document):
    """What one run read, or the list of a project's files."""

    read: list[Input] = Field(default_factory=list)
    opened: dict[str, list[Input]] | None = None
    """Files that the kernel saw some process open during the run, by their suffix. That process
    may have been the user's editor, so a suffix counts only if it turns up in every run."""
    created: list[str] = Field(default_factory=list)
    """Files that the run looked for, did not find, and then wrote."""
    watched: bool = False
    """For a project's files: whether the kernel reported which of them the runs opened."""

    @cached_property
    def digest(self) -> str:
        return digest(self.model_dump())

    def all(self) -> list[Input]:
        return [*self.read, *(each for files in (self.opened or {}).values() for each in files)]


class InputsStore:
    """Loads and saves `Inputs` under their digests, and caches them in memory."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cache: dict[str, Inputs] = {}
        self._stored: set[str] = set()

    def get(self, name: str) -> Inputs | None:
        if name not in self._cache and (found := Inputs.find(self._store, layout.inputs_key(name))):
            self._cache[name] = found
            self._stored.add(name)
        return self._cache.get(name)

    def keep_in_memory(self, inputs: Inputs) -> str:
        """For the list of a project's files, which is saved only once a run refers to it."""
        self._cache[inputs.digest] = inputs
        return inputs.digest

    def put_projects(self, inputs: Iterable[Input]) -> None:
        for each in inputs:
            if each.kind == "project" and each.value in self._cache.keys() - self._stored:
                self.put(self._cache[each.value])

    def put(self, inputs: Inputs) -> str:
        self.put_projects(inputs.read)
        if self.keep_in_memory(inputs) not in self._stored:
            inputs.save(self._store, layout.inputs_key(inputs.digest))
            self._stored.add(inputs.digest)
        return inputs.digest


class CombinedInputs:
    """The inputs of several runs together. Of `opened`, it has the suffixes that they share."""

    def __init__(self, parts: Iterable[Inputs] = ()) -> None:
        self.read: set[Input] = set()
        self.opened: dict[str, set[Input]] | None = None
        self.created: set[str] = set()
        for part in parts:
            self.read.update(part.read)
            self.created.update(part.created)
            if (new := part.opened) is not None:
                old = new if self.opened is None else self.opened
                self.opened = {suffix: {*old[suffix], *new[suffix]} for suffix in old.keys() & new}

    def __bool__(self) -> bool:
        return bool(self.read) or self.opened is not None

    def __iter__(self) -> Iterator[Input]:
        return iter(self.read.union(*(self.opened or {}).values()))

    def as_inputs(self) -> Inputs:
        opened = None if self.opened is None else {k: sorted(v) for k, v in self.opened.items()}
        return Inputs(read=sorted(self.read), opened=opened, created=sorted(self.created))

    def plus(self, *parts: Inputs) -> "CombinedInputs":
        return CombinedInputs([self.as_inputs(), *parts])

    def new_in(self, part: Inputs) -> Inputs | None:
        """What `part` would add to these inputs, or None if adding it would change nothing."""
        if not self:
            return part
        read, opened = [each for each in part.read if each not in self.read], part.opened
        same = opened is None
        if opened is not None and self.opened is not None:
            shared = self.opened.keys() & opened
            opened = {k: [each for each in opened[k] if each not in self.opened[k]] for k in shared}
            same = shared == self.opened.keys() and not any(opened.values())
        return None if same and not read else Inputs(read=read, opened=opened)
