"""Reads the folder that a runner shares with users' code, without ever following a link.

Each part of a path is opened relative to the one before, so no link and no rename can lead outside
the folder. This needs no program in the user's image.
"""

import errno
import os
import stat
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from seedsweep_core.run_files import MAX_NAME_BYTES
from seedsweep_jobs.launch.base import Leftover

# A named pipe would block whoever opens it without O_NONBLOCK.
_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class SharedFolder:
    """Methods raise OSError for a path that is elsewhere, has a link in it or may not be read."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def open(self, path: str) -> IO[bytes]:
        descriptor = self._descend(path)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(errno.EINVAL, "not a regular file", path)
        return os.fdopen(descriptor, "rb")

    def walk(self, top: str) -> Iterator[Leftover]:
        """Everything below `top` but its folders, the shallowest first."""
        folders = deque([""])
        while folders:
            folder = folders.popleft()
            for name, status in self._entries(f"{top}/{folder}"):
                found = partial(Leftover, folder + name)
                if stat.S_ISREG(status.st_mode):
                    yield found("file", status.st_size, status.st_mtime)
                elif stat.S_ISDIR(status.st_mode) and len(folder + name) < MAX_NAME_BYTES:
                    folders.append(f"{folder}{name}/")
                else:
                    yield found("link" if stat.S_ISLNK(status.st_mode) else "other")

    def _entries(self, folder: str) -> Iterator[tuple[str, os.stat_result]]:
        descriptor = self._descend(folder)
        try:
            with os.scandir(descriptor) as entries:
                yield from ((each.name, each.stat(follow_symlinks=False)) for each in entries)
        finally:
            os.close(descriptor)

    def _descend(self, path: str) -> int:
        place = PurePosixPath(path)
        if not place.is_relative_to(self._root) or ".." in place.parts:
            raise OSError(errno.EXDEV, "not in the shared folder", path)
        descriptor = os.open(self._root, os.O_RDONLY)
        for part in place.relative_to(self._root).parts:
            parent = descriptor
            try:
                descriptor = os.open(part, _FLAGS, dir_fd=parent)
            finally:
                os.close(parent)
        return descriptor
