"""What a podTemplate can and cannot do to the pods."""

import json

import pytest

from harness.sweeps import MODEL, SETTINGS, sweep_object
from seedsweep_core.errors import InputError
from seedsweep_operator.manifests import pods
from seedsweep_operator.manifests.pod_template import containers
from seedsweep_operator.manifests.training_pod import shape_of, training_pod
from seedsweep_operator.settings import StoreAddress

STORE_KEY = {"secretKeyRef": {"name": "store-keys", "key": "AWS_ACCESS_KEY_ID"}}
ROLE_TOKEN = {"serviceAccountToken": {"audience": "sts.amazonaws.com", "path": "token"}}


def train(**fields):
    return {"spec": {"containers": [{"name": "train", **fields}]}}


def pod_for(experiment=MODEL, settings=SETTINGS, **spec):
    sweep = sweep_object(experiment, **spec)
    shape = shape_of(settings, sweep.spec, sweep.spec.experiments[0], None)
    return training_pod(settings, sweep, shape, "assignment.json")


def runner_option(pod, name):
    command = containers(pod)["runner"]["command"]
    return command[command.index(name) + 1]


def on_volume(dataset, claim, name="data"):
    template = train(volumeMounts=[{"name": name, "mountPath": "/data"}])
    template["spec"]["volumes"] = [{"name": name, "persistentVolumeClaim": {"claimName": claim}}]
    return MODEL | {"dataset": dataset, "podTemplate": template}


def test_only_the_runner_can_reach_the_store():
    sidecar = {"spec": {"initContainers": [{"name": "fetch", "image": "tool:1"}]}}
    sidecar["metadata"] = {"annotations": {"eks.amazonaws.com/skip-containers": ""}}
    pod = pod_for(podTemplate=sidecar)
    holders = [name for name, each in containers(pod).items() if "store-keys" in json.dumps(each)]
    assert holders == ["runner"]
    assert pod["metadata"]["annotations"]["eks.amazonaws.com/skip-containers"] == "train,fetch"
    assert pod["spec"]["automountServiceAccountToken"] is False


def test_templates_merge_by_name_from_the_chart_to_the_experiment():
    def layer(who, *names):
        template = train(env=[{"name": name, "value": who} for name in names])
        template["spec"]["tolerations"] = [{"key": who}]
        return template

    settings = SETTINGS.model_copy(update={"pod_template": layer("chart", "A", "B", "C", "D")})
    secret = {"secretKeyRef": {"name": "mine", "key": "token"}}
    experiment = {"command": ["x"], "env": [{"name": "D", "valueFrom": secret}]}
    experiment["podTemplate"] = layer("experiment", "C")
    pod = pod_for(experiment, settings, podTemplate=layer("sweep", "B", "C"))
    env = {each.pop("name"): each for each in containers(pod)["train"]["env"]}
    assert [env[name]["value"] for name in "ABC"] == ["chart", "sweep", "experiment"]
    assert env["D"] == {"valueFrom": secret}
    keys = [each["key"] for each in pod["spec"]["tolerations"]]
    assert keys == ["nvidia.com/gpu", "chart", "sweep", "experiment"]


@pytest.mark.parametrize(
    ("resources", "cpus", "requested"),
    [
        ({}, "2", "2"),
        ({"limits": {"cpu": "500m"}}, "1", None),
        ({"requests": {"cpu": 3}, "limits": {"cpu": "6500m"}}, "6", 3),
    ],
)
def test_the_runner_is_told_the_cpu_allowance(resources, cpus, requested):
    pod = pod_for(podTemplate=train(resources=resources))
    assert runner_option(pod, "--cpus") == cpus
    assert containers(pod)["train"]["resources"]["requests"].get("cpu") == requested


