"""Merges pod templates by name, and refuses what would spoil results or expose the store."""

import copy
from collections.abc import Iterator
from typing import Any

from seedsweep_core.errors import InputError
from seedsweep_core.spec import Experiment, SweepSpec
from seedsweep_core.sweep_object import Manifest
from seedsweep_operator.settings import Settings

TRAIN = "train"
RUNNER = "runner"
KEYS = "seedsweep-keys"
"""The volume with the store's Secret."""

_CONTAINER_LISTS = ("containers", "initContainers")
# A later entry replaces an earlier one of the same name. Only containers are merged by field.
_IDENTIFIED_BY = {
    **dict.fromkeys((*_CONTAINER_LISTS, "env", "volumes", "imagePullSecrets"), "name"),
    "volumeMounts": "mountPath",
}
# The volumes that EKS adds for IRSA and for Pod Identity, and the audiences of their tokens.
_ROLE_TOKENS = {
    "aws-iam-token",
    "eks-pod-identity-token",
    "sts.amazonaws.com",
    "pods.eks.amazonaws.com",
}
_ADDED_TO = ("tolerations", "envFrom", "preferredDuringSchedulingIgnoredDuringExecution")


def merge(*templates: Manifest) -> Manifest:
    """Returns a new template. Where the templates disagree, the last one wins."""
    merged: Manifest = {}
    for template in templates:
        merged = _merge(merged, copy.deepcopy(template), "podTemplate")
    return merged


def _merge(base: Any, over: Any, place: str) -> Any:
    field = place.rpartition(".")[2]
    if field in _IDENTIFIED_BY:
        return _merge_entries(base or [], over, place)
    if field in _ADDED_TO and isinstance(over, list):
        return (base or []) + over
    if base is not None and isinstance(base, dict) != isinstance(over, dict):
        wanted = "a mapping" if isinstance(base, dict) else "not a mapping"
        raise InputError(f"{place} must be {wanted}, found {over!r:.80}")
    if not isinstance(over, dict):
        return over
    base = base or {}
    if field in ("labels", "annotations", "nodeSelector"):  # their keys are the user's own
        return base | over
    return base | {key: _merge(base.get(key), over[key], f"{place}.{key}") for key in over}


def _merge_entries(base: list[Manifest], over: Any, place: str) -> list[Manifest]:
    field = place.rpartition(".")[2]
    key = _IDENTIFIED_BY[field]
    if not isinstance(over, list) or not all(
        isinstance(entry, dict) and isinstance(entry.get(key), str) for entry in over
    ):
        raise InputError(f"{place} must be a list whose entries each have a `{key}`")
    entries = {entry[key]: entry for entry in base}
    for entry in over:
        if field in _CONTAINER_LISTS:
            entry = _merge(entries.get(entry[key]), entry, f"{place}[{entry[key]}]")
        entries[entry[key]] = entry
    return list(entries.values())


def containers(template: Manifest) -> dict[str, Manifest]:
    """The template's containers by name, including its init containers."""
    spec = template.get("spec", {})
    return {each["name"]: each for field in _CONTAINER_LISTS for each in spec.get(field, [])}


def user_template(settings: Settings, spec: SweepSpec, experiment: Experiment) -> Manifest:
    """Merges what the administrator, the sweep and the experiment add to its training pods."""
    from_secrets = [
        {"name": each.name, "valueFrom": each.value_from}
        for each in experiment.env
        if each.value_from
    ]
    # The empty mappings make the merge refuse anything else in places that the operator reads.
    resources: Manifest = {"requests": {}, "limits": {}}
    train = {"name": TRAIN, "securityContext": {}, "resources": resources}
    template = merge(
        {"metadata": {}, "spec": {"securityContext": {}, "containers": [train]}},
        settings.pod_template,
        spec.pod_template,
        experiment.pod_template,
        {"spec": {"containers": [{"name": TRAIN, "env": from_secrets}]}},
    )
    _check(template, settings)
    return template


def _check(template: Manifest, settings: Settings) -> None:
    for field in template.keys() - {"metadata", "spec"}:
        raise InputError(f"podTemplate: unknown field '{field}'; use only `metadata` and `spec`")
    for name, container in containers(template).items():
        if name not in (TRAIN, RUNNER):
            if "image" not in container:
                raise InputError(
                    f"podTemplate: container '{name}' has no image. "
                    f"To change the training container, name it '{TRAIN}'"
                )
            if container in template["spec"]["containers"]:
                raise InputError(
                    f"podTemplate: container '{name}' could keep the pod from ending. "
                    "Move it to initContainers, with `restartPolicy: Always` for a sidecar"
                )
        elif fixed := {"image", "command", "args"}.intersection(container):
            raise InputError(
                f"podTemplate cannot set the {min(fixed)} of container '{name}', because results "
                "would not record it. Set `image` and `command` in the experiment"
            )
    for field in ("shareProcessNamespace", "hostPID"):
        if template["spec"].get(field):
            raise InputError(
                f"podTemplate: {field} would show the store's credentials to your code; remove it"
            )
    if settings.store_secret is None:
        if _ROLE_TOKENS.intersection(map(str, _values_of(template, "name", "audience"))):
            raise InputError(
                "podTemplate mounts the token of the store's role, which your code does not get. "
                "Put what it needs in a Secret of your own"
            )
    elif settings.store_secret in _secret_names(template) or KEYS in _mounts(template):
        raise InputError(
            f"the Secret '{settings.store_secret}' holds the store's credentials, which your code "
            "does not get. Put what it needs in a Secret of your own"
        )


def _mounts(template: Manifest) -> list[Any]:
    return [
        mount.get("name")
        for each in containers(template).values()
        for mount in each.get("volumeMounts", [])
    ]


def _secret_names(template: Manifest) -> list[Any]:
    sources = _values_of(template, "secret", "secretRef", "secretKeyRef")
    return [each.get("secretName", each.get("name")) for each in sources if isinstance(each, dict)]


def _values_of(value: Any, *keys: str) -> Iterator[Any]:
    """Yields the values under these keys, at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from _values_of(item, *keys)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in keys:
                yield item
            yield from _values_of(item, *keys)
