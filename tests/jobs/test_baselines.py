"""A baseline that a spreadsheet has saved again holds the same runs."""

import pytest

from seedsweep_jobs.prepare.expectations import _in_file, scores_of


@pytest.mark.parametrize(
    "text",
    [
        "experiment,seed,status,mae\na,3,ok,0.5\na,4,diverged,\n",
        "\ufeffExperiment;Seed;Status;MAE\r\na;3.0;ok;0.5\r\n;;;\r\na;4.0;diverged;\r\n",
        "sep=;\nLast night\nexperiment;seed;status;mae\na;3;ok;0,5\na;4;diverged;\n",
        "experiment,seed,status,mae\na|b;c,3,ok,0.5\na|b;c,4,diverged,\n",
    ],
)
def test_its_scores_are_found_by_seed(text, tmp_path):
    (file := tmp_path / "results.csv").write_bytes(text.encode())
    [runs] = _in_file(file).values()
    assert scores_of(runs, "mae") == {"3": 0.5, "4": None}
