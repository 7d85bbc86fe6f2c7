"""Which files `seedsweep submit` sends with a sweep."""

import hashlib
import os
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from seedsweep_cli.cluster.ignore_rules import IGNORE_FILE, IgnoreRules
from seedsweep_cli.terminal import first_few
from seedsweep_core.errors import InputError
from seedsweep_core.spec import SweepSpec
from seedsweep_core.values import as_text
from seedsweep_jobs.datasets.function import FUNCTION, call_function
from seedsweep_jobs.inputs.project_files import CodePatterns, named_paths, script_among
from seedsweep_jobs.prepare.commands import draft_command
from seedsweep_jobs.prepare.expectations import baseline_files
from seedsweep_jobs.prepare.matrix import expand
from seedsweep_jobs.prepare.snapshot import MAX_BYTES, MAX_FILES, CodeSnapshot

_HOW_TO_SHRINK = f"List what runs do not need in {IGNORE_FILE}, and keep large data on a volume."
_TOO_MANY = f"a snapshot holds at most {MAX_FILES:,} files. {_HOW_TO_SHRINK}"


@dataclass
class CodeBundle:
    snapshot: CodeSnapshot
    paths: dict[str, Path]
    """By their names in the snapshot."""
    notes: list[str]
    arrays: dict[str, bytes]
    """By their digests, the .npz files with what the sweep's data functions returned."""


@dataclass
class _Needs:
    """By paths from the sweep file's folder. An absolute path leads into the image or a volume."""

    whole: set[str] = field(default_factory=set)
    """Files, and folders with all that they hold."""
    named: set[str] = field(default_factory=set)
    """What the sweep spells out, so that the user is told if it is not sent."""
    scripts: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)


def gather(spec: SweepSpec, folder: Path) -> CodeBundle | None:
    """None for a sweep that needs no file of this machine."""
    folder = folder.resolve()
    try:
        needs = _needs(spec, folder)
        if not (needs.whole or needs.named or needs.functions):
            return None
        returned = {name: _returned_by(name, folder) for name in sorted(needs.functions)}
        digests = {name: hashlib.sha256(each).hexdigest() for name, each in returned.items()}
        names, notes = _choose(folder, needs)
        _check_size(folder, names)
        places = {name: Path(os.path.normpath(folder / name)) for name in names}
        root = Path(os.path.commonpath([folder, *(place.parent for place in places.values())]))
        paths = {place.relative_to(root).as_posix(): place for place in places.values()}
        snapshot = CodeSnapshot.of(folder.relative_to(root).as_posix(), paths, digests)
        return CodeBundle(snapshot, paths, notes, {digests[n]: returned[n] for n in returned})
    except OSError as error:
        problem = f"cannot read {error.filename}: {error.strerror}"
        raise InputError(f"{problem}. Fix that, or list it in {IGNORE_FILE}") from None


def _returned_by(function: str, folder: Path) -> bytes:
    """A cluster reads data beside the store's credentials, so a data function is called here."""
    with tempfile.TemporaryDirectory(prefix="seedsweep-") as scratch:
        file = call_function(function, folder, Path(scratch))
        if (size := file.stat().st_size) > MAX_BYTES:
            raise InputError(
                f"{function} returns {size_in_words(size)}, and `submit` sends at most "
                f"{size_in_words(MAX_BYTES)}. Save the arrays with numpy.savez, put that file in "
                "a bucket, and give its s3:// URL as `dataset`"
            )
        return file.read_bytes()


def size_in_words(size: float) -> str:
    return f"{size / 2**20:,.1f} MiB" if size >= 2**20 else f"{size / 2**10:.1f} KiB"


