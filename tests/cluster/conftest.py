"""The cluster and its release. `make test-cluster` runs the tests that are not `alone` together."""

import contextlib
import os

import pytest

from harness.cluster import images, setup
from harness.cluster.release import Release, install
from harness.tools import UnavailableError


@pytest.fixture(scope="package")
def cluster():
    if setup.INSTALLED in os.environ:
        yield setup.attach()
        return
    with contextlib.ExitStack() as stack:
        try:
            ready = stack.enter_context(setup.ready_cluster(install))
        except UnavailableError as reason:
            pytest.skip(str(reason))
        yield ready


@pytest.fixture
def release(cluster, request):
    """A test that is not `alone` finds other tests' sweeps there, and names its own uniquely."""
    release = Release(cluster)
    if request.node.get_closest_marker("alone"):
        release.delete_sweeps()
    return release


@pytest.fixture(scope="package")
def data(cluster, shared):
    folder = shared / "data/forecasting"
    Release(cluster).upload("datasets/ETTh1.csv", folder / "ETTh1.csv")
    return folder


@pytest.fixture(scope="package")
def shell(cluster):
    """Makes an experiment that runs a script, with the seed as $1, in an image with no Python."""
    image = images.load(cluster, images.busybox())
    metrics = [{"name": "score", "goal": "max", "pattern": r"score: (\S+)"}]

    def experiment(name, script, *arguments, **fields):
        command = ["/bin/sh", "-c", script, "sh", "$(seed)", *arguments]
        return {"name": name, "image": image, "command": command, "metrics": metrics, **fields}

    return experiment
