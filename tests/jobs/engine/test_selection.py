"""What the engine spends on getting to know a module, and what it then chooses."""

import numpy as np
import pytest
import torch
from torch import nn

from harness.modules import AlongTime, Recurrent, attention, wide
from seedsweep_core.catalogue import Recipe
from seedsweep_jobs.trainer.torch_engine.checks.inspection import inspect
from seedsweep_jobs.trainer.torch_engine.cpu.matmul import onednn_is_faster
from seedsweep_jobs.trainer.torch_engine.devices import use_device
from seedsweep_jobs.trainer.torch_engine.pack import Pack
from seedsweep_jobs.trainer.torch_engine.problems import problem_for
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup


@pytest.fixture
def device():
    return use_device("cpu")


@pytest.mark.parametrize("insists", [False, True])
def test_a_large_module_is_sized_from_a_few_samples_unless_it_needs_more(insists, make_setup):
    seen = set()

    class Large(AlongTime):
        def inside(self, hidden):
            assert len(hidden) == 32 or not insists
            seen.add(len(hidden))
            return hidden[..., None].repeat(1, 1, 1, 5000).tanh().mean(-1)

    setup = make_setup(Large, drop_last=insists)
    selection = Pack(setup).selection
    assert (selection.name, max(seen)) == ("separate", 32 if insists else 2)
    assert selection.traits.lane_bytes == pytest.approx(inspect(setup, 32).lane_bytes, rel=0.01)


def test_lanes_that_leave_the_cache_still_share_a_step(make_setup):
    selection = Pack(make_setup(lambda: AlongTime(nn.ReLU(), width=4096))).selection
    assert 3 < selection.traits.lane_bytes / 2**20 < 4
    assert (selection.name, selection.width) == ("stacked", 4)


def test_only_short_attention_is_written_out_and_only_for_its_own_experiment(make_setup, device):
    def encoder():
        layer = nn.TransformerEncoderLayer(4, 1, 4, batch_first=True)
        return nn.Sequential(layer, nn.Flatten(), nn.LazyLinear(1))

    inputs = np.zeros((6, 300, 4), np.float32)
    arrays = {"inputs": inputs, "targets": inputs[:, 0, :1], "borders": np.array([2, 4, 6])}
    long = TrainingSetup(encoder, problem_for(arrays, 0, 0, device), Recipe(epochs=1))
    for other in (long, make_setup(AlongTime)):
        Pack(make_setup(lambda: attention(0.1)))
        assert torch.backends.cuda.flash_sdp_enabled() == (not onednn_is_faster())
        Pack(other)
        assert torch.backends.cuda.flash_sdp_enabled()


def test_only_large_products_go_to_onednn(make_setup):
    large = "onednn" if onednn_is_faster() else "default"
    for factory, library in ((Recurrent, "default"), (wide, large), (AlongTime, "default")):
        assert Pack(make_setup(factory)).description["environment"]["matrix_products"] == library
