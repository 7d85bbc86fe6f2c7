"""The weights that a sweep keeps. Runners store every candidate, and this removes the losers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from seedsweep_core import layout
from seedsweep_core.errors import StoreError
from seedsweep_core.ledger import ExperimentRuns
from seedsweep_core.plan import Plan
from seedsweep_core.store import Store
from seedsweep_core.values import file_name


@dataclass(frozen=True)
class Kept:
    experiment: str
    seed: int
    rank: str | None
    """`best` or `worst`, by validation loss."""
    validation_loss: float
    key: str | None
    """In the store. None if the run was trained when nobody asked for its weights."""
    file: str
    """Below the folder of the outputs. The name stands for the content."""
    scaling_key: str | None
    scaling_file: str | None
    """Likewise of the mean and scale that standardise the model's inputs."""


def settle_weights(store: Store, plan: Plan, stored: Sequence[ExperimentRuns]) -> list[Kept]:
    if not plan.keep_weights:
        return []
    return [kept for runs in stored for kept in _of_experiment(store, plan, runs)]


def _of_experiment(store: Store, plan: Plan, runs: ExperimentRuns) -> Iterator[Kept]:
    name, fingerprint = runs.experiment.name, runs.experiment.fingerprint
    losses = {r.seed: loss for r in runs.records if (loss := r.validation_loss) is not None}
    if not losses or (task := runs.experiment.task).kind != "engine":
        return
    scaling_key = task.scaling and layout.data_key(task.scaling)
    scaling_file = task.scaling and f"weights/scaling-{task.scaling[:8]}.npz"
    ordered = sorted(losses, key=lambda seed: (losses[seed], seed))
    ranks = {ordered[-1]: "worst", ordered[0]: "best"}
    own, shared = layout.weights_prefix(fingerprint, plan.name), layout.weights_prefix(fingerprint)
    present = {*store.keys(own), *store.keys(shared)}
    if plan.keep_weights == "extremes":
        losers = {layout.weights_key(own, seed) for seed in losses.keys() - ranks}
        with suppress(StoreError):  # Credentials that may not delete hold up no report.
            store.map(store.delete, sorted(losers & present))
    for seed in losses if plan.keep_weights == "all" else reversed(ranks):
        keys = (layout.weights_key(prefix, seed) for prefix in (shared, own))
        file = f"weights/{file_name(name)}-{fingerprint[:8]}/seed-{seed}.safetensors"
        key = next((each for each in keys if each in present), None)
        yield Kept(name, seed, ranks.get(seed), losses[seed], key, file, scaling_key, scaling_file)
