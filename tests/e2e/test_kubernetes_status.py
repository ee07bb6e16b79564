"""The status ConfigMap and the Events, on the real API server."""

import time

import yaml

from tests.rig.helm import Release
from tests.rig.kubernetes import node
from tests.support.kube import CLIQUE
from tests.support.models import file_sink
from tests.support.program import eventually, topocast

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
    # A write can be read before it is in the audit log.
    eventually(lambda: len(cluster.audit(verb="create", resource="configmaps", code=201)) == 2)

    def rest():
        runs = server.status()["discovery"]["runs"]
        eventually(lambda: server.status()["discovery"]["runs"] >= runs + 2)
        # The status is written a second after a change.
        time.sleep(1)

    mark, before = cluster.mark(), status(cluster)
    server.configure(config | {"discoveryTimeout": "4m"})
    eventually(lambda: "reloaded the config" in server.log)
    rest()
    # A reload that takes over a second shows in the status while it lasts.
    eventually(lambda: status(cluster) == before)
    assert {write.name for write in cluster.writes(mark)} <= {"status"}
    mark = cluster.mark()
    rest()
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


def told(cluster, **fields):
    """topocast's Events, as their subject, reason and count."""
    selector = ",".join(f"{key}={value}" for key, value in ({"source": "topocast"} | fields).items())
    paths = ("/api/v1/nodes", "/api/v1/pods", "/api/v1/configmaps")
    # Those of earlier tests are about objects that have gone.
    live = {one["metadata"]["uid"] for path in paths for one in cluster.items(path)}
    found = [
        one
        for one in cluster.items("/api/v1/events", fieldSelector=selector)
        if one["involvedObject"].get("uid") in live
    ]
    return sorted((one["involvedObject"]["name"], one["reason"], one["count"]) for one in found)


def test_nothing_is_told_twice_and_the_notes_are_shown(cluster, serve):
    cluster.create_nodes([node(f"tray{n}", {CLIQUE: "m.0"} if n else {}, gpus=4) for n in range(3)])
    pools = [{"name": "racks", "nodes": "tray[0-2]", "domainSize": 18}]
    config = {"provider": "dra", "statusConfigMap": "status", "sinks": [{"engine": "k8s"}], "pools": pools}
    server = serve(config)
    expected = [("status", reason, 1) for reason in ("CablingFault", "Published")] + [("tray0", "Unplaced", 1)]

    def is_all_that_is_told():
        # Whether the attention list has this beside the fault is not the point here.
        assert [one for one in told(cluster) if one != ("status", "NodesUnplaced", 1)] == expected
        return True

    eventually(is_all_that_is_told)
    assert "short-domain: NVLink domain m.0" in eventually(lambda: status(cluster)["notes"])[0]

    server.stop()
    server.start()
    cluster.create_node("cpu")
    expected = sorted(
        [*expected, ("cpu", "Unplaced", 1), ("status", "NodesWithoutPlace", 1), ("status", "Published", 1)]
    )
    eventually(is_all_that_is_told)
    server.configure(config | {"sinks": []})
    eventually(lambda: "no sinks" in status(cluster)["notes"][0])


