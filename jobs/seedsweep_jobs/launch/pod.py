"""Runs processes in a pod's `train` container, through named pipes to seedsweep_core/driver.sh.

The runner holds the store's credentials, so it never follows a link or a path that user code chose.
It reads only plain files in the folder that the containers share. Any other file is read by the
other container, and arrives through a pipe.
"""

import os
import re
import shlex
import shutil
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO

from seedsweep_core.errors import GpuError
from seedsweep_jobs.launch.base import (
    GPU_MEMORY_QUERY,
    MARK,
    MAX_FILE_BYTES,
    Interrupted,
    Launcher,
    Leftover,
    Process,
    Slot,
    Usage,
    gpu_memory,
)
from seedsweep_jobs.launch.secrets import Secrets
from seedsweep_jobs.launch.shared_folder import SharedFolder

_MAX_LEFTOVERS = 20_000
# An image may have no program but the shell, so `stat` and `cat` are used only if present.
_STAMPS = """
visit() {
  if [ -d "$1" ]; then for entry in "$1"/*; do visit "$entry"; done
  elif [ -f "$1" ]; then printf '%s\\0%s\\0' "$1" "$(stat -c '%y %s' -- "$1" 2>/dev/null)"; fi
}
if [ "$2" ]; then IFS=; for match in $1; do visit "$match"; done; else visit "$1"; fi
"""
_READ = """
command -v cat >/dev/null && exec cat <"$1"
while IFS= read -r line || [ -n "$line" ]; do printf '%s\\n' "$line"; done <"$1"
"""
_LEFTOVERS = f"""
visit() {{
  for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    if [ -L "$entry" ]; then about=link
    elif [ -d "$entry" ] && [ -r "$entry" ] && [ -x "$entry" ]; then visit "$entry"; continue
    elif [ -f "$entry" ]; then about=$(command -v cat >/dev/null && stat -c '%s %Y' "$entry")
    elif [ -e "$entry" ]; then about=
    else continue; fi
    printf '%s\\0%s\\0' "${{entry#./}}" "$about"
    [ $((count += 1)) -lt {_MAX_LEFTOVERS} ] || exit 0
  done
}}
exec 2>/dev/null
count=0 CDPATH=
if [ -e "$1" ]; then cd -- "$1" && visit .; fi
"""
# GKE mounts nvidia-smi outside most images' PATH. Without nvidia-smi, look for a device file.
_FIND_GPU = """
PATH=$PATH:/usr/local/nvidia/bin
if command -v nvidia-smi >/dev/null; then
  names=$(nvidia-smi --query-gpu=name --format=csv,noheader 2>&1) || { echo "$names" >&2; exit 1; }
  echo "$names"
else
  [ -e /dev/nvidiactl ] || [ -e /dev/dxg ] || [ -e /dev/kfd ]
fi
"""
_LIST_GPUS = "PATH=$PATH:/usr/local/nvidia/bin; nvidia-smi -L"
_USAGE = f"""
PATH=$PATH:/usr/local/nvidia/bin
{GPU_MEMORY_QUERY} && echo -- && cd /sys/fs/cgroup || exit
read -r limit <memory.max; echo "limit $limit"
for file in memory.stat cpu.stat /proc/meminfo; do
  while read -r line; do echo "$line"; done <$file
done
"""
_NO_DEVICE = (
    "The container was given no GPU device. Check the node's NVIDIA driver; on k3s and RKE2, set "
    "the chart's training.runtimeClassName to nvidia"
)


