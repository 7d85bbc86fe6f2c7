"""What every store guarantees: a key holds all of its bytes or none, and stays in the store."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from seedsweep_core.errors import StoreError

T = TypeVar("T")
R = TypeVar("R")


class StoreRefusal(StoreError):
    """Waiting will not help: the credentials, the bucket or the certificate must be fixed."""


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
    def upload(self, key: str, file: Path) -> None: ...

    @abstractmethod
    def download(self, key: str, file: Path) -> None: ...

    def delete_below(self, prefix: str) -> None:
        self.map(self.delete, self.keys(prefix))

    def map(self, request: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Make many small requests in the way that is fastest for this store."""
        return [request(item) for item in items]


def checked(key: str) -> str:
    # Some S3 servers read a backslash as a slash.
    if {"", ".", ".."} & {*key.removesuffix("/").split("/")} or ".." in re.split(r"[/\\]", key):
        raise ValueError(f"'{key}' is not a key inside the store")
    return key
