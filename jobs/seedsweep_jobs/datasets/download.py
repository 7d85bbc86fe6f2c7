"""Downloads one file from a slow or unreliable server, and resumes where a connection broke."""

import os
import sys
import time
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from seedsweep_core.catalogue import Download

MIRRORS_VARIABLE = "SEEDSWEEP_DATA_MIRRORS"
# The pauses between tries that bring nothing new. A server that has never answered gets only the
# first few, since the machine may simply have no way out.
PAUSES = (1, 2, 4, 8, 15, 30, 60, 60, 60, 60)
_PAUSES_UNTIL_FIRST_BYTE = 5
_REPORT_EVERY_SECONDS = 10


class DownloadError(Exception):
    """The message is the last try's cause."""


def sources_of(published: Download) -> list[str]:
    """The user's mirrors come first, but only where a checksum can vouch for what they send."""
    mirrors = os.environ.get(MIRRORS_VARIABLE, "").split() if published.sha256 else []
    return [*(f"{each.rstrip('/')}/{published.file}" for each in mirrors), published.url]


def download_to(file: Path, url: str) -> None:
    transfer, furthest, failures = _Transfer(url, file), 0, 0
    file.write_bytes(b"")
    while True:
        try:
            return transfer.resume()
        except ValueError as error:  # not a URL
            raise DownloadError(str(error)) from None
        except (OSError, HTTPException) as error:
            if (size := file.stat().st_size) > furthest:
                furthest, failures = size, 0
            pauses = PAUSES if furthest else PAUSES[:_PAUSES_UNTIL_FIRST_BYTE]
            if _is_final(error) or failures == len(pauses):
                raise DownloadError(str(error)) from None
            _report(f"{file.name}: {error}; trying again in {pauses[failures]} s")
            time.sleep(pauses[failures])
            failures += 1


def _is_final(error: Exception) -> bool:
    passing = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    return isinstance(error, HTTPError) and error.code < 500 and error.code not in passing


class _Transfer:
    def __init__(self, url: str, file: Path) -> None:
        self._url, self._file = url, file
        self._version: str | None = None
        self._reported = time.monotonic()

    def resume(self) -> None:
        """A server that ignores the range, or whose file has changed, sends all of it again."""
        have = self._file.stat().st_size
        headers = {"Range": f"bytes={have}-"} if have else {}
        if have and self._version:
            headers["If-Range"] = self._version
        with urlopen(Request(self._url, headers=headers), timeout=30) as response:
            if response.status != HTTPStatus.PARTIAL_CONTENT:
                have = 0
                self._version = response.headers["ETag"] or response.headers["Last-Modified"]
            length = response.headers["Content-Length"]
            total = have + int(length) if length else None
            with self._file.open("ab" if have else "wb") as copy:
                while block := response.read1(2**20):
                    have += copy.write(block)
                    self._show(have, total)
        if total and have < total:  # A broken connection looks like the end of the file.
            raise HTTPException("the connection broke")

    def _show(self, have: int, total: int | None) -> None:
        if time.monotonic() - self._reported >= _REPORT_EVERY_SECONDS:
            self._reported = time.monotonic()
            whole = f" of {total / 1e6:,.1f}" if total else ""
            _report(f"Downloading {self._file.name}: {have / 1e6:,.1f}{whole} MB")


def _report(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
