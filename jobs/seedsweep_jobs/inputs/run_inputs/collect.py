"""Puts together the inputs of one run, from the rules for files, folders and the environment.

If some of the run's logic could not be observed, as with a program in another language, every file
of the project counts as well. If `code` includes files, those count, and no other paths do except
the files that the command names.
"""

from seedsweep_jobs.inputs.records import ABSENT, PATH_KINDS, Input, Inputs
from seedsweep_jobs.inputs.run_inputs import folders
from seedsweep_jobs.inputs.run_inputs.environment import environment_inputs
from seedsweep_jobs.inputs.run_inputs.evidence import Evidence
from seedsweep_jobs.inputs.run_inputs.files import FileRules


def collect_inputs(evidence: Evidence) -> Inputs:
    run, declared, workspace = evidence.run, evidence.declared, evidence.workspace
    rules = FileRules(evidence)
    rules.attribute_writes_by_c()  # This comes first, since the other rules leave outputs out.
    large = folders.large_folders(evidence)
    files = rules.files_read()
    read = {
        workspace.input("file", path, value)
        for path, value in files.items()
        if not folders.is_covered(evidence, large, path)
    }
    for path, (output, _) in run.caches.items():
        read.update(rules.inherited_from_cache(path, output))
    read.update(
        environment_inputs(evidence), folders.entries(evidence, files), folders.links(evidence)
    )
    opened: dict[str, list[Input]] = {}
    if evidence.partly_unseen:
        paths = run.unexplained.opens.keys() - files.keys() - run.written
        paths = {path for path in paths if not folders.is_covered(evidence, large, path)}
        certain, opened = rules.seen_only_by_kernel(paths)
        read |= certain
    if whole_project := _whole_project_counts(evidence):
        current, watched = evidence.staleness.current, run.unexplained.complete
        read.update(declared.project or declared.whole_project(current, watched))
    if declared.code.roots:
        read = {each for each in read if _is_included(evidence, each)}
    else:
        read.update(folders.listings(evidence, files))
        unused = set() if whole_project else folders.named_but_unused(evidence, files)
        read.update(folders.whole_folder(evidence, root) for root in large | unused)
    created = (
        p for p in run.written if run.files.get(p) == ABSENT and not declared.holds_scores(p)
    )
    return Inputs(read=sorted(read), opened=opened, created=sorted(map(workspace.name_of, created)))


def _whole_project_counts(evidence: Evidence) -> bool:
    run, declared = evidence.run, evidence.declared
    if declared.code.roots or not evidence.ran_python or run.reported("unobserved-python"):
        return True
    # A named file that Python never touched is the wrapper's own logic, such as a shell script.
    if evidence.wrapped and declared.files.keys() - run.files.keys() - {*run.caches, *run.written}:
        return True
    return bool(evidence.partly_unseen and not run.unexplained.complete and declared.program)


def _is_included(evidence: Evidence, each: Input) -> bool:
    if each.kind not in PATH_KINDS:
        return True
    path = evidence.workspace.path_of(each.name)
    return path in evidence.declared.files or evidence.declared.code.includes(path)
