"""Test scores by epoch, gradient norms and sharpness are right, and change no score."""

import numpy as np
import pytest
import torch
from torch.nn.functional import mse_loss

from harness.modules import MODULES, AlongTime
from harness.runs import train_all
from seedsweep_jobs.trainer.common.streams import Purpose, stream
from seedsweep_jobs.trainer.torch_engine.pack import Pack

ALL = {"test_epochs": [1, 2, 4], "gradient_norms": True, "sharpness": True}


@pytest.mark.parametrize("name", ["nlinear", "batch norm", "dropout", "convolution with dropout"])
@pytest.mark.parametrize("patience", [0, 2])
def test_measuring_changes_no_score(name, patience, make_setup, train):
    recipe = {"epochs": 5, "patience": patience, "lr": 0.03}
    plain = train(make_setup(MODULES[name], **recipe), range(3))
    for seed, run in train(make_setup(MODULES[name], **recipe, **ALL), range(3)).items():
        assert (run.scores, run.val_loss) == (plain[seed].scores, plain[seed].val_loss)
        assert abs(run.sharpness) < 1e-3
        assert len(run.series["gradient_norm_variance"]) == run.epochs


@pytest.mark.parametrize("patience", [0, 1, 100])
def test_the_score_at_an_epoch_is_that_of_a_run_that_ends_there(patience, make_setup, train):
    def runs(**recipe):
        return train(
            make_setup(MODULES["batch norm"], patience=patience, lr=0.1, **recipe), range(6)
        )

    whole = runs(epochs=6, test_epochs=[2, 4, 6])
    assert not patience or any(run.best_epoch < 6 for run in whole.values())
    for epochs in (2, 4, 6):
        for seed, run in runs(epochs=epochs).items():
            assert whole[seed].epoch_scores[epochs] == run.scores


def test_norms_and_sharpness_equal_their_definitions(make_setup, train):
    setup = make_setup(AlongTime, epochs=1, optimizer="sgd", weight_decay=0.5, **ALL)
    module, norms = setup.build(7), []
    optimizer = torch.optim.SGD(module.parameters(), 0.01, 0.9, weight_decay=0.5)
    for indices in setup.order(7, 1).to(setup.device).split(32):
        inputs, targets = setup.problem.batch(indices).values()
        optimizer.zero_grad()
        mse_loss(module(inputs), targets).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(module.parameters(), np.inf).item())
        optimizer.step()
    run = train(setup, [6, 7])[7]
    assert run.series["gradient_norm_mean"] == pytest.approx([np.mean(norms)], rel=1e-4)
    assert run.series["gradient_norm_variance"] == pytest.approx([np.var(norms)], rel=1e-3)

    # So small a move changes the loss by its product with the gradient. In float32, rounding
    # would be as large as the result.
    indices = torch.tensor(setup.problem.samples["validation"], device=setup.device)
    inputs, targets = setup.problem.batch(indices).values()
    loss = mse_loss(module.double()(inputs.double()), targets.double())
    gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*module.parameters()])])
    moves = np.random.default_rng(stream(7, Purpose.SHARPNESS)).normal(size=(10, len(gradient)))
    moves *= 1e-4 / np.linalg.norm(moves, axis=1, keepdims=True)
    expected = (moves @ gradient.cpu().numpy()).mean() / loss.item()
    assert run.sharpness == pytest.approx(expected, abs=1e-9)
    assert abs(expected) > 2e-8


def test_a_module_that_insists_on_float32_keeps_its_score(make_setup):
    class Insists(AlongTime):
        def inside(self, hidden):
            return hidden.float()

    pack = Pack(make_setup(Insists, sharpness=True))
    (run,) = train_all(pack, [0]).values()
    assert run.scores and run.sharpness is None
    assert "no sharpness" in pack.notes[-1]
