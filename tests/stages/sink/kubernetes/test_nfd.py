import pytest
from msgspec.structs import replace

from pipeline.model.pools import Pool
from pipeline.model.topology import Topology
from tests.rig.provision import outside_file
from tests.support.components import make_sink
from tests.support.kube import CLIQUE, deliver, seen, tier, unanswered, wired

API = "/apis/nfd.k8s-sigs.io/v1alpha1/namespaces/nfd"
COMMON = {"app.kubernetes.io/managed-by": "topograph", "topograph.run/engine": "nfd", "topocast/sink": "nfd"}


@pytest.fixture(autouse=True)
def nfd(cluster, monkeypatch):
    cluster.apply(outside_file("crds/nfd-api-crds.yaml"))
    cluster.create_namespace("nfd")
    monkeypatch.setenv("NFD_NAMESPACE", "nfd")
    cluster.create_nodes({"node-a": {}, "n" * 64: {}})


def features(cluster):
    specs = [found["spec"]["features"]["attributes"] for found in cluster.items(f"{API}/nodefeatures")]
    return {spec["system.name"]["elements"]["nodename"]: spec["topograph.network"]["elements"] for spec in specs}


def groups(cluster):
    notes = [found["metadata"]["annotations"] for found in cluster.items(f"{API}/nodefeaturegroups")]
    return {note["topograph.run/label-value"]: note["topograph.run/label-key"] for note in notes}


async def test_objects_have_topographs_names_and_are_written_only_on_change(cluster, clients):
    sink, topology = make_sink("nfd", clients=clients), wired(**{"node-a": "leaf-12/d/r", "n" * 64: "leaf-12"})
    plan = await deliver(sink, topology)
    assert plan.output == "OK nodeFeatures=1 nodeFeatureGroups=3\n"
    assert "n" * 64 in plan.warnings[0]
    feature = cluster.find(f"{API}/nodefeatures/topograph-node-node-a-66570ff0")
    assert feature["metadata"]["labels"] == COMMON | {
        "topocast/installation": await sink.engine.context.installation(),
        "topograph.run/resource": "nodefeature",
        "nfd.node.kubernetes.io/node-name": "node-a",
    }
    assert features(cluster) == {
        "node-a": {"fabric-tier-0": "leaf-12", "accelerator-domain": "d", "accelerator-sub-domain": "r"}
    }
    group = cluster.find(f"{API}/nodefeaturegroups/topograph-fabric-tier-0-leaf-12-e4a19be5")
    match = {"feature": "topograph.network", "matchExpressions": {"fabric-tier-0": {"op": "In", "value": ["leaf-12"]}}}
    assert group["spec"] == {"featureGroupRules": [{"name": "fabric-tier-0 equals leaf-12", "matchFeatures": [match]}]}
    assert not (await deliver(make_sink("nfd", clients=clients), topology)).changes
    await deliver(sink, wired(**{"node-a": "leaf-12"}))
    assert (features(cluster), groups(cluster)) == ({"node-a": {"fabric-tier-0": "leaf-12"}}, {"leaf-12": tier(0)})


async def test_clean_up_spares_other_sinks_and_a_selector_that_matches_nothing(cluster, clients):
    cluster.create_nodes({"a": {"pool": "x", CLIQUE: "c"}, "b": {"pool": "y"}, "c": {}})
    first, second = (
        make_sink(
            "nfd", {"nodeSelector": {"pool": pool}, "acceleratorDomainSourceLabel": CLIQUE}, pool, clients=clients
        )
        for pool in "xy"
    )
    topology = wired(a="l1 s/d/r", b="l2 s")
    for sink in (first, second):
        await deliver(sink, topology)
    assert not (await deliver(first, topology)).changes
    assert features(cluster)["a"] == {"fabric-tier-0": "l1", "fabric-tier-1": "s", "accelerator-domain": "c"}
    assert groups(cluster) == {"l1": tier(0), "l2": tier(0), "s": tier(1), "c": CLIQUE}
    mistyped = make_sink("nfd", {"nodeSelector": {"pool": "xx"}}, "x", clients=clients)
    assert (await mistyped.deliver(topology)).status == 502
    await deliver(make_sink("nfd", {"cleanup": False}, "x", clients=clients), wired(c="l3"))
    assert sorted(features(cluster)) == ["a", "b", "c"]


