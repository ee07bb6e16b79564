import pytest
import yaml

from pipeline.errors import InputError
from pipeline.state.store import StateStore
from stages.sink.kubernetes.pool_levels import PoolSplitter
from tests.rig.provision import outside_file
from tests.support.components import make_sink, wiring
from tests.support.kube import CLIQUE, DOMAIN, HOSTNAME, SUB_DOMAIN, deliver, tier, wired

KUEUE = "/apis/kueue.x-k8s.io/v1beta2/topologies"
KAI = "/apis/kai.scheduler/v1alpha1/topologies"
LEAF, SPINE = tier(0), tier(1)


def linked(clients, engine, params=None, labels=None):
    sinks = [{"engine": "k8s", "params": labels or {}}, {"engine": engine, "params": {"name": "t"} | (params or {})}]
    return wiring(clients, provider="test", sinks=sinks).config_feed().sinks[1]


def levels(cluster, path):
    return [level["nodeLabel"] for level in cluster.find(f"{path}/t")["spec"]["levels"]]


@pytest.mark.parametrize(
    ("nodes", "params", "expected", "warning"),
    [
        ({"a": "l1 s/d1", "b": "l1 s/d2", "c": "l2 s/d3"}, {}, [SPINE, LEAF, DOMAIN], ""),
        ({"a": "l1 s/d1/r1", "b": "l2 s/d1/r2", "c": "l3 s/d2/r1"}, {}, [SPINE, DOMAIN, LEAF, SUB_DOMAIN], ""),
        ({"a": "l1 s1/d", "b": "l2 s2/d"}, {}, [DOMAIN, SPINE, LEAF], ""),
        ({"a": "/d1", "b": "/d2"}, {}, [DOMAIN], ""),
        ({"a": "l1 s/d1", "b": "l2 s/d1", "c": "l2 s/d2"}, {}, [SPINE, DOMAIN, LEAF], f"{LEAF} crosses {DOMAIN}"),
        ({"a": "l1 s", "b": "l2"}, {}, [LEAF], "set padTiers"),
        ({"a": "l1 s", "b": "l2"}, {"padTiers": True}, [SPINE, LEAF], ""),
        ({"a": "l1/d", "b": "l1"}, {}, [LEAF, DOMAIN], "leaves out 1 node (b)"),
        ({"a": "l1 s", "b": "l1 s", "c": "l2"}, {}, [SPINE, LEAF], "leaves out 1 node (c)"),
        ({"a": "l1/d", "b": "/d"}, {}, [LEAF, DOMAIN], "leaves out 1 node (b)"),
        ({"a": "l s c"}, {"fabricLabels": ["x/leaf", "x/spine"]}, ["x/spine", "x/leaf"], ""),
    ],
)
async def test_levels_run_widest_first_with_the_domain_where_it_nests(nodes, params, expected, warning):
    labelling = await make_sink("k8s", params).engine.labelling(wired(**nodes))
    [pool] = PoolSplitter().pools(labelling, wired(**nodes), finds_domains=True)
    found = pool.levels()
    assert found == [*expected, HOSTNAME]
    warnings = " ".join(labelling.omissions(found) + labelling.losses(found))
    assert warning in warnings if warning else not warnings


async def test_immutable_levels_outlast_a_move_and_a_real_change_says_what_to_do(cluster, clients):
    cluster.apply(outside_file("crds/kueue.x-k8s.io_topologies.yaml"))
    sink = linked(clients, "kueue")
    await deliver(sink, wired(a="l1/d1", b="l1/d1", c="l2/d2"))
    plan = await deliver(sink, wired(a="l1/d1", b="l2/d1", c="l2"))
    assert not plan.changes
    assert len(plan.warnings) == 2
    plan = await deliver(sink, wired(a="l1 s/d1", b="l2 s/d2"))
    assert f"keeps its levels, although pool gpu now has {SPINE}" in plan.warnings[0]
    failure = await sink.deliver(wired(a="l1 s", b="l2 s"))
    assert "immutable" in failure.message
    assert "kubectl delete topologies.kueue.x-k8s.io t" in failure.message
    assert levels(cluster, KUEUE) == [LEAF, DOMAIN, HOSTNAME]
    plan = await deliver(linked(clients, "kueue", {"name": "new"}), wired(a="l1 s/d1"))
    assert "Topology t is no longer kept" in plan.warnings[0]
    assert not cluster.audit(verb="delete")


