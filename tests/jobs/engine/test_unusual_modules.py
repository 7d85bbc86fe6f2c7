"""Modules that a plain loop trains, and that stacking would get wrong without a word."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from harness.modules import CHANNELS, AlongTime
from harness.plain_loop import check
from seedsweep_jobs.trainer.torch_engine.devices import use_device
from seedsweep_jobs.trainer.torch_engine.pack import Pack
from seedsweep_jobs.trainer.torch_engine.steps.sampling import SuppliedNoise


def module_with(inside=lambda self, hidden: hidden, prepare=None, **parts):
    def build():
        module = type("Unusual", (AlongTime,), {"inside": inside})()
        for name, make in parts.items():
            setattr(module, name, make())
        if prepare:
            prepare(module)
        return module

    return build


def reverse_gradient(self, hidden):
    if hidden.requires_grad:
        hidden.register_hook(torch.neg)
    return hidden


def warm_up(self, hidden):
    self.clock.steps += self.training
    return hidden if self.clock.steps < 12 else hidden / 2


def grow_cache(self, hidden):
    if not len(self.cache):
        self.cache = torch.linspace(0, 1, 20, device=hidden.device)
    return hidden + self.cache


def average(self, hidden):
    if self.training:
        self.mean = 0.9 * self.mean + 0.1 * hidden.detach().mean()
    return hidden - self.mean


def embed_with_rare_padding(self, hidden):
    tokens = (hidden.detach()[..., 0].abs() < 1.5).long()
    return hidden + self.table(tokens)


def mix_sparsely(self, hidden):
    rows = torch.sparse.mm(self.links, hidden.transpose(0, 1).flatten(1))
    return rows.unflatten(1, (len(hidden), -1)).transpose(0, 1)


def hold_in_a_list(module):
    module.matrices = [module.matrix]


UNUSUAL = {
    "parameter hook": module_with(prepare=lambda m: m.first.weight.register_hook(torch.neg)),
    "activation hook": module_with(reverse_gradient),
    "parameter in a list": module_with(
        lambda self, hidden: hidden @ self.matrices[0],
        hold_in_a_list,
        matrix=lambda: nn.Parameter(torch.randn(20, 20) / 5),
    ),
    "random tensor behind a zero head": module_with(
        lambda self, hidden: hidden @ self.projection.to(hidden.device),
        lambda module: nn.init.zeros_(module.last.weight),
        projection=lambda: torch.randn(20, 20) / 5,
    ),
    "counter in a helper": module_with(warm_up, clock=lambda: SimpleNamespace(steps=0)),
    "own generator": module_with(
        lambda self, hidden: hidden / 2 if self.training and self.dice.random() < 0.2 else hidden,
        dice=lambda: np.random.default_rng(0),
    ),
    "growing buffer": module_with(grow_cache, cache=lambda: nn.Buffer(torch.empty(0))),
    "buffer that changes type": module_with(average, mean=lambda: nn.Buffer(torch.tensor(0))),
    "expanded buffer": module_with(
        lambda self, hidden: hidden + self.grid,
        grid=lambda: nn.Buffer(torch.linspace(0, 1, 20).expand(CHANNELS, 20)),
    ),
    "sparse buffer": module_with(
        mix_sparsely, links=lambda: nn.Buffer(torch.ones(CHANNELS, CHANNELS).tril().to_sparse())
    ),
    "rare padding": module_with(
        embed_with_rare_padding, table=lambda: nn.Embedding(2, 20, padding_idx=0)
    ),
    "sparse gradient": module_with(
        embed_with_rare_padding, table=lambda: nn.Embedding(2, 20, sparse=True)
    ),
    "reentrant checkpoint": module_with(
        lambda self, hidden: checkpoint(self.middle, hidden, use_reentrant=True),
        middle=lambda: nn.Linear(20, 20),
    ),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", UNUSUAL)
def test_it_gets_a_plain_loops_updates(name, make_setup, series):
    check(make_setup(UNUSUAL[name], optimizer="sgd", lr=0.02), series)


def test_padding_does_not_keep_a_module_from_stacking(make_setup):
    assert Pack(make_setup(UNUSUAL["rare padding"])).selection.name == "stacked"


@pytest.mark.parametrize(
    "idle",
    [
        module_with(prepare=lambda m: m.first.weight.register_hook(lambda g: g.clamp(-9, 9))),
        module_with(prepare=lambda m: m.last.register_full_backward_hook(lambda *_: None)),
        module_with(lambda self, h: (h.requires_grad and h.register_hook(torch.clone), h)[1]),
    ],
)
def test_a_hook_that_seldom_acts_keeps_a_module_from_stacking(idle, make_setup):
    assert Pack(make_setup(idle)).selection.reason.startswith("it has backward hooks")


def test_harmless_attributes_keep_no_module_from_stacking(make_setup):
    def allow_tf32(module):
        torch.backends.cuda.matmul.allow_tf32 = True
        module.twin = nn.Parameter(module.frozen.data, requires_grad=False)

    module = module_with(
        prepare=allow_tf32,
        built=torch.initial_seed,
        functions=lambda: np.array([lambda x: x], object),
        helper=lambda: SimpleNamespace(column=torch.ones(1, 3)[:, 0], log=logging.getLogger()),
        frozen=lambda: nn.Parameter(torch.ones(2), requires_grad=False),
    )
    assert Pack(make_setup(module)).selection.reason is None


def test_a_cache_that_follows_the_batch_size_is_not_replayed(make_setup):
    def cached(self, hidden):
        if len(self.zeros) != len(hidden):
            self.zeros = torch.zeros_like(hidden)
        return hidden + self.zeros

    selection = Pack(make_setup(module_with(cached, zeros=list))).selection
    assert selection.name == "separate"
    assert "changes `zeros`" in selection.reason


def test_what_the_engine_cannot_train_is_refused(make_setup, train):
    def tie(module):
        module.back.weight = nn.Parameter(module.first.weight.T)

    def thaw(self, hidden):
        self.calls.append(1)
        self.last.requires_grad_(len(self.calls) > 9)
        return hidden

    with pytest.raises(ValueError, match=r"`first.weight` and `back.weight` share memory"):
        Pack(make_setup(module_with(prepare=tie, back=lambda: nn.Linear(20, 24))))
    with pytest.raises(ValueError, match="sets torch's seed"):
        Pack(make_setup(lambda: (torch.manual_seed(42), AlongTime())[1]))
    with pytest.raises(TypeError, match="returned a tuple"):
        Pack(make_setup(lambda: nn.GRU(CHANNELS, CHANNELS)))
    thawing = module_with(thaw, lambda module: module.last.requires_grad_(False), calls=list)
    with pytest.raises(ValueError, match=r"`last.bias` became trainable"):
        train(make_setup(thawing), [0])


def test_a_module_may_ask_for_the_precision_but_its_import_cannot_lower_it(device):
    torch.set_float32_matmul_precision("high")
    use_device(str(device))
    assert torch.get_float32_matmul_precision() != "high"
    assert device.type == "cpu" or not torch.backends.cuda.matmul.allow_tf32


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "dimensions"),
    [("", 3), ("1d", 2), ("1d", 3), ("2d", 3), ("2d", 4), ("3d", 4), ("3d", 5)],
)
def test_supplied_dropout_shares_decisions_along_the_same_axes_as_torchs(name, dimensions):
    def varying_axes():
        values = torch.ones([12] * dimensions)
        getattr(functional, f"dropout{name}")(values, 0.5, inplace=True)
        return [bool(values.diff(dim=axis).any()) for axis in range(dimensions)]

    torch.manual_seed(0)
    expected = varying_axes()
    with SuppliedNoise(torch.randint(-9, 9, (12**3,)).short()):
        assert varying_axes() == expected


class Doubled(torch.autograd.Function):
    forward = backward = staticmethod(lambda _, values: 2 * values)


@pytest.mark.parametrize(
    ("inside", "words"),
    [
        (lambda h: h if h.sum() > 0 else -h, "reads a tensor's value"),
        (lambda h: h + h[h > 0].sum(), "as in `x[mask]`"),
        (lambda h: torch.zeros(h.shape, device=h.device).add_(h), "writes in place"),
        (lambda h: h + float(h.numpy(force=True).mean()), "reads a tensor's memory"),
        (Doubled.apply, "autograd.Function"),
    ],
)
def test_the_reason_not_to_stack_is_in_the_users_terms(inside, words, make_setup):
    reason = Pack(make_setup(module_with(lambda _, hidden: inside(hidden)))).selection.reason
    assert words in reason and "vmap" not in reason
