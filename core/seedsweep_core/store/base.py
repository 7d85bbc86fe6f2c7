"""What every store guarantees: a key holds all of its bytes or none, and stays in the store."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from seedsweep_core.errors import StoreError

T = TypeVar("T")
R = TypeVar("R")

BLOCK_BYTES = 2**20


class StoreRefusal(StoreError):
    """Waiting will not help: the credentials, the bucket or the certificate must be fixed."""


class Entry(NamedTuple):
    key: str
    size: int
    modified: float
    """When it was last written, in seconds since 1970 by the store's clock."""


class Store(ABC):
    """Methods raise StoreError when the store is down or refuses, and are safe across threads."""

    url: str

    @abstractmethod
    def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def put(self, key: str, content: bytes) -> None: ...

    @abstractmethod
    def put_if_absent(self, key: str, content: bytes) -> bool:
        """Of writers that race for a key, one wins and is told True."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """A key that is not there is no error."""

    @abstractmethod
    def exists(self, key: str) -> bool: ...

    @abstractmethod
    def keys(self, prefix: str) -> list[str]:
        """All keys below a prefix that ends in a slash, sorted."""

    @abstractmethod
    def entries(self, prefix: str) -> list[Entry]:
        """What takes room below a prefix, or in the whole store if that is empty. In any order."""

    @abstractmethod
    def upload(self, key: str, file: Path) -> None: ...

    @abstractmethod
    def download(self, key: str, file: Path) -> None: ...

    def entry_pages(self, prefix: str) -> Iterator[list[Entry]]:
        """`entries` in parts, for a reader that cannot hold them all."""
        yield self.entries(prefix)

    def blocks(self, key: str) -> Iterator[bytes]:
        """A key's bytes in parts, for a reader that cannot hold them all."""
        if (content := self.get(key)) is None:
            raise StoreError(f"{self.url}/{key} is missing")
        yield content

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        return self.map(self.get, keys)

    def delete_many(self, keys: Sequence[str]) -> None:
        self.map(self.delete, keys)

    def delete_below(self, prefix: str) -> None:
        self.delete_many(self.keys(prefix))

    def map(self, request: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Make many small requests in the way that is fastest for this store."""
        return [request(item) for item in items]


def is_key(key: str) -> bool:
    # Some S3 servers read a backslash as a slash.
    parts = key.removesuffix("/").split("/")
    return not ({"", ".", ".."} & {*parts} or ("\\" in key and ".." in re.split(r"[/\\]", key)))


def checked(key: str) -> str:
    if not is_key(key):
        raise ValueError(f"'{key}' is not a key inside the store")
    return key
