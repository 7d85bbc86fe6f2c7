"""The chart as Helm renders it. tests/cluster installs it."""

import base64
import json

import pytest
import yaml

from harness import tools
from harness.cluster.release import CHART
from harness.sweeps import sweep_object
from seedsweep_operator.generate import generated_files
from seedsweep_operator.manifests import pods
from seedsweep_operator.manifests.training_pod import shape_of, training_pod
from seedsweep_operator.settings import Settings

ARGO_CD = "--api-versions=argoproj.io/v1alpha1/Application"
SPOT = "cloud.google.com/gke-spot"


@pytest.fixture(scope="module")
def render():
    try:
        helm = tools.helm()
    except tools.UnavailableError as reason:
        pytest.skip(str(reason))

    def objects(*options, namespace="seedsweep", **values):
        command = (helm, "template", CHART, "-n", namespace, "--values=-", "--kube-version=1.34.0")
        text = tools.run(
            *command, *options, input=json.dumps(values), env={"KUBECONFIG": "/dev/null"}
        )
        return [each for each in yaml.safe_load_all(text) if each]

    return objects


def named(objects, kind, name):
    return [each for each in objects if (each["kind"], each["metadata"]["name"]) == (kind, name)]


def settings_in(objects):
    [config] = named(objects, "ConfigMap", "seedsweep-operator")
    return Settings.model_validate_json(config["data"]["settings.json"])


@pytest.mark.parametrize("path", generated_files(), ids=str)
def test_generated_files_are_current(path):
    stale = "run `python -m seedsweep_operator.generate`"
    assert (tools.REPO / path).read_text() == generated_files()[path], stale


def test_the_chart_has_the_packages_version():
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert f'\nversion = "{version}"\n' in (tools.REPO / "pyproject.toml").read_text()


