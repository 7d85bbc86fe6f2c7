"""Writes the chart's Grafana dashboards: `python monitoring/dashboards.py [FOLDER]`.

Every query aggregates, because a restart of the operator changes its `pod` and `instance` labels.
"""

import sys
from pathlib import Path

from grafana_foundation_sdk.builders.dashboard import Dashboard, Row
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue
from panels import Column, bars, board, choice, graph, table, tile

FOLDER = Path(__file__).resolve().parent.parent / "charts/seedsweep/files/dashboards"

_SCORES = {
    "mean": "mean",
    "std": "std",
    "min": "min",
    "5%": "p05",
    "median": "median",
    "95%": "p95",
    "max": "max",
    "CVaR": "cvar",
}
_SHAPE = {
    "skewness": "skewness",
    "bad outliers": "underperforming",
    "good outliers": "overperforming",
    "normality p": "shapiro_p",
}
# Grafana's own three digits would hide most spreads.
_FINE: dict[str, object] = {"decimals": 5}
_ROUNDS = "With `until`, this covers only the runs requested so far."
_PROGRESS = "The fraction done. A model's unfinished runs count by their epochs. " + _ROUNDS
_TIME_LEFT = "The estimated training time left, at the current pace. " + _ROUNDS
_GPU_TIME = "The time that each pod has had a node, multiplied by its GPUs."
_WAITS = "`kubectl describe seedsweep` gives the cause and the fix."


def _with_command(query: str, label: str) -> str:
    """Adds a label with the command that opens each sweep's report."""
    joined = f'label_join({query}, "{label}", " -n ", "sweep", "namespace")'
    return f'label_replace({joined}, "{label}", "seedsweep fetch $1 --open", "{label}", "(.+)")'


def all_sweeps() -> Dashboard:
    def each(name: str, *matchers: str, by: str = "") -> str:
        selector = ", ".join(['namespace=~"$namespace"', *matchers])
        return f"max by (namespace, sweep{by and f', {by}'}) (seedsweep_{name}{{{selector}}})"

    def in_phases(phases: str) -> str:
        return "sum({})".format(each("phase", f'phase=~"{phases}"'))

    active = each("phase", 'phase=~"Preparing|Training|Analyzing"')
    gauge = {"unit": "percentunit", "min": 0, "max": 1, "custom.cellOptions": {"type": "gauge"}}
    columns = [
        Column("", _with_command(f"{each('phase', by='phase')} == 1", "report")),
        Column("", each("waiting", by="reason")),
        Column("progress", each("progress_ratio"), gauge),
        Column("time left", each("time_left_seconds"), {"unit": "s"}),
        *(Column(name, each("runs", f'state="{name}"')) for name in ("done", "failed", "missing")),
        Column("GPU-hours", f"{each('gpu_seconds_total')} / 3600", {"decimals": 1}),
        Column("preemptions", each("preemptions_total")),
    ]
    fields = "&".join(f"var-{name}=${{__data.fields.{name}}}" for name in ("namespace", "sweep"))
    link = {"title": "Open", "url": f"/d/seedsweep-sweep?${{datasource:queryparam}}&{fields}"}
    labels = ["sweep", "namespace", "phase", "reason", "report"]
    meaning = "`reason` says why a sweep is waiting. `report` is the command that shows its report."
    # Grafana's inspector lets a user copy the whole command.
    roomy = [DynamicConfigValue("custom.width", 400), DynamicConfigValue("custom.inspect", True)]
    sweeps = table("Sweeps", meaning, labels, columns).override_by_name("report", roomy)
    progress = {"{{namespace}}/{{sweep}}": each("progress_ratio")}
    return _with_usage(
        board("sweeps", "All sweeps")
        .with_variable(choice("namespace", "seedsweep_phase", several=True))
        .with_panel(tile("Active", "Preparing, training or analysing.", f"sum({active})"))
        .with_panel(tile("Waiting", _WAITS, f"sum({each('waiting')})", alarming=True))
        .with_panel(tile("Failed", "Sweeps that failed.", in_phases("Failed"), alarming=True))
        .with_panel(tile("Complete", "Sweeps with every run stored.", in_phases("Complete")))
        .with_panel(tile("Training pods", "Running now.", f"sum({each('training_pods')})"))
        .with_panel(tile("GPU-hours", _GPU_TIME, f"sum({each('gpu_seconds_total')}) / 3600"))
        .with_panel(sweeps.override_by_name("sweep", [DynamicConfigValue("links", [link])]))
        .with_panel(graph("Progress", _PROGRESS, progress, "percentunit", 24).min(0).max(1))
    )


