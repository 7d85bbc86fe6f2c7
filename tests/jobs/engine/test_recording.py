"""A replayed step computes what the step itself does, in less memory."""

from functools import cache

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from seedsweep_jobs.trainer.torch_engine.cpu.recording import RecordedStep, _Recorder
from seedsweep_jobs.trainer.torch_engine.cpu.replay import address_of, share_memory

SIDE = 8
OPERATIONS = [
    torch.add,
    torch.sub,
    torch.mul,
    torch.mm,
    lambda a, b: a.T + b,
    lambda a, b: a + a.T * b,
    lambda a, b: a[:1] * b,
    lambda a, b: a.T,
    lambda a, b: a.relu(),
    lambda a, b: a.sigmoid(),
    lambda a, b: a.mul_(0.5),
    lambda a, b: a.sort().values,
    lambda a, b: torch.ones(SIDE, SIDE).tril(),
    lambda a, b: torch.add(a, 1, out=torch.zeros(SIDE, SIDE)),
    lambda a, b: torch.empty_like(a).copy_(b),
    lambda a, b: torch.cat([a, b])[3 : 3 + SIDE],
    lambda a, b: (a > b).float(),
    lambda a, b: (torch.complex(a, b).conj() * 1j).real,
]
PROGRAMS = st.lists(
    st.tuples(st.sampled_from(OPERATIONS), st.integers(1, 6), st.integers(1, 6)), max_size=25
)


@settings(max_examples=150)
@given(PROGRAMS)
def test_a_replay_gives_the_bits_of_any_program(program):
    def stepping(total):
        def step(first, second):
            values = [first * 1, second * 1]
            for operation, *ages in program:
                values.append(operation(*(values[-age % len(values)] for age in ages)))
            total.add_(values[-1] - values[len(values) // 2])

        return step

    torch.manual_seed(0)
    expected, found = torch.zeros(2, SIDE, SIDE).unbind()
    replay = RecordedStep(stepping(found))
    for inputs in torch.randn(3, 2, SIDE, SIDE) / 3:
        stepping(expected)(*inputs)
        replay(*inputs)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def test_a_chain_of_results_shares_one_place():
    start = torch.ones(SIDE, SIDE)
    with _Recorder() as recorder:
        values = start
        for _ in range(20):
            values = (values * start).relu()
    share_memory(recorder.kernels)
    assert len({address_of(each) for kernel in recorder.kernels for each in kernel.results}) == 1


def test_a_result_that_the_module_caches_keeps_its_values():
    ones, total = cache(lambda: torch.ones(SIDE)), torch.zeros(SIDE)
    replay = RecordedStep(lambda first, second: total.add_(ones() * first * second))
    for _ in range(3):
        replay(torch.full((SIDE,), 2.0), torch.full((SIDE,), 3.0))
    assert (ones().tolist(), total.tolist()) == ([1] * SIDE, [18] * SIDE)


def test_what_is_unused_or_constant_is_not_replayed():
    total = torch.zeros(SIDE)

    def step(values):
        values.exp().add_(1)
        total.add_(values * torch.arange(SIDE).float())

    replay = RecordedStep(step)
    for _ in range(2):
        replay(torch.ones(SIDE))
    ((_, calls),) = replay._recordings.values()
    assert len(calls) == 2 and total.tolist() == [*range(0, 2 * SIDE, 2)]


def test_rewritten_kernels_compute_what_torchs_do():
    def step(values, results):
        normalised = torch.nn.functional.layer_norm(values.requires_grad_(), [20])
        product = normalised @ weights
        results[:] = product.detach(), *torch.autograd.grad(product.square().sum(), values)

    weights, values, ours, theirs = torch.randn(2, 20, 3), 5 + torch.randn(2, 300, 20), [], []
    with _Recorder():
        step(values.clone(), ours)
    step(values.clone(), theirs)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-3)
    assert not torch.equal(ours[0], theirs[0])
