"""A folder for each run, laid out as people and their tools lay them out."""

import json
import math
import shutil
from pathlib import Path

import pytest
from tensorboardX import SummaryWriter

from seedsweep_analysis import InputError, analyze_files

RATES = {"base": 0.1, "ours": 0.01}
RUNS = [(method, seed) for method in RATES for seed in range(4)]


def acc(method, seed, epoch=4):
    return {"base": 0.5, "ours": 0.75}[method] + seed / 64 - (4 - epoch) / 16


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def csv_log(method, seed, epochs=5):
    rows = (
        f"{e},{10 * e + 9},{acc(method, seed, e)},\n{e},{10 * e + 9},,0.5" for e in range(epochs)
    )
    return "\n".join(["epoch,step,acc,train_loss", *rows]) + "\n"


def events(folder, values, tag="acc", suffix=""):
    with SummaryWriter(str(folder), filename_suffix=suffix) as writer:
        for step, value in values:
            writer.add_scalar(tag, value, step)


def scores(analysis):
    runs = (each.scored for each in analysis.experiments)
    return sorted(sorted((run.seed, run.scores["acc"]) for run in some) for some in runs)


def expected(without=()):
    return [[(s, acc(m, s)) for s in range(4) if (m, s) not in without] for m in RATES]


def by_name(pattern):
    def lay_out(root, method, seed, crashed):
        folder = root / pattern.format(m=method, s=seed, lr=RATES[method])
        write(folder / "slurm-1.out", "Killed" if crashed else "done")
        if not crashed:
            write(folder / "metrics.json", {"acc": acc(method, seed), "loss": 1 / (seed + 3)})

    return lay_out


def hydra(root, method, seed, crashed):
    folder = root / f"multirun/2026-01-0{1 + seed // 2}/10-00-00/{RUNS.index((method, seed))}"
    write(folder / ".hydra/overrides.yaml", f"- optim.lr={RATES[method]}\n- +seed={seed}\n")
    config = f"seed: {seed}\noptim:\n  lr: {RATES[method]}\nout: ${{hydra:runtime.output_dir}}\n"
    write(folder / ".hydra/config.yaml", config)
    if not crashed:
        write(folder / "results/final.json", {"acc": acc(method, seed)})


def lightning(root, method, seed, crashed):
    folder = root / f"lightning_logs/version_{RUNS.index((method, seed)) * 2}"
    tagged = "act: !!python/name:torch.nn.ReLU ''"
    write(folder / "hparams.yaml", f"lr: {RATES[method]}\nseed: {seed}\n{tagged}\n")
    write(folder / "checkpoints/epoch=4.ckpt", "")
    if not crashed:
        write(folder / "metrics.csv", csv_log(method, seed))


def job_numbers(root, method, seed, crashed):
    folder = root / f"job_{81230 + 7 * RUNS.index((method, seed))}"
    write(folder / "args.json", {"model": method, "seed": seed, "out": str(folder)})
    if not crashed:
        lines = (json.dumps({"epoch": e, "acc": acc(method, seed, e)}) for e in range(5))
        write(folder / "log.jsonl", "\n".join(lines))


def tensorboard(root, method, seed, crashed):
    folder = root / method / f"seed{seed}"
    values = [(e, acc(method, seed, e)) for e in range(5)]
    events(folder / "tb", [] if crashed else [*values[:3], (3, 0.01)], suffix=".1")
    events(folder / "tb", [] if crashed else values[3:], suffix=".2")
    if not crashed:
        write(folder / "final.json", {"acc": acc(method, seed)})


def trainer(root, method, seed, crashed):
    folder = root / f"{method}-seed{seed}"
    write(folder / "config.json", {"model_type": "bert", "architectures": ["Bert"]})
    history = [{"step": 9 * e + 9, "epoch": e + 1, "acc": acc(method, seed, e)} for e in range(6)]
    if not crashed:
        write(folder / "checkpoint-9/trainer_state.json", {"log_history": history[:1]})
        write(folder / "checkpoint-54/trainer_state.json", {"log_history": history})
        write(folder / "trainer_state.json", {"global_step": 54, "log_history": history})
        write(folder / "all_results.json", {"epoch": 6.0, "acc": acc(method, seed)})


