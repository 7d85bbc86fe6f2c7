"""A store at the other end of a pipe, such as that of `kubectl exec`.

The chart keeps an idle pod in each namespace, which reaches the store just as a runner does. The
terminal commands run `serve` in it, so a user needs no key and no route to the bucket.
Each message is a line of JSON, followed by as many bytes as its `size` says. A request
about many keys or a file is answered by several messages, each but the last of which says `more`.
"""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from seedsweep_core.errors import InputError, StoreError
from seedsweep_core.store import Entry, Store, open_store

DEPLOYMENT = "seedsweep-courier"
# A connection that breaks without closing must not leave this process in the pod for good.
_IDLE_SECONDS = 600
_READ_AT_ONCE = 48  # The pod has little memory.

Message = tuple[dict[str, Any], bytes]


def _send(stream: IO[bytes], head: dict[str, Any], content: bytes = b"") -> None:
    stream.write(json.dumps(head | {"size": len(content)}).encode() + b"\n")
    stream.write(content)
    stream.flush()


def _receive(stream: IO[bytes]) -> Message | None:
    """None if the stream ends first, so that half an upload is never stored."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        return None
    head = json.loads(line)
    content = stream.read(head["size"])
    return (head, content) if len(content) == head["size"] else None


def _answers(store: Store, request: str, key: str, content: bytes) -> Iterator[Message]:
    if request == "get":
        yield _found(store.get(key))
    elif request in ("put", "put_if_absent"):
        yield {"result": getattr(store, request)(key, content)}, b""
    elif request in ("delete", "exists", "keys"):
        yield {"result": getattr(store, request)(key)}, b""
    elif request == "delete_many":
        store.delete_many(json.loads(content))
        yield {"result": None}, b""
    elif request == "get_many":
        keys = json.loads(content)
        for start in range(0, len(keys), _READ_AT_ONCE):
            for each in store.get_many(keys[start : start + _READ_AT_ONCE]):
                yield _found(each, more=True)
        yield {"result": None}, b""
    elif request == "blocks":
        for block in store.blocks(key):
            yield _found(block, more=True)
        yield {"result": None}, b""
    elif request == "entries":
        for page in store.entry_pages(key):
            yield {"result": page, "more": True}, b""
        yield {"result": None}, b""
    else:
        raise StoreError(f"the cluster's store proxy does not know '{request}'; upgrade the chart")


def _found(content: bytes | None, **head: bool) -> Message:
    return {"result": content is not None, **head}, content or b""


def serve(store: Store, requests: IO[bytes], answers: IO[bytes]) -> None:
    _send(answers, {"result": store.url})
    while message := _receive(requests):
        head, content = message
        signal.alarm(_IDLE_SECONDS)
        try:
            for answer in _answers(store, head["request"], head["key"], content):
                _send(answers, *answer)
                signal.alarm(_IDLE_SECONDS)
        except (StoreError, ValueError) as error:
            _send(answers, {"error": str(error)})


class ProxyStore(Store):
    def __init__(
        self, requests: IO[bytes], answers: IO[bytes], why_gone: Callable[[], str]
    ) -> None:
        """Waits for the other end's greeting."""
        self._requests, self._answers, self._why_gone = requests, answers, why_gone
        self._lock, self._in_request = threading.Lock(), False
        self.url = next(self._replies())[0]

    def get(self, key: str) -> bytes | None:
        found, content = self._ask("get", key)
        return content if found else None

    def put(self, key: str, content: bytes) -> None:
        self._ask("put", key, content)

    def put_if_absent(self, key: str, content: bytes) -> bool:
        return bool(self._ask("put_if_absent", key, content)[0])

    def delete(self, key: str) -> None:
        self._ask("delete", key)

    def exists(self, key: str) -> bool:
        return bool(self._ask("exists", key)[0])

    def keys(self, prefix: str) -> list[str]:
        return list(self._ask("keys", prefix)[0])

    def entries(self, prefix: str) -> list[Entry]:
        pages = self._ask_many("entries", prefix)[:-1]
        return [Entry(*each) for page, _ in pages for each in page]

    def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        answers = self._ask_many("get_many", "", json.dumps(keys).encode())[:-1]
        return [content if found else None for found, content in answers]

    def delete_many(self, keys: Sequence[str]) -> None:
        self._ask("delete_many", "", json.dumps(keys).encode())

    def upload(self, key: str, file: Path) -> None:
        self.put(key, file.read_bytes())

    def download(self, key: str, file: Path) -> None:
        with file.open("wb") as target:
            target.writelines(self.blocks(key))

    def blocks(self, key: str) -> Iterator[bytes]:
        return (block for _, block in self._ask_lazily("blocks", key))

    def _ask(self, request: str, key: str, content: bytes = b"") -> tuple[Any, bytes]:
        return self._ask_many(request, key, content)[0]

    def _ask_many(self, request: str, key: str, content: bytes = b"") -> list[tuple[Any, bytes]]:
        return list(self._ask_lazily(request, key, content))

    def _ask_lazily(
        self, request: str, key: str, content: bytes = b""
    ) -> Iterator[tuple[Any, bytes]]:
        with self._lock:
            if self._in_request:  # After Ctrl-C, the next answer would be that of the last request.
                raise StoreError(f"the connection to {self.url} was interrupted")
            self._in_request = True
            try:
                _send(self._requests, {"request": request, "key": key}, content)
            except BrokenPipeError:
                raise StoreError(self._why_gone()) from None
            yield from self._replies()

    def _replies(self) -> Iterator[tuple[Any, bytes]]:
        while message := _receive(self._answers):
            head, content = message
            self._in_request = head.get("more", False)
            if "error" in head:
                raise StoreError(head["error"])
            yield head["result"], content
            if not self._in_request:
                return
        raise StoreError(self._why_gone())


def main() -> None:
    signal.alarm(_IDLE_SECONDS)
    try:
        store = open_store(os.environ["SEEDSWEEP_STORE"])
    except (InputError, StoreError) as error:
        sys.exit(str(error))
    serve(store, sys.stdin.buffer, sys.stdout.buffer)
