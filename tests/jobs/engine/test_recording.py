"""A replayed step computes what the step itself does, in less memory."""

from functools import cache

import pytest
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
    lambda a, b: (a * 2) * (a * 2) - (a * 3) + (a.T * 2),
    lambda a, b: (a + b).mul_(0.5) + (a + b),
    lambda a, b: a * b + a.add_(0.1) * b,
    lambda a, b: torch.ones_like(a) - torch.zeros_like(b).add_(a),
    lambda a, b: (1 - a) / 0.7 - a**2 + (-b) ** 1,
    lambda a, b: a.clone() / b,
]
PROGRAMS = st.lists(
    st.tuples(st.sampled_from(OPERATIONS), st.integers(1, 6), st.integers(1, 6)), max_size=25
)


@settings(max_examples=150)
@given(PROGRAMS, st.sampled_from([0, 1]))
def test_a_replay_gives_the_bits_of_any_program(program, numpy_lanes):
    def stepping(total):
        def step(first, second):
            values = [first * 1, second * 1]
            for operation, *ages in program:
                values.append(operation(*(values[-age % len(values)] for age in ages)))
            total.add_(values[-1] - values[len(values) // 2])

        return step

    torch.manual_seed(0)
    expected, found = torch.zeros(2, SIDE, SIDE).unbind()
    replay = RecordedStep(stepping(found), numpy_lanes)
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


def test_what_is_computed_twice_is_replayed_once():
    total = torch.zeros(SIDE)
    replay = RecordedStep(lambda values: total.add_((values * 2).relu() + (values * 2).relu()))
    for value in (1.0, 2.0):
        replay(torch.full((SIDE,), value))
    ((_, calls),) = replay._recordings.values()
    assert len(calls) == 4 and total.tolist() == [12] * SIDE


IN_NUMPY = {
    **{name: getattr(torch, name) for name in ("tanh", "exp", "log", "sin", "cos")},
    "strided": lambda x: x[..., 1::2].mT.tanh() + x[..., 1::2].mT.exp() * x[..., 1::2].mT.sin(),
    "product": lambda x: x @ x.mT,
    "product with a vector": lambda x: x @ x[:, :1].mT,
    "outer product": lambda x: x[..., :1] @ x[:, :1],
}


@pytest.mark.parametrize("name", IN_NUMPY)
def test_numpys_kernels_round_a_lane_alike_in_any_place_and_in_the_recording(name):
    def results(values):
        """Of the step that is recorded, and of a replay."""
        place = torch.empty_like(IN_NUMPY[name](values))
        step = RecordedStep(lambda given: place.copy_(IN_NUMPY[name](given)), len(values))
        return [(step(values), place.clone())[1] for _ in range(2)]

    torch.manual_seed(0)
    values = 3 * torch.randn(23, 7, 19)
    values[0, 0, :4] = torch.tensor([0, 1e30, torch.inf, torch.nan])  # These must raise no warning.
    recorded, replayed = results(values)
    torch.testing.assert_close(
        replayed, IN_NUMPY[name](values), rtol=1e-5, atol=1e-4, equal_nan=True
    )
    alone = torch.cat([results(lane[None])[1] for lane in values])
    for other in (recorded, alone):
        torch.testing.assert_close(other, replayed, rtol=0, atol=0, equal_nan=True)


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