def _needs(spec: SweepSpec, folder: Path) -> _Needs:
    needs, inputs = _Needs(), baseline_files(spec)
    commands: set[tuple[str, ...]] = set()
    patterns = {each for given in spec.experiments for each in given.code or () if each[:2] == ".."}
    for cell in expand(spec):
        model, dataset = (as_text(cell.settings.get(name, "")) for name in ("model", "dataset"))
        if cell.spec.command:
            # This also checks the command, before a wrong edit can stop work that is running.
            commands.add(tuple(draft_command(cell).own_code or ()))
        elif FUNCTION.fullmatch(dataset) and not (folder / dataset).exists():
            needs.functions.add(dataset)
        elif dataset:
            inputs.add(os.path.normpath(dataset))
        if cell.spec.command or ":" in model:
            needs.whole.add(".")
    relative = (name for name in inputs if not name.startswith(("/", "~")))
    needs.named |= {name for name in relative if os.path.exists(folder / name)}  # noqa: PTH110
    for words in commands:
        named = {p: word for p, word in named_paths(folder, words).items() if word[0] not in "/~"}
        needs.named |= {os.path.relpath(path, folder) for path in named if Path(path).is_file()}
        if script := script_among(named):
            needs.scripts.add(os.path.relpath(script, folder))
    needs.whole |= {str(Path(name).parent) for name in needs.scripts}
    for choice in (CodePatterns(folder, [pattern]) for pattern in patterns):
        needs.whole |= {os.path.relpath(path, folder) for path in choice.matches()}
    return needs


def _choose(folder: Path, needs: _Needs) -> tuple[set[str], list[str]]:
    rules, names = IgnoreRules(folder), set()
    tops = [
        Path(os.path.normpath(folder / top))
        for top in sorted(needs.whole | needs.named)
        if top == "." or top.startswith("..") or "." not in needs.whole
    ]
    asked_for = set(islice(rules.re_included(), MAX_FILES + 1))
    for name in chain(asked_for, *map(rules.files, tops)):
        names.add(name)
        if len(names) > MAX_FILES:
            raise InputError(_TOO_MANY)
    names, notes = _follow_links(folder, names, asked_for)
    if keys := sorted(rules.withheld - names - needs.named):
        notes.append(
            f"These files are named like secret keys, so they stay behind: {first_few(keys)}. "
            f"To send one, add the line !{keys[0]} to {IGNORE_FILE}"
        )
    for name in sorted(needs.named):
        if name not in names and not any(each.startswith(f"{name}/") for each in names):
            problem = f"{name} is ignored, and stays behind"
            advice = f"To send it, add the line !{name} to {IGNORE_FILE}"
            if not rules.may_send(name):
                advice = "Give its values to the experiment's `env`, from a Secret"
            if name in needs.scripts:
                raise InputError(f"{problem}, but the command runs it. {advice}")
            notes.append(f"{problem}: the cluster must have its own. {advice}")
    return names, notes


def _follow_links(folder: Path, names: set[str], asked_for: set[str]) -> tuple[set[str], list[str]]:
    """A link becomes a copy of what it leads to, if that is sent too."""
    links = {name for name in names - asked_for if (folder / name).is_symlink()}
    plain = names - links
    copies, notes = set(), []
    for link in sorted(links):
        target = Path(os.path.relpath(os.path.realpath(folder / link), folder)).as_posix()
        if target in plain:
            copies.add(link)
        elif inside := [name for name in plain if name.startswith(f"{target}/")]:
            copies |= {link + name.removeprefix(target) for name in inside}
        elif not any(name.startswith(f"{link}/") for name in asked_for):
            notes.append(
                f"{link} is a link to {target}, and stays behind. "
                f"To send a copy, add the line !{link} to {IGNORE_FILE}"
            )
    return plain | copies, notes


def _check_size(folder: Path, names: set[str]) -> None:
    if len(names) > MAX_FILES:
        raise InputError(_TOO_MANY)
    sizes: Counter[str] = Counter()
    for name in names:
        if name != name.encode(errors="replace").decode():
            raise InputError(f"the name {name!a} is not UTF-8; rename or ignore the file")
        sizes[name.partition("/")[0]] += (folder / name).stat().st_size
    if sizes.total() > MAX_BYTES:
        largest = ", ".join(f"{name} ({size_in_words(n)})" for name, n in sizes.most_common(3))
        raise InputError(
            f"the snapshot has {size_in_words(sizes.total())}, and the limit is "
            f"{size_in_words(MAX_BYTES)}. The largest parts: {largest}. {_HOW_TO_SHRINK}"
        )
