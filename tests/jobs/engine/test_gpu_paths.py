"""The paths that the engine takes on a GPU, their probes, and what each falls back to."""

import gc
import warnings
import weakref
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from harness.modules import MODULES, AlongTime, LongShortTerm
from harness.plain_loop import CUDNN_TOLERANCE, check
from harness.runs import interrupted, results, train_all
from seedsweep_core.lane_settings import LaneSettings
from seedsweep_jobs.trainer.common.run import Epoch, Run
from seedsweep_jobs.trainer.torch_engine import lanes
from seedsweep_jobs.trainer.torch_engine.checks import selection
from seedsweep_jobs.trainer.torch_engine.cuda import graphs
from seedsweep_jobs.trainer.torch_engine.internals import KernelWatcher
from seedsweep_jobs.trainer.torch_engine.pack import Pack
from seedsweep_jobs.trainer.torch_engine.steps import optimizer
from seedsweep_jobs.trainer.torch_engine.steps.noise import PackNoise
from seedsweep_jobs.trainer.torch_engine.steps.steppers import SeparateStepper

pytestmark = pytest.mark.usefixtures("gpu_paths")


class Kernels(KernelWatcher):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.counts[str(func)] += 1
        return func(*args, **(kwargs or {}))


class Transfers(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in (Tensor.to, Tensor.cpu, Tensor.numpy, Tensor.tolist, Tensor.item):
            self.counts[func.__name__] += 1
        return func(*args, **(kwargs or {}))


def host_work(setup, width, monkeypatch):
    """Calls of torch, and transfers, in an epoch in which runs find new best weights."""
    monkeypatch.setitem(selection.STACK_LIMITS, "cuda", (2**30, width))
    pack = Pack(setup)
    assert pack.width == width
    pack._assign_lanes([Run(seed) for seed in range(width)])
    pack._advance()
    with Kernels() as kernels, Transfers() as transfers:
        pack._advance()
    assert any(run.best_epoch == 2 for run in pack.running.values())
    return kernels.counts, transfers.counts


def test_an_epochs_host_work_does_not_grow_with_the_lanes(make_setup, monkeypatch):
    setup = make_setup(MODULES["dropout"], patience=3, validation="full-batches", shuffle="buffer")
    # A recording pads operands by their size, which is no work that a graph has.
    monkeypatch.setattr(
        "seedsweep_jobs.trainer.torch_engine.cpu.rewrites.has_remainder", lambda *_: False
    )
    # On some processors a wide pack would switch to oneDNN, which needs copies of the weights.
    monkeypatch.setattr(
        "seedsweep_jobs.trainer.torch_engine.cpu.matmul.onednn_is_faster", lambda: False
    )
    monkeypatch.setattr(
        "seedsweep_jobs.trainer.torch_engine.checks.probe.agrees_in_every_lane", lambda *_: True
    )
    (kernels, transfers), wide = (host_work(setup, width, monkeypatch) for width in (4, 128))
    assert (kernels, transfers) == wide
    assert 0 < transfers.total() <= 8

    monkeypatch.setattr(PackNoise, "draw", None)  # Which shows that the counts can grow.
    assert (
        host_work(setup, 16, monkeypatch)[0].total()
        > 1.2 * host_work(setup, 4, monkeypatch)[0].total()
    )


def test_lanes_with_one_seed_share_its_shuffle_which_is_ready_in_advance(make_setup, monkeypatch):
    pack, shuffled = Pack(make_setup(AlongTime)), []
    order = type(pack._setup.sampler).order
    monkeypatch.setattr(
        type(pack._setup.sampler),
        "order",
        lambda self, *key: shuffled.append(key) or order(self, *key),
    )
    pack._assign_lanes([Run(seed % 2) for seed in range(8)])
    pack._advance()
    assert sorted(shuffled) == [(0, 1), (0, 2), (1, 1), (1, 2)]
    pack._advance()
    assert sorted(shuffled[4:]) == [(0, 3), (1, 3)]


@pytest.mark.parametrize("name", ["dropout", "channel dropout", "tied"])
def test_a_seed_has_the_same_bits_in_a_full_pack_and_in_a_narrowed_one(name, make_setup, train):
    setup = make_setup(MODULES[name], epochs=4, patience=1, lr=0.03, validation="full-batches")
    together, pack = results(train(setup, range(20))), Pack(setup)
    assert pack.selection.slower_paths == {} and pack._stepper.validator
    pack.selection._probe_seconds = 0
    assert results(train_all(pack, [7, 19])) == {seed: together[seed] for seed in (7, 19)}
    assert pack._stepper.lanes.width <= 2 or setup.device.type == "cuda"  # If it rounds otherwise.


def test_a_pack_narrows_only_when_that_repays_a_probe(make_setup):
    chosen = Pack(make_setup(MODULES["nlinear"])).selection
    assert chosen.stepper_for(3, idle_seconds=0).lanes.width == chosen.width
    assert not chosen._equal_widths
    chosen.stepper_for(3, idle_seconds=1000)
    assert min(chosen._equal_widths) == 4


def test_validating_all_lanes_at_once_gives_each_lanes_own_losses(make_setup, train, monkeypatch):
    setup = make_setup(MODULES["batch norm"], validation="full-batches", patience=2)
    monkeypatch.setitem(selection.STACK_LIMITS, "cuda", (2**18, 4))  # For several chunks.
    assert len(Pack(setup)._stepper.validator.chunks) > 1
    together = train(setup, range(3))
    monkeypatch.setattr("seedsweep_jobs.trainer.torch_engine.steps.steppers.PackValidator", None)
    for seed, run in train(setup, range(3)).items():
        assert together[seed].val_loss == pytest.approx(run.val_loss, rel=1e-5)


def test_best_weights_on_the_device_reach_a_checkpoint(make_setup, train):
    setup = make_setup(MODULES["dropout"], epochs=6, patience=3, lr=0.1)
    assert results(interrupted(lambda: Pack(setup), [0, 1], 3)) == results(train(setup, [0, 1]))


def test_pack_noise_is_uniform_and_independent_along_every_axis(device):
    noise, steps = PackNoise(8, 4096, device), []
    for keys in np.random.SFC64(1).random_raw((64, 8, 2)).view(np.int64):
        noise.draw(torch.from_numpy(keys).to(device))
        steps.append(noise.values.cpu().numpy().copy())
    values = np.stack(steps).reshape(64, 8, -1, 4)  # Steps, lanes, draws, and a draw's parts.
    for part in (values >> 8, values & 255):
        counts = np.bincount(part.ravel() % 256)
        assert 180 < (np.square(counts - counts.mean()) / counts.mean()).sum() < 340  # 255 ± 23.
    signs = np.where(values < 0, -1.0, 1.0)
    for axis in range(4):
        rows = np.moveaxis(signs, axis, 0).reshape(signs.shape[axis], -1)
        assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 5.5 / rows.shape[1] ** 0.5


class SamplesWhenEvaluated(AlongTime):
    def inside(self, hidden):
        return hidden if self.training else hidden + torch.poisson(torch.ones_like(hidden))


class ScalesWhenEvaluated(AlongTime):
    def train(self, mode=True):
        if mode != self.training:
            self.last.weight.data *= 2.0 if mode else 0.5
        return super().train(mode)


class ReadsAListWhenEvaluated(AlongTime):
    def __init__(self):
        super().__init__()
        self.weights = [self.first.weight]

    def inside(self, hidden):
        return hidden if self.training else hidden + self.weights[0][:, 0]


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (SamplesWhenEvaluated, "draws random numbers"),
        (ScalesWhenEvaluated, "a `train` or `eval` method of its own"),
        (ReadsAListWhenEvaluated, "other validation losses"),
    ],
)
def test_what_cannot_be_validated_at_once_is_validated_lane_by_lane(module, cause, make_setup):
    pack = Pack(make_setup(module))
    assert pack.selection.name == "stacked" and not pack._stepper.validator
    assert "validated one by one" in pack.notes[0] and cause in pack.notes[0]
    assert "one by one" in pack.description["environment"]["slower_paths"]
    assert train_all(pack, [0])[0].scores


