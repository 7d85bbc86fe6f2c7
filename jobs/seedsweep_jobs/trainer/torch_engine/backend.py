"""The PyTorch engine's entry points, as `common.task.Backend` describes them."""

import torch

from seedsweep_core.errors import GpuError
from seedsweep_jobs.trainer.common.loop import first_line
from seedsweep_jobs.trainer.common.streams import Purpose, stream
from seedsweep_jobs.trainer.common.task import TrainingTask
from seedsweep_jobs.trainer.torch_engine.checks.own_modules import users_globals
from seedsweep_jobs.trainer.torch_engine.devices import memory_for, seed_globals, use_device
from seedsweep_jobs.trainer.torch_engine.pack import Pack
from seedsweep_jobs.trainer.torch_engine.problems import problem_for
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup


def count_gpus() -> int:
    """Also starts CUDA, since torch's count includes GPUs on which CUDA cannot start."""
    if count := torch.cuda.device_count():
        try:
            torch.cuda.init()
        except Exception as error:
            raise GpuError(f"torch cannot start CUDA: {first_line(error)}") from None
    return count


def built_for_cuda() -> bool:
    return torch.version.cuda is not None


def seed_imports() -> None:
    seed_globals(stream(0, Purpose.INITIALISATION), torch.device("cpu"))


def open_loop(task: TrainingTask) -> Pack:
    recipe, device = task.recipe, _working_device(task.device)
    with memory_for(1):
        problem = problem_for(task.arrays, recipe.lookback, recipe.horizon, device)
    before = task.built_in or users_globals(task.factory)
    setup = TrainingSetup(task.factory, problem, recipe, task.built_in)
    pack = Pack(setup, task.max_lanes)
    if not task.built_in:
        pack.check_names(task.metrics)
        pack.check_withheld(task.withheld)
    pack.changes_globals = not task.built_in and users_globals(task.factory) != before
    return pack


def _working_device(name: str) -> torch.device:
    """Tests a GPU before the user's model runs on it, so that its faults are not blamed on runs."""
    if name == "cpu":
        return use_device(name)
    try:
        with memory_for(1):
            ones = torch.ones(8, 8, device=(device := use_device(name)))
            total = (ones @ ones).sum().item()
    except RuntimeError as error:
        raise GpuError(f"torch cannot compute on {name}: {first_line(error)}") from None
    if total != 8**3:
        raise GpuError(f"{name} computes a simple product wrongly")
    return device
