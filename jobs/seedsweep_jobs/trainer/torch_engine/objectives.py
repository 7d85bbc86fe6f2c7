"""What a module is trained on and scored by: its own `loss`, or one of the engine's.

Every objective is used in two stages. `run` calls the user's code for one seed, so a stacked step
puts it under vmap. The other methods turn its outputs into figures, for one seed or for all lanes
at once, and keep the first `kept` dimensions of the batch.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from seedsweep_core.errors import InputError

Batch = dict[str, Tensor]
Figures = dict[str, Tensor]


class Objective(ABC):
    trained: tuple[str, ...] = ("loss",)
    """The names of the figures that `training` returns. The first is `loss`."""
    validated: tuple[str, ...]
    """Likewise for `validation`."""
    tested: tuple[str, ...]
    needs_gradients = False
    """Whether the loss differentiates something, and so needs autograd in evaluation too."""

    @abstractmethod
    def run(self, module: nn.Module, batch: Batch, bf16: bool = False) -> Figures:
        """With `bf16`, products use bfloat16. Weights, gradients and losses stay float32."""

    @abstractmethod
    def predict(self, module: nn.Module, batch: Batch, bf16: bool) -> Any:
        """A tensor, or a dict of tensors, with a row for each sample."""

    def training(self, outputs: Figures, batch: Batch, kept: int) -> Figures:
        return outputs

    def validation(self, outputs: Figures, batch: Batch, kept: int) -> Figures:
        """A figure has a value for each sample, or else one value that stands for all of them."""
        return outputs

    def test(self, outputs: Figures, batch: Batch, kept: int) -> Figures:
        return outputs

    def grad_mode(self) -> torch.set_grad_enabled:
        """The context in which to call the module outside a training step."""
        return torch.set_grad_enabled(self.needs_gradients)


@contextmanager
def _precision(batch: Batch, bf16: bool) -> Iterator[None]:
    if not bf16:
        yield
        return
    # A replayed step must cast the weights anew.
    with torch.autocast(next(iter(batch.values())).device.type, torch.bfloat16, True, False):
        yield


@dataclass
class OwnLoss(Objective):
    """The module's `loss(batch)`. The names of its figures are found by calling it."""

    trained: tuple[str, ...] = ()
    validated: tuple[str, ...] = ()
    tested: tuple[str, ...] = ()
    needs_gradients: bool = True
    needs_whole_batches: bool = False
    """Whether it fails on the short last batch of validation or test, which is then left out."""
    predicts: bool = False
    """Whether the module has a method `predict`."""

    def run(self, module: Any, batch: Batch, bf16: bool = False) -> Figures:
        with _precision(batch, bf16):
            returned = _NamedArrays(batch).pass_to(module.loss)
        named = returned if isinstance(returned, Mapping) else {"loss": returned}
        if not isinstance(named.get("loss"), Tensor):
            found = f"a {type(named['loss']).__name__}" if "loss" in named else str([*named])
            raise InputError(
                f"`loss` returned {found}. It must return a tensor, or a dict that has a tensor "
                'under "loss"'
            )
        like = next(iter(batch.values()))
        figures = {str(n): _figure(n, named[n], like) for n in dict.fromkeys(["loss", *named])}
        expected = self.trained if module.training else self.validated
        if expected and (differing := figures.keys() ^ set(expected)):
            raise InputError(
                f"`loss` returns `{min(differing)}` for some batches and not for others, so it "
                "cannot be averaged. Return it always, or compute it in `split_metrics`"
            )
        return figures

    def predict(self, module: Any, batch: Batch, bf16: bool) -> Any:
        if not callable(getattr(module, "predict", None)):
            raise InputError(
                "the module has its own `loss` and no `predict(self, batch)`. Add that method, "
                "and return a tensor or a dict of tensors with a row for each sample"
            )
        with _precision(batch, bf16):
            return _NamedArrays(batch).pass_to(module.predict)


class _NamedArrays(Batch):
    """A copy of a batch that the module may change, and that explains a wrong use."""

    _iterated = False

    def pass_to(self, method: Callable[[Batch], Any]) -> Any:
        try:
            return method(self)
        except (TypeError, AttributeError, ValueError) as error:
            # `x, y = batch` gives the names, and `self.net(batch)` passes on the dict itself.
            unpacked = self._iterated and re.search(r"\bstr\b|values to unpack", str(error))
            if not unpacked and type(self).__name__ not in str(error):
                raise
            example = ", ".join(f'batch["{name}"]' for name in self)
            raise InputError(
                f"the module uses its batch as a {'tuple' if unpacked else 'tensor'}, but a batch "
                f"is a dict of the data set's arrays, so write {example}. The error was: {error}"
            ) from error

    def __iter__(self) -> Iterator[str]:
        self._iterated = True
        return super().__iter__()

    def __missing__(self, name: object) -> Tensor:
        raise InputError(
            f"the module asks its batch for {name!r}, but a batch is a dict of the data set's "
            f"arrays, which are {', '.join(self)}"
        )


