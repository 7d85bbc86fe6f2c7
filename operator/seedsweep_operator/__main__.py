"""The Kopf shell: `python -m seedsweep_operator SETTINGS.json`. Its handlers only fill the queue.

They are event handlers, with no timer or daemon, so Kopf puts no finalizer on anything, and a
sweep can be deleted while the operator is down.
"""

import argparse
import logging
import signal
import sys
import time
from pathlib import Path
from typing import Any

import kopf
import kubernetes.config
import prometheus_client

from seedsweep.spec import GROUP, VERSION
from seedsweep_operator.controller import Controller
from seedsweep_operator.gauges import Gauges
from seedsweep_operator.kube import Kube
from seedsweep_operator.settings import Settings
from seedsweep_operator.sweep import PLURAL, SWEEP_LABEL
from seedsweep_operator.work_queue import WorkQueue

_WORKERS = 8
_METRICS_PORT = 9090
_HEALTH_URL = "http://0.0.0.0:8080/healthz"
# A Job's status changes with each of its pods. Changes this close together share a pass.
_GATHER_SECONDS = 0.3


def _watch(queue: WorkQueue) -> None:
    @kopf.on.login()
    def login(**context: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_with_service_account(**context)  # reads the token again after a 401

    @kopf.on.event(GROUP, VERSION, PLURAL)
    async def sweep_changed(**event: Any) -> None:
        queue.add((event["namespace"], event["name"]))

    @kopf.on.event("batch", "v1", "jobs", labels={SWEEP_LABEL: kopf.PRESENT})
    async def job_changed(**event: Any) -> None:
        queue.add((event["namespace"], event["labels"][SWEEP_LABEL]), _GATHER_SECONDS)


def _kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # it needs rights over the whole cluster
    # A watch can go silent without closing. The client's limit is for when the server's is lost.
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = 30
    return settings


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m seedsweep_operator")
    parser.add_argument("settings", type=Path, help="the JSON file that the chart writes")
    settings = Settings.model_validate_json(parser.parse_args().settings.read_bytes())
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)
    logging.getLogger("aiohttp.access").setLevel(logging.WARNING)

    # A container's first process ignores SIGTERM by default, and Kopf handles it only later.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    kubernetes.config.load_incluster_config()  # type: ignore[no-untyped-call]
    kube = Kube()
    # Kopf looks for the CRD only once, and Helm installs it at the same time as this pod.
    while not any(kube.serves_sweeps(namespace) for namespace in settings.stores):
        logging.info("waiting for the SeedSweep CRD, and for the right to list sweeps")
        time.sleep(1)

    gauges = Gauges()
    prometheus_client.REGISTRY.register(gauges)
    prometheus_client.start_http_server(_METRICS_PORT)
    queue = WorkQueue(Controller(settings, kube, gauges).handle)
    queue.start(_WORKERS)
    _watch(queue)
    kopf.run(
        settings=_kopf_settings(),
        namespaces=list(settings.stores),
        standalone=True,
        liveness_endpoint=_HEALTH_URL,
    )


if __name__ == "__main__":
    main()
