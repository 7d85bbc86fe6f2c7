"""What `helm install` gives: who may do what, what is refused early, and what outlasts it."""

import base64
import json
import re
import ssl
from urllib.parse import urlsplit

import pytest
from botocore.exceptions import ClientError

from harness import prometheus
from harness.cluster import images
from harness.cluster.release import HOME, VALUES, condition, restricted_namespace, sweep_file
from harness.cluster.terminal import Terminal
from harness.polling import wait_for
from harness.sweeps import SETTINGS
from seedsweep_operator.manifests import pods

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("decisions")]

NLINEAR = [{"model": "nlinear", "dataset": "etth1"}]
SCRAPE = """
import http.client, sys
for headers in ({}, {"Authorization": f"Bearer {sys.argv[2]}"}):
    connection = http.client.HTTPConnection(sys.argv[1], 9090, timeout=30)
    connection.request("GET", "/metrics", headers=headers)
    answer = connection.getresponse()
    print(answer.status, b"seedsweep_score" in answer.read())
"""


def test_a_namespace_reaches_only_its_own_results(release):
    ours = {"Bucket": "seedsweep-default", "Key": "notes/mine"}
    with release.s3("default") as s3:
        s3.put_object(**ours, Body=b"mine")
        assert s3.get_object(**ours)["Body"].read() == b"mine"
    copy = {"CopySource": ours, "Bucket": "seedsweep-neighbours", "Key": "copy"}
    for server in ("default", "neighbours"):
        with release.s3("neighbours", server) as s3:
            for request, arguments in (
                (s3.get_object, ours),
                (s3.list_objects_v2, {"Bucket": ours["Bucket"]}),
                (s3.copy_object, copy),
                (s3.put_object, ours | {"Body": b"theirs"}),
            ):
                with pytest.raises(ClientError) as refusal:
                    request(**arguments)
                assert 400 <= refusal.value.response["ResponseMetadata"]["HTTPStatusCode"] < 500
    with release.s3("neighbours") as s3:
        s3.put_object(Bucket="seedsweep-neighbours", Key="theirs", Body=b"theirs")


def test_a_sweep_cannot_name_another_namespaces_results_as_its_data(release):
    with release.s3("neighbours") as s3:
        s3.put_object(Bucket="seedsweep-neighbours", Key="private.csv", Body=b"private")
    theirs = [{"model": "nlinear", "dataset": "s3://seedsweep-neighbours/private.csv"}]
    release.cluster.apply(sweep_file("curious", seeds={"count": 1}, experiments=theirs))
    failed = condition(release.wait("curious", "Failed"), "Failed")
    assert failed["reason"] == "InvalidSweep"
    assert "Create the bucket" in failed["message"]  # its own server has never heard of theirs


def test_the_store_opens_no_port_without_credentials(release):
    store = "deployment/store-default"
    read = ("/bin/sh", "-c", "cat /proc/net/tcp /proc/net/tcp6")
    table = release.cluster.kubectl("exec", "-n", HOME, store, "--", *read)
    listening = [row.split()[1].split(":") for row in table.splitlines() if row.split()[3] == "0A"]
    exposed = {int(port, 16) for address, port in listening if not address.endswith("0100007F")}
    assert exposed == {8333, 18333}

    anonymous = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
    anonymous.set_alpn_protocols(["h2"])
    with release.cluster.forwarded(HOME, store, 18333) as url:
        address = urlsplit(url)
        with (
            anonymous.wrap_socket(ssl.socket()) as connection,
            pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
        ):
            connection.connect((address.hostname, address.port))
            connection.recv(1)


@pytest.fixture(scope="module")
def ordinary_users(cluster):
    """Service accounts that are named after their role in the namespace `default`."""
    for role in ("view", "edit"):
        binding = (f"--clusterrole={role}", f"--serviceaccount=default:{role}")
        cluster.kubectl("create", "rolebinding", f"ordinary-{role}", *binding)
    yield
    cluster.kubectl("delete", "rolebinding", "ordinary-view", "ordinary-edit")