def _with_usage(dashboard: Dashboard) -> Dashboard:
    def counter(end: str) -> str:
        series = 'seedsweep_owner_gpu_seconds_total{namespace=~"$namespace"}'
        return f"{end} by (namespace, owner) ({end}_over_time({series}[$__range]))"

    held = 'max by (namespace, owner) (seedsweep_owner_gpus{namespace=~"$namespace"})'
    # Unlike increase(), this includes what a new operator counted for the time when none ran.
    columns = [
        Column("GPUs now", held),
        Column("GPU-hours", f"({counter('max')} - {counter('min')}) / 3600", {"decimals": 1}),
        Column("GPU-hours in all", f"{counter('max')} / 3600", {"decimals": 1}),
    ]
    meaning = "`GPU-hours` covers the chosen time range. Deleted sweeps are included."
    by_namespace = {"{{namespace}}": f"sum by (namespace) ({held})"}
    by_owner = {"{{namespace}}/{{owner}}": held}
    holding = "The GPUs that the sweeps' pods hold."
    return (
        dashboard.with_row(Row("GPU use"))
        .with_panel(graph("GPUs by namespace", holding, by_namespace, width=12).min(0).decimals(0))
        .with_panel(graph("GPUs by owner", holding, by_owner, width=12).min(0).decimals(0))
        .with_panel(table("GPU time", meaning, ["namespace", "owner"], columns))
    )


def _series(name: str, *matchers: str) -> str:
    selector = ", ".join(['namespace="$namespace"', 'sweep="$sweep"', *matchers])
    return f"seedsweep_{name}{{{selector}}}"


def _of_sweep(name: str, *matchers: str, by: str = "") -> str:
    return f"max{by and f' by ({by}) '}({_series(name, *matchers)})"


def one_sweep() -> Dashboard:
    phase, wait = _of_sweep("phase", by="phase"), _of_sweep("waiting", by="reason")
    failed = _of_sweep("runs", 'state="failed"')
    progress, left = _of_sweep("progress_ratio"), _of_sweep("time_left_seconds")
    command = _with_command(_of_sweep("phase", by="namespace, sweep"), "report")
    runs = {"{{state}}": _of_sweep("runs", by="state")}
    pods = {
        "training pods": _of_sweep("training_pods"),
        "preemptions": _of_sweep("preemptions_total"),
        "retries": _of_sweep("retries_total"),
    }
    return _with_scores(
        board("sweep", "One sweep")
        .with_variable(choice("namespace", "seedsweep_phase"))
        .with_variable(choice("sweep", 'seedsweep_phase{namespace="$namespace"}'))
        .with_panel(tile("Phase", "The sweep's current stage.", f"{phase} == 1", label="phase"))
        .with_panel(tile("Waits for", _WAITS, wait, label="reason", alarming=True))
        .with_panel(tile("Done", _PROGRESS, progress, "percentunit"))
        .with_panel(tile("Time left", _TIME_LEFT, left, "s"))
        .with_panel(
            tile("Failed runs", "`seedsweep logs` shows their output.", failed, alarming=True)
        )
        .with_panel(tile("GPU-hours", _GPU_TIME, f"{_of_sweep('gpu_seconds_total')} / 3600"))
        .with_panel(
            tile("Report", "Run this to see the report.", command, label="report", width=24).height(
                2
            )
        )
        .with_panel(graph("Progress", _PROGRESS, {"done": progress}, "percentunit").min(0).max(1))
        .with_panel(
            graph("Runs", "Runs by state. Diverged runs count as done.", runs).min(0).decimals(0)
        )
        .with_panel(
            graph("Pods", "Preemptions and retries are running totals.", pods).min(0).decimals(0)
        )
    )


