"""Saves a run between two epochs. The file holds only arrays and JSON, so it can run no code."""

import json
from typing import IO, Any

import numpy as np

from seedsweep_jobs.trainer.common.run import Run

FORMAT = 1
_STATES = ("state", "best_state")
_UNWRITTEN = (*_STATES, "number", "settings", "stop_after")


class Unusable(Exception):
    """The checkpoint cannot be used, so its run starts again from the first epoch."""


def write(file: IO[bytes], run: Run, conditions: dict[str, Any]) -> None:
    """`conditions` describe the hardware and the software, which must be the same to resume."""
    fields = {name: value for name, value in vars(run).items() if name not in _UNWRITTEN}
    arrays = {f"{kind} {n}": each for kind in _STATES for n, each in getattr(run, kind).items()}
    header = {"format": FORMAT, "conditions": conditions, "run": fields, "arrays": [*arrays]}
    np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def read(file: IO[bytes], seed: int, conditions: dict[str, Any]) -> Run:
    try:
        with np.lib.npyio.NpzFile(file) as archive:
            header = json.loads(archive["header"].tobytes())
            same = _compared(header["conditions"]) == _compared(conditions)
            if header["format"] != FORMAT or not same:
                raise Unusable("was saved on other hardware or software")
            run = Run(**header["run"])
            for key in header["arrays"]:
                kind, _, name = key.partition(" ")
                getattr(run, kind)[name] = archive[key]
    except (Unusable, MemoryError):
        raise
    except Exception:  # A damaged zip file can raise nearly anything.
        raise Unusable("is damaged") from None
    if run.seed != seed or not run.state:
        raise Unusable("is damaged")
    run.epoch_scores = {int(epoch): scores for epoch, scores in run.epoch_scores.items()}
    return run


def _compared(conditions: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the one entry that is a sentence for the user, whose wording changes no result."""
    environment = conditions.get("environment", {}) | {"not_stacked_because": None}
    return conditions | {"environment": environment}
