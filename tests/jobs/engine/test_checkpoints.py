"""A run that goes on from a checkpoint ends with the bits of one that was never stopped."""

import io
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.modules import MODULES
from harness.runs import interrupted, results, saved
from seedsweep_jobs.trainer.common import checkpoint
from seedsweep_jobs.trainer.common.run import Run
from seedsweep_jobs.trainer.torch_engine.pack import Pack

RUN = Run(3, {"val_loss": [0.5]}, state={"weights": np.arange(40, dtype=np.uint8)})


@pytest.mark.parametrize(
    "name", ["nlinear", "batch norm", "dropout", "convolution with dropout", "running mean"]
)
def test_resumed_runs_have_the_same_bits(name, make_setup, train):
    recipe = {"epochs": 6, "patience": 2, "lr": 0.03, "test_epochs": [1, 4], "gradient_norms": True}
    setup = make_setup(MODULES[name], **recipe)
    whole = train(setup, range(3))
    for epochs in (1, 3):
        resumed = interrupted(lambda: Pack(setup), range(3), after=epochs)
        assert results(resumed) == results(whole)


def test_a_module_with_state_of_its_own_has_no_checkpoints(make_setup):
    pack = Pack(make_setup(MODULES["warms up"]))
    pack._assign_lanes([Run(0)])
    assert list(pack.checkpoints()) == []


def test_other_hardware_or_another_seed_starts_again():
    content = saved(RUN, {"device": "A100"})
    assert checkpoint.read(io.BytesIO(content), 3, {"device": "A100"}).series == RUN.series
    with pytest.raises(checkpoint.Unusable, match="other hardware"):
        checkpoint.read(io.BytesIO(content), 3, {"device": "H100"})
    with pytest.raises(checkpoint.Unusable, match="damaged"):
        checkpoint.read(io.BytesIO(content), 4, {"device": "A100"})


def test_a_reworded_reason_does_not_discard_a_checkpoint():
    before, after = ({"environment": {"not_stacked_because": words}} for words in ("old", "new"))
    assert checkpoint.read(io.BytesIO(saved(RUN, before)), 3, after).series == RUN.series


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_checkpoint_is_refused_or_harmless(data):
    content = bytearray(saved(RUN, {}))
    place = data.draw(st.integers(0, len(content) - 1))
    content[place] ^= data.draw(st.integers(1, 255))
    try:
        run = checkpoint.read(
            io.BytesIO(content[: data.draw(st.sampled_from([None, place]))]), 3, {}
        )
    except checkpoint.Unusable:
        return
    assert run.series == RUN.series
    np.testing.assert_equal(run.state, RUN.state)


def test_loading_runs_no_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    inside = replace(RUN, state={"weights": np.array([Touches()])})
    for content in (pickle.dumps(Touches()), saved(inside, {})):
        with pytest.raises(checkpoint.Unusable):
            checkpoint.read(io.BytesIO(content), 3, {})
    assert not (tmp_path / "ran").exists()
