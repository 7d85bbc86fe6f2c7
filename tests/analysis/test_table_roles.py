"""What a table's rows and columns are is observed or asked, and each answer on offer works."""

import json
import random
import re
import shlex

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seedsweep_analysis import InputError, analyze, analyze_files

METHODS = ("base", "ours")
OFFER = re.compile(
    r"(?:--(?:by|within|repeats|short|where|missing|seed) (?:'[^']*'|[^ ]*[^ .,]) ?)+"
)


def runs(seeds=6, disjoint=False, **columns):
    """A row for each method and seed. A column is a template, or a function of both."""
    noise = random.Random(0)
    rows = []
    for number, method in enumerate(METHODS):
        for seed in range(number * seeds * disjoint, (number * disjoint + 1) * seeds):
            row = {
                name: x(method, seed) if callable(x) else x.format(m=method, s=seed)
                for name, x in columns.items()
            }
            rows.append({**row, "acc": round(0.8 + number / 10 + noise.gauss(0, 0.01), 4)})
    return pd.DataFrame(rows)


def sizes(analysis):
    return {each.name: len(each.scored) for each in analysis.experiments}


def answers(frame, **options):
    """The question that a table raises, and what each set of options that it offers leads to."""
    with pytest.raises(InputError) as raised:
        analyze(frame, "acc:max", **options)
    results = {}
    for offer in OFFER.findall(str(raised.value)):
        words, chosen = shlex.split(offer), dict(options)
        for option, value in zip(words[::2], words[1::2], strict=True):
            if option == "--where":
                chosen["where"] = [*chosen.get("where", []), value]
            else:
                chosen[option[2:]] = value.split(",") if option == "--by" else value
        results[offer.strip()] = sorted(sizes(analyze(frame, "acc:max", **chosen)).values())
    assert results, raised.value
    return str(raised.value), results


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("with_seed", [False, True])
@pytest.mark.parametrize("name", ["{m}_seed{s}", "seed={s}-{m}", "{m} (Seed {s})", "{m}/seed_{s}"])
def test_a_name_gives_the_method_and_the_seed(name, with_seed, disjoint):
    frame = runs(disjoint=disjoint, exp_name=name, **{"seed": "{s}"} if with_seed else {})
    for options in ({}, {"by": "exp_name"}, {"seed": "exp_name"})[: 3 - with_seed]:
        analysis = analyze(frame, "acc:max", **options)
        assert sizes(analysis) == {"base": 6, "ours": 6}
        assert analysis["base"].seeds("ok") == [*range(6)]


@pytest.mark.parametrize("column", ["Name", "model", "run_id", "tags.mlflow.runName", "title"])
@pytest.mark.parametrize("name", ["{m}_3layers-s{s}", "{s}_{m}_3layers", "{m}_3layers_{s}"])
def test_a_bare_seed_is_taken_out_of_a_name(column, name):
    analysis = analyze(runs(seed="{s}", **{column: name}), "acc:max")
    assert sizes(analysis) == {"base_3layers": 6, "ours_3layers": 6}


@pytest.mark.parametrize("file", ["{m}_seed{s}.json", "{m}/seed{s}/r.json"])
def test_a_file_per_run_is_named_for_its_method_and_seed(tmp_path, file):
    frame = runs(file=file)
    for name, acc in frame.values:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(json.dumps({"model": "resnet", "acc": acc}, indent=2))
    analysis = analyze_files([tmp_path / name for name in frame["file"]], "acc:max")
    assert [each.scores.tolist() for each in analysis.experiments] == [
        frame["acc"][:6].tolist(),
        frame["acc"][6:].tolist(),
    ]


POOLED_IN_SILENCE = {
    "counted names": {"name": "{m}-run{s}"},
    "names with a time and a hash": {"name": lambda m, s: f"{m}_{1700 + 13 * s}_a{s * 7}f"},
    "notes": {"Notes": "{m}"},
    "scripts": {"Source Name": "train_{m}.py"},
    "agent": {"Agent": "{m}"},
    "a setting that is named like a score": {"aux_loss": lambda m, s: 0.5 * (m == "ours")},
    "a setting that is named like a time": {"warmup_time": lambda m, s: 5 + (m == "ours")},
}


