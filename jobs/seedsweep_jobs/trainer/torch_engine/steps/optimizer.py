"""Adam, AdamW and SGD as torch.optim defines them, with a rate and a step count per lane."""

from collections.abc import Mapping
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from seedsweep_core.lane_settings import TrainingRecipe
from seedsweep_jobs.trainer.common.run import Epoch
from seedsweep_jobs.trainer.common.sampler import learning_rates
from seedsweep_jobs.trainer.common.streams import Array
from seedsweep_jobs.trainer.torch_engine.internals import fused_adam
from seedsweep_jobs.trainer.torch_engine.lanes import Lanes

COEFFICIENTS = 5
_STEP_SIZE, _EPSILON, _DECAY, _RATE, _COUNT = range(COEFFICIENTS)


def coefficients(
    recipe: TrainingRecipe, epochs: Mapping[int, Epoch], width: int, steps: int
) -> Array:
    """The optimiser's scalars, as [steps, lanes, COEFFICIENTS]. Empty lanes get zeros."""
    stages = [(each.settings, each.number) for each in epochs.values()]
    rates = np.stack([learning_rates(settings, number, steps) for settings, number in stages], -1)
    decays = np.array([each.settings.weight_decay for each in epochs.values()])
    numbers = [number for _, number in stages]
    by_number = {number: _step_factors(recipe, number, steps) for number in set(numbers)}
    count, step_size, epsilon = np.stack([by_number[number] for number in numbers], -1)
    decays = 1 - rates * decays if recipe.optimizer == "adamw" else decays
    columns = np.broadcast_arrays(-rates * step_size, epsilon, decays, rates, count)
    table = np.zeros((steps, width, COEFFICIENTS), np.float32)
    table[:, list(epochs)] = np.stack(columns, -1)
    return table


def _step_factors(recipe: TrainingRecipe, epoch: int, steps: int) -> Array:
    """Each step's count, and the step size and `eps` after Adam's bias corrections."""
    count = np.arange(1, steps + 1) + (epoch - 1) * steps
    if recipe.optimizer == "sgd":
        return np.stack([count, np.ones(steps), np.zeros(steps)])
    second = np.sqrt(1 - recipe.adam_beta2**count)
    return np.stack([count, second / (1 - recipe.momentum**count), recipe.eps * second])


def clip(gradients: Tensor, limit: float) -> None:
    """As clip_grad_norm_, for each lane's row by itself."""
    norms = torch.linalg.vector_norm(gradients, dim=1, keepdim=True)
    gradients.mul_((limit / (norms + 1e-6)).clamp_max_(1))


def _decay(recipe: TrainingRecipe, lanes: Lanes, rows: slice, factors: Tensor) -> None:
    weights = lanes.weights[rows]
    decayed = weights if recipe.decay_biases_and_norms else weights * lanes.not_bias_or_norm
    if recipe.optimizer != "adamw":
        lanes.gradients[rows].addcmul_(decayed, factors)
    elif recipe.decay_biases_and_norms:
        weights.mul_(factors)
    else:
        weights.addcmul_(decayed, factors - 1)


def update_together(recipe: TrainingRecipe, lanes: Lanes, rows: slice, factors: Tensor) -> None:
    """Updates these lanes in as few kernels as possible, since each launch costs a GPU time.

    A weight decay of 0 is applied too, so that a lane's kernels do not depend on the other lanes.
    """
    weights, gradients = lanes.weights[rows], lanes.gradients[rows]
    first, second = lanes.moments[:, rows]
    column = factors.unsqueeze(-1).unbind(1)
    _decay(recipe, lanes, rows, column[_DECAY])
    if recipe.optimizer == "sgd":
        direction = first.mul_(recipe.momentum).add_(gradients)
    else:
        first.lerp_(gradients, 1 - recipe.momentum)
        second.mul_(recipe.adam_beta2).addcmul_(gradients, gradients, value=1 - recipe.adam_beta2)
        denominator = torch.sqrt(second, out=gradients).add_(column[_EPSILON])
        direction = torch.div(first, denominator, out=gradients)
    weights.addcmul_(direction, column[_STEP_SIZE])


class CpuOptimizer:
    """Updates lanes on a CPU with torch's fused Adam, which passes over the memory only once."""

    def __init__(self, recipe: TrainingRecipe, lanes: Lanes) -> None:
        self._recipe, self._lanes = recipe, lanes
        self._factors = torch.zeros(lanes.width, COEFFICIENTS)
        self._first, self._step_sizes = lanes.moments[0], self._factors[:, _STEP_SIZE, None]
        self._groups: list[tuple[list[list[Tensor]], Tensor, Tensor, float]] = []

    def begin(self, epochs: Mapping[int, Epoch]) -> None:
        """Neighbours in the same epoch with the same settings share a call. Rows are aligned, so
        a lane rounds alike in any group."""
        lanes, self._groups = self._lanes, []
        stages = {lane: (each.settings, each.number) for lane, each in epochs.items()}
        for stage, group in groupby(range(lanes.width), stages.get):
            if stage:
                first, *others = group
                rows = slice(first, first + 1 + len(others))
                state = [[each[rows]] for each in (lanes.weights, lanes.gradients, *lanes.moments)]
                # The fused kernel would decay whole rows.
                decay = stage[0].weight_decay if self._recipe.decay_biases_and_norms else 0.0
                factors = self._factors[first]
                self._groups.append((state, factors[_COUNT], factors[_RATE], decay))

    def update(self, factors: Tensor) -> None:
        self._factors.copy_(factors)
        if not self._recipe.decay_biases_and_norms:
            _decay(self._recipe, self._lanes, slice(None), self._factors[:, _DECAY, None])
        (self._sgd if self._recipe.optimizer == "sgd" else self._adam)()

    def _sgd(self) -> None:
        for ((weights,), (gradients,), *_), *_, decay in self._groups:
            if decay:
                gradients.add_(weights, alpha=decay)
        self._first.mul_(self._recipe.momentum).add_(self._lanes.gradients)
        self._lanes.weights.addcmul_(self._first, self._step_sizes)

    def _adam(self) -> None:
        recipe = self._recipe
        for state, count, rate, decay in self._groups:
            fused_adam(
                recipe.optimizer,
                state,
                count,
                lr=rate,
                beta1=recipe.momentum,
                beta2=recipe.adam_beta2,
                weight_decay=decay,
                eps=recipe.eps,
            )
