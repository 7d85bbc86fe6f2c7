"""Under stacking, each of torch's random functions keeps its distribution, type and gradient."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions as d
from torch import nn
from torch.nn import functional

from seedsweep_jobs.trainer.torch_engine.steps.noise import LaneNoise
from seedsweep_jobs.trainer.torch_engine.steps.sampling import SuppliedNoise

N = 4000
WEIGHTS = torch.tensor([1.0, 0, 3, 2])


def filled_without_using_the_result(like):
    values = torch.empty(N)
    values.normal_(1, 2)
    return values + 0


# Each takes a tensor of N values of 0.3, which is stacked.
SAMPLERS = {
    "rand": lambda x: torch.rand(N),
    "rand with a size": lambda x: torch.rand(size=(2, N), dtype=torch.float64, device=x.device),
    "rand in bfloat16": lambda x: torch.rand(N, dtype=torch.bfloat16).float().mul(4).floor(),
    "randn": lambda x: torch.randn(2, N),
    "rand_like": torch.rand_like,
    "randn_like": lambda x: torch.randn_like(x.long(), dtype=torch.float32),
    "randint": lambda x: torch.randint(5, (N,)),
    "randint from": lambda x: torch.randint(-3, 2**40, [N]),
    "randint by name": lambda x: torch.randint(low=2, high=6, size=(N,), dtype=torch.int32),
    "randint_like": lambda x: torch.randint_like(x, 1, high=4),
    "randperm": lambda x: (torch.randperm(N) - torch.arange(N)).abs(),
    "bernoulli": torch.bernoulli,
    "bernoulli method": lambda x: x.bernoulli(0.8),
    "normal": lambda x: torch.normal(x, 2.0),
    "normal with a size": lambda x: torch.normal(1.0, 0.1, size=(N,)),
    "normal by name": lambda x: torch.normal(mean=0.0, std=x),
    "multinomial": lambda x: torch.multinomial(WEIGHTS, N, replacement=True),
    "without replacement": lambda x: WEIGHTS.expand(N, 4).multinomial(2)[:, 1],
    "uniform_": lambda x: torch.zeros(N).uniform_(-2, to=3),
    "normal_": lambda x: x.new(N).normal_(std=3),
    "normal_ as a statement": filled_without_using_the_result,
    "bernoulli_": lambda x: torch.empty(N, dtype=torch.bool).bernoulli_(x),
    "random_": lambda x: torch.empty_like(x).random_(2, 9),
    "geometric_": lambda x: x.clone().geometric_(0.2),
    "log_normal_": lambda x: x.clone().log_normal_(),
    "init.uniform_": lambda x: nn.init.uniform_(torch.empty(N), b=2),
    "gumbel_softmax": lambda x: functional.gumbel_softmax(WEIGHTS.expand(N, 4), 0.5)[:, 0],
    "hard gumbel": lambda x: functional.gumbel_softmax(WEIGHTS.expand(N, 4), hard=True).argmax(1),
    "Normal": lambda x: d.Normal(x, 2).sample(),
    "Normal.rsample": lambda x: d.Normal(x, x).rsample((2,)),
    "Uniform": lambda x: d.Uniform(0, x).sample(),
    "Bernoulli": lambda x: d.Bernoulli(logits=x).sample(),
    "Categorical": lambda x: d.Categorical(WEIGHTS * x[:, None]).sample(),
    "Exponential": lambda x: d.Exponential(x).rsample(),
    "Laplace": lambda x: d.Laplace(x, x).rsample(),
    "Cauchy": lambda x: d.Cauchy(x, 2).rsample(),
    "Gumbel": lambda x: d.Gumbel(x, 2).rsample(),
    "Gamma": lambda x: d.Gamma(x, 2).rsample(),
    "larger Gamma": lambda x: d.Gamma(10 * x, 2).rsample(),
    "Beta": lambda x: d.Beta(0.4, 2.0).sample((N,)),
    "Dirichlet": lambda x: d.Dirichlet(WEIGHTS + x[:, None]).rsample()[:, 0],
    "StudentT": lambda x: d.StudentT(10 * x).rsample(),
    "RelaxedBernoulli": lambda x: d.RelaxedBernoulli(x + 1, x).rsample(),
    "MultivariateNormal": lambda x: d.MultivariateNormal(
        x[:2], scale_tril=torch.ones(2, 2).tril()
    ).rsample((N,))[:, 1],
}


def stacked(function, given):
    """The results of two lanes, for an input of [2, ...]."""
    with SuppliedNoise(None) as counter:
        function(given[0])
    noise = LaneNoise(2, counter.used, torch.device("cpu"))
    for lane in (0, 1):
        noise.seed(lane, np.random.SeedSequence(lane))
    noise.draw([0, 1])

    def one_lane(values, row):
        with SuppliedNoise(row):
            return function(values)

    return torch.vmap(one_lane)(given, noise.values)


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setattr(d.Distribution, "_validate_args", False)
    torch.manual_seed(0)


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_random_function_keeps_its_distribution_and_lanes_are_independent(name):
    given = torch.full((2, N), 0.3)
    (first, second), torchs = stacked(SAMPLERS[name], given), SAMPLERS[name](given[0])
    assert (first.shape, first.dtype) == (torchs.shape, torchs.dtype)
    first, second, torchs = (each.double().flatten() for each in (first, second, torchs))
    assert stats.ks_2samp(first, torchs, method="asymp").pvalue > 1e-3
    assert name == "randperm" or abs(stats.spearmanr(first, second).statistic) < 4 / N**0.5


@pytest.mark.parametrize(
    ("family", "slope_of_the_mean"),
    [
        (lambda x: d.Normal(2 * x, x), 2),
        (lambda x: d.Gamma(x, 2), 1 / 2),
        (lambda x: d.Beta(x, 2), 2 / 2.3**2),
    ],
)
def test_a_reparametrised_sample_has_the_right_gradient(family, slope_of_the_mean):
    given = torch.full((2, 5 * N), 0.3, requires_grad=True)
    stacked(lambda x: family(x).rsample(), given).sum().backward()
    assert given.grad.mean().item() == pytest.approx(slope_of_the_mean, rel=0.03)


@pytest.mark.parametrize("word", [-(2**15), -1, 0, 2**15 - 1])
def test_the_most_extreme_bits_give_values_within_the_support(word):
    low = -1 if word % 2 else 0
    noise = torch.tensor([low, word] * 8, dtype=torch.int16)
    with SuppliedNoise(noise):
        uniform = [torch.rand(1, dtype=each) for each in (torch.float32, torch.bfloat16)]
        finite = [torch.randn(1), torch.empty(1).exponential_().log()]
        never, always = torch.bernoulli(torch.tensor([0.0, 1.0]))
    assert all(0 <= each < 1 for each in uniform) and all(map(torch.isfinite, finite))
    assert (never, always) == (0, 1)
