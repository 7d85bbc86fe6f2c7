"""The interface through which a runner starts processes and reads their files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Literal

from seedsweep_jobs.launch.secrets import Secrets

# Every process inherits this variable, so a launch's descendants can be found however they detach.
MARK = "SEEDSWEEP_LAUNCH"
MAX_FILE_BYTES = 256 * 2**20
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
GPU_MEMORY_QUERY = "nvidia-smi --query-gpu=memory.used,memory.free --format=csv,noheader,nounits"


class Interrupted(Exception):
    """Training was stopped from outside, which is no failure of any run."""


@dataclass(frozen=True)
class Process:
    stdin: IO[bytes] | None
    stdout: IO[bytes]
    stderr: IO[bytes]
    exit_code: Future[int]
    """It is 128 + n after signal n, as in a shell. Raises Interrupted if the launcher stopped."""
    kill: Callable[[], None]
    """Ends the process and all that it started."""
    mask: Callable[[str], str]
    """Hides the values of secret variables in a piece of the process's output."""


@dataclass(frozen=True)
class Slot:
    """The threads and GPUs for one run of a command at a time."""

    threads: int
    visible_gpus: str | None = None
    """None leaves CUDA_VISIBLE_DEVICES alone."""
    device: str = ""


@dataclass(frozen=True)
class Usage:
    """What the launcher's processes use at one moment. Memory is in bytes."""

    time: float
    gpu_memory: int
    """On the fullest of the GPUs, since nvidia-smi cannot name processes in a container."""
    gpu_free: int
    host_memory: int
    host_free: int
    cpu_seconds: float


@dataclass(frozen=True)
class Leftover:
    """Something other than a folder that a run has left in its $(run_dir)."""

    name: str
    """Its path inside that folder."""
    kind: Literal["file", "link", "other"]
    size: int | None = None
    """Only a file has one."""
    modified: float = 0


def gpu_memory(listing: str) -> tuple[int, int]:
    """The used and the free bytes, from GPU_MEMORY_QUERY. A MIG slice raises ValueError."""
    rows = [[int(cell) * 2**20 for cell in line.split(",")] for line in listing.splitlines()]
    return max(used for used, _ in rows), min(free for _, free in rows)


class Files(ABC):
    """The files that a launcher's processes see."""

    @abstractmethod
    def stamps(self, path: str, is_glob: bool = False) -> dict[str, str]:
        """Maps each file at or below `path` to its time and size as text, or to '' if unknown."""

    @abstractmethod
    def read(self, path: str) -> bytes:
        """Reads at most MAX_FILE_BYTES + 1 bytes, so that the caller can detect a larger file."""

    @abstractmethod
    def open(self, path: str) -> AbstractContextManager[IO[bytes]]:
        """For a file of any size. If it cannot be read, it raises OSError or ends early."""


class Launcher(Files):
    scratch: Path
    """A folder that the runner and its processes both see under this path."""
    private: Path
    """A folder that only the runner uses."""
    python: str
    """The Python interpreter in which trainers run."""
    cpus: int
    run_dirs: Path
    """The parent of each $(run_dir), unless the experiment sets `runDir`."""
    repeats_runs = True
    """Whether this runner also repeats a run of each model, to check that it is deterministic."""
    signals_descendants = False
    """Whether a stop also signals the processes that have left their launch's process group."""
    secrets: Secrets
    trainer_variables: Callable[[], Mapping[str, str]] = dict
    """Returns extra environment variables for the next trainer process."""

    def mask_variables(self, variables: Collection[str]) -> None:
        """Adds to `secrets` the values that processes have for these variables."""
        self.secrets.add(self.variables(variables))

    @abstractmethod
    def start(
        self, argv: Sequence[str], env: Mapping[str, str], with_stdin: bool = False
    ) -> Process:
        """Raises Interrupted if the launcher has been stopped."""

    @abstractmethod
    def stop(self) -> None:
        """End every process. Safe to call twice and from any thread."""

    @abstractmethod
    def may_have_gpus(self) -> bool: ...

    @abstractmethod
    def likely_gpus(self) -> int:
        """How many trainers will probably get a GPU, known before the framework counts them."""

    @abstractmethod
    def slots(self, gpus: int | None, runs_per_gpu: int) -> list[Slot]: ...

    @abstractmethod
    def usage(self, slots: Sequence[Slot]) -> Usage | None:
        """None if the memory of these slots' GPUs cannot be read."""

    @abstractmethod
    def variables(self, names: Collection[str]) -> list[str]:
        """The values that processes inherit for these variables, with '' for any that is unset."""

    @cached_property
    def thread_variables(self) -> dict[str, str]:
        """Those that the user has set: in the shell, the image or the pod's template."""
        values = zip(THREAD_VARIABLES, self.variables(THREAD_VARIABLES), strict=True)
        return {name: value for name, value in values if value}

    @abstractmethod
    def trainer_devices(self, found: int, cuda_build: bool) -> list[str]:
        """A torch device for each trainer, given how many GPUs torch found."""

    @abstractmethod
    def make_folder(self, path: str) -> None: ...

    @abstractmethod
    def remove_folder(self, path: str) -> None: ...

    def leftovers(self, run_dir: str) -> list[Leftover]:
        """What must be stored of a run's folder, which is nothing on a machine that keeps it."""
        return []

    @abstractmethod
    def release_folder(self, path: str) -> str:
        """Returns a finished run's $(run_dir), or removes it if it is empty or temporary."""
