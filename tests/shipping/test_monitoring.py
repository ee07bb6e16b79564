"""The alert rules and the dashboard, judged by Prometheus's own tool and against a running server's metrics."""

import json
import re
import subprocess

import yaml

from tests.rig.helm import NAMESPACE, Release
from tests.rig.promtool import promtool
from tests.support.program import ROOT

ALERTS = ROOT / "config/monitoring/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "config/monitoring/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
# For each alert, a series, its value when all is well, and its value in trouble.
CAUSES = {
    "TopocastNeedsAttention": ('topocast_attention{kind="held"}', 0, 1),
    "TopocastCablingFault": ('topocast_problems{kind="slow-link",severity="fault"}', 0, 2),
    "TopocastNoLeader": ("topocast_leader", 1, 0),
}


def check(folder, document, *command):
    (folder / "input.yaml").write_text(yaml.safe_dump(document))
    done = subprocess.run([promtool(), *command, folder / "input.yaml"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def case(series, alerts):
    """Each series has one value for 70 minutes, in which nothing may fire, and then another."""

    def firing(time, names):
        samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names]
        return {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": time, "exp_samples": samples}

    inputs = [{"series": name, "values": f"{first}x70 {then}x70"} for name, (first, then) in series.items()]
    return {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing("71m", []), firing("140m", alerts)]}


def test_each_alert_fires_for_its_own_cause_alone(tmp_path):
    harmless = {
        'topocast_problems{kind="separate",severity="note"}': (1, 1),
        'topocast_nodes{state="unplaced"}': (3, 3),
    }
    healthy = {name: (good, good) for name, good, _ in CAUSES.values()} | harmless
    cases = [case(healthy | {name: (good, bad)}, [alert]) for alert, (name, good, bad) in CAUSES.items()]
    check(tmp_path, {"rule_files": [str(ALERTS)], "tests": cases}, "test", "rules")


def test_an_alert_fires_when_every_replica_of_one_installation_is_down(tmp_path):
    first, second, other = (f'topocast_leader{{namespace="{name[0]}",pod="{name}"}}' for name in ("a1", "a2", "b1"))
    down = {first: (1, "_"), second: (0, "_")}
    never_seen = case({"up": (0, 0)}, ["TopocastDown"])
    del never_seen["promql_expr_test"][0]
    cases = [
        case(down | {second: (0, 1)}, []),
        case(down, ["TopocastDown"]),
        case(down | {other: (1, 1)}, ["TopocastDown"]),
        never_seen,
    ]
    check(tmp_path, {"rule_files": [str(ALERTS)], "tests": cases}, "test", "rules")


def test_the_charts_rules_heed_only_their_own_release(tmp_path):
    release = Release.render({"prometheusRule": {"enabled": True}, "serviceMonitor": {"enabled": True}})
    (rules := tmp_path / "rules.yaml").write_text(yaml.safe_dump(release.one("PrometheusRule")["spec"]))

    def of(service, series):
        name, _, labels = series.removesuffix("}").partition("{")
        return f'{name}{{namespace="{NAMESPACE}",service="{service}",{labels}}}'

    leader = of(release.one("Service")["metadata"]["name"], "topocast_leader")
    theirs = {of("other", name): (1, 1) for name, _, _ in CAUSES.values()}
    cases = [case(theirs | {leader: (1, "_")}, ["TopocastDown"])]
    for alert, (name, good, bad) in CAUSES.items():
        cases.append(case(theirs | {leader: (1, 1)} | {of("topocast", name): (good, bad)}, [alert]))
    check(tmp_path, {"rule_files": [str(rules)], "tests": cases}, "test", "rules")


def test_the_dashboards_queries_parse(tmp_path):
    rules = [{"record": f"panel:{index}", "expr": query} for index, query in enumerate(QUERIES)]
    check(tmp_path, {"groups": [{"name": "dashboard", "rules": rules}]}, "check", "rules")


def test_the_server_exposes_every_series_that_they_name(serve):
    sink = {"name": "slurm", "engine": "graph", "params": {"topologyConfigPath": "graph.json"}}
    server = serve({"provider": "test", "sinks": [sink]})
    server.settled()
    text = server.call("/metrics")[1]
    # A family may have no series while all is well.
    exposed = set(re.findall(r"^(?:# TYPE )?(topocast_\w+)", text, re.MULTILINE))
    named = set(re.findall(r"topocast_\w+", " ".join([*QUERIES, *(rule["expr"] for rule in RULES)])))
    assert named <= exposed
