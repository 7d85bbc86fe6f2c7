"""The ServiceMonitor, the alert rules and the dashboards' ConfigMap, as Helm renders them."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from harness import prometheus, tools
from seedsweep_core.status import Phase, Reason
from seedsweep_operator.metrics import store_space
from seedsweep_operator.metrics.gauges import FAMILIES

UNIT_TESTS = Path(__file__).with_name("alerts.test.yaml")


def render(*options, **monitoring):
    try:
        return prometheus.monitoring_objects(*options, **monitoring)
    except tools.UnavailableError as reason:
        pytest.skip(str(reason))


def rules(objects):
    return objects["PrometheusRule"]["spec"]["groups"][0]["rules"]


def test_each_alert_passes_its_unit_tests(promtool, tmp_path):
    objects = render(*prometheus.WITH_CRDS)
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(objects["PrometheusRule"]["spec"]))
    promtool("test", "rules", shutil.copy(UNIT_TESTS, tmp_path))
    cases = [
        c for t in yaml.safe_load(UNIT_TESTS.read_text())["tests"] for c in t["alert_rule_test"]
    ]
    fired = {case["alertname"] for case in cases if "exp_alerts" in case}
    assert fired == {rule["alert"] for rule in rules(objects)}


def test_the_alerts_use_names_that_the_operator_serves():
    queries = " ".join(rule["expr"] for rule in rules(render(*prometheus.WITH_CRDS)))
    served = {*FAMILIES, *store_space.FAMILIES}
    assert {*re.findall(r"seedsweep_(\w+)", queries)} - served == {"reconcile_errors_total"}
    for label, kind in {"phase": Phase, "reason": Reason}.items():
        named = "|".join(re.findall(rf'{label}[=!~]+"(.*?)"', queries)).split("|")
        assert {*named} <= {each.value for each in kind}


def test_monitors_come_with_the_prometheus_operator_or_on_request():
    assert {*render()} == {"ConfigMap"}
    assert {*render(*prometheus.WITH_CRDS)} == {"ConfigMap", "ServiceMonitor", "PrometheusRule"}
    assert {*render(*prometheus.WITH_CRDS, alerts={"enabled": False})} == {
        "ConfigMap",
        "ServiceMonitor",
    }
    only_monitor = render(serviceMonitor={"enabled": True}, dashboards={"enabled": False})
    assert {*only_monitor} == {"ServiceMonitor"}


def test_labels_and_times_can_be_set():
    release = {"labels": {"release": "stack"}}
    alerts = release | {"alertLabels": {"team": "ml", "severity": "info"}, "stalledAfter": "9h"}
    objects = render(
        *prometheus.WITH_CRDS, serviceMonitor=release, alerts=alerts, dashboards={"namespace": "ui"}
    )
    for kind in ("ServiceMonitor", "PrometheusRule"):
        assert objects[kind]["metadata"]["labels"]["release"] == "stack"
    assert all(rule["labels"] == alerts["alertLabels"] for rule in rules(objects))
    assert {r["alert"]: r.get("for") for r in rules(objects)}["SeedSweepStalled"] == "9h"
    assert objects["ConfigMap"]["metadata"]["namespace"] == "ui"


def test_the_sidecar_gets_each_dashboard_unchanged():
    config = render()["ConfigMap"]
    assert config["metadata"]["labels"]["grafana_dashboard"] == "1"
    given = {name: json.loads(text) for name, text in config["data"].items()}
    assert given == {file.name: json.loads(file.read_text()) for file in prometheus.DASHBOARDS}
