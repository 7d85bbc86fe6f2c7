"""The trained weights that a sweep keeps. Runners store every candidate; pruning comes later."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_core import layout
from seedsweep_core.errors import StoreError
from seedsweep_core.plan import Plan, PlannedExperiment
from seedsweep_core.store import Store
from seedsweep_core.values import file_name


@dataclass(frozen=True)
class KeptWeights:
    experiment: str
    seed: int
    rank: str | None
    """`best` or `worst`, by validation loss."""
    validation_loss: float
    key: str | None
    """The key in the store, or None if the run was trained without `keepWeights`."""
    file: str
    """The path below the output folder. One name always has the same content."""
    scaling_key: str | None
    scaling_file: str | None
    """The path of the file with the mean and scale that standardise the model's inputs."""


def kept_weights(store: Store, plan: Plan, experiments: Sequence[Experiment]) -> list[KeptWeights]:
    """The weights that the sweep asked to keep. This only reads the store."""
    found = []
    for planned, losses in _validation_losses(plan, experiments):
        name, fingerprint, ranks = planned.name, planned.fingerprint, _extremes(losses)
        scaling = planned.task.scaling if planned.task.kind == "engine" else None
        scaling_key = scaling and layout.data_key(scaling)
        scaling_file = scaling and f"weights/scaling-{scaling[:8]}.npz"
        prefixes = layout.weights_prefix(fingerprint), layout.weights_prefix(fingerprint, plan.name)
        present = {key for prefix in prefixes for key in store.keys(prefix)}
        for seed in losses if plan.keep_weights == "all" else reversed(ranks):
            keys = (layout.weights_key(prefix, seed) for prefix in prefixes)
            key = next((each for each in keys if each in present), None)
            file = f"weights/{file_name(name)}-{fingerprint[:8]}/seed-{seed}.safetensors"
            rank = ranks.get(seed)
            found.append(
                KeptWeights(name, seed, rank, losses[seed], key, file, scaling_key, scaling_file)
            )
    return found


def prune_weights(store: Store, plan: Plan, experiments: Sequence[Experiment]) -> None:
    """With `keepWeights: extremes`, deletes the weights of all but the best and the worst run."""
    if plan.keep_weights != "extremes":
        return
    for planned, losses in _validation_losses(plan, experiments):
        own = layout.weights_prefix(planned.fingerprint, plan.name)
        unwanted = {layout.weights_key(own, seed) for seed in losses.keys() - _extremes(losses)}
        stored = sorted(unwanted.intersection(store.keys(own)))
        with suppress(StoreError):  # Credentials that may not delete must not block the report.
            store.map(store.delete, stored)


def _extremes(losses: dict[int, float]) -> dict[int, str]:
    ordered = sorted(losses, key=lambda seed: (losses[seed], seed))
    return {ordered[-1]: "worst", ordered[0]: "best"}


def _validation_losses(
    plan: Plan, experiments: Sequence[Experiment]
) -> Iterator[tuple[PlannedExperiment, dict[int, float]]]:
    for planned, each in zip(plan.experiments, experiments, strict=True):
        if losses := {int(r.seed): x for r in each.runs if (x := r.validation_loss) is not None}:
            yield planned, losses
