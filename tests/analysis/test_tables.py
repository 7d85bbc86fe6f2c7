"""Files as people save them give the clean file's result, or a message with the way out."""

import json

import pandas as pd
import pytest

from seedsweep_analysis import InputError, analyze, analyze_files

ROWS = [
    ("base", 1, 0.913),
    ("base", 2, 0.9),
    ("base", 3664629611, 0.887),
    ("café net", 1, 0.95),
    ("café net", 2, 0.941),
    ("café net", 3664629611, 0.96),
]
FRAME = pd.DataFrame(ROWS, columns=["model", "seed", "acc"])
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
EXPECTED = {model: {s: x for m, s, x in ROWS if m == model} for model in ("base", "café net")}


def scores(analysis):
    return {
        each.name: {run.seed: run.scores[each.metric.name] for run in each.scored}
        for each in analysis.experiments
    }


@pytest.fixture
def read(tmp_path):
    def read(content, metrics="acc:max", file="runs.csv", **options):
        (tmp_path / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        return analyze_files(tmp_path / file, metrics, **options)

    return read


def lines(template):
    return "".join(template.format(m=m, s=s, x=x) + "\n" for m, s, x in ROWS)


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": "model,seed,acc\n" + lines('{m},{s},"{x}"').replace(".", ","),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Results; acc, by seed\n\n" + CLEAN,
    "title that names the metric": "acc,,\n" + CLEAN,
    "empty rows and a comment": CLEAN.replace("\n", "\n,,\n\n") + "# the end\n",
    "percentages": "model,seed,acc\n" + lines("{m},{s},{x:.1%}"),
    "spaces": "model , Random Seed , ACC\n" + lines("{m} , {s} , {x}"),
    "tensors": "model,seed,acc\n" + lines("{m},{s},\"tensor({x}, device='cuda:0')\""),
    "row names of R": '"","model","seed","acc"\n' + lines('"1","{m}",{s},{x}'),
    "settings above the header": "epochs,10,fixed\n" + CLEAN,
    "row counter": FRAME.to_csv(),
    "seeds as floats": "model,seed,acc\n" + lines("{m},{s}.0,{x}"),
    "seeds with separators": "model;seed;acc\n" + lines("{m};{s:,};{x}"),
    "joined with cat": CLEAN.replace("café net,1", "model,seed,acc\ncafé net,1"),
    "another kind of space and accent": CLEAN.replace("café net", "cafe\u0301\u00a0net", 1),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_file_gives_the_clean_result(read, form):
    assert scores(read(SAVED[form])) == EXPECTED


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "jsonl", "json"])
def test_other_formats(tmp_path, suffix):
    file = tmp_path / f"runs.{suffix}"
    {
        "xlsx": lambda: FRAME.to_excel(file, startrow=2, startcol=1, index=False),
        "parquet": lambda: FRAME.to_parquet(file),
        "jsonl": lambda: FRAME.to_json(file, orient="records", lines=True),
        "json": lambda: FRAME.to_json(file, orient="records"),
    }[suffix]()
    assert scores(analyze_files(file, "acc:max")) == EXPECTED
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"runs.{suffix}.* not "):
        analyze_files(file, "acc:max")


def test_two_sheets_with_scores_need_a_choice(tmp_path):
    file = tmp_path / "runs.xlsx"
    with pd.ExcelWriter(file) as book:
        FRAME.assign(acc=0.5).to_excel(book, sheet_name="old")
        FRAME.to_excel(book, sheet_name="new")
    with pytest.raises(InputError, match="--sheet"):
        analyze_files(file, "acc:max")
    assert scores(analyze_files(file, "acc:max", sheet="new")) == EXPECTED


