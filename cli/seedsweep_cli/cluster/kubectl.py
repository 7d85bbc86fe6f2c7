"""Runs kubectl, so that kubeconfigs, contexts, proxies and login plugins work as they do there."""

import argparse
import json
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from pydantic import ValidationError

from seedsweep_cli.options import KUBECTL_OPTIONS
from seedsweep_cli.terminal import say
from seedsweep_core.errors import InputError
from seedsweep_core.history import Revision, kept, numbered, revisions
from seedsweep_core.status import Status
from seedsweep_core.store import Store
from seedsweep_core.store.proxy import DEPLOYMENT, ProxyStore
from seedsweep_core.sweep_object import SweepObject

SWEEPS = "seedsweeps.seedsweep.dev"
_ASK_DOCTOR = "`seedsweep doctor -n NAMESPACE` checks the installation and your rights."


class KubectlError(InputError):
    """The cluster cannot be reached, or refuses a request."""


@dataclass(frozen=True)
class Running:
    stdin: IO[bytes]
    stdout: IO[bytes]
    _process: "subprocess.Popen[bytes]"
    _stderr: IO[bytes]

    def error_text(self) -> str:
        """Waits until kubectl exits, and returns its error message, or nothing if it succeeded."""
        if not self._process.wait():
            return ""
        self._stderr.seek(0)
        text = self._stderr.read().decode(errors="replace").strip()
        return text.removeprefix("error: ") or f"kubectl exited with {self._process.returncode}"


class Kubectl:
    def __init__(self, args: argparse.Namespace) -> None:
        program = shutil.which("kubectl")
        if program is None:
            raise InputError("this command needs kubectl on your PATH")
        self._program = program
        self.options = {name: value for name in KUBECTL_OPTIONS if (value := getattr(args, name))}

    @property
    def flags(self) -> list[str]:
        return [f"--{name}={value}" for name, value in self.options.items()]

    def command(self, *words: str) -> str:
        """A seedsweep command for the user to type, which reaches the same namespace."""
        return shlex.join(["seedsweep", *words, *self.flags])

    @contextmanager
    def start(self, *arguments: str) -> Iterator[Running]:
        """A kubectl that keeps running."""
        command, pipe = [self._program, *self.flags, *arguments], subprocess.PIPE
        with tempfile.TemporaryFile() as stderr:
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=stderr)
            assert process.stdin and process.stdout
            try:
                yield Running(process.stdin, process.stdout, process, stderr)
            finally:
                with suppress(BrokenPipeError):
                    process.stdin.close()
                process.terminate()
                process.wait()
                process.stdout.close()

    def objects(self, *arguments: str, given: Any = None) -> list[dict[str, Any]]:
        """What a command prints. Without `given` for its input, a login plugin has the terminal."""
        done = subprocess.run(
            [self._program, *self.flags, "--output=json", *arguments],
            input=None if given is None else json.dumps(given).encode(),
            stdout=subprocess.PIPE,
        )
        if done.returncode:
            raise KubectlError(f"kubectl {arguments[0]} failed. {_ASK_DOCTOR}")
        found: list[dict[str, Any]] = []
        text, decoder = done.stdout.decode().strip(), json.JSONDecoder()
        while text:
            one, end = decoder.raw_decode(text)
            found += one["items"] if one.get("kind") == "List" else [one]
            text = text[end:].lstrip()
        return found

    def sweep(self, name: str) -> dict[str, Any] | None:
        return next(iter(self.objects("get", "--ignore-not-found", SWEEPS, name)), None)

    @contextmanager
    def store(self) -> Iterator[Store]:
        """The namespace's store."""
        program = ("python", "-m", "seedsweep.courier")
        with self.start("exec", "--stdin", f"deployment/{DEPLOYMENT}", "--", *program) as proxy:

            def why_gone() -> str:
                return (
                    f"cannot reach the store through deployment/{DEPLOYMENT}: "
                    f"{proxy.error_text() or 'the connection ended'}\n"
                    "Check the namespace's name. The chart runs that deployment in each namespace "
                    "that it serves, unless `courier.enabled` is false. You need the right to "
                    "`exec` into it, which the `edit` role has."
                )

            yield ProxyStore(proxy.stdin, proxy.stdout, why_gone)


def find_sweep(kubectl: Kubectl, name: str) -> SweepObject | None:
    body = kubectl.sweep(name)
    return SweepObject(body) if body else None


def require_sweep(kubectl: Kubectl, name: str) -> SweepObject:
    sweep = find_sweep(kubectl, name)
    if sweep is None:
        raise no_such_sweep(name)
    return sweep


def no_such_sweep(name: str) -> InputError:
    return InputError(
        f"there is no sweep '{name}' in this namespace; see `seedsweep ps`, or give -n"
    )


def current_status(sweep: SweepObject) -> Status:
    """Empty while the operator has yet to see the latest edit or retry."""
    try:
        return sweep.status if sweep.status.attempt == sweep.attempt else Status()
    except ValidationError:
        raise InputError(f"cannot read the status of {sweep.name}; upgrade seedsweep") from None


def find_revision(store: Store, name: str, number: int | None) -> Revision:
    """With no number, the last one of a sweep that has been deleted."""
    known = revisions(store, name)
    if number is None:
        if not kept(known):
            raise no_such_sweep(name)
        say(f"The sweep {name} has been deleted. This is its last revision.", stderr=True)
        number = max(kept(known))
    return numbered(known, name, number)
