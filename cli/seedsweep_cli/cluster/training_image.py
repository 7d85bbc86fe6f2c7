"""Finds out what the cluster's default training image holds, by starting it once in a pod."""

import time
from typing import Any

from pydantic import ValidationError

from seedsweep_cli.cluster.kubectl import Kubectl, KubectlError
from seedsweep_cli.terminal import say
from seedsweep_core import layout
from seedsweep_core.store import Store
from seedsweep_core.store.proxy import DEPLOYMENT
from seedsweep_core.values import digest
from seedsweep_jobs.packages import in_image
from seedsweep_jobs.packages.environment import ImageContents

# Long enough for a new node to start, and to pull several GB.
_PATIENCE_SECONDS = 1200
_WILL_NOT_START = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_PLACEMENT = ("affinity", "nodeSelector", "tolerations")


def contents(
    kubectl: Kubectl, store: Store, template: dict[str, Any], again: bool
) -> ImageContents:
    """The answer is kept in the store. `template` is the sweep's `podTemplate`."""
    [courier] = kubectl.objects("get", f"deployment/{DEPLOYMENT}")
    pod = _pod(courier["spec"]["template"]["spec"], template)
    image = pod["spec"]["containers"][0]["image"]
    key = layout.image_contents_key(digest(image))
    if not again and (known := ImageContents.find(store, key)):
        return known
    say(f"Starting {image} once, to see which packages it has.", stderr=True)
    printed = _output_of(kubectl, pod)
    try:
        found = ImageContents.model_validate_json(printed)
    except ValidationError:
        raise KubectlError(f"cannot list the packages of {image}:\n{printed[-1000:]}") from None
    found.save(store, key)
    return found


def _pod(courier: dict[str, Any], template: dict[str, Any]) -> dict[str, Any]:
    """Is like the courier's pod, which the namespace admits, but has none of its credentials."""
    [own] = (each for each in courier["containers"] if each["name"] == "courier")
    container = {key: own[key] for key in ("resources", "securityContext") if key in own} | {
        "name": "packages",
        # The chart gives all of its images one registry and one tag.
        "image": "/seedsweep-torch:".join(own["image"].rsplit("/seedsweep-control:", 1)),
        "command": in_image.command("describe"),
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
    }
    shared: list[str] = ["imagePullSecrets", "securityContext"]
    spec = {key: courier[key] for key in shared if key in courier}
    # Best where the sweep will run, since the image is pulled there anyway.
    wanted = template.get("spec")
    placed = wanted if isinstance(wanted, dict) and wanted.keys() & _PLACEMENT else courier
    spec |= {key: placed[key] for key in _PLACEMENT if key in placed}
    gpu_nodes = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
    spec |= {
        "tolerations": [*(spec.get("tolerations") or ()), gpu_nodes],
        "containers": [container],
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "activeDeadlineSeconds": _PATIENCE_SECONDS,
    }
    metadata = {"generateName": "seedsweep-packages-"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _output_of(kubectl: Kubectl, manifest: dict[str, Any]) -> str:
    [pod] = kubectl.objects("create", "--filename=-", given=manifest)
    name, started, said = f"pod/{pod['metadata']['name']}", time.monotonic(), ""
    try:
        while pod["status"]["phase"] not in ("Succeeded", "Failed"):
            reason, message = _why_waiting(pod["status"])
            waited = time.monotonic() - started
            if reason in _WILL_NOT_START or waited > _PATIENCE_SECONDS:
                raise KubectlError(f"the training image does not start: {message}")
            if waited > 10 and message != said:
                say(f"Waiting for {name}: {(said := message)}", stderr=True)
            time.sleep(min(0.5 + waited / 10, 5))
            [pod] = kubectl.objects("get", name)
        with kubectl.start("logs", name) as logs:
            return logs.stdout.read().decode(errors="replace") + logs.error_text()
    finally:
        with kubectl.start("delete", name, "--wait=false") as deletion:
            deletion.error_text()


def _why_waiting(status: dict[str, Any]) -> tuple[str, str]:
    causes = [each["state"].get("waiting") for each in status.get("containerStatuses", ())]
    causes += [each for each in status.get("conditions", ()) if each["status"] == "False"]
    cause: dict[str, str] = next(filter(None, causes), {})
    return cause.get("reason", ""), cause.get("message") or "its image is being pulled or started"
