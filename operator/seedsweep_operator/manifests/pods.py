"""The pods of each kind of Job. By default they meet the `restricted` Pod Security Standard."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from seedsweep_core.errors import InputError
from seedsweep_core.spec import Experiment
from seedsweep_core.store.mounted_keys import KEYS_VARIABLE
from seedsweep_core.sweep_object import Manifest, SweepObject
from seedsweep_operator.manifests.pod_template import KEYS, TRAIN, containers, merge, user_template
from seedsweep_operator.model.job_view import QUEUE_LABEL
from seedsweep_operator.settings import Settings

# The id that images most often give their own user, so that its files stay readable.
_USER = 1000
_NVIDIA_TAINT = "nvidia.com/gpu"
_PLACEMENT = ("affinity", "imagePullSecrets", "nodeSelector", "serviceAccountName", "tolerations")


def literal(text: str) -> str:
    """Escapes a command or a variable, in which the kubelet would expand `$(NAME)` and `$$`."""
    return text.replace("$", "$$")


def variables(values: dict[str, str]) -> list[Manifest]:
    return [{"name": name, "value": literal(value)} for name, value in values.items()]


def container(name: str, image: str, command: Sequence[str], resources: Manifest) -> Manifest:
    return {
        "name": name,
        "image": image,
        "command": list(command),
        "resources": resources,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def pod(settings: Settings, *members: Manifest) -> Manifest:
    identity = {"runAsUser": _USER, "runAsGroup": _USER, "runAsNonRoot": True}
    volumes = {"fsGroup": _USER, "fsGroupChangePolicy": "OnRootMismatch"}
    return {
        "spec": {
            "restartPolicy": "Never",
            "serviceAccountName": settings.service_account,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
            "securityContext": identity | volumes | {"seccompProfile": {"type": "RuntimeDefault"}},
            "containers": list(members),
        }
    }


def allow_chosen_root(template: Manifest) -> Manifest:
    """Lifts `runAsNonRoot` where a template asks for user 0. The namespace may still refuse."""
    for holder in (template["spec"], *containers(template).values()):
        if holder.get("securityContext", {}).get("runAsUser") == 0:
            holder["securityContext"]["runAsNonRoot"] = False
    return template


def control_pod(settings: Settings, sweep: SweepObject, name: str, *arguments: str) -> Manifest:
    """A pod with one container of our own code: the only kind that gets the store's credentials."""
    store = settings.stores[sweep.namespace]
    # Plain AWS_ENDPOINT_URL would send the request for a role's credentials there too.
    endpoint = {"AWS_ENDPOINT_URL_S3": store.endpoint} if store.endpoint else {}
    command = ["python", "-m", *arguments, "--store", store.url]
    own = container(
        name, settings.control_image, [*map(literal, command)], settings.resources[name]
    )
    own["securityContext"]["readOnlyRootFilesystem"] = True
    own["env"] = variables(settings.store_env | endpoint | {"HOME": "/tmp", "USER": "seedsweep"})
    scratch = "seedsweep-scratch"
    own["volumeMounts"] = [{"name": scratch, "mountPath": "/tmp"}]
    if settings.store_secret:
        own["envFrom"] = [{"secretRef": {"name": settings.store_secret}}]
    template = merge(pod(settings, own), {"spec": {"volumes": [{"name": scratch, "emptyDir": {}}]}})
    if settings.store_secret:
        # Optional, so that the pod's status names a missing Secret, as it does for `envFrom`.
        keys = {"name": KEYS, "secret": {"secretName": settings.store_secret, "optional": True}}
        template = merge(template, _mounted(name, keys, KEYS_VARIABLE))
    if settings.store_ca_bundle:
        bundle = {"name": "seedsweep-ca", "configMap": {"name": settings.store_ca_bundle}}
        template = merge(template, _mounted(name, bundle, "AWS_CA_BUNDLE", "/ca.crt"))
    return template


def _mounted(name: str, volume: Manifest, variable: str, file: str = "") -> Manifest:
    """Gives a container a volume, and a variable that says where it is."""
    folder = f"/etc/{volume['name']}"
    holder = {
        "name": name,
        "env": variables({variable: folder + file}),
        "volumeMounts": [{"name": volume["name"], "mountPath": folder}],
    }
    return {"spec": {"containers": [holder], "volumes": [volume]}}