UNCLEAR = {
    "repeated seed": (
        CLEAN + "base,2,0.1\n",
        "line 3 and .*line 8.*--repeats",
        {"repeats": "first"},
    ),
    "rerun": (
        "model,seed,acc\nbase,2,0.1\n" + lines("{m},{s},{x}"),
        "--repeats",
        {"repeats": "last"},
    ),
    "missing score": (CLEAN + "base,9,\n", "line 8.*--missing failed", {"missing": "failed"}),
    "unknown seed column": (
        CLEAN.replace("seed", "trial"),
        "holds it: --seed trial",
        {"seed": "trial"},
    ),
    "row of means": (CLEAN + "base,mean,0.9\n", "--where 'seed!=mean'", {"where": "seed!=mean"}),
    "row of totals": (CLEAN + "Total,9,5.5\n", "--where 'model!=Total'", {"where": "model!=Total"}),
    "not UTF-8": (CLEAN.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
    "not a run's state": (
        "model,seed,acc,state\n" + lines("{m},{s},{x},Ohio"),
        "--status none",
        {"status": "none"},
    ),
    "column that may be a setting": (
        "model,seed,acc,queue\n" + lines("{m},{s},{x},q{s}").replace("q2", "q1"),
        "--by model,queue to keep.*--by model to pool",
        {"by": "model"},
    ),
    "task that counts the runs": (
        "model,seed,acc,task\n" + lines("{m},{s},{x},{x}"),
        "grouping is unclear: task",
        {"by": "model", "within": "none"},
    ),
    "rerun with a remark": (
        "model,seed,acc,remark\n" + lines("{m},{s},{x},") + "base,2,0.1,again\n",
        "differ in remark.*--by model,remark.*--repeats first",
        {"by": "model", "repeats": "first"},
    ),
}


@pytest.mark.parametrize("case", UNCLEAR)
def test_what_is_unclear_names_the_option_that_settles_it(read, case):
    content, message, options = UNCLEAR[case]
    with pytest.raises(InputError, match=message):
        read(content)
    assert scores(read(content, **options)) == EXPECTED


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN, {"metrics": "acc"}, "--metric acc:min if lower"),
        (CLEAN, {"metrics": []}, "columns of runs.csv are model, seed and acc"),
        (CLEAN, {"metrics": "accs:max"}, "Did you mean 'acc'"),
        (CLEAN, {"metrics": ["acc:max", "f1:max"]}, "no column 'f1'"),
        (CLEAN, {"by": "modle"}, "Did you mean 'model'"),
        (CLEAN, {"by": "seed"}, "not a setting"),
        (CLEAN, {"by": "none"}, "differ in model.*--by model"),
        (
            CLEAN,
            {"where": "model=big"},
            "leaves no row, because the values of model are 'base' and 'café net'",
        ),
        (CLEAN, {"precision": 0}, "above 0"),
        (CLEAN, {"missing": "skip"}, "failed diverged"),
        (CLEAN + "base,9,0.9 ± 0.1\n", {}, "line 8: acc is '0.9 ± 0.1', which is not a number"),
        (CLEAN + "base,9,0,9\n", {}, "line 8 has 4 cells"),
        (CLEAN + "base,9", {}, "line 8 has 2 cells"),
        (CLEAN + '"base,9,0.9\nbase,8,0.9\n', {}, "line 8: check its quotes"),
        (CLEAN + "base,9,91%\nbase,8,91\n", {}, "all with % or all without"),
        (CLEAN + "Base,9,0.9\n", {}, "line 2 has 'base', and .*line 8 has 'Base'"),
        ("seed,acc,acc\n1,2,3\n", {}, "two columns are named 'acc'"),
        ("model,dataset,seed,acc\na,x,1,1\na,y,2,1\n", {"by": "model"}, "--by model,dataset"),
        ("model,seed,acc\n", {}, "has no runs"),
        ("", {}, "has no runs"),
    ],
)
def test_bad_input_names_the_cause(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_a_comma_is_a_decimal_mark_only_if_the_column_or_the_user_says_so(read):
    content = "seed;acc\n1;1,234\n2;2,500\n"
    with pytest.raises(InputError, match=r"line 2.*--decimal"):
        read(content)
    assert scores(read(content, decimal=","))["runs"] == {1: 1.234, 2: 2.5}
    assert scores(read(content, decimal="."))["runs"] == {1: 1234, 2: 2500}
    assert scores(read(content + "3;0,5\n"))["runs"] == {1: 1.234, 2: 2.5, 3: 0.5}
    assert scores(read("seed;acc\n1;1.234\n2;0,5\n"))["runs"] == {1: 1234, 2: 0.5}


def test_nan_and_infinity_are_diverged_runs_and_large_seeds_stay_exact(read):
    seeds = [2**63 - 1, 2**63 - 2, 5]
    (found,) = read("seed,acc\n{},NaN\n{},-inf\n{},0.5\n".format(*seeds)).experiments
    assert found.seeds("diverged") == seeds[:2]


def test_a_weights_and_biases_export(read):
    header = "Name,State,Notes,User,Tags,Created,Runtime,Sweep,model,seed,epoch,test/acc,_step\n"
    export = header + lines('run-{x},finished,-,me,,2026-01-01T{s},{s},,{m},"{s}",99,{x},{s}')
    export += "run-a,crashed,-,me,,2026-01-02,5,,base,7,12,0.31,12\n"
    export += "run-b,running,-,me,,2026-01-03,5,,base,8,40,0.62,40\n"
    export += "run-c,killed,-,me,,2026-01-04,5,,base,2,3,0.11,3\n"
    analysis = read(export, "test/acc:max")
    assert scores(analysis) == EXPECTED
    assert analysis["base"].unscored == {"diverged": [], "failed": [7], "missing": [8]}
    assert any("Left out 1 row" in note and "line 10" in note for note in analysis.notes)
    assert read(export, "test/acc:max", where="State=finished")["base"].seeds("failed") == []


def test_the_export_script_of_weights_and_biases(read):
    rows = [*ROWS, ("base", 9, float("nan"))]
    frame = pd.DataFrame(
        {
            "summary": [{"acc": x, "_runtime": s, "loss": -x} for _, s, x in rows],
            "config": [{"model": m, "seed": s} for m, s, _ in rows],
            "name": [f"run-{i}" for i in range(len(rows))],
        }
    )
    analysis = read(frame.to_csv())
    assert scores(analysis) == EXPECTED and analysis["base"].seeds("diverged") == [9]


@pytest.mark.parametrize(
    "header",
    [
        "Start Time,Duration,Run ID,Name,Source Type,Source Name,User,Status,model,seed,acc",
        "start_time,end_time,run_id,tags.mlflow.runName,tags.mlflow.source.type,artifact_uri,"
        "tags.mlflow.user,status,params.model,params.seed,metrics.acc",
    ],
)
def test_an_mlflow_export(read, header):
    export = (
        header + "\n" + lines("2026-01-0{s},1.{s}min,id{x},run-{x},LOCAL,a,me,FINISHED,{m},{s},{x}")
    )
    analysis = read(export + "2026-02-01,3s,id9,run-9,LOCAL,a,me,FAILED,base,9,0.2\n")
    assert scores(analysis) == EXPECTED and analysis["base"].seeds("failed") == [9]


def test_nested_json_lines(read):
    records = [{"config": {"model": m, "seed": s}, "eval": {"acc": x}} for m, s, x in ROWS]
    assert scores(read("\n".join(map(json.dumps, records)), "eval.acc:max", "a.jsonl")) == EXPECTED


def test_files_are_batches_if_they_name_the_model_and_else_experiments(tmp_path):
    files = [tmp_path / "base.csv", tmp_path / "ours.csv"]
    FRAME[:2].to_csv(files[0])
    FRAME[2:].rename(columns={"seed": "random_seed", "model": "Model"}).to_csv(files[1])
    assert scores(analyze_files(files, "acc:max")) == EXPECTED
    FRAME[:3].drop(columns="model").to_csv(files[0])
    FRAME[3:].drop(columns="model").to_csv(files[1])
    found = scores(analyze_files(files, "acc:max"))
    assert found == {"base.csv": EXPECTED["base"], "ours.csv": EXPECTED["café net"]}


def test_a_column_of_any_name_is_a_setting_if_seeds_repeat_without_it(read):
    assert scores(read(CLEAN.replace("model", "agent"))) == EXPECTED


def test_rows_without_seeds_are_never_paired(read):
    analysis = read("model,acc\n" + lines("{m},{x}"), seed="none")
    assert [list(each) for each in scores(analysis).values()] == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize(
    ("conditions", "kept"),
    [(["model=BASE"], 3), (["seed=1,2.0"], 4), (["acc>=0.95"], 2), (["model!=base", "seed<2"], 1)],
)
def test_a_filter_on_rows(read, conditions, kept):
    analysis = read(CLEAN, where=conditions)
    assert sum(len(each.runs) for each in analysis.experiments) == kept
    assert any(f"{6 - kept} rows did not meet" in note for note in analysis.notes)


def test_a_column_per_model_is_a_table_too(read):
    wide = FRAME.pivot(index="seed", columns="model", values="acc").to_csv()
    assert scores(read(f"Accuracy, by seed\n{wide}", wide=["base", "café net"])) == EXPECTED
    uneven = read("old,new\n1,3\n2,\n", wide=["old", "new"], seed="none")
    assert scores(uneven) == {"old": {0: 1, 1: 2}, "new": {2: 3}}
    with pytest.raises(InputError, match="name those with --wide"):
        read(wide)
    with pytest.raises(InputError, match="no score under new"):
        read("seed,old,new\n1,1,\n", wide=["old", "new"])
    with pytest.raises(InputError, match="line 3: acc is 'x'"):
        read("seed,old,new\n1,1,2\n2,1,x\n", wide=["old", "new"])


def test_bare_numbers_and_a_folder_are_named_for_what_they_are(read, tmp_path):
    with pytest.raises(InputError, match="first row holds numbers"):
        read("0.9\n0.8\n", file="results.csv")
    with pytest.raises(InputError, match=r"is a folder.*/results\.csv"):
        analyze_files(tmp_path, "acc:max")


def test_a_data_frame_gives_data_frames():
    analysis = analyze(FRAME.set_index(["model", "seed"]), {"acc": "max"})
    assert scores(analysis) == EXPECTED
    assert analysis.table().loc["base", "mean"] == pytest.approx(0.9)
    assert analysis.comparisons()[["a", "win_probability"]].values.tolist() == [["café net", 1]]
    assert analysis.compare("base", "café net").win_probability == 0
    with pytest.raises(InputError, match=r"row 1: seed 2 has no acc"):
        analyze(FRAME.replace(0.9, float("nan")), "acc:max")
    with pytest.raises(TypeError, match="group_by"):
        analyze(FRAME, "acc:max", group_by="model")
