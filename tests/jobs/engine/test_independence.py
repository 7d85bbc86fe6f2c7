"""A seed's result is its own: lane, pack-mates and pack width change no bit of it."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from harness.modules import MODULES, AdaptivePool, AlongTime
from seedsweep_jobs.trainer.common.run import Run
from seedsweep_jobs.trainer.torch_engine.pack import Pack
from seedsweep_jobs.trainer.torch_engine.problems import problem_for
from seedsweep_jobs.trainer.torch_engine.steps.layers import unfused_layers
from seedsweep_jobs.trainer.torch_engine.steps.noise import LaneNoise
from seedsweep_jobs.trainer.torch_engine.steps.sampling import SuppliedNoise
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup


def bits(run):
    return run.scores, run.train_loss, run.val_loss, run.best_epoch


@pytest.mark.parametrize("name", MODULES)
def test_a_seed_has_the_same_bits_alone_and_in_any_pack(name, make_setup, train):
    def runs(seeds, **limits):
        return train(make_setup(MODULES[name], epochs=4, patience=1, lr=0.03), seeds, **limits)

    together = runs(range(15))
    refilled = runs([14, 40, 7, 41, 3], at_once=3)
    for seed in (3, 7, 14):
        assert bits(together[seed]) == bits(refilled[seed])
    assert bits(runs([7])[7]) == bits(together[7])
    assert len({run.scores["mae"] for run in together.values()}) == 15


@pytest.mark.parametrize(
    "activation",
    [
        *(nn.GELU, nn.Mish, nn.ELU, nn.Softplus, nn.Hardswish, nn.Tanh, nn.Sigmoid, nn.LogSigmoid),
        *(nn.GLU, nn.Softsign, lambda: nn.SiLU(inplace=True), lambda: nn.GELU("tanh")),
    ],
)
def test_no_activation_rounds_a_lane_differently(activation, make_setup, train):
    def runs(seeds):
        def module():
            return AlongTime(activation(), nn.LazyLinear(22), width=22)

        return train(make_setup(module, epochs=2, batch_size=5), seeds)

    together = runs(range(12))
    assert all(bits(runs([seed])[seed]) == bits(together[seed]) for seed in (0, 11))


@pytest.mark.parametrize(
    "name",
    [
        *("nlinear", "wide", "batch norm", "dropout", "tied", "silu"),
        *("attention with dropout", "attention weights", "noisy"),
    ],
)
def test_ordinary_modules_are_stacked(name, make_setup):
    selection = Pack(make_setup(MODULES[name])).selection
    assert (selection.name, selection.reason) == ("stacked", None)
    assert selection.width >= 8


@pytest.mark.parametrize(
    ("name", "reason", "graphs"),
    [
        ("convolution", "convolutions", True),
        ("convolution with dropout", "convolutions", True),
        ("lstm", "cannot run `", True),
        ("counts", "it draws random numbers in a way that is not supported", True),
        ("running mean", "replaces", True),
        ("branches", "it reads a tensor's value", False),
        ("random projection", "neither a parameter nor a buffer", False),
        ("warms up", "changes `steps`", False),
        ("coin", "random numbers outside", False),
    ],
)
def test_other_modules_say_why_not(name, reason, graphs, make_setup, device):
    selection = Pack(make_setup(MODULES[name])).selection
    assert selection.name == ("graphs" if graphs and device.type == "cuda" else "separate")
    assert reason in selection.reason


def test_a_diverging_seed_is_reported_and_leaves_its_mates_alone(make_setup, train):
    def sometimes_huge():
        module = AlongTime(nn.ReLU(), nn.Linear(128, 128), width=128)
        module.last.weight.data *= 1e30 if torch.rand(()) < 0.4 else 1
        return module

    runs = train(make_setup(sometimes_huge), range(10))
    healthy = [seed for seed, run in runs.items() if not run.diverged]
    assert 0 < len(healthy) < 10
    assert all(run.epochs == 1 and not run.scores for run in runs.values() if run.diverged)
    apart = train(make_setup(sometimes_huge), healthy)
    assert [bits(apart[seed]) for seed in healthy] == [bits(runs[seed]) for seed in healthy]


def test_a_lane_that_has_been_idle_takes_a_seed_as_if_new(make_setup, train):
    pack = Pack(setup := make_setup(AlongTime))
    full = pack.selection.stepper_for(pack.width)
    pack.selection.stepper_for = lambda *_: full
    arrivals = iter([[0], [1]])
    late = {run.seed: run for run in pack.train(lambda _: next(arrivals, []))}[1]
    assert bits(late) == bits(train(setup, [1])[1])


def test_an_operation_without_a_deterministic_kernel_still_trains(make_setup, train, device):
    assert Pack(make_setup(AdaptivePool)).selection.deterministic == (device.type == "cpu")
    run = train(make_setup(AdaptivePool), [0])[0]
    assert run.train_loss[-1] < run.train_loss[0]


@pytest.mark.parametrize("p", [0.1, 0.9])
def test_supplied_dropout_drops_its_share_anew_and_keeps_the_mean(p, device):
    noise, outputs = LaneNoise(2, 200_000, device), []
    for lane in (0, 1):
        noise.seed(lane, np.random.SeedSequence(lane))
    for _ in range(2):
        noise.draw([0, 1])
        for values in noise.values:
            with SuppliedNoise(values):
                outputs += [nn.Dropout(p)(torch.ones(100_000, device=device)) for _ in range(2)]
    for output in outputs:
        assert (output == 0).float().mean().item() == pytest.approx(p, abs=0.005)
        assert output.mean().item() == pytest.approx(1, abs=0.04)
    assert (torch.corrcoef(torch.stack(outputs)).cpu() - torch.eye(8)).abs().max() < 0.02


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True, "scale": 0.3},
        {"attn_mask": torch.arange(30).view(5, 6) % 4 > 0},
        {"attn_mask": torch.arange(30).view(5, 6) > 7},  # The first query sees nothing.
        {"attn_mask": torch.linspace(-2, 2, 6)[None]},
    ],
)
def test_attention_with_supplied_dropout_is_torchs_with_some_weights_dropped(options):
    torch.manual_seed(0)
    query, key, value = torch.randn(2, 3, 5, 4), torch.randn(2, 3, 6, 4), torch.eye(6)[None, None]
    attend, noise = nn.functional.scaled_dot_product_attention, torch.randint(-9, 9, (180,)).short()
    with SuppliedNoise(noise), unfused_layers():
        weights = attend(query, key, value, dropout_p=0.5, **options)
    expected = attend(query, key, value.expand(2, 3, 6, 6), **options)
    torch.testing.assert_close(weights, 2 * expected * (noise >= 0).view_as(expected))


def test_dropout_masks_change_from_step_to_step_and_between_seeds(make_setup, device):
    class Watches(AlongTime):
        def __init__(self):
            super().__init__(nn.Dropout(0.5))
            self.register_buffer("kept", torch.zeros(20))

        def inside(self, hidden):
            self.kept.add_(self.middle(torch.ones_like(self.kept)) * self.training / 2)
            return hidden

    pack = Pack(make_setup(Watches, batch_size=2))
    pack._assign_lanes([Run(seed) for seed in [0, 1]])
    pack._advance()
    stepper = pack._stepper
    kept = stepper.lanes.buffers["kept"][:2] / len(stepper.setup.batch_sizes)
    assert pack.selection.name == "stacked"
    assert ((kept > 0.3) & (kept < 0.7)).all()
    assert not torch.equal(*kept)


def test_images_are_classified(make_setup, train, device):
    generator = np.random.default_rng(0)
    labels = np.arange(300) % 3
    images = generator.integers(0, 200, (300, 3, 8, 8), np.uint8)
    images[np.arange(300), labels] += 50
    scaling = {"mean": np.full((3, 1, 1), 116, "f"), "scale": np.full((3, 1, 1), 62, "f")}
    arrays = {"inputs": images, "targets": labels, "borders": np.array([200, 240, 300]), **scaling}
    recipe = make_setup(None).recipe
    for first in (lambda: nn.Conv2d(3, 3, 1), nn.Identity):

        def network(first=first):
            return nn.Sequential(first(), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(192, 3))

        setup = TrainingSetup(network, problem_for(arrays, 0, 0, device), recipe)
        runs = train(setup, range(3))
        assert min(run.scores["accuracy"] for run in runs.values()) > 0.9
        assert bits(train(setup, [2])[2]) == bits(runs[2])


def test_an_output_of_the_wrong_shape_is_refused(make_setup):
    with pytest.raises(ValueError, match=r"returned shape \[32, 24, 1\]; this data needs"):
        Pack(make_setup(lambda: nn.Linear(3, 1)))


def test_the_engine_needs_only_torch_and_numpy():
    program = (
        "import sys, seedsweep_jobs.trainer.main, seedsweep_jobs.trainer.torch_engine.backend,"
        "seedsweep_jobs.models.nlinear;"
        "print({'pydantic', 'yaml', 'pandas', 'boto3', 'safetensors', 'torch._dynamo'}"
        " & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
