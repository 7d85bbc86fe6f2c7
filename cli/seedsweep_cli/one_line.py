"""A sweep with no file: `seedsweep run -n 20 --metric acc:max -- python train.py --seed {seed}`.

The options become an ordinary sweep, so the file that `--save` writes has the same stored runs.
"""

import argparse
import json
import re
import shlex
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import yaml

from seedsweep_cli.terminal import aligned, say
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.plan import PlannedExperiment
from seedsweep_core.spec import Metric
from seedsweep_core.sweep_file import SweepSource, sweep_document, sweep_name_for
from seedsweep_core.values import as_text, canonical, metric_and_goal
from seedsweep_jobs.prepare.commands import draft_command
from seedsweep_jobs.prepare.matrix import expand, program_name

DEFAULT_SEEDS = 10
_EXAMPLE = "-n 20 --metric 'test acc:max' -- python train.py --seed {seed}"
_OPTIONS = ("seeds", "metric", "vary", "name", "image", "runs_per_gpu", "save")
_NAME = r"[A-Za-z_][\w.-]*"
# `{{seed}}` is the text `{seed}`, and `${seed}` is a shell's variable.
_PLACEHOLDER = re.compile(rf"\{{\{{({_NAME})\}}\}}|(?<!\$)\{{({_NAME})\}}")
_WHOLE_VALUE = re.compile(rf"(?:[^\s=]+=)?\{{({_NAME})\}}")
_VALUE = re.compile(r"(?:\[[^]]*\]|\{[^}]*\}|\([^)]*\)|[^,])*")
_LABELS_SHOWN = 20
_UNSET: tuple[object, ...] = (None, {}, [])


def add_one_line_arguments(parser: argparse.ArgumentParser, *seed_flags: str) -> None:
    parser.usage = "%(prog)s FILE [options]\n       %(prog)s [options] -- COMMAND ..."
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help="the sweep file")
    add = parser.add_argument_group(
        "a sweep with no file",
        f"Put the command after `--`, with {{seed}} where its seed goes, as in {_EXAMPLE}",
    ).add_argument
    add(*seed_flags, type=int, metavar="N", help=f"how many seeds (default: {DEFAULT_SEEDS})")
    add(
        "--metric",
        action="append",
        metavar="LABEL:min|max",
        help="the words that the command prints before its score, and whether lower or higher is "
        "better; without it, the command runs once and its labelled numbers are listed",
    )
    add(
        "--vary",
        action="append",
        metavar="NAME=A,B",
        help="values for {NAME} in the command; every combination is an experiment",
    )
    add("--name", help="the sweep's name (default: that of the script)")
    add("--image", help="on a cluster, the container image in which the command runs")
    add("--runs-per-gpu", metavar="N|auto", help="how many runs share a GPU (default: 1)")
    add("--save", type=Path, metavar="FILE", help="also write the sweep as a file")


def sweep_source(args: argparse.Namespace) -> SweepSource:
    """The sweep that the arguments name or spell out."""
    if args.command is None:
        if given := next((name for name in _OPTIONS if getattr(args, name) is not None), None):
            raise InputError(
                f"--{given.replace('_', '-')} is for a sweep with no file. Put the command after "
                f"`--`, as in: {_EXAMPLE}"
            )
        if not args.file:
            raise InputError("give a sweep file, or a command after `--`; --help has an example")
        return SweepSource.of_file(args.file)
    if args.file:
        raise InputError(
            f"'{args.file}' belongs to no option. Give a sweep file or a command, not both. If it "
            "is part of a --metric or --vary that has a space, put quotes around the whole value."
        )
    if not args.command:
        raise InputError("there is no command after `--`")
    document = _document(args)
    source = SweepSource.of_document(document)
    if not args.metric:
        raise InputError(_offer_metrics(source, may_run=args.runs_here))
    for configuration in expand(source.sweep.spec):  # A file with a mistake is not worth saving.
        draft_command(configuration)
    if args.save:
        _save(document, args.save)
    return source


def _document(args: argparse.Namespace) -> dict[str, Any]:
    matrix: dict[str, list[Any]] = {}
    for name, values in map(_varied, args.vary or ()):
        if name in matrix:
            raise InputError(f"--vary: {name} is given twice; list its values as {name}=A,B")
        matrix[name] = values
    if args.seeds is not None and args.seeds < 1:
        raise InputError(f"-n: a sweep needs at least one seed, not {args.seeds}")
    command = _with_placeholders(args.command, ["seed", "run_dir", *matrix])
    for name in (name for name in matrix if not any(f"$({name})" in word for word in command)):
        raise InputError(f"--vary: the command has no {{{name}}}, so it would never get the values")
    if not any("$(seed)" in word for word in command):
        say("The command has no {seed}, so it must read the variable SEED.", stderr=True)
    metrics = [
        {"name": name, "goal": goal, "label": name}
        for name, goal in map(metric_and_goal, args.metric or ())
    ]
    experiment = {"command": command, "matrix": matrix, "metrics": metrics, "image": args.image}
    experiment["runsPerGpu"] = args.runs_per_gpu and _typed(args.runs_per_gpu)
    name = args.name or sweep_name_for(program_name(command))
    experiments = [{key: value for key, value in experiment.items() if value not in _UNSET}]
    return sweep_document(name, {"count": args.seeds or DEFAULT_SEEDS}, experiments)


