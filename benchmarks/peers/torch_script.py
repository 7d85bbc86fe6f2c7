"""An ordinary script, with a Dataset and a DataLoader."""

import inspect
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from peers import job
from peers.torch_epochs import Batch, fit
from seedsweep_jobs.trainer.common.data import Split, named_in, samples_of
from seedsweep_jobs.trainer.common.task import TrainingTask


class Samples(Dataset):
    def __init__(self, task: TrainingTask, split: Split, dated: bool) -> None:
        self.recipe, self.arrays, self.dated = task.recipe, task.arrays, dated
        self.rows = samples_of(task.arrays, task.recipe.lookback, task.recipe.horizon)[split]
        self.augmented = split == "train"

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> list[np.ndarray | Tensor] | dict[str, np.ndarray]:
        row, arrays, recipe = self.rows[index], self.arrays, self.recipe
        if "series" in arrays:
            middle, end = row + recipe.lookback, row + recipe.lookback + recipe.horizon
            dates = [arrays["calendar"][row:end]] if self.dated else []
            return [arrays["series"][row:middle], *dates, arrays["series"][middle:end]]
        if "inputs" not in arrays:
            return {name: each[row] for name, each in named_in(arrays).items()}
        image = torch.from_numpy(arrays["inputs"][row])
        if self.augmented:
            side = image.shape[-1]
            margin = round(recipe.shift * side)
            top, left = torch.randint(2 * margin + 1, (2,)).tolist()
            image = functional.pad(image, [margin] * 4)[:, top : top + side, left : left + side]
            image = image.flip(-1) if recipe.mirror and torch.rand(()) < 0.5 else image
        return [(image.numpy() - arrays["mean"]) / arrays["scale"], arrays["targets"][row]]


def train(file: str, seed: int) -> float:
    task = job.load(file)
    torch.manual_seed(seed)
    module = task.factory().to(task.device)
    dated = "calendar" in inspect.signature(module.forward).parameters

    def batches(split: Split) -> Iterator[Batch]:
        training = split == "train"
        loader = DataLoader(
            Samples(task, split, dated),
            task.recipe.batch_size,
            shuffle=training,
            drop_last=training and task.recipe.drop_last,
            # On a CPU, loader processes would only take cores from training.
            num_workers=0 if task.device == "cpu" else 4,
        )
        for batch in loader:
            if isinstance(batch, dict):
                yield {name: each.to(task.device) for name, each in batch.items()}
            else:
                yield [each.to(task.device) for each in batch]

    return fit(module, task, batches, fused=False)