PATTERNS = (
    *("lr={lr}/seed={s}", "seed={s}/lr={lr}", "{m}_seed{s}", "{m}/seed_{s}/eval"),
    *("batch_size=32_lr={lr}_seed={s}", "model={m},seed={s}", "cifar/{m}/seed{s}"),
)
LAYOUTS = {each: by_name(each) for each in PATTERNS} | {
    each.__name__: each for each in (hydra, lightning, job_numbers, tensorboard, trainer)
}


def lay_out(root, layout, crashed=()):
    for run in RUNS:
        LAYOUTS[layout](root, *run, run in crashed)
    return root


@pytest.mark.parametrize("crashed", [[], [("ours", 2)]])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_the_scores_and_counts_a_crashed_job(tmp_path, layout, crashed):
    analysis = analyze_files(lay_out(tmp_path, layout, crashed), "acc:max")
    assert scores(analysis) == expected(crashed)
    assert [seed for e in analysis.experiments for seed in e.seeds("failed")] == [2] * len(crashed)
    assert all(e.name in RATES or "lr=0." in e.name for e in analysis.experiments)
    curves = analysis.summary()["curves"]
    assert len(curves) == (0 if layout in (*PATTERNS, "hydra") else 2)
    for curve in curves:
        assert curve["axis"] == ("epoch" if layout == "job_numbers" else "step")
        assert curve["median"] == sorted(curve["median"])


