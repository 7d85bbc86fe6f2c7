"""What a run's folder says about it: by its path, and by the configuration that was saved in it."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from seedsweep_analysis.formatting import listed
from seedsweep_analysis.readers import trackers
from seedsweep_analysis.readers.files import read_bytes
from seedsweep_analysis.readers.options import NONE, Options
from seedsweep_analysis.readers.seeds import numbered, seed_like, stated_seeds
from seedsweep_analysis.readers.table import SEED, STATUS, as_number
from seedsweep_analysis.runs.factors import PROBLEM, canonical, first_named, grouped
from seedsweep_core.errors import InputError
from seedsweep_core.tabular import leaves

CHECKPOINT = re.compile(r"checkpoint-\d+")
_NAME, _LEVEL = "name", re.compile(r"folder\d+")
_CONFIGURATIONS = ("hparams", "config", "cfg", "args", "params", "hyperparameters", "flags", "opt")
# What loggers and scripts create within a run. The Trainer names its events by month and time.
_INSIDE = re.compile(
    r"train|val|valid|validation|eval|test|logs?|lightning_logs|csv|csv_logs|tb|tb_logs|events"
    r"|tensorboard|metrics|results|outputs?|runs|wandb|files|checkpoints?|checkpoint-\d+"
    r"|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_.*"
)
# These say when a run was made, or count a logger's runs.
_COUNTS_RUNS = re.compile(
    r"version_\d+|multirun|outputs|\d{4}-\d\d-\d\d([_T ]\d\d-\d\d-\d\d)?|\d\d-\d\d-\d\d"
)
# A value that is no number reaches up to the word before the next `=`.
_PAIR = re.compile(
    r"([A-Za-z][\w.]*)=(-?[\d.]+(?:e-?\d+)?(?=[_,; -]|$)|[^=,; ]*?(?=[,; ]|[_-]+[A-Za-z0-9.]+=|$))"
)

Settings = dict[str, Any]


def is_inside_a_run(name: str) -> bool:
    return bool(_INSIDE.fullmatch(name))


def is_configuration(file: Path) -> bool:
    return file.stem in _CONFIGURATIONS and file.suffix in (".json", ".yaml", ".yml")


def starts_a_run(folder: Path) -> bool:
    return bool(stated_seeds([folder.name])) or (folder / ".hydra").is_dir()


def run_folder(file: Path, root: Path) -> Path:
    """The folder of the run that wrote the file. A file such as `seed3.json` is a run itself."""
    *parts, _ = file.relative_to(root).parts
    if stated_seeds([file.stem]) and not stated_seeds(parts):
        return file.with_suffix("")
    while parts and is_inside_a_run(parts[-1]):
        parts.pop()
    return root.joinpath(*parts)


def settings_of(
    root: Path,
    folders: Sequence[Path],
    facts: Mapping[Path, Settings],
    failed: Collection[Path],
    options: Options,
) -> tuple[dict[Path, Settings], set[str]]:
    """Each run's settings and seed, and the names of those that are certainly settings."""
    in_path = {each: _path_settings(root, each, options.get("layout")) for each in folders}
    saved: dict[Path, Settings] = {}
    found = {}
    for folder in folders:
        own: Settings = {}
        for each in (folder, *folder.parents[: len(folder.parts) - len(root.parts) - 1]):
            if each not in saved:
                saved[each] = _configuration(each)
            own = _joined(own, saved[each])
        own = _joined(own, {k: x for k, x in facts[folder].items() if not k.startswith("_")})
        found[folder] = own
    _name_levels(in_path, found, options)
    for folder in folders:
        _check_seed(folder, in_path[folder], found[folder], options)
    _complete(in_path, found, failed)
    rows = in_path.values()
    counts = {c: len({each.get(c) for each in rows}) for c in _names_in(rows) if c != SEED}
    named = {c for c, n in counts.items() if 1 < n <= len(folders) / 2 and not _LEVEL.fullmatch(c)}
    return {each: _joined(in_path[each], found[each]) for each in folders}, named


def _joined(first: Settings, second: Settings) -> Settings:
    taken = set(map(canonical, first))
    return first | {name: x for name, x in second.items() if canonical(name) not in taken}


def _path_settings(root: Path, folder: Path, layout: str | None) -> Settings:
    """Levels that are not `name=value` are called `folder1`, `folder2` and so on."""
    found: Settings = {}
    parts, unnamed = folder.relative_to(root).parts, 0
    names = layout.strip("/").split("/") if layout else []
    for depth, part in enumerate(parts):
        name = names[depth] if depth < len(names) else "*"
        rest, seed = stated_seeds([part]).get(part, (part, None))
        if seed is not None:
            found[SEED if SEED not in found else f"seed_of_folder{depth + 1}"] = seed
        if name != "*":
            found[name] = found.get(SEED, part) if name == SEED else rest or part
            continue
        found |= dict(_PAIR.findall(rest))
        rest = _PAIR.sub("", rest).strip("_,; -")
        is_job = part.isdecimal() and (root.joinpath(*parts[: depth + 1]) / ".hydra").is_dir()
        is_inside = SEED in found and is_inside_a_run(rest)
        if rest and not (is_job or is_inside or _COUNTS_RUNS.fullmatch(rest)):
            unnamed += 1
            found[f"folder{unnamed}"] = rest
    return found


