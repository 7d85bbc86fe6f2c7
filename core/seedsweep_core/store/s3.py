"""A store under a prefix of an S3 bucket, on AWS or on any server that speaks its API."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError

from seedsweep_core.errors import InputError, StoreError
from seedsweep_core.store.base import BLOCK_BYTES, Entry, R, Store, T, checked, is_key
from seedsweep_core.store.s3_client import CONNECTIONS, code_of, connect, explain, status_of
from seedsweep_core.store.space import read_space

if TYPE_CHECKING:
    from mypy_boto3_s3.type_defs import ListObjectsV2OutputTypeDef as Page

_ABSENT = {"NoSuchKey", "404"}
_RACE_LOST = {409, 412}
_NOT_UNDERSTOOD = {400, 405, 501}
_RACE_TRIES = 5
PAGE_KEYS = 1000
MAX_UNTRUSTED_BYTES = 32 * 2**20
MAX_UNTRUSTED_KEYS = 250_000


class S3Store(Store):
    def __init__(self, url: str, endpoint: str | None = None, untrusted: bool = False) -> None:
        self.url = url.rstrip("/")
        self._bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        if not url.removeprefix("s3://").partition("/")[0]:
            raise InputError(f"'{url}' names no bucket; write s3://bucket/prefix")
        self._prefix = f"{prefix}/" if prefix else ""
        self._untrusted = untrusted
        self._takes_conditions = True
        with self._explained():
            self._client = connect(endpoint, untrusted)

    def get(self, key: str) -> bytes | None:
        with self._explained(), self._unless_absent(key):
            found = self._client.get_object(Bucket=self._bucket, Key=self._full(key))
            if self._untrusted and found.get("ContentLength", 0) > MAX_UNTRUSTED_BYTES:
                found["Body"].close()
                raise StoreError(f"{self.url}/{key} is too large to be seedsweep's; remove it")
            return found["Body"].read()
        return None

    def put(self, key: str, content: bytes) -> None:
        with self._writing():
            self._client.put_object(Bucket=self._bucket, Key=self._full(key), Body=content)

    def put_if_absent(self, key: str, content: bytes) -> bool:
        """Looks before it writes, because some servers take the condition and ignore it.

        On those, and on ones that refuse it, writers that overlap may each be told True. The key
        then holds one writer's bytes, whole, and no later writer changes them.
        """
        for _ in range(_RACE_TRIES):
            if self.exists(key):
                return False
            if self._create(key, content):
                return True
        raise StoreError(f"{self.url} keeps refusing a conditional write of {key}")

    def _create(self, key: str, content: bytes) -> bool:
        """False if another write came first or is under way; that one may yet fail."""
        if self._takes_conditions:
            with self._writing():
                try:
                    self._client.put_object(
                        Bucket=self._bucket, Key=self._full(key), Body=content, IfNoneMatch="*"
                    )
                    return True
                except ClientError as error:
                    if status_of(error) in _RACE_LOST:
                        return False
                    if status_of(error) not in _NOT_UNDERSTOOD or "Timeout" in code_of(error):
                        raise
        self.put(key, content)
        self._takes_conditions = False  # only now is it clear that the condition was the fault
        return True

    def delete(self, key: str) -> None:
        with self._explained(), self._unless_absent(key):
            self._client.delete_object(Bucket=self._bucket, Key=self._full(key))

    def exists(self, key: str) -> bool:
        with self._explained(), self._unless_absent(key):
            self._client.head_object(Bucket=self._bucket, Key=self._full(key))
            return True
        return False

    def keys(self, prefix: str) -> list[str]:
        start = len(self._prefix)
        listed = (each["Key"] for page in self._pages(prefix) for each in page.get("Contents", []))
        return sorted(key[start:] for key in listed if not key.endswith("/"))

    def entries(self, prefix: str) -> list[Entry]:
        return [each for page in self.entry_pages(prefix) for each in page]

    def entry_pages(self, prefix: str) -> Iterator[list[Entry]]:
        """SeaweedFS 4.18 drops the keys behind emptied folders that fill the rest of a page.

        So below a prefix, where a key that is left out could cost data, large folders are walked
        level by level. The whole store is listed plainly, as it has a folder for each run's files.
        """
        for page in self._pages(prefix, delimiter="/" if prefix else ""):
            yield self._entries_in(page)
            folders = [e["Prefix"][len(self._prefix) :] for e in page.get("CommonPrefixes", [])]
            folders = [each for each in folders if is_key(each)]
            firsts = self.map(lambda folder: next(self._pages(folder)), folders)
            for folder, first in zip(folders, firsts, strict=True):
                if first.get("IsTruncated") or len(first.get("Contents", [])) > PAGE_KEYS // 2:
                    yield from self.entry_pages(folder)
                else:
                    yield self._entries_in(first)

    def _entries_in(self, page: "Page") -> list[Entry]:
        files = (each for each in page.get("Contents", []) if not each["Key"].endswith("/"))
        start = len(self._prefix)
        return [Entry(e["Key"][start:], e["Size"], _seconds(e["LastModified"])) for e in files]

    def _pages(self, prefix: str, delimiter: str = "") -> Iterator["Page"]:
        options: dict[str, Any] = {"Delimiter": delimiter} if delimiter else {}
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket,
            Prefix=self._full(prefix) if prefix else self._prefix,
            PaginationConfig={"PageSize": PAGE_KEYS},
            **options,
        )
        count = 0
        with self._explained():
            for page in pages:
                count += len(page.get("Contents", []))
                if self._untrusted and count > MAX_UNTRUSTED_KEYS:
                    raise StoreError(
                        f"{self.url}/{prefix} has over {MAX_UNTRUSTED_KEYS} keys; remove some"
                    )
                yield page

    def upload(self, key: str, file: Path) -> None:
        with self._writing():
            self._client.upload_file(str(file), self._bucket, self._full(key))

    def download(self, key: str, file: Path) -> None:
        with self._explained():
            self._client.download_file(self._bucket, self._full(key), str(file))

    def blocks(self, key: str) -> Iterator[bytes]:
        with self._explained():
            found = self._client.get_object(Bucket=self._bucket, Key=self._full(key))
            yield from found["Body"].iter_chunks(BLOCK_BYTES)

    def map(self, request: Callable[[T], R], items: Sequence[T]) -> list[R]:
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            return list(pool.map(request, items))

    def _full(self, key: str) -> str:
        return self._prefix + checked(key)

    @contextmanager
    def _unless_absent(self, key: str) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            if code_of(error) in _ABSENT:
                return
            if status_of(error) != 403:
                raise
            # AWS hides a missing key behind 403 from those who may not list the whole bucket.
            full = self._full(key)
            listed = self._client.list_objects_v2(Bucket=self._bucket, Prefix=full, MaxKeys=1)
            if any(entry["Key"] == full for entry in listed.get("Contents", [])):
                raise

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """The bundled server gives no cause when it is full, but it has left a note."""
        with self._explained():
            try:
                yield
            except (ClientError, Boto3Error):
                space = None
                with suppress(StoreError):
                    space = read_space(self)
                if space and space.full:
                    raise space.complaint(self) from None
                raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (ClientError, BotoCoreError, Boto3Error) as error:
            raise explain(self.url, error) from error


def _seconds(time: object) -> float:
    """Our clients leave times as text; see `s3_client._session`."""
    return datetime.fromisoformat(str(time).replace("Z", "+00:00")).timestamp()
