"""One experiment, as a peer gets it."""

from functools import cache
from pathlib import Path

from seedsweep_jobs.trainer.common.task import TrainingTask
from seedsweep_jobs.trainer.messages import decode


@cache
def load(file: str) -> TrainingTask:
    return TrainingTask.load(decode(Path(file).read_bytes()))
