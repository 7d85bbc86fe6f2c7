"""Decides which files `submit` must not send. Git itself applies the .gitignore files."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from operator import attrgetter
from pathlib import Path

from pathspec import GitIgnoreSpec

from seedsweep_core.errors import InputError
from seedsweep_core.layout import STATE_FOLDER
from seedsweep_jobs.inputs.digests import file_stamp
from seedsweep_jobs.inputs.project_files import (
    SKIPPED_FOLDERS,
    first_bytes,
    holds_no_code,
    is_our_output,
    is_sweep_file,
)
from seedsweep_jobs.inputs.workspace import Workspace, written_during

IGNORE_FILE = ".seedsweepignore"

# All of these are matched in lower case. No rule of the user's can send the first ones.
_NEVER = GitIgnoreSpec.from_lines(
    [".env", ".env.*", "*.env", ".envrc", ".git", STATE_FOLDER, "__pycache__"]
)
# Files that are named like secret keys. Python code is sent whatever its name.
_KEYS = GitIgnoreSpec.from_lines(
    [
        *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.ppk", "kaggle.json"),
        *("id_rsa*", "id_ecdsa*", "id_ed25519*", "kubeconfig*", "*.kubeconfig"),
        *(
            name + suffix
            for name in ("*credentials", "*secret", "*secrets", "*api[-_]key", "*apikey")
            for suffix in (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".txt", ".csv")
        ),
        *("credentials", "token", "token.json", "token.txt", "*[-_]token.txt"),
        *("client_secret*.json", "*service[-_]account*.json"),
    ]
)
# What no run needs.
_UNWANTED_FOLDERS = (*SKIPPED_FOLDERS, "wandb", "mlruns", "lightning_logs")
_UNWANTED = GitIgnoreSpec.from_lines(
    [
        *("*.log", "nohup.out", "slurm-*.out", "*~", "*.pyc", "*.ipynb"),
        *("readme", "readme.*", "changelog.*"),
        *(f"{name}/" for name in _UNWANTED_FOLDERS),
    ]
)


class IgnoreRules:
    """Paths are relative to the sweep file's folder, with forward slashes."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._workspace = folder, Workspace(folder)
        self._workspace.refresh()
        self._sweep_times = self._workspace.sweep_times()
        self._lines = [*filter(None, _lines(folder / IGNORE_FILE))]
        self.withheld: set[str] = set()
        """Files that `files` has left out only because their names are like those of keys."""
        try:
            self._own = GitIgnoreSpec.from_lines(self._lines)
        except ValueError as error:
            raise InputError(f"{folder / IGNORE_FILE}: {error}") from None
        self._contents = cache(lambda place: {*os.listdir(folder / place)})  # noqa: PTH208

    def files(self, top: Path) -> Iterator[str]:
        """Those at or below a path. A link is listed, and not followed."""
        place = Path(os.path.commonpath([top, self._folder]))
        start = Path(os.path.relpath(place, self._folder))
        for name in _not_ignored_by_git(place, os.path.relpath(top, place)):
            path = Path(os.path.relpath(place / name, self._folder)).as_posix()
            verdict, index = attrgetter("include", "index")(self._own.check_file(path))
            if verdict is None:
                verdict = _UNWANTED.match_file(name.lower()) or self._is_generated(
                    start, name, path
                )
            if verdict or not self.may_send(path):
                continue
            if not _is_private(name, "" if index is None else self._lines[index][1:].strip()):
                yield path
            elif not _is_hidden(name):
                self.withheld.add(path)

    def left_behind(self, path: str, sent: Collection[str]) -> Iterator[str]:
        """What may be data at or below a path, and is neither sent nor listed in the ignore file.

        `sent` also has the folders above those files. Any other folder is named as a whole.
        """
        file = self._folder / path
        name = path + "/" * file.is_dir()
        if path in sent and (not file.is_dir() or file.is_symlink()):
            return
        if path not in sent and (
            _is_private(path, "")
            or _UNWANTED.match_file(name.lower())
            or name.endswith(".egg-info/")
            or self._own.match_file(name)
            or not os.access(file, os.R_OK)
            or not self.may_send(path)
        ):
            return
        if not file.is_dir() or file.is_symlink():
            yield path
        elif not holds_no_code(contents := self._contents(Path(path))) or path in sent:
            inside = (each for each in sorted(contents) if not is_our_output(each, contents))
            below = (os.path.normpath(f"{path}/{each}") for each in inside)
            found = (each for inner in below for each in self.left_behind(inner, sent))
            yield from found if path in sent else [name] * any(found)

    def re_included(self) -> Iterator[str]:
        """What a `!` line of the ignore file names, whether or not git ignores it."""
        patterns = (line[1:].rstrip().strip("/") for line in self._lines if line.startswith("!"))
        # An allow-list has `!*/` only so that its other lines reach into folders.
        for pattern in (each for each in patterns if each.strip("*/")):
            for match in self._glob(pattern):
                for file in match.rglob("*") if match.is_dir() else [match]:
                    path = file.relative_to(self._folder).as_posix()
                    wanted = self._own.check_file(path).include is False
                    wanted &= not _is_private(path, pattern)
                    if wanted and file.is_file() and self.may_send(path):
                        yield path

    def _glob(self, pattern: str) -> list[Path]:
        try:
            return list(self._folder.glob(pattern))
        except (ValueError, IndexError):
            raise InputError(f"{IGNORE_FILE}: '!{pattern}' is not a path or a glob") from None

    def may_send(self, path: str) -> bool:
        """False for what no rule can send."""
        file = self._folder / path
        if _NEVER.match_file(path.lower()) or _NEVER.match_file(_target_name(file)):
            return False
        return file.is_dir() or (file.is_file() and not _is_sweep_file(file))

    def _is_generated(self, start: Path, name: str, path: str) -> bool:
        """An environment, a store, a report, or what the program wrote when it ran here."""
        *between, _ = Path(name).parents
        with suppress(OSError):  # Git also lists a file that was deleted.
            if any(holds_no_code(self._contents(start / each)) for each in between):
                return True
            if is_our_output(Path(name).name, self._contents((start / name).parent)):
                return True
        workspace = self._workspace
        if not (stamp := file_stamp(file := workspace.path_of(path))):
            return False
        # What else appeared during a sweep may be the user's work, if it is text.
        binary = written_during(stamp, self._sweep_times) and b"\0" in first_bytes(file)
        return binary or (workspace.was_created(file) and bool(workspace.output(file, stamp)))


