"""Modules that draw random numbers or differentiate their inputs stack, and train as they would."""

from functools import partial
from pkgutil import resolve_name

import numpy as np
import pytest
import torch
import yaml
from torch import distributions, nn
from torch.nn import functional

from harness.runs import results, train_all
from harness.tools import REPO
from seedsweep_core.catalogue import Recipe
from seedsweep_jobs.trainer.common.sampler import learning_rate
from seedsweep_jobs.trainer.torch_engine.checks.selection import STACK_LIMITS
from seedsweep_jobs.trainer.torch_engine.devices import seed_globals
from seedsweep_jobs.trainer.torch_engine.pack import Pack
from seedsweep_jobs.trainer.torch_engine.problems import problem_for
from seedsweep_jobs.trainer.torch_engine.steps.forward import supplied
from seedsweep_jobs.trainer.torch_engine.steps.noise import LaneNoise, PackNoise
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

EXAMPLES = ["vae", "pinn", "gpt", "hugging-face"]
TRAINING_ROWS = 52  # Three batches of 16, and a short one.


@pytest.fixture(autouse=True)
def narrow_packs(monkeypatch):
    """Each width that a pack passes through has its own recordings, which take time."""
    monkeypatch.setitem(STACK_LIMITS, "cpu", (2**30, 1))


def setup_of(factory, data, device, **recipe):
    arrays = {
        f"named/{name.removesuffix('_train')}": each[:100].astype(
            np.float32 if each.dtype.kind == "f" else np.int64
        )
        for name, each in data.items()
    }
    problem = problem_for(arrays | {"borders": np.array([TRAINING_ROWS, 76, 100])}, 0, 0, device)
    recipe |= {"epochs": 2, "batch_size": 16, "patience": 0}
    return TrainingSetup(factory, problem, Recipe(**recipe))


def plain_loop(pack, seed):
    """torch.optim on an ordinary module, which is given the noise that the engine draws."""
    setup, stepper = pack._setup, pack._stepper
    recipe, module, stacked = setup.recipe, setup.build(seed), pack.selection.name == "stacked"
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}
    own = {"momentum": recipe.momentum} if recipe.optimizer == "sgd" else {"eps": recipe.eps}
    optimizer = kind[recipe.optimizer](module.parameters(), weight_decay=recipe.weight_decay, **own)
    together = stacked and isinstance(stepper.noise, PackNoise)
    noise = (PackNoise if together else LaneNoise)(
        1, pack.selection.traits.noise_size, setup.device
    )
    for epoch in range(1, recipe.epochs + 1):
        optimizer.param_groups[0]["lr"] = learning_rate(recipe, epoch)
        drawn = setup._draw(seed, epoch)
        seed_globals(drawn.dropout, setup.device)
        if not together:
            noise.seed(0, drawn.dropout)
        for step, rows in enumerate(setup.order(seed, epoch).to(setup.device).split(16)):
            keys = torch.from_numpy(drawn.noise_keys[step : step + 1]).to(setup.device)
            noise.draw(keys if together else [0])
            with supplied(noise.values[0]) if stacked else torch.enable_grad():
                figures = module.loss(setup.problem.batch(rows))
            optimizer.zero_grad()
            (figures["loss"] if isinstance(figures, dict) else figures).backward()
            if recipe.max_grad_norm:
                nn.utils.clip_grad_norm_(module.parameters(), recipe.max_grad_norm)
            optimizer.step()
    return module


def check(setup, seeds):
    """Returns the pack, after checking a seed against itself alone and against a plain loop."""
    pack, states = Pack(setup), {}
    test_scores = pack._evaluator.test_scores

    def keep_state(module, seed):
        states[seed] = {name: each.clone() for name, each in module.state_dict().items()}
        return test_scores(module, seed)

    pack._evaluator.test_scores = keep_state
    together = results(train_all(pack, range(seeds)))
    assert len({scores["loss"] for scores, *_ in together.values()}) == seeds
    expected = plain_loop(pack, seed := seeds - 1).state_dict()
    torch.testing.assert_close(states[seed], expected, rtol=1e-4, atol=2e-5)
    assert results(train_all(pack, [seed]))[seed] == together[seed]
    return pack


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_has_its_own_bits_and_the_updates_of_a_plain_loop(name, device, monkeypatch):
    folder = REPO / "examples" / name
    (source,) = folder.glob("*.py")
    assert len(source.read_text().splitlines()) < 60
    monkeypatch.syspath_prepend(folder)
    (experiment,) = yaml.safe_load((folder / "sweep.yaml").read_text())["spec"]["experiments"]
    factory, data = (resolve_name(experiment[each]) for each in ("model", "dataset"))
    # With Adam's usual `eps`, a gradient that is only rounding error would take a full step.
    setup = setup_of(factory, data(), device, **experiment["params"], eps=1e-4)
    pack = check(setup, seeds=4)
    if name != "hugging-face":
        assert (pack.selection.name, pack.selection.reason) == ("stacked", None)
        assert pack._stepper.validator


def slope(outputs, inputs):
    return torch.autograd.grad(outputs.sum(), inputs, create_graph=True)[0]


def by_assignment(self, x):
    x.requires_grad = True
    assert x.requires_grad
    return slope(self.net(x), x)


def gradient_penalty(self, x):
    share = torch.rand(len(x), 1, device=x.device)
    mixed = (share * x + (1 - share) * self.net(x)).requires_grad_(True)
    return slope(self.net(mixed), mixed).norm(dim=1) - 1


def on_a_new_grid(self, x):
    grid = torch.linspace(0, 1, 8, device=x.device, requires_grad=True)
    return slope(slope(self.net(grid.view(4, 2)), grid), grid)


