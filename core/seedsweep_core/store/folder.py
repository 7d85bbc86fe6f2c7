"""A store in a folder, which may be on a file system that several machines share."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from seedsweep_core.errors import StoreError, StoreFull
from seedsweep_core.store.base import BLOCK_BYTES, Entry, Store, checked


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

    def entries(self, prefix: str) -> list[Entry]:
        """A link is an entry itself, unless it stands for one of the store's own top folders."""
        found, folders = [], [prefix and checked(prefix)]
        with self._explained(self.root / prefix):
            while folders:
                folder = folders.pop()
                with suppress(FileNotFoundError, NotADirectoryError):
                    for each in list(os.scandir(self.root / folder)):
                        with suppress(FileNotFoundError):
                            if each.is_dir(follow_symlinks=not folder):
                                folders.append(f"{folder}{each.name}/")
                            else:
                                seen = each.stat(follow_symlinks=False)
                                found.append(Entry(folder + each.name, seen.st_size, seen.st_mtime))
        return found

    def delete_many(self, keys: Sequence[str]) -> None:
        """Also removes the folders that this leaves empty, but for the top ones."""
        super().delete_many(keys)
        for folder in sorted({key.rpartition("/")[0] for key in keys}, reverse=True):
            with suppress(OSError):
                while "/" in folder:
                    (self.root / folder).rmdir()
                    folder = folder.rpartition("/")[0]

    def upload(self, key: str, file: Path) -> None:
        with self._at(key) as path, file.open("rb") as source, _draft(path, source) as draft:
            draft.replace(path)

    def download(self, key: str, file: Path) -> None:
        with self._at(key) as path:
            shutil.copyfile(path, file)

    def blocks(self, key: str) -> Iterator[bytes]:
        with self._at(key) as path, path.open("rb") as file:
            yield from iter(lambda: file.read(BLOCK_BYTES), b"")

    @contextmanager
    def _at(self, key: str) -> Iterator[Path]:
        with self._explained(path := self.root / checked(key)):
            yield path

    @contextmanager
    def _explained(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise StoreFull(
                    f"cannot use {path}: {error.strerror}. `seedsweep du` shows what a store "
                    "holds, and `seedsweep gc` and `seedsweep delete` make room"
                ) from error
            raise StoreError(f"cannot use {path}: {error.strerror}") from error


@contextmanager
def _draft(path: Path, content: BinaryIO) -> Iterator[Path]:
    """The content on disk beside its final place, so that a crash never leaves half a key."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with _create(draft) as file:
            shutil.copyfileobj(content, file)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _create(file: Path) -> BinaryIO:
    for _ in range(2):  # `delete_many` may remove an empty folder just after it was made.
        with suppress(FileNotFoundError):
            return file.open("wb")
        with suppress(FileNotFoundError):
            file.parent.mkdir(parents=True, exist_ok=True)
    return file.open("wb")
