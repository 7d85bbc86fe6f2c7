"""The chart with `store.url`, against an S3 server with its own authority, outside the release."""

import json

import pytest
from botocore.exceptions import BotoCoreError, ClientError

from harness.cluster import images
from harness.cluster.release import HOME, NAMESPACES, condition, sweep_file
from harness.cluster.terminal import Terminal
from harness.polling import wait_for
from harness.s3 import s3_client
from harness.s3_proxy import self_signed

pytestmark = pytest.mark.cluster

KEYS = {"AWS_ACCESS_KEY_ID": "my-key", "AWS_SECRET_ACCESS_KEY": "my-secret"}
STORE = {
    "url": "s3://my-bucket/seedsweep",
    "endpoint": "https://s3.elsewhere.svc:8443",
    "existingSecret": "my-keys",
}


def core(kind, name, namespace, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": {"app": name}}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}


def server():
    flags = "-s3 -dir=/tmp -ip=127.0.0.1 -s3.ip.bind=0.0.0.0 -master.peers=none"
    flags += " -s3.port.https=8443 -s3.cert.file=/tls/crt -s3.key.file=/tls/key"
    container = {
        "name": "s3",
        "image": images.SEAWEEDFS,
        "command": ["weed", "server", "-master.telemetry=false", *flags.split()],
        "envFrom": [{"secretRef": {"name": "my-keys"}}],
        "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
        "readinessProbe": {"httpGet": {"path": "/healthz", "port": 8333}, "periodSeconds": 1},
    }
    # The server would read the S3_PORT that Kubernetes makes for the Service as its own option.
    spec = {"containers": [container], "enableServiceLinks": False}
    spec["volumes"] = [{"name": "tls", "secret": {"secretName": "tls"}}]
    return core("Pod", "s3", "elsewhere", spec=spec)


@pytest.fixture
def own_bucket(release, tmp_path):
    """The outcome of the `seedsweep install` that moves the release to it."""
    cluster = release.cluster
    certificate, key = self_signed(tmp_path, "DNS:s3.elsewhere.svc")
    tls = {"crt": certificate.read_text(), "key": key.read_text()}
    cluster.apply(
        core("Namespace", "elsewhere", None),
        core(
            "Service",
            "s3",
            "elsewhere",
            spec={"selector": {"app": "s3"}, "ports": [{"port": 8443}]},
        ),
        core("Secret", "tls", "elsewhere", stringData=tls),
        *(
            core("Secret", "my-keys", each, stringData=KEYS)
            for each in ("elsewhere", HOME, *NAMESPACES)
        ),
    )
    values = {"store": STORE | {"caBundle": certificate.read_text()}}
    (tmp_path / "values.json").write_text(json.dumps(values))
    upgraded = release.install_command(f"--values={tmp_path}/values.json")
    yield upgraded
    cluster.kubectl("delete", "namespace/elsewhere", "--wait=false")
    release.helm("upgrade")


@pytest.mark.alone
def test_a_sweep_waits_for_its_bucket_and_then_fills_its_namespaces_folder(
    release, own_bucket, shell, tmp_path
):
    assert own_bucket.returncode == 0, own_bucket.stderr
    assert "default, neighbours" in own_bucket.stdout  # The earlier values are kept.
    cluster = release.cluster
    experiments = [shell("echo", 'echo "score: $1"')]
    cluster.apply(sweep_file("outside", seeds={"count": 2}, experiments=experiments, parallelism=1))
    assert condition(release.wait("outside", "Waiting"), "Waiting")["reason"] == "StoreUnavailable"

    cluster.apply(server())
    cluster.kubectl("wait", "--for=condition=Ready", "-n", "elsewhere", "pod/s3", "--timeout=2m")
    with cluster.forwarded("elsewhere", "pod/s3", 8333) as endpoint:
        s3 = s3_client(endpoint, *KEYS.values())
        not_yet = (BotoCoreError, ClientError)
        wait_for("a bucket", lambda: s3.create_bucket(Bucket="my-bucket"), retry_on=not_yet)
        assert release.completed("outside")["report"].startswith(
            "s3://my-bucket/seedsweep/default/"
        )
        keys = [each["Key"] for each in s3.list_objects_v2(Bucket="my-bucket")["Contents"]]
    assert all(key.startswith("seedsweep/default/") for key in keys)
    assert sum("/runs/" in key for key in keys) == 2

    cluster.kubectl("rollout", "status", "deployment/seedsweep-courier", "--timeout=2m")
    user = Terminal(cluster, tmp_path)
    user.seedsweep("fetch", "outside", "--out", "out")
    assert json.loads((tmp_path / "out/summary.json").read_text())["experiments"][0]["n"] == 2
    assert "score: 1\n" in user.seedsweep("logs", "outside", "--seed=1").stdout
