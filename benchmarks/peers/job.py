"""One experiment, as a peer gets it."""

import json
from functools import cache
from pathlib import Path

from seedsweep_jobs.trainer.common.order import Order


@cache
def load(file: str) -> Order:
    return Order.of(json.loads(Path(file).read_text()))
