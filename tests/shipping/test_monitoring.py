"""The alert rules and the dashboard, judged by Prometheus's own tool and against a running server's metrics."""

import json
import re
import subprocess

import yaml

from tests.rig.promtool import promtool
from tests.support.program import ROOT

ALERTS = ROOT / "config/monitoring/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "config/monitoring/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
# For each alert, a series, its value when all is well, and its value in trouble.
CAUSES = {
    "TopocastSinkFailing": ('topocast_sink_state{sink="slurm",state="failing"}', 0, 1),
    "TopocastSinkStale": ('topocast_sink_lag_seconds{sink="slurm"}', 60, 1000),
    "TopocastChangeHeld": ('topocast_discovery_state{state="held"}', 0, 1),
    "TopocastNodesUnplaced": ('topocast_nodes{state="unplaced"}', 0, 3),
    "TopocastDiscoveryFailing": ('topocast_discovery_state{state="failing"}', 0, 1),
    "TopocastDiscoveryDegraded": ('topocast_discovery_state{state="degraded"}', 0, 1),
    "TopocastConfigRefused": ("topocast_config_ok", 1, 0),
    "TopocastNoLeader": ("topocast_leader", 1, 0),
}


def check(folder, document, *command):
    (folder / "input.yaml").write_text(yaml.safe_dump(document))
    done = subprocess.run([promtool(), *command, folder / "input.yaml"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_for_its_own_cause_alone(tmp_path):
    def firing(time, alerts):
        samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts]
        return {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": time, "exp_samples": samples}

    def case(alert):
        series = [
            {"series": name, "values": f"{good}x70 {bad if cause == alert else good}x70"}
            for cause, (name, good, bad) in CAUSES.items()
        ]
        return {
            "interval": "1m",
            "input_series": series,
            "promql_expr_test": [firing("71m", []), firing("140m", [alert])],
        }

    check(tmp_path, {"rule_files": [str(ALERTS)], "tests": [case(rule["alert"]) for rule in RULES]}, "test", "rules")


def test_the_dashboards_queries_parse(tmp_path):
    rules = [{"record": f"panel:{index}", "expr": query} for index, query in enumerate(QUERIES)]
    check(tmp_path, {"groups": [{"name": "dashboard", "rules": rules}]}, "check", "rules")


def test_the_server_exposes_every_series_that_they_name(serve):
    sink = {"name": "slurm", "engine": "graph", "params": {"topologyConfigPath": "graph.json"}}
    server = serve({"provider": "test", "sinks": [sink]})
    server.settled()
    exposed = {line.rpartition(" ")[0] for line in server.call("/metrics")[1].splitlines() if not line.startswith("#")}

    assert {name for name, _, _ in CAUSES.values()} <= exposed
    named = set(re.findall(r"topocast_\w+", " ".join([*QUERIES, *(rule["expr"] for rule in RULES)])))
    assert named <= {series.partition("{")[0] for series in exposed}
