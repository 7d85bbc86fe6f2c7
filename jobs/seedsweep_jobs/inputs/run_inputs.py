"""Turns what was observed of a run into its inputs. See docs/explanation/reuse.md."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

import seedsweep_core
import seedsweep_jobs
from seedsweep_core.plan import CommandTask, PlannedExperiment
from seedsweep_core.values import fill
from seedsweep_jobs.inputs.code_patterns import CodePatterns
from seedsweep_jobs.inputs.monitor import Monitor, Observed
from seedsweep_jobs.inputs.project_files import (
    files_below,
    first_bytes,
    is_below,
    is_reached,
    links_in,
    named_paths,
    script_among,
    scripts_in,
)
from seedsweep_jobs.inputs.records import Footprint, Input, Inputs, Kind
from seedsweep_jobs.inputs.shim.sitecustomize import Crowds
from seedsweep_jobs.inputs.staleness import (
    CIRCUMSTANCES,
    PATH_KINDS,
    StalenessChecker,
    program_path,
)
from seedsweep_jobs.inputs.workspace import (
    ABSENT,
    OURS,
    THERE,
    UNKNOWN,
    Made,
    changed_at,
    without_ctime,
)

# Unlike UNKNOWN, it lets a run join, since later runs may show that only an editor opened the file.
_AS_BEFORE = "as before an edit"
_OUR_PACKAGES = re.compile(r"/seedsweep(_core|_jobs)?(/|$)")
_OUR_FOLDERS = tuple(f"{package.__path__[0]}/" for package in (seedsweep_core, seedsweep_jobs))


@dataclass
class Declared:
    """What the sweep file says that a run uses."""

    choice: CodePatterns
    files: dict[str, str] = field(default_factory=dict)
    """With their digests at the run's start."""
    folders: set[str] = field(default_factory=set)
    text: str = ""
    """The command, with the shell scripts that it runs."""
    variables: set[str] = field(default_factory=set)
    set_by_sweep: set[str] = field(default_factory=set)
    program: str = ""
    """None of these for a model."""
    beside_script: str = ""
    score_files: list[str] = field(default_factory=list)
    project: list[Input] = field(default_factory=list)
    """As it was at the run's start, unless the program is Python itself."""

    @classmethod
    def of(
        cls, experiment: PlannedExperiment, seed: int, present: StalenessChecker, within: str = ""
    ) -> "Declared":
        """No path outside the folder `within` is looked at."""
        task, workspace = experiment.task, present.workspace
        declared = cls(present.code_patterns(experiment))
        if not isinstance(task, CommandTask):
            return declared
        values = {**task.params, "seed": seed}
        texts = [fill(word, values) for word in task.command]
        declared.program = texts[0]
        scores = (fill(metric.file, values) for metric in experiment.metrics if metric.file)
        declared.score_files = [workspace.path_of(name) for name in scores]
        words = [*texts, *(fill(each.value, values) for each in task.env)]
        named = named_paths(workspace.folder, words, within)
        declared.beside_script = os.path.dirname(script_among(named) or "")
        paths, start = list(named), str(workspace.folder)

        def follow(text: str, folder: str) -> None:
            found = dict.fromkeys(scripts_in(text, {start, folder}, within))
            paths.extend(p for p in found if p not in paths)

        if not declared.is_python:
            follow(" ".join(texts), start)
        for path in paths:
            if declared.choice.removes(path) or declared.holds_scores(path):
                continue
            if os.path.isdir(path):
                declared.folders.add(path)
                continue
            declared.files[path] = workspace.digest(path)
            if not declared.is_python and not path.endswith(".py"):
                workspace.own_opens[path] += 1
                texts.append(first_bytes(path).partition(b"\0")[0].decode(errors="replace"))
                if path.endswith(".sh") or texts[-1].startswith("#!") or path not in named:
                    follow(texts[-1], os.path.dirname(path))
        declared.text = " ".join(texts)
        declared.variables = {*re.findall(r"\$\{?([A-Za-z_]\w*)", declared.text)}
        declared.variables |= {each.name for each in task.env if each.value_from}
        declared.set_by_sweep = {each.name for each in task.env if not each.value_from}
        return declared

    @property
    def is_python(self) -> bool:
        return bool(re.fullmatch(r"(python|pypy)[\d.]*t?", os.path.basename(self.program)))

    def holds_scores(self, path: str) -> bool:
        return any(is_below(path, each) or fnmatchcase(path, each) for each in self.score_files)

    def tops(self, folder: Path) -> list[str]:
        """The project: the sweep file's folder, those that the command names, and a script's."""
        if self.choice.roots:
            return self.choice.roots
        tops = {str(folder), *self.folders, self.beside_script} - {""}
        return sorted(t for t in tops if not any(is_reached(t, other) for other in tops - {t}))

    def whole_project(self, present: StalenessChecker, watched: bool) -> list[Input]:
        workspace = present.workspace
        return [
            Input("project", workspace.name_of(top), present.project(top, self.choice, watched))
            for top in self.tops(workspace.folder)
        ]