def _varied(text: str) -> tuple[str, list[Any]]:
    """A comma inside brackets, as in `layers=[8,8],[16]`, belongs to its value."""
    name, equals, rest = text.partition("=")
    if not equals or not re.fullmatch(_NAME, name) or not rest:
        raise InputError(f"--vary: write '{text}' as a name and its values, as in lr=0.1,0.01")
    if name == "seed":
        raise InputError("--vary: seeds are varied already; say how many with -n")
    return name, [_typed(each.strip()) for each in re.findall(f"({_VALUE.pattern}),", rest + ",")]


def _typed(text: str) -> Any:
    """A number, unless the command would then get other characters, as `1` in place of `1.0`."""
    with suppress(ValueError):
        value = canonical(json.loads(text, parse_constant=str))
        if isinstance(value, int | float) and as_text(value) == text:
            return value
    return text


def _with_placeholders(words: list[str], known: list[str]) -> list[str]:
    """With the sweep file's `$(name)` in place of `{name}`, which a shell leaves alone."""
    for found in filter(None, map(_WHOLE_VALUE.fullmatch, words)):
        if found[1] not in known:
            raise InputError(
                f"{{{found[1]}}} has no values. {suggest(found[1], known)} To give it some, add "
                f"--vary {found[1]}=A,B. For the text itself, write {{{{{found[1]}}}}}."
            )

    def replace(match: re.Match[str]) -> str:
        return (
            f"{{{match[1]}}}" if match[1] else f"$({match[2]})" if match[2] in known else match[0]
        )

    return [_PLACEHOLDER.sub(replace, word) for word in words]


class _Dumper(yaml.SafeDumper):
    """Quotes all text but plain words, since kubectl reads `1e-3` or `y` otherwise than PyYAML."""

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str) and not re.fullmatch(r"[A-Za-z][\w./-]+( [\w./-]+)*", data):
            return self.represent_scalar("tag:yaml.org,2002:str", data, style="'")
        return super().represent_data(data)


def _save(document: dict[str, Any], file: Path) -> None:
    if file.absolute().parent.resolve() != Path.cwd().resolve():
        raise InputError(
            f"--save: a sweep's command runs in the folder of its file, so save {file.name} in "
            "this folder, or run seedsweep from the other one"
        )
    text = yaml.dump(
        document, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True
    )
    try:
        if file.exists() and file.read_bytes() != text.encode():
            raise InputError(f"--save: {file} exists and differs; remove it, or give another name")
        if not file.exists():
            file.write_bytes(text.encode())
    except OSError as error:
        raise InputError(f"--save: cannot write {file}: {error.strerror}") from None
    say(f"Saved as {file}. `seedsweep run {shlex.quote(str(file))}` does the same.", stderr=True)


def _offer_metrics(source: SweepSource, may_run: bool) -> str:
    """Runs the command once, and gives the message that lists the numbers that it printed."""
    advice = "Use max if higher is better, and min if lower is."
    if not may_run:
        return (
            f"say which number is the score, as in --metric 'test acc:max'. {advice} "
            "`seedsweep run` with the same command and no --metric lists what it prints."
        )
    from seedsweep_jobs.scores.from_output import labelled_numbers

    say("No --metric was given, so the command runs once, with seed 0.", stderr=True)
    found = list(labelled_numbers(_trial_run(source)).items())[-_LABELS_SHOWN:]
    if not found:
        return (
            "the command printed no labelled number. Make it print its score, as in "
            "`test acc: 0.93`, or write a sweep file whose metric names a `file` or a `tag`."
        )
    rows = aligned([["  LABEL", "LAST VALUE"], *([f"  {k}", f"{v:g}"] for k, v in found)])
    example = shlex.quote(f"{found[-1][0]}:max")
    return (
        f"say which number is the score. The command printed these:\n\n{rows}\n\n"
        f"Run it again with, for example, --metric {example} before the `--`. {advice}"
    )


def _trial_run(source: SweepSource) -> str:
    """What the first experiment prints for seed 0. Nothing is stored."""
    from seedsweep_jobs.launch.local import LocalLauncher
    from seedsweep_jobs.runner.commands.run import run_command

    first = expand(source.sweep.spec)[0]
    first.spec = first.spec.model_copy(update={"metrics": [Metric(name="unread", goal="max")]})
    experiment = PlannedExperiment.model_construct(
        name=first.name, fingerprint="trial", metrics=[], task=draft_command(first).task
    )
    printed: list[str] = []

    def show(text: str) -> None:
        printed.append(text)
        say(text.replace("\r", "").removesuffix("\n"), stderr=True)

    with (
        tempfile.TemporaryDirectory(prefix="seedsweep-") as run_dirs,
        closing(LocalLauncher(source.folder, Path(run_dirs))) as launcher,
    ):
        outcome = run_command(launcher, experiment, 0, launcher.slots(None, 1)[0], False, show)
    if outcome.failure:
        raise InputError(outcome.failure.message)
    return "".join(printed[1:])  # The first is our own line, which names the command.
