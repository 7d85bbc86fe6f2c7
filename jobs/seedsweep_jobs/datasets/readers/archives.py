"""Reads files out of a tar or zip archive, into memory. Nothing is ever unpacked onto a disk."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from seedsweep_core.errors import InputError
from seedsweep_jobs.datasets.readers.image_folders import MAX_BYTES, is_hidden

Contents = dict[PurePosixPath, bytes]
Selector = Callable[[list[PurePosixPath]], list[PurePosixPath]]


def read_archive(file: Path, choose: Selector) -> Contents:
    """`choose` gets the paths of all files that are not hidden, and returns those to read."""
    try:
        with _opened(file) as (sizes, read):
            names = {PurePosixPath(name): name for name in sizes}
            chosen = set(choose([path for path in names if not any(map(is_hidden, path.parts))]))
            if sum(sizes[names[path]] for path in chosen) > MAX_BYTES:
                raise InputError(f"{file.name} unpacks to more than {MAX_BYTES >> 30} GiB")
            # Read in the archive's order, because seeking backwards in compressed data is slow.
            return {path: read(name) for path, name in names.items() if path in chosen}
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise InputError(
            f"{file.name} is not a complete tar or zip archive ({cause}); download it again"
        ) from None


@contextmanager
def _opened(file: Path) -> Iterator[tuple[dict[str, int], Callable[[str], bytes]]]:
    if file.suffix.lower() == ".zip":
        with zipfile.ZipFile(file) as zipped:
            files = (each for each in zipped.infolist() if not each.is_dir())
            yield {each.filename: each.file_size for each in files}, zipped.read
        return
    with tarfile.open(file) as tar:
        members = {each.name: each for each in tar if not each.isdir()}

        def read(name: str) -> bytes:
            stream = tar.extractfile(members[name])  # It follows links within the archive only.
            return stream.read() if stream else b""

        yield {name: each.size for name, each in members.items()}, read
