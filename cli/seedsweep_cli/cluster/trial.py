"""The sweep of one run with which `seedsweep doctor -n` tries the operator, the images and a GPU.

It goes through the commands that a user would type, so that those are tried too.
"""

import csv
import json
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from seedsweep_cli.cluster.checks import ask, items, pull_failure
from seedsweep_cli.cluster.kubectl import SWEEPS, Kubectl, KubectlError, current_status
from seedsweep_cli.terminal import say
from seedsweep_core.spec import KIND
from seedsweep_core.status import Phase, Reason, Status
from seedsweep_core.sweep_file import sweep_document
from seedsweep_core.sweep_object import STEP_LABEL, SWEEP_LABEL, Manifest, SweepObject

_SCRIPT = """\
import torch

for gpu in range(torch.cuda.device_count()):
    ones = torch.ones(8, 8, device=f"cuda:{gpu}")
    assert (ones @ ones).sum().item() == 8**3, "the GPU computes a simple product wrongly"
print("gpus:", torch.cuda.device_count())
print("cuda:", int(torch.version.cuda is not None))
"""
_OPERATOR_SECONDS = 45
_NO_ROOM = (
    "If the GPUs are only busy, try again later or with a longer --wait. If no node offers any, "
    "install NVIDIA's device plugin, or set the chart's `training.gpus` to 0."
)


class Trial:
    def __init__(self, kubectl: Kubectl, seconds: int) -> None:
        self._kubectl, self._seconds = kubectl, seconds
        self._name = f"doctor-{uuid.uuid4().hex[:8]}"
        self._training_pod: Manifest = {}
        self._stored = False

    def problems(self) -> Iterator[str]:
        say(f"Running the trial sweep {self._name}. Pulling the images can take minutes.")
        with tempfile.TemporaryDirectory(prefix="seedsweep-") as name:
            folder = Path(name)
            try:
                self._submit(folder)
                yield from self._follow(folder)
            finally:
                self._remove()

    def _submit(self, folder: Path) -> None:
        metrics = [{"name": each, "goal": "max", "label": each} for each in ("gpus", "cuda")]
        # With its name in the command, no stored run of an earlier trial can stand in for this one.
        experiment = {"command": ["python3", "trial.py", self._name, "$(seed)"], "metrics": metrics}
        sweep = sweep_document(self._name, {"count": 1}, [experiment])
        sweep["metadata"]["labels"] = {SWEEP_LABEL: self._name}
        (folder / "sweep.yaml").write_text(json.dumps(sweep))
        (folder / "trial.py").write_text(_SCRIPT)
        self._seedsweep("submit", str(folder / "sweep.yaml"))

    def _follow(self, folder: Path) -> Iterator[str]:
        started, waiting = time.monotonic(), ""
        while True:
            status, pods = self._look()
            if status.phase.is_final:
                break
            wait, seconds = status.condition("Waiting"), time.monotonic() - started
            wait = wait if wait and wait.status == "True" else None
            if not status.attempt and seconds > min(_OPERATOR_SECONDS, self._seconds):
                yield (
                    "The operator does not answer. An administrator finds the cause with `kubectl "
                    "describe pods` and `kubectl logs` in the release's namespace."
                )
                return
            if problem := next(filter(None, map(pull_failure, pods)), None):
                yield problem
                return
            if wait and wait.reason not in (Reason.POD_PENDING, Reason.QUEUED):
                yield _with_chart_fix(wait.message)
                return
            message = wait.message if wait else ""
            message += f"\n{_NO_ROOM}" * ("Insufficient nvidia.com/" in message)
            if seconds > self._seconds:
                cause = message or "To wait longer, give --wait."
                yield f"The sweep is still {status.phase.value} after {self._seconds} s. {cause}"
                return
            if message.partition("\n")[0] not in ("", waiting):
                waiting = message.partition("\n")[0]
                say(f"Waiting: {message}", stderr=True)
            time.sleep(2)
        yield from self._failure(status) if status.phase is Phase.FAILED else self._gpu(folder)

    def _look(self) -> tuple[Status, list[Manifest]]:
        found = items(self._kubectl, f"{SWEEPS},pods", f"--selector={SWEEP_LABEL}={self._name}")
        sweeps = [SweepObject(each) for each in found if each["kind"] == KIND]
        if not sweeps:
            raise KubectlError(f"somebody deleted the sweep {self._name}")
        pods = [each for each in found if each["kind"] == "Pod"]
        for pod in pods:
            if pod["metadata"]["labels"].get(STEP_LABEL) == "train" and "nodeName" in pod["spec"]:
                self._training_pod = pod["spec"]
        status = current_status(sweeps[0])
        self._stored = status.attempt is not None
        return status, pods

    def _failure(self, status: Status) -> Iterator[str]:
        failed = status.condition("Failed")
        for run in status.failures[:1]:
            yield (
                f"PyTorch fails on the node {self._training_pod.get('nodeName')}. If the error is "
                "CUDA's, give the node NVIDIA's driver 525 or later, or cordon it.\n"
                f"{run.log_tail or run.message}"
            )
        if failed and not status.failures:
            yield f"The trial sweep failed.\n{failed.message}"

    def _gpu(self, folder: Path) -> Iterator[str]:
        self._seedsweep("fetch", self._name, f"--out={folder / 'out'}")
        with (folder / "out/results.csv").open(encoding="utf-8-sig") as file:
            [run] = csv.DictReader(file)
        containers = self._training_pod.get("containers", [])
        train: Manifest = next((each for each in containers if each["name"] == "train"), {})
        say("Operator: the trial sweep was submitted, trained, analysed and fetched.")
        say(f"Training image: {train.get('image', 'it')} runs.")
        node = self._training_pod.get("nodeName")
        # Only a device's resource has a domain in its name.
        held = [name for name in train.get("resources", {}).get("limits", {}) if "/" in name]
        if float(run["gpus"]):
            say(f"GPU: PyTorch computes on {run.get('device') or 'a GPU'} on the node {node}.")
        elif not held:
            say("GPU: pods ask for none, because the chart's `training.gpus` is 0.")
        elif not float(run["cuda"]):
            yield (
                f"Pods hold a GPU ({held[0]}), but the training image has no CUDA. Run `seedsweep "
                "install` without --cpu, or set the chart's `training.gpus` to 0."
            )
        else:
            yield (
                f"A pod held a GPU ({held[0]}) on the node {node}, but PyTorch found none. Check "
                "the node's NVIDIA driver. On k3s and RKE2, set the chart's "
                "`training.runtimeClassName` to nvidia."
            )

    def _remove(self) -> None:
        try:
            ask(self._kubectl, "delete", SWEEPS, self._name, "--ignore-not-found")
            if self._stored:
                self._seedsweep("delete", self._name, "--yes")
        except KubectlError as error:
            say(f"Some of the sweep {self._name} is left behind: {error}", stderr=True)

    def _seedsweep(self, *arguments: str) -> None:
        command = [sys.executable, "-m", "seedsweep_cli", *arguments, *self._kubectl.flags]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise KubectlError(f"`seedsweep {arguments[0]}` fails: {done.stderr.strip()}")


def _with_chart_fix(message: str) -> str:
    if "must specify" in message:
        return (
            "A quota needs every container to state its limits. Set `limits` for each container "
            f"under the chart's `resources`, or give the namespace a LimitRange.\n{message}"
        )
    return message