async def test_newer_kueue_lets_levels_change(cluster, clients):
    cluster.apply(outside_file("crds/kueue-next/kueue.x-k8s.io_topologies.yaml"))
    cluster.create_node("a", {CLIQUE: "c"})
    sink = linked(clients, "kueue", labels={"acceleratorDomainSourceLabel": CLIQUE})
    await deliver(sink, wired(a="l s/d"))
    await deliver(sink, wired(a="l/d"))
    assert levels(cluster, KUEUE) == [LEAF, CLIQUE, HOSTNAME]


async def test_the_version_that_the_cluster_serves_is_used(cluster, clients):
    sink = linked(clients, "kueue", {"levels": ["zone", "rack"]})
    assert "install the CRD topologies.kueue.x-k8s.io" in (await sink.deliver(wired(a="l"))).message
    crd = yaml.safe_load(outside_file("crds/kueue.x-k8s.io_topologies.yaml").read_text())
    for version in crd["spec"]["versions"]:
        version["served"] = version["storage"] = version["name"] == "v1beta1"
    cluster.apply(crd)
    await deliver(sink, wired(a="l"))
    assert levels(cluster, KUEUE.replace("v1beta2", "v1beta1")) == ["zone", "rack"]


async def test_kai_keeps_the_aliases_that_users_gave(cluster, clients):
    cluster.apply(outside_file("crds/kai.scheduler_topologies.yaml"))
    spec = {"levels": [{"nodeLabel": LEAF, "alias": "rack"}, {"nodeLabel": HOSTNAME}]}
    cluster.apply({"apiVersion": "kai.scheduler/v1alpha1", "kind": "Topology", "metadata": {"name": "t"}, "spec": spec})
    sink = linked(clients, "kai")
    await deliver(sink, wired(a="l"))
    assert cluster.find(f"{KAI}/t")["spec"] == spec
    assert "immutable" in (await sink.deliver(wired(a="/d"))).message


@pytest.mark.parametrize(
    ("labellers", "params", "expected"),
    [
        (0, {}, "add a sink with engine k8s"),
        (2, {}, "labelsFrom: is required"),
        (1, {"labelsFrom": "other"}, "choose one of: s0"),
        (1, {"name": "Fabric"}, "not a valid object name"),
        (1, {"levels": [HOSTNAME, "a"]}, "can only be the last"),
        (1, {"levels": ["a", "a"]}, "twice"),
    ],
)
def test_bad_parameters(labellers, params, expected):
    sinks = [{"name": f"s{i}", "engine": "k8s", "params": {"nodeSelector": {"p": f"{i}"}}} for i in range(labellers)]
    with pytest.raises(InputError, match=expected):
        wiring(provider="test", sinks=[*sinks, {"engine": "kai", "params": params}]).config_feed()


@pytest.mark.parametrize(
    ("before", "left", "params"),
    [
        ({"nvl": "l1 s/d", "hgx": "l2 s"}, {"nvl": "l1 s/d"}, {}),
        ({"deep": "l1 s", "flat": "l2"}, {"deep": "l1 s"}, {}),
        ({"deep": "l1 s", "flat": "l2"}, {"flat": "l2"}, {"padTiers": True}),
        ({"cabled": "l1/d1", "nvl": "/d2"}, {"nvl": "/d2"}, {}),
        ({"nvl": "l1/d"}, {}, {}),
    ],
)
async def test_a_pool_scaled_to_zero_changes_no_level_and_no_other_pools_label(cluster, clients, before, left, params):
    cluster.apply(outside_file("crds/kueue.x-k8s.io_topologies.yaml"))
    cluster.create_nodes({name: {} for name in before})
    sinks, store = [{"engine": "k8s", "params": params}, {"engine": "kueue"}], StateStore()
    # Each topology goes to a new feed, as after a restart.
    for topology in (wired(**before), wired(**left)):
        plans = [
            await deliver(sink, topology)
            for sink in wiring(clients, store, provider="test", sinks=sinks).config_feed().sinks
        ]
    assert {patch.node.name for patch in plans[0].changes} == before.keys() - left.keys()
    assert not plans[1].changes


def test_levels_that_no_provider_can_fill_are_refused():
    engine = linked(None, "kueue", {"levels": [LEAF, "zone"]}).engine
    engine.check_facets(["fabric"])
    with pytest.raises(InputError, match=f"no Node will get {LEAF}"):
        engine.check_facets(["domains"])
