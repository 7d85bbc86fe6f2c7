"""A real Prometheus on loopback, and the dashboards' queries as Grafana would send them."""

import contextlib
import json
import os
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import yaml

from harness import tools
from harness.cluster.release import CHART
from harness.polling import wait_for

DASHBOARDS = sorted((CHART / "files/dashboards").glob("*.json"))
WITH_CRDS = [
    f"--api-versions=monitoring.coreos.com/v1/{kind}"
    for kind in ("ServiceMonitor", "PrometheusRule")
]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(name):
    """`prometheus` or `promtool`."""
    return tools.unpacked("prometheus") / "usr/bin" / name


def monitoring_objects(*options, **monitoring):
    """What the chart makes of these `monitoring` values, by kind."""
    command = (tools.helm(), "template", CHART, "-n", "seedsweep", "--kube-version=1.34.0")
    only = ("--values=-", "--show-only=templates/monitoring.yaml")
    values = json.dumps({"monitoring": monitoring})
    text = tools.run(*command, *only, *options, input=values, env={"KUBECONFIG": os.devnull})
    return {each["kind"]: each for each in yaml.safe_load_all(text) if each}


class Prometheus:
    def __init__(self, url):
        self._url = url

    def ask(self, path, **parameters):
        url = f"{self._url}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            return json.load(_DIRECT.open(url, timeout=30))["data"]
        except urllib.error.HTTPError as error:
            raise RuntimeError(f"{parameters}: {error.read().decode()}") from None

    def query(self, text):
        """Labels and value of each series."""
        found = self.ask("query", query=text)["result"]
        return [(each["metric"], float(each["value"][1])) for each in found]

    def value(self, text):
        return next((value for _, value in self.query(text)), None)

    def problems(self, dashboard, **chosen):
        """The variables and queries of a dashboard that give no number."""
        values, empty = {"__rate_interval": "2m", "__range": "3h"}, []
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                series, label = re.fullmatch(
                    r"label_values\((.*), (\w+)\)", variable["query"]
                ).groups()
                match = {"match[]": _filled(series, values)}
                options = self.ask(f"label/{label}/values", **match)
                values[variable["name"]] = chosen.get(variable["name"], [*options, ""][0])
                if values[variable["name"]] not in options:
                    empty.append(variable["query"])
        for panel in dashboard["panels"]:
            for target in panel.get("targets", []):
                found = self.query(_filled(target["expr"], values))
                if not any(value == value for _, value in found):
                    empty.append(f"{panel['title']}: {target['expr']}")
        return empty


def _filled(query, values):
    def value(match):
        if match["quoted"]:
            return '"{}"'.format(values[match["quoted"]].replace('"', r"\""))
        return values[match["plain"]]

    return re.sub(r"\$\{(?P<quoted>\w+):doublequote\}|\$(?P<plain>[a-z_]\w*)", value, query)


@contextlib.contextmanager
def scraping(folder, target, **job):
    """A Prometheus that scrapes one URL each second. `job` has further settings."""
    address = urllib.parse.urlsplit(target).netloc
    # The Prometheus Operator gives every target these labels.
    labels = {"namespace": "seedsweep", "pod": "seedsweep-operator-0"}
    job |= {"job_name": "operator", "static_configs": [{"targets": [address], "labels": labels}]}
    settings = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (folder / "prometheus.json").write_text(json.dumps(settings))
    options = ["--config.file=prometheus.json", "--storage.tsdb.path=data"]
    command = [program("prometheus"), *options, "--web.listen-address=127.0.0.1:0"]
    log = folder / "prometheus.log"
    with log.open("w") as output, subprocess.Popen(command, cwd=folder, stderr=output) as process:
        try:
            ready = re.compile(r'"Listening on" address=(\S+).*ready to receive', re.DOTALL)
            yield Prometheus(
                f"http://{wait_for('Prometheus', lambda: ready.search(log.read_text()))[1]}"
            )
        finally:
            process.kill()