class PodLauncher(Launcher):
    python = "python3"
    folder: Path | None = None
    """Where processes start, in place of the image's working folder."""
    repeats_runs = False  # The operator repeats runs on another node, a stronger check.
    signals_descendants = True

    def __init__(self, exchange: Path, gpus: int, cpus: int) -> None:
        """Blocks until driver.sh has started in the other container."""
        self.scratch, self.cpus, self.run_dirs = exchange, cpus, exchange / "runs"
        self.private, self._shared = Path(tempfile.gettempdir()), SharedFolder(exchange)
        self._gpus, self.secrets = gpus, Secrets()
        self.idle_gpu: str | None = None
        """Why the pod's runs cannot use the GPU that it holds, once that has been seen."""
        self._lock = threading.RLock()
        self._running: dict[str, tuple[Future[int], list[int]]] = {}
        self._stopped = False
        os.umask(0)  # The containers may run as different users.
        os.mkfifo(exchange / "events")
        os.mkfifo(exchange / "orders")
        events = (exchange / "events").open()
        self._to_driver = os.open(exchange / "orders", os.O_WRONLY)
        threading.Thread(target=self._listen, args=(events,), daemon=True).start()

    def variables(self, names: Collection[str]) -> list[str]:
        """Returns the values that these environment variables have in the `train` container."""
        if not (
            values := [f'"${name}"' for name in names if name.isidentifier() and name.isascii()]
        ):
            return []
        printed = self._output(["/bin/sh", "-c", f"printf '%s\\0' {' '.join(values)}"])
        return os.fsdecode(printed).split("\0")[:-1]

    def start(
        self, argv: Sequence[str], env: Mapping[str, str], with_stdin: bool = False
    ) -> Process:
        name = f"launch-{uuid.uuid4().hex}"  # The driver may see the processes of other pods.
        folder = self.scratch / name
        folder.mkdir()
        pipes = {stream: folder / stream for stream in ("stdin", "stdout", "stderr")}
        for pipe in pipes.values():
            os.mkfifo(pipe)
        source, out, err = (shlex.quote(str(pipe)) for pipe in pipes.values())
        variables = shlex.join(f"{k}={v}" for k, v in {**env, MARK: f"{name}."}.items())
        with (folder / "launch").open("x") as script:
            print(f"exec <{source if with_stdin else '/dev/null'} >{out} 2>{err}", file=script)
            if self.folder:
                print(f"cd {shlex.quote(str(self.folder))} || exit", file=script)
            print(f"export {variables}\nexec {shlex.join(argv)}", file=script)
        # Our own write ends keep the pipes from reading as ended before the process opens them.
        held = [_open(pipes[stream], os.O_RDWR) for stream in ("stdout", "stderr")]
        exit_code: Future[int] = Future()
        process = Process(
            stdin=os.fdopen(_open(pipes["stdin"], os.O_RDWR), "wb") if with_stdin else None,
            stdout=os.fdopen(_open(pipes["stdout"], os.O_RDONLY), "rb"),
            stderr=os.fdopen(_open(pipes["stderr"], os.O_RDONLY), "rb"),
            exit_code=exit_code,
            kill=lambda: self._send("kill", name),
            mask=self.secrets.mask,
        )
        with self._lock:
            if self._stopped:
                raise Interrupted
            self._running[name] = exit_code, held
            self._send("start", name)
        return process

    def _send(self, *words: str) -> None:
        with suppress(BrokenPipeError):  # `_listen` learns of a driver that has gone.
            os.write(self._to_driver, f"{' '.join(words)}\n".encode())

    def _listen(self, events: IO[str]) -> None:
        for event in events:
            name, _, code = event.strip().partition(" ")
            if name == "stopping":
                break
            self._send("kill", name)  # Ends any child processes that it left running.
            self._end(name, int(code))
        self.stop()

    def _end(self, name: str, code: int | None) -> None:
        with self._lock:
            if name not in self._running:
                return
            exit_code, held = self._running.pop(name)
        if code is None:
            exit_code.set_exception(Interrupted())
        else:
            shutil.rmtree(self.scratch / name, ignore_errors=True)
            exit_code.set_result(code)
        for descriptor in held:
            os.close(descriptor)

    def stop(self) -> None:
        """The driver ends the processes, when it is signalled or sees the runner go."""
        with self._lock:
            self._stopped = True
            for name in list(self._running):
                self._end(name, None)

    def release_driver(self) -> None:
        """Lets the `train` container exit with success. Otherwise it fails when the runner ends."""
        self._send("exit")

    def may_have_gpus(self) -> bool:
        return self._gpus > 0

    def likely_gpus(self) -> int:
        return self._gpus

    def slots(self, gpus: int | None, runs_per_gpu: int) -> list[Slot]:
        device = self._find_gpu() if self._gpus else ""
        return [Slot(max(self.cpus // runs_per_gpu, 1), device=device)] * runs_per_gpu

    def _find_gpu(self) -> str:
        """Returns the GPU's model, or sets `idle_gpu`: a script would silently use the CPU."""
        try:
            listing = self._output(["/bin/sh", "-c", _FIND_GPU])
        except OSError as error:
            cause = " ".join(str(error).split()).rstrip(".")[:200]
            self.idle_gpu = f"nvidia-smi fails with: {cause}" if cause else _NO_DEVICE
            return ""
        return listing.decode(errors="replace").partition("\n")[0]

    def gpu_ids(self) -> str:
        """The UUIDs of the pod's GPUs, or '' if nvidia-smi does not give them."""
        with suppress(OSError):
            listing = self._output(["/bin/sh", "-c", _LIST_GPUS]) if self._gpus else b""
            return ",".join(re.findall(r"UUID: ([\w-]+)", listing.decode(errors="replace")))
        return ""

    def usage(self, slots: Sequence[Slot]) -> Usage | None:
        try:
            listing, _, text = self._output(["/bin/sh", "-c", _USAGE]).decode().partition("--\n")
            on_gpu = gpu_memory(listing)
            found = {name: int(n) for name, n in re.findall(r"^(\w+):? +(\d+)", text, re.MULTILINE)}
            memory, seconds = found["anon"] + found["shmem"], found["usage_usec"] / 1e6
        except (OSError, ValueError, KeyError):
            return None
        free = min(found["MemAvailable"] * 1024, found.get("limit", sys.maxsize) - memory)
        return Usage(time.monotonic(), *on_gpu, memory, free, seconds)

    def trainer_devices(self, found: int, cuda_build: bool) -> list[str]:
        if self._gpus and cuda_build and not found:
            raise GpuError(f"the framework finds no GPU. {_NO_DEVICE}")
        if self._gpus and not found:
            self.idle_gpu = "The training image has no CUDA libraries. Use an image that has them"
        return [f"cuda:{index}" for index in range(found)] or ["cpu"] * self.cpus

    def make_folder(self, path: str) -> None:
        if Path(path).is_relative_to(self.run_dirs):
            Path(path).mkdir(parents=True, exist_ok=True)
        else:
            self._output(["mkdir", "-p", "--", path])

    def remove_folder(self, path: str) -> None:
        with suppress(OSError):
            self._output(["rm", "-rf", "--", path])

    def release_folder(self, path: str) -> str:
        if not Path(path).is_relative_to(self.run_dirs):
            return path
        self.remove_folder(path)
        return ""

    def stamps(self, path: str, is_glob: bool = False) -> dict[str, str]:
        listing = self._output(["/bin/sh", "-c", _STAMPS, "sh", path, "glob" * is_glob])
        words = os.fsdecode(listing).split("\0")
        return dict(zip(words[::2], words[1::2], strict=False))

    def read(self, path: str) -> bytes:
        with suppress(OSError), self._shared.open(path) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES + 1))
        return self._output(["/bin/sh", "-c", _READ, "sh", path])

    def open(self, path: str) -> AbstractContextManager[IO[bytes]]:
        try:
            return self._shared.open(path)
        except OSError:  # It is on a volume, or only the other container's user may read it.
            return self._piped(path)

    @contextmanager
    def _piped(self, path: str) -> Iterator[IO[bytes]]:
        process = self.start(["/bin/sh", "-c", 'exec cat <"$1"', "sh", path], {})
        with process.stdout, process.stderr:
            yield process.stdout
        process.exit_code.result()  # A file that was cut short by a stop is not the run's fault.

    def leftovers(self, run_dir: str) -> list[Leftover]:
        with suppress(OSError):
            return list(islice(self._shared.walk(run_dir), _MAX_LEFTOVERS))
        try:
            listing = self._output(["/bin/sh", "-c", _LEFTOVERS, "sh", run_dir])
        except OSError:
            return [Leftover("$(run_dir)", "other")]
        words = os.fsdecode(listing).split("\0")
        return [
            Leftover(name, "file", *map(int, about.split()))
            if re.fullmatch(r"[0-9]+ -?[0-9]+", about)
            else Leftover(name, "link" if about == "link" else "other")
            for name, about in zip(words[::2], words[1::2], strict=False)
        ]

    def _output(self, argv: list[str]) -> bytes:
        process = self.start(argv, {})
        with process.stdout, process.stderr:
            blocks = iter(lambda: process.stdout.read(2**20), b"")
            output = b"".join(islice(blocks, MAX_FILE_BYTES // 2**20 + 1))[: MAX_FILE_BYTES + 1]
            if len(output) > MAX_FILE_BYTES:
                process.kill()
            elif process.exit_code.result():
                raise OSError(process.stderr.read(1000).decode(errors="replace").strip())
        return output


def _open(pipe: Path, flags: int) -> int:
    return os.open(pipe, flags | os.O_NOFOLLOW)
