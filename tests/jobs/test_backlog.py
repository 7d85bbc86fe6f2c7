"""How workers share a backlog, simulated on a clock in which a pack's time follows its width."""

import heapq
import math
from collections import deque
from types import SimpleNamespace
from unittest.mock import patch

from hypothesis import example, given
from hypothesis import strategies as st

from seedsweep_jobs.runner import backlog as module
from seedsweep_jobs.runner.backlog import Backlog, Batch


def shares(seeds, workers, width):
    batch, clock = Batch(None, deque(range(seeds)), False, 0, 0), SimpleNamespace(now=0.0)
    backlog, trained = Backlog([batch]), [[] for _ in range(workers)]
    with patch.object(module, "time", SimpleNamespace(monotonic=lambda: clock.now)):
        packs = [backlog.take(batch) for _ in range(workers)]
        events = [(0.001 * worker, worker, False) for worker in range(workers)]
        while events:
            clock.now, worker, ended = heapq.heappop(events)
            held = packs[worker]
            while ended and held:
                trained[worker].append(held[-1].seed)
                backlog.finish(held.pop(), False)
            held += backlog.take(batch, width - len(held), held, workers)
            if held:
                heapq.heappush(events, (clock.now + len(held), worker, True))
    return trained


@example(20, 2, 8)
@given(st.integers(1, 150), st.integers(1, 8), st.integers(1, 12))
def test_each_seed_is_trained_once_and_no_worker_gets_much_over_its_share(seeds, workers, width):
    trained = shares(seeds, workers, width)
    assert sorted(seed for each in trained for seed in each) == list(range(seeds))
    assert max(map(len, trained)) <= math.ceil(seeds / workers) + 1


def alike(count, seeds, **fields):
    return [Batch(None, deque(range(seeds)), False, 0, 0, "key", **fields) for _ in range(count)]


def test_experiments_with_one_key_fill_a_pack_and_a_suspect_trains_alone():
    batches, other = alike(3, 5), Batch(None, deque([0]), False, 0, 0, "other")
    backlog = Backlog([batches[0], other, *batches[1:]])
    taken = backlog.take(batches[0], room=128)
    assert taken == [(batch, seed) for batch in batches for seed in range(5)]
    backlog.put_back(taken)
    batches[0].one_at_a_time = True
    assert backlog.take(batches[0], 128, held := backlog.take(batches[0], 128)) == []
    assert held == [(batches[0], 0)]


def test_a_run_is_repeated_once_and_by_another_worker_if_there_is_one():
    def end(run, worker):
        backlog.finish(run, False)
        backlog.note_stored(run, worker)

    [batch] = alike(1, 2, needs_repeat=True)
    backlog = Backlog([batch])
    first, second = backlog.take(batch, 2)
    end(first, worker=0)
    assert backlog.take_repeats(batch, 8, worker=0) == []
    end(second, worker=1)
    [repeat] = backlog.take_repeats(batch, 8, worker=1)
    assert (repeat.batch.repeat, repeat.seed) == (True, first.seed)
    assert backlog.take_repeats(batch, 8, worker=0) == []
