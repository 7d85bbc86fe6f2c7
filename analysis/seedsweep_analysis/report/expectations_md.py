"""expectations.md: the verdicts, short enough for a comment on a pull request."""

from collections.abc import Sequence

from seedsweep_analysis.report.paper import in_markdown
from seedsweep_analysis.report.sentences.expectations import bad_seeds, evidence, expected, tally
from seedsweep_analysis.verdicts.expectations import ExpectationResult, overall
from seedsweep_core.published import Verdict

# GitHub takes 65,536 characters in a comment.
_MOST_CHARACTERS = 60_000
_MOST_ROWS = 50
_MARKS: dict[Verdict, str] = {"violated": "❌", "undecided": "❔", "met": "✅"}


def render(name: str, judged: Sequence[ExpectationResult]) -> str:
    verdict = overall(judged)
    head = [f"### {_MARKS[verdict]} {in_markdown(name)}: expectations {verdict}", "", tally(judged)]
    if any(each.verdict == "undecided" for each in judged):
        head[-1] += " Undecided does not count as a pass: too few runs have a score to tell."
    head[-1] += f" {bad_seeds(judged)}"
    head += ["", "| Verdict | Experiment | Expected | Found |", "| --- " * 4 + "|"]
    worst_first = sorted(judged, key=lambda each: [*_MARKS].index(each.verdict))
    rows = [*map(_row, worst_first[:_MOST_ROWS])]
    while sum(map(len, rows)) > _MOST_CHARACTERS:
        rows.pop()
    left_out = len(judged) - len(rows)
    return "\n".join([*head, *rows, *[f"\nThe report has {left_out:,} more."] * bool(left_out), ""])


def _row(judged: ExpectationResult) -> str:
    cells = map(in_markdown, (judged.experiment.name, expected(judged), evidence(judged)))
    return f"| {_MARKS[judged.verdict]} {judged.verdict} | {' | '.join(cells)} |"
