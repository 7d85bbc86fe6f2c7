"""Runs the test cluster until Ctrl-C: `PYTHONPATH=tests python -m harness.cluster`."""

import contextlib
import signal

from harness import tools
from harness.cluster.setup import ready_cluster

signal.signal(signal.SIGTERM, signal.default_int_handler)
with contextlib.suppress(KeyboardInterrupt), ready_cluster() as cluster:
    print("The cluster is ready, until Ctrl-C. In another terminal:")
    print(f"export KUBECONFIG={cluster.kubeconfig}")
    print(f"export PATH={tools.kubectl().parent}:{tools.helm().parent}:$PATH", flush=True)
    signal.pause()