def _figure(name: str, value: object, like: Tensor) -> Tensor:
    if isinstance(value, Real):
        return torch.full((), float(value), device=like.device)
    if not isinstance(value, Tensor):
        raise InputError(f"`loss` returned a {type(value).__name__} as `{name}`, and not a number")
    if value.numel() != 1 and value.shape not in ((len(like),), (len(like), 1)):
        raise InputError(
            f"`loss` returned a tensor of the shape {list(value.shape)} as `{name}`. A figure is "
            "one number, or one for each sample; take its mean, or leave it out"
        )
    value = value if name == "loss" else value.detach()
    value = value if value.dtype == torch.float64 else value.float()
    return value.mean() if value.dim() else value


class Supervised(Objective):
    """Compares what `forward` returns for the batch's `x` with its `y`."""

    def __init__(self, monitored: str) -> None:
        self.validated = (
            ("loss", monitored) if monitored in set(self.tested) - {"loss"} else ("loss",)
        )

    def run(self, module: nn.Module, batch: Batch, bf16: bool = False) -> Figures:
        with _precision(batch, bf16):
            output = module(*(each for name, each in batch.items() if name != "y"))
        if not isinstance(output, Tensor):
            raise TypeError(
                f"the module returned a {type(output).__name__}; return one tensor, or give the "
                "module a method `loss(self, batch)`"
            )
        return {"output": output.float() if bf16 else output}

    def predict(self, module: nn.Module, batch: Batch, bf16: bool) -> Any:
        return self.run(module, batch, bf16)["output"]

    def training(self, outputs: Figures, batch: Batch, kept: int) -> Figures:
        return {"loss": self._loss(outputs["output"], batch["y"], kept)}

    def validation(self, outputs: Figures, batch: Batch, kept: int) -> Figures:
        metrics = self.test(outputs, batch, kept) if self.validated[1:] else {}
        metrics["loss"] = self._loss(outputs["output"], batch["y"], kept)
        return {name: metrics[name] for name in self.validated}

    @abstractmethod
    def _loss(self, output: Tensor, target: Tensor, kept: int) -> Tensor:
        """It may overwrite the target."""


class SquaredError(Supervised):
    tested = ("mae", "mse")

    def predict(self, module: nn.Module, batch: Batch, bf16: bool) -> Any:
        return _shaped_like(super().predict(module, batch, bf16), batch["y"])

    def test(self, outputs: Figures, batch: Batch, kept: int) -> Figures:
        error = _shaped_like(outputs["output"], batch["y"]) - batch["y"]
        return {"mae": _mean_after(error.abs(), kept), "mse": _mean_after(error.square(), kept)}

    def _loss(self, output: Tensor, target: Tensor, kept: int) -> Tensor:
        error: Callable[..., Tensor] = _MeanSquaredError.apply
        return error(_shaped_like(output, target), target, kept)


class CrossEntropy(Supervised):
    tested = ("accuracy", "loss")

    def __init__(self, monitored: str, classes: int, smoothing: float) -> None:
        super().__init__(monitored)
        self._classes, self._smoothing = classes, smoothing

    def training(self, outputs: Figures, batch: Batch, kept: int) -> Figures:
        """Only training is smoothed, so that scores compare across values of the smoothing."""
        return {"loss": self._loss(outputs["output"], batch["y"], kept, self._smoothing)}

    def test(self, outputs: Figures, batch: Batch, kept: int) -> Figures:
        output, target = outputs["output"], batch["y"]
        return {"accuracy": output.argmax(-1) == target, "loss": self._loss(output, target, kept)}

    def _loss(self, output: Tensor, target: Tensor, kept: int, smoothing: float = 0.0) -> Tensor:
        if output.shape[:-1] != target.shape or output.shape[-1] < self._classes:
            raise ValueError(_wrong_shape(output, (*target.shape, self._classes)))
        losses = functional.cross_entropy(
            output.flatten(0, -2), target.flatten(), reduction="none", label_smoothing=smoothing
        )
        return _mean_after(losses.view_as(target), kept)


class _MeanSquaredError(torch.autograd.Function):
    """Works in the target's memory; mse_loss would fill three more tensors of that size."""

    @staticmethod
    def forward(context: Any, output: Tensor, target: Tensor, kept: int) -> Tensor:
        context.error = error = torch.sub(output, target, out=target)
        innermost = min(
            range(kept, error.dim()), key=lambda d: (error.shape[d] == 1, error.stride(d))
        )
        norms = torch.linalg.vector_norm(error, dim=innermost, keepdim=True)
        return _mean_after(norms.square_().contiguous(), kept) / error.shape[innermost]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        error = context.error
        factor = gradient * (2 / error.shape[gradient.dim() :].numel())
        per_sample = factor.view(gradient.shape + (1,) * (error.dim() - gradient.dim()))
        return error.mul_(per_sample), None, None


def _mean_after(values: Tensor, kept: int) -> Tensor:
    reduced = tuple(range(kept, values.dim()))
    return values.mean(reduced) if reduced else values


def _shaped_like(output: Tensor, target: Tensor) -> Tensor:
    """Refuses an output of the wrong shape, which broadcasting would silently accept."""
    if output.shape == target.shape:
        return output
    if (*output.shape, 1) == target.shape:
        return output[..., None]
    raise ValueError(_wrong_shape(output, tuple(target.shape)))


def _wrong_shape(output: Tensor, wanted: tuple[int, ...]) -> str:
    return f"the module returned shape {list(output.shape)}; this data needs {list(wanted)}"
