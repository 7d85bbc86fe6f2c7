"""A real Prometheus scrapes the operator during a real sweep."""

import json
import time
import uuid

import numpy as np
import pytest

from harness import prometheus
from harness.cluster.release import HOME, sweep_file
from harness.cluster.terminal import Terminal
from harness.polling import wait_for
from seedsweep_operator.model.job_view import parse_time

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("gauges")]

DASHBOARDS = {file.stem: json.loads(file.read_text()) for file in prometheus.DASHBOARDS}
NAME = 'it\'s "odd"'
SWEEP = '{namespace="default", sweep="watched"'
# Seeds 4 and 5 wait to be let through, 20 diverges, and 30 fails.
SCRIPT = """
    case $1 in
        0 | 1 | 2 | 3) sleep 1 ;;
        4 | 5) until [ -e "$HOME/$1" ]; do sleep 0.1; done ;;
        20) echo "score: nan"; echo "loss: nan"; exit ;;
        30) exit 1 ;;
    esac
    echo "score: $(($1 * $1))"
    echo "loss: 0.$((100 - $1))"
"""
# On a busy cluster seed 4 becomes overdue, and a second pod would train the seeds after it.
_ITS_OWN = {"matchLabels": {"seedsweep.dev/sweep": "watched", "seedsweep.dev/step": "train"}}
_APART = [{"labelSelector": _ITS_OWN, "topologyKey": "kubernetes.io/hostname"}]
_AFFINITY = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": _APART}}
ONE_POD_AT_A_TIME = {"spec": {"affinity": _AFFINITY}}


@pytest.fixture
def scraped(release, tmp_path):
    """With what the chart's ServiceMonitor says."""
    monitor = prometheus.monitoring_objects(*prometheus.WITH_CRDS)["ServiceMonitor"]["spec"]
    selector = ",".join(f"{k}={v}" for k, v in monitor["selector"]["matchLabels"].items())
    [service] = release.cluster.get("services", "-n", HOME, "--selector", selector)
    [endpoint] = monitor["endpoints"]
    target = f"service/{service['metadata']['name']}"
    with (
        release.cluster.forwarded(HOME, target, endpoint["port"]) as url,
        prometheus.scraping(tmp_path, url, honor_labels=endpoint["honorLabels"]) as server,
    ):
        yield server


def queries_without_data(server):
    chosen = {"namespace": "default", "sweep": "watched"}
    return [query for each in DASHBOARDS.values() for query in server.problems(each, **chosen)]


def seconds_held(pod):
    [placed] = [each for each in pod["status"]["conditions"] if each["type"] == "PodScheduled"]
    ends = (each["state"]["terminated"] for each in pod["status"]["containerStatuses"])
    end = max(parse_time(each["finishedAt"]) for each in ends)
    return (end - parse_time(placed["lastTransitionTime"])).total_seconds()