@pytest.mark.parametrize("case", POOLED_IN_SILENCE)
def test_methods_are_never_pooled_unasked(case):
    _, results = answers(runs(**POOLED_IN_SILENCE[case]), seed="none")
    assert sorted(results.values()) == [[6, 6], [12]]


def test_measurements_that_happen_to_repeat_define_nothing():
    noise = random.Random(1)
    measured = {name: lambda m, s: noise.randrange(55, 60) for name in ("solutions", "front")}
    frame = runs(seed="{s}", exp_name="{m}_seed{s}", fold="{s}", **measured)
    assert sizes(analyze(frame, "acc:max")) == {"base": 6, "ours": 6}
    question, _ = answers(frame.drop(columns="exp_name"))
    assert "grouping is unclear" in question


def test_a_learning_rate_that_a_schedule_left_is_no_setting_unasked():
    frame = runs(model="{m}", seed="{s}", lr=lambda m, s: 0.01 if s > 1 else 0.001)
    assert answers(frame)[1] == {"--by model,lr": [2, 2, 4, 4], "--by model": [6, 6]}
    searched = runs(disjoint=True, seed="{s}", lr=lambda m, s: len(m) + (m == "ours"))
    assert sizes(analyze(searched, "acc:max")) == {"lr=4": 6, "lr=5": 6}


@settings(derandomize=True, max_examples=120, deadline=None)
@given(
    st.dictionaries(
        st.sampled_from(["model", "task", "lr", "parameters", "family", "a b", "Notes", "host"]),
        st.sampled_from(["method", "seed", "few", "many"]),
        min_size=1,
        max_size=4,
    ),
    st.booleans(),
    st.randoms(use_true_random=False),
)
def test_every_answer_that_is_offered_works(columns, disjoint, noise):
    makers = {
        "method": lambda m, s: METHODS.index(m),
        "seed": lambda m, s: s % 2,
        "few": lambda m, s: noise.randrange(3),
        "many": lambda m, s: noise.randrange(99),
    }
    frame = runs(disjoint=disjoint, seed="{s}", **{c: makers[x] for c, x in columns.items()})
    try:
        analysis = analyze(frame, "acc:max")
    except InputError:
        assert all(answers(frame)[1].values())
    else:
        assert sum(sizes(analysis).values()) == 12


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("Run {s}", ["Minimum", "Maximum", "Mean", "Standard deviation"]),
        ("Run {s}", ["Mittelwert", "平均"]),
        ("seed{s}", ["Mean, all runs"]),
        ("ours_{s}", ["ours_avg", "ours (std)"]),
        ("{s}", ["mean ± std", ""]),
    ],
)
def test_summary_rows_are_no_seeds(name, labels):
    frame = pd.DataFrame({"Run": [name.format(s=s) for s in range(3)] + labels, "acc": 0.5})
    question, results = answers(frame, seed="Run")
    assert question.startswith("row 3") and list(results.values()) == [[3]]


def test_summary_rows_are_found_without_seeds(tmp_path):
    frame = runs(seed=lambda m, s: s)[:5]
    described = pd.concat([frame, frame.describe()])
    described.to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"line 7.*'count', 'mean'"):
        analyze_files(tmp_path / "a.csv", "acc:max")
    assert list(answers(described)[1].values()) == [[5]]
    labelled = pd.DataFrame({"trial": ["1", "2", "3", "Average"], "acc": [0.5, 0.6, 0.7, 0.6]})
    assert list(answers(labelled, seed="none")[1].values()) == [[3]]
    with pytest.raises(InputError, match="row 3 holds the mean"):
        analyze(pd.DataFrame({"acc": [0.51, 0.62, 0.75, 0.627]}), "acc:max", seed="none")


