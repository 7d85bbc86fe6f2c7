"""What runs read: the stored form, and the union of it over the runs of one experiment."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from pydantic import Field

from seedsweep_core import layout
from seedsweep_core.documents import Document
from seedsweep_core.store import Store
from seedsweep_core.values import digest

Kind = Literal[
    "file", "entry", "listing", "matches", "folder", "project", "package", "program", "variable"
]
"""Of an `entry`, it only counts that it is there, and where it leads if it is a link. `matches` is
the part of a listing that fits a pattern, as in data/*.csv. A `folder` counts with all that it
holds. So does a `project`, but for what appeared in it during a sweep; its value is the digest of
the Inputs that list its files. The `variable` NAME* stands for all whose names go on after NAME."""


class Input(NamedTuple):
    kind: Kind
    name: str
    value: str


class Inputs(Document):
    read: list[Input] = Field(default_factory=list)
    opened: dict[str, list[Input]] | None = None
    """By suffix, what some process opened during a run, as the kernel saw it. It counts only if
    every run has that suffix, since the process may have been the user's editor."""
    created: list[str] = Field(default_factory=list)
    """Files that a run looked for, and then made."""
    watched: bool = False
    """Of a project's files: `opened` has those that runs opened."""

    @cached_property
    def digest(self) -> str:
        return digest(self.model_dump())

    def all(self) -> list[Input]:
        return [*self.read, *(each for some in (self.opened or {}).values() for each in some)]


class Library:
    """A store's Inputs, which are named by their contents."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, Inputs] = {}
        self._stored: set[str] = set()

    def get(self, name: str) -> Inputs | None:
        if name not in self._known:
            if (found := Inputs.find(self._store, layout.inputs_key(name))) is None:
                return None
            self._known[name] = found
            self._stored.add(name)
        return self._known[name]

    def hold(self, inputs: Inputs) -> str:
        """In memory, until Inputs that name them are stored."""
        self._known[inputs.digest] = inputs
        return inputs.digest

    def put_projects(self, inputs: Iterable[Input]) -> None:
        for each in inputs:
            if each.kind == "project" and each.value in self._known.keys() - self._stored:
                self.put(self._known[each.value])

    def put(self, inputs: Inputs) -> str:
        self.put_projects(inputs.read)
        if self.hold(inputs) not in self._stored:
            inputs.save(self._store, layout.inputs_key(inputs.digest))
            self._stored.add(inputs.digest)
        return inputs.digest


class Footprint:
    """All that the runs under one fingerprint read."""

    def __init__(self, parts: Iterable[Inputs] = ()) -> None:
        self.read: set[Input] = set()
        self.opened: dict[str, set[Input]] | None = None
        self.created: set[str] = set()
        for part in parts:
            self.add(part)

    def __bool__(self) -> bool:
        return bool(self.read) or self.opened is not None

    def __iter__(self) -> Iterator[Input]:
        return iter(self.read.union(*(self.opened or {}).values()))

    def add(self, part: Inputs) -> None:
        self.read.update(part.read)
        self.created.update(part.created)
        if part.opened is not None:
            known = {kind: set() for kind in part.opened} if self.opened is None else self.opened
            self.opened = {k: {*known[k], *part.opened[k]} for k in known.keys() & part.opened}

    def whole(self) -> Inputs:
        opened = None if self.opened is None else {k: sorted(v) for k, v in self.opened.items()}
        return Inputs(read=sorted(self.read), opened=opened, created=sorted(self.created))

    def news(self, part: Inputs) -> Inputs | None:
        """The part without what is known; None if adding it would change nothing."""
        if not self:
            return part
        read, opened = [each for each in part.read if each not in self.read], part.opened
        same = opened is None
        if opened is not None and self.opened is not None:
            shared = self.opened.keys() & opened
            opened = {k: [each for each in opened[k] if each not in self.opened[k]] for k in shared}
            same = shared == self.opened.keys() and not any(opened.values())
        return None if same and not read else Inputs(read=read, opened=opened)