def _with_scores(dashboard: Dashboard) -> Dashboard:
    # These two names are the users' own, and may hold quotes.
    metric, experiment = "metric=${metric:doublequote}", "experiment=${experiment:doublequote}"

    def statistic(name: str) -> str:
        return _of_sweep("score", metric, f'statistic="{name}"', by="experiment")

    def outcome(name: str) -> Column:
        runs = _of_sweep("experiment_runs", f'outcome="{name}"', by="experiment")
        return Column(name, f"{runs} and on (experiment) {seeds.query}")

    def binned(name: str) -> str:
        return _of_sweep(f"score_bin_{name}", metric, experiment, by="bin")

    seeds = Column("seeds", _of_sweep("score_seeds", metric, by="experiment"))
    columns = [seeds, outcome("diverged"), outcome("failed")]
    columns += [Column(title, statistic(name), _FINE) for title, name in _SCORES.items()]
    columns += [Column(title, statistic(name)) for title, name in _SHAPE.items()]
    meaning = "Statistics across seeds. CVaR is the mean score of the worst runs."
    interim = _of_sweep("scores_interim")
    state = " or ".join(
        f'label_replace({interim} == {value}, "state", "{word}", "", "")'
        for value, word in enumerate(["Final", "Interim"])
    )
    histogram = bars(
        "$experiment",
        "A histogram of the scores. Diverged runs are left out.",
        "bin",
        Column("score", binned("center"), _FINE),
        Column("runs", binned("runs")),
    )
    means, spreads = ({"{{experiment}}": statistic(name)} for name in ("mean", "std"))
    updated = "This is updated with each interim report."
    return (
        dashboard.with_variable(choice("metric", _series("score_seeds")))
        .with_variable(choice("experiment", _series("score_bin_runs", metric), several=True))
        .with_row(Row("Robustness of $metric"))
        .with_panel(table("Robustness", meaning, ["experiment"], columns))
        .with_panel(
            tile(
                "Statistics", "They are interim until the sweep ends.", state, label="state"
            ).height(8)
        )
        .with_panel(graph("Mean", updated, means, "none", 10))
        .with_panel(graph("Standard deviation", updated, spreads, "none", 10).min(0))
        .with_row(Row("Distribution of $metric"))
        .with_panel(histogram.repeat("experiment").repeat_direction("h").max_per_row(3))
    )


def operator() -> Dashboard:
    def process(series: str) -> str:
        return f"max({series} and on (job, instance) seedsweep_reconcile_errors_total)"

    def rate(name: str, by: str = "") -> str:
        return f"sum{by and f' by ({by}) '}(rate(seedsweep_{name}[$__rate_interval]))"

    def quantile(share: float, name: str, by: str = "le") -> str:
        return f"histogram_quantile({share}, {rate(f'{name}_duration_seconds_bucket', by)})"

    up = "count(seedsweep_reconcile_errors_total) or vector(0)"
    age = f"time() - {process('process_start_time_seconds')}"
    sweeps = "count(max by (namespace, sweep) (seedsweep_phase)) or vector(0)"
    times = {"median": quantile(0.5, "reconcile"), "95%": quantile(0.95, "reconcile")}
    passes = {
        "all": rate("reconcile_duration_seconds_count"),
        "with an error": rate("reconcile_errors_total"),
    }
    latency = {"{{operation}}": f"{quantile(0.95, 'store_request', 'le, operation')} > 0"}
    requests = {
        "all": rate("store_request_duration_seconds_count"),
        "failed": rate("store_errors_total"),
    }
    memory = {"resident": process("process_resident_memory_bytes")}
    cpu = {"cores": process("rate(process_cpu_seconds_total[$__rate_interval])")}
    return (
        board("operator", "Operator")
        .with_panel(tile("Operators", "How many operators Prometheus can reach.", up, width=8))
        .with_panel(tile("Up for", "The time since the operator last started.", age, "s", width=8))
        .with_panel(tile("Sweeps", "All sweeps, including finished ones.", sweeps, width=8))
        .with_panel(
            graph("Reconcile time", "How long one pass over a sweep takes.", times, "s", 12)
        )
        .with_panel(
            graph("Passes", "Passes over sweeps. The operator logs each error.", passes, "ops", 12)
        )
        .with_panel(
            graph("Store latency", "The 95th percentile of request times.", latency, "s", 12)
        )
        .with_panel(
            graph(
                "Store requests", "The operator's requests, not the pods'.", requests, "reqps", 12
            )
        )
        .with_panel(graph("Memory", "The operator's resident memory.", memory, "bytes", 12).min(0))
        .with_panel(graph("CPU", "The cores that the operator uses.", cpu, width=12).min(0))
    )


def main(folder: Path) -> None:
    encoder = JSONEncoder(sort_keys=True, indent=1)
    for builder in (all_sweeps(), one_sweep(), operator()):
        dashboard = builder.build()
        for number, panel in enumerate(dashboard.panels or (), 1):
            panel.id_val = number
        for variable in dashboard.templating.list_val or ():
            # The SDK gives every variable these, though only intervals have them in the schema.
            variable.auto = variable.auto_count = variable.auto_min = None
        (folder / f"{dashboard.uid}.json").write_text(encoder.encode(dashboard) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else FOLDER)
