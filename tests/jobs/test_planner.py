import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.project import SCORE, series_text, shell, sweep_of
from seedsweep_core.errors import InputError
from seedsweep_core.store import open_store
from seedsweep_core.sweep_file import parse_sweep
from seedsweep_jobs.inputs.workspace import Workspace
from seedsweep_jobs.prepare.fingerprint import FingerprintInputs
from seedsweep_jobs.prepare.planner import OnCluster, OnMachine, make_plan

MODEL = {"model": "nlinear", "dataset": "load.csv"}


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "load.csv").write_text(series_text(2000))

    (tmp_path / "undated.csv").write_text("a\n" + "1\n2\n" * 1000)

    def of(*experiments, site=None, **spec):
        sweep = parse_sweep(sweep_of(*experiments, **spec))
        store = open_store(tmp_path / ".seedsweep")
        return make_plan(sweep, store, site or OnMachine(Workspace(tmp_path)))

    return of


def command(*words, **fields):
    return {"command": ["train", *words], "metrics": [SCORE], **fields}


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        (MODEL | {"model": "NLinaer"}, r"\.model: unknown model .* Did you mean 'nlinear'"),
        (MODEL | {"model": "nowhere:Net"}, "no module 'nowhere'"),
        (MODEL | {"model": "./nets/mlp.py:Net"}, r"not its file, as in nets\.mlp:Net"),
        (MODEL | {"dataset": "ETTh1"}, r"\.dataset: unknown data set .* Did you mean 'etth1'"),
        (MODEL | {"dataset": "a/b.csv"}, "cannot find a/b.csv at"),
        (MODEL | {"params": {"epoch": 3}}, r"params\.epoch: .* Did you mean 'epochs'"),
        (MODEL | {"params": {"lr": "fast"}}, r"params\.lr: should be a valid number"),
        (MODEL | {"matrix": {"epochs": [1, 0]}}, r"matrix\.epochs: should be greater"),
        (MODEL | {"matrix": {"horizon": [96, 201]}}, r"matrix\.horizon: 201 .* at most 200"),
        (MODEL | {"params": {"lookback": 1400}}, r"params\.lookback: 1400 is longer"),
        (MODEL | {"params": {"batch_size": 1210}}, "more than the 1209 training samples"),
        (MODEL | {"params": {"warmup_steps": 10**6}}, "warmup_steps: .* steps of a run"),
        (MODEL | {"params": {"warmup_steps": 5, "warmup": 1}}, "either this or `warmup`"),
        (MODEL | {"params": {"label_smoothing": 0.1}}, "label_smoothing: .* has no classes"),
        (MODEL | {"params": {"monitor": "mea"}}, "monitor: no metric 'mea'"),
        (MODEL | {"params": {"monitor": "mae:max"}}, "the goal of mae is min"),
        (MODEL | {"params": {"monitor": "mae", "patience": 0}}, "set `patience` too"),
        (
            MODEL | {"model": "tsmixer", "params": {"framework": "tensorflow", "warmup_steps": 5}},
            "warmup_steps: only pytorch",
        ),
        (MODEL | {"matrix": {}}, "matrix: it is empty"),
        (MODEL | {"matrix": {"lr": []}}, r"matrix\.lr: the list is empty"),
        (MODEL | {"matrix": {"lr": [1, 1.0]}}, "1 is listed twice"),
        (MODEL | {"matrix": {"lr": [1]}, "params": {"lr": 2}}, "'lr' is set in two places"),
        (MODEL | {"matrix": {"lr": [1]}, "exclude": [{"lr": 1}]}, "leaves the matrix empty"),
        (MODEL | {"matrix": {"lr": [1]}, "exclude": [{"lr": 2}]}, "matches no combination"),
        (MODEL | {"matrix": {"seed": [1, 2]}}, "list seeds in spec.seeds"),
        (MODEL | {"matrix": {"false": [1, 2]}}, "called 'false', which is how kubectl"),
        (MODEL | {"matrix": {name: list(range(99)) for name in "abcdef"}}, "limit is 10,000"),
        (MODEL | {"model": "tsmixer", "params": {"dropout": 1.5}}, "should be a fraction"),
        (MODEL | {"model": "tsmixer", "params": {"block": 1}}, "Did you mean 'blocks'"),
        ({"model": "autoformer", "dataset": "undated.csv"}, "needs a column of dates"),
        (MODEL | {"retries": 2}, "retries: only a `command` uses it"),
        (MODEL | {"metrics": [{"name": "mae", "goal": "max"}]}, "goal: min"),
        ({"dataset": "load.csv"}, "give `model` and `dataset`, or a `command`"),
        (command(metrics=[]), "a command needs at least one"),
        (command("$(sed)"), r"\$\(sed\) is not a parameter. Did you mean 'seed'"),
        (command(matrix={"lr": [1, 2]}), "the command never gets this"),
        (command("$(score)", params={"score": 1}), "already a column"),
        (command(code=["src/*.py"]), r"code: 'src/\*.py' matches no file"),
    ],
)
def test_a_wrong_experiment_is_named_before_anything_trains(plan, experiment, message):
    with pytest.raises(InputError, match=message) as caught:
        plan(experiment)
    assert str(caught.value).startswith("spec.experiments")