def test_a_bucket_of_your_own_replaces_the_bundled_server(render):
    role = {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/lab"}
    store = {"url": "s3://mine/sweeps/", "serviceAccountAnnotations": {"lab": role}}
    objects = render(namespaces=["lab", "123"], store=store)
    settings = settings_in(objects)
    assert [(each.url, each.endpoint) for each in settings.stores.values()] == [
        ("s3://mine/sweeps/123", None),
        ("s3://mine/sweeps/lab", None),
    ]
    assert settings.store_secret is None
    held = [each for each in objects if each["kind"] in ("Secret", "PersistentVolumeClaim")]
    assert held == named(objects, "Secret", "seedsweep-metrics")
    accounts = [each["metadata"] for each in named(objects, "ServiceAccount", "seedsweep")]
    assert {each["namespace"]: each["annotations"] for each in accounts} == {"lab": role, "123": {}}


def test_long_namespaces_get_distinct_legal_buckets(render):
    stores = settings_in(render(namespaces=["a" * 62 + "1", "a" * 62 + "2"])).stores
    buckets = {store.url.removeprefix("s3://") for store in stores.values()}
    assert [len(bucket) for bucket in buckets] == [63, 63]


def test_no_two_identities_or_installations_share_a_secret(render):
    secrets = [
        base64.b64decode(secret["data"]["AWS_SECRET_ACCESS_KEY"])
        for _ in range(2)
        for secret in named(render(namespaces=["a", "b"]), "Secret", "seedsweep-store")
    ]
    assert len(set(secrets)) == 6


def test_no_right_is_a_wildcard_or_cluster_wide(render):
    objects = render()
    rules = [rule for each in objects for rule in each.get("rules", [])]
    assert rules
    assert not any(
        "*" in word or word == "secrets" for r in rules for v in r.values() for word in v
    )
    assert "ClusterRoleBinding" not in {each["kind"] for each in objects}


def pod_specs(objects):
    return {
        (each["metadata"]["namespace"], each["metadata"]["name"]): each["spec"]["template"]["spec"]
        for each in objects
        if each["kind"] == "Deployment"
    }


def test_with_an_existing_secret_every_rendering_is_the_same(render):
    store = {"existingSecret": "mine"}
    objects = render(ARGO_CD, store=store)
    assert objects == render(ARGO_CD, store=store)
    volumes = [volume for spec in pod_specs(objects).values() for volume in spec["volumes"]]
    mounted = {volume["secret"]["secretName"] for volume in volumes if "secret" in volume}
    assert mounted == {"mine", "mine-servers", "seedsweep-metrics"}
    assert settings_in(objects).store_secret == "mine"
    with pytest.raises(RuntimeError, match="each sync would replace them"):
        render(ARGO_CD)


def test_what_holds_sweeps_results_and_keys_is_never_deleted(render):
    kinds = ("CustomResourceDefinition", "PersistentVolumeClaim", "Secret")
    heads = [each["metadata"] for each in render() if each["kind"] in kinds]
    kept = [each["annotations"] for each in heads if each["name"] != "seedsweep-metrics"]
    assert len(kept) == 5
    for annotations in kept:
        assert annotations["helm.sh/resource-policy"] == "keep"
        assert annotations["argocd.argoproj.io/sync-options"] == "Prune=false,Delete=false"


def test_a_new_version_or_namespace_restarts_no_store(render):
    server = ("seedsweep", "store-default")
    later = render(images={"tag": "later"}, namespaces=["default", "new"])
    assert pod_specs(later)[server] == pod_specs(render())[server]


def test_namespaces_are_kept_from_each_others_servers_and_gauges(render):
    def admitted(objects, name):
        [policy] = named(objects, "NetworkPolicy", name)
        [deployment] = named(objects, "Deployment", name)
        assert policy["spec"]["podSelector"] == deployment["spec"]["selector"]
        return policy["spec"]["ingress"][0]["from"][0]["namespaceSelector"]

    objects, label = render(namespaces=["a", "b"]), "kubernetes.io/metadata.name"
    assert admitted(objects, "store-a") == {"matchLabels": {label: "a"}}
    others = {"key": label, "operator": "NotIn", "values": ["a", "b"]}
    assert admitted(objects, "seedsweep-operator") == {"matchExpressions": [others]}


def test_the_metrics_need_a_token_unless_they_are_made_public(render):
    def arguments(**values):
        [operator] = pod_specs(render(**values))["seedsweep", "seedsweep-operator"]["containers"]
        return operator.get("args", [])

    assert arguments() == ["--metrics-token=/etc/seedsweep-metrics/token"]
    assert arguments(monitoring={"publicMetrics": True}) == []


def test_queued_steps_tolerate_what_the_gpu_nodes_have(render):
    def tolerated(settings, **labels):
        sweep = sweep_object()
        sweep.body["metadata"] |= {"namespace": "research", "labels": labels}
        steps = (pods.prepare_pod(settings, sweep), pods.analysis_pod(settings, sweep, "out"))
        return [[each["key"] for each in pod["spec"].get("tolerations", [])] for pod in steps]

    gke, taints = f"--values={CHART}/examples/gke.yaml", ["nvidia.com/gpu", SPOT]
    plain = settings_in(render(gke))
    assert tolerated(plain) == [[], []]
    assert tolerated(plain, **{"kueue.x-k8s.io/queue-name": "gpus"}) == [taints] * 2
    assert tolerated(settings_in(render(gke, kueue={"queueName": "gpus"}))) == [taints] * 2


def test_settings_reach_the_operator_and_the_pods(render):
    objects = render(
        kueue={"queueName": "gpus", "priorityClass": "low"},
        training={"terminationGracePeriodSeconds": 300},
        placement={name: {"nodeSelector": {"for": name}} for name in ("operator", "steps")},
    )
    settings = settings_in(objects)
    assert settings.job_labels == {
        "kueue.x-k8s.io/queue-name": "gpus",
        "kueue.x-k8s.io/priority-class": "low",
    }
    assert settings.grace_seconds == 300
    assert settings.step_placement == {"nodeSelector": {"for": "steps"}}
    assert settings.tensorflow_image.startswith("localhost/seedsweep-tensorflow:")
    selectors = {name: spec.get("nodeSelector") for (_, name), spec in pod_specs(objects).items()}
    assert selectors.pop("seedsweep-operator") == {"for": "operator"}
    assert set(selectors.values()) == {None}


@pytest.mark.parametrize("cloud", ["eks", "gke"])
def test_a_clouds_values_give_training_pods(render, cloud):
    settings = settings_in(render(f"--values={CHART}/examples/{cloud}.yaml"))
    sweep = sweep_object()
    sweep.body["metadata"]["namespace"] = "research"
    shape = shape_of(settings, sweep.spec, sweep.spec.experiments[0], None)
    pod = training_pod(settings, sweep, shape, "assignment.json")["spec"]
    assert pod["nodeSelector"] == settings.pod_template["spec"]["nodeSelector"]
    assert "nvidia.com/gpu" in [each["key"] for each in pod["tolerations"]]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"namespace": "default"}, "operator's own namespace"),
        ({"store": {"endpoint": "https://s3.example.com"}}, "Set store.url"),
        ({"store": {"url": "my-bucket"}}, "store/url"),
        ({"store": {"url": "s3://b", "caBundle": "ca.crt"}}, "--set-file"),
        ({"store": {"serviceAccountAnnotations": {"lba": {}}}}, "'lba' is neither"),
        ({"placement": {"store": {"nodeSelektor": {}}}}, "nodeSelektor"),
        ({"resources": {"train": {"cpu": 2}}}, "resources/train"),
        ({"namspaces": ["lab"]}, "namspaces"),
    ],
)
def test_wrong_values_are_refused(render, values, complaint):
    with pytest.raises(RuntimeError, match=complaint):
        render(**values)
