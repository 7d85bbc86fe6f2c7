"""Chooses a module's stepper and pack width, from the module and the device alone.

Kernels can round differently by lane and by width. So a stepper is used only if a probe gives the
same bits in every lane, and a narrower pack only if it gives the bits of the full one.
"""

import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch

from seedsweep_jobs.trainer.common.loop import OutOfMemory, first_line
from seedsweep_jobs.trainer.torch_engine import probe
from seedsweep_jobs.trainer.torch_engine.devices import memory_for, require_deterministic_kernels
from seedsweep_jobs.trainer.torch_engine.inspection import FEW_SAMPLES, Traits, inspect
from seedsweep_jobs.trainer.torch_engine.lanes import Lanes
from seedsweep_jobs.trainer.torch_engine.library import Survey
from seedsweep_jobs.trainer.torch_engine.steppers import SeparateStepper, StackedStepper, Stepper
from seedsweep_jobs.trainer.torch_engine.work import Work

MIB = 2**20
# (bytes of all lanes together, lanes). Past these a step leaves the CPU's cache, or fills the GPU.
STACK_LIMITS = {"cpu": (5 * MIB, 12), "cuda": (1024 * MIB, 128)}
# Of all lanes together: while it is recorded, a step holds every intermediate result.
MAX_RECORDED_BYTES = 64 * MIB
LANES_PAST_THE_CACHE = 4  # So many still gain by sharing each kernel's call.
MAX_STREAMS = 8


