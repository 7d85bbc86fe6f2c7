"""Drives a cluster as a user does, with kubectl and Helm, through one named kubeconfig only."""

import contextlib
import functools
import json
import os
import re
import subprocess

from harness import tools
from harness.cluster.state import STATE
from harness.polling import wait_for

GPU = "nvidia.com/gpu"


class Cluster:
    def __init__(self, kubeconfig, load_image):
        self.kubeconfig = kubeconfig
        self.load_image = load_image
        # Nothing of the caller's environment may choose another cluster, context or namespace.
        self._environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(STATE / "home"),
            "KUBECONFIG": str(kubeconfig),
        }

    def kubectl(self, *arguments, **options):
        return tools.run(tools.kubectl(), *arguments, env=self._environment, **options)

    def helm(self, *arguments, **options):
        return tools.run(tools.helm(), *arguments, env=self._environment, **options)

    def get(self, *arguments):
        """An object, or the list of them."""
        found = json.loads(self.kubectl("get", "--output=json", *arguments))
        return found.get("items", found)

    @functools.cached_property
    def _api(self):
        # Imported here, since `ahead` runs before they are installed.
        import urllib3
        from kubernetes import client, config

        settings = client.Configuration()
        config.load_kube_config(str(self.kubeconfig), client_configuration=settings)
        keys = {"cert_file": settings.cert_file, "key_file": settings.key_file}
        return urllib3.connection_from_url(settings.host, ca_certs=settings.ssl_ca_cert, **keys)

    def read(self, path, **query):
        """One request to the API server, since polling with kubectl costs too much CPU."""
        from urllib3.exceptions import HTTPError

        try:
            answer = self._api.request("GET", path, fields=query, timeout=60)
        except HTTPError as error:
            raise RuntimeError(f"cannot read {path}: {error}") from error
        if answer.status != 200:
            raise RuntimeError(f"cannot read {path}: {answer.data.decode()}")
        return answer.json()

    def apply(self, *objects, **options):
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        return self.kubectl("apply", "--filename=-", input=json.dumps(listed), **options)

    def advertise_gpus(self, count):
        """The scheduler and the kubelet count these like real ones, but there is no device."""
        [node] = self.get("nodes")
        name = f"node/{node['metadata']['name']}"
        patch = json.dumps({"status": {"capacity": {GPU: str(count)}}})
        self.kubectl("patch", name, "--subresource=status", "--type=merge", "--patch", patch)
        wait_for(
            "the kubelet to offer the GPUs",
            lambda: self.get(name)["status"]["allocatable"].get(GPU) == str(count),
            every=1,
        )

    @contextlib.contextmanager
    def streaming(self, *arguments):
        """The output of a kubectl that keeps running."""
        with subprocess.Popen(
            [tools.kubectl(), *arguments], env=self._environment, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                yield process.stdout
            finally:
                process.kill()

    @contextlib.contextmanager
    def forwarded(self, namespace, target, port):
        """The URL on loopback of a port in the cluster."""
        forward = ("port-forward", "--address=127.0.0.1", "-n", namespace, target, f":{port}")
        with self.streaming(*forward) as output:
            line = output.readline()
            address = re.search(r"127\.0\.0\.1:\d+", line)
            assert address, f"cannot forward to {target}: {line}"
            yield f"http://{address[0]}"
