"""The fields of a sweep file. The CRD and the field reference are generated from these models."""

import re
from collections import Counter
from typing import Annotated, Any, Final, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

from seedsweep_core.errors import suggest
from seedsweep_core.sizes import parse_size
from seedsweep_core.values import INT64_MAX, Value, as_text, canonical

GROUP: Final = "seedsweep.dev"
VERSION: Final = "v1alpha1"
KIND: Final = "SeedSweep"

MAX_SEEDS = 100_000
MAX_EXPERIMENTS = 10_000
MAX_RUNS = 1_000_000

Goal = Literal["min", "max"]
Framework = Literal["pytorch", "tensorflow"]
Question = Literal["ranked", "precise"]
Keeping = Literal["all", "extremes"]
Figure = Literal[
    "mean", "median", "iqm", "min", "max", "range", "std", "std_population", "cvar",
    "p05", "p25", "p75", "p95", "next_seed_bound", "next_seed_share",
    "skewness", "shapiro_w", "shapiro_p",
    "lower_outliers", "upper_outliers", "underperforming", "overperforming",
    "n", "diverged", "failed",
]  # fmt: skip
COMPARED_FIGURES: tuple[Figure, ...] = ("mean", "cvar")


class Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        frozen=True,
        strict=True,
        defer_build=True,
    )

    @classmethod
    def field_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _known_fields_only(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = cls.field_names()
        for name in given:
            if name not in known:
                raise ValueError(f"unknown field '{name}'. {_instead(name, known)}")
        return canonical(given)


def _instead(name: str, known: list[str]) -> str:
    """A hint for an unknown field. If another section has it, it is probably misplaced."""
    homes = {
        "`metadata`": list(Metadata.model_fields),
        "`spec`": SweepSpec.field_names(),
        "`spec.seeds`": Seeds.field_names(),
        "`spec.keepFiles`": KeepFiles.field_names(),
        "an experiment": Experiment.field_names(),
        "one of an experiment's `metrics`": Metric.field_names(),
    }
    found = [home for home, names in homes.items() if name in names]
    if found and name.removesuffix("s") not in known:
        return f"It belongs in {' or in '.join(found)}."
    return suggest(name, known) + " A parameter goes under `params`." * ("params" in known)


def _seconds(duration: Any) -> Any:
    if not isinstance(duration, str):
        return duration
    if not re.fullmatch(r"(\d+(\.\d+)?[smhd])+", duration):
        raise ValueError(f"'{duration}' is not a duration; write seconds, or 90s, 30m, 1h30m")
    unit_seconds = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    return sum(float(n) * unit_seconds[unit] for n, unit in re.findall(r"([\d.]+)(\w)", duration))


def _count_or_auto(runs: Any) -> Any:
    if runs != "auto" and not (type(runs) is int and 1 <= runs <= 128):
        raise ValueError(f"give a whole number from 1 to 128, or auto; found {runs!r:.40}")
    return runs


def _one_group(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"'{pattern}' is not a regular expression: {error}") from None
    if groups != 1:
        raise ValueError(
            f"'{pattern}' has {groups} groups; put exactly one around the number, as in "
            r"'acc: (\S+)', and write any other as (?:...)"
        )
    return pattern


def _has_a_word(label: str) -> str:
    if not re.search(r"\w", label):
        raise ValueError(f"'{label}' has no letter or digit; give the words before the number")
    return label


def _is_a_glob(glob: str) -> str:
    from pathspec import GitIgnoreSpec  # Few sweeps need it.

    GitIgnoreSpec.from_lines([glob])  # Its error is a ValueError that names the glob.
    if "$(" in glob:
        raise ValueError(f"'{glob}' has a placeholder; write a path inside $(run_dir), as *.ckpt")
    return glob


def _env_as_list(env: Any) -> Any:
    return [{"name": k, "value": v} for k, v in env.items()] if isinstance(env, dict) else env


Untyped = WithJsonSchema({})
Seed = Annotated[int, Field(ge=0, le=INT64_MAX, json_schema_extra={"format": "int64"})]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Finite = Annotated[float, Field(allow_inf_nan=False)]


class Seeds(Section):
    count: Annotated[int, Field(ge=1, le=MAX_SEEDS)] | None = None
    """Train seeds 0 to count - 1. Raising it later trains only the new seeds."""
    listed: Annotated[list[Seed], Field(min_length=1, max_length=MAX_SEEDS)] | None = Field(
        None, alias="list"
    )
    """Train exactly these seeds. Give either `list` or `count`."""
    until: Question | None = None
    """Stop an experiment early: with `ranked`, once each of its comparisons has a winner; with
    `precise`, once its mean is known to within `precision`. `count` is then a maximum."""
    precision: Annotated[Finite, Field(gt=0)] | None = None
    """For `until: precise`: how closely the mean must be known, in the metric's units."""

    @model_validator(mode="before")
    @classmethod
    def _one_way(cls, given: Any) -> Any:
        if not isinstance(given, dict) or len(canonical(given).keys() & {"count", "list"}) != 1:
            raise ValueError("give either `count: 100` or `list: [3, 14, 15]`")
        return given

    @model_validator(mode="after")
    def _no_repeats(self) -> "Seeds":
        repeated = [seed for seed, times in Counter(self.listed or []).items() if times > 1]
        if repeated:
            raise ValueError(f"duplicate seeds {repeated[:10]} in `list`; name each seed once")
        return self

    @model_validator(mode="after")
    def _precision_if_asked(self) -> "Seeds":
        if (self.until == "precise") != (self.precision is not None):
            raise ValueError("`until: precise` and `precision`, such as 0.001, go together")
        return self

    def values(self) -> list[int]:
        return self.listed or list(range(self.count or 0))


class Metric(Section):
    name: Name
    """The metric's name, which becomes a column of the results."""
    goal: Goal
    """Whether lower (min) or higher (max) is better."""
    label: Annotated[Name, AfterValidator(_has_a_word)] | None = None
    """The words that the command prints before the score, such as `test acc`. Case is ignored."""
    pattern: Annotated[str, AfterValidator(_one_group)] | None = None
    """A regular expression that matches a line of output, with one group around the score."""
    file: str | None = None
    """The JSON or CSV file to which the command writes the score, as a path or a glob. With `tag`,
    the folder of the TensorBoard logs."""
    key: str | None = None
    """The score's key or column in `file`, by default the metric's name. Write `a.b` for nested
    JSON."""
    tag: str | None = None
    """The TensorBoard scalar that holds the score. Logs are read from `file`, or else from
    $(run_dir)."""
    take: Literal["last", "best", "mean"] = "last"
    """Which value is the score if a run reports several: the last, the best, or the mean of the
    last `window` values."""
    window: Annotated[int, Field(ge=1)] = 5
    """How many values `take: mean` averages."""

    @model_validator(mode="after")
    def _one_source(self) -> "Metric":
        sources = [self.label, self.pattern, self.file or self.key or self.tag]
        if sum(map(bool, sources)) > 1 or (self.tag and self.key):
            raise ValueError("give one source: `label`, `pattern`, `file` with `key`, or `tag`")
        return self

    @property
    def is_printed(self) -> bool:
        return bool(self.label or self.pattern)


class EnvVar(Section):
    name: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
    """The variable's name."""
    value: Annotated[Any, AfterValidator(as_text)] = ""
    """The variable's value. $(seed), $(run_dir) and $(PARAMETER) are filled in."""
    value_from: dict[str, Any] | None = None
    """A source such as a secretKeyRef, as in a pod. `seedsweep run` takes the value from your shell
    instead. The value is masked in logs."""


class Experiment(Section):
    name: Name | None = None
    """The experiment's name in results. The default is made from its model and data set."""
    model: Name | None = None
    """A built-in model, or `package.module:factory` for your own PyTorch module."""
    dataset: str | None = None
    """The model's data: a built-in data set, a path or an s3:// URL."""
    framework: Framework | None = None
    """The framework that trains a built-in model, pytorch by default. Only some models support
    tensorflow."""
    params: dict[str, Value] = Field(default_factory=dict)
    """For a model, parameters such as `lr`. For a command, values for its $(name) placeholders."""
    matrix: dict[str, list[Value]] | None = None
    """A list of values for each parameter to vary, or for `model` or `dataset`. Every combination
    becomes an experiment."""
    exclude: list[dict[str, Value]] = Field(default_factory=list)
    """Combinations to leave out of the matrix. An entry removes every combination that has all of
    its values."""
    command: Annotated[list[Value], Field(min_length=1)] | None = None
    """A program and its arguments, to run instead of a model. It runs once per seed, without a
    shell, and $(seed) is replaced by the seed."""
    image: str | None = None
    """The container image for the command or your own module. `seedsweep run` ignores it."""
    metrics: Annotated[list[Metric], Field(max_length=32)] = Field(default_factory=list)
    """The scores to collect. The first is the headline metric: `until` judges it, and so does
    `expect` by default."""
    env: Annotated[list[EnvVar], BeforeValidator(_env_as_list), Untyped] = Field(
        default_factory=list
    )
    """Environment variables for a command, as a mapping or as a list like a pod's."""
    code: list[str] | None = None
    """Globs for the files that the results depend on. Changing one of them retrains the experiment.
    `!glob` excludes files."""
    timeout: Annotated[Annotated[float, Field(gt=0)] | None, BeforeValidator(_seconds), Untyped] = (
        None
    )
    """The time limit for each try of a command, in seconds or written like 90s, 30m or 1h30m."""
    retries: Annotated[int, Field(ge=0, le=10)] = 0
    """How many more times to try a command's run before it counts as failed."""
    runs_per_gpu: Annotated[int | Literal["auto"], BeforeValidator(_count_or_auto), Untyped] = 1
    """How many runs of a command share a GPU: 1 to 128, or `auto` for as many as fit."""
    warm_start: bool = True
    """Whether a Python command's packages may be imported once for many runs, where that is safe
    and saves time. With false, every run starts a new Python."""
    run_dir: str | None = None
    """The folder in which each run's $(run_dir) is created. On a cluster, put it on a volume so
    that a run can resume in another pod."""
    check_determinism: bool | None = None
    """Train one seed twice, and report whether the results match. It is on by default for models,
    where it costs one epoch, and off for commands, where it costs a whole run."""
    gpus: Annotated[int, Field(ge=0, le=64)] | None = None
    """GPUs per training pod for this experiment. It overrides the sweep's `gpus`."""
    pod_template: dict[str, Any] = Field(default_factory=dict)
    """A PodTemplateSpec for this experiment, merged over the sweep's."""


class Expectation(Section):
    figure: Figure | None = None
    """The statistic to check. With `baseline` it must be mean or cvar, and the default is both."""
    min: Finite | None = None
    """The lowest acceptable value of the statistic."""
    max: Finite | None = None
    """The highest acceptable value of the statistic."""
    baseline: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """Earlier results that this sweep must not be worse than: a results.csv, or the name of another
    sweep in the store."""
    margin: Annotated[Finite, Field(ge=0)] | None = None
    """How much worse than the baseline is still acceptable, in the metric's units."""
    experiment: Name | None = None
    """The experiments to check: a name, or a pattern with `*`. The default is all of them."""
    metric: Name | None = None
    """The metric to check. The default is each experiment's first metric."""

    @model_validator(mode="after")
    def _bound_or_baseline(self) -> "Expectation":
        bounded = self.min is not None or self.max is not None
        if bounded == bool(self.baseline) or (bounded and not self.figure):
            raise ValueError("give either `figure` with `min` or `max`, or a `baseline`")
        if self.baseline and self.figure not in (None, *COMPARED_FIGURES):
            raise ValueError(f"a baseline is compared in mean or cvar, not in {self.figure}")
        if bounded and self.margin is not None:
            raise ValueError("`margin` is for a `baseline`; move the bound instead")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"`min` {self.min:g} is above `max` {self.max:g}; swap them")
        return self


