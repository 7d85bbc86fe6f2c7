"""Runs a module under vmap for all lanes at once, with some of torch's functions replaced."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.func import functional_call

from seedsweep_jobs.trainer.torch_engine.objectives import Batch, Figures
from seedsweep_jobs.trainer.torch_engine.steps.input_gradients import InputGradients
from seedsweep_jobs.trainer.torch_engine.steps.layers import stacked_layers, unfused_layers
from seedsweep_jobs.trainer.torch_engine.steps.sampling import SuppliedNoise
from seedsweep_jobs.trainer.torch_engine.steps.substitution import CannotStack
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup


def stacked_forward(setup: TrainingSetup, template: nn.Module) -> Callable[..., Figures]:
    """Runs the template's code on each lane's tensors, batch and noise, which may be empty."""
    caller = _Caller(setup, template)

    def one_lane(state: dict[str, Tensor], batch: Batch, noise: Tensor) -> Figures:
        with ExitStack() as active:
            for each in (*stacked_layers(), InputGradients(noise), supplied(noise)):
                active.enter_context(each)
            for name, buffer in template.named_buffers():
                if buffer.requires_grad:  # Such as a grid of points at which to differentiate.
                    state[name] = state[name].requires_grad_()
            own = {f"module.{name}": each for name, each in state.items()}
            figures: Figures = functional_call(caller, own, (batch,))
            return figures

    return torch.vmap(one_lane)


@contextmanager
def supplied(noise: Tensor | None) -> Iterator[SuppliedNoise]:
    """Within this, all that is random in a module comes from `noise`."""
    with SuppliedNoise(noise) as sampling, unfused_layers():
        yield sampling


def noise_size(setup: TrainingSetup, module: nn.Module, batch: Batch) -> int:
    """How much noise the module needs for this batch, in the mode that it is in."""
    marks: list[Tensor] = []
    for _ in range(2):
        with setup.objective.grad_mode(), supplied(None) as sampling:
            setup.objective.run(module, deepcopy(batch), setup.recipe.bf16)
        if not sampling.marks:
            break
        marks += sampling.marks
    if len({*map(int, marks)}) < len(marks):  # Its noise is meant to repeat, and ours would not.
        raise CannotStack("it seeds or rewinds torch's generator before it draws random numbers")
    return sampling.used


class _Caller(nn.Module):
    """Lets `functional_call`, which calls only `forward`, reach a module's other methods."""

    def __init__(self, setup: TrainingSetup, module: nn.Module) -> None:
        super().__init__()
        self.module, self._setup = module, setup

    def forward(self, batch: Batch) -> Figures:
        return self._setup.objective.run(self.module, batch, self._setup.recipe.bf16)
