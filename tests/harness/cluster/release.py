"""The chart as installed on the test cluster, and sweeps run on it as a user would."""

import base64
import contextlib
import csv
import io
import json
import os
import sys
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from harness import tools
from harness.cluster import images
from harness.cluster.state import STATE
from harness.polling import wait_for
from harness.s3 import s3_client

CHART = tools.REPO / "charts/seedsweep"
HOME = "seedsweep"
NAMESPACES = ["default", "neighbours"]
VALUES = {
    "namespaces": NAMESPACES,
    "images": {"tag": "test"},
    "store": {"bundled": {"image": images.SEAWEEDFS}},
    # Small requests, so that on two cores it is the GPUs that limit the pods.
    "resources": {
        name: {"requests": {"cpu": "50m", "memory": "128Mi"}}
        for name in ("prepare", "train", "analysis")
    },
}
_APIS = {"pods": "/api/v1", "jobs": "/apis/batch/v1", "seedsweeps": "/apis/seedsweep.dev/v1alpha1"}


def sweep_file(name, **spec):
    return {
        "apiVersion": "seedsweep.dev/v1alpha1",
        "kind": "SeedSweep",
        "metadata": {"name": name},
        "spec": spec,
    }


def restricted_namespace(name, level="restricted"):
    labels = {"pod-security.kubernetes.io/enforce": level}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def mounting(volume, path):
    train = {"name": "train", "volumeMounts": [{"name": volume["name"], "mountPath": path}]}
    return {"spec": {"containers": [train], "volumes": [volume]}}


def condition(sweep, kind):
    conditions = sweep.get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {})


def install(cluster):
    """Every namespace enforces `restricted`, so each pod that runs at all has passed it."""
    release = Release(cluster)
    cluster.apply(*map(restricted_namespace, [HOME, *NAMESPACES]))
    release.uninstall()  # a cluster that was named on purpose may hold an earlier run's
    release.helm("install")
    release.delete_sweeps()


class Release:
    def __init__(self, cluster, namespace="default"):
        self.cluster, self.namespace = cluster, namespace
        self._bucket = f"seedsweep-{namespace}"

    def _path(self, kind):
        return f"{_APIS[kind]}/namespaces/{self.namespace}/{kind}"

    def _kubectl(self, *arguments, **options):
        return self.cluster.kubectl("-n", self.namespace, *arguments, **options)

    def seedsweep(self, *arguments):
        """Runs the command as the cluster's administrator."""
        programs = os.pathsep.join(str(each.parent) for each in (tools.helm(), tools.kubectl()))
        environment = {"PATH": programs, "HOME": str(STATE / "home")}
        environment["KUBECONFIG"] = str(self.cluster.kubeconfig)
        command = (sys.executable, "-m", "seedsweep_cli", *arguments)
        return tools.run(*command, cwd=tools.REPO, env=environment, check=False)

    def install_command(self, *options):
        """`seedsweep install`, with the images that the cluster has."""
        loaded = ("--only=chart", "--registry=localhost", "--tag=test")
        return self.seedsweep("install", *loaded, *options)

    def helm(self, verb, *options):
        """`verb` is install or upgrade."""
        common = ("--namespace", HOME, "--values=-", "--wait", "--timeout=4m")
        self.cluster.helm(verb, "seedsweep", CHART, *common, *options, input=json.dumps(VALUES))

    def uninstall(self):
        self.cluster.helm("uninstall", "seedsweep", "-n", HOME, "--wait", "--ignore-not-found")

    def delete_sweeps(self):
        self.cluster.kubectl("delete", "seedsweeps", "--all", "--all-namespaces")

    def sweep(self, name):
        return self.cluster.read(f"{self._path('seedsweeps')}/{name}")

    def of_sweep(self, kinds, name, step=None):
        selector = f"seedsweep.dev/sweep={name}" + (f",seedsweep.dev/step={step}" if step else "")
        lists = (self.cluster.read(self._path(k), labelSelector=selector) for k in kinds.split(","))
        return [
            {"kind": listed["kind"].removesuffix("List")} | each
            for listed in lists
            for each in listed["items"]
        ]

    def wait(self, name, *kinds, seconds=300):
        """The sweep, once one of these conditions holds for its latest spec."""

        def reached():
            sweep = self.sweep(name)
            current = sweep.get("status", {}).get("observedGeneration")
            holds = any(condition(sweep, kind).get("status") == "True" for kind in kinds)
            return holds and current == sweep["metadata"]["generation"] and sweep

        try:
            return wait_for(f"{name} to be {' or '.join(kinds)}", reached, seconds)
        except TimeoutError as error:
            raise AssertionError(self.explain(name)) from error

    def completed(self, name):
        """The sweep's status, after the `kubectl wait` that the docs give."""
        sweep = self.wait(name, "Complete", "Failed")
        assert sweep["status"]["phase"] == "Complete", self.explain(name)
        self._kubectl("wait", "--for=condition=Complete", f"seedsweep/{name}")
        return sweep["status"]

    def explain(self, name):
        pods = f"--selector=seedsweep.dev/sweep={name}"
        looks = [
            ("get", f"seedsweep/{name}", "--output=jsonpath={.status}"),
            ("get", "pods", pods),
            ("logs", pods, "--all-containers", "--prefix", "--tail=20", "--ignore-errors"),
            ("logs", "-n", HOME, "deployment/seedsweep-operator", "--tail=30"),
        ]
        return "\n".join(self._kubectl(*look, check=False).stdout for look in looks)

    def credentials(self, namespace):
        data = self.cluster.read(f"/api/v1/namespaces/{namespace}/secrets/seedsweep-store")["data"]
        names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
        return [base64.b64decode(data[name]).decode() for name in names]

    @contextlib.contextmanager
    def s3(self, namespace=None, server=None):
        """A client with a namespace's credentials, of its own bundled server or another's."""
        namespace = namespace or self.namespace
        with self.cluster.forwarded(HOME, f"service/store-{server or namespace}", 8333) as endpoint:
            yield s3_client(endpoint, *self.credentials(namespace))

    def upload(self, key, file):
        with self.s3() as s3:
            s3.put_object(Bucket=self._bucket, Key=key, Body=file.read_bytes())

    def stored(self, prefix):
        """The JSON documents under a prefix, by key."""
        with self.s3() as s3:
            listed = s3.list_objects_v2(Bucket=self._bucket, Prefix=prefix)
            keys = [entry["Key"] for entry in listed.get("Contents", [])]
            return {
                key: json.load(s3.get_object(Bucket=self._bucket, Key=key)["Body"]) for key in keys
            }

    def output(self, status, file):
        bucket, _, folder = status["report"].removeprefix("s3://").partition("/")
        with self.s3() as s3:
            return s3.get_object(Bucket=bucket, Key=folder + file)["Body"].read().decode()

    def results(self, status):
        return list(csv.DictReader(io.StringIO(self.output(status, "results.csv"))))

    def gauges(self, sweep):
        """The samples of one sweep on the operator's /metrics."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with self.cluster.forwarded(HOME, "service/seedsweep-operator", 9090) as url:
            text = direct.open(f"{url}/metrics", timeout=30).read().decode()
        families = text_string_to_metric_families(text)
        return [s for family in families for s in family.samples if s.labels.get("sweep") == sweep]