def adversarial(self, x):
    shift = torch.zeros_like(x).uniform_(-0.1, 0.1).requires_grad_()
    (direction,) = torch.autograd.grad(self.net(x + shift).square().sum(), [shift])
    return self.net(x + 0.1 * direction)


def with_an_unused_input(self, x):
    x, unused = x.clone().detach().requires_grad_(True), torch.randn_like(x, requires_grad=True)
    y = self.net(x)
    found = torch.autograd.grad([y], [x, unused], [y.detach()], True, True, allow_unused=True)
    assert found[1] is None
    return found[0]


def mixup(self, x):
    share = distributions.Beta(*x.new_ones(2)).sample()
    return self.net(share * x + (1 - share) * x[torch.randperm(len(x), device=x.device)])


def variational(self, x):
    posterior = distributions.Normal(self.net(x), functional.softplus(self.net(-x)))
    likelihood = distributions.Bernoulli(logits=self.net(posterior.rsample()))
    prior = distributions.Normal(torch.zeros_like(x), torch.ones_like(x))
    return distributions.kl_divergence(posterior, prior) - likelihood.log_prob(torch.bernoulli(x))


def reinforce(self, x):
    policy = distributions.Categorical(logits=self.net(x))
    return policy.log_prob(action := policy.sample()) * x.gather(1, action[:, None])[:, 0]


PENALTIES = {
    **{each.__name__: each for each in (by_assignment, gradient_penalty, on_a_new_grid)},
    **{each.__name__: each for each in (adversarial, with_an_unused_input)},
    **{each.__name__: each for each in (mixup, variational, reinforce)},
    "on a buffer": lambda self, x: slope(self.net(self.buffer), self.buffer),
    "on an attribute": lambda self, x: slope(self.net(self.attribute), self.attribute),
    "autograd.functional": lambda self, x: torch.autograd.functional.jacobian(self.net, x[0], True),
    "torch.func": lambda self, x: torch.vmap(torch.func.hessian(self.net))(x),
    "cross-entropy": lambda self, x: functional.binary_cross_entropy(self.net(x).sigmoid(), x),
}


class Penalised(nn.Module):
    def __init__(self, penalty):
        super().__init__()
        self.penalty = penalty
        self.net = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2))
        self.register_buffer("buffer", torch.rand(5, 2, requires_grad=True))
        self.attribute = torch.linspace(0, 1, 2, requires_grad=True)

    def loss(self, batch):
        return self.penalty(self, batch["x"]).square().mean() + self.net(batch["x"]).square().mean()


def penalised(penalty, device):
    data = {"x": np.random.default_rng(0).random((100, 2))}
    return setup_of(partial(Penalised, penalty), data, device, optimizer="sgd", lr=0.02)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize("name", PENALTIES)
def test_noise_and_input_gradients_stack_as_people_write_them(name, device):
    pack = check(penalised(PENALTIES[name], device), seeds=2)
    assert pack.selection.reason is None and pack._stepper.validator


@pytest.mark.parametrize("penalty", [gradient_penalty, variational])
def test_they_stack_on_the_paths_of_a_gpu(penalty, device, gpu_paths):
    pack = check(penalised(penalty, device), seeds=2)
    assert (pack.selection.reason, pack.selection.slower_paths) == (None, {})


def test_validation_has_new_noise_for_each_seed_epoch_and_batch(device, train):
    class Draws(Penalised):
        def loss(self, batch):
            return {"loss": super().loss(batch), "drawn": torch.rand((), device=device)}

    setup = penalised(lambda self, x: x, device)
    setup = TrainingSetup(partial(Draws, lambda self, x: x), setup.problem, setup.recipe)
    runs = train(setup, [0, 1]).values()
    assert len({v for run in runs for n in ("train", "val") for v in run.series[f"{n}_drawn"]}) == 8


def test_a_seed_that_diverges_does_not_stop_its_pack(device, train):
    def sometimes_nan():
        module = Penalised(PENALTIES["cross-entropy"])
        module.net[0].weight.data *= float("nan") if torch.initial_seed() == unlucky else 1
        return module

    setup = penalised(None, device)
    setup.new_module(2)
    unlucky = torch.initial_seed()
    runs = train(TrainingSetup(sometimes_nan, setup.problem, setup.recipe), range(3))
    assert {seed: run.diverged for seed, run in runs.items()} == {0: False, 1: False, 2: True}


@pytest.mark.parametrize("training", [True, False])
def test_noise_that_a_module_fixes_with_a_seed_stays_fixed(training, device):
    class Fixes(Penalised):
        def loss(self, batch):
            with torch.random.fork_rng(enabled=self.training == training):
                if self.training == training:
                    torch.manual_seed(0)
                return {"loss": super().loss(batch), "drawn": torch.rand((), device=device)}

    setup = penalised(None, device)
    pack = Pack(TrainingSetup(partial(Fixes, lambda self, x: x), setup.problem, setup.recipe))
    first, second = train_all(pack, [0])[0].series["train_drawn" if training else "val_drawn"]
    assert first == second and (pack.selection.name == "stacked") != training


def calls_backward(self, x):
    x.requires_grad_().sum().backward()
    return x.grad


@pytest.mark.parametrize(
    ("penalty", "words", "line"),
    [
        (lambda self, x: torch.poisson(x), "random numbers in a way that", "torch.poisson(x)"),
        (calls_backward, "it calls `backward` itself", ".sum().backward()"),
        (lambda self, x: x * x.max().item(), "reads a tensor's value", "x.max().item()"),
    ],
)
def test_the_reason_not_to_stack_quotes_the_users_line(penalty, words, line, device):
    reason = Pack(penalised(penalty, device)).selection.reason
    assert words in reason and "(test_research_models.py, line " in reason and line in reason
