"""Which folders, listings, links and bare paths are inputs of a run.

Several of these rules take `files`, the files that the run read, as `FileRules` found them.
"""

import os
from collections.abc import Iterable, Iterator

from seedsweep_jobs.inputs.digests import Stamp
from seedsweep_jobs.inputs.project_files import folders_above, is_below
from seedsweep_jobs.inputs.records import ABSENT, EXISTS, UNKNOWN, Input
from seedsweep_jobs.inputs.run_inputs.evidence import Evidence, is_seedsweep_source
from seedsweep_jobs.inputs.shim.sitecustomize import LargeFolders


def large_folders(evidence: Evidence) -> set[str]:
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


def is_covered(evidence: Evidence, large: set[str], path: str) -> bool:
    """Whether a large folder counts in place of a file. Sources and caches count on their own."""
    inside = large and not large.isdisjoint(folders_above(path))
    return bool(inside and not path.endswith(".py") and path not in evidence.run.caches)


def named_but_unused(evidence: Evidence, files: dict[str, str]) -> set[str]:
    """Folders that the command names count as a whole, unless we saw which parts the run used."""
    run = evidence.run
    used = [*files, *run.written, *run.unexplained.opens, *run.listings]
    return {folder for folder in evidence.declared.folders if not _any_below(used, folder)}


def whole_folder(evidence: Evidence, root: str) -> Input:
    state = evidence.staleness.current.folder(root, evidence.declared.code)
    changed = state.last_change_ns >= evidence.run.started
    return evidence.workspace.input("folder", root, UNKNOWN if changed else state.digest)


def listings(evidence: Evidence, files: dict[str, str]) -> Iterator[Input]:
    """For each folder that the run listed, all its names, or those that fit the run's patterns."""
    run, workspace, digest = evidence.run, evidence.workspace, evidence.staleness.current.listing
    globs = _globs_by_folder(evidence)
    for folder, event in run.listings.items():
        if is_seedsweep_source(folder) or workspace.is_library_cache(folder):
            continue
        if _is_only_for_output(evidence, folder, files):
            continue
        if event.content is not None:
            names = [*filter(None, os.fsdecode(event.content).split("\0"))]
            if "*" in globs.get(folder, {"*"}):
                yield workspace.input("listing", folder, digest(folder, names))
                continue
            for glob in globs[folder]:
                yield workspace.input("matches", f"{folder}/{glob}", digest(folder, names, glob))
        elif _is_unchanged(folder, event.stamp) or _any_below(run.written, folder):
            yield evidence.current("listing", folder)
        else:
            yield workspace.input("listing", folder, UNKNOWN)


def entries(evidence: Evidence, files: dict[str, str]) -> Iterator[Input]:
    """The paths in the project that the run only checked for, as with `os.path.exists`."""
    run, workspace, globs = evidence.run, evidence.workspace, _globs_by_folder(evidence)
    used = {*files, *run.written, *run.unexplained.writes, *evidence.output_folders}
    for path in run.reported("found") - used:
        in_listing = "*" in globs.get(os.path.dirname(path), ())
        if is_below(path, evidence.root) and not (in_listing or workspace.last_output(path)):
            is_link = os.path.islink(path)
            yield (
                evidence.current("entry", path)
                if is_link
                else workspace.input("entry", path, EXISTS)
            )


def links(evidence: Evidence) -> Iterator[Input]:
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


def _globs_by_folder(evidence: Evidence) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for folder, pattern in map(os.path.split, evidence.run.reported("glob")):
        found.setdefault(folder, set()).add(pattern)
    return found


def _is_only_for_output(evidence: Evidence, folder: str, files: dict[str, str]) -> bool:
    """For example, Lightning lists its log folder only to choose the next version_N."""
    run = evidence.run
    written = evidence.workspace.was_created(folder) or _any_below(run.written, folder)
    read = (path for path, value in files.items() if value != ABSENT)
    return written and not _any_below([*read, *run.unexplained.opens], folder)


def _any_below(paths: Iterable[str], folder: str) -> bool:
    return any(is_below(path, folder) for path in paths)


def _is_unchanged(folder: str, stamp: Stamp) -> bool:
    return os.path.isdir(folder) and os.stat(folder).st_mtime_ns == stamp.mtime
