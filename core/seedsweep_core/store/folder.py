"""A store in a folder, which may be on a file system that several machines share."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from seedsweep_core.errors import StoreError
from seedsweep_core.store.base import Store, checked


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.url = str(self.root)

    def get(self, key: str) -> bytes | None:
        with self._at(key) as path:
            return path.read_bytes() if path.is_file() else None

    def put(self, key: str, content: bytes) -> None:
        with self._at(key) as path, _draft(path, BytesIO(content)) as draft:
            draft.replace(path)

    def put_if_absent(self, key: str, content: bytes) -> bool:
        with self._at(key) as path, _draft(path, BytesIO(content)) as draft:
            try:
                os.link(draft, path)
            except FileExistsError:
                return False
            except OSError:  # exFAT and mounted buckets have no hard links.
                if path.exists():
                    return False
                draft.replace(path)
            return True

    def delete(self, key: str) -> None:
        with self._at(key) as path:
            path.unlink(missing_ok=True)

    def exists(self, key: str) -> bool:
        with self._at(key) as path:
            return path.is_file()

    def keys(self, prefix: str) -> list[str]:
        def fail_unless_absent(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        with self._at(prefix) as top:
            return sorted(
                f"{folder[len(self.url) + 1 :]}/{name}"
                for folder, _, names in os.walk(top, onerror=fail_unless_absent)
                for name in names
                if not name.endswith(".draft")
            )

    def upload(self, key: str, file: Path) -> None:
        with self._at(key) as path, file.open("rb") as source, _draft(path, source) as draft:
            draft.replace(path)

    def download(self, key: str, file: Path) -> None:
        with self._at(key) as path:
            shutil.copyfile(path, file)

    @contextmanager
    def _at(self, key: str) -> Iterator[Path]:
        path = self.root / checked(key)
        try:
            yield path
        except OSError as error:
            raise StoreError(f"cannot use {path}: {error.strerror}") from error


@contextmanager
def _draft(path: Path, content: BinaryIO) -> Iterator[Path]:
    """The content on disk beside its final place, so that a crash never leaves half a key."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            shutil.copyfileobj(content, file)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)
