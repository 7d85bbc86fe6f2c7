"""What the operator serves on /metrics."""

import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from harness import tools
from seedsweep_analysis import analyze
from seedsweep_analysis.outputs.published import published_statistics
from seedsweep_core.errors import StoreError
from seedsweep_core.published import ExperimentStatistics, PublishedStatistics
from seedsweep_core.status import BadGpu, Condition, Interim, Phase, RunningRunStatus, Runs, Status
from seedsweep_core.store import FolderStore
from seedsweep_operator.metrics import timings
from seedsweep_operator.metrics.gauges import FAMILIES, Gauges

KEY = "lab", "study"
RUN = {"experiment": "net", "node": "n1", "pod": "p"}
TRAINING = Status(
    phase=Phase.TRAINING,
    runs=Runs(total=8, done=3, failed=1, missing=4),
    fraction_done=0.6,
    seconds_left=90,
    verdict="undecided",
    interim=Interim(runs=3, report=""),
    running=[
        *[RunningRunStatus(seed=1, since="1970-01-01T00:02:00Z", overdue=True, **RUN)] * 2,
        RunningRunStatus(seed=2, since="1970-01-01T00:01:00Z", **RUN),
    ],
    bad_gpus=[BadGpu(node="n2", device="GPU-7", message=text) for text in "ab"],
)
MOST_SERIES = 6_600


def exposed(status, figures):
    gauges, registry = Gauges(), CollectorRegistry()
    registry.register(gauges)
    gauges.show(KEY, status, figures)
    return generate_latest(registry).decode()


def samples(text):
    return [each for family in text_string_to_metric_families(text) for each in family.samples]


def values(text, name, **labels):
    found = (each for each in samples(text) if each.name == f"seedsweep_{name}")
    return [each.value for each in found if labels.items() <= each.labels.items()]


@pytest.fixture(scope="module")
def figures():
    rows = [{"model": "net", "seed": n, "mae": n**2, "top1": n / 24} for n in range(13)]
    analysis = analyze(pd.DataFrame(rows), ["mae:min", "top1:max"])
    return published_statistics(analysis, analysis.findings)


def test_promtool_accepts_every_name(promtool, figures):
    text = exposed(TRAINING, figures)
    assert {each.name for each in samples(text)} == {f"seedsweep_{name}" for name in FAMILIES}
    promtool("check", "metrics", input=text)
    promtool("check", "metrics", input=generate_latest(REGISTRY).decode())


def test_the_docs_name_every_metric(figures):
    text = exposed(TRAINING, figures) + generate_latest(REGISTRY).decode()
    names = {n for n in re.findall(r"# TYPE (seedsweep_\w+)", text) if not n.endswith("_created")}
    docs = (tools.REPO / "docs/reference/metrics.md").read_text()
    assert [name for name in names if f"`{name}`" not in docs] == []


def test_every_metric_has_its_statistics_seed_count_and_histogram(figures):
    text = exposed(TRAINING, figures)
    assert values(text, "score", metric="mae", statistic="p25") == [9]
    assert values(text, "score", metric="top1", statistic="mean") == [pytest.approx(0.25)]
    assert values(text, "score_seeds") == [13, 13]
    assert values(text, "experiment_runs", outcome="ok") == [13]
    assert values(text, "score_bin_center", metric="mae") == pytest.approx(range(6, 144, 12))
    assert values(text, "score_bin_runs", metric="mae") == [4, 1, 1, 1, 1, 1, 1, 0, 1, 0, 1, 1]
    assert values(text, "scores_interim") == [1]


def test_overdue_runs_and_bad_gpus_are_each_named_once():
    text = exposed(TRAINING, None)
    assert values(text, "overdue_run") == values(text, "overdue_run", seed="1", node="n1") == [1]
    assert values(text, "bad_gpu", node="n2", device="GPU-7") == [1]
    assert values(text, "oldest_run_start_time_seconds") == [60]


NO_GPU = "0/2 nodes are available: 1 Insufficient nvidia.com/gpu, 1 node(s) had untolerated taint"
HOPELESS = "Preemption is not helpful for scheduling"
PREEMPTION = "preemption: 0/2 nodes are available:"
QUOTA = 'pods "a-0" is forbidden: exceeded quota: team, requested: {}, used: {}, limited: {}'


