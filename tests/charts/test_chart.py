"""The chart as Helm renders it. tests/cluster installs it."""

import base64
import json

import pytest
import yaml

from harness import tools
from harness.cluster.release import CHART
from seedsweep_operator.generate import generated_files
from seedsweep_operator.settings import Settings


@pytest.fixture(scope="module")
def render():
    try:
        helm = tools.helm()
    except tools.UnavailableError as reason:
        pytest.skip(str(reason))

    def objects(namespace="seedsweep", **values):
        command = (helm, "template", CHART, "-n", namespace, "--values=-", "--kube-version=1.34.0")
        text = tools.run(*command, input=json.dumps(values), env={"KUBECONFIG": "/dev/null"})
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
    assert not {"Secret", "PersistentVolumeClaim"}.intersection(each["kind"] for each in objects)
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


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"namespace": "default"}, "operator's own namespace"),
        ({"store": {"endpoint": "https://s3.example.com"}}, "Set store.url"),
        ({"store": {"url": "my-bucket"}}, "store/url"),
        ({"namspaces": ["lab"]}, "namspaces"),
    ],
)
def test_wrong_values_are_refused(render, values, complaint):
    with pytest.raises(RuntimeError, match=complaint):
        render(**values)
