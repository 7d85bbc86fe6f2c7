"""Chooses the cluster, and gives it the project's images and two advertised GPUs."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

from harness import tools
from harness.cluster import images, node
from harness.cluster.client import Cluster
from harness.cluster.state import STATE

CHOICE = "SEEDSWEEP_TEST_CLUSTER"
INSTALLED = "SEEDSWEEP_TEST_CLUSTER_INSTALLED"
"""Set for the processes that share a cluster on which the chart is installed already."""
GPUS = 2


def _kind(name):
    kubeconfig = STATE / "kind.kubeconfig"
    tools.run("kind", "export", "kubeconfig", "--name", name, "--kubeconfig", kubeconfig)
    load = ("kind", "load", "image-archive", "/dev/stdin", "--name", name)
    return Cluster(kubeconfig, lambda archive: tools.run(*load, stdin=archive))


def attach():
    """The cluster that another process has made ready."""
    choice = os.environ.get(CHOICE, "")
    return _kind(choice.removeprefix("kind:")) if choice.startswith("kind:") else node.attach()


def _connect(choice):
    if not choice:
        return node.started()
    if choice == "running" or choice.startswith("kind:"):
        return contextlib.nullcontext(attach())
    raise ValueError(f"{CHOICE} is '{choice}'. Use 'running' or 'kind:NAME', or leave it unset.")


@contextlib.contextmanager
def ready_cluster(install=lambda cluster: None):
    """`install` is called once the chart's own images are there, while torch's is being built."""
    choice = os.environ.get(CHOICE)
    if not choice:
        node.check_machine()
    if os.geteuid() != 0:
        raise tools.UnavailableError("building the test images needs root")
    images.install_tools()
    with ThreadPoolExecutor() as pool:
        builds = [pool.submit(each) for each in (images.pause, images.seaweedfs, images.control)]
        torch = pool.submit(images.torch)
        with _connect(choice) as cluster:
            images.forget_loaded()
            cluster.advertise_gpus(GPUS)
            for build in builds:
                images.load(cluster, build.result())
            installing = pool.submit(install, cluster)
            images.load(cluster, torch.result())
            installing.result()
            images.remove_untagged()
            yield cluster
