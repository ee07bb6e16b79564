"""The status ConfigMap and the Events, on the real API server."""

import time

import yaml

from tests.support.kube import CLIQUE
from tests.support.models import file_sink
from tests.support.program import eventually

STATUS = "/api/v1/namespaces/default/configmaps/status"


def status(cluster):
    return yaml.safe_load((cluster.find(STATUS) or {})["data"]["status.yaml"])


def events(cluster, name):
    found = cluster.items("/api/v1/events", fieldSelector=f"involvedObject.name={name}")
    return {event["reason"]: event for event in found}


def test_it_follows_the_cluster_and_writes_nothing_at_rest(cluster, serve):
    # The API server is shared with earlier tests, and it records events of its own.
    earlier = {event["metadata"]["uid"] for event in cluster.items("/api/v1/events")}
    cluster.create_nodes({f"n{n}": {CLIQUE: f"m.{n // 2}"} for n in range(4)} | {"cpu": {}})
    sources = [{"kind": "nodes"}, {"kind": "interval", "params": {"every": "1s"}}]
    config = {"provider": "dra", "statusConfigMap": "status", "sinks": [{"engine": "k8s"}], "sources": sources}
    server = serve(config)
    eventually(lambda: status(cluster)["status"] == "ok")
    assert status(cluster)["nodes"] == {"placed": 4, "unplaced": 1}
    assert eventually(lambda: events(cluster, "cpu"))["Unplaced"]["type"] == "Normal"

    uid = cluster.patch_node("n0", {CLIQUE: "m.1"})["metadata"]["uid"]
    moved = eventually(lambda: events(cluster, "n0"))["TopologyChanged"]
    assert (moved["message"], moved["involvedObject"]["uid"]) == ("Moved from domain m.0 to domain m.1.", uid)
    eventually(lambda: status(cluster)["sinks"]["k8s"]["revision"] == 2)
    cluster.request("DELETE", STATUS)
    eventually(lambda: status(cluster)["revision"] == 2)

    mark = cluster.mark()
    server.configure(config | {"discoveryTimeout": "4m"})
    eventually(lambda: "reloaded the config" in server.log)
    runs = server.status()["discovery"]["runs"]
    eventually(lambda: server.status()["discovery"]["runs"] >= runs + 2)
    # The status is written a second after a change.
    time.sleep(1)
    assert cluster.writes(mark) == []
    own = [one for one in cluster.items("/api/v1/events") if "topocast" in str(one.get("source"))]
    assert [one["message"] for one in own if one["type"] != "Normal" and one["metadata"]["uid"] not in earlier] == []
    assert "TopologyChanged" in {one["reason"] for one in own}


def test_a_missing_right_to_events_needs_attention_and_loses_nothing(cluster, serve):
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "list", "watch", "patch"]}]
    env = {"KUBECONFIG": str(cluster.service_account("status", rules=rules)[1])}
    serve(
        {"provider": "test", "statusConfigMap": "status", "sinks": [file_sink("tree", "slurm", "topology.conf")]}, env
    )
    eventually(lambda: "grant topocast the verb get on events" in str(status(cluster)["attention"]))
    cluster.service_account("status", rules=[*rules, {"apiGroups": [""], "resources": ["events"], "verbs": ["*"]}])
    eventually(lambda: status(cluster)["status"] == "ok")
    assert "Published" in events(cluster, "status")