class Deduction:
    """`known` is what the experiment's earlier runs read."""

    def __init__(
        self,
        present: StalenessChecker,
        monitor: Monitor,
        run: Observed,
        given: Declared,
        known: Footprint,
    ) -> None:
        self._present, self._monitor, self._workspace = present, monitor, present.workspace
        self._run, self._given, self._known = run, given, known
        self._root = str(self._workspace.folder)
        self._in_python = bool(run.did("python"))
        self._wrapped = not (given.is_python or not given.program or self._ran_the_program())
        self._out_of_sight = not self._in_python or self._wrapped or run.did("native", "child")

    def inputs(self) -> Inputs:
        run, given = self._run, self._given
        self._claim_what_c_wrote()
        self._crowded = self._find_crowded()
        files = self._files()
        whole = self._counts_whole()
        read = {self._input("file", p, v) for p, v in files.items() if not self._in_crowd(p)}
        for path, (made, _) in run.borrowed.items():
            read.update(self._inherited(path, made))
        read |= {*self._environment(), *self._entries(files), *self._links()}
        opened = self._opened(files, read) if self._out_of_sight else {}
        if whole:
            read.update(
                given.project or given.whole_project(self._present, run.unexplained.complete)
            )
        if given.choice.roots:
            read = {each for each in read if self._is_chosen(each)}
        else:
            read |= {*self._listings(files), *self._folders(files, whole)}
        looked_for = (path for path in run.written if run.files.get(path) == ABSENT)
        looked_for = (path for path in looked_for if not given.holds_scores(path))
        return Inputs(
            read=sorted(read),
            opened=opened,
            created=sorted(map(self._workspace.name_of, looked_for)),
        )

    def _input(self, kind: Kind, path: str, value: str) -> Input:
        return Input(kind, self._workspace.name_of(path), value)

    def _ran_the_program(self) -> bool:
        """As with torchrun, or ./train.py."""
        program = self._given.program
        path = self._workspace.path_of(program) if "/" in program else program_path(program)
        return os.path.realpath(path or "") in self._run.did("script")

    def _counts_whole(self) -> bool:
        """Whether some of the run's logic was out of the shim's sight."""
        run, given = self._run, self._given
        seen = run.files.keys() | run.borrowed.keys() | run.written
        other_language = run.did("hidden") or (self._wrapped and not seen.issuperset(given.files))
        unwatched = self._out_of_sight and not run.unexplained.complete and given.program
        return bool(given.choice.roots or not self._in_python or other_language or unwatched)

    def _claim_what_c_wrote(self) -> None:
        """Such as torch.save. People write text, so only a binary file is taken for the run's."""
        run = self._run
        if not (self._in_python and self._out_of_sight):
            return
        absent = {path for path, value in run.files.items() if value == ABSENT}
        outside = {path for path in absent if not is_below(path, self._root)}
        for top in run.did("table") & run.did("missed") - run.written:  # A cache in parts.
            for path in (top, *(files_below(top) if is_below(top, self._root) else ())):
                self._monitor.claim(run, path, created=True, guessed=True)
        for path in {*run.unexplained.writes, *outside} - run.written:
            new = path in absent or (path in self._monitor.appeared and path not in run.files)
            if (new or path in run.borrowed) and not run.owns(path) and self._is_binary(path):
                self._monitor.claim(run, path, created=new, guessed=True)

    def _is_binary(self, path: str) -> bool:
        self._workspace.own_opens[path] += 1
        return b"\0" in first_bytes(path)

    def _files(self) -> dict[str, str]:
        run, workspace = self._run, self._workspace
        files = dict(run.files)
        for path, (made, stamp) in run.borrowed.items():
            files[path] = self._value_of_cache(path, made, stamp)
        for path, digest in self._given.files.items():
            if not (path in run.written or self._is_written_anew(path)):
                files.setdefault(path, UNKNOWN if self._may_be_either(path) else digest)
        for path, stamp in run.mentions.items() if self._out_of_sight else ():
            if path not in files and path not in run.written and not self._is_newer(stamp):
                files[path] = workspace.digest_at(path, stamp)
        outputs = {path for path in run.written - run.rewritten if files.get(path) == ABSENT}
        outputs |= self._output_folders() | self._missed_elsewhere(files)
        return {
            path: value
            for path, value in files.items()
            if not (path in outputs or _is_ours(path) or self._given.holds_scores(path))
        }

    def _missed_elsewhere(self, files: dict[str, str]) -> set[str]:
        """A missing file counts in the project, beside a file that was read, and as .env above."""
        run, tops = self._run, self._given.tops(self._workspace.folder)
        near = {os.path.dirname(path) for path, value in files.items() if value != ABSENT}
        return {
            path
            for path, value in run.files.items()
            if value == ABSENT
            and path not in run.rewritten
            and os.path.dirname(path) not in near
            and not any(is_below(path, top) for top in tops)
            and not ("/." in path and is_below(self._root, os.path.dirname(path).rstrip("/")))
        }

    def _output_folders(self) -> set[str]:
        folders = {*map(os.path.dirname, self._run.written), *self._run.private}
        return {each for folder in folders for each in [folder, *_folders_above(folder)]}

    def _entries(self, files: dict[str, str]) -> Iterator[Input]:
        """As in `if os.path.exists(...)`."""
        run = self._run
        used = {*files, *run.written, *run.unexplained.writes, *self._output_folders()}
        for path in run.did("found") - used:
            listed = "*" in self._patterns.get(os.path.dirname(path), ())
            if is_below(path, self._root) and not (listed or self._workspace.ever_made(path)):
                yield self._entry(path)

    def _entry(self, path: str) -> Input:
        if os.path.islink(path):
            return self._present.now("entry", self._workspace.name_of(path), self._given.choice)
        return self._input("entry", path, THERE)

    def _links(self) -> Iterator[Input]:
        """Those that may have led to files which we know only by their real names."""
        run, given, known = self._run, self._given, self._monitor.notices.links
        links = run.did("link").union(*map(links_in, given.files))
        if known and self._out_of_sight:
            opened = run.unexplained.opens.keys() - run.unexplained.writes.keys()
            places = {
                *map(os.path.realpath, {*map(os.path.dirname, opened)} | opened & known.keys())
            }
            places |= opened.union(*map(_folders_above, places))
            links |= {link for link, target in known.items() if target in places}
        for link in filter(os.path.islink, links):
            if not (self._workspace.ever_made(link) or run.owns(link)):
                moved = os.lstat(link).st_ctime_ns >= run.started
                yield self._input("entry", link, UNKNOWN) if moved else self._entry(link)

    @cached_property
    def _patterns(self) -> dict[str, set[str]]:
        """By folder, those for which it was searched."""
        found: dict[str, set[str]] = {}
        for folder, pattern in map(os.path.split, self._run.did("pattern")):
            found.setdefault(folder, set()).add(pattern)
        return found

    def _may_be_either(self, path: str) -> bool:
        """Whether a file was opened both before and after an edit, by runs that we cannot tell."""
        if self._run.unexplained.reread[path] <= 0:
            return False
        return not self._in_python or self._wrapped or self._is_binary(path)

    def _is_newer(self, stamp: str | None) -> bool:
        return not stamp or changed_at(stamp) >= self._run.started

    def _is_written_anew(self, path: str) -> bool:
        """By a program that the shim does not see."""
        run, workspace = self._run, self._workspace
        if not run.unexplained.writes[path] or path in run.files:
            return False
        if path in self._monitor.appeared or workspace.was_created(path):
            was = workspace.ever_made(path) or Made("", ABSENT, created=True)
            gone = Made("gone", ABSENT, True, owner=was.owner, fingerprint=was.fingerprint)
            workspace.note_made({path: gone})
            return True
        return run.unexplained.first.get(path) == "written"

    def _inputs_of_writer(self, path: str, made: Made) -> list[Input]:
        if self._workspace.is_library_cache(path):
            return []
        if writer := self._monitor.writers.get(path):
            files = (p for p in writer.files.keys() - writer.written if writer.files[p] != ABSENT)
            return [self._input("file", each, writer.files[each]) for each in files]
        found = self._workspace.library.get(made.inputs) if made.inputs else None
        return found.read if found else []

    def _value_of_cache(self, path: str, made: Made, stamp: str) -> str:
        """One whose writer's inputs have changed since is just a file."""
        # What this run or its version read too, an edit since then leaves alike.
        news = set(self._inputs_of_writer(path, made)) - self._known.read - self._own
        stale = self._present.changes(news, self._given.choice)
        return self._workspace.digest_at(path, stamp) if stale else made.origin

    @cached_property
    def _own(self) -> set[Input]:
        return {self._input("file", path, value) for path, value in self._run.files.items()}

    def _inherited(self, path: str, made: Made) -> Iterator[Input]:
        """A cache stands for what its writer read."""
        present, choice, run = self._present, self._given.choice, self._run
        for each in self._inputs_of_writer(path, made):
            file = self._workspace.path_of(each.name) if each.kind == "file" else ""
            if not (file in run.files or file in run.borrowed or file in run.written):
                yield each if each in self._known.read else present.renewed(each, choice)

    def _environment(self) -> Iterator[Input]:
        run, given, now = self._run, self._given, self._present.now
        for path in run.did("package"):
            if not _OUR_PACKAGES.search(path) and not path.endswith(("-info", "/site-packages/")):
                name = self._workspace.name_of(path) if is_below(path, self._root) else path
                yield now("package", name, given.choice)
        programs = {os.path.basename(path) for path in run.did("python")} if given.program else ()
        for name in {given.program, *(programs if self._wrapped else ())}:
            if name and "/" not in name:
                yield now("program", name, given.choice)
        # Hydra's ${oc.env:NAME} is read by a library, for the project.
        command = os.fsencode(given.text)
        text, asked = b" ".join([command, *run.texts.values()]), run.did("library-variable")
        walked = run.did("all-variables")
        spelt = {
            name for name in asked.union(os.environ if walked else ()) if _has_word(text, name)
        }
        if walked:  # What is then taken from the copy cannot be seen, and may not be set yet.
            code = b" ".join([command, *(v for p, v in run.texts.items() if p.endswith(".py"))])
            quoted = set(re.findall(rb"[\"']([A-Z][A-Z\d_]+)[\"']", code))
            spelt |= {name.decode() + more for name in quoted for more in ("", "*")}
        names = {*given.variables, *run.did("variable"), *spelt, *["PYTHONPATH"] * self._in_python}
        for name in names - given.set_by_sweep:
            if not CIRCUMSTANCES.fullmatch(name):
                yield now("variable", name, given.choice)

    def _is_chosen(self, each: Input) -> bool:
        if each.kind not in PATH_KINDS:
            return True
        path = self._workspace.path_of(each.name)
        return path in self._given.files or self._given.choice.counts(path)

    def _is_for_output(self, folder: str, files: dict[str, str]) -> bool:
        """As where Lightning looks for the next version_N."""
        made = self._workspace.was_created(folder) or _any_below(self._run.written, folder)
        read = (path for path, value in files.items() if value != ABSENT)
        return made and not _any_below([*read, *self._run.unexplained.opens], folder)

    def _listings(self, files: dict[str, str]) -> Iterator[Input]:
        for path, event in self._run.listings.items():
            if _is_ours(path) or self._workspace.is_library_cache(path):
                continue
            if self._is_for_output(path, files):
                continue
            if event.content is not None:
                names = [*filter(None, os.fsdecode(event.content).split("\0"))]
                patterns, listing = self._patterns.get(path, {"*"}), self._present.listing
                if "*" in patterns:
                    yield self._input("listing", path, listing(path, names))
                for each in () if "*" in patterns else patterns:
                    yield self._input("matches", f"{path}/{each}", listing(path, names, each))
            elif _folder_is_as_it_was(path, event.stamp) or _any_below(self._run.written, path):
                yield self._present.now(
                    "listing", self._workspace.name_of(path), self._given.choice
                )
            else:
                yield self._input("listing", path, UNKNOWN)

    def _folders(self, files: dict[str, str], whole: bool) -> Iterator[Input]:
        """Those of which it read many files, and those that it was given and never seen to use."""
        run = self._run
        used = [*files, *run.written, *run.unexplained.opens, *run.listings]
        unused = {top for top in self._given.folders if not whole and not _any_below(used, top)}
        for top in self._crowded | unused:
            value, changed, _ = self._present.folder(top, self._given.choice)
            yield self._input("folder", top, UNKNOWN if changed >= run.started else value)

    def _find_crowded(self) -> set[str]:
        run, seen, crowds = self._run, self._run.unexplained, Crowds(self._root)
        opened = seen.opens.keys() - seen.writes.keys() if self._out_of_sight else ()
        # Of a cache in the project, the kernel reports each part, which stands for its writer.
        tables = run.did("table") - run.written
        tables -= {t for t in tables if is_below(t, self._root) and self._workspace.was_created(t)}
        found = {*map(crowds.add, opened), *run.did("many"), *tables} - {""}
        found = {top for top in found if not (run.owns(top) or self._given.holds_scores(top))}
        return {top for top in found if found.isdisjoint(_folders_above(top))}

    def _in_crowd(self, path: str) -> bool:
        """A cache stays in, since a folder's digest leaves out what runs made."""
        crowded = self._crowded and not self._crowded.isdisjoint(_folders_above(path))
        return bool(crowded and not path.endswith(".py") and path not in self._run.borrowed)

    def _opened(self, files: dict[str, str], read: set[Input]) -> dict[str, list[Input]]:
        """Adds to `read` those that the run had a hand in, and those that no editor would open."""
        run, given, handled = self._run, self._given, self._run.did("handled", "found")
        saw_sources = self._in_python and not self._wrapped and not run.did("hidden")
        opened: dict[str, set[Input]] = {}
        for path in run.unexplained.opens.keys() - files.keys() - run.written:
            folder, suffix = os.path.dirname(path), os.path.splitext(path)[1]
            if self._in_crowd(path) or run.owns(path) or given.holds_scores(path):
                continue
            if not given.choice.counts(path) or (saw_sources and suffix == ".py"):
                continue
            if not given.program and not self._is_binary(path):  # A trainer's life is one long run.
                continue
            if not (found := self._as_opened(path)):
                continue
            if self._in_python and folder in run.unexplained.searched and folder != self._root:
                found.append(
                    self._present.now("listing", self._workspace.name_of(folder), given.choice)
                )
            opened.setdefault(suffix, set()).update(found)
            written = self._workspace.output(path) or run.unexplained.writes[path]
            if path in handled or (not written and self._is_binary(path)):
                read.update(found)
        return {suffix: sorted(found) for suffix, found in opened.items()}

    def _as_opened(self, path: str) -> list[Input]:
        """Nothing for a file that is some run's output, or ours."""
        workspace, stamp = self._workspace, self._workspace.stamp(path)
        if made := workspace.output(path):
            if self._is_newer(stamp) and not self._is_binary(path):  # Another run's log.
                return []
            value = self._value_of_cache(path, made, stamp or "")
            return [self._input("file", path, value), *self._inherited(path, made)]
        if not self._is_newer(stamp):
            value = workspace.digest(path)
        elif not self._is_written_anew(path) and self._run.unexplained.first.get(path) == "read":
            value = workspace.last_digest(path, self._run.started).replace(UNKNOWN, _AS_BEFORE)
            value = UNKNOWN if self._may_be_either(path) else value
        elif workspace.name_of(path) in self._known_files:
            value = workspace.digest(path)
        else:
            return []
        return [] if workspace.digest(path).startswith(OURS) else [self._input("file", path, value)]

    @cached_property
    def _known_files(self) -> set[str]:
        return {each.name for each in self._known if each.kind == "file"}


def _folders_above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _any_below(paths: Iterable[str], top: str) -> bool:
    return any(is_below(path, top) for path in paths)


def _is_ours(path: str) -> bool:
    """The engine's sources, which its revision stands for."""
    return f"{path}/".startswith(_OUR_FOLDERS)


def _has_word(text: bytes, word: str) -> bool:
    return (name := os.fsencode(word)) in text and bool(
        re.search(rb"\b%b\b" % re.escape(name), text)
    )


def _folder_is_as_it_was(path: str, stamp: str) -> bool:
    return os.path.isdir(path) and without_ctime(stamp).startswith(f"{os.stat(path).st_mtime_ns},")