async def test_an_edit_made_between_plan_and_apply_is_still_undone(cluster, clients):
    sink, topology = make_sink("nfd", clients=clients), wired(**{"node-a": "l2"})
    await deliver(sink, wired(**{"node-a": "l1"}))
    plan = await sink.engine.plan(topology)
    path = f"{API}/nodefeatures/topograph-node-node-a-66570ff0"
    cluster.request("PATCH", path, {"spec": {"labels": {"a": "b"}}})
    await sink.engine.apply(plan.changes)
    await deliver(sink, topology)
    assert list(cluster.find(path)["spec"]) == ["features"]


async def test_an_object_that_the_watch_cannot_see_is_taken_over(cluster, clients, monkeypatch):
    bare = {"metadata": {"name": "topograph-node-node-a-66570ff0"}, "spec": {"labels": {"a": "b"}}}
    cluster.apply({"apiVersion": "nfd.k8s-sigs.io/v1alpha1", "kind": "NodeFeature"} | bare, namespace="nfd")
    sink, topology = make_sink("nfd", clients=clients), wired(**{"node-a": "l"})
    await deliver(sink, topology)
    assert features(cluster) == {"node-a": {"fabric-tier-0": "l"}}
    monkeypatch.setenv("NFD_NAMESPACE", " ")
    failure = await sink.deliver(topology)
    assert (failure.status, "NFD_NAMESPACE" in failure.message) == (502, True)


async def test_a_name_with_no_node_is_skipped_until_the_node_comes(cluster, clients):
    sink, topology = make_sink("nfd", clients=clients), wired(**{"node-a": "l1", "late": "l2"})
    await deliver(sink, topology)
    assert (list(features(cluster)), list(groups(cluster))) == (["node-a"], ["l1"])
    cluster.create_node("late")
    await seen(clients, lambda nodes: "late" in nodes)
    await deliver(sink, topology)
    assert features(cluster).keys() == {"node-a", "late"}


async def test_groups_can_be_turned_off_and_an_empty_topology_leaves_nothing(cluster, clients):
    topology = wired(**{"node-a": "l/d"})
    await deliver(make_sink("nfd", clients=clients), topology)
    sink = make_sink("nfd", {"groups": False}, clients=clients)
    await deliver(sink, topology)
    assert (list(features(cluster)), groups(cluster)) == (["node-a"], {})
    await deliver(sink, Topology())
    assert not features(cluster)


async def test_an_unknown_facet_stays_as_it_is_while_the_other_changes(cluster, clients):
    await deliver(make_sink("nfd", clients=clients), wired(**{"node-a": "l s/d1"}))
    plan = await deliver(make_sink("nfd", clients=clients), unanswered("fabric", wired(**{"node-a": "outdated/d2"})))
    assert "waiting for the fabric" in plan.pending
    assert features(cluster) == {"node-a": {"fabric-tier-0": "l", "fabric-tier-1": "s", "accelerator-domain": "d2"}}
    assert groups(cluster).keys() == {"l", "s", "d2"}


async def test_a_pool_limits_the_features_and_the_groups(cluster, clients):
    cluster.create_node("node-b")
    topology = replace(wired(**{"node-a": "l1", "node-b": "l2"}), pools=(Pool("racks", frozenset({"node-b"})),))
    await deliver(make_sink("nfd", {"pool": "racks"}, clients=clients), topology)
    assert (features(cluster), groups(cluster)) == ({"node-b": {"fabric-tier-0": "l2"}}, {"l2": tier(0)})