class Selection:
    """The steppers that may train the runs of one pack, all of which give the same bits."""

    def __init__(self, work: Work, most_lanes: int | None = None) -> None:
        """`most_lanes` is for when a wider pack has run out of memory."""
        with memory_for(1):
            survey = _survey(work)
            self.traits, self.deterministic = _inspect_deterministically(work)
        self._work, self._most_lanes = work, most_lanes
        self.name, self.width = "separate", 1
        self.reason: str | None = None
        """Why the module is not stacked."""
        self.slower_paths: dict[str, str] = {}
        """Each faster way on a GPU that failed its probe, with the cause."""
        self._flat = False
        self._make: Callable[[int], Stepper] = self._separate
        self._stepper: Stepper | None = None
        self._equal_widths: dict[int, bool] = {}
        self._references: probe.References = {}
        self._probe_seconds = 0.0

        width = _stacked_width(self.traits, work)
        survey.choose_library(width * work.batch_sizes[0])
        self.reason = _obstacle(self.traits, width) or self._try_stacked(width)
        if not self.reason:
            return
        survey.choose_library(work.batch_sizes[0])
        if self.traits.has_flat_weights:
            if failure := _failure_of(partial(probe.check_flat_weights, work), 1):
                self.slower_paths["recurrent weights are compacted at every step"] = failure
            self._flat = not failure
        if work.on_gpu and not self.traits.hidden_state:
            graphs = partial(self._separate, graphed=True)
            if failure := self._try("graphs", graphs, _stream_count(self.traits, work.device)):
                self.reason = f"{self.reason}; and as a CUDA graph {failure}"

    def stepper_for(self, runs: int, idle_seconds: float = float("inf")) -> Stepper:
        """The narrowest stepper with room for so many runs.

        An idle lane costs a GPU little. So there a pack only halves its width, and only once its
        idle lanes have wasted as many seconds as a probe takes.
        """
        on_gpu, current = self._work.on_gpu, self._stepper
        if (
            on_gpu
            and current
            and runs <= current.lanes.width
            and idle_seconds < self._probe_seconds
        ):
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
        return SeparateStepper(self._work, Lanes(self._work.build(0), width, self._flat), graphed)

    def _try_stacked(self, width: int) -> str | None:
        work, traits = self._work, self.traits
        lane_by_lane = partial(StackedStepper, work, noise_demand=traits.noise_demand)
        if not work.on_gpu:
            return self._try("stacked", lane_by_lane, width)
        # From the full width, since a narrower pack must take the same chunks.
        batches = max(STACK_LIMITS["cuda"][0] // (width * traits.activation_bytes), 1)
        together = partial(lane_by_lane, validation_chunk=batches * work.batch_sizes[0])
        failure = "it has a `train` or `eval` method of its own" if traits.switches_itself else None
        if traits.noise_demand:
            failure = failure or _failure_of(partial(probe.check_pack_noise, work.device), 1)
        if not (failure := failure or self._try("stacked", together, width)):
            return None
        if not (reason := self._try("stacked", lane_by_lane, width)):
            self.slower_paths["noise is drawn and seeds are validated one by one"] = failure
        return reason

    def _try(self, name: str, make: Callable[[int], Stepper], width: int) -> str | None:
        """Adopt a stepper if it passes, or else say why not."""
        width = min(width, self._most_lanes or width)

        def adopt() -> None:
            started, stepper = time.perf_counter(), make(width)
            references = probe.run_alone(stepper)
            probe.compare_with_plain_steps(stepper, [*references][-1].seed)
            if not probe.agrees_in_every_lane(stepper, references):
                raise probe.Untrusted("its results would depend on the lane")
            self.name, self.width, self._make = name, width, make
            self._stepper, self._references = stepper, references
            self._probe_seconds = time.perf_counter() - started

        return _failure_of(adopt, width)


def _failure_of(check: Callable[[], None], width: int) -> str | None:
    try:
        with memory_for(width), warnings.catch_warnings():
            warnings.filterwarnings("error", "There is a performance drop")
            check()
    except OutOfMemory:  # The choice of a stepper must not depend on what memory is free.
        raise
    except probe.Untrusted as why:
        return str(why)
    except Exception as error:  # The module ran plainly, so it is this way that cannot.
        return f"it fails with: {first_line(error)}"
    return None


def _survey(work: Work) -> Survey:
    work.problem.suit(module := work.new_module(0))
    inputs, _ = work.problem.batch(torch.zeros(FEW_SAMPLES, dtype=torch.int64, device=work.device))
    survey = Survey(module, inputs)
    survey.choose_attention()
    return survey


def _inspect_deterministically(work: Work) -> tuple[Traits, bool]:
    require_deterministic_kernels(True)
    try:
        return _inspect(work), True
    except RuntimeError as error:
        if "deterministic implementation" not in str(error):
            raise
    require_deterministic_kernels(False)
    return _inspect(work), False


def _inspect(work: Work) -> Traits:
    """Errors in the module's own code surface here, with a plain traceback."""
    batch = work.batch_sizes[0]
    # A few samples show that a large module will not stack.
    if not work.on_gpu and batch > FEW_SAMPLES:
        with suppress(Exception):  # It may need whole batches.
            if (estimate := inspect(work, FEW_SAMPLES)).lane_bytes > MAX_RECORDED_BYTES // 2:
                return estimate
    return inspect(work, batch)


def _obstacle(traits: Traits, width: int) -> str | None:
    if traits.hidden_state:
        return traits.hidden_state
    if traits.replaces_tensors:
        return "its forward pass replaces a parameter or buffer"
    if traits.hooks_gradients:
        return "it has backward hooks"
    if traits.convolves:
        return "convolutions are faster one seed at a time than grouped"
    return "one seed is large enough to fill the device" if width == 0 else None


def _power_of_two_within(count: int) -> int:
    return 1 << max(count, 1).bit_length() - 1


def _stacked_width(traits: Traits, work: Work) -> int:
    budget, most = STACK_LIMITS["cuda" if work.on_gpu else "cpu"]
    if work.on_gpu:
        width = _power_of_two_within(min(budget, _gpu_share(work.device)) // traits.lane_bytes)
    else:
        past_the_cache = min(MAX_RECORDED_BYTES // traits.lane_bytes, LANES_PAST_THE_CACHE)
        width = max(budget // traits.lane_bytes, past_the_cache)
    return min(width, most) if width > 1 else 0


def _stream_count(traits: Traits, device: torch.device) -> int:
    return _power_of_two_within(min(_gpu_share(device) // traits.lane_bytes, MAX_STREAMS))


def _gpu_share(device: torch.device) -> int:
    # A lane holds its graphs' memory and that of its first plain steps, with room for scratch.
    return int(torch.cuda.get_device_properties(device).total_memory) // 8
