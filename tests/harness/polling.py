"""Waiting for something to become true."""

import time


def wait_for(what, probe, seconds=120, every=0.25, retry_on=(RuntimeError,)):
    """Polls until `probe` gives something true, and returns that. `retry_on` means "not yet"."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if last := probe():
                return last
        except retry_on as error:
            last = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}; last saw: {last!r}")
        time.sleep(every)
