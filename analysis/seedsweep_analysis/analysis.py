"""One analysis of a set of experiments: what the report, the files and the terminal all show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seedsweep_analysis import questions
from seedsweep_analysis.outputs import expectations_md, paper, report, results_csv, summary_json
from seedsweep_analysis.questions import landscape, length, shape, size
from seedsweep_analysis.questions.variance import Sources, sources
from seedsweep_analysis.runs import failures as checks
from seedsweep_analysis.runs.experiments import Experiment, Roles
from seedsweep_analysis.runs.weights import Kept
from seedsweep_analysis.sentences.findings import Finding, find
from seedsweep_analysis.verdicts.expectations import Judged
from seedsweep_analysis.verdicts.ranking import Comparison, Group, rank
from seedsweep_analysis.verdicts.until import Rounds
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.published import EXPECTATIONS_FILE
from seedsweep_core.user_text import printable

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False)
class Analysis:
    name: str
    experiments: list[Experiment]
    roles: Roles
    notes: Sequence[str] = ()
    """How the input was read."""
    precision: float | None = None
    """The margin on the mean for which to count the seeds needed."""
    sources: Sequence[Path] = ()
    """The input files, which no output may replace."""
    interim: bool = False
    """Missing runs are still to come."""
    rounds: Rounds | None = None
    expectations: Sequence[Judged] = ()
    weights: Sequence[Kept] = ()

    def __repr__(self) -> str:
        return "\n".join(printable(f"{each.topic}: {each.text}") for each in self.findings)

    def __getitem__(self, name: str) -> Experiment:
        for experiment in self.experiments:
            if experiment.name == name:
                return experiment
        names = (experiment.name for experiment in self.experiments)
        raise InputError(f"No experiment is named '{name}'. {suggest(name, names)}")

    @cached_property
    def whole(self) -> list[Experiment]:
        """Those in which the seed decides everything. No other is ranked or generalised from."""
        return [each for each in self.experiments if not each.source]

    @cached_property
    def groups(self) -> list[Group]:
        apart = [
            Group(f"{e.name}, by source", {}, next(iter(e.parts)).metric, [*e.parts], e.parts, [])
            for e in self.variance_sources
        ]
        return rank(self.whole, self.roles.within, self.rounds.pairs if self.rounds else ()) + apart

    @cached_property
    def variance_sources(self) -> list[Sources]:
        return sources(self.experiments)

    @cached_property
    def findings(self) -> list[Finding]:
        return find(self)

    @cached_property
    def failures(self) -> list[checks.Failures]:
        return checks.equal_failures(self.experiments)

    @cached_property
    def kinds(self) -> dict[str, list[Experiment]]:
        return questions.kinds(self.whole, self.roles)

    @cached_property
    def normality(self) -> list[shape.Normality]:
        return shape.normality(self.kinds)

    @cached_property
    def size_effects(self) -> list[size.SizeEffect]:
        return size.size_effects(self.kinds, self.roles)

    @cached_property
    def training_lengths(self) -> list[length.TrainingLength]:
        return length.training_lengths(self.whole, self.roles)

    @cached_property
    def landscapes(self) -> list[landscape.Landscape]:
        return landscape.landscapes(self.experiments)

    @cached_property
    def mean_against_spread(self) -> list[shape.MeanAgainstSpread]:
        return shape.mean_against_spread(self.kinds)

    @cached_property
    def outliers_between(self) -> list[shape.OutlierContrast]:
        return shape.outliers_between(self.kinds, self.roles)

    def compare(self, a: str, b: str) -> Comparison:
        """Any two experiments of one group, by name."""
        pair = self[a], self[b]
        if not any(all(each in group.methods for each in pair) for group in self.groups):
            raise InputError(f"'{a}' and '{b}' differ in their metric or data: not comparable.")
        for experiment in pair:
            if not experiment.losses:
                raise InputError(f"'{experiment.name}' has no finished run to compare.")
        return Comparison(*pair)

    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return summary_json.summary(self)

    def table(self) -> "pd.DataFrame":
        """A row per experiment, with its factors and figures."""
        return _frame(self.summary()["experiments"]).set_index("name")

    def comparisons(self) -> "pd.DataFrame":
        """A row per pair of experiments that was compared."""
        return _frame(self.summary()["comparisons"])

    def outputs(self) -> dict[str, bytes]:
        """By file name."""
        texts = {
            "results.csv": results_csv.render(self.experiments),
            "summary.json": summary_json.render(self),
            "report.html": report.render(self),
        }
        if self.expectations:
            texts[EXPECTATIONS_FILE] = expectations_md.render(self.name, self.expectations)
        return {name: text.encode(errors="replace") for name, text in texts.items()}

    def write(self, folder: Path | str) -> None:
        """Write results.csv, summary.json, report.html and any expectations.md."""
        self._save(Path(folder), self.outputs())

    def write_paper(self, folder: Path | str) -> None:
        """Write table.tex, table.md and every plot as an SVG file."""
        texts = {"table.tex": paper.latex(self.groups), "table.md": paper.markdown(self.groups)}
        texts |= report.figure_files(self)
        self._save(
            Path(folder), {name: text.encode(errors="replace") for name, text in texts.items()}
        )

    def _save(self, folder: Path, files: Mapping[str, bytes]) -> None:
        for path in (folder / name for name in files):
            if path.exists() and any(
                each.exists() and path.samefile(each) for each in self.sources
            ):
                raise InputError(f"The output would replace the input {path}. Give another --out.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                unfinished = folder / f".{name}.part"
                unfinished.write_bytes(content)
                unfinished.replace(folder / name)
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None


def _frame(records: list[dict[str, Any]]) -> "pd.DataFrame":
    import pandas as pd  # It takes longer to import than a small sweep takes to analyse.

    return pd.json_normalize(records, max_level=1)
