"""The written-out GRU is torch's."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from harness.modules import MODULES
from seedsweep_jobs.trainer.torch_engine.devices import use_device
from seedsweep_jobs.trainer.torch_engine.pack import Pack
from seedsweep_jobs.trainer.torch_engine.steps.layers import unfused_layers
from seedsweep_jobs.trainer.torch_engine.steps.sampling import SuppliedNoise

SIZES = st.integers(1, 5)
FLAGS = dict.fromkeys(["bias", "batch_first", "bidirectional"], st.booleans())


@pytest.fixture
def device():
    return use_device("cpu")


@given(
    st.tuples(SIZES, SIZES, SIZES),
    st.fixed_dictionaries({"hidden_size": SIZES, "num_layers": st.integers(1, 3), **FLAGS}),
)
def test_states_and_gradients_are_torchs(shape, options):
    torch.manual_seed(0)
    gru = nn.GRU(shape[-1], **options).double()
    values = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    first = torch.randn_like(gru(values)[1], requires_grad=True)
    with unfused_layers():
        ours = gru(values, first)
    theirs, leaves = gru(values, first), [values, first, *gru.parameters()]
    torch.testing.assert_close(ours, theirs)
    weights = [torch.randn_like(each) for each in ours]
    torch.testing.assert_close(
        *(torch.autograd.grad(each, leaves, weights) for each in (ours, theirs))
    )


@pytest.mark.parametrize(("training", "drops"), [(True, 2), (False, 0)])
def test_dropout_comes_between_layers_in_training(training, drops):
    gru = nn.GRU(3, 5, num_layers=3, dropout=0.5).train(training)
    with SuppliedNoise(None) as dropout, unfused_layers():
        gru(torch.ones(7, 2, 3))
    assert dropout.used == drops * 7 * 2 * 5


@pytest.mark.parametrize("name", ["gru", "deep gru", "gru with dropout"])
def test_a_gru_is_stacked_on_a_cpu(name, make_setup):
    selection = Pack(make_setup(MODULES[name])).selection
    assert (selection.name, selection.reason) == ("stacked", None)


def test_a_packed_sequence_still_trains(make_setup, train):
    class Packs(MODULES["gru"]):
        def inside(self, hidden):
            packed = nn.utils.rnn.pack_padded_sequence(hidden, [3] * len(hidden), batch_first=True)
            return nn.utils.rnn.pad_packed_sequence(self.gru(packed)[0], batch_first=True)[0]

    packed, plain = (train(make_setup(each), [0])[0] for each in (Packs, MODULES["gru"]))
    assert packed.train_loss == pytest.approx(plain.train_loss, rel=1e-3)