class KeepFiles(Section):
    runs: Literal["all", "extremes", "failed", "none"] = "all"
    """Whose files are kept. `failed` means the runs that failed or diverged, and `extremes` adds
    each experiment's best and worst seed by its first metric."""
    globs: Annotated[list[Annotated[Name, AfterValidator(_is_a_glob)]], Field(max_length=100)] = (
        Field(default_factory=list)
    )
    """Which files are kept, in the syntax of .gitignore, such as `*.ckpt`. `!glob` excludes files.
    The default is all of them."""
    max_size: Annotated[int, Field(ge=1), BeforeValidator(parse_size), Untyped] = 100 * 2**20
    """The most that is kept of one run, in bytes or written like 500Mi or 2Gi. The default is
    100Mi. Smaller files come first, and those that do not fit are named."""

    @model_validator(mode="before")
    @classmethod
    def _has_fields(cls, given: Any) -> Any:
        if isinstance(given, str | bool | list):
            raise ValueError("give its fields, as in {runs: extremes, globs: ['*.ckpt']}")
        return given


class SweepSpec(Section):
    seeds: Seeds
    """The seeds under which every experiment is trained."""
    experiments: Annotated[list[Experiment], Field(min_length=1, max_length=1000)]
    """The configurations to train. Each has a `model` or a `command`."""
    compare_within: list[str] = Field(default_factory=list)
    """Parameters that make scores incomparable. Experiments are ranked against each other only if
    they agree in these, and in data set and horizon."""
    expect: Annotated[list[Expectation], Field(max_length=100)] = Field(default_factory=list)
    """Requirements on the results. The verdict sets the exit status and, on a cluster, the
    ExpectationsMet condition."""
    keep_weights: Keeping | None = None
    """Save models' trained weights: `all` for every seed, or `extremes` for the best and worst seed
    by validation loss."""
    keep_predictions: bool = False
    """Save each seed's test predictions, and report on seed ensembles and on where seeds disagree.
    A command writes predictions.npz or predictions.csv to $(run_dir)."""
    keep_files: KeepFiles = Field(default_factory=KeepFiles)
    """What a cluster stores of the files that commands leave in $(run_dir). `seedsweep run` ignores
    it, and leaves all files where they are."""
    parallelism: Annotated[int, Field(ge=1, le=10_000)] = 4
    """The most training pods that run at once. `seedsweep run` ignores it and uses the whole
    machine."""
    gpus: Annotated[int, Field(ge=0, le=64)] | None = None
    """GPUs per training pod, by default the chart's `training.gpus`. With 0, `seedsweep run` uses
    no GPU either."""
    pod_template: dict[str, Any] = Field(default_factory=dict)
    """A PodTemplateSpec that is merged into the training pods. Your code runs in the container
    named `train`."""
    snapshot: Annotated[str, Field(pattern="^[0-9a-f]{24}$")] | None = None
    """The ID of the uploaded copy of your code. `seedsweep submit` sets it."""
    suspend: bool = False
    """Pause the sweep and stop its pods. Finished runs and checkpoints are kept."""
    startup_seconds: Annotated[int, Field(ge=1, le=86_400)] = 300
    """How long a training pod may fail to start before it is removed to free its GPUs. It is tried
    again after twice this time."""
    keep_jobs_seconds: Annotated[int, Field(ge=0, le=2_592_000)] = 3600
    """How long Jobs and their pods are kept after the sweep ends."""


class Metadata(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str

    @model_validator(mode="after")
    def _kubernetes_name(self) -> "Metadata":
        if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", self.name):
            raise ValueError(
                f"name '{self.name}' must be at most 63 lower-case letters, digits, '-' and '.', "
                "with a letter or digit at each end"
            )
        return self


class Sweep(Section):
    api_version: Literal["seedsweep.dev/v1alpha1"]
    kind: Literal["SeedSweep"]
    metadata: Metadata
    spec: SweepSpec
    status: Any = None
    """Ignored, so that the output of `kubectl get -o yaml` runs as it is."""
