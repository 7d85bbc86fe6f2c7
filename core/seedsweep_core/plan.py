"""The plan: a sweep with its matrix expanded and its data resolved. All later steps read it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from seedsweep_core.catalogue import Recipe
from seedsweep_core.documents import Document, Part
from seedsweep_core.lane_settings import LANE_FIELDS
from seedsweep_core.spec import EnvVar, Expectation, Framework, KeepFiles, Keeping, Metric, Question
from seedsweep_core.values import as_text, digest


class EngineTask(Part):
    """Train a PyTorch module on the packed engine, or a Keras model."""

    kind: Literal["engine"] = "engine"
    framework: Framework = "pytorch"
    factory: str
    """`package.module:factory`, also for catalogue models."""
    arguments: dict[str, Any]
    """Keyword arguments for the factory."""
    recipe: Recipe
    data: str
    """The digest of the staged arrays; see `layout.data_key`."""
    weights: str | None = None
    """The digest of pretrained weights. The factory gets them as `weights`, by name."""
    scaling: str | None = None
    """The digest of the inputs' mean and scale, which anyone who uses a run's weights needs."""
    split: str | None = None
    """The digest of the arrays that name each split's samples, and the classes."""
    engine_parameters: list[str] = Field(default_factory=list)
    """The parameters that the sweep sets and the engine keeps from a user's factory."""

    @property
    def own_module(self) -> str | None:
        """The Python module with the user's factory. None for a model of the catalogue."""
        module = self.factory.partition(":")[0]
        return None if module.startswith("seedsweep_jobs.") else module

    def shared(self) -> "EngineTask":
        """This task with defaults for the settings that may differ between the lanes of a pack."""
        # Keras compiles the decay into its step.
        own = LANE_FIELDS if self.framework == "pytorch" else LANE_FIELDS - {"weight_decay"}
        defaults = Recipe().model_dump(include=set(own))
        return self.model_copy(update={"recipe": self.recipe.model_copy(update=defaults)})

    @property
    def pack_key(self) -> str:
        """Equal for tasks whose runs can share a pack."""
        return digest(self.shared().model_dump())


class CommandTask(Part):
    """Run a user's program once per seed. Only $(seed) and $(run_dir) differ between runs."""

    kind: Literal["command"] = "command"
    command: list[str]
    params: dict[str, Any]
    env: list[EnvVar]
    timeout: float | None
    retries: int
    runs_per_gpu: int | Literal["auto"]
    run_dir: str | None
    warm_start: bool = True


class PlannedExperiment(Part):
    name: str
    factors: dict[str, Any]
    """Model, dataset and each parameter that the file names, where they apply to this one."""
    metrics: list[Metric]
    """The first is the headline."""
    named_metrics: int = 0
    """How many of `metrics` the sweep names. The rest are those of the engine's losses."""
    task: Annotated[EngineTask | CommandTask, Field(discriminator="kind")]
    fingerprint: str
    ingredients: dict[str, str]
    """What went into the fingerprint, by readable names, so that a message can name a change."""
    code: list[str] | None = None
    """The experiment's `code` globs. None if what runs read is not observed, as in an image."""
    version: int | None = None
    """Numbers the states of code and data under which this experiment has been run."""
    check_determinism: bool
    entry: int
    """Its position in `spec.experiments`, which has its `gpus` and `podTemplate`."""
    gpus: int | None = None
    """As the experiment or the sweep sets it."""
    image: str | None
    """The user's image, by digest on a cluster; None for the chart's training image."""

    def with_own_loss(self) -> "PlannedExperiment":
        """A plan is made without importing the module, so only its runs tell that it has a loss."""
        named = self.metrics[: self.named_metrics]
        loss = [] if any(m.name == "loss" for m in named) else [Metric(name="loss", goal="min")]
        return self.model_copy(update={"metrics": named + loss})

    @property
    def worker_kind(self) -> tuple[object, ...]:
        """Equal for experiments whose runs can follow each other in the same worker."""
        if self.task.kind == "engine":
            return self.task.framework, self.gpus != 0
        # What fits on a GPU is measured for each entry, since they may run other programs.
        entry = self.entry if self.task.runs_per_gpu == "auto" else None
        return self.gpus, self.task.runs_per_gpu, entry

    @property
    def varies_one_source(self) -> bool:
        return self.factors.get("seed_varies") not in (None, "all")


class Gate(Part):
    expectation: Expectation
    experiments: list[int]
    """The positions in the plan of the experiments that it applies to."""
    baseline: str | None = None
    """The key of its `Baseline`."""


class Baseline(Document):
    scores: dict[str, dict[str, float | None]]
    """By the experiment that is compared with them, and then by seed. None is a diverged run."""


class Plan(Document):
    name: str
    seeds: list[int]
    experiments: list[PlannedExperiment]
    """Their names are distinct, and so are their fingerprints."""
    compare_within: list[str]
    """Scores are ranked only where these factors agree. Includes dataset and horizon, if any."""
    notes: list[str] = Field(default_factory=list)
    """What the user should know about the inputs, though it does not stop the sweep."""
    snapshot: str | None = None
    """The digest of the submitted code in which pods run."""
    until: Question | None = None
    precision: float | None = None
    gates: list[Gate] = Field(default_factory=list)
    keep_weights: Keeping | None = None
    keep_predictions: bool = False
    keep_files: KeepFiles = Field(default_factory=KeepFiles)
    reach: dict[str, int] | None = Field(default=None, exclude=True)
    """By fingerprint, how many of the first seeds are wanted so far. None is all of them."""

    def up_to(self, reach: Mapping[str, int]) -> "Plan":
        """The plan with only the seeds that the rounds of `until` have asked for so far."""
        counts = {
            each.fingerprint: max(0, min(reach.get(each.fingerprint, 0), len(self.seeds)))
            for each in self.experiments
        }
        return self.model_copy(update={"reach": counts})

    def seeds_of(self, fingerprint: str) -> list[int]:
        return self.seeds if self.reach is None else self.seeds[: self.reach[fingerprint]]

    @property
    def runs(self) -> int:
        if self.reach is not None:
            return sum(self.reach.values())
        return len(self.seeds) * len(self.experiments)

    def rivals(self) -> list[list[str]]:
        """The names of the experiments that can be ranked against each other, in groups."""
        groups = defaultdict(list)
        for each in self.experiments:
            shared = (as_text(each.factors.get(name)) for name in self.compare_within)
            groups[(each.metrics[0].name, *shared)].append(each.name)
        return list(groups.values())