def test_the_running_pods_of_a_gang_that_is_split_are_told_once(cluster, serve):
    places = {f"n{n}": {CLIQUE: f"m.{n // 4}", "leaf": f"leaf{n // 4}", "spine": "s"} for n in range(12)}
    cluster.create_nodes(places)
    gpu = {"containers": [{"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": 1}}}]}
    term = {"topologyKey": "leaf", "labelSelector": {"matchLabels": {"team": "near"}}}
    near = {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    daemon = {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "exporter", "uid": "1"}]}
    jobs = {"split": (0, 1, 2), "spared": (1, 2), "wide": (0, 5), "moved": (8, 9), "ended": (0, 1)}
    for job, numbers in jobs.items():
        for n in numbers:
            cluster.create_pod(f"{job}-{n}", f"n{n}", "team", {"job-name": job}, spec=gpu)
    cluster.request("PATCH", "/api/v1/namespaces/team/pods/ended-0/status", {"status": {"phase": "Succeeded"}})
    for n in (0, 1):
        cluster.create_pod(f"exporter-{n}", f"n{n}", "team", spec=gpu, metadata=daemon)
        cluster.create_pod(f"near-{n + 6}", f"n{n + 6}", "team", {"team": "near"}, spec=near)
    provider = {"name": "kubernetes", "params": {"topologyLabels": ["leaf", "spine"], "acceleratorLabel": CLIQUE}}
    release = Release.install({"provider": provider, "config": {"requestAggregationDelay": "100ms"}})
    user, env = release.identity(cluster)
    server = serve(release.config() | {"http": {}}, env)
    server.settled()
    assert not cluster.audit(user=user, resource="pods")

    cluster.patch_node("n0", {CLIQUE: "m.1", "leaf": "leaf1"})
    expected = [(f"split-{n}", "GangSplit", 1) for n in range(3)]
    eventually(lambda: told(cluster, reason="GangSplit") == expected)
    event = events(cluster, "split-1")["GangSplit"]
    assert ("the domain m.0 no longer do: n0 is now in m.1" in event["message"], event["type"]) == (True, "Warning")
    assert event["involvedObject"]["uid"] == cluster.find("/api/v1/namespaces/team/pods/split-1")["metadata"]["uid"]

    # While no server runs, the rack loses another tray, one is renamed whole, and a Node is recabled.
    server.stop()
    cluster.patch_node("n1", {CLIQUE: "m.7"})
    for n in range(8, 12):
        cluster.patch_node(f"n{n}", {CLIQUE: "renamed.0"})
    cluster.patch_node("n6", {"leaf": "leaf0"})
    server.start()
    expected += [(name, "GangSplit", 1) for name in ("near-6", "near-7", "spared-1", "spared-2")]
    eventually(lambda: told(cluster, reason="GangSplit") == sorted(expected))
    assert "the leaf leaf1" in events(cluster, "near-7")["GangSplit"]["message"]
    assert not cluster.audit(user=user, verb="watch", resource="pods") + cluster.audit(user=user, code=403)


def test_a_gang_whose_whole_rack_loses_nvlink_is_told_once_although_the_change_is_held(cluster, serve):
    cluster.create_nodes([node(f"n{n}", {CLIQUE: f"m{n // 4}.0"}, gpus=4) for n in range(12)])
    gpu = {"containers": [{"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": 1}}}]}

    def start(job, *numbers):
        for n in numbers:
            cluster.create_pod(f"{job}-{n}", f"n{n}", labels={"job-name": job}, spec=gpu)
        return [(f"{job}-{n}", "GangSplit", 1) for n in numbers]

    first, split, _ = start("first", 0, 1), start("split", 4, 5), start("spared", 6, 7)
    config = {"provider": "dra", "statusConfigMap": "status", "sinks": [{"engine": "k8s"}], "guard": {"approve": True}}
    server = serve(config)
    server.settled()
    # The driver restarts on one rack, which is within the grace period when another rack splits.
    for n in range(4):
        cluster.patch_node(f"n{n}", {CLIQUE: None})
    cluster.patch_node("n4", {CLIQUE: "m1.1"})
    eventually(lambda: told(cluster, reason="GangSplit") == split)
    cluster.patch_node("n4", {CLIQUE: "m1.0"})

    config["guard"] = {"settle": "0s"}
    server.configure(config)
    eventually(lambda: told(cluster, reason="GangSplit") == first + split)
    assert "the domain m0.0 no longer do: n0 is now in no domain" in events(cluster, "first-0")["GangSplit"]["message"]
    server.stop()
    server.start()
    held = eventually(lambda: server.status()["discovery"]["change"])
    # The labels are held too, so the scheduler may still put a gang there.
    late = start("late", 2, 3)
    assert topocast("accept", held, "--server", server.url).returncode == 0
    eventually(lambda: told(cluster, reason="GangSplit") == first + late + split)


def test_with_no_right_to_pods_a_split_is_only_a_note(cluster, serve):
    cluster.create_nodes({f"n{n}": {CLIQUE: "m.0"} for n in range(2)})
    rules = [{"apiGroups": [""], "resources": ["configmaps", "events", "nodes"], "verbs": ["*"]}]
    env = {"KUBECONFIG": str(cluster.service_account("status", rules=rules)[1])}
    serve({"provider": "dra", "statusConfigMap": "status", "sinks": [{"engine": "k8s"}]}, env).settled()
    cluster.patch_node("n0", {CLIQUE: "other.0"})
    eventually(lambda: "grant topocast the verb list on pods" in str(status(cluster)["notes"]))
    assert "status-failing" not in str(status(cluster)["attention"])
