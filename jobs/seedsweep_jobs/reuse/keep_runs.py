"""`--keep-runs`: makes earlier runs count as if they had read what is there now."""

import os
import re
from collections.abc import Iterable, Iterator

from seedsweep_core.plan import PlannedExperiment
from seedsweep_jobs.inputs.digests import file_stamp, is_seedsweep_file
from seedsweep_jobs.inputs.project_files import first_bytes, leading_text
from seedsweep_jobs.inputs.records import CombinedInputs, Input, Inputs
from seedsweep_jobs.inputs.run_inputs.declared import DeclaredInputs
from seedsweep_jobs.inputs.staleness import StalenessChecker
from seedsweep_jobs.inputs.workspace import Workspace


def inputs_as_if_read_now(
    staleness: StalenessChecker, experiment: PlannedExperiment, old: CombinedInputs
) -> CombinedInputs:
    declared, workspace = DeclaredInputs.of(experiment, 0, staleness), staleness.workspace
    named = [workspace.input("file", path, value) for path, value in declared.files.items()]
    if not old:  # Release 0.2.0 did not record what runs read, so every file counts.
        project = declared.whole_project(staleness.current, watched=False)
        return CombinedInputs([Inputs(read=[*named, *project])])

    def updated(inputs: Iterable[Input]) -> list[Input]:
        return [staleness.updated(each, declared.code) for each in inputs]

    known = {each.name for each in old if each.kind == "file"}
    for path in map(workspace.path_of, known):  # Otherwise new runs would find the caches stale.
        output, writers = workspace.output(path), workspace.writer_inputs
        if output and output.writer_inputs and (writer := writers.get(output.writer_inputs)):
            name = writers.put(Inputs(read=updated(writer.all())))
            workspace.record_outputs({path: output._replace(writer_inputs=name)})
    read = updated(old.read)
    opened = {suffix: updated(files) for suffix, files in (old.opened or {}).items()}
    added = [each for each in named if each.name not in known]
    changed = [each.name for each in {*read, *added} - old.read if each.kind == "file"]
    for name in _files_named_in(workspace, changed, known | {*changed}):
        added.append(staleness.current.input("file", name, declared.code))
    added = [each for each in added if not is_seedsweep_file(each.value)]
    return CombinedInputs([Inputs(read=[*read, *added], opened=opened)])


def _files_named_in(workspace: Workspace, names: list[str], known: set[str]) -> Iterator[str]:
    """Further files that the edited ones name or import, such as a module that code moved to."""
    while names:
        path = workspace.path_of(names.pop())
        text = re.sub(r"#.*", "", leading_text(first_bytes(path)))
        text = re.sub(r"from\s+(\S+)\s+import\s+(\w+)", r"\1 \1.\2", text)
        for word in set(re.findall(r"[\w./-]+", text)):
            module = word.strip(".").replace(".", "/")
            for folder in {os.path.dirname(path), str(workspace.folder)}:
                for file in (word, f"{module}.py", f"{module}/__init__.py"):
                    found = os.path.normpath(os.path.join(folder, file))
                    name = workspace.name_of(found)
                    if name not in known and file_stamp(found) and not workspace.output(found):
                        known.add(name)
                        names.append(name)
                        yield name
