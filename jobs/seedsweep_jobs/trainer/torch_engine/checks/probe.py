"""Trains a few trial steps to check that a fast stepper gives the right results for a module.

The trials have their own learning rates and weight decays, so every experiment that can share a
pack gets the same answer, whichever of them comes first.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from seedsweep_core.lane_settings import LaneSettings
from seedsweep_jobs.trainer.common.run import Epoch, State
from seedsweep_jobs.trainer.torch_engine.lanes import Lanes
from seedsweep_jobs.trainer.torch_engine.steps import steppers
from seedsweep_jobs.trainer.torch_engine.steps.forward import supplied
from seedsweep_jobs.trainer.torch_engine.steps.noise import PackNoise
from seedsweep_jobs.trainer.torch_engine.steps.steppers import StackedStepper, Stepper
from seedsweep_jobs.trainer.torch_engine.steps.substitution import CannotStack
from seedsweep_jobs.trainer.torch_engine.steps.validator import PackValidator
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

_SETTINGS = (
    LaneSettings(lr=1e-3, weight_decay=0, epochs=2),
    LaneSettings(lr=3e-4, weight_decay=0.1, epochs=1),
    LaneSettings(lr=7e-4, weight_decay=0.01, epochs=2, schedule="cosine"),
)
_FIRST_SEED = 2**40  # Far from seed 0, whose weights a faulty step could read by mistake.
_FIRST_AND_LAST = [0, -1]  # Steps of an epoch. The last may have a short batch.
_MAX_TRIES = 10  # For each of the settings, to find a seed that does not diverge.
# Without and with `bf16`, the error allowed as a share of a tensor's norm, and of the total norm.
_TOLERANCES = {False: (1e-2, 1e-4), True: (0.2, 2e-2)}


class Trial(NamedTuple):
    seed: int
    settings: LaneSettings


Checksum = tuple[int, ...]
References = dict[Trial, Checksum]


def run_alone(stepper: Stepper) -> References:
    """Trains trials one at a time, and returns the checksum of each for later comparison.

    A trial that diverges is replaced, since all ways of rounding give the same NaNs.
    """
    references, seed, lanes = {}, _FIRST_SEED, stepper.lanes
    for settings in _SETTINGS:
        for tries in range(_MAX_TRIES):
            trial = Trial(seed := seed + 1, replace(settings, lr=settings.lr / 4**tries))
            (checksum,) = _train(stepper, {0: [trial]})[trial]
            values = lanes.loss_sums[0], lanes.weights[0], lanes.moments[:, 0]
            if all(each.isfinite().all() for each in values) and lanes.moments[0, 0].any():
                references[trial] = checksum
                break
        else:
            raise CannotStack("it diverged or had no gradient in every trial step")
    return references


def agrees_in_every_lane(stepper: Stepper, references: References) -> bool:
    """Whether each trial gives its checksum in any lane, also in one that another has used."""
    trials = list(references)
    queues = {
        lane: [trials[(lane + turn) % len(trials)] for turn in range(2)]
        for lane in range(stepper.lanes.width)
    }
    return all(found == {references[trial]} for trial, found in _train(stepper, queues).items())


def compare_with_plain_steps(stepper: Stepper, seed: int) -> None:
    """Checks that the stepper's gradients, buffers and losses are those of an ordinary step.

    Stacking misses a parameter that the module does not reach by its name, and a CUDA graph misses
    what the module does in Python. Lane 0 must hold other weights than the step was recorded with.
    """
    setup, lanes, stacked = stepper.setup, stepper.lanes, isinstance(stepper, StackedStepper)
    start, plain = lanes.save(0, optimizer=False), steppers.SeparateStepper(setup, lanes)
    lanes.load_module(0, setup.build(seed))
    # Each batch size has a graph of its own.
    for step in [0] if stacked else _FIRST_AND_LAST:
        ours = _one_step(stepper, start, seed, step)
        noise = stepper.noise if isinstance(stepper, StackedStepper) else None
        with supplied(noise.values[0]) if noise else nullcontext():
            _compare(setup, ours, _one_step(plain, start, seed, step))
    if validator := stepper.validator:
        _compare_validation(setup, validator, lanes.modules[0])


def check_flat_weights(setup: TrainingSetup) -> None:
    """Checks that keeping cuDNN's layout of recurrent weights does not change a step."""
    steps = []
    for flat in (True, False):
        lanes = Lanes(module := setup.build(1), 1, flat)
        lanes.load_module(0, module)
        steps.append(_one_step(steppers.SeparateStepper(setup, lanes), {}, seed=1, step=0))
        if not all(map(torch.equal, lanes.leaves(0), (p[0] for p in lanes.parameters.values()))):
            raise CannotStack("the module would miss its updates")
    _compare(setup, *steps)


def check_pack_noise(device: torch.device) -> None:
    """Checks that the device's integers wrap around as the CPU's do."""
    keys, drawn = torch.tensor([[2**62 + 1, -(3**39)], [-5, 7**22]]), []
    for each in (device, torch.device("cpu")):
        noise = PackNoise(len(keys), 4000, each)
        noise.draw(keys.to(each))
        drawn.append(noise.values.cpu())
    if not torch.equal(*drawn):
        raise CannotStack("the device computes other noise than the CPU")


