"""The changes that commands make to a sweep object: its owner, cancelling it and retrying it.

They are patches, so that a later `kubectl apply` of the sweep's file undoes none of them.
"""

import json
from datetime import datetime, timezone

from seedsweep_cli.cluster.kubectl import SWEEPS, Kubectl, KubectlError
from seedsweep_cli.terminal import say
from seedsweep_core.spec import GROUP
from seedsweep_core.sweep_object import OWNER_ANNOTATION, RETRY_ANNOTATION, Manifest, SweepObject

_CANCELLED = f"{GROUP}/cancelled"


def is_cancelled(sweep: SweepObject) -> bool:
    """A cancelled sweep is a suspended one that `watch` does not wait for."""
    return sweep.option("suspend") and _CANCELLED in sweep.body["metadata"].get("annotations", {})


def cancel(kubectl: Kubectl, sweep: SweepObject) -> SweepObject:
    return _patch(kubectl, sweep, {_CANCELLED: _now()}, suspend=True)


def resume(kubectl: Kubectl, sweep: SweepObject, retry: bool = False) -> SweepObject:
    attempt = {RETRY_ANNOTATION: _now()} if retry else {}
    spec = {"suspend": False} if sweep.option("suspend") else {}
    return _patch(kubectl, sweep, {_CANCELLED: None, **attempt}, **spec)


def after_submit(kubectl: Kubectl, wanted: Manifest, applied: Manifest) -> Manifest:
    """Gives a sweep with no owner to this user, and lets one that was cancelled run again."""
    sweep = SweepObject(applied)
    if is_cancelled(sweep) and not wanted["spec"].get("suspend"):
        sweep = resume(kubectl, sweep)
    if not sweep.owner:
        try:
            [review] = kubectl.objects("auth", "whoami")
            owner = review["status"]["userInfo"]["username"]
            sweep = _patch(kubectl, sweep, {OWNER_ANNOTATION: owner})
        except KubectlError:
            note = (
                f"The sweep has no owner. To name one, give it the annotation {OWNER_ANNOTATION}."
            )
            say(note, stderr=True)
    return sweep.body


def _patch(
    kubectl: Kubectl, sweep: SweepObject, annotations: Manifest, **spec: bool
) -> SweepObject:
    # With the UID, a sweep that has replaced this one meanwhile is left alone.
    change = {"metadata": {"uid": sweep.uid, "annotations": annotations}, "spec": spec}
    options = ("--type=merge", f"--patch={json.dumps(change)}")
    return SweepObject(*kubectl.objects("patch", SWEEPS, sweep.name, *options))


def _now() -> str:
    return datetime.now(timezone.utc).isoformat()