@pytest.mark.parametrize(
    ("experiment", "spec", "gpus"),
    [
        ({}, {}, 1),
        ({}, {"gpus": 0}, 0),
        ({"gpus": 4}, {"gpus": 0}, 4),
        ({}, {"podTemplate": train(resources={"limits": {"nvidia.com/gpu": 2}})}, 2),
    ],
)
def test_the_runner_is_told_the_gpus_that_train_asks_for(experiment, spec, gpus):
    pod = pod_for(MODEL | experiment, **spec)
    trainer = containers(pod)["train"]
    assert runner_option(pod, "--gpus") == str(gpus)
    assert trainer["resources"]["limits"].get("nvidia.com/gpu", 0) == gpus
    assert ({"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in trainer["env"]) == (gpus == 0)


@pytest.mark.parametrize("asked_by", ["chart", "sweep"])
def test_a_mig_slice_takes_the_place_of_a_whole_gpu(asked_by):
    mig = "nvidia.com/mig-1g.10gb"
    if asked_by == "chart":
        pod = pod_for(settings=SETTINGS.model_copy(update={"gpu_resource": mig}))
    else:
        pod = pod_for(podTemplate=train(resources={"limits": {mig: 1}}))
    assert containers(pod)["train"]["resources"]["limits"] == {mig: 1}
    assert [each["key"] for each in pod["spec"]["tolerations"]] == [mig, "nvidia.com/gpu"]
    assert runner_option(pod, "--gpus") == "1"


def test_only_pods_with_a_gpu_get_the_charts_runtime_class():
    settings = SETTINGS.model_copy(update={"runtime_class_name": "nvidia"})
    classes = [pod_for(settings=settings, gpus=n)["spec"].get("runtimeClassName") for n in (1, 0)]
    assert classes == ["nvidia", None]


def test_the_runner_is_told_which_variables_of_a_template_hold_secrets():
    secret = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "mine", "key": "token"}}}
    pod = pod_for(podTemplate=train(env=[secret, {"name": "MODE", "value": "fast"}]))
    assert runner_option(pod, "--masked") == "TOKEN"


def test_a_pod_has_time_for_a_checkpoint_and_memory_for_a_loader():
    spec = pod_for()["spec"]
    assert spec["terminationGracePeriodSeconds"] == 120
    mounts = {m["mountPath"]: m["name"] for m in containers(pod_for())["train"]["volumeMounts"]}
    assert {"name": mounts["/dev/shm"], "emptyDir": {"medium": "Memory"}} in spec["volumes"]
    longer = pod_for(podTemplate={"spec": {"terminationGracePeriodSeconds": 600}})
    assert longer["spec"]["terminationGracePeriodSeconds"] == 600


def test_the_framework_picks_the_charts_image_and_leaves_other_shapes_alone():
    sweep = sweep_object()

    def shape(image, framework):
        return shape_of(SETTINGS, sweep.spec, sweep.spec.experiments[0], image, framework)

    keras = shape(None, "tensorflow")
    pod = training_pod(SETTINGS, sweep, keras, "assignment.json")
    assert containers(pod)["train"]["image"] == SETTINGS.tensorflow_image
    assert shape("mine:1", "tensorflow") == shape("mine:1", "pytorch")
    # Jobs of version 0.2.0 carry this digest, and an upgrade must find them again.
    assert shape(None, "pytorch").digest == "4e22de810d682e9df0ecd224" != keras.digest


@pytest.mark.parametrize(
    ("secret", "account", "skipped"),
    [
        (None, "seedsweep", "train"),
        (None, "mine", "train"),
        ("store-keys", "seedsweep", "train"),
        ("store-keys", "mine", "runner"),
    ],
)
def test_train_gets_a_role_only_if_it_is_not_the_stores(secret, account, skipped):
    settings = SETTINGS.model_copy(update={"store_secret": secret})
    pod = pod_for(settings=settings, podTemplate={"spec": {"serviceAccountName": account}})
    assert pod["metadata"]["annotations"]["eks.amazonaws.com/skip-containers"] == skipped


@pytest.mark.parametrize(
    "template",
    [
        train(volumeMounts=[{"name": "aws-iam-token", "mountPath": "/t"}]),
        train(volumeMounts=[{"name": "eks-pod-identity-token", "mountPath": "/t"}]),
        {"spec": {"volumes": [{"name": "t", "projected": {"sources": [ROLE_TOKEN]}}]}},
    ],
)
def test_the_token_of_the_stores_role_is_refused(template):
    with pytest.raises(InputError, match="store's role"):
        pod_for(settings=SETTINGS.model_copy(update={"store_secret": None}), podTemplate=template)


