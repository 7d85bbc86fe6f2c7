"""A sweep's revisions: each state of it that has results, on a cluster or on this machine."""

from datetime import datetime, timezone

from pydantic import Field

from seedsweep_core import layout
from seedsweep_core.documents import Document
from seedsweep_core.errors import InputError
from seedsweep_core.ledger import read_runs
from seedsweep_core.messages import load_plan
from seedsweep_core.plan import Plan
from seedsweep_core.records import RunRecord
from seedsweep_core.store import Store


class Revision(Document):
    """One state of a sweep. It leads to the report and logs after an edit or a deletion too."""

    at: datetime
    attempt: str
    plan_key: str
    report: str = ""
    """The key prefix of the three outputs, on a cluster."""
    done: int
    total: int
    snapshot: str | None = None
    commit: str | None = None
    dirty: bool = False
    """Whether files that git tracks differed from the commit."""
    file: str | None = None
    """The sweep file on the machine that ran it, so that a report can say how to replay a run."""
    data: str | None = None
    """The folder that --data named."""
    deleted: bool = Field(default=False, exclude=True)
    """A deleted revision keeps its place, so that the later ones keep their numbers."""

    def store_for(self, store: Store, name: str) -> None:
        self.save(store, layout.revisions_prefix(name) + self.plan_key.rpartition("/")[2])


def sweep_names(store: Store) -> list[str]:
    keys = (key.split("/") for key in store.keys(layout.SWEEPS_PREFIX))
    marks = ("revisions", layout.LAST_LOCAL_PLAN)
    return sorted({parts[1] for parts in keys if len(parts) > 2 and parts[2] in marks})


def revisions(store: Store, name: str) -> list[Revision]:
    """The oldest first, so that revision N is at N - 1."""
    marks = set(store.keys(layout.deletions_prefix(name)))  # First, since they are removed last.
    keys = store.keys(layout.revisions_prefix(name))
    found = [*filter(None, store.map(lambda key: Revision.find(store, key), keys))]
    old = layout.last_local_plan_key(name)
    if all(each.plan_key != old for each in found) and (plan := Plan.find(store, old)):
        found.append(_revision_of(store, plan, old))
    for place, each in enumerate(found):
        if layout.deletion_key(name, each.plan_key) in marks:
            found[place] = each.model_copy(update={"deleted": True})
    return sorted(found, key=lambda revision: revision.at)


def kept(known: list[Revision]) -> dict[int, Revision]:
    """The revisions that were not deleted, by number."""
    return {number: each for number, each in enumerate(known, 1) if not each.deleted}


def numbered(known: list[Revision], name: str, number: int) -> Revision:
    if not 1 <= number <= len(known):
        choice = f"choose from 1 to {len(known)}" if known else "it has had no report yet"
        raise InputError(f"{name} has no revision {number}; {choice}")
    if known[number - 1].deleted:
        raise InputError(f"revision {number} of {name} has been deleted")
    return known[number - 1]


def plan_of(store: Store, revision: Revision) -> Plan:
    of_first_format = revision.plan_key.endswith(layout.LAST_LOCAL_PLAN)
    return (Plan.load if of_first_format else load_plan)(store, revision.plan_key)


def _revision_of(store: Store, plan: Plan, key: str) -> Revision:
    """0.2.0 stored only a local sweep's last plan, so its date and attempt come from the runs."""
    failures = [
        (RunRecord.load(store, key).finished_at, key.split("/")[-2])
        for each in plan.experiments
        for key in store.keys(layout.failures_prefix(each.fingerprint))
    ]
    attempt = max(failures, default=("", "none"))[1]
    records = [record for each in read_runs(store, plan, attempt) for record in each.records]
    times = [datetime.fromisoformat(each.finished_at) for each in records if each.finished_at]
    return Revision(
        at=max(times, default=datetime.fromtimestamp(0, timezone.utc)),
        attempt=attempt,
        plan_key=key,
        done=sum(each.status != "failed" for each in records),
        total=plan.runs,
    )
