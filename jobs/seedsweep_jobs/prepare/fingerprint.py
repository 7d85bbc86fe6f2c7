"""What an experiment's fingerprint is a hash of. Stored runs count only if all of it is equal."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# How fields are spelled in a stored plan's `ingredients`. Changing these changes every fingerprint.
_STORED_NAMES = {
    **{name: name for name in ("command", "model", "engine", "data", "weights", "pending")},
    **{name: name for name in ("gpus", "code", "image", "packages", "snapshot")},
    "score_readers": "score readers",
    "run_dir": "runDir",
    "pod_template": "pod template",
    "sweep_object": "sweep object",
}
_STORED_PREFIXES = {
    "parameters": "parameter ",
    "variables": "variable ",
    "metrics": "metric ",
    "files": "file ",
    "other": "",
}


@dataclass
class FingerprintInputs:
    """Each value is a short text or a digest, and None where it does not apply."""

    command: str | None = None
    score_readers: str | None = None
    """The revision of the code that reads a command's scores. Release 0.2.0 stored none."""
    model: str | None = None
    engine: str | None = None
    data: str | None = None
    weights: str | None = None
    pending: str | None = None
    """The data and weights that `seedsweep plan` did not read, separated by commas."""
    gpus: str | None = None
    code: str | None = None
    image: str | None = None
    packages: str | None = None
    """The wheels that pods add to the default image, for a requirements.txt."""
    snapshot: str | None = None
    run_dir: str | None = None
    pod_template: str | None = None
    sweep_object: str | None = None
    """The SeedSweep's uid, if runs read a volume or a Secret, whose contents cannot be hashed."""
    parameters: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """The user's files. Only release 0.2.0 stored these, and whatever is in `other`."""
    other: dict[str, str] = field(default_factory=dict)

    def stored(self) -> dict[str, str]:
        """The `ingredients` of a planned experiment, whose digest is the fingerprint."""
        fields = vars(self)
        stored = {key: fields[n] for n, key in _STORED_NAMES.items() if fields[n] is not None}
        for name, prefix in _STORED_PREFIXES.items():
            for key, value in fields[name].items():
                stored[prefix + key] = value
        return stored

    def changes_since(self, before: "FingerprintInputs", command_is: str) -> list[str]:
        """Phrases such as "parameter lr changed". A parameter left out has its default value."""
        old, new = before.stored(), self.stored()
        parameters = FingerprintInputs(parameters=before.parameters | self.parameters).stored()
        in_both = (old.keys() & new.keys()) | parameters.keys()
        return [
            f"{command_is if name == 'command' else name} "
            f"{'changed' if name in in_both else 'is new' if name in new else 'is gone'}"
            for name in sorted(old.keys() | new.keys())
            if old.get(name) != new.get(name)
        ]

    @classmethod
    def from_stored(cls, ingredients: Mapping[str, str]) -> "FingerprintInputs":
        rest = dict(ingredients)
        found: dict[str, Any] = {name: rest.pop(key, None) for name, key in _STORED_NAMES.items()}
        for name, prefix in _STORED_PREFIXES.items():
            keys = [key for key in rest if key.startswith(prefix)]
            found[name] = {key.removeprefix(prefix): rest.pop(key) for key in keys}
        return cls(**found)
