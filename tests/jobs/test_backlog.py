"""How workers share a backlog, simulated on a clock in which a pack's time follows its width."""

import heapq
import math
from collections import deque
from types import SimpleNamespace
from unittest.mock import patch

from hypothesis import example, given
from hypothesis import strategies as st

from seedsweep_jobs.runner import backlog as module
from seedsweep_jobs.runner.backlog import Backlog, SeedQueue


def shares(seeds, workers, width):
    queue, clock = SeedQueue(None, deque(range(seeds)), False, 0, 0), SimpleNamespace(now=0.0)
    backlog, trained = Backlog([queue]), [[] for _ in range(workers)]
    with patch.object(module, "time", SimpleNamespace(monotonic=lambda: clock.now)):
        packs = [backlog.take(queue) for _ in range(workers)]
        events = [(0.001 * worker, worker, False) for worker in range(workers)]
        while events:
            clock.now, worker, ended = heapq.heappop(events)
            held = packs[worker]
            while ended and held:
                trained[worker].append(held[-1].seed)
                backlog.finish(held.pop(), False)
            held += backlog.take(queue, width - len(held), held, workers)
            if held:
                heapq.heappush(events, (clock.now + len(held), worker, True))
    return trained


@example(20, 2, 8)
@given(st.integers(1, 150), st.integers(1, 8), st.integers(1, 12))
def test_each_seed_is_trained_once_and_no_worker_gets_much_over_its_share(seeds, workers, width):
    trained = shares(seeds, workers, width)
    assert sorted(seed for each in trained for seed in each) == list(range(seeds))
    assert max(map(len, trained)) <= math.ceil(seeds / workers) + 1


def one_pack(count, seeds, **fields):
    return [
        SeedQueue(None, deque(range(seeds)), False, 0, 0, "key", **fields) for _ in range(count)
    ]


def test_experiments_with_one_key_fill_a_pack_and_a_suspect_trains_alone():
    queues, other = one_pack(3, 5), SeedQueue(None, deque([0]), False, 0, 0, "other")
    backlog = Backlog([queues[0], other, *queues[1:]])
    taken = backlog.take(queues[0], room=128)
    assert taken == [(queue, seed) for queue in queues for seed in range(5)]
    backlog.put_back(taken)
    queues[0].one_at_a_time = True
    assert backlog.take(queues[0], 128, held := backlog.take(queues[0], 128)) == []
    assert held == [(queues[0], 0)]


def test_a_run_is_repeated_once_and_by_another_worker_if_there_is_one():
    def end(run, worker):
        backlog.finish(run, False)
        backlog.note_stored(run, worker)

    [queue] = one_pack(1, 2, needs_repeat=True)
    backlog = Backlog([queue])
    first, second = backlog.take(queue, 2)
    end(first, worker=0)
    assert backlog.take_repeats(queue, 8, worker=0) == []
    end(second, worker=1)
    [repeat] = backlog.take_repeats(queue, 8, worker=1)
    assert (repeat.queue.repeat, repeat.seed) == (True, first.seed)
    assert backlog.take_repeats(queue, 8, worker=0) == []
