from pipeline.clients.kubernetes.nodes import node_cache
from tests.support.components import wiring
from tests.support.kube import CLIQUE, open_clients_fixture, running, until  # noqa: F401

GPU = {"pool": "gpu"}


async def reasons_for(cluster, clients, params, change):
    cluster.create_nodes({"a": GPU, "cpu": {}})
    config = {"provider": "dra", "sinks": [{"engine": "k8s"}], "sources": [{"kind": "nodes", "params": params}]}
    source, reasons = wiring(clients, **config).config_feed().sources["nodes"][0], []
    async with running(source.watch, reasons.append):
        cache = await node_cache(clients)
        await cache.filled()
        await change(cache)
        cluster.create_node("last", GPU)
        await until(lambda: "last" in cache.items)
    assert reasons.pop() == "node last came"
    return reasons


async def test_only_what_discovery_reads_triggers(cluster, clients):
    async def change(cache):
        await cache.patch("a", cache.items["a"].uid, {CLIQUE: "our-own-write"}, {})
        cluster.patch_node_status("a", ready=False, heartbeat="2026-01-01T00:00:00Z")
        cluster.patch_node_status("a", ready=True)
        cluster.request("PATCH", "/api/v1/nodes/a", {"spec": {"unschedulable": True}})
        cluster.patch_node("a", {"other": "x"}, {"other": "x"})
        cluster.patch_node("cpu", {CLIQUE: "outside"})
        cluster.patch_node("a", {CLIQUE: "c"})
        cluster.patch_node("a", annotations={"topograph.run/instance": "i-1"})
        cluster.request("PATCH", "/api/v1/nodes/a", {"spec": {"providerID": "aws:///z/i-1"}})
        cluster.patch_node("cpu", GPU)
        cluster.patch_node("cpu", {"pool": None})
        cluster.delete_node("a")

    assert await reasons_for(cluster, clients, {"nodeSelector": GPU}, change) == [
        "node a is ready",
        f"{CLIQUE} changed on node a",
        "topograph.run/instance changed on node a",
        "node a is another instance",
        "node cpu came",
        "node cpu went",
        "node a went",
    ]


async def test_further_labels_and_readiness_can_trigger(cluster, clients):
    async def change(cache):
        cluster.patch_node("a", {"rack": "7"})
        cluster.patch_node_status("a", ready=False)

    reasons = await reasons_for(cluster, clients, {"nodeLabels": ["rack"], "nodeReadiness": True}, change)
    assert reasons == ["rack changed on node a", "node a is not ready"]