def _is_sweep_file(file: Path) -> bool:
    return file.suffix != ".py" and is_sweep_file(first_bytes(file))


def _is_hidden(path: str) -> bool:
    return any(part.startswith(".") and part != ".." for part in Path(path).parts)


def _is_key(path: str) -> bool:
    return not path.endswith(".py") and _KEYS.match_file(Path(path).name.lower())


def _is_private(path: str, line: str) -> bool:
    """Only a `!` line that is itself hidden, or named like a key, brings back a file that is."""
    return any(kind(path) and not kind(line) for kind in (_is_hidden, _is_key))


def _target_name(file: Path) -> str:
    return Path(os.path.realpath(file)).name.lower() if file.is_symlink() else ""


def _lines(file: Path) -> list[str]:
    if not file.is_file():
        return []
    text = file.read_text("utf-8-sig", errors="surrogateescape")
    if "\0" in text:  # No pattern would match, and every file would be sent.
        raise InputError(f"{file} is not UTF-8; save it again in that encoding")
    return text.splitlines()


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    if not shutil.which("git"):
        raise InputError("`seedsweep submit` needs git on your PATH, to tell which files to ignore")
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True)
    if done.returncode > 1:
        reason = done.stderr.decode(errors="replace").strip()
        raise InputError(f"git cannot list the files of {folder}: {reason}")
    return done


def _not_ignored_by_git(folder: Path, only: str = ".") -> Iterator[str]:
    """A folder outside any repository, or one that its repository ignores, is its own tree."""
    above = [folder, *folder.parents]
    top = next((place for place in above if (place / ".git").exists()), None)
    for place in above[: above.index(top or folder) + 1]:
        _lines(place / ".gitignore")
    listing = ["--literal-pathspecs", "ls-files", "-z", "--others", "--exclude-standard"]
    listing += [f"--exclude={name}/" for name in (".*", *_UNWANTED_FOLDERS)]  # Only for speed.
    if top and (top == folder or _git(folder, "check-ignore", "--quiet", ".").returncode):
        names = _git(folder, *listing, "--cached", "--", only).stdout
    else:
        outer = [place / ".gitignore" for place in above[1 : above.index(top or folder) + 1]]
        listing += [f"--exclude-from={file}" for file in outer if file.is_file()]
        with tempfile.TemporaryDirectory() as empty:
            _git(folder, "init", "--quiet", "--bare", "--template=", empty)
            names = _git(folder, f"--git-dir={empty}", "--work-tree=.", *listing, "--", only).stdout
    for name in dict.fromkeys(os.fsdecode(each).rstrip("/") for each in names.split(b"\0") if each):
        path = folder / name
        if path.name == ".gitignore":
            _lines(path)
        if path.is_symlink() or not path.is_dir():
            yield name
        elif (path / ".git").exists():  # A submodule, or a clone inside the folder.
            yield from (f"{name}/{inner}" for inner in _not_ignored_by_git(path))
