"""What `seedsweep doctor -n` checks before it runs a sweep. The `edit` role is enough for all."""

import json
import uuid
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from seedsweep_cli.cluster.kubectl import SWEEPS, Kubectl, KubectlError
from seedsweep_cli.terminal import say
from seedsweep_core.errors import StoreError, StoreFull
from seedsweep_core.store.proxy import DEPLOYMENT
from seedsweep_core.store.space import check_room
from seedsweep_core.sweep_file import sweep_document

_PROBE_PREFIX = "doctor/"


def ask(kubectl: Kubectl, *arguments: str, given: Any = None) -> str:
    """What kubectl prints. Its complaint goes into the error, so that a check can explain it."""
    with kubectl.start(*arguments) as running:
        if given is not None:
            running.stdin.write(json.dumps(given).encode())
        running.stdin.close()
        output = running.stdout.read().decode(errors="replace")
        if complaint := running.error_text():
            raise KubectlError(complaint.splitlines()[-1])
    return output


def items(kubectl: Kubectl, *arguments: str) -> list[dict[str, Any]]:
    listed = ask(kubectl, "get", *arguments, "--output=json", "--request-timeout=30s")
    return list(json.loads(listed)["items"])


def check_installation(kubectl: Kubectl) -> Iterator[str]:
    """Asks the API server whether it would take a sweep from this user in this namespace."""
    namespace = kubectl.options.get("namespace", "NAMESPACE")
    sweep = sweep_document(f"doctor-{uuid.uuid4().hex[:8]}", {"count": 1}, [{"command": ["true"]}])
    try:
        served = json.loads(ask(kubectl, "get", "--raw=/apis", "--request-timeout=15s"))["groups"]
    except KubectlError as error:
        yield f"The cluster does not answer. Check your kubeconfig, context and login.\n{error}"
        return
    if SWEEPS.partition(".")[2] not in {group["name"] for group in served}:
        yield "seedsweep is not installed. An administrator installs it with `seedsweep install`."
        return
    try:
        ask(kubectl, "create", "--dry-run=server", "--validate=false", "--filename=-", given=sweep)
    except KubectlError as error:
        if "does not serve" in str(error):
            fix = "An administrator adds it to the list in `seedsweep install --namespaces`."
        elif "cannot create resource" in str(error) and _may_create_jobs(kubectl):
            # Uninstalling keeps the CRD, but not the roles that extend `edit` to sweeps.
            fix = (
                "You may create Jobs, so seedsweep is uninstalled or your role is not `edit`. An "
                "administrator runs `seedsweep install`, or adds seedsweeps to your role."
            )
        elif "cannot create resource" in str(error):
            fix = (
                "An administrator gives you the right with `kubectl create rolebinding NAME "
                f"--clusterrole=edit --user=YOU -n {namespace}`."
            )
        else:
            fix = "Check its name, or show this message to an administrator."
        yield f"You cannot create sweeps in this namespace. {fix}\n{error}"
    else:
        say("Installation: seedsweep serves this namespace, and you may create sweeps in it.")


def _may_create_jobs(kubectl: Kubectl) -> bool:
    try:
        return ask(kubectl, "auth", "can-i", "create", "jobs").strip() == "yes"
    except KubectlError:  # It exits with 1 for "no".
        return False


def check_courier(kubectl: Kubectl) -> Iterator[str]:
    """The courier has the control image, so this also shows whether that can be pulled."""
    pods = items(kubectl, "pods", "--selector=app.kubernetes.io/component=courier")
    pods = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    if not pods:
        yield (
            f"There is no {DEPLOYMENT} pod, which `submit`, `logs` and `fetch` need. An "
            "administrator runs `seedsweep install`, with `courier.enabled` true. If that is "
            f"done, `kubectl describe replicasets {DEPLOYMENT}` says what refuses the pod."
        )
    elif not any(pod["status"]["phase"] == "Running" for pod in pods):
        fix = f"`kubectl describe pod {pods[0]['metadata']['name']}` says why."
        yield pull_failure(pods[0]) or f"The {DEPLOYMENT} pod has not started. {fix}"
    else:
        program = "from importlib.metadata import version; print(version('seedsweep'))"
        theirs = ask(kubectl, "exec", f"deployment/{DEPLOYMENT}", "--", "python", "-c", program)
        if theirs.strip() != version("seedsweep"):
            yield (
                f"The cluster runs seedsweep {theirs.strip()}, and you run {version('seedsweep')}. "
                "Install the same version here, or have the cluster's upgraded."
            )
        else:
            say(f"Control image: {pods[0]['spec']['containers'][0]['image']} runs.")


def pull_failure(pod: dict[str, Any]) -> str | None:
    for container in pod["status"].get("containerStatuses", []):
        waiting = container["state"].get("waiting", {})
        if "Image" in waiting.get("reason", ""):
            return (
                f"The image {container['image']} cannot be pulled. Push it with `seedsweep "
                "install`, or name a pull Secret in the chart's `images.pullSecrets`.\n"
                f"{waiting.get('message', waiting['reason'])}"
            )
    return None


def check_store(kubectl: Kubectl) -> Iterator[str]:
    name = uuid.uuid4().hex
    key = f"{_PROBE_PREFIX}{name}"
    try:
        with kubectl.store() as store:
            check_room(store)
            store.put(key, name.encode())
            found, listed = store.get(key), store.keys(_PROBE_PREFIX)
            store.delete(key)
    except StoreFull as error:
        yield f"{error}."
        return
    except StoreError as error:
        yield (
            "The store does not work. An administrator checks that its server runs, and the "
            f"chart's `store` values.\n{error}"
        )
        return
    if found != name.encode() or key not in listed:
        yield (
            f"{store.url} does not list or return an object just after it was written, so runs "
            "would be miscounted. Use another S3 server in the chart's `store.url`."
        )
    else:
        say(f"Store: {store.url} writes, lists, reads and deletes.")


def show_quotas(kubectl: Kubectl) -> None:
    """Whether a quota admits seedsweep's pods is for the trial sweep to find out."""
    quotas = items(kubectl, "resourcequotas")
    for quota in quotas:
        hard, used = (quota.get("status", {}).get(side, {}) for side in ("hard", "used"))
        amounts = ", ".join(f"{name} {used.get(name, 0)} of {hard[name]}" for name in hard)
        say(f"Quota {quota['metadata']['name']}: {amounts}.")
    if not quotas:
        say("Quota: this namespace has none.")
