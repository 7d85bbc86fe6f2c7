"""Runs processes on this machine, each in a session of its own."""

import glob
import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeVar

from seedsweep_core.errors import GpuError
from seedsweep_jobs.launch import reaper
from seedsweep_jobs.launch.base import (
    GPU_MEMORY_QUERY,
    MARK,
    MAX_FILE_BYTES,
    Files,
    Interrupted,
    Launcher,
    Process,
    Slot,
    Usage,
    gpu_memory,
)
from seedsweep_jobs.launch.machine import cpu_allowance, memory_allowance, visible_gpus
from seedsweep_jobs.launch.secrets import Secrets

GRACE_SECONDS = 3  # The time that a stopped script gets to write a checkpoint.
_SEARCH_EVERY_SECONDS = 1  # Searching for detached processes is slow, so it is rare.

T = TypeVar("T")


class LocalFiles(Files):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def stamps(self, path: str, is_glob: bool = False) -> dict[str, str]:
        found = {}
        for name in glob.glob(path, root_dir=self._folder) if is_glob else [path]:  # noqa: PTH207
            top = self._folder / name
            for file in filter(Path.is_file, top.rglob("*") if top.is_dir() else [top]):
                status = file.stat()
                found[str(name / file.relative_to(top))] = f"{status.st_mtime_ns} {status.st_size}"
        return found

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES + 1))

    def open(self, path: str) -> IO[bytes]:
        return (self._folder / path).open("rb")


class LocalLauncher(LocalFiles, Launcher):
    python = sys.executable

    def __init__(self, folder: Path, run_dirs: Path, workers: int | None = None) -> None:
        self.scratch = self.private = Path(tempfile.mkdtemp(prefix="seedsweep-"))
        self.cpus = cpu_allowance()
        self.run_dirs, self.secrets = run_dirs.absolute(), Secrets()
        super().__init__(folder)
        self._workers = workers
        self._token, self._numbers = uuid.uuid4().hex, itertools.count()
        self._lock = threading.Lock()
        self._running: dict[int, Future[int]] = {}
        self._stopped = False
        self._ended: list[str] = []
        self._next_search = time.monotonic() + _SEARCH_EVERY_SECONDS
        # Last on PATH: a command finds `python` even if the environment is not activated.
        path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
        self._environment = {**os.environ, "PATH": path}
        self._reaper = subprocess.Popen(
            [sys.executable, "-m", reaper.__name__, MARK, self._token, str(self.scratch)],
            cwd=self.scratch,
            stdin=subprocess.PIPE,
            start_new_session=True,
        )

    def variables(self, names: Collection[str]) -> list[str]:
        return [self._environment.get(name, "") for name in names]

    def start(
        self, argv: Sequence[str], env: Mapping[str, str], with_stdin: bool = False
    ) -> Process:
        mark = f"{self._token}.{next(self._numbers)}."
        exit_code: Future[int] = Future()
        with self._lock:
            if self._stopped:
                raise Interrupted
            child = subprocess.Popen(
                argv,
                cwd=self._folder,
                env={**self._environment, **env, MARK: mark},
                stdin=subprocess.PIPE if with_stdin else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
            self._running[child.pid] = exit_code

        def kill() -> None:
            if not exit_code.done():
                _signal_group(child.pid, signal.SIGKILL)
            reaper.kill_marked(MARK, mark)

        threading.Thread(target=self._await, args=(child, mark, exit_code), daemon=True).start()
        assert child.stdout and child.stderr
        return Process(child.stdin, child.stdout, child.stderr, exit_code, kill, self.secrets.mask)

    def _await(self, child: "subprocess.Popen[bytes]", mark: str, exit_code: Future[int]) -> None:
        code = child.wait()
        _signal_group(child.pid, signal.SIGKILL)
        with self._lock:
            del self._running[child.pid]
            self._ended.append(mark)
            if time.monotonic() >= self._next_search:
                reaper.kill_marked(MARK, *self._ended)
                self._ended, self._next_search = [], time.monotonic() + _SEARCH_EVERY_SECONDS
        if self._stopped:
            exit_code.set_exception(Interrupted())
        else:
            exit_code.set_result(code if code >= 0 else 128 - code)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
        for number in (signal.SIGTERM, signal.SIGKILL):
            with self._lock:
                running = dict(self._running)
            for group in running:
                _signal_group(group, number)
            wait(running.values(), GRACE_SECONDS)

    def close(self) -> None:
        """Stops, removes the scratch folder, and kills any process that detached itself."""
        self.stop()
        self._reaper.communicate()

    def may_have_gpus(self) -> bool:
        return any(Path(node).exists() for node in ("/dev/nvidiactl", "/dev/dxg"))

    def likely_gpus(self) -> int:
        with suppress(GpuError):  # The trainer will hit the same error, and report it.
            return self._workers or len(visible_gpus())
        return 0

    def slots(self, gpus: int | None, runs_per_gpu: int) -> list[Slot]:
        try:
            found = visible_gpus() if gpus != 0 and self.may_have_gpus() else []
        except GpuError:
            if gpus:
                raise
            found = []  # The sweep does not say that its script needs one.
        if not found:
            # One thread whatever the number of workers, since threads can change a score.
            return [Slot(1, "" if gpus == 0 else None)] * (self._workers or self.cpus)
        size = min(gpus or 1, len(found))
        groups = [found[start : start + size] for start in range(0, len(found) - size + 1, size)]
        threads = max(self.cpus // (len(groups) * runs_per_gpu), 1)
        slots = [Slot(threads, ",".join(gpu.id for gpu in each), each[0].model) for each in groups]
        return _cycled(slots, self._workers or len(slots) * runs_per_gpu)

    def usage(self, slots: Sequence[Slot]) -> Usage | None:
        import psutil

        query = [*GPU_MEMORY_QUERY.split(), "-i", ",".join(s.visible_gpus or "" for s in slots)]
        try:
            on_gpu = gpu_memory(subprocess.run(query, capture_output=True, text=True).stdout)
        except (OSError, ValueError):
            return None
        memory, seconds = 0, 0.0
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                memory += process.memory_info().rss
                seconds += sum(process.cpu_times()[:4])  # Its own, and its ended children's.
        free = min(psutil.virtual_memory().available, memory_allowance() - memory)
        return Usage(time.monotonic(), *on_gpu, memory, free, seconds)

    def trainer_devices(self, found: int, cuda_build: bool) -> list[str]:
        devices = [f"cuda:{index}" for index in range(found)] or ["cpu"] * self.cpus
        return _cycled(devices, self._workers or len(devices))

    def make_folder(self, path: str) -> None:
        (self._folder / path).mkdir(parents=True, exist_ok=True)

    def remove_folder(self, path: str) -> None:
        shutil.rmtree(self._folder / path, ignore_errors=True)

    def release_folder(self, path: str) -> str:
        with suppress(OSError):
            (self._folder / path).rmdir()  # Only if the run left nothing there.
        return os.path.normpath(self._folder / path) if (self._folder / path).is_dir() else ""


def _cycled(items: list[T], count: int) -> list[T]:
    return list(itertools.islice(itertools.cycle(items), count))


def _signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