def _name_levels(
    in_path: Mapping[Path, Settings], saved: Mapping[Path, Settings], options: Options
) -> None:
    """Calls a level of plain names `name`, and asks where it could be the task."""
    rows = list(in_path.values())
    columns = {c: [each.get(c, "") for each in rows] for c in _names_in(rows) if c != SEED}
    varying = {c: values for c, values in columns.items() if len(set(values)) > 1}
    levels = sorted(filter(_LEVEL.fullmatch, varying))
    dropped = [level for level in levels if _repeats_a_setting(level, in_path, saved)]
    everything = _names_in([*rows, *saved.values()])
    if levels and (options.get("seed") == NONE or not seed_like(everything)):
        parts = numbered(last := set(varying[levels[-1]]))
        if len(parts) == len(last) and len({stem for stem, _ in parts.values()}) == 1:
            del varying[levels[-1]]  # It numbers the runs, and --seed may yet name it.
            dropped += levels[-1:] * (options.get("seed") == NONE)
    # A job's number, which is new in every run, says nothing about the layout.
    telling = [c for c in varying if c not in dropped and len(set(varying[c])) < len(rows)]
    named = [c for c in varying if c in levels and c not in dropped]
    named = [c for c in named if any(as_number(each) is None for each in varying[c])]
    is_settled = options.keys() & {"by", "within"} or first_named(everything, PROBLEM)
    if len(telling) > 1 and {*named} & {*telling} and not is_settled:
        kinds = (listed(filter(None, dict.fromkeys(varying[level])), 3) for level in named)
        raise InputError(
            f"In paths such as {max(in_path, key=lambda each: len(in_path[each]))}, some folders "
            f"could be tasks or methods: {'; and '.join(kinds)}. Methods are compared only within "
            "a task, so name the levels below the folder that you gave, from the top, as in "
            "--layout task/method/seed or --layout method."
        )
    for row in rows:
        for level in dropped:
            row.pop(level, None)
        if len(named) == 1 and named[0] in row:
            row[_NAME] = row.pop(named[0])


def _names_in(rows: Iterable[Settings]) -> list[str]:
    return list(dict.fromkeys(name for each in rows for name in each))


def _repeats_a_setting(
    level: str, in_path: Mapping[Path, Settings], saved: Mapping[Path, Settings]
) -> bool:
    """Whether the folders are named after the values of a setting that every run has saved."""
    columns = set(next(iter(saved.values())))
    for folder, own in saved.items():
        columns = {c for c in columns if str(own.get(c)) == in_path[folder].get(level)}
    return bool(columns)


def _check_seed(folder: Path, in_path: Settings, saved: Settings, options: Options) -> None:
    column = first_named(saved, [SEED])
    if SEED not in in_path or column is None or as_number(str(saved[column])) is None:
        return
    saved_seed = saved.pop(column)
    if as_number(str(saved_seed)) != as_number(str(in_path[SEED])) and "seed" not in options:
        raise InputError(
            f"{folder}: its name says seed {in_path[SEED]}, but its files say seed {saved_seed}. "
            "Give --seed seed to go by the names, or --seed saved_seed to go by the files."
        )
    if options.get("seed") == "saved_seed":
        saved["saved_seed"] = saved_seed


def _complete(
    in_path: Mapping[Path, Settings], saved: dict[Path, Settings], failed: Collection[Path]
) -> None:
    """A run that crashed before it saved its settings has those that its neighbours all share."""

    def known(folder: Path) -> tuple[Any, ...]:
        return tuple((name, x) for name, x in in_path[folder].items() if name != SEED)

    for alike in grouped(in_path, known).values():
        scored = [saved[each] for each in alike if each not in failed]
        for folder in filter(failed.__contains__, alike):
            own = saved[folder]
            same = [each for each in scored if not _differs(own, each)] or scored
            for name, value in same[0].items() if same else ():
                is_shared = all(each.get(name) == value for each in same)
                if is_shared and name != STATUS and not canonical(name).endswith(SEED):
                    own.setdefault(name, value)


def _differs(own: Settings, other: Settings) -> bool:
    return any(other.get(k, x) != x for k, x in own.items() if not canonical(k).endswith(SEED))


def _configuration(folder: Path) -> Settings:
    found: Settings = {}
    if (overrides := folder / ".hydra/overrides.yaml").is_file():
        items = _document(overrides)
        for item in items if isinstance(items, list) else ():
            name, equals, value = str(item).lstrip("+").partition("=")
            if equals and not name.startswith(("~", "hydra.", "hydra/")):
                found[name] = value
    files = [*folder.glob(".hydra/config.yaml"), *folder.glob("files/config.yaml")]
    for file in [*files, *sorted(filter(is_configuration, folder.glob("*.*")))]:
        if isinstance(document := _document(file), dict):
            # Weights & Biases keeps each setting under `value`.
            pairs = ((name.removesuffix(".value"), x) for name, x in leaves(document, False))
            found = _joined(found, dict(pairs))
    measured = (*trackers.STATE, *trackers.PROGRESS)
    return {name: x for name, x in found.items() if canonical(name) not in measured}


def _document(file: Path) -> Any:
    import yaml

    try:
        if file.suffix == ".json":
            return json.loads(read_bytes(file) or "{}")
        # This loader keeps all values as text, and ignores tags such as `!!python/object`.
        return yaml.load(read_bytes(file), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"Cannot read the settings in {file} ({reason}).") from None