@pytest.mark.parametrize(
    ("reason", "details", "queued"),
    [
        ("Queued", "", 1),
        ("PodPending", f"{NO_GPU}. {PREEMPTION} 1 {HOPELESS}, 1 No preemption victims found.", 1),
        ("PodPending", f"{NO_GPU}. {PREEMPTION} 2 {HOPELESS}.", 0),
        ("PodPending", "0/2 nodes are available: 2 node(s) didn't match Pod's node affinity.", 0),
        ("PodPending", "Back-off pulling image", 0),
        ("JobRefused", QUOTA.format("a/gpu=1,cpu=500m", "a/gpu=2,cpu=2", "a/gpu=2,cpu=2"), 1),
        ("JobRefused", QUOTA.format("cpu=1,memory=2Gi", "cpu=2,memory=0", "cpu=2,memory=900Mi"), 0),
        ("JobRefused", "violates PodSecurity", 0),
        ("GpuUnusable", NO_GPU, 0),
    ],
)
def test_only_a_wait_for_other_work_to_end_is_a_queue(reason, details, queued):
    rest = {"type": "Waiting", "status": "True", "observed_generation": 1}
    wait = Condition(reason=reason, message=f"Cause.\n{details}", last_transition_time="", **rest)
    assert values(exposed(Status(conditions=[wait]), None), "queued") == [queued]


def test_a_complete_sweep_has_no_time_left():
    text = exposed(Status(phase=Phase.COMPLETE, fraction_done=1), None)
    assert (values(text, "progress_ratio"), values(text, "time_left_seconds")) == ([1], [0])


def test_a_sweep_that_is_forgotten_has_no_series(figures):
    gauges = Gauges()
    gauges.show(KEY, TRAINING, figures)
    gauges.forget(KEY)
    assert not any(family.samples for family in gauges.collect())


def test_the_largest_sweep_has_a_bounded_number_of_series(figures):
    [one] = figures.experiments
    wide = {"values": one.values | dict.fromkeys(map(str, range(500)), 1), "histogram": [1] * 500}
    many = [one.model_copy(update=wide | {"name": f"{'x' * 5000}{n}"}) for n in range(1000)]
    others = [each.model_copy(update={"metric": "other"}) for each in many]
    found = samples(exposed(TRAINING, PublishedStatistics(experiments=many, other_metrics=others)))
    assert 0.9 * MOST_SERIES < len(found) <= MOST_SERIES
    assert max(len(text) for each in found for text in each.labels.values()) <= 250


NAMES = st.sampled_from(["a", 'a "b" \\ \n}', "ü" * 300]) | st.text(max_size=3)
COUNTS = st.integers() | st.just(10**400)
ANY_FIGURES = st.builds(
    ExperimentStatistics,
    name=NAMES,
    metric=NAMES,
    goal=st.just("min"),
    n=COUNTS,
    failed=COUNTS,
    diverged=COUNTS,
    values=st.dictionaries(NAMES | st.sampled_from(["min", "max", "p05"]), st.floats()),
    percentiles=st.just({"p05": 1}),
    histogram=st.lists(COUNTS, max_size=3),
)


@given(st.lists(ANY_FIGURES, max_size=4), st.lists(ANY_FIGURES, max_size=2))
def test_whatever_the_store_holds_each_series_is_served_once(experiments, others):
    found = samples(
        exposed(TRAINING, PublishedStatistics(experiments=experiments, other_metrics=others))
    )
    assert len({(each.name, *each.labels.items()) for each in found}) == len(found)


def test_the_operators_passes_and_requests_are_counted_with_their_errors(tmp_path):
    names = {
        "reconcile_duration_seconds_count": {},
        "reconcile_errors_total": {},
        "store_request_duration_seconds_count": {"operation": "put"},
        "store_errors_total": {"operation": "put"},
    }

    def counts():
        return [REGISTRY.get_sample_value(f"seedsweep_{n}", labels) for n, labels in names.items()]

    store = timings.timed_store(FolderStore(tmp_path))
    before, handle = counts(), timings.timed(lambda key: store.put(key, b""))
    handle("file")
    with pytest.raises(StoreError):
        handle("file/below")
    assert [after - start for after, start in zip(counts(), before, strict=True)] == [2, 1, 2, 1]
