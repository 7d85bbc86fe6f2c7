"""Caches parsed arrays in the store under a hash of their values, so that a file is read once."""

import hashlib
from collections.abc import Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from seedsweep_core import layout
from seedsweep_core.documents import Document
from seedsweep_jobs.datasets.finder import DataFinder

if TYPE_CHECKING:
    from seedsweep_jobs.datasets.readers.splits import Array

PENDING = "pending "


class CachedArrays(Document):
    digest: str

    @property
    def pending(self) -> bool:
        """Whether `seedsweep plan` left the source unread, so that the digest is a placeholder."""
        return self.digest.startswith(PENDING)


S = TypeVar("S", bound=CachedArrays)


@dataclass(frozen=True)
class ArrayCache:
    finder: DataFinder
    write: bool

    def find(self, kind: type[S], key: str) -> S | None:
        """`key` stands for a source file and for the way in which it is read."""
        store = self.finder.store
        found = kind.find(store, key)
        return found if found and store.exists(layout.data_key(found.digest)) else None

    def save(self, description: CachedArrays, arrays: "dict[str, Array]", key: str) -> None:
        self.put(description.digest, arrays)
        if self.write:
            description.save(self.finder.store, key)

    def put(self, digest: str, arrays: "dict[str, Array]") -> None:
        if not self.write:
            return
        import numpy as np

        file = self.finder.scratch / f"{digest}.npz"
        np.savez(file, **arrays)  # type: ignore[arg-type]
        self.finder.store.upload(layout.data_key(digest), file)
        file.unlink()


def arrays_digest(arrays: "dict[str, Array]", names: Set[str]) -> str:
    values = hashlib.sha256()
    for name in sorted(names):
        values.update(f"{name} {arrays[name].dtype.str} {arrays[name].shape}".encode())
        values.update(arrays[name].reshape(-1).data)
    return values.hexdigest()[:32]