@pytest.mark.parametrize(
    ("account", "request_", "allowed"),
    [
        (f"{HOME}:seedsweep-operator", "create jobs -n neighbours", True),
        (f"{HOME}:seedsweep-operator", "get secrets -n default", False),
        (f"{HOME}:seedsweep-operator", "create jobs -n kube-system", False),
        (f"{HOME}:seedsweep-operator", f"create jobs -n {HOME}", False),
        ("default:seedsweep", "list pods -n default", False),
        ("default:seedsweep", "create jobs -n default", False),
        ("default:view", "watch seedsweeps -n default", True),
        ("default:view", "create seedsweeps -n default", False),
        ("default:edit", "create seedsweeps -n default", True),
        ("default:edit", "watch seedsweeps -n default", True),
        ("default:edit", "update seedsweeps --subresource=status -n default", False),
        ("default:edit", "list seedsweeps -n neighbours", False),
    ],
)
def test_rights(cluster, ordinary_users, account, request_, allowed):
    question = ("auth", "can-i", *request_.split(), f"--as=system:serviceaccount:{account}")
    answer = cluster.kubectl(*question, check=False).stdout.strip()
    assert answer == ("yes" if allowed else "no")


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"seeds": {"count": 3, "list": [1]}}, "give either count or list"),
        ({"seeds": {"list": [1, 2, 1]}}, "Duplicate value"),
        ({"seeds": {"count": 0}}, "spec.seeds.count"),
        ({"seeds": {"count": 3}, "paralelism": 2}, "unknown field"),
    ],
)
def test_kubectl_refuses_what_the_schema_can(release, spec, complaint):
    done = release.cluster.apply(sweep_file("wrong", experiments=NLINEAR, **spec), check=False)
    assert done.returncode
    assert complaint in done.stderr


@pytest.mark.parametrize("namespace", [HOME, "unserved"])
def test_a_sweep_where_no_operator_looks_is_refused(release, namespace):
    release.cluster.apply(restricted_namespace(namespace))
    sweep = sweep_file("lost", seeds={"count": 1}, experiments=NLINEAR)
    sweep["metadata"]["namespace"] = namespace
    assert "does not serve this namespace" in release.cluster.apply(sweep, check=False).stderr


def test_a_pod_reads_the_metrics_only_with_the_service_monitors_token(release):
    monitor = prometheus.monitoring_objects(*prometheus.WITH_CRDS)["ServiceMonitor"]
    [endpoint] = monitor["spec"]["endpoints"]
    source = endpoint["authorization"]["credentials"]
    secret = release.cluster.read(f"/api/v1/namespaces/{HOME}/secrets/{source['name']}")
    token = base64.b64decode(secret["data"][source["key"]]).decode()
    program = ("python", "-c", SCRAPE, f"seedsweep-operator.{HOME}.svc", token)
    in_pod = ("exec", "-n", "neighbours", "deployment/seedsweep-courier", "--", *program)
    answers = wait_for("the operator", lambda: release.cluster.kubectl(*in_pod))
    assert answers.splitlines() == ["401 False", "200 True"]


def test_doctor_tries_everything_for_a_user_with_edit_and_names_the_missing_gpu(release, tmp_path):
    said = Terminal(release.cluster, tmp_path).seedsweep("doctor", status=1).stdout
    for line in (
        "Installation: seedsweep serves this namespace",
        "Quota",
        f"Control image: {images.CONTROL} runs.",
        "Store: s3://seedsweep-default writes",
        "Operator: the trial sweep was",
        f"Training image: {images.TORCH} runs.",
        "Problem: Pods hold a GPU (nvidia.com/gpu), but the training image has no CUDA.",
        "Problems found: 1.",
    ):
        assert line in said, said
    [name] = re.findall(r"trial sweep (doctor-\w+)", said)
    assert name not in release.cluster.kubectl("get", "seedsweeps")
    assert not release.stored(f"sweeps/{name}/revisions/")


