"""Reads a sweep file as kubectl would, and turns what is wrong with it into a message."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from seedsweep_core.errors import InputError
from seedsweep_core.spec import GROUP, KIND, VERSION, Sweep

MAX_FILE_BYTES = 1_500_000  # What the Kubernetes API stores in one object.
MAX_VALUES = 500_000  # Aliases can make a small file expand without bound.
MAX_DEPTH = 40

_INTEGER = re.compile(r"[-+]?(0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+|0|[1-9][0-9]*)")
_OLD_OCTAL = re.compile(r"[-+]?0[0-9]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_BOOLEAN_BY_ACCIDENT = re.compile(r"[yYnN]|[yY]es|YES|[nN]o|NO|[oO]n|ON|[oO]ff|OFF")
_CONSTANTS = {
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
    **dict.fromkeys([".inf", ".Inf", "+.inf", "-.inf", "-.Inf"], math.inf),
    **dict.fromkeys([".nan", ".NaN"], math.nan),
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
}
_AS_COMMAND = "give each word as an item, as in [python, train.py, --seed, $(seed)]"
_TEXT_TAG = "tag:yaml.org,2002:str"


class _Loader(yaml.BaseLoader):
    DEFAULT_SCALAR_TAG = "?"  # type: ignore[misc]  # So that an explicit !!str stands out.


@dataclass(frozen=True)
class SweepSource:
    """A sweep, from a file or else from a command line or a Python call."""

    sweep: Sweep
    file: Path | None = None
    document: dict[str, Any] | None = None
    """What the file would hold, if there is no file."""
    command_is: str = "command"
    """What messages call an experiment's command."""

    @classmethod
    def of_file(cls, file: Path) -> "SweepSource":
        return cls(load_sweep(file), file)

    @classmethod
    def of_document(cls, document: dict[str, Any], command_is: str = "command") -> "SweepSource":
        return cls(parse_sweep(document), None, document, command_is)

    @property
    def folder(self) -> Path:
        """Commands run here, and relative paths start here."""
        return self.file.parent if self.file else Path()

    def blamed(self, error: InputError) -> InputError:
        return InputError(f"{self.file}: {error}") if self.file else error


def sweep_document(name: str, seeds: dict[str, Any], experiments: list[Any]) -> dict[str, Any]:
    spec = {"seeds": seeds, "experiments": experiments}
    head = {"apiVersion": f"{GROUP}/{VERSION}", "kind": KIND}
    return {**head, "metadata": {"name": name}, "spec": spec}


def sweep_name_for(text: str) -> str:
    """A name that Kubernetes accepts, made from that of a script or a function."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:63].strip("-") or "sweep"


def load_sweep(path: Path) -> Sweep:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"a sweep file holds at most {MAX_FILE_BYTES:,} bytes")
        return parse_sweep(_the_sweep_in(content))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        problem = str(error).replace('in "<byte string>", ', "in ")
        raise InputError(
            f"{path} is not valid YAML: {problem}\nCheck the indentation, and put a value that "
            "holds ': ', a bracket, a brace or a backslash in single quotes."
        ) from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_sweep(document: Any) -> Sweep:
    """Check a SeedSweep object, from a file or from the Kubernetes API."""
    try:
        return Sweep.model_validate(document)
    except ValidationError as error:
        raise InputError(explain(error)) from None


def explain(error: ValidationError, place: str = "") -> str:
    """One line per problem, each opening with the path of its field."""
    lines = []
    for problem in error.errors()[:10]:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])
        field = (place + "".join(steps)).lstrip(".")
        if problem["type"] == "value_error":
            text = str(problem["ctx"]["error"])
        elif problem["type"] == "missing":
            text = "this field is required"
        else:
            wanted = re.sub(r"valid dictionary.*", "mapping of names to values", problem["msg"])
            text = f"{wanted.replace('Input should', 'should')}, found {problem['input']!r:.80}"
            if problem["type"] == "list_type":
                is_command = problem["loc"][-1:] == ("command",)
                text += f"; {_AS_COMMAND if is_command else 'put it in [brackets]'}"
        lines.append(f"{field}: {text}" if field else text)
    return "\n".join(lines)


def _the_sweep_in(content: bytes) -> Any:
    """The file may also hold what the sweep needs on a cluster, such as a volume claim."""
    nodes = [node for node in yaml.compose_all(content, _Loader) if node.value]
    sweeps = [node for node in nodes if len(nodes) == 1 or _kind(node) == KIND]
    if len(sweeps) != 1:
        raise InputError(f"expected one {KIND}, found {len(sweeps)}")
    return _Reader().read(sweeps[0])


def _kind(node: yaml.Node) -> Any:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return next((value.value for key, value in pairs if key.value == "kind"), None)


def _refuse(node: yaml.Node, problem: str) -> InputError:
    return InputError(f"line {node.start_mark.line + 1}: {problem}")


class _Reader:
    """Types plain scalars by kubectl's rules, where PyYAML's differ (`1e-3`, dates, `1:30`)."""

    def __init__(self) -> None:
        self.values = 0

    def read(self, node: yaml.Node, depth: int = 0) -> Any:
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            raise _refuse(node, f"more than {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        assert isinstance(node, yaml.ScalarNode)
        return _plain_scalar(node) if not node.style and node.tag != _TEXT_TAG else node.value

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, value = self.read(key_node, depth), self.read(value_node, depth)
            if key == "<<":
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise _refuse(key_node, "`<<` merges mappings only")
                    merged = base | merged
            elif not isinstance(key, str):
                raise _refuse(key_node, f"the key {key!r} is not text; quote it")
            elif key in own:
                raise _refuse(key_node, f"'{key}' is given twice; remove one")
            else:
                own[key] = value
        return merged | own


def _plain_scalar(node: yaml.ScalarNode) -> Any:
    text: str = node.value
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _BOOLEAN_BY_ACCIDENT.fullmatch(text):
        raise _refuse(
            node, f"kubectl reads {text} as a boolean; write '{text}' in quotes, or true or false"
        )
    digits = text if text.startswith("_") else text.replace("_", "")
    if _OLD_OCTAL.fullmatch(digits):
        raise _refuse(node, f"kubectl may read {text} as octal; drop the zero, or write '{text}'")
    if _INTEGER.fullmatch(digits):
        return int(digits, 0)
    return float(digits) if _FLOAT.fullmatch(digits) else text