def test_the_dashboards_follow_a_sweep_and_end_at_its_summary(release, shell, scraped, tmp_path):
    owner = f"{uuid.uuid4().hex[:6]}@example.org"
    counter = f'seedsweep_owner_gpu_seconds_total{{namespace="default", owner="{owner}"}}'

    def gauge(name, labels=""):
        return scraped.value(f"seedsweep_{name}{SWEEP}, {labels}}}")

    def pod_of(seed):
        def found():
            running = release.sweep("watched")["status"]["running"]
            return [run["pod"] for run in running if run["seed"] == seed]

        return wait_for(f"seed {seed} to start", found, seconds=300)[0]

    def let_through(seed):
        pod = pod_of(seed)
        release.cluster.kubectl("exec", pod, "-c", "train", "--", "/bin/sh", "-c", f": >~/{seed}")

    experiment = shell(NAME, SCRIPT, owner, retries=1)
    experiment["metrics"] = [
        *experiment["metrics"],
        {"name": "loss", "goal": "min", "pattern": r"loss: (\S+)"},
    ]
    sweep = sweep_file("watched", seeds={"count": 40}, parallelism=1, experiments=[experiment])
    sweep["spec"]["podTemplate"] = ONE_POD_AT_A_TIME
    sweep["metadata"]["annotations"] = {"seedsweep.dev/owner": owner}
    release.cluster.apply(sweep)
    applied = time.monotonic()

    wait_for("interim statistics", lambda: gauge("scores_interim") == 1, seconds=300)
    wait_for("four runs", lambda: gauge("progress_ratio") == pytest.approx(4 / 40))
    so_far = scraped.query(f'{{__name__=~"seedsweep_score(_seeds)?", {SWEEP[1:]}, metric="score"}}')
    interim = {labels.get("statistic", "seeds"): value for labels, value in so_far}
    assert (interim["seeds"], interim["max"]) in [(3, 4), (4, 9)]

    let_through(4)
    ended = time.monotonic()
    wait_for("the run to show", lambda: gauge("runs", 'state="done"') == 5, every=0.1)
    print(f"A finished run was in Prometheus after {time.monotonic() - ended:.1f} s.")
    wait_for("its status", lambda: release.sweep("watched")["status"]["progress"] == "5/40")
    print(f"It was in the status after {time.monotonic() - ended:.1f} s.")
    pod_of(5)
    wait_for("the time left", lambda: gauge("time_left_seconds"))
    wait_for("its GPU", lambda: scraped.value(f'seedsweep_owner_gpus{{owner="{owner}"}}') == 1)
    assert queries_without_data(scraped) == []
    let_through(5)

    status = release.wait("watched", "Failed", "Complete")["status"]
    wait_for("the final figures", lambda: gauge("phase", 'phase="Failed"') == 1)
    [undefined] = queries_without_data(scraped)
    assert 'statistic="cvar"' in undefined  # as a diverged run makes it
    assert (gauge("scores_interim"), gauge("progress_ratio")) == (0, 1)
    assert (gauge("retries_total"), gauge("preemptions_total")) == (1, 0)
    wait_for("the GPU to be free", lambda: release.sweep("watched")["status"]["gpus"] == 0)
    counted = release.sweep("watched")["status"]["gpuSeconds"]
    held = [seconds_held(pod) for pod in release.of_sweep("pods", "watched", step="train")]
    print(f"{counted} GPU-seconds were counted, and the pods that are left held {held}.")
    assert sum(held) - 2 * len(held) <= counted <= time.monotonic() - applied
    wait_for("the sweep's counter", lambda: gauge("gpu_seconds_total") == counted)
    wait_for("the owner's", lambda: scraped.value(counter) in (counted - 1, counted))
    [table] = (p for p in DASHBOARDS["seedsweep-sweeps"]["panels"] if p["title"] == "Sweeps")
    rows = scraped.query(table["targets"][0]["expr"].replace("$namespace", "default"))
    assert "seedsweep fetch watched -n default --open" in [row["report"] for row, _ in rows]

    [summary] = json.loads(release.output(status, "summary.json"))["experiments"]
    finished = [row for row in release.results(status) if row["status"] == "ok"]
    for figures, worst in ((summary, -1e30), (summary["other_metrics"][0], 1e30)):
        metric = figures["metric"]
        found = scraped.query(f'seedsweep_score{SWEEP}, metric="{metric}"}}')
        gauges = {labels["statistic"]: value for labels, value in found}
        assert {labels["experiment"] for labels, _ in found} == {NAME}
        scores = [float(row[metric]) for row in finished]
        for percent in (5, 25, 75, 95):
            expected = np.percentile([*scores, worst], percent)
            assert gauges.pop(f"p{percent:02}") == pytest.approx(expected)
        assert len(gauges) >= 16
        assert gauges == {name: figures[name] for name in gauges}
        assert gauge("score_seeds", f'metric="{metric}"') == figures["n"] == 38
    for outcome in ("diverged", "failed"):
        assert gauge("experiment_runs", f'outcome="{outcome}"') == summary[outcome] == 1

    retried = Terminal(release.cluster, tmp_path).seedsweep("retry", "watched", "-w", status=1)
    assert "seedsweep/watched retried" in retried.stdout
    again = release.sweep("watched")["status"]
    assert (again["retries"], again["runs"]) == (2, status["runs"])
    assert [row for row in release.results(again) if row["status"] == "ok"] == finished

    release.cluster.kubectl("delete", "seedsweep/watched")
    wait_for("its series to go", lambda: not scraped.query(f"{SWEEP}}}"))
    assert scraped.value(counter) >= again["gpuSeconds"] - 1 >= counted - 1