def test_doctor_says_why_a_user_cannot_start(release, tmp_path):
    release.cluster.apply(restricted_namespace("unserved"))
    user = Terminal(release.cluster, tmp_path, "unserved")
    assert "`seedsweep install --namespaces`" in user.seedsweep("doctor", status=1).stdout
    elsewhere = user.run("seedsweep", "doctor", "-n", "neighbours", check=False)
    assert "--clusterrole=edit --user=YOU -n neighbours" in elsewhere.stdout


@pytest.mark.alone
def test_results_sweeps_and_credentials_outlast_the_release(release, tmp_path):
    cluster = release.cluster
    kept = {"Bucket": "seedsweep-default", "Key": "notes/kept"}
    with release.s3() as s3:
        s3.put_object(**kept, Body=b"kept")
    credentials = release.credentials("default")

    misspelt = [{"model": "nlinaer", "dataset": "etth1"}]
    release.uninstall()
    for name in ("waits", "leaves"):
        cluster.apply(sweep_file(name, seeds={"count": 1}, experiments=misspelt))
    cluster.kubectl("delete", "seedsweep/leaves", "--timeout=30s")
    user = Terminal(cluster, tmp_path)
    try:
        check_doctor_without_a_release(release, user)
        refused = release.install_command("--set=namspaces=lab")
        assert refused.returncode == 2 and "namspaces" in refused.stderr
    finally:
        (tmp_path / "values.json").write_text(json.dumps(VALUES))
        installed = release.install_command(f"--values={tmp_path}/values.json")
    assert installed.returncode == 0, installed.stderr

    assert release.credentials("default") == credentials
    with release.s3() as s3:
        assert s3.get_object(**kept)["Body"].read() == b"kept"
    failed = condition(release.wait("waits", "Failed"), "Failed")
    assert failed["reason"] == "InvalidSweep"
    assert "Did you mean 'nlinear'?" in failed["message"]
    wait_for("a warning", lambda: cluster.get("events", "--field-selector=reason=InvalidSweep"))

    check_doctor_with_a_quota_and_without_an_operator(cluster, user)


def check_doctor_without_a_release(release, user):
    def said():
        return release.seedsweep("doctor", "-n", "default").stdout

    assert "seedsweep is uninstalled" in user.seedsweep("doctor", status=1).stdout
    assert "There is no seedsweep-courier pod" in said()
    unpushed = pods.container("courier", "localhost/unpushed:1", ["true"], {})
    head = {"name": "unpushed", "labels": {"app.kubernetes.io/component": "courier"}}
    pod = pods.pod(SETTINGS, unpushed | {"imagePullPolicy": "Never"})
    del pod["spec"]["serviceAccountName"]
    release.cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": head} | pod)
    try:
        wait_for("the image's name", lambda: "unpushed:1 cannot be pulled" in said(), 60, every=1)
    finally:
        release.cluster.kubectl("delete", "pod/unpushed", "--now")


def check_doctor_with_a_quota_and_without_an_operator(cluster, user):
    cluster.kubectl("create", "quota", "strict", "--hard=limits.memory=100Gi")
    try:
        said = user.seedsweep("doctor", status=1).stdout
    finally:
        cluster.kubectl("delete", "quota", "strict")
    assert "Quota strict: limits.memory" in said and "Set `limits` for each container" in said

    operator = ("-n", HOME, "deployment/seedsweep-operator")
    cluster.kubectl("scale", *operator, "--replicas=0")
    try:
        said = user.seedsweep("doctor", "--wait=1", status=1).stdout
    finally:
        cluster.kubectl("scale", *operator, "--replicas=1")
        cluster.kubectl("rollout", "status", *operator)
    assert "The operator does not answer" in said
