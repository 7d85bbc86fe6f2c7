"""The node's first program, which runs inside its new namespaces: `init.py LISTENER_FD`.

It hides the machine from the daemons, starts them, and relays the listener (a socket on the
machine's loopback) to the API server. It ends when its standard input closes, and the kernel then
ends every process of the node: the cluster cannot outlive the process that started it.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

from harness.cluster import cgroups, config
from harness.cluster.state import API_PORT, LOGS, NODE_IP, NODE_NAME, RUN, SERVICE_NETWORK
from harness.polling import wait_for
from harness.tools import run

_SET_BY_KUBELET = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
)


def _mount_own_views():
    run("mount", "-t", "proc", "proc", "/proc")
    run("mount", "-t", "sysfs", "-o", "ro", "sysfs", "/sys")
    for folder in (cgroups.ROOT, "/run"):
        run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    for hierarchy in cgroups.hierarchies():
        hierarchy.mount_point.mkdir()
        run("mount", "-t", "cgroup", "-o", hierarchy.mount_options, "cgroup", hierarchy.mount_point)
    for ours, target in ((RUN / "lib", "/var/lib"), (LOGS / "node", "/var/log")):
        ours.mkdir(exist_ok=True)
        run("mount", "--bind", ours, target)
    # On a disk, removing the images afterwards takes up to two minutes.
    run("mount", "--mkdir", "-t", "tmpfs", "tmpfs", "/var/lib/containerd")
    # Otherwise the kubelet reports the machine's out-of-memory kills as the node's.
    run("mount", "--bind", os.devnull, "/dev/kmsg")


def _shield_sysctls():
    """These hold for the whole machine, so the kubelet gets to write to copies."""
    sysctls = Path("/proc/sys")
    for group in ("fs", "kernel", "vm"):
        run("mount", "--bind", "-o", "ro", sysctls / group, sysctls / group)
    for name in _SET_BY_KUBELET:
        copy = RUN / f"sysctl.{name.replace('/', '.')}"
        copy.write_text((sysctls / name).read_text())
        run("mount", "--bind", copy, sysctls / name)


def _make_network():
    socket.sethostname(NODE_NAME)
    steps = [
        "link set lo up",
        # Without an address of its own, a bridge changes it as pods come and go.
        "link add cni0 address 02:5e:ed:00:00:01 up type bridge",
        f"address add {NODE_IP}/24 dev cni0",
        f"route add {SERVICE_NETWORK} dev cni0",
    ]
    run("ip", "-batch", "-", input="\n".join(steps))
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def _in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def _copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _relay(listener):
    while True:
        outside, _ = listener.accept()
        try:
            inside = socket.create_connection((NODE_IP, API_PORT))
        except OSError:
            outside.close()
            continue
        for source, target in ((outside, inside), (inside, outside)):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _in_background(_copy, source, target)


def _run(command):
    """A daemon that a test has killed starts again."""
    with (LOGS / f"{command[0]}.log").open("w") as log:
        options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        while subprocess.call(command, **options) == -signal.SIGKILL:
            pass


def _start(daemons):
    for command in daemons:
        _in_background(_run, command)


def main():
    if os.getppid() != 1 or os.getpid() != 2:
        sys.exit("This changes mounts and the network, so it runs only in a new node's namespaces.")
    _mount_own_views()
    _shield_sysctls()
    run("mount", "--make-rshared", "/")
    _make_network()
    _in_background(_relay, socket.socket(fileno=int(sys.argv[1])))
    _start(config.first_daemons())
    ready = ("kubectl", f"--kubeconfig={RUN}/admin.conf", "get", "--raw=/readyz")
    wait_for("the API server", lambda: run(*ready), every=0.5)
    _start(config.later_daemons())
    sys.stdin.read()


if __name__ == "__main__":
    main()
