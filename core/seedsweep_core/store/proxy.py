"""A store at the other end of a pipe, such as that of `kubectl exec`.

The chart keeps an idle pod in each namespace, which reaches the store just as a runner does. The
terminal commands run `serve` in it, so a user needs no key and no route to the bucket.
Each message is a line of JSON, followed by as many bytes as its `size` says.
"""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from seedsweep_core.errors import InputError, StoreError
from seedsweep_core.store import Store, open_store

DEPLOYMENT = "seedsweep-courier"
# A connection that breaks without closing must not leave this process in the pod for good.
_IDLE_SECONDS = 600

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


def _answer(store: Store, request: str, key: str, content: bytes) -> Message:
    if request == "get":
        found = store.get(key)
        return {"result": found is not None}, found or b""
    if request in ("put", "put_if_absent"):
        return {"result": getattr(store, request)(key, content)}, b""
    if request in ("delete", "exists", "keys"):
        return {"result": getattr(store, request)(key)}, b""
    raise StoreError(f"the cluster's store proxy does not know '{request}'; upgrade the chart")


def serve(store: Store, requests: IO[bytes], answers: IO[bytes]) -> None:
    _send(answers, {"result": store.url})
    while message := _receive(requests):
        head, content = message
        signal.alarm(_IDLE_SECONDS)
        try:
            _send(answers, *_answer(store, head["request"], head["key"], content))
        except (StoreError, ValueError) as error:
            _send(answers, {"error": str(error)})


class ProxyStore(Store):
    def __init__(
        self, requests: IO[bytes], answers: IO[bytes], why_gone: Callable[[], str]
    ) -> None:
        """Waits for the other end's greeting."""
        self._requests, self._answers, self._why_gone = requests, answers, why_gone
        self._lock = threading.Lock()
        self.url = self._reply()[0]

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

    def upload(self, key: str, file: Path) -> None:
        self.put(key, file.read_bytes())

    def download(self, key: str, file: Path) -> None:
        if (content := self.get(key)) is None:
            raise StoreError(f"{self.url}/{key} is missing")
        file.write_bytes(content)

    def _ask(self, request: str, key: str, content: bytes = b"") -> tuple[Any, bytes]:
        with self._lock:
            try:
                _send(self._requests, {"request": request, "key": key}, content)
            except BrokenPipeError:
                raise StoreError(self._why_gone()) from None
            return self._reply()

    def _reply(self) -> tuple[Any, bytes]:
        if (message := _receive(self._answers)) is None:
            raise StoreError(self._why_gone())
        head, content = message
        if "error" in head:
            raise StoreError(head["error"])
        return head["result"], content


def main() -> None:
    signal.alarm(_IDLE_SECONDS)
    try:
        store = open_store(os.environ["SEEDSWEEP_STORE"])
    except (InputError, StoreError) as error:
        sys.exit(str(error))
    serve(store, sys.stdin.buffer, sys.stdout.buffer)
