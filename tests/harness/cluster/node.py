"""A one-node Kubernetes made of the real programs, in Linux namespaces with no route out."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys

import psutil
from filelock import FileLock, Timeout

from harness import tools
from harness.cluster import cgroups, config
from harness.cluster.client import Cluster
from harness.cluster.state import KUBECONFIG, LOGS, NODE_NAME, RUN, STATE
from harness.polling import wait_for

_DEBIAN_PACKAGES = (
    "catatonit",
    "conntrack",
    "containerd",
    "containernetworking-plugins",
    "iproute2",
    "iptables",
    "openssl",
    "runc",
)
_NAMESPACES = ("--mount", "--net", "--pid", "--uts", "--ipc")
_PID_FILE = RUN / "init.pid"
_VOLUMES = 8


def check_machine():
    if sys.platform != "linux" or os.geteuid() != 0:
        raise tools.UnavailableError("the test cluster needs root on Linux")
    if not cgroups.are_usable():
        raise tools.UnavailableError("the test cluster needs cgroup v1; see docs/test-cluster.md")
    if STATE.is_relative_to("/run") or STATE.is_relative_to("/var") or " " in str(STATE):
        raise tools.UnavailableError("the test cluster cannot run under /run, /var, or a space")


def _containerd(*arguments, **options):
    on_node = ("nsenter", "--target", _PID_FILE.read_text(), *_NAMESPACES)
    tools.run(*on_node, "ctr", "--namespace=k8s.io", *arguments, **options)


def _load_image(archive):
    _containerd("images", "import", "-", stdin=archive)


def kill_container(status):
    """With SIGKILL, given an entry of a pod's `containerStatuses`."""
    _containerd("tasks", "kill", "--signal=KILL", status["containerID"].rpartition("/")[2])


def kill_api_server():
    """This node's own, which then starts again."""

    def servers():
        family = psutil.Process(int(_PID_FILE.read_text())).children(recursive=True)
        return [each for each in family if each.name() == "kube-apiserver"]

    # A pod's process may end while it is looked at.
    [server] = wait_for("the API server's process", servers, retry_on=(psutil.NoSuchProcess,))
    server.kill()
    server.wait(timeout=60)


def attach():
    """The cluster that `started` is running, in this process or another."""
    if not _PID_FILE.exists():
        raise RuntimeError("no test cluster is running; see docs/test-cluster.md")
    return Cluster(KUBECONFIG, _load_image)


def install_programs():
    """Returns the node's PATH."""
    tools.install_debian_packages(*_DEBIAN_PACKAGES)
    servers = tools.conda_bin("kubernetes", "kubernetes-server=1.34", "etcd", "coredns")
    return f"{servers}:{tools.kubectl().parent}:/usr/sbin:/usr/bin:/sbin:/bin"


def _launch():
    environment = {
        "PATH": install_programs(),
        "PYTHONPATH": str(tools.REPO / "tests"),
        "HOME": str(RUN),
        "GOGC": "400",  # The daemons collect their garbage less often, since CPU is what is short.
    }
    join_groups = 'while [ "$1" != -- ]; do echo $$ >"$1"; shift; done; shift; exec "$@"'
    command = ["sh", "-ec", join_groups, "sh", *cgroups.create(), "--"]
    command += ["unshare", *_NAMESPACES, "--cgroup", "--fork", "--kill-child", "catatonit", "--"]
    with socket.create_server(("127.0.0.1", 0)) as listener, (LOGS / "init.log").open("w") as log:
        config.write_files(outside_port=listener.getsockname()[1])
        return subprocess.Popen(
            [*command, sys.executable, "-m", "harness.cluster.init", str(listener.fileno())],
            env=environment,
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def _local_volume(number):
    """There is no provisioner, so claims bind to folders that are made in advance."""
    folder = RUN / f"volume-{number}"
    folder.mkdir()
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE_NAME]}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": folder.name},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Ti"},
            "local": {"path": str(folder)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        },
    }


def _make_ready(node):
    [init] = wait_for("the node's first process", psutil.Process(node.pid).children)
    _PID_FILE.write_text(str(init.pid))
    cluster = attach()

    def schedulable():
        if node.poll() is not None:
            raise ChildProcessError(f"the node stopped:\n{(LOGS / 'init.log').read_text()}")
        cluster.get("serviceaccount/default")
        return not cluster.get(f"node/{NODE_NAME}")["spec"].get("taints")

    wait_for(f"the node (see {LOGS})", schedulable, seconds=240, every=1)
    cluster.apply(*(_local_volume(number) for number in range(_VOLUMES)))
    return cluster


def _remove_leftovers():
    cgroups.remove()
    if RUN.exists():
        shutil.rmtree(RUN)


def _stop(node):
    node.stdin.close()
    try:
        node.wait(timeout=30)
    except subprocess.TimeoutExpired:
        node.kill()
        node.wait()


@contextlib.contextmanager
def started():
    """A new, empty cluster. Afterwards only its logs are left."""
    check_machine()
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(STATE / "node.lock", timeout=0))
        except Timeout:
            raise RuntimeError("this checkout's test cluster is already running") from None
        _remove_leftovers()
        stack.callback(_remove_leftovers)
        shutil.rmtree(LOGS, ignore_errors=True)
        LOGS.mkdir()
        RUN.mkdir(mode=0o700)
        node = _launch()
        stack.callback(_stop, node)
        yield _make_ready(node)