def test_prepare_and_analysis_follow_the_charts_placement():
    settings = SETTINGS.model_copy(update={"step_placement": {"nodeSelector": {"pool": "cpu"}}})
    sweep = sweep_object()
    for pod in (pods.prepare_pod(settings, sweep), pods.analysis_pod(settings, sweep, "out")):
        assert pod["spec"]["nodeSelector"] == {"pool": "cpu"}
    assert "nodeSelector" not in pod_for(settings=settings)["spec"]


def test_choosing_root_lifts_the_ban_on_root():
    pod = pod_for(podTemplate=train(securityContext={"runAsUser": 0}))
    assert containers(pod)["train"]["securityContext"]["runAsNonRoot"] is False
    assert pod["spec"]["securityContext"]["runAsNonRoot"] is True


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        (train(image="other:1"), "cannot set the image"),
        (train(command=["sleep"]), "cannot set the command"),
        (train(env=[{"name": "K", "valueFrom": STORE_KEY}]), "store's credentials"),
        (train(envFrom=[{"secretRef": {"name": "store-keys"}}]), "store's credentials"),
        ({"spec": {"volumes": [{"name": "v", "secret": {"secretName": "store-keys"}}]}}, "store's"),
        (train(volumeMounts=[{"name": "seedsweep-keys", "mountPath": "/k"}]), "store's cred"),
        ({"spec": {"shareProcessNamespace": True}}, "store's credentials"),
        ({"spec": {"containers": [{"name": "main"}]}}, "name it 'train'"),
        ({"spec": {"containers": [{"name": "proxy", "image": "p"}]}}, "initContainers"),
        ({"spec": {"containers": {"name": "train"}}}, "podTemplate.spec.containers must be a list"),
        ({"spec": []}, "podTemplate.spec must be a mapping"),
        ({"containers": []}, "unknown field 'containers'"),
        (train(resources={"limits": {"cpu": "lots"}}), "'lots' is not a quantity"),
    ],
)
def test_a_harmful_or_malformed_template_is_refused(template, complaint):
    with pytest.raises(InputError, match=complaint):
        pod_for(podTemplate=template)


def test_the_kubelet_expands_nothing_in_a_store_url():
    settings = SETTINGS.model_copy(update={"stores": {"lab": StoreAddress(url="s3://b/$(HOME)")}})
    assert runner_option(pod_for(settings=settings), "--store") == "s3://b/$$(HOME)"


def test_prepare_mounts_only_volumes_that_hold_data_sets():
    def mounted(*experiments):
        pod = pods.prepare_pod(SETTINGS, sweep_object(*experiments))
        return [each["mountPath"] for each in containers(pod)["prepare"]["volumeMounts"]]

    assert mounted(on_volume("/data/a.csv", "one")) == [*mounted(MODEL), "/data"]
    assert mounted(on_volume("etth1", "one")) == mounted(MODEL)
    on_gpu_nodes = pods.prepare_pod(SETTINGS, sweep_object(on_volume("/data/a.csv", "one")))
    assert [each["key"] for each in on_gpu_nodes["spec"]["tolerations"]] == ["nvidia.com/gpu"]
    with pytest.raises(InputError, match="different volumes"):
        mounted(on_volume("/data/a.csv", "one"), on_volume("/data/a.csv", "two", name="other"))


@pytest.mark.parametrize(
    ("image", "policy"), [("me/a:1", "Always"), ("localhost/a:1", "IfNotPresent")]
)
def test_a_tag_is_resolved_by_its_registry_and_not_by_a_nodes_cache(image, policy):
    sweep = sweep_object({"command": ["x"], "image": image})
    [shell] = pods.image_pod(SETTINGS, sweep, sweep.spec.experiments[0])["spec"]["containers"]
    assert shell["imagePullPolicy"] == policy
    assert "envFrom" not in shell
