"""The gauges of how full each bundled store is. Another store has none, as it has no known size."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from seedsweep_core.errors import StoreError
from seedsweep_core.store import Store
from seedsweep_core.store.space import Space, read_space

_EVERY_SECONDS = 15
# For each gauge, its field of Space and its help text.
FAMILIES = {
    "store_used_bytes": ("used", "The bytes in use on a bundled store's volume."),
    "store_capacity_bytes": ("capacity", "The bytes in use at which a bundled store is full."),
    "store_full": ("full", "1 while a bundled store takes no logs, files or data."),
}


class StoreSpace(Collector):
    def __init__(self, store_of: Callable[[str], Store]) -> None:
        self._store_of = store_of
        self._spaces: dict[str, Space | None] = {}

    def follow(self, namespaces: Iterable[str]) -> "StoreSpace":
        """Each has a thread, so that a store that hangs holds up neither a scrape nor another."""
        for namespace in namespaces:
            threading.Thread(target=self._keep_reading, args=(namespace,), daemon=True).start()
        return self

    def read(self, namespace: str) -> None:
        """A store that is down keeps its last figures, so that an alert does not clear."""
        with suppress(StoreError):
            self._spaces[namespace] = read_space(self._store_of(namespace))

    def collect(self) -> Iterable[Metric]:
        for name, (field, meaning) in FAMILIES.items():
            family = GaugeMetricFamily(f"seedsweep_{name}", meaning, labels=["namespace"])
            for namespace, space in self._spaces.copy().items():
                if space:
                    family.add_metric([namespace], float(getattr(space, field)))
            yield family

    def _keep_reading(self, namespace: str) -> None:
        while True:
            self.read(namespace)
            time.sleep(_EVERY_SECONDS)
