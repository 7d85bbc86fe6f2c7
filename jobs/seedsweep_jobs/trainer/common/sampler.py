"""Decides from the recipe and the seed each epoch's batches, image crops and learning rate."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import default_rng

from seedsweep_core.lane_settings import LaneSettings, TrainingRecipe
from seedsweep_jobs.trainer.common.streams import SOURCES, Array, Purpose, stream


def learning_rate(recipe: LaneSettings, epoch: int) -> float:
    """The learning rate of an epoch. Epochs are counted from 1."""
    if epoch <= recipe.warmup and recipe.warmup_steps is None:
        return recipe.lr / 10
    match recipe.schedule:
        case "constant":
            return recipe.lr
        case "halving":
            return recipe.lr * 0.5 ** max(epoch - 2, 0)
        case "step":
            drops = sum(epoch > math.ceil(recipe.epochs * share) for share in (0.5, 0.75))
            return recipe.lr * 0.1**drops
        case "cosine":
            return recipe.lr * (1 + math.cos(math.pi * (epoch - 1) / recipe.epochs)) / 2
        case "linear":
            return recipe.lr * (1 - (epoch - 1) / recipe.epochs)


def learning_rates(recipe: LaneSettings, epoch: int, steps: int) -> Array:
    """The learning rate of each of an epoch's steps.

    With `warmup_steps`, they are those of `get_scheduler` in Hugging Face's transformers.
    """
    if (warmup := recipe.warmup_steps) is None:
        return np.full(steps, learning_rate(recipe, epoch))
    taken = np.arange(steps) + (epoch - 1) * steps
    progress = (taken - warmup) / max(recipe.epochs * steps - warmup, 1)
    shares = {"cosine": (1 + np.cos(np.pi * progress)) / 2, "linear": 1 - progress}
    if recipe.schedule in shares:
        after = recipe.lr * shares[recipe.schedule]
    else:
        after = learning_rate(recipe, epoch)
    return np.where(taken < warmup, recipe.lr * taken / max(warmup, 1), after)


@dataclass(frozen=True)
class Sampler:
    recipe: TrainingRecipe
    samples: range
    """The ids of the training samples."""
    input_shape: tuple[int, ...] = ()

    @property
    def batch_sizes(self) -> list[int]:
        """The batch size of each step of an epoch."""
        full, rest = divmod(len(self.samples), self.recipe.batch_size)
        last = [rest] if rest and not self.recipe.drop_last else []
        return [self.recipe.batch_size] * full + last

    @property
    def augments(self) -> bool:
        return bool(self.recipe.shift or self.recipe.mirror)

    @property
    def margins(self) -> list[int]:
        """The pixels of padding on each edge of an image, by axis."""
        return [round(self.recipe.shift * side) for side in self.input_shape[-2:]]

    def stream(self, seed: int, purpose: Purpose, epoch: int = 0) -> np.random.SeedSequence:
        """The seed's random stream, or that of `held_seed` if this purpose is held fixed."""
        varies = purpose in SOURCES[self.recipe.seed_varies]
        return stream(seed if varies else self.recipe.held_seed, purpose, epoch)

    def order(self, seed: int, epoch: int) -> Array:
        """The training samples of an epoch, in the order of its batches."""
        size, source = len(self.samples), self.stream(seed, Purpose.ORDER, epoch)
        if self.recipe.shuffle == "full":
            shuffled = default_rng(source).permutation(size)
        else:
            once = default_rng(self.stream(seed, Purpose.ORDER)).permutation(size)
            shuffled = once[through_buffer(source, size, 8 * self.recipe.batch_size)]
        return shuffled[: sum(self.batch_sizes)] + self.samples.start

    def crops(self, seed: int, epoch: int) -> Array:
        """For each sample of `order`: its top and left in the padded image, and 1 to mirror it."""
        generator = default_rng(self.stream(seed, Purpose.AUGMENTATION, epoch))
        choices = [*(2 * margin + 1 for margin in self.margins), 1 + self.recipe.mirror]
        return generator.integers(choices, size=(sum(self.batch_sizes), 3))

    def validated(self, seed: int, epoch: int, size: int) -> Array | None:
        """The samples that count towards an epoch's validation loss, or None if all of them do."""
        full = size - size % self.recipe.batch_size
        if self.recipe.validation == "all" or not full:
            return None
        return default_rng(self.stream(seed, Purpose.VALIDATION, epoch)).permutation(size)[:full]


def through_buffer(source: np.random.SeedSequence, size: int, buffer: int) -> Array:
    """The order in which items leave a buffer at random, each replaced by the next in line."""
    generator, buffer = default_rng(source), min(buffer, size)
    places = generator.integers(buffer, size=size - buffer)
    # Sorted by place, each item is followed by the one that pushes it out.
    homes = np.concatenate([np.arange(buffer), places]).astype(np.min_scalar_type(buffer))
    items = np.argsort(homes, kind="stable")
    pushed_out = np.empty(size, np.int64)
    pushed_out[items[1:]] = items[:-1]
    held = items[np.cumsum(np.bincount(homes)) - 1]
    return np.concatenate([pushed_out[buffer:], generator.permutation(held)])
