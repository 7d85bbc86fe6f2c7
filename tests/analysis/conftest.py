import numpy as np
import pytest

from seedsweep_analysis.sweep import analyse_sweep
from seedsweep_core.ledger import save_run
from seedsweep_core.plan import CommandTask, Plan, PlannedExperiment
from seedsweep_core.records import RunRecord
from seedsweep_core.spec import Metric
from seedsweep_core.store import FolderStore


class Sweep:
    """A plan and its records in a real folder store."""

    attempt = "a1"

    def __init__(self, folder, seeds=20):
        self.store = FolderStore(folder)
        self.seeds = list(range(seeds))
        self.experiments = {}

    def add(self, name, scores=(), goal="min", factors=None, **fields):
        self.experiments[name] = PlannedExperiment(
            name=name,
            factors=factors or {},
            metrics=[Metric(name="mae", goal=goal), Metric(name="mse", goal="min")],
            task=CommandTask(
                command=["true"],
                params={},
                env=[],
                timeout=None,
                retries=0,
                runs_per_gpu=1,
                run_dir=None,
            ),
            fingerprint=f"f{len(self.experiments)}",
            ingredients={},
            check_determinism=False,
            entry=0,
            image=None,
        )
        for seed, score in enumerate(scores):
            self.record(name, seed, score, **fields)

    def record(self, name, seed, score, repeat=False, **fields):
        finite = score is not None and np.isfinite(score)
        fields.setdefault("status", "ok" if finite else "diverged")
        metrics = {"mae": score, "mse": score * score} if finite else {"mae": None, "mse": None}
        fingerprint = self.experiments[name].fingerprint
        record = RunRecord(seed=seed, fingerprint=fingerprint, metrics=metrics, **fields)
        save_run(self.store, record, self.attempt, repeat)

    def plan(self, within=()):
        experiments = list(self.experiments.values())
        return Plan(name="demo", seeds=self.seeds, experiments=experiments, compare_within=within)

    def analyse(self, within=()):
        return analyse_sweep(self.store, self.plan(within), self.attempt)


@pytest.fixture
def sweep(tmp_path):
    return Sweep(tmp_path / "store")