def test_a_total_is_found_under_any_first_column():
    frame = runs(day="2026-03-1{s}", model="{m}", seed="{s}")
    frame.loc[12] = ["Total", "", "30", 10.2]
    assert list(answers(frame)[1].values()) == [[6, 6]]


@pytest.mark.parametrize(
    ("cells", "seeds"),
    [
        (["1,000", "1,037"], [1000, 1037]),
        (["1.000", "1.037"], [1000, 1037]),
        (["1.000", "2.000"], [1, 2]),
        (["1e+05", "9007199254740993.0"], [100000, 2**53 + 1]),
    ],
)
def test_seeds_as_programs_spell_them(cells, seeds):
    (found,) = analyze(pd.DataFrame({"seed": cells, "acc": 0.5}), "acc:max").experiments
    assert found.seeds("ok") == seeds
    with pytest.raises(InputError, match="is not a seed"):
        analyze(pd.DataFrame({"seed": [*cells, "3.66E+09"], "acc": 0.5}), "acc:max")


def test_a_setting_may_be_called_mean():
    frame = runs(pooling=lambda m, s: "mean" if m == "base" else "max", seed="{s}")
    assert sizes(analyze(frame, "acc:max")) == {"mean": 6, "max": 6}


@pytest.mark.parametrize("column", ["_step", "summary._step", "epoch", "trainer/global_step"])
@pytest.mark.parametrize(
    "steps", [[199] * 5 + [11], [199] * 5 + [190], [150, 199, 170, 160, 180, 11]]
)
def test_a_run_that_stopped_early_is_asked_about(column, steps):
    frame = runs(model="{m}", seed="{s}", **{column: lambda m, s: steps[s if m == "ours" else 1]})
    question, results = answers(frame)
    assert (
        f"row 11: this run stopped at {column} {steps[-1]}, while another reached 199" in question
    )
    assert results == {"--short failed": [5, 6], "--short finished": [6, 6]}
    assert analyze(frame, "acc:max", short="failed")["ours"].seeds("failed") == [5]
    stated = frame.assign(state="finished")
    if steps[-1] == 190:
        assert sizes(analyze(stated, "acc:max")) == {"base": 6, "ours": 6}
    else:
        question, same = answers(stated)
        assert "although its status says" in question and same == results


def test_early_stopping_and_methods_of_other_lengths_need_no_question():
    frame = runs(model="{m}", seed="{s}", _step=lambda m, s: 500 if m == "base" else 40 + 3 * s)
    assert sizes(analyze(frame, "acc:max")) == {"base": 6, "ours": 6}


def test_a_log_of_epochs_is_not_taken_for_runs():
    with pytest.raises(InputError, match="stopped at epoch 0"):
        analyze(pd.DataFrame({"epoch": range(9), "acc": 0.5}), "acc:max", seed="none")