def test_a_matrix_is_expanded_named_and_given_factors(plan):
    grid = MODEL | {"matrix": {"lr": [0.1, 1.0], "horizon": [8, 16]}}
    made = plan(
        grid | {"exclude": [{"lr": 1, "horizon": 16}]},
        MODEL | {"params": {"epochs": 2}},
        MODEL,
        command("$(model)", "$(task)", params={"task": "rte"}, matrix={"model": ["a/b"]}),
        compareWithin=["task"],
    )
    assert [each.name for each in made.experiments] == [
        "nlinear load.csv horizon=8 lr=0.1",
        "nlinear load.csv horizon=8 lr=1",
        "nlinear load.csv horizon=16 lr=0.1",
        "nlinear load.csv epochs=2",
        "nlinear load.csv",
        "train model=a/b",
    ]
    assert made.experiments[4].factors == MODEL | {"epochs": 10, "horizon": 96, "lr": 0.005}
    assert made.experiments[5].factors == {"model": "a/b", "task": "rte"}
    assert made.compare_within == ["dataset", "horizon", "task"]


def test_equal_experiments_are_refused(plan):
    with pytest.raises(InputError, match="'b' is the same as 'a'"):
        plan(MODEL | {"name": "a"}, MODEL | {"name": "b", "params": {"epochs": 10}})


def test_a_fingerprint_follows_what_decides_the_scores(plan, tmp_path):
    def fingerprint(**fields):
        return plan(MODEL | fields).experiments[0].fingerprint

    original = fingerprint()
    assert fingerprint(name="other", params={"lr": 5e-3}, gpus=2, image="x") == original
    assert fingerprint(params={"lr": 0.004}) != original
    file = tmp_path / "load.csv"
    file.write_text(series_text(2000).replace("\n", "\r\n"))
    assert fingerprint() == original
    file.write_text(series_text(2000).replace("0.6370", "0.6371", 1))
    assert fingerprint() != original


def test_stored_runs_keep_their_fingerprints(plan, shared):
    """A change here orphans every stored run. Make it only with a new revision, on purpose."""
    site = OnMachine(Workspace(shared), shared / "data/forecasting")
    (model,) = plan({"model": "nlinear", "dataset": "etth1"}, site=site).experiments
    (script,) = plan(shell("true", image="a@sha256:1"), site=OnCluster("uid")).experiments
    assert (model.fingerprint, script.fingerprint) == (
        "3e2281715addf1bf3b6211b3",
        "98a21c62e204e842945fed38",
    )


KEYS = ["", "metric ", "parameter ", "file ", "code", "runDir", "score readers", "library "]


@given(st.dictionaries(st.tuples(st.sampled_from(KEYS), st.text()).map("".join), st.text()))
def test_stored_fingerprint_inputs_are_read_without_loss(ingredients):
    assert FingerprintInputs.from_stored(ingredients).stored() == ingredients


def test_only_own_modules_leave_the_engine_that_could_train_them_wrongly(plan, tmp_path):
    (tmp_path / "nets.py").touch()
    built_in, own = plan(MODEL, MODEL | {"model": "nets:Net"}).experiments
    assert built_in.ingredients["engine"] == "1" != own.ingredients["engine"]


def test_on_a_cluster_the_image_and_unhashable_inputs_count(plan):
    def fingerprint(uid="a", image="i@sha256:1", chart=None, **fields):
        site = OnCluster(uid, {"i:1": image}, pod_template=chart or {})
        return plan(shell("true", image="i:1", **fields), site=site).experiments[0].fingerprint

    mounts = {"spec": {"containers": [{"name": "train", "volumeMounts": [{"name": "v"}]}]}}
    secret = [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]
    assert fingerprint("b", podTemplate={"spec": {"nodeSelector": {"a": "b"}}}) == fingerprint()
    assert fingerprint(image="i@sha256:2") != fingerprint()
    assert fingerprint("a", podTemplate=mounts) != fingerprint("b", podTemplate=mounts)
    assert fingerprint("a", chart=mounts) != fingerprint("b", chart=mounts)
    variable = {"spec": {"containers": [{"name": "train", "env": [{"name": "A", "value": "1"}]}]}}
    assert fingerprint("a", chart=variable) == fingerprint("b", chart=variable) != fingerprint()
    assert fingerprint(chart={"spec": {"tolerations": [{"key": "a"}]}}) == fingerprint()
    assert fingerprint(runDir="/a") != fingerprint(runDir="/b")
    assert fingerprint("a", env=secret) != fingerprint("b", env=secret)
    with pytest.raises(InputError, match="name the image"):
        plan(shell("true"), site=OnCluster("a"))
