"""A SeedSweep object, and the names and store keys that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

from seedsweep_core import layout
from seedsweep_core.ledger import Tally
from seedsweep_core.spec import GROUP, KIND, VERSION, SweepSpec
from seedsweep_core.status import Status
from seedsweep_core.sweep_file import parse_sweep
from seedsweep_core.values import digest

Manifest = dict[str, Any]

API_VERSION: Final = f"{GROUP}/{VERSION}"
PLURAL: Final = "seedsweeps"

SWEEP_LABEL: Final = f"{GROUP}/sweep"
STEP_LABEL: Final = f"{GROUP}/step"
RETRY_ANNOTATION: Final = f"{GROUP}/retry"
OWNER_ANNOTATION: Final = f"{GROUP}/owner"

# Changing one of these fields does not count as an edit, so it does not retry failed runs.
_NOT_EDITS = ("suspend", "startupSeconds", "keepJobsSeconds")


@dataclass(frozen=True)
class SweepObject:
    body: Manifest

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.body["metadata"]["namespace"])

    @property
    def uid(self) -> str:
        return str(self.body["metadata"]["uid"])

    @property
    def generation(self) -> int:
        return int(self.body["metadata"]["generation"])

    @property
    def document(self) -> Manifest:
        """The sweep as its author wrote it."""
        head = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": self.name}}
        return head | {"spec": self.body["spec"]}

    @cached_property
    def spec(self) -> SweepSpec:
        """Raises InputError if the spec is invalid in a way that the CRD's schema cannot see."""
        return parse_sweep(self.document).spec

    @cached_property
    def status(self) -> Status:
        return Status.model_validate(self.body.get("status", {}))

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.body["metadata"].get("labels", {}))

    @property
    def owner(self) -> str:
        """Empty if nobody is named."""
        return str(self.body["metadata"].get("annotations", {}).get(OWNER_ANNOTATION, ""))

    def option(self, name: str) -> Any:
        """Reads a simple field that the CRD has checked, even if the spec is otherwise invalid."""
        field = SweepSpec.model_fields[name]
        return self.body["spec"].get(field.alias, field.default)

    @property
    def _retry(self) -> object:
        return self.body["metadata"].get("annotations", {}).get(RETRY_ANNOTATION)

    @cached_property
    def spec_digest(self) -> str:
        edits = {name: value for name, value in self.body["spec"].items() if name not in _NOT_EDITS}
        return digest([self.uid, edits, self._retry])[:12]

    @cached_property
    def attempt(self) -> str:
        """An ID that changes with each edit or retry. A new attempt trains failed runs again."""
        if self.status.attempt and self.status.spec_digest == self.spec_digest:
            return self.status.attempt
        return digest([self.uid, self.generation, self._retry])[:12]

    @property
    def finished(self) -> bool:
        return self.status.attempt == self.attempt and self.status.phase.is_final

    def job_name(self, kind: str, series: str, number: int) -> str:
        """The name is short, so that a pod's host name, which adds the index, fits in 63 bytes."""
        stem = self.name.replace(".", "-")[:30].rstrip("-")
        return f"{stem}-{kind}-{digest([self.attempt, series])[:8]}-{number}"

    @property
    def request_key(self) -> str:
        return self._key("requests", self.attempt)

    @property
    def plan_key(self) -> str:
        return layout.plan_key(self.name, self.attempt)

    @property
    def plans_prefix(self) -> str:
        return self.plan_key.rpartition("/")[0] + "/"

    @property
    def heartbeats_prefix(self) -> str:
        """Has a folder for each assignment of this sweep object, from any attempt."""
        return f"{layout.sweep_prefix(self.name)}heartbeats/{digest(self.uid)[:12]}/"

    @property
    def interim_prefix(self) -> str:
        """Has a numbered folder for each interim report."""
        return f"{layout.sweep_prefix(self.name)}interim/{self.attempt}/"

    def interim_report_prefix(self, number: int) -> str:
        return f"{self.interim_prefix}{number}"

    def round_key(self, number: int) -> str:
        return self._key("rounds", f"{self.attempt}/{number}")

    def image_key(self, image: str) -> str:
        """The key survives edits, so that a tag that moves never changes a sweep's code midway."""
        return self._key("images", digest([self.uid, image]))

    def assignment_key(self, assignment_id: str) -> str:
        return self._key("assignments", assignment_id)

    def report_prefix(self, tallies: Mapping[str, Tally]) -> str:
        """Runs are only added within an attempt, so their counts identify a report."""
        sizes = {k: [len(t.done), len(t.failed), len(t.repeated)] for k, t in tallies.items()}
        return f"{layout.sweep_prefix(self.name)}reports/{digest([self.attempt, sizes])[:12]}"

    def _key(self, folder: str, name: str) -> str:
        return f"{layout.sweep_prefix(self.name)}{folder}/{name}.json"
