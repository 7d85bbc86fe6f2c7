"""The operator's own metrics: how long its passes and its requests to the store take."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from prometheus_client import Counter, Histogram

from seedsweep_core.store import Store

P = ParamSpec("P")
R = TypeVar("R")

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_PASS_SECONDS = Histogram(
    "seedsweep_reconcile_duration_seconds", "Time of one pass over a sweep.", buckets=_BUCKETS
)
_PASS_ERRORS = Counter("seedsweep_reconcile_errors", "Passes that ended with an error.")
_STORE_SECONDS = Histogram(
    "seedsweep_store_request_duration_seconds",
    "Time of one of the operator's requests to the store, with its retries.",
    ["operation"],
    buckets=_BUCKETS,
)
_STORE_ERRORS = Counter(
    "seedsweep_store_errors", "The operator's requests to the store that failed.", ["operation"]
)


def timed(handle: Callable[P, R]) -> Callable[P, R]:
    return _measured(handle, _PASS_SECONDS, _PASS_ERRORS)


def timed_store(store: Store) -> Store:
    """Changes the store in place so that its requests are timed, and returns it."""
    for name in Store.__abstractmethods__:
        metrics = _STORE_SECONDS.labels(name), _STORE_ERRORS.labels(name)
        setattr(store, name, _measured(getattr(store, name), *metrics))
    return store


def _measured(call: Callable[P, R], seconds: Histogram, errors: Counter) -> Callable[P, R]:
    @wraps(call)
    def measured(*arguments: P.args, **options: P.kwargs) -> R:
        with seconds.time(), errors.count_exceptions():
            return call(*arguments, **options)

    return measured