def test_noise_that_the_device_gets_wrong_is_drawn_lane_by_lane(make_setup, monkeypatch):
    draw, calls = PackNoise.draw, []

    def saturates_at_first(self, keys):
        draw(self, keys)
        if not calls:
            calls.append(self.values.clamp_(min=0))

    monkeypatch.setattr(PackNoise, "draw", saturates_at_first)
    pack = Pack(make_setup(MODULES["dropout"]))
    assert pack.selection.name == "stacked" and "other noise" in pack.notes[0]
    assert not isinstance(pack._stepper.noise, PackNoise)


def sometimes_nan(share):
    module = AlongTime()
    module.last.weight.data *= float("nan") if torch.rand(()) < share else 1
    return module


def rounds_otherwise(monkeypatch, where):
    """Adds to the weights about as much as another kernel's rounding would."""
    update = optimizer.update_together

    def skewed(recipe, state, rows, factors):
        update(recipe, state, rows, factors)
        if (lane := where(state.width)) is not None:
            state.weights[lane].mul_(1 + 2**-23)

    monkeypatch.setattr(optimizer, "update_together", skewed)


@pytest.mark.parametrize("share", [0, 0.7])
def test_a_width_that_rounds_otherwise_is_refused_even_if_seeds_diverge(
    share, make_setup, monkeypatch
):
    rounds_otherwise(monkeypatch, lambda width: slice(None) if width == 4 else None)
    chosen = Pack(make_setup(partial(sometimes_nan, share))).selection
    assert chosen.name == "stacked"
    assert chosen.stepper_for(3).lanes.width > 4


