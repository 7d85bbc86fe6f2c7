"""One experiment, as a peer gets it."""

import json
from functools import cache
from pathlib import Path

from seedsweep_jobs.trainer.common.task import TrainingTask


@cache
def load(file: str) -> TrainingTask:
    return TrainingTask.of(json.loads(Path(file).read_text()))
