"""torch's random functions for stacked lanes, with numbers from each seed's own stream.

Under vmap, torch would draw for all lanes from one generator, and a seed's numbers would depend on
its lane. So each lane draws its noise before the step, and the functions here turn that noise into
their distributions. A step thus holds no random kernel, and can be replayed.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Dirichlet
from torch.nn import functional

from seedsweep_jobs.trainer.torch_engine import internals
from seedsweep_jobs.trainer.torch_engine.steps.substitution import (
    CannotStack,
    Function,
    Stacked,
    Substitution,
    lanes_first,
    outside_vmap,
)

LEVELS = 2**16  # Dropout's probability is rounded to a multiple of 1 / LEVELS.
GAMMA_TRIES = 8  # Each is accepted 19 times in 20 or more.
Dimensions = Callable[[Tensor], int]
# For each kind of dropout, how many leading dimensions its mask varies along.
_MASK_DIMENSIONS: dict[Any, Dimensions] = {
    functional.dropout: Tensor.dim,
    functional.dropout1d: lambda values: values.dim() - 1,
    functional.dropout2d: lambda values: 2,
    functional.dropout3d: lambda values: 2 if values.dim() == 5 else 1,
}


class SuppliedNoise(Substitution):
    """While this is active, random functions read `noise`, a row of uniform 16-bit integers.

    With None, they draw such integers themselves, and `used` tells how many a step needs.
    """

    def __init__(self, noise: Tensor | None) -> None:
        self._noise, self.used = noise, 0
        self.marks: list[Tensor] = []
        """Without `noise`, a number for each draw that tells the state of torch's generator."""
        drops = {drop: partial(self._drop, each) for drop, each in _MASK_DIMENSIONS.items()}
        # Each of these takes a tensor for its shape, type and device, and the parameters.
        fills: dict[Function, Function] = {
            Tensor.uniform_: self._uniform,
            Tensor.normal_: self._normal,
            Tensor.log_normal_: lambda like, mean=1, std=2: self._normal(like, mean, std).exp(),
            Tensor.exponential_: self._exponential,
            Tensor.cauchy_: self._cauchy,
            Tensor.geometric_: lambda like, p: self._exponential(like, -math.log1p(-p)).ceil(),
            Tensor.bernoulli_: lambda like, p=0.5: self._bernoulli(like, p),
            Tensor.random_: self._integers,
            nn.init.uniform_: self._uniform,
            nn.init.normal_: self._normal,
        }
        samplers: dict[Function, Function] = {
            torch.rand: partial(_new, torch.empty, self._uniform),
            torch.randn: partial(_new, torch.empty, self._normal),
            torch.rand_like: partial(_new, torch.empty_like, self._uniform),
            torch.randn_like: partial(_new, torch.empty_like, self._normal),
            torch.randint: self._randint,
            torch.randint_like: self._randint_like,
            torch.randperm: self._randperm,
            torch.normal: self._normal_around,
            **dict.fromkeys([torch.bernoulli, Tensor.bernoulli], self._bernoulli),
            **dict.fromkeys([torch.multinomial, Tensor.multinomial], self._multinomial),
            functional.gumbel_softmax: self._gumbel_softmax,
            internals.standard_gamma: self._gamma,
            **{fill: partial(self._fill, sample) for fill, sample in fills.items()},
        }
        own = {old: partial(_unless_generator, new) for old, new in samplers.items()}
        super().__init__(own | drops)

    def __enter__(self) -> "SuppliedNoise":
        # Its own `rsample`, which Beta uses too, is an autograd.Function that vmap refuses.
        self._rsample = Dirichlet.rsample
        Dirichlet.rsample = _dirichlet  # type: ignore[method-assign]
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *error: Any) -> None:
        Dirichlet.rsample = self._rsample  # type: ignore[method-assign]
        super().__exit__(*error)  # type: ignore[no-untyped-call]

    def _bits(self, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
        """The next integers of the noise, which are uniform over the whole range of `dtype`."""
        words = dtype.itemsize // 2
        start = -(-self.used // words) * words
        self.used = start + words * math.prod(shape)
        if self._noise is None:
            size = (self.used - start,)
            self.marks.append(torch.randint(2**62, (), device=device))
            noise = torch.randint(-LEVELS // 2, LEVELS // 2, size, dtype=torch.int16, device=device)
        else:
            noise = self._noise[start : self.used]
        return noise.view(dtype).view(shape)

    def _fractions(self, like: Tensor, digits: int = 23, offset: float = 0.5) -> Tensor:
        """Uniform numbers with so many binary digits. By default they are never 0 or 1."""
        whole = self._bits(like.shape, torch.int32, like.device) >> 32 - digits
        return whole.float().add_(2 ** (digits - 1) + offset).mul_(2**-digits)

    def _uniform(self, like: Tensor, a: float = 0, b: float = 1, **named: float) -> Tensor:
        low, high = named.get("from", a), named.get("to", b)
        digits = min(1 - round(math.log2(torch.finfo(like.dtype).eps)), 24)  # Or 1 could come up.
        values = self._fractions(like, digits, 0)
        return values if (low, high) == (0, 1) else values.to(like.dtype) * (high - low) + low

    def _normal(self, like: Tensor, mean: float = 0, std: float = 1) -> Tensor:
        values = self._fractions(like).mul_(2).sub_(1).erfinv().mul_(std * math.sqrt(2))
        return values.to(like.dtype) + mean if mean else values

    def _exponential(self, like: Tensor, lambd: float = 1) -> Tensor:
        return self._fractions(like).log() / -lambd

    def _cauchy(self, like: Tensor, median: float = 0, sigma: float = 1) -> Tensor:
        return (self._fractions(like).sub_(0.5) * math.pi).tan() * sigma + median

    def _bernoulli(self, input: Tensor, p: float | Tensor | None = None) -> Tensor:
        return (self._fractions(input, 24, 0) < (input if p is None else p)).to(input.dtype)

    def _integers(self, like: Tensor, *bounds: int, **named: int) -> Tensor:
        """Takes the upper bound, or both. Torch's functions differ in their names for them."""
        *low, high = (*bounds, *(named[n] for n in ("low", "from", "high", "to") if n in named))
        lowest = low[0] if low else 0
        return self._bits(like.shape, torch.int64, like.device) % (high - lowest) + lowest

    def _randint(self, *given: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
        *bounds, size = (*given, options.pop("size")) if "size" in options else given
        like = torch.empty(size, dtype=dtype or torch.int64, device=options.pop("device", None))
        return self._randint_like(like, *bounds, **options)

    def _randint_like(self, input: Tensor, *bounds: int, **options: Any) -> Tensor:
        named = {name: options.pop(name) for name in ("low", "high") if name in options}
        sample = lambda like: self._integers(like, *bounds, **named)  # noqa: E731
        return _new(torch.empty_like, sample, input, **options)

    def _randperm(self, n: int, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
        like = torch.empty(n, dtype=dtype or torch.int64, **options)
        return self._bits(like.shape, torch.int64, like.device).argsort().to(like.dtype)

    def _normal_around(self, mean: Any, std: Any = 1, size: Any = None, **options: Any) -> Tensor:
        like = mean + std if size is None else torch.empty(size, **options)
        values: Tensor = self._normal(like).to(like.dtype) * std + mean
        return values.detach().requires_grad_() if options.get("requires_grad") else values.detach()

    def _multinomial(self, input: Tensor, num_samples: int, replacement: bool = False) -> Tensor:
        weights = input.detach().float()
        if num_samples == 1 or not replacement:  # Each category runs a race, as in torch.
            return (weights / self._exponential(weights)).topk(num_samples).indices
        totals = weights.cumsum(-1)
        points = self._fractions(weights.new_empty(*weights.shape[:-1], num_samples))
        chosen = torch.searchsorted(totals, points * totals[..., -1:])
        return chosen.clamp_max(weights.shape[-1] - 1)  # For the NaNs of a run that has diverged.

    def _gumbel_softmax(
        self, logits: Tensor, tau: float, hard: bool, eps: float, dim: int
    ) -> Tensor:
        soft = ((logits - self._exponential(logits).log().to(logits.dtype)) / tau).softmax(dim)
        if not hard:
            return soft
        chosen = torch.zeros_like(soft).scatter(dim, soft.argmax(dim, keepdim=True), 1.0)
        return chosen - soft.detach() + soft

    def _gamma(self, concentration: Tensor) -> Tensor:
        """Marsaglia and Tsang's method, with a fixed number of tries, and torch's gradient."""
        alpha = concentration.detach()
        tries = alpha.expand(GAMMA_TRIES, *alpha.shape)
        scale, normal = alpha + (alpha < 1) - 1 / 3, self._normal(tries)
        cubes = (1 + normal / (9 * scale).sqrt()) ** 3
        accepted = self._fractions(tries).log() < normal**2 / 2 + scale * (1 - cubes + cubes.log())
        first = accepted.float().argmax(0, keepdim=True)
        values = scale * torch.where(accepted, cubes, 1).gather(0, first)[0]
        values = torch.where(alpha < 1, values * self._fractions(alpha) ** (1 / alpha), values)
        values = values.to(alpha.dtype).clamp_min(torch.finfo(alpha.dtype).tiny)
        return values + (concentration - alpha) * _slopes(internals.gamma_slope, alpha, values)

    def _fill(self, sample: Function, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        values = sample(tensor, *args, **kwargs)
        # All lanes may share the tensor, as they do a new `torch.empty(3)`.
        is_shared = internals.is_wrapped(values) and not internals.is_wrapped(tensor)
        if is_shared and not internals.is_view(tensor):
            return self.replace(tensor, values.to(tensor.dtype))
        return tensor.copy_(values)

    def _drop(
        self,
        dimensions: Dimensions,
        values: Tensor,
        p: float = 0.5,
        training: bool = True,
        inplace: bool = False,
    ) -> Tensor:
        dropped = round(p * LEVELS)
        if not training or dropped == 0:
            return values
        multiply = values.mul_ if inplace else values.mul
        if dropped == LEVELS:
            return multiply(0)
        shape = values.shape[: dimensions(values)]
        shape += (1,) * (values.dim() - len(shape))
        # All in floats: on a CPU, `where` takes twenty times as long as a product.
        noise = self._bits(shape, torch.int16, values.device).float()
        kept = noise.sub_(dropped - LEVELS // 2 - 1).clamp_min_(0).clamp_max_(1)
        return multiply(kept.mul_(LEVELS / (LEVELS - dropped))).to(values.dtype)


def _unless_generator(new: Function, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.pop("out", None) is not None or kwargs.pop("generator", None) is not None:
        raise CannotStack("it draws random numbers with a `generator` or `out` argument")
    return new(*args, **kwargs)


def _new(empty: Function, sample: Function, *args: Any, **options: Any) -> Tensor:
    """`empty` reads the arguments for the shape, the type and the device."""
    requires_grad, like = options.pop("requires_grad", False), empty(*args, **options)
    if like.is_complex():
        raise CannotStack("it draws complex random numbers")
    values: Tensor = sample(like).to(like.device, like.dtype)
    return values.requires_grad_() if requires_grad else values


def _dirichlet(self: Dirichlet, sample_shape: Sequence[int] = ()) -> Tensor:
    """Normalised gamma variables, with torch's gradient."""
    concentration = self.concentration.expand(*sample_shape, *self.concentration.shape)
    alpha, limits = concentration.detach(), torch.finfo(concentration.dtype)
    gammas = internals.standard_gamma(alpha.double())  # Small ones would vanish in float32.
    values = (gammas / gammas.sum(-1, True)).to(alpha.dtype).clamp(limits.tiny, 1 - limits.eps / 2)
    totals = alpha.sum(-1, True).expand_as(alpha)
    shifts = (concentration - alpha) * _slopes(internals.dirichlet_slope, values, alpha, totals)
    return values + shifts - values * shifts.sum(-1, True)


def _slopes(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Calls an elementwise function for which vmap has no rule."""
    if not any(map(internals.is_wrapped, tensors)):
        return function(*tensors)

    def call(lanes: int, *given: Stacked) -> list[Stacked]:
        return [(function(*(lanes_first(lanes, *each) for each in given)), 0)]

    return outside_vmap(call, *tensors)[0]
