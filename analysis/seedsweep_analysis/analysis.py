"""The object that `analyze` returns, and that the command line and the analysis Job write out."""

import html
import io
import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seedsweep_analysis.outputs import results_csv, summary_json
from seedsweep_analysis.report import expectations_md, page, paper
from seedsweep_analysis.report.sentences import Finding
from seedsweep_analysis.report.sentences.findings import findings_of
from seedsweep_analysis.results import Results
from seedsweep_analysis.runs.experiments import Experiment
from seedsweep_analysis.verdicts.comparisons import Comparison
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.published import EXPECTATIONS_FILE
from seedsweep_core.user_text import printable, quoted, unquoted

if TYPE_CHECKING:
    import pandas as pd


class Analysis(Results):
    """The results, with the sentences that describe them and the files that show them."""

    def __repr__(self) -> str:
        return "\n".join(printable(f"{each.topic}: {each.text}") for each in self.findings)

    def _repr_html_(self) -> str:
        """The report, for a notebook. A frame keeps its styles and scripts apart from those."""
        report = html.escape(page.render(self, self.findings))
        style = "width: 100%; height: 720px; border: 0; resize: vertical"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{report}"></iframe>'

    def __getitem__(self, name: str) -> Experiment:
        for experiment in self.experiments:
            if experiment.name == name:
                return experiment
        names = (experiment.name for experiment in self.experiments)
        raise InputError(f"No experiment is named '{name}'. {suggest(name, names)}")

    @cached_property
    def findings(self) -> list[Finding]:
        return findings_of(self)

    def compare(self, a: str, b: str) -> Comparison:
        """Compares two experiments by name. They must have the same metric and data."""
        pair = self[a], self[b]
        group = next((g for g in self.groups if all(each in g.methods for each in pair)), None)
        if not group:
            raise InputError(
                f"'{a}' and '{b}' differ in their metric or data, so they are not comparable."
            )
        for experiment in pair:
            if not experiment.losses:
                raise InputError(f"'{experiment.name}' has no finished run to compare.")
        return group.compare(*pair)

    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return summary_json.summary(self, self.findings)

    @cached_property
    def runs(self) -> "pd.DataFrame":
        """A row per run, as in results.csv."""
        import pandas as pd

        text = io.StringIO(results_csv.render(self.experiments))
        scores = {quoted(metric.name) for each in self.experiments for metric in each.metrics}
        exact = dict.fromkeys(scores, lambda cell: float(cell or "nan"))  # pandas may round.
        frame = pd.read_csv(text, keep_default_na=False, na_values=["", "nan"], converters=exact)
        frame = frame.map(lambda cell: unquoted(cell) if isinstance(cell, str) else cell)
        return frame.rename(columns=unquoted)

    def table(self) -> "pd.DataFrame":
        """A DataFrame with a row per experiment, with its factors and statistics."""
        return _frame(self.summary()["experiments"]).set_index("name")

    def comparisons(self) -> "pd.DataFrame":
        """A row per pair of experiments that was compared."""
        return _frame(self.summary()["comparisons"])

    def outputs(self) -> dict[str, bytes]:
        """The content of each output file, by file name."""
        texts = {
            "results.csv": results_csv.render(self.experiments),
            "summary.json": json.dumps(self.summary(), indent=1, allow_nan=False) + "\n",
            "report.html": page.render(self, self.findings),
        }
        if self.expectations:
            texts[EXPECTATIONS_FILE] = expectations_md.render(self.name, self.expectations)
        return _encoded(texts)

    def write(self, folder: Path | str) -> None:
        """Write results.csv, summary.json, report.html and any expectations.md."""
        self._save(Path(folder), self.outputs())

    def write_paper(self, folder: Path | str) -> None:
        """Write table.tex, table.md, and every plot as SVG, PDF and PNG."""
        self._save(Path(folder), _encoded(paper.table_files(self.groups, self.name)))
        for name, svg in page.plots_of(self).items():
            self._save(Path(folder), paper.plot_files(name, svg))

    def _save(self, folder: Path, files: Mapping[str, bytes]) -> None:
        for path in (folder / name for name in files):
            if path.exists() and any(
                each.exists() and path.samefile(each) for each in self.input_files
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


def _encoded(texts: Mapping[str, str]) -> dict[str, bytes]:
    return {name: text.encode(errors="replace") for name, text in texts.items()}
