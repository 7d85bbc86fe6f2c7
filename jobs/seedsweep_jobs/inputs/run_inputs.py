"""Turns what was observed of a run into its inputs: its files, folders, links and environment.

If some of the run's logic could not be observed, as with a program in another language, every file
of the project counts as well. If `code` includes files, those count, and no other paths do except
the files that the command names. docs/explanation/reuse.md gives the same rules to users.
"""

import os
import re
from collections.abc import Iterable, Iterator

from seedsweep_jobs.inputs.evidence import OUR_FOLDERS, Evidence
from seedsweep_jobs.inputs.project_files import folders_above, is_below
from seedsweep_jobs.inputs.records import ABSENT, EXISTS, PATH_KINDS, UNKNOWN, Input, Inputs
from seedsweep_jobs.inputs.shim.sitecustomize import LargeFolders
from seedsweep_jobs.inputs.staleness import IGNORED_VARIABLES, installed_package

_OUR_PACKAGES = re.compile(r"/seedsweep(_core|_jobs)?(/|$)")


def collect_inputs(evidence: Evidence) -> Inputs:
    run, declared, workspace = evidence.run, evidence.declared, evidence.workspace
    current, code = evidence.staleness.current, declared.code
    evidence.attribute_writes_by_c()  # This comes first, since the other rules leave outputs out.
    large, files = _large_folders(evidence), evidence.files_read()
    separate = (path for path in files if not _is_covered(evidence, large, path))
    read = {workspace.input("file", path, files[path]) for path in separate}
    for path, (output, _) in run.caches.items():
        read.update(evidence.inherited_from_cache(path, output))
    read.update(_environment(evidence), _entries(evidence, files), _links(evidence))
    opened: dict[str, list[Input]] = {}
    if evidence.partly_unseen:
        paths = run.unexplained.opens.keys() - files.keys() - run.written
        paths = {path for path in paths if not _is_covered(evidence, large, path)}
        certain, opened = evidence.seen_only_by_kernel(paths)
        read |= certain
    if whole_project := _whole_project_counts(evidence):
        read.update(declared.project or declared.whole_project(current, run.unexplained.complete))
    if code.roots:
        path_of = {each: workspace.path_of(each.name) for each in read if each.kind in PATH_KINDS}
        read -= {e for e, p in path_of.items() if not (p in declared.files or code.includes(p))}
    else:
        read.update(_listings(evidence, files))
        # Folders that the command names count as a whole, unless we saw which parts the run used.
        used = [*files, *run.written, *run.unexplained.opens, *run.listings]
        named = () if whole_project else declared.folders
        for root in large.union(folder for folder in named if not _any_below(used, folder)):
            state = current.folder(root, code)
            changed = state.last_change_ns >= run.started
            read.add(workspace.input("folder", root, UNKNOWN if changed else state.digest))
    missed = (path for path in run.written if run.files.get(path) == ABSENT)
    created = sorted(workspace.name_of(path) for path in missed if not declared.holds_scores(path))
    return Inputs(read=sorted(read), opened=opened, created=created)


def _whole_project_counts(evidence: Evidence) -> bool:
    run, declared = evidence.run, evidence.declared
    if declared.code.roots or not evidence.ran_python or run.reported("unobserved-python"):
        return True
    # A named file that Python never touched is the wrapper's own logic, such as a shell script.
    if evidence.wrapped and declared.files.keys() - run.files.keys() - {*run.caches, *run.written}:
        return True
    return bool(evidence.partly_unseen and not run.unexplained.complete and declared.program)


def _large_folders(evidence: Evidence) -> set[str]:
    """The folders that count as a whole, because the run read many files or one table in them."""
    run, seen, counter = evidence.run, evidence.run.unexplained, LargeFolders(evidence.root)
    opened = seen.opens.keys() - seen.writes.keys() if evidence.partly_unseen else ()
    # A table that runs made in the project is a cache, and the kernel reports each of its files.
    tables = run.reported("table-folder") - run.written
    tables -= {
        t for t in tables if is_below(t, evidence.root) and evidence.workspace.was_created(t)
    }
    found = {*map(counter.add, opened), *run.reported("large-folder"), *tables} - {""}
    found = {f for f in found if not (run.is_private(f) or evidence.declared.holds_scores(f))}
    return {folder for folder in found if found.isdisjoint(folders_above(folder))}


def _is_covered(evidence: Evidence, large: set[str], path: str) -> bool:
    """Whether a large folder counts in place of a file. Sources and caches count on their own."""
    inside = large and not large.isdisjoint(folders_above(path))
    return bool(inside and not path.endswith(".py") and path not in evidence.run.caches)


