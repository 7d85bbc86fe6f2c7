import contextlib

import pytest

from harness.cluster.release import HOME, NAMESPACES, Release, restricted_namespace
from harness.cluster.setup import ready_cluster
from harness.tools import UnavailableError


@pytest.fixture(scope="package")
def cluster():
    with contextlib.ExitStack() as stack:
        try:
            ready = stack.enter_context(ready_cluster())
        except UnavailableError as reason:
            pytest.skip(str(reason))
        yield ready


@pytest.fixture(scope="package")
def installed(cluster):
    """Every namespace enforces `restricted`, so each pod that runs at all has passed it."""
    release = Release(cluster)
    cluster.apply(*map(restricted_namespace, [HOME, *NAMESPACES]))
    release.uninstall()  # a cluster that was named on purpose may hold an earlier run's
    release.helm("install")
    return release


@pytest.fixture
def release(installed):
    yield installed
    installed.cluster.kubectl("delete", "seedsweeps", "--all", "--all-namespaces")
