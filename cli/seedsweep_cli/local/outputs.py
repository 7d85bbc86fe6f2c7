"""Writes the outputs of `run`, `report` and `compare`, and shows their summary."""

from pathlib import Path

from rich.console import Console

from seedsweep_analysis.analysis import Analysis
from seedsweep_analysis.sweep import analyse_sweep
from seedsweep_analysis.verdicts.expectations import overall
from seedsweep_analysis.weights import prune_weights
from seedsweep_cli.kept_files import copy_files, copy_weights
from seedsweep_cli.local.history import NamedRevision, command_for_a_run, note_on
from seedsweep_cli.terminal import say
from seedsweep_cli.terminal.summary import print_summary
from seedsweep_core.exit_codes import VERDICT_EXIT_CODES
from seedsweep_core.published import EXPECTATIONS_FILE
from seedsweep_core.store import FolderStore, Store


def analysis_of(stored: NamedRevision) -> Analysis:
    plan, revision = stored.plan, stored.revision
    changes: dict[str, object] = {"notes": [*plan.notes, note_on(stored.known[: stored.number])]}
    if stored.number < len(stored.known):  # Settling its weights would remove a later one's.
        changes["keep_weights"] = None
    plan = plan.model_copy(update=changes)
    command = command_for_a_run(stored.store, stored.name, stored.known, stored.number)
    analysis = analyse_sweep(stored.store, plan, revision.attempt, command=command)
    prune_weights(stored.store, plan, analysis.experiments)
    # An experiment that was given up has missing runs too, but none is still to come.
    analysis.interim = any(
        e.seeds("missing") and not e.seeds("failed") for e in analysis.experiments
    )
    return analysis


def write_outputs(analysis: Analysis, store: Store, out: Path, paper: bool) -> int:
    """Returns the exit status for the verdict on the sweep's expectations."""
    analysis.write(out)
    copy_weights(store, map(vars, analysis.weights), out)
    for kept in analysis.predictions:
        copy_files(store, kept.files, out)
    print_summary(analysis, Console())
    say(f"\nReport: {(out / 'report.html').absolute()}")
    if paper:
        analysis.write_paper(out / "paper")
        say(f"For a paper: {(out / 'paper').absolute()}")
    if any(each.key for each in analysis.weights):
        say(f"Weights: {(out / 'weights').absolute()}")
    if any(each.keys for each in analysis.predictions):
        say(f"Predictions: {(out / 'predictions').absolute()}")
    if not analysis.expectations:
        FolderStore(out).delete(EXPECTATIONS_FILE)  # An earlier run may have left its verdicts.
        return 0
    say(f"Verdicts: {(out / EXPECTATIONS_FILE).absolute()}")
    return VERDICT_EXIT_CODES[overall(analysis.expectations)]