def test_logs_of_epochs_are_offered_their_last_scores():
    frame = runs(log="{m}", seed=lambda m, s: s)
    ragged = pd.concat(frame[frame["seed"] >= e // 2].assign(epoch=e) for e in range(12))
    assert answers(ragged, short="finished")[1]["--by log --repeats last"] == [6, 6]
    sparse = pd.concat([frame.assign(epoch=0, acc=None), frame.assign(epoch=1)])
    assert answers(sparse)[1]["--where 'acc!=,NA'"] == [6, 6]


def test_lm_eval_results_with_the_one_seed_that_varies(tmp_path):
    for number, (model, seed, acc) in enumerate(runs(m="{m}", s=lambda m, s: s).values):
        results = {"arc": {"alias": "arc", "acc,none": acc, "acc_stderr,none": round(acc / 70, 4)}}
        config = {"model": "hf", "model_args": f"pretrained={model}", "batch_sizes": []}
        config |= {"random_seed": 0, "numpy_seed": 1234, "torch_seed": 1234, "fewshot_seed": seed}
        document = {"results": results, "config": config, "date": 1.7e9 + 99.5 * number}
        document |= {"model_name": model, "total_evaluation_time_seconds": str(9.1 + number)}
        file = tmp_path / f"results_2026-01-0{1 + number // 4}T10-{number:02}-07.12.json"
        file.write_text(json.dumps(document, indent=2))
    analysis = analyze_files(sorted(tmp_path.iterdir()), "results.arc.acc,none:max")
    assert sizes(analysis) == {"base": 6, "ours": 6}
    assert analysis["ours"].seeds("ok") == [*range(6)]


def test_mlflow_may_have_a_parameter_and_a_metric_of_one_name(tmp_path):
    frame = runs(**{"Run ID": "{m}{s}", "Status": "FINISHED", "loss": "{m}", "seed": "{s}"})
    frame.rename(columns={"acc": "loss"}).to_csv(tmp_path / "runs.csv", index=False)
    for options in ({}, {"by": "loss"}):
        analysis = analyze_files(tmp_path / "runs.csv", "loss:min", **options)
        assert analysis["ours"].scores.tolist() == frame["acc"][6:].tolist()


def test_merged_cells_hold_for_each_row_and_their_export_is_refused(tmp_path):
    frame = runs(disjoint=True, model="{m}", seed="{s}")
    frame.set_index(["model", "seed"]).to_excel(tmp_path / "a.xlsx")
    assert sizes(analyze_files(tmp_path / "a.xlsx", "acc:max")) == {"base": 6, "ours": 6}
    with pytest.raises(InputError, match="row 1 has no model"):
        analyze(pd.read_excel(tmp_path / "a.xlsx"), "acc:max")


def test_names_in_the_index_and_json_by_column(tmp_path):
    runs(name="{m}_seed{s}").set_index("name").rename_axis(None).to_csv(tmp_path / "a.csv")
    runs(model="{m}", seed="{s}").to_json(tmp_path / "a.json")
    for file in ("a.csv", "a.json"):
        assert sizes(analyze_files(tmp_path / file, "acc:max")) == {"base": 6, "ours": 6}


@pytest.mark.parametrize("header", [str, str.upper])
def test_the_folder_of_a_run_is_no_setting(header):
    frame = runs(experiment="{m}", seed="{s}", status="ok").assign(seconds=1.5)
    frame["run_dir"] = [f"runs/{'ab'[row % 2]}/seed{row % 6}" * (row > 3) for row in range(12)]
    analysis = analyze(frame.rename(columns=header), "acc:max")
    assert sizes(analysis) == {"base": 6, "ours": 6}
    assert "run_dir" not in json.dumps([each.factors for each in analysis.experiments]).lower()


def epochs_of(frame, cut_short=("ours", 2)):
    """Ten rows for each run, whose last has its score. One run ends after three."""
    for method, seed, acc in frame.values:
        length = 3 if (method, seed) == cut_short else 10
        scores = [round(acc - (9 - epoch) / 100, 4) for epoch in range(length)]
        yield method, seed, pd.DataFrame({"epoch": range(length), "acc": scores})


@pytest.mark.parametrize("logger", ["keras", "lightning", "lightning test"])
def test_a_log_for_each_run_gives_its_last_score(tmp_path, logger):
    frame, files = runs(m="{m}", s=lambda m, s: s), []
    for method, seed, log in epochs_of(frame):
        if logger != "keras":
            log["step"] = 50 * log["epoch"] + 49
            log = pd.concat([log, log.assign(acc=None, loss=0.5)]).sort_index(kind="stable")
        if logger == "lightning test":
            log = log.rename(columns={"acc": "val_acc"})
            if len(log) == 20:
                test = {"epoch": [10], "step": 500, "acc": log["val_acc"].max()}
                log = pd.concat([log, pd.DataFrame(test)])
        files.append(tmp_path / f"{method}_seed{seed}.csv")
        log.to_csv(files[-1], index=False)
    with pytest.raises(InputError, match=r"ours_seed2.csv, line \d: this run stopped at"):
        analyze_files(files, "acc:max")
    base, ours = analyze_files(files, "acc:max", short="failed").experiments
    assert base.scores.tolist() == frame["acc"][:6].tolist()
    assert (len(ours.scored), ours.seeds("failed")) == (5, [2])
    if logger == "keras":
        by_epoch = analyze_files(files, "acc:max", epoch="epoch", short="failed")
        assert sum(len(each.seeds("failed")) for each in by_epoch.experiments) == 7


def test_a_score_that_pandas_left_empty_is_not_replaced_by_an_earlier_one(tmp_path):
    for seed, last in enumerate([0.7, None]):
        log = pd.DataFrame({"epoch": range(3), "acc": [0.5, 0.6, last]})
        log.to_csv(tmp_path / f"seed{seed}.csv", index=False)
    with pytest.raises(InputError, match="seed 1 has no acc"):
        analyze_files(sorted(tmp_path.iterdir()), "acc:max")


def test_files_of_runs_that_happen_to_be_in_order_are_no_logs(tmp_path):
    for method in METHODS:
        table = pd.DataFrame({"epoch": [11, 12, 13], "acc": [0.5, 0.7, 0.8]})
        table.to_csv(tmp_path / f"{method}.csv", index=False)
    analysis = analyze_files(sorted(tmp_path.iterdir()), "acc:max", seed="none", by="file")
    assert list(sizes(analysis).values()) == [3, 3]


@pytest.mark.parametrize("name", ["{m}", "{m}_seed{s}", "{m}_{s}"])
@pytest.mark.parametrize("where", [["epoch=9"], ["epoch=9", "seed<6"], []])
def test_a_run_that_ends_before_an_epoch_does_not_vanish(name, where):
    frame = pd.concat(
        log.assign(model=name.format(m=method, s=seed), seed=seed, step=50 * log["epoch"])
        for method, seed, log in epochs_of(runs(m="{m}", s=lambda m, s: s))
    )
    with pytest.raises(InputError, match="this run ends at epoch 2, and has no row for epoch"):
        analyze(frame, "acc:max", where=where)
    for short, count in (("failed", 1 if where else 7), ("finished", 0)):
        found = analyze(frame, "acc:max", where=where, short=short).experiments
        assert [seed for each in found for seed in each.seeds("failed")] == [2] * count
    assert sizes(analyze(frame, "acc:max", where="epoch=2")) == {"base": 6, "ours": 6}


def test_a_count_that_tells_few_seeds_apart_by_chance_is_asked_about():
    frame = runs(3, seed="{s}", restarts=lambda m, s: (s + (m == "ours")) % 2)
    assert answers(frame)[1]["--by restarts"] == [3, 3]
    looped = runs(3, seed="{s}", depth=lambda m, s: 2 + (m == "ours"))
    for table in (looped, looped.sort_values("seed", kind="stable")):
        assert sizes(analyze(table, "acc:max")) == {"depth=2": 3, "depth=3": 3}


def test_only_columns_that_could_be_seeds_are_offered():
    frame = runs(model="{m}", trial="{s}", loss=lambda m, s: 0.5 + s / 7)
    assert answers(frame, by="model")[1] == {"--seed none": [6, 6], "--seed trial": [6, 6]}


def test_columns_with_pandas_default_names(tmp_path):
    frame = runs(model="{m}", seed="{s}")
    numbered = pd.DataFrame(frame.values)
    for table, metric, options in (
        (numbered, "2:max", {"seed": 1, "by": [0]}),
        (frame.set_index(["model", "seed"])["acc"], "acc:max", {}),
    ):
        assert sizes(analyze(table, metric, **options)) == {"base": 6, "ours": 6}
    for columns, seed in (([2], "none"), ([1, 2], "0")):
        pd.DataFrame(numbered[columns].values[:6]).to_csv(tmp_path / "a.csv", index=False)
        [found] = analyze_files(
            tmp_path / "a.csv", f"{len(columns) - 1}:max", seed=seed
        ).experiments
        assert found.scores.tolist() == frame["acc"][:6].tolist()