def _step_pod(settings: Settings, sweep: SweepObject, name: str, *arguments: str) -> Manifest:
    own = merge(control_pod(settings, sweep, name, *arguments), {"spec": settings.step_placement})
    if QUEUE_LABEL not in settings.job_labels | sweep.labels:
        return own
    # Kueue sends the pod to a flavor's nodes, which may all have GPUs, and adds no toleration.
    training = user_template(settings, sweep.spec, sweep.spec.experiments[0])["spec"]
    tolerations = {"spec": {"tolerations": training.get("tolerations", [])}}
    return merge(own, gpu_toleration(settings), tolerations)


def withhold_role(template: Manifest, holders: Sequence[str]) -> Manifest:
    """Keeps the pod's EKS role (IRSA or Pod Identity) from every container but the `holders`."""
    others = ",".join(name for name in containers(template) if name not in holders)
    return merge(
        template, {"metadata": {"annotations": {"eks.amazonaws.com/skip-containers": others}}}
    )


def image_pod(settings: Settings, sweep: SweepObject, experiment: Experiment) -> Manifest:
    """Starts a shell in the experiment's image, so that the kubelet reports the image's digest."""
    assert experiment.image is not None
    template = user_template(settings, sweep.spec, experiment)
    shell = container(
        "image", experiment.image, ["/bin/sh", "-c", ":"], settings.resources["runner"]
    )
    # A node may hold an older image under the same tag. Images loaded by hand cannot be pulled.
    policy = "IfNotPresent" if experiment.image.startswith("localhost/") else "Always"
    shell["imagePullPolicy"] = containers(template)[TRAIN].get("imagePullPolicy", policy)
    placement = {key: value for key, value in template["spec"].items() if key in _PLACEMENT}
    placed = merge(pod(settings, shell), gpu_toleration(settings), {"spec": placement})
    return withhold_role(placed, holders=[])


def gpu_toleration(settings: Settings, resource: str | None = None) -> Manifest:
    """A node with GPU slices may have the taint of whole GPUs or the slice's, so both count."""
    resource = resource or settings.gpu_resource
    keys = dict.fromkeys([resource, _NVIDIA_TAINT if is_nvidia_gpu(resource) else resource])
    tolerations = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in keys]
    return {"spec": {"tolerations": tolerations}}


def is_nvidia_gpu(resource: str) -> bool:
    """Whether it names a whole GPU, a time slice (`nvidia.com/gpu.shared`) or a MIG slice."""
    return re.fullmatch(r"nvidia\.com/(gpu(\.shared)?|mig-.+)", resource) is not None


def prepare_pod(settings: Settings, sweep: SweepObject) -> Manifest:
    keys = ("--request", sweep.request_key, "--output", sweep.plan_key)
    own = _step_pod(settings, sweep, "prepare", "seedsweep_jobs", "prepare", *keys)
    return allow_chosen_root(merge(own, *_data_volumes(settings, sweep)))


def _data_volumes(settings: Settings, sweep: SweepObject) -> list[Manifest]:
    """Templates that give the prepare pod each training volume that holds a data set."""
    additions = []
    seen: dict[tuple[str, str], Manifest] = {}
    for experiment in sweep.spec.experiments:
        template = user_template(settings, sweep.spec, experiment)
        volumes = {each["name"]: each for each in template["spec"].get("volumes", [])}
        datasets = [experiment.dataset, *(experiment.matrix or {}).get("dataset", [])]
        paths = [PurePosixPath(each) for each in datasets if isinstance(each, str)]
        for mount in containers(template)[TRAIN].get("volumeMounts", []):
            name, place = mount.get("name"), mount["mountPath"]
            if name not in volumes or not any(path.is_relative_to(place) for path in paths):
                continue
            volume = volumes[name]
            if seen.setdefault(("volume", name), volume) != volume or (
                seen.setdefault(("mount", place), mount) != mount
            ):
                raise InputError(
                    f"experiments keep their data on different volumes that share the name "
                    f"'{name}' or the path {place}; give each volume its own name and mountPath"
                )
            prepare = {"name": "prepare", "volumeMounts": [mount | {"readOnly": True}]}
            spec = {"volumes": [volume], "containers": [prepare]}
            for field in ("securityContext", "affinity", "nodeSelector", "tolerations"):
                if field in template["spec"]:
                    spec[field] = template["spec"][field]
            if {"spec": spec} not in additions:
                additions.append({"spec": spec})
    # The copied node selectors may well point at GPU nodes, which are tainted.
    return [*additions, gpu_toleration(settings)] if additions else []


def analysis_pod(settings: Settings, sweep: SweepObject, output: str, *extra: str) -> Manifest:
    options = ("--plan", sweep.plan_key, "--attempt", sweep.attempt, "--output", output)
    template = _step_pod(settings, sweep, "analysis", "seedsweep_analysis", *options)
    containers(template)["analysis"]["command"] += extra
    return template
