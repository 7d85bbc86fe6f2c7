"""Reads from the store what the reconciler needs to know about one sweep."""

from dataclasses import replace
from itertools import chain, islice, zip_longest

from seedsweep import layout, ledger
from seedsweep.errors import InputError, StoreError
from seedsweep.handoff import Assignment, Figures, Prepared
from seedsweep.plan import Plan
from seedsweep.records import RunRecord
from seedsweep.store import Store
from seedsweep_operator.snapshot import PinnedImage, Snapshot
from seedsweep_operator.status import MAX_FAILURES


def observe(store: Store, seen: Snapshot) -> Snapshot:
    """Adds the store's side to a snapshot of the cluster's."""
    sweep = seen.sweep
    if sweep.finished:
        return seen
    try:
        experiments = sweep.spec.experiments
    except InputError:  # the reconciler reports it
        return seen
    prepared = Prepared.find(store, sweep.plan_key)
    if prepared is None:
        images = {experiment.image for experiment in experiments if experiment.image}
        pins = {image: PinnedImage.find(store, sweep.image_key(image)) for image in images}
        return replace(seen, images={image: pin.reference for image, pin in pins.items() if pin})
    plan = prepared.plan
    if plan is None:
        return replace(seen, prepared=prepared)
    if not all(
        0 <= each.entry < len(experiments) and each.fingerprint.isalnum()
        for each in plan.experiments
    ):
        raise StoreError(f"{store.url}/{sweep.plan_key} is not this sweep's plan; remove it")

    tallies = ledger.read_tallies(store, plan, sweep.attempt)
    seen = replace(seen, prepared=prepared, tallies=tallies)
    return replace(
        seen,
        earlier_assignments={
            job.name: Assignment.find(store, sweep.assignment_key(job.work))
            for job in seen.jobs
            if job.trains and not job.finished and job.attempt != sweep.attempt
        },
        first_hosts=_first_hosts(store, seen, plan),
        failures=_some_failures(store, seen),
        figures=Figures.find(store, layout.figures_key(sweep.report_prefix(tallies))),
    )


def _first_hosts(store: Store, seen: Snapshot, plan: Plan) -> dict[str, str]:
    unfinished = {pack.fingerprint for pack in ledger.missing_runs(plan, seen.tallies)}
    due = [p for p in ledger.missing_repeats(plan, seen.tallies) if p.fingerprint not in unfinished]
    keys = [layout.seed_key(layout.runs_prefix(pack.fingerprint), pack.seeds[0]) for pack in due]
    records = store.map(lambda key: RunRecord.load(store, key), keys)
    return {record.fingerprint: record.host for record in records}


def _some_failures(store: Store, seen: Snapshot) -> list[RunRecord]:
    """One from each experiment in turn, so that one broken experiment hides no other."""
    by_experiment = [
        [
            layout.seed_key(layout.failures_prefix(fingerprint, seen.sweep.attempt), seed)
            for seed in sorted(tally.failed)[:MAX_FAILURES]
        ]
        for fingerprint, tally in seen.tallies.items()
    ]
    keys = filter(None, chain.from_iterable(zip_longest(*by_experiment)))
    return [RunRecord.load(store, key) for key in islice(keys, MAX_FAILURES)]