def test_a_pattern_of_the_shell_a_link_a_summary_and_our_own_report_change_nothing(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(lay_out(tmp_path, "{m}_seed{s}"))
    write(tmp_path / "slurm-7.out", "")
    assert scores(analyze_files(sorted(Path().iterdir()), "acc:max")) == expected()
    (tmp_path / "latest").symlink_to("ours_seed3")
    write(tmp_path / "summary.csv", "model,acc\nours,0.1\n")
    analyze_files(".", "acc:max").write("seedsweep-results/x")
    analysis = analyze_files(".", "acc:max")
    assert scores(analysis) == expected()
    assert "no single run: summary.csv" in analysis.notes[-1]
    write(tmp_path / "results.csv", "model,acc\nours,0.1\n")
    with pytest.raises(InputError, match="would replace the input"):
        analyze_files(".", "acc:max").write(".")


def test_a_file_for_each_seed(tmp_path):
    for method, seed in RUNS:
        write(tmp_path / method / f"seed{seed}.json", {"acc": acc(method, seed)})
    assert scores(analyze_files(tmp_path, "acc:max")) == expected()


def test_unnamed_levels_are_asked_about(tmp_path):
    for task in ("cifar", "svhn"):
        lay_out(tmp_path / task, "{m}_seed{s}")
    with pytest.raises(InputError, match=r"cifar and svhn; and base and ours.* --layout"):
        analyze_files(tmp_path, "acc:max")
    analysis = analyze_files(tmp_path, "acc:max", layout="task/method")
    assert [dict(each.within) for each in analysis.groups] == [{"task": "cifar"}, {"task": "svhn"}]


@pytest.mark.parametrize("pattern", ["lr={lr}/seed={s}", "resnet{lr}/seed={s}"])
def test_one_level_that_could_be_the_task_is_asked_about(tmp_path, pattern):
    for task in ("cifar", "svhn"):
        for run in RUNS:
            by_name(pattern)(tmp_path / task, *run, False)
    with pytest.raises(InputError, match="could be tasks or methods: cifar and svhn"):
        analyze_files(tmp_path, "acc:max")
    groups = analyze_files(tmp_path, "acc:max", layout="task").groups
    assert [len(each.experiments) for each in groups] == [2, 2]


def test_runs_with_no_seed_are_asked_about(tmp_path):
    for method, seed in RUNS:
        write(tmp_path / method / f"run_{seed}/metrics.csv", csv_log(method, seed))
    with pytest.raises(InputError, match=r"--seed none .* --seed folder2\.$"):
        analyze_files(tmp_path, "acc:max")
    for options in ({"seed": "none"}, {"seed": "folder2"}, {"layout": "method/seed"}):
        found = analyze_files(tmp_path, "acc:max", **options)
        assert found["ours"].scores.tolist() == [acc("ours", seed) for seed in range(4)]


def test_files_that_disagree_are_asked_about(tmp_path):
    for method, seed in RUNS:
        folder = tmp_path / f"{method}_seed{seed}"
        events(folder / "train", [(0, 0.5), (1, 1.0)])
        events(folder / "validation", [(0, 0.25), (1, acc(method, seed))])
    with pytest.raises(InputError, match=r"1.0 in train/.*--file 'validation/\*tfevents\*'"):
        analyze_files(tmp_path, "acc:max")
    assert scores(analyze_files(tmp_path, "acc:max", file="validation/*tfevents*")) == expected()
    assert analyze_files(tmp_path, "validation/acc:max")["ours"].scores[0] == 0.75


def test_partial_logs_broken_files_and_nan_are_never_scores(tmp_path):
    lay_out(tmp_path, "lightning")
    write(tmp_path / "lightning_logs/version_14/metrics.csv", csv_log("ours", 3, epochs=1))
    with pytest.raises(InputError, match="version_14: this run stopped at step 9"):
        analyze_files(tmp_path, "acc:max")
    assert scores(analyze_files(tmp_path, "acc:max", short="failed")) == expected([("ours", 3)])
    root = lay_out(tmp_path / "other", "{m}_seed{s}")
    write(root / "ours_seed0/metrics.json", '{"acc": 0.7')
    write(root / "ours_seed1/metrics.json", {"acc": math.nan})
    with pytest.raises(InputError, match=r"ours_seed0/metrics.json.*--missing failed"):
        analyze_files(root, "acc:max")
    ours = analyze_files(root, "acc:max", missing="failed")["ours"]
    assert [run.status for run in ours.runs] == ["failed", "diverged", "ok", "ok"]


def test_other_doubts_are_questions(tmp_path):
    root = lay_out(tmp_path / "a", "{m}_seed{s}")
    with pytest.raises(InputError, match=r"No JSON, CSV .* has 'acx'.*acc"):
        analyze_files(root, "acx:max")
    with pytest.raises(InputError, match="does not have a folder for each run"):
        analyze_files(root / "ours_seed1", "acc:max")
    write(root / "ours_seed1/config.yaml", "seed: 42")
    with pytest.raises(InputError, match="its name says seed 1, but its files say seed 42"):
        analyze_files(root, "acc:max")
    assert scores(analyze_files(root, "acc:max", seed="seed")) == expected()
    write(tmp_path / "b/ours/results.csv", "seed,acc\n0,0.5\n1,0.6\n")
    with pytest.raises(InputError, match="holds several seeds"):
        analyze_files(tmp_path / "b", "acc:max")
    root = lay_out(tmp_path / "c", "lightning")
    (root / "lightning_logs/version_99").mkdir()
    with pytest.raises(InputError, match="version_99, and nothing there says which run it was"):
        analyze_files(root, "acc:max")
    without = f"run_dir!={root}/lightning_logs/version_99"
    assert scores(analyze_files(root, "acc:max", where=without)) == expected()
    (root / "lightning_logs/version_99").rmdir()
    shutil.copytree(root / "lightning_logs/version_0", root / "lightning_logs/version_99")
    with pytest.raises(InputError, match=r"Seed 0 is repeated.*version_0 and .*version_99"):
        analyze_files(root, "acc:max")
