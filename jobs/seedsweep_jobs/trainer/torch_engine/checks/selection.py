"""Chooses the stepper and the number of lanes, from the module and the device alone.

Kernels can round differently by lane and by width. So a stepper is used only if a probe gives the
same bits in every lane, and a narrower pack only if it gives the bits of the full one.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch

from seedsweep_jobs.trainer.torch_engine import internals
from seedsweep_jobs.trainer.torch_engine.checks import probe
from seedsweep_jobs.trainer.torch_engine.checks.inspection import FEW_SAMPLES, Traits, inspect
from seedsweep_jobs.trainer.torch_engine.checks.reasons import failure_of
from seedsweep_jobs.trainer.torch_engine.cpu.matmul import MatmulProfile
from seedsweep_jobs.trainer.torch_engine.devices import memory_for, require_deterministic_kernels
from seedsweep_jobs.trainer.torch_engine.lanes import Lanes
from seedsweep_jobs.trainer.torch_engine.steps import steppers
from seedsweep_jobs.trainer.torch_engine.steps.steppers import Stepper
from seedsweep_jobs.trainer.torch_engine.steps.substitution import CannotStack
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

MIB = 2**20
# The most bytes and lanes in a pack. Beyond these, a step overflows the CPU's cache or fills a GPU.
STACK_LIMITS = {"cpu": (5 * MIB, 12), "cuda": (1024 * MIB, 128)}
# The limit for all lanes together. While it is recorded, a step holds every intermediate result.
MAX_RECORDED_BYTES = 64 * MIB
LANES_PAST_THE_CACHE = 4  # This many lanes still gain by sharing each kernel call.
MAX_STREAMS = 8


class Selection:
    """The steppers that may train the runs of one pack, all of which give the same bits."""

    def __init__(self, setup: TrainingSetup, max_lanes: int | None = None) -> None:
        """`max_lanes` is for when a wider pack has run out of memory."""
        with memory_for(1):
            module = setup.new_module(0)
            if not setup.own_loss:
                setup.problem.adapt_to(module)
            indices = torch.zeros(FEW_SAMPLES, dtype=torch.int64, device=setup.device)
            profile = MatmulProfile(
                partial(setup.objective.run, module.eval()), setup.problem.batch(indices)
            )
            del module
            self.traits, self.deterministic = _inspect(setup)
        self._setup, self._max_lanes = setup, max_lanes
        self.name, self.width = "separate", 1
        self.reason: str | None = None
        """Why the module is not stacked."""
        self.slower_paths: dict[str, str] = {}
        """Each slower method that a GPU falls back to, and why the faster one failed."""
        self._flat = False
        self._make: Callable[[int], Stepper] = self._separate
        self._stepper: Stepper | None = None
        self._equal_widths: dict[int, bool] = {}
        self._references: probe.References = {}
        self._probe_seconds = 0.0

        width = _stacked_width(self.traits, setup)
        profile.choose_library(width * setup.batch_sizes[0])
        self.reason = (
            internals.incompatibility() or self.traits.obstacle or self._try_stacked(width)
        )
        if not self.reason:
            return
        profile.choose_library(setup.batch_sizes[0])
        if internals.incompatibility():
            return
        if self.traits.has_flat_weights:
            if failure := failure_of(partial(probe.check_flat_weights, setup), 1):
                self.slower_paths["recurrent weights are compacted at every step"] = failure
            self._flat = not failure
        if setup.on_gpu and not self.traits.hidden_state:
            graphs = partial(self._separate, graphed=True)
            streams = min(_gpu_share(setup.device) // self.traits.lane_bytes, MAX_STREAMS)
            if failure := self._try("graphs", graphs, _power_of_two_within(streams)):
                self.reason = f"{self.reason}; and as a CUDA graph {failure}"

    def stepper_for(self, runs: int, idle_seconds: float = float("inf")) -> Stepper:
        """The narrowest stepper that has room for this many runs.

        An empty lane costs little on a GPU. There a pack shrinks only to a power of two, and only
        once its empty lanes have wasted as many seconds as a probe takes.
        """
        on_gpu, current = self._setup.on_gpu, self._stepper
        is_too_early = on_gpu and idle_seconds < self._probe_seconds
        if is_too_early and current and runs <= current.lanes.width:
            return current
        for width in range(runs, self.width) if self.name == "stacked" else ():
            if current and current.lanes.width == width:
                return current
            if self._equal_widths.get(width) is False or (on_gpu and width.bit_count() > 1):
                continue
            narrow = self._make(width)
            if width not in self._equal_widths:
                self._equal_widths[width] = probe.agrees_in_every_lane(narrow, self._references)
            if self._equal_widths[width]:
                self._stepper = narrow
                return narrow
        if not current or current.lanes.width != self.width:
            self._stepper = current = self._make(self.width)
        return current

    def _separate(self, width: int, graphed: bool = False) -> Stepper:
        lanes = Lanes(self._setup.build(0), width, self._flat)
        return steppers.SeparateStepper(self._setup, lanes, graphed)

    def _try_stacked(self, width: int) -> str | None:
        if not width:
            return "one seed is large enough to fill the device"
        setup, traits = self._setup, self.traits
        lane_by_lane = partial(steppers.StackedStepper, setup, noise_size=traits.noise_size)
        # A CPU validates one seed fast in large chunks, but an own loss takes small batches.
        if not (setup.on_gpu or setup.own_loss):
            return self._try("stacked", lane_by_lane, width)
        # From the full width, since a narrower pack must take the same chunks.
        batches = max(STACK_LIMITS["cuda"][0] // (width * traits.activation_bytes), 1)
        together = partial(lane_by_lane, validation_chunk=batches * setup.batch_sizes[0])
        failure = None
        if traits.overrides_train_mode:
            failure = "it has a `train` or `eval` method of its own"
        elif traits.noise_size and setup.on_gpu:
            failure = failure_of(partial(probe.check_pack_noise, setup.device), 1)
        if not (failure := failure or self._try("stacked", together, width)):
            return None
        if not (reason := self._try("stacked", lane_by_lane, width)) and setup.on_gpu:
            self.slower_paths["noise is drawn and seeds are validated one by one"] = failure
        return reason

    def _try(self, name: str, make: Callable[[int], Stepper], width: int) -> str | None:
        """Switches to a stepper if it passes the probes. Otherwise, returns the reason why not."""
        width = min(width, self._max_lanes or width)

        def probe_and_switch() -> None:
            started, stepper = time.perf_counter(), make(width)
            references = probe.run_alone(stepper)
            probe.compare_with_plain_steps(stepper, [*references][-1].seed)
            if not probe.agrees_in_every_lane(stepper, references):
                raise CannotStack("a seed's result would depend on its place in the pack")
            self.name, self.width, self._make = name, width, make
            self._stepper, self._references = stepper, references
            self._probe_seconds = time.perf_counter() - started

        return failure_of(probe_and_switch, width)


def _inspect(setup: TrainingSetup, deterministic: bool = True) -> tuple[Traits, bool]:
    """Also says whether every kernel is deterministic. Errors in the module's code surface here."""
    require_deterministic_kernels(deterministic)
    batch = setup.batch_sizes[0]
    # A few samples show that a large module will not stack.
    if not setup.on_gpu and batch > FEW_SAMPLES:
        with suppress(Exception):  # It may need whole batches.
            if (estimate := inspect(setup, FEW_SAMPLES)).lane_bytes > MAX_RECORDED_BYTES // 2:
                return estimate, deterministic
    try:
        return inspect(setup, batch), deterministic
    except RuntimeError as error:
        if not deterministic or "deterministic implementation" not in str(error):
            raise
    return _inspect(setup, deterministic=False)


def _power_of_two_within(count: int) -> int:
    return 1 << max(count, 1).bit_length() - 1


def _stacked_width(traits: Traits, setup: TrainingSetup) -> int:
    budget, most = STACK_LIMITS["cuda" if setup.on_gpu else "cpu"]
    if setup.on_gpu:
        width = _power_of_two_within(min(budget, _gpu_share(setup.device)) // traits.lane_bytes)
    else:
        # An own loss has many small kernels, and gains from twice the lanes to share their calls.
        factor = 2 if setup.own_loss else 1
        wanted = factor * min(max(budget // traits.lane_bytes, LANES_PAST_THE_CACHE), most)
        width, most = min(MAX_RECORDED_BYTES // traits.lane_bytes, wanted), factor * most
    return min(width, most) if width > 1 else 0


def _gpu_share(device: torch.device) -> int:
    # A lane holds its graphs' memory and that of its first plain steps, with room for scratch.
    return int(torch.cuda.get_device_properties(device).total_memory) // 8
