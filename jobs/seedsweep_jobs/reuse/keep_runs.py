"""`--keep-runs`: makes earlier runs count as if they had read what is there now."""

import os
import re
from collections.abc import Iterable, Iterator

from seedsweep_core.plan import PlannedExperiment
from seedsweep_jobs.inputs.code_patterns import CodePatterns
from seedsweep_jobs.inputs.project_files import first_bytes
from seedsweep_jobs.inputs.records import Footprint, Input, Inputs
from seedsweep_jobs.inputs.run_inputs import Declared
from seedsweep_jobs.inputs.staleness import StalenessChecker
from seedsweep_jobs.inputs.workspace import OURS


def inputs_as_if_read_now(
    present: StalenessChecker, experiment: PlannedExperiment, then: Footprint
) -> Footprint:
    """With an empty footprint, as of 0.2.0, nothing shows what runs read, and all files count."""
    given, workspace = Declared.of(experiment, 0, present), present.workspace
    named = [Input("file", workspace.name_of(path), value) for path, value in given.files.items()]
    if not then:
        return Footprint([Inputs(read=[*named, *given.whole_project(present, watched=False)])])
    for each in then:  # Or a cache would be stale for the runs to come.
        path = workspace.path_of(each.name)
        made = workspace.output(path) if each.kind == "file" else None
        if made and made.inputs and (writer := workspace.library.get(made.inputs)):
            renewed = Inputs(read=_renewed(present, writer.all(), given.choice))
            workspace.note_made({path: made._replace(inputs=workspace.library.put(renewed))})
    was = then.whole()
    read = _renewed(present, was.read, given.choice)
    opened = {k: _renewed(present, v, given.choice) for k, v in (was.opened or {}).items()}
    known = {each.name for each in then if each.kind == "file"}
    added = [each for each in named if each.name not in known]
    changed = [each.name for each in {*read, *added} - {*was.read} if each.kind == "file"]
    for name in _reached_from(present, changed, known | {*changed}):
        added.append(present.now("file", name, given.choice))
    added = [each for each in added if not each.value.startswith(OURS)]
    return Footprint([Inputs(read=[*read, *added], opened=opened)])


def _renewed(
    present: StalenessChecker, inputs: Iterable[Input], choice: CodePatterns
) -> list[Input]:
    return [present.renewed(each, choice) for each in inputs]


def _reached_from(present: StalenessChecker, names: list[str], known: set[str]) -> Iterator[str]:
    """What the edited files spell out, as a module that code was moved to. No run has read it."""
    workspace = present.workspace
    while names:
        path = workspace.path_of(names.pop())
        text = first_bytes(path).partition(b"\0")[0].decode(errors="replace")
        text = re.sub(r"from\s+(\S+)\s+import\s+(\w+)", r"\1 \1.\2", re.sub(r"#.*", "", text))
        for word in set(re.findall(r"[\w./-]+", text)):
            module = word.strip(".").replace(".", "/")
            for folder in {os.path.dirname(path), str(workspace.folder)}:
                for file in (word, f"{module}.py", f"{module}/__init__.py"):
                    found = os.path.normpath(os.path.join(folder, file))
                    name = workspace.name_of(found)
                    if name not in known and workspace.stamp(found) and not workspace.output(found):
                        known.add(name)
                        names.append(name)
                        yield name
