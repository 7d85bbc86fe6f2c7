"""Follows a process's output in bounded memory, whatever its size and encoding."""

import os
import selectors
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO

from seedsweep_core.user_text import printable
from seedsweep_jobs.launch.base import Process
from seedsweep_jobs.launch.shells import FAILED_STEP

TAIL_CHARACTERS = 4000
TAIL_LINES = 30
MAX_LINE_BYTES = 2**20
_LINGER_SECONDS = 0.5
_TRACEBACK = "Traceback (most recent call last):"
_FATAL_SIGNALS = (signal.SIGKILL, signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL)


def describe_exit(code: int) -> str:
    if code == 128 + signal.SIGKILL:
        return f"was killed (exit code {code}), perhaps for lack of memory"
    return f"exited with code {code}"


def _as_text(content: bytes) -> str:
    """Decodes output and removes colours. `\\r` remains only where a progress bar is redrawn."""
    text = content.decode(errors="replace").replace("\r\n", "\n")
    bare = text.replace("\r", "")
    if printable(bare, mark="") == bare:  # One check is much faster than one for each redraw.
        return text
    return "\r".join(printable(redraw, mark="") for redraw in text.split("\r"))


def _as_shown(text: str) -> str:
    """Returns the complete lines as a terminal would show them. A bar's line keeps its `\\r`."""
    if "\r" not in text and text.endswith("\n"):
        return text
    return "".join(line[max(line.rfind("\r"), 0) :] + "\n" for line in text.split("\n")[:-1])


class Output:
    def __init__(
        self,
        on_text: Callable[[str, bool], None] | None = None,
        on_shown: Callable[[str], None] | None = None,
    ) -> None:
        """`on_text` gets what `OutputReader.scan` takes. `on_shown` gets lines, secrets masked."""
        self.timed_out = False
        self.crashed_step: tuple[int, str] | None = None
        """The exit code and place of a step that crashed while its shell script continued."""
        self._has_traceback = False
        self._on_text, self._on_shown = on_text, on_shown
        self._tail = ""

    @property
    def tail(self) -> str:
        return "\n".join(self._tail.replace("\r", "\n").strip("\n").split("\n")[-TAIL_LINES:])

    def follow(
        self, process: Process, streams: Sequence[IO[bytes]], timeout: float | None = None
    ) -> None:
        """Reads until the streams end. Pass standard output before standard error.

        Each stream is split into lines by itself, so that neither can break a line of the other.
        """
        deadline = time.monotonic() + (timeout or float("inf"))
        unfinished = {stream.fileno(): b"" for stream in streams}
        killed = False
        with selectors.PollSelector() as selector:
            for descriptor in unfinished:
                selector.register(descriptor, selectors.EVENT_READ)
                os.set_blocking(descriptor, False)
            while unfinished or not process.exit_code.done():
                remaining = deadline - time.monotonic()
                ready = selector.select(min(remaining, _LINGER_SECONDS) if unfinished else 0.001)
                pieces = {}
                # All are read, so that no error is seen later than output that came after it.
                for each, rest in list(unfinished.items()):
                    with suppress(BlockingIOError):
                        if chunk := os.read(each, 2**20):
                            pieces[each], unfinished[each] = _whole_lines(rest + chunk)
                        else:
                            selector.unregister(each)
                            pieces[each] = _last_line(unfinished.pop(each))
                self._emit(process, pieces, unfinished)
                if process.exit_code.done():
                    # Only a process that detached itself can still hold the streams.
                    if killed and not ready:
                        break
                    if unfinished and not killed and not (ready and remaining > 0):
                        process.kill()
                        killed = True
                    deadline = min(deadline, time.monotonic() + _LINGER_SECONDS)
                elif remaining <= 0:
                    self.timed_out, deadline = True, float("inf")
                    process.kill()
        self._emit(process, {each: _last_line(rest) for each, rest in unfinished.items()}, {})
        for stream in streams:
            stream.close()

    def _emit(
        self, process: Process, pieces: dict[int, bytes], unfinished: dict[int, bytes]
    ) -> None:
        """If both have text, stdout is scanned last for scores, and stderr is shown last."""
        texts = {descriptor: _as_text(piece) for descriptor, piece in pieces.items() if piece}
        for descriptor, text in reversed(texts.items()):
            texts[descriptor] = self._take_failed_steps(text)
        if self._on_text:
            bars = {descriptor for descriptor, rest in unfinished.items() if b"\r" in rest}
            for descriptor, text in reversed(texts.items()):
                self._on_text(text, bool(bars - {descriptor}))
        for text in map(process.mask, texts.values()):
            self._tail = (self._tail + text[-TAIL_CHARACTERS:])[-TAIL_CHARACTERS:]
            if self._on_shown and (shown := _as_shown(text)):
                self._on_shown(shown)

    def _take_failed_steps(self, text: str) -> str:
        """Removes bash's reports. Only a traceback or a fatal signal makes a failure a crash."""
        has_report = False
        for report in FAILED_STEP.finditer(text):
            code = int(report[1])
            raised = self._has_traceback or _TRACEBACK in text[: report.start()]
            if raised or code - 128 in _FATAL_SIGNALS:
                self.crashed_step = self.crashed_step or (code, report[2])
            has_report = True
        self._has_traceback |= _TRACEBACK in text
        return FAILED_STEP.sub("", text) if has_report else text


def _whole_lines(content: bytes) -> tuple[bytes, bytes]:
    """Splits off the rest: an unfinished line, or a bar's last redraw with its `\\r`."""
    # A carriage return at the very end may be half of a line's end.
    end = max(content.rfind(b"\n") + 1, content.rfind(b"\r", 0, -1))
    return content[:end], content[end:][-MAX_LINE_BYTES:]


def _last_line(rest: bytes) -> bytes:
    """Ends the last line. One that ends in `\\r` is marked as a progress bar's redraw."""
    return rest and (b"\r" + rest if rest.endswith(b"\r") else rest) + b"\n"