def test_a_lane_that_rounds_otherwise_keeps_a_module_from_stacking(make_setup, monkeypatch):
    rounds_otherwise(monkeypatch, lambda width: -1 if width > selection.MAX_STREAMS else None)
    chosen = Pack(make_setup(partial(sometimes_nan, 0.7))).selection
    assert (chosen.name, chosen.reason) == (
        "graphs",
        "a seed's result would depend on its place in the pack",
    )


@pytest.mark.parametrize("column", [optimizer._STEP_SIZE, optimizer._DECAY])
def test_a_lane_that_gets_a_mates_rate_or_decay_is_caught(column, make_setup, monkeypatch):
    update = optimizer.update_together

    def leaks(recipe, state, rows, factors):
        factors = factors.clone()
        factors[:, column] = factors[0, column].clone()
        update(recipe, state, rows, factors)

    monkeypatch.setattr(optimizer, "update_together", leaks)
    assert (
        Pack(make_setup(AlongTime)).selection.reason
        == "a seed's result would depend on its place in the pack"
    )


def test_a_lane_that_is_not_cleared_for_its_next_run_is_caught(make_setup, monkeypatch):
    load_module = lanes.Lanes.load_module

    def keeps_moments(self, lane, module):
        kept = self.moments[:, lane].nan_to_num()
        load_module(self, lane, module)
        self.moments[:, lane] = kept

    monkeypatch.setattr(lanes.Lanes, "load_module", keeps_moments)
    assert Pack(make_setup(AlongTime)).selection.name == "separate"


def test_a_module_that_always_diverges_proves_nothing_and_trains_plainly(make_setup):
    pack = Pack(make_setup(partial(sometimes_nan, 1)))
    assert pack.selection.name == "separate" and "in every trial step" in pack.selection.reason
    assert train_all(pack, [0])[0].diverged


@pytest.mark.parametrize("name", ["convolution with dropout", "running mean", "counts"])
def test_a_graph_that_equals_plain_steps_is_used(name, make_setup):
    assert Pack(make_setup(MODULES[name])).selection.name == "graphs"


@pytest.mark.parametrize("only_short_batches", [False, True])
def test_a_graph_that_is_wrong_alike_in_every_lane_gives_way_to_plain_steps(
    only_short_batches, make_setup, series, monkeypatch
):
    class Wrong(graphs.GraphedStep):
        def __call__(self, indices, factors):
            stale = len(indices) < 32 or not only_short_batches
            super().__call__(indices[:1].expand_as(indices) if stale else indices, factors)

    monkeypatch.setattr(graphs, "GraphedStep", Wrong)
    setup = make_setup(MODULES["convolution"], optimizer="sgd", lr=0.05)
    chosen = Pack(setup).selection
    assert chosen.name == "separate" and "as a CUDA graph `" in chosen.reason
    check(setup, series, CUDNN_TOLERANCE)


def test_a_module_that_a_graph_was_captured_from_outlives_its_run(make_setup):
    setup, modules = make_setup(MODULES["convolution"]), []
    stepper = SeparateStepper(setup, lanes.Lanes(setup.build(0), 1), graphed=True)
    for seed, steps in enumerate(([0, 0], [6, 6], [0])):  # The short batch comes with a later run.
        stepper.lanes.load_module(0, setup.build(seed))
        modules.append(weakref.ref(stepper.lanes.modules[0]))
        stepper.train_epoch({0: Epoch(seed, 1, LaneSettings(0.01, 0, 1))}, steps)
    gc.collect()
    assert all(module() for module in modules)


def flat_lstm():
    """On a CPU, its weights lie as cuDNN would put them: in one block, in another order."""
    module = LongShortTerm()
    block, start = torch.zeros(4000), 0
    for parameter in reversed([*module.lstm.parameters()]):
        place = block[start : (start := start + parameter.numel())].view_as(parameter)
        parameter.data = place.copy_(parameter.data)
    return module


def test_recurrent_weights_stay_flat_in_every_lane(make_setup, series):
    def layout(module):
        (start,) = {each.untyped_storage().data_ptr() for each in module.lstm.parameters()}
        return [each.data_ptr() - start for each in module.lstm.parameters()]

    setup = make_setup(flat_lstm, optimizer="sgd", lr=0.05)
    pack = Pack(setup)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "RNN module weights")
        train_all(pack, range(3))
    assert pack.selection.slower_paths == {}
    assert [*map(layout, pack._stepper.lanes.modules.values())][:3] == [layout(setup.build(0))] * 3
    check(setup, series, CUDNN_TOLERANCE)


def test_flat_weights_that_train_otherwise_are_not_used(make_setup, series, monkeypatch):
    monkeypatch.setattr(lanes, "with_storage_from", lambda block, row: row.clone())
    setup = make_setup(flat_lstm, optimizer="sgd", lr=0.05)
    assert "recurrent weights are compacted" in Pack(setup).notes[0]
    check(setup, series, CUDNN_TOLERANCE)
