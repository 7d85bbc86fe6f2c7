"""Computes validation and test figures, and predictions, for one lane at a time."""

import copy
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from seedsweep_core.errors import InputError
from seedsweep_jobs.trainer.common.data import Split
from seedsweep_jobs.trainer.common.loop import Landscape
from seedsweep_jobs.trainer.common.run import Epoch
from seedsweep_jobs.trainer.common.streams import Array, Purpose
from seedsweep_jobs.trainer.torch_engine.devices import seed_globals
from seedsweep_jobs.trainer.torch_engine.lanes import trainable
from seedsweep_jobs.trainer.torch_engine.objectives import Batch, CrossEntropy, Figures
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

# Limits on the bytes of a chunk's largest tensor, and of all its tensors together.
CHUNK_BYTES = {"cpu": (5 * 2**19, 24 * 2**20), "cuda": (2**28, 2**28)}
_TARGET_NAMES = {"y", "label", "labels", "target", "targets"}


def chunks_of(setup: TrainingSetup, split: Split, size: int) -> Sequence[Tensor]:
    """An own loss gets training's batch size, on which a contrastive loss depends."""
    samples, size = setup.problem.samples[split], setup.batch_sizes[0] if setup.own_loss else size
    if setup.own_loss and setup.own_loss.needs_whole_batches:
        samples = samples[: len(samples) // size * size] or samples
    return _split(samples, size, setup.device)


def _split(samples: range, size: int, device: torch.device) -> Sequence[Tensor]:
    return torch.split(torch.arange(samples.start, samples.stop, device=device), size)


class Evaluator:
    """Scores one lane's module. What is random in that comes from the seed's own stream.

    Epoch 0 stands for the test. Validation figures stay on the device, so that a pack waits for it
    once per epoch.
    """

    def __init__(self, setup: TrainingSetup, largest_bytes: int, activation_bytes: int) -> None:
        self._setup, self._objective = setup, setup.objective
        largest, together = CHUNK_BYTES[setup.device.type]
        batches = min(largest // largest_bytes, together // activation_bytes)
        size = setup.batch_sizes[0] * max(batches, 1)
        self._chunks = {split: chunks_of(setup, split, size) for split in setup.problem.samples}

    def validation(self, module: nn.Module, epoch: Epoch, counted: Array | None) -> Tensor:
        """The mean of each figure in `Objective.validated`."""
        with self._evaluating(module, epoch.seed, epoch.number):
            values = self._per_sample(module, "validation", self._objective.validation)
        rows = slice(None) if counted is None else torch.from_numpy(counted).to(self._setup.device)
        return torch.stack([values[name][rows].mean() for name in self._objective.validated])

    def test_scores(self, module: nn.Module, seed: int) -> dict[str, float]:
        with self._evaluating(module, seed):
            values = self._per_sample(module, "test", self._objective.test)
        scores = {name: each.mean().item() for name, each in values.items()}
        return scores | self.split_metrics(module, "test", seed)

    def split_metrics(
        self, module: Any, split: Split, seed: int, epoch: int = 0
    ) -> dict[str, float]:
        """What the module's optional method of this name makes of a whole split's predictions."""
        if not inspect.ismethod(getattr(module, "split_metrics", None)):
            return {}
        with self._evaluating(module, seed, epoch):
            data = _joined([*self._batches(split)])
            returned = module.split_metrics(self._predict(module, split), data)
        try:
            metrics = {str(name): float(value) for name, value in returned.items()}
        except (AttributeError, TypeError, ValueError, RuntimeError):
            raise InputError("`split_metrics` must return a dict of single numbers") from None
        for name in metrics.keys() & {*self._objective.tested, "loss"}:
            raise InputError(f"`split_metrics` returns `{name}`, which is taken; rename it")
        return metrics

    def predictions(self, module: nn.Module, seed: int) -> dict[str, Array]:
        """The test predictions and their targets, as `messages.RunFile` describes them."""
        with self._evaluating(module, seed):
            found = self._predict(module, "test")
        if isinstance(found, Tensor):
            found = {
                "logits" if isinstance(self._objective, CrossEntropy) else "predictions": found
            }
        names = next(self._batches("test")).keys() & _TARGET_NAMES
        if len(names) == 1 and "targets" not in found:
            (name,) = names
            found["targets"] = _joined([batch[name] for batch in self._batches("test")])
        return {name: each.numpy() for name, each in found.items()}

    def landscape(self, module: nn.Module, seed: int) -> Landscape:
        device, exact = self._setup.device, copy.deepcopy(module).double()
        parameters = trainable(exact).values()

        def validation_loss(weights: Array) -> float:
            vector_to_parameters(torch.from_numpy(weights).to(device), parameters)
            with self._evaluating(exact, seed):
                values = self._per_sample(exact, "validation", self._objective.validation, True)
            return values["loss"].mean().item()

        return parameters_to_vector(parameters).numpy(force=True), validation_loss

    @contextmanager
    def _evaluating(self, module: nn.Module, seed: int, epoch: int = 0) -> Iterator[None]:
        setup = self._setup
        seed_globals(setup.sampler.stream(seed, Purpose.VALIDATION, epoch), setup.device)
        module.eval()
        try:
            with self._objective.grad_mode():
                yield
        finally:
            module.train()

    def _per_sample(
        self,
        module: nn.Module,
        split: Split,
        measure: Callable[[Figures, Batch, int], Figures],
        exact: bool = False,
    ) -> Figures:
        samples, start = sum(map(len, self._chunks[split])), 0
        # These are filled in place, since many small results would fragment the memory.
        values: Figures = defaultdict(
            lambda: torch.empty(samples, dtype=torch.float64, device=self._setup.device)
        )
        for indices in self._chunks[split]:
            batch = self._setup.problem.batch(indices)
            if exact:
                batch = {n: t.double() if t.is_floating_point() else t for n, t in batch.items()}
            outputs = self._objective.run(module, batch, self._setup.recipe.bf16 and not exact)
            for name, part in measure(outputs, batch, 1).items():
                values[name][start : start + len(indices)] = part.detach()
            start += len(indices)
        return values

    def _batches(self, split: Split) -> Iterator[Batch]:
        """All of a split, also any samples that the loss leaves out."""
        problem, size = self._setup.problem, len(self._chunks[split][0])
        return map(problem.batch, _split(problem.samples[split], size, problem.device))

    def _predict(self, module: nn.Module, split: Split) -> Any:
        parts = []
        for batch in self._batches(split):
            rows = next(iter(batch.values())).shape[:1]
            found = self._objective.predict(module, batch, self._setup.recipe.bf16)
            for each in found.values() if isinstance(found, Mapping) else [found]:
                if not isinstance(each, Tensor) or each.shape[:1] != rows:
                    raise InputError(
                        "`predict` must return a tensor, or a dict of tensors, with a row for each "
                        "sample of the batch"
                    )
            parts.append(_joined([found]))
        return _joined(parts)


def _joined(parts: list[Any]) -> Any:
    """Joins tensors, or dicts of tensors, on the host and in a type that NumPy has."""
    if isinstance(parts[0], Mapping):
        return {str(name): _joined([each[name] for each in parts]) for name in parts[0]}
    whole = torch.cat([each.detach().cpu() for each in parts])
    return whole.float() if whole.dtype == torch.bfloat16 else whole