def _listings(evidence: Evidence, files: dict[str, str]) -> Iterator[Input]:
    """For each folder that the run listed, all its names, or those that fit the run's patterns."""
    run, workspace, digest = evidence.run, evidence.workspace, evidence.staleness.current.listing
    globs: dict[str, set[str]] = {}
    for folder, pattern in map(os.path.split, run.reported("glob")):
        globs.setdefault(folder, set()).add(pattern)
    read = [*(path for path, value in files.items() if value != ABSENT), *run.unexplained.opens]
    for folder, event in run.listings.items():
        if f"{folder}/".startswith(OUR_FOLDERS) or workspace.is_library_cache(folder):
            continue
        has_outputs = _any_below(run.written, folder)
        if (has_outputs or workspace.was_created(folder)) and not _any_below(read, folder):
            continue  # Lightning, for one, lists its log folder only to choose the next version_N.
        if event.content is not None:
            names = [*filter(None, os.fsdecode(event.content).split("\0"))]
            if "*" in globs.get(folder, {"*"}):
                yield workspace.input("listing", folder, digest(folder, names))
                continue
            for glob in globs[folder]:
                yield workspace.input("matches", f"{folder}/{glob}", digest(folder, names, glob))
        elif has_outputs or (
            os.path.isdir(folder) and os.stat(folder).st_mtime_ns == event.stamp.mtime
        ):
            yield evidence.current("listing", folder)
        else:
            yield workspace.input("listing", folder, UNKNOWN)


def _entries(evidence: Evidence, files: dict[str, str]) -> Iterator[Input]:
    """The paths in the project that the run only checked for, as with `os.path.exists`."""
    run, workspace = evidence.run, evidence.workspace
    globs = {*map(os.path.split, run.reported("glob"))}
    used = {*files, *run.written, *run.unexplained.writes, *evidence.output_folders}
    for path in run.reported("found") - used:
        in_listing = (os.path.dirname(path), "*") in globs
        if is_below(path, evidence.root) and not (in_listing or workspace.last_output(path)):
            bare = workspace.input("entry", path, EXISTS)
            yield evidence.current("entry", path) if os.path.islink(path) else bare


def _links(evidence: Evidence) -> Iterator[Input]:
    """The links through which the run may have reached files that we know by their real paths."""
    run, named, targets = evidence.run, evidence.declared.files, evidence.monitor.inotify.links
    candidates = run.reported("link").union(named, *map(folders_above, named))
    if targets and evidence.partly_unseen:
        opened = run.unexplained.opens.keys() - run.unexplained.writes.keys()
        places = {*map(os.path.realpath, {*map(os.path.dirname, opened)} | opened & targets.keys())}
        places |= opened.union(*map(folders_above, places))
        candidates |= {link for link, target in targets.items() if target in places}
    for link in filter(os.path.islink, candidates):
        if evidence.workspace.last_output(link) or run.is_private(link):
            continue
        if os.lstat(link).st_ctime_ns >= run.started:
            yield evidence.workspace.input("entry", link, UNKNOWN)
        else:
            yield evidence.current("entry", link)


def _any_below(paths: Iterable[str], folder: str) -> bool:
    return any(is_below(path, folder) for path in paths)


def _environment(evidence: Evidence) -> Iterator[Input]:
    """The packages, programs and variables."""
    run, declared, current = evidence.run, evidence.declared, evidence.staleness.current
    for path, imported_at in run.imported_at.items():
        if not _OUR_PACKAGES.search(path) and not path.endswith(("-info", "/site-packages/")):
            name = evidence.workspace.name_of(path) if is_below(path, evidence.root) else path
            version, changed_at = installed_package(path)
            yield Input("package", name, version if changed_at < imported_at else UNKNOWN)
    pythons = map(os.path.basename, run.reported("python")) if evidence.wrapped else ()
    for name in {declared.program, *pythons}:
        if name and "/" not in name:
            yield current.input("program", name, declared.code)
    for name in _variables(evidence) - declared.variables_set_by_sweep:
        if not IGNORED_VARIABLES.fullmatch(name):
            yield current.input("variable", name, declared.code)


def _variables(evidence: Evidence) -> set[str]:
    """The variables that the user's code read, and other candidates that the user's files name.

    For example, Hydra reads NAME for the user if a config file has ${oc.env:NAME}.
    """
    run, command = evidence.run, os.fsencode(evidence.declared.text)
    names = evidence.declared.variables | run.reported("variable")
    candidates = run.reported("library-variable")
    contents = {path: v for path, v in run.contents.items() if not path.startswith(OUR_FOLDERS)}
    if evidence.ran_python:
        names.add("PYTHONPATH")
    if run.reported("all-variables"):
        # Reads from a copy of os.environ cannot be seen, and may ask for what is not set yet.
        candidates.update(os.environ)
        sources = (content for path, content in contents.items() if path.endswith(".py"))
        for quoted in re.findall(rb"[\"']([A-Z][A-Z\d_]+)[\"']", b" ".join([command, *sources])):
            names |= {quoted.decode(), f"{quoted.decode()}*"}
    text = b" ".join([command, *contents.values()])
    words = (word for word in map(os.fsencode, candidates) if word in text)
    return names | {os.fsdecode(w) for w in words if re.search(rb"\b%b\b" % re.escape(w), text)}
