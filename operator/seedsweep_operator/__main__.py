"""Starts the operator: `python -m seedsweep_operator SETTINGS.json`.

Kopf watches sweeps and Jobs, and its handlers only add sweeps to the work queues. With no timer or
daemon, Kopf adds no finalizer, so a sweep can be deleted while the operator is down.
"""

import argparse
import itertools
import logging
import os
import signal
import sys
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import kopf
import prometheus_client

from seedsweep_core.spec import GROUP, VERSION
from seedsweep_core.store import Store, open_store
from seedsweep_core.sweep_object import PLURAL, RETRY_ANNOTATION, SWEEP_LABEL
from seedsweep_core.values import digest
from seedsweep_operator.controller import Controller
from seedsweep_operator.kube.api import Api, Credentials
from seedsweep_operator.kube.client import KubeClient
from seedsweep_operator.metrics import timings
from seedsweep_operator.metrics.gauges import Gauges
from seedsweep_operator.metrics.server import serve_metrics
from seedsweep_operator.metrics.store_space import StoreSpace
from seedsweep_operator.settings import Settings
from seedsweep_operator.work_queue import Key, WorkQueue

# Each namespace has its own workers, so that a store that hangs delays no other namespace.
_WORKERS = 8
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# A Job's status changes with each of its pods. Changes this close together share a pass.
_GATHER_SECONDS = 0.3


def _watch(credentials: Credentials, queues: Mapping[str, WorkQueue]) -> None:
    handled: dict[Key, str] = {}

    @kopf.on.login()
    def login(**_: Any) -> kopf.ConnectionInfo:
        """Kopf calls this again after a 401."""
        return kopf.ConnectionInfo(
            server=credentials.server, ca_path=credentials.ca_file, token=credentials.token()
        )

    @kopf.on.event(GROUP, VERSION, PLURAL)
    async def sweep_changed(**event: Any) -> None:
        """Queues a pass for a real change, but not for a new status or a restarted watch."""
        key, head = (event["namespace"], event["name"]), event["meta"]
        retry = event["annotations"].get(RETRY_ANNOTATION)
        state = digest([head["uid"], head["generation"], dict(event["labels"]), retry])
        if handled.get(key) != state or event["type"] == "DELETED":
            handled[key] = state
            queues[key[0]].add(key)
        if event["type"] == "DELETED":
            del handled[key]

    @kopf.on.event("batch", "v1", "jobs", labels={SWEEP_LABEL: kopf.PRESENT})
    async def job_changed(**event: Any) -> None:
        """Only makes the next pass come sooner. Polling finds any change that the watch misses."""
        key = event["namespace"], event["labels"][SWEEP_LABEL]
        if event["type"] is not None and key in handled:
            queues[key[0]].add(key, _GATHER_SECONDS)


def _kopf_settings(watch_seconds: int) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # it needs rights over the whole cluster
    settings.watching.label_selectors["batch", "v1", "jobs"] = SWEEP_LABEL
    # A watch can go silent without closing. The client's timeout backs up the server's.
    settings.watching.server_timeout = watch_seconds
    settings.watching.client_timeout = watch_seconds * 1.2
    settings.watching.connect_timeout = 10
    # By default Kopf's waits grow while the API server is away, and then it exits.
    settings.networking.error_backoffs = itertools.repeat(2)
    return settings


def _in_url(address: str) -> str:
    return f"[{address}]" if ":" in address else address


def _arguments() -> argparse.Namespace:
    host = os.environ.get("KUBERNETES_SERVICE_HOST", "")
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://{_in_url(host)}:{port}"
    parser = argparse.ArgumentParser(prog="python -m seedsweep_operator")
    add = parser.add_argument
    add("settings", type=Path, help="the JSON file that the chart writes")
    add("--server", default=server, required=not host, help="the API server's URL")
    add("--account", type=Path, default=_SERVICE_ACCOUNT, help="a folder with ca.crt and token")
    add("--watch-seconds", type=int, default=50, help="how often each watch is renewed")
    add("--listen", default="", help="the address for metrics and health (default: all)")
    add("--metrics-token", type=Path, help="a file with the token that a scraper must send")
    add("--metrics-port", type=int, default=9090)
    add("--health-port", type=int, default=8080)
    return parser.parse_args()


def main() -> None:
    args = _arguments()
    settings = Settings.model_validate_json(args.settings.read_bytes())
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)
    logging.getLogger("aiohttp.access").setLevel(logging.WARNING)

    # A container's first process ignores SIGTERM by default, and Kopf handles it only later.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    credentials = Credentials(args.server, args.account)
    kube = KubeClient(Api(credentials))
    # Kopf looks for the CRD only once, and Helm installs it at the same time as this pod.
    while not any(kube.serves_sweeps(namespace) for namespace in settings.stores):
        logging.info("waiting for the SeedSweep CRD, and for the right to list sweeps")
        time.sleep(1)

    @cache
    def store_of(namespace: str) -> Store:
        address = settings.stores[namespace]
        return timings.timed_store(open_store(address.url, address.endpoint, untrusted=True))

    gauges = Gauges()
    prometheus_client.REGISTRY.register(gauges)
    prometheus_client.REGISTRY.register(StoreSpace(store_of).follow(settings.stores))
    serve_metrics(args.listen, args.metrics_port, args.metrics_token)
    controller = Controller(settings, kube, gauges, store_of)
    prometheus_client.REGISTRY.register(controller.usage)
    controller.usage.load_in_background(settings.stores)
    handle = timings.timed(controller.handle)
    _watch(credentials, {namespace: WorkQueue(handle, _WORKERS) for namespace in settings.stores})
    # Kopf listens in one family only, which must be that of the address that the kubelet probes.
    probed = args.listen or ("::" if ":" in os.environ.get("POD_IP", "") else "0.0.0.0")
    kopf.run(
        settings=_kopf_settings(args.watch_seconds),
        namespaces=list(settings.stores),
        standalone=True,
        liveness_endpoint=f"http://{_in_url(probed)}:{args.health_port}/healthz",
    )


if __name__ == "__main__":
    main()
