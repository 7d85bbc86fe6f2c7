"""Which files `seedsweep submit` sends with a sweep."""

import hashlib
import os
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from seedsweep_cli.cluster.ignore_rules import IGNORE_FILE, IgnoreRules
from seedsweep_cli.cluster.requirements import FILE_NAME, Requirements
from seedsweep_cli.terminal import first_few
from seedsweep_core.errors import InputError
from seedsweep_core.sizes import size_text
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
    requirements: Requirements | None


@dataclass
class _Needs:
    """By paths from the sweep file's folder. An absolute path leads into the image or a volume."""

    whole: set[str] = field(default_factory=set)
    """Files, and folders with all that they hold."""
    named: set[str] = field(default_factory=set)
    """What the sweep spells out, so that the user is told if it is not sent."""
    scripts: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)
    folders: dict[str, str] = field(default_factory=dict)
    """Those that commands name, each with its spelling."""
    packages: bool = False
    """Whether the user's code runs in the default image."""


def gather(spec: SweepSpec, folder: Path) -> CodeBundle | None:
    """None for a sweep that needs no file of this machine."""
    folder = folder.resolve()
    try:
        needs = _needs(spec, folder)
        if not (needs.whole or needs.named or needs.functions):
            return None
        returned = {name: _returned_by(name, folder) for name in sorted(needs.functions)}
        digests = {name: hashlib.sha256(each).hexdigest() for name, each in returned.items()}
        rules = IgnoreRules(folder)
        names, notes = _choose(folder, rules, needs)
        requirements = _requirements(folder, rules, needs, names, notes)
        _check_size(folder, names)
        places = {name: Path(os.path.normpath(folder / name)) for name in names}
        root = Path(os.path.commonpath([folder, *(place.parent for place in places.values())]))
        paths = {place.relative_to(root).as_posix(): place for place in places.values()}
        snapshot = CodeSnapshot.of(folder.relative_to(root).as_posix(), paths, digests)
        arrays = {digests[name]: returned[name] for name in returned}
        return CodeBundle(snapshot, paths, notes, arrays, requirements)
    except OSError as error:
        problem = f"cannot read {error.filename}: {error.strerror}"
        raise InputError(f"{problem}. Fix that, or list it in {IGNORE_FILE}") from None


def _returned_by(function: str, folder: Path) -> bytes:
    """A cluster reads data beside the store's credentials, so a data function is called here."""
    with tempfile.TemporaryDirectory(prefix="seedsweep-") as scratch:
        file = call_function(function, folder, Path(scratch))
        if (size := file.stat().st_size) > MAX_BYTES:
            raise InputError(
                f"{function} returns {size_text(size)}, and `submit` sends at most "
                f"{size_text(MAX_BYTES)}. Save the arrays with numpy.savez, put that file in "
                "a bucket, and give its s3:// URL as `dataset`"
            )
        return file.read_bytes()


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
            needs.packages |= not cell.spec.image
    relative = (name for name in inputs if not name.startswith(("/", "~")))
    needs.named |= {name for name in relative if os.path.exists(folder / name)}  # noqa: PTH110
    for words in commands:
        paths = named_paths(folder, words)
        needs.folders |= {os.path.relpath(p, folder): paths[p] for p in paths if Path(p).is_dir()}
        named = {path: word for path, word in paths.items() if word[0] not in "/~"}
        needs.named |= {os.path.relpath(path, folder) for path in named if Path(path).is_file()}
        if script := script_among(named):
            needs.scripts.add(os.path.relpath(script, folder))
    needs.whole |= {str(Path(name).parent) for name in needs.scripts}
    for choice in (CodePatterns(folder, [pattern]) for pattern in patterns):
        needs.whole |= {os.path.relpath(path, folder) for path in choice.matches()}
    return needs


def _choose(folder: Path, rules: IgnoreRules, needs: _Needs) -> tuple[set[str], list[str]]:
    names = set()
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
    links = {name for name in names if (folder / name).is_symlink()}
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
    return names, notes + _data_left_behind(rules, needs, names | links | needs.named)


def _data_left_behind(rules: IgnoreRules, needs: _Needs, told: set[str]) -> list[str]:
    """`told` are the files that are sent, or that have a note of their own."""
    told = told | {"."} | {above.as_posix() for name in told for above in Path(name).parents}
    absolute = {name: word for name, word in needs.folders.items() if word[0] in "/~"}
    tops = sorted(needs.whole | (needs.folders.keys() - absolute.keys()))
    found = chain.from_iterable(rules.left_behind(top, told) for top in tops)
    notes = []
    if left := sorted({*islice(found, MAX_FILES)}, key=lambda name: (name[-1] != "/", name)):
        notes.append(
            f"Runs will not find {first_few(left)}, which `submit` leaves behind. To send data, "
            f"add a line such as !{left[0]} to {IGNORE_FILE}, or put it on a volume if it has more "
            f"than {size_text(MAX_BYTES)}. If runs do not need it, add the line without the !"
        )
    if absolute:
        notes.append(
            f"A folder that is named by an absolute path is not sent: "
            f"{first_few(sorted(absolute.values()))}. The cluster must have its own, on a volume "
            "or in the image. To send a copy, name it by a relative path"
        )
    return notes


def _requirements(
    folder: Path, rules: IgnoreRules, needs: _Needs, names: set[str], notes: list[str]
) -> Requirements | None:
    """Those beside the sweep file, or else beside a script. Takes private files out of `names`."""
    places = [".", *sorted(str(Path(script).parent) for script in needs.scripts)]
    files = ((Path(place) / FILE_NAME).as_posix() for place in places)
    name = next((each for each in files if (folder / each).is_file()), None)
    if not name or not needs.packages:
        return None
    file = Path(os.path.normpath(folder / name))
    if name not in names and not any(rules.files(file)):  # A link need not be sent to be read.
        notes.append(f"{name} is ignored, so its packages are not installed")
        return None
    requirements = Requirements.read(file, folder)
    for each in requirements.private_files if requirements else ():
        if (private := os.path.relpath(each, folder)) in names:
            names.remove(private)
            notes.append(f"{private} may hold a password in a URL, so runs get no copy of it")
    return requirements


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
        largest = ", ".join(f"{name} ({size_text(n)})" for name, n in sizes.most_common(3))
        raise InputError(
            f"the snapshot has {size_text(sizes.total())}, and the limit is "
            f"{size_text(MAX_BYTES)}. The largest parts: {largest}. {_HOW_TO_SHRINK}"
        )