def _train(stepper: Stepper, queues: Mapping[int, Sequence[Trial]]) -> dict[Trial, set[Checksum]]:
    """Each lane trains its trials in turn. Gives the checksums with which each trial ended."""
    setup, found = stepper.setup, defaultdict(set)
    timelines = {
        lane: [(trial, n + 1) for trial in queue for n in range(trial.settings.epochs)]
        for lane, queue in queues.items()
    }
    for turn in range(max(map(len, timelines.values()))):
        now = {lane: each[turn] for lane, each in timelines.items() if turn < len(each)}
        modules: dict[Trial, nn.Module] = {}
        for lane, (trial, number) in now.items():
            if number == 1:
                # A stacked step never calls a lane's module, so one can fill many lanes.
                if trial not in modules or not isinstance(stepper, StackedStepper):
                    modules[trial] = setup.build(trial.seed)
                stepper.lanes.load_module(lane, modules[trial])
        epochs = {lane: Epoch(trial.seed, n, trial.settings) for lane, (trial, n) in now.items()}
        stepper.train_epoch(epochs, _FIRST_AND_LAST)
        ended = {lane: trial for lane, (trial, n) in now.items() if n == trial.settings.epochs}
        checksums = _checksums(stepper, epochs) if ended else []
        for lane, trial in ended.items():
            found[trial].add(checksums[lane])
    return found


def _checksums(stepper: Stepper, epochs: Mapping[int, Epoch]) -> list[Checksum]:
    """A checksum of each lane's state. It sums integers, which is exact in any order."""
    lanes, validator = stepper.lanes, stepper.validator
    parts = [lanes.loss_sums[:, None], lanes.norm_sums, *lanes.as_bytes(optimizer=True).values()]
    if validator:
        chunks = [validator.chunks[each] for each in _FIRST_AND_LAST]
        parts.append(validator.figures(chunks, epochs).flatten(1))
    sums = []
    for part in (each.view(torch.uint8) for each in parts):
        words = part.int() if part.shape[1] % 4 else part.view(torch.int32)
        # In the squares, which wrap around, two small differences do not cancel.
        sums += [each.sum(1, dtype=torch.int32) for each in (words, words * words)]
    return [*map(tuple, torch.stack(sums, 1).tolist())]


class _StepResult(NamedTuple):
    gradients: dict[str, Tensor]
    buffers: dict[str, Tensor]
    totals: dict[str, Tensor]


def _one_step(stepper: Stepper, start: State, seed: int, step: int) -> _StepResult:
    lanes = stepper.lanes
    lanes.restore(0, start)
    lanes.moments.zero_()  # One step then leaves its gradient there.
    before = lanes.weights[0].to("cpu", copy=True)
    stepper.train_epoch({0: Epoch(seed, 1, _SETTINGS[0])}, [step])
    # Only the update's length is compared, since Adam magnifies the rounding of tiny gradients.
    distance = torch.linalg.vector_norm(lanes.weights[0].cpu() - before)
    return _StepResult(
        lanes.named(lanes.moments[0, :1].to("cpu", copy=True)),
        {name: each[0].to("cpu", copy=True) for name, each in lanes.buffers.items()},
        {"loss": lanes.loss_sums[0].to("cpu", copy=True), "update": distance},
    )


def _compare(setup: TrainingSetup, ours: _StepResult, plain: _StepResult) -> None:
    (own, common), norm = _TOLERANCES[setup.recipe.bf16], torch.linalg.vector_norm
    floor = common * norm(torch.stack([norm(each) for each in plain.gradients.values()]))
    for name, gradient in plain.gradients.items():
        if not norm(ours.gradients[name] - gradient) <= own * norm(gradient) + floor:  # Or NaN.
            raise CannotStack(f"`{name}` would get a different gradient than in a plain loop")
    for name, values in plain.buffers.items():
        if not torch.allclose(ours.buffers[name], values, own, own, equal_nan=True):
            raise CannotStack(f"`{name}` would get different values than in a plain loop")
    for name, share in (("loss", own), ("update", 0.5)):
        if not torch.allclose(ours.totals[name], plain.totals[name], share):
            raise CannotStack(f"it would get a different {name} than in a plain loop")


@torch.no_grad()
def _compare_validation(setup: TrainingSetup, validator: PackValidator, module: nn.Module) -> None:
    bf16, objective = setup.recipe.bf16, setup.objective
    for chunk in (validator.chunks[0], validator.chunks[-1]):
        ours = validator.figures([chunk], {0: Epoch(_FIRST_SEED, 1, _SETTINGS[0])})[0, 0]
        batch = setup.problem.batch(chunk)
        with objective.grad_mode(), supplied(validator.noise.values[0]):
            outputs = objective.run(module.eval(), batch, bf16)
        plain = objective.validation(outputs, batch, kept=1)["loss"].expand_as(ours)
        if not (ours - plain).norm() <= _TOLERANCES[bf16][1] * plain.norm():
            raise CannotStack("it would get other validation losses than in a plain loop")
