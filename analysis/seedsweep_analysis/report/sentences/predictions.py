"""Sentences on what seeds' test predictions show together."""

from collections.abc import Iterator, Sequence

from seedsweep_analysis.formatting import counted, listed, number
from seedsweep_analysis.predictions import WHAT_PREDICT_RETURNS, KeptPredictions
from seedsweep_analysis.questions.ensembles import SeedsTogether
from seedsweep_analysis.report.sentences import Finding

_SPELLED_OUT = 2


def find(kept: Sequence[KeptPredictions]) -> Iterator[Finding]:
    def finding(text: str, warning: bool = False) -> Finding:
        return Finding("Predictions", text, warning, evidence="predictions")

    troubled = [(each, text) for each in kept if (text := on_files(each))]
    for each, text in troubled[:_SPELLED_OUT]:
        yield finding(f"{each.experiment.name}: {text}", warning=True)
    if others := [each.experiment.name for each, _ in troubled[_SPELLED_OUT:]]:
        yield finding(f"Predictions are also missing or unusable for {listed(others, 3)}.", True)
    combined = [(each, each.together) for each in kept if each.together]
    for each, together in combined if len(combined) <= _SPELLED_OUT else ():
        words = [on_ensemble(together), on_disagreement(together), on_left_out(each)]
        yield finding(f"{each.experiment.name}: {' '.join(filter(None, words))}")
    if len(combined) > _SPELLED_OUT:
        gains = sum(_gain(together) > 0 for _, together in combined)
        text = "An ensemble of the seeds scores better than the average seed"
        yield finding(f"{text} in {gains} of {len(combined)} experiments.")


def on_files(kept: KeptPredictions) -> str | None:
    """What is wrong with the files of predictions, if anything is."""
    if kept.problem:
        return f"The predictions are kept, but cannot be combined: {kept.problem}."
    if not (lacking := kept.seeds_without):
        return kept.mismatch
    if kept.experiment.lacks_predict:
        return (
            "There are no predictions, because the module has its own `loss` and no "
            f"`predict(self, batch)`. Add that method. {WHAT_PREDICT_RETURNS}."
        )
    task = kept.planned.task
    cause = "They were trained without `keepPredictions`"
    if task.kind == "command":
        cause += ", or wrote no predictions.npz or predictions.csv to $(run_dir)"
    elif task.own_module and kept.experiment.own_loss:
        cause += ", or `predict` failed, as a note said at the time"
    return (
        f"There are no predictions for {len(lacking):,} of "
        f"{counted(len(kept.experiment.scored), 'seed')} ({listed(lacking, 3)}). {cause}. Stored "
        "runs are not trained again for their predictions: `seedsweep run --again` trains all "
        "seeds afresh, and `seedsweep replay` gives one seed's."
    ) + (f" {kept.mismatch}" if kept.mismatch else "")


def on_left_out(kept: KeptPredictions) -> str | None:
    if count := kept.experiment.without_score:
        return f"This leaves out {counted(count, 'run')} with no score."
    return None


def on_ensemble(together: SeedsTogether) -> str:
    single, whole = together.ensembles[0], together.ensembles[-1]
    best, spread = single.max if together.metric == "accuracy" else single.min, abs(_gain(together))
    return (
        f"An ensemble of {whole.size:,} seeds has {together.metric} {number(whole.mean, spread)}, "
        f"against {number(single.mean, spread)} for the average seed and {number(best, spread)} "
        "for the best."
    )


def on_disagreement(together: SeedsTogether) -> str:
    if not together.disagreement:
        return "All seeds make the same predictions."
    if together.metric == "accuracy":
        return (
            f"Two seeds disagree on {share(together.disagreement)} of their predictions, and one "
            f"seed gets {share(together.error)} wrong."
        )
    return (
        f"Two seeds' predictions differ by {number(together.disagreement, digits=3)}, and one "
        f"seed's error is {number(together.error, digits=3)}, both as root mean squares."
    )


def share(value: float) -> str:
    return f"{100 * value:.3g}%"


def _gain(together: SeedsTogether) -> float:
    change = together.ensembles[-1].mean - together.ensembles[0].mean
    return change if together.metric == "accuracy" else -change
