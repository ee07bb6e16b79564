"""Topologies for mixed and damaged clusters, and what is said of the ResourceFlavors that use them."""

import anyio
import pytest
import yaml
from msgspec.structs import replace

from pipeline.clients.kubernetes.objects import object_cache
from pipeline.clients.kubernetes.schedulers import KUEUE_TOPOLOGIES
from pipeline.clients.kubernetes.stream import Scope
from pipeline.model.observation import Observation
from pipeline.model.pools import Pool, grouped, resolved
from pipeline.model.roster import Roster
from pipeline.state.store import StateStore
from stages.sink.kubernetes.pool_levels import PoolSplitter, shared_keys
from tests.rig.provision import outside_file
from tests.support import schedulers
from tests.support.components import make_sink, wiring
from tests.support.kube import DOMAIN, HOSTNAME, deliver, running, tier, until, wired
from tests.support.schedulers import GB200, H100, KAI, KUEUE, PRODUCT, cluster_queue, flavor, gpu_node, topologies

LEAF, SPINE = tier(0), tier(1)
FABRIC, NVLINK = [SPINE, LEAF, HOSTNAME], [SPINE, LEAF, DOMAIN, HOSTNAME]
RACKS = {"gb1": "l1 s/r1", "gb2": "l1 s/r1", "gb3": "l1 s/r2", "gb4": "l1 s"}
UNITS = {"h1": "l2 s", "h2": "l2 s"}
PRODUCTS = {"g": GB200, "h": H100, "u": "gpu", "c": ""}


def pooled(nodes, *configured):
    """The first letter of a node's name gives its GPUs."""
    by_gpu = grouped((name, PRODUCTS[name[0]]) for name in nodes)
    roster = Roster(dict.fromkeys(nodes, ""), by_gpu=by_gpu)
    return replace(wired(**nodes), roster=roster, pools=resolved(configured, by_gpu), seen_domains=(Observation(),))


@pytest.mark.parametrize(
    ("nodes", "configured", "shared", "own"),
    [
        (RACKS, [], NVLINK, {GB200: NVLINK}),
        ({"gb1": "l1 s", "gb2": "l1 s"}, [], NVLINK, {GB200: NVLINK}),
        (RACKS | UNITS, [], FABRIC, {GB200: NVLINK, H100: FABRIC}),
        (RACKS | {"h1": "l2"}, [], [LEAF, HOSTNAME], {GB200: NVLINK, H100: [LEAF, HOSTNAME]}),
        # A tray with no driver has neither a clique nor a product.
        (RACKS | {"u1": "l1 s"}, [], NVLINK, {GB200: NVLINK}),
        (RACKS | {"c1": "l2 s", "c2": "l2 s"}, [], FABRIC, {GB200: NVLINK, "": FABRIC}),
        ({"u1": "l1 s/r", "u2": "l1 s/r", "u3": "l1 s"}, [], NVLINK, {"": NVLINK}),
        ({"u1": "l1 s/r", "u2": "l1 s/r", "u3": "l1 s/r", "u4": "l2 s", "u5": "l2 s"}, [], FABRIC, {"": NVLINK}),
        (RACKS, [Pool("later", domain_size=0)], FABRIC, {GB200: NVLINK}),
        (RACKS, [Pool("off", frozenset(RACKS), 0)], FABRIC, {"off": FABRIC}),
    ],
)
async def test_levels_come_from_the_pool_and_not_from_its_worst_node(nodes, configured, shared, own):
    topology = pooled(nodes, *configured)
    labelling = await make_sink("k8s").engine.labelling(topology)
    pools = PoolSplitter().pools(labelling, topology, finds_domains=True)
    assert {pool.name: pool.levels() for pool in pools} == own
    assert labelling.ordered(shared_keys(pools, topology)) == shared


async def test_pools_that_follow_changes_equal_those_made_afresh():
    engine, splitter = make_sink("k8s").engine, PoolSplitter()
    for nodes in (RACKS | UNITS, RACKS | UNITS | {"gb4": "l2 s", "gb3": "l1 s/r1"}, RACKS | UNITS, UNITS, RACKS):
        labelling = await engine.labelling(topology := pooled(nodes))
        followed, fresh = (
            [(one.name, one.levels(), one.labelling.nodes) for one in by.pools(labelling, topology, finds_domains=True)]
            for by in (splitter, PoolSplitter())
        )
        assert followed == fresh


@pytest.fixture(scope="session")
def crd_files(tmp_path_factory):
    path = tmp_path_factory.mktemp("crds") / "users.yaml"
    path.write_text(yaml.safe_dump_all(schedulers.USER_CRDS))
    names = ("kueue.x-k8s.io_topologies", "kai.scheduler_topologies", "topology.volcano.sh_hypernodes")
    return path, *(outside_file(f"crds/{name}.yaml") for name in names)


@pytest.fixture
def scheduler_crds(crd_files):
    return crd_files


@pytest.fixture
def site(scheduler_crds, cluster, clients):
    class Site:
        def start(self, engine, **params):
            sinks = [{"engine": "k8s"}, {"engine": engine, "params": {"name": "t"} | params}]
            feed = wiring(clients, StateStore(), provider="test", sinks=sinks).config_feed()
            self.labels, self.sink = feed.sinks

        async def publish(self, topology, check=lambda plan: not plan.changes):
            """The first plan that passes `check`. The watches take a moment to show what the test has done."""
            await deliver(self.labels, topology)
            with anyio.fail_after(45):
                while not check(plan := await deliver(self.sink, topology)):
                    await anyio.sleep(0.02)
            return plan

    cluster.create_nodes([gpu_node(name, PRODUCTS[name[0]]) for name in RACKS | UNITS])
    return Site()


def made_by_0_2_0(cluster, engine, levels):
    group = {"kueue": KUEUE, "kai": KAI}[engine]
    metadata = {"name": "t", "labels": {"topocast/sink": engine}}
    spec = {"levels": [{"nodeLabel": key} for key in levels]}
    cluster.apply({"apiVersion": group.removeprefix("/apis/"), "kind": "Topology", "metadata": metadata, "spec": spec})
    return group


@pytest.mark.parametrize(("engine", "group"), [("kueue", KUEUE), ("kai", KAI)])
async def test_a_mixed_cluster_keeps_its_topologies_while_pools_come_and_go(site, cluster, engine, group):
    site.start(engine)
    await site.publish(pooled(RACKS | UNITS))
    assert topologies(cluster, group) == {"t": FABRIC, "t-nvidia-gb200": NVLINK}
    labels = cluster.all_labels()
    assert schedulers.level_choices(NVLINK, labels, DOMAIN) == {frozenset(["gb1", "gb2"]), frozenset(["gb3"])}
    assert schedulers.level_choices(FABRIC, labels, LEAF) == {frozenset(RACKS), frozenset(UNITS)}
    for nodes in (UNITS, RACKS, dict.fromkeys(RACKS, "l1 s") | UNITS, {}):
        plan = await deliver(site.sink, pooled(nodes))
        assert not (plan.changes or plan.conditions or plan.pending)
    site.start(engine)
    assert not (await deliver(site.sink, wired(**RACKS | UNITS))).changes


async def test_a_pool_that_joins_later_and_lacks_a_level_gets_its_own(site, cluster):
    site.start("kai")
    await site.publish(pooled(RACKS))
    assert topologies(cluster, KAI) == {"t": NVLINK}
    plan = await site.publish(pooled(RACKS | UNITS))
    assert topologies(cluster, KAI) == {"t": NVLINK, "t-nvidia-gb200": NVLINK, "t-nvidia-h100": FABRIC}
    assert "kai.scheduler/topology: t-nvidia-h100" in plan.warnings[-1]


async def test_a_sink_for_one_pool_writes_one_topology_and_waits_for_an_empty_pool(site, cluster):
    site.start("kueue", pool="racks")
    plan = await deliver(site.sink, pooled(UNITS, Pool("racks")))
    assert not (plan.changes or plan.conditions or plan.attention)
    await site.publish(pooled(RACKS | UNITS, Pool("racks", frozenset(RACKS))))
    assert topologies(cluster, KUEUE) == {"t": NVLINK}
    site.start("kueue", pool="rakcs")
    assert f"choose one of: {GB200}" in (await site.sink.deliver(pooled(RACKS))).message


@pytest.mark.parametrize("engine", ["kueue", "kai"])
async def test_a_topology_made_without_a_level_is_replaced_if_nothing_uses_it(site, cluster, engine):
    group = made_by_0_2_0(cluster, engine, FABRIC)
    cluster.apply(flavor("other", "other"), schedulers.pod_group("other"))
    site.start(engine)
    await site.publish(pooled(RACKS))
    assert topologies(cluster, group) == {"t": NVLINK}


@pytest.mark.parametrize(
    ("engine", "advice"), [("kueue", "topologyName: t-nvidia-gb200"), ("kai", "kai.scheduler/topology: t-nvidia-gb200")]
)
async def test_one_that_is_in_use_stays_and_status_says_how_to_switch(site, cluster, engine, advice):
    group, racks = made_by_0_2_0(cluster, engine, FABRIC), {PRODUCT: GB200}
    cluster.apply(flavor("old", "t", racks), cluster_queue("old", "new"), schedulers.pod_group("t"))
    site.start(engine)
    plan = await site.publish(pooled(RACKS))
    assert topologies(cluster, group) == {"t": FABRIC, "t-nvidia-gb200": NVLINK}
    assert advice in plan.warnings[-1]
    if engine == "kueue":
        assert [(one.kind, advice in one.message) for one in plan.conditions] == [("scheduler-config", True)]
        cluster.apply(flavor("new", "t-nvidia-gb200", racks))
        plan = await site.publish(pooled(RACKS), lambda plan: not plan.conditions)
        assert advice not in " ".join(plan.warnings)
    assert not cluster.audit(verb="delete")


async def test_one_that_the_site_made_is_taken_over_and_never_replaced(site, cluster):
    spec = {"levels": [{"nodeLabel": key} for key in FABRIC]}
    cluster.apply({"apiVersion": "kai.scheduler/v1alpha1", "kind": "Topology", "metadata": {"name": "t"}, "spec": spec})
    site.start("kai")
    await site.publish(pooled(UNITS))
    await site.publish(pooled(RACKS))
    assert topologies(cluster, KAI) == {"t": FABRIC, "t-nvidia-gb200": NVLINK}
    assert not cluster.audit(verb="delete")


async def test_one_that_the_sink_made_is_still_its_own_after_losing_its_labels(site, cluster):
    site.start("kai")
    await site.publish(pooled(UNITS))
    cluster.request("PATCH", f"{KAI}/topologies/t", {"metadata": {"labels": None}})
    await site.publish(pooled(UNITS), lambda plan: plan.changes)
    await site.publish(pooled(RACKS))
    assert topologies(cluster, KAI) == {"t": NVLINK}


def racks(*rows, kind="g"):
    """A rack for each row, and in it a tray for each digit, which is its leaf."""
    return {
        f"{kind}{rack}-{tray}": f"{kind}{leaf} s/{kind}{rack}"
        for rack, row in enumerate(rows)
        for tray, leaf in enumerate(row)
    }


SPANNING = [SPINE, DOMAIN, LEAF, HOSTNAME]
SHARING_LEAVES, ON_TWO_LEAVES = racks("1111", "1111", "2222", "2222"), racks("1122", "3344")


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        (racks("2111", "1111", "2222", "2222"), NVLINK),
        (racks("2211", "1111", "2222", "2222"), NVLINK),
        (racks("9111", "2222"), NVLINK),
        (racks("1122", "3341"), SPANNING),
        # The other racks are half built.
        (racks("1122", "33", "55", "77"), SPANNING),
    ],
)
async def test_the_order_is_that_of_most_nodes_and_outlasts_repairs(site, cluster, nodes, expected):
    site.start("kai")
    await site.publish(pooled(nodes))
    assert topologies(cluster, KAI) == {"t": expected}
    plan = await deliver(site.sink, pooled(SHARING_LEAVES if expected == NVLINK else ON_TWO_LEAVES))
    assert not (plan.changes or plan.conditions or plan.warnings)


@pytest.mark.parametrize(
    "nodes",
    [
        racks("12"),
        racks("9111", "8222"),
        racks("1199", "2222", "3333"),
        racks("1" * 16 + "99", "2" * 18),
        # No order would do.
        racks("1122", "1122"),
    ],
)
async def test_strays_are_a_note_and_cause_no_write(site, cluster, nodes):
    made_by_0_2_0(cluster, "kai", NVLINK)
    site.start("kai")
    await site.publish(pooled(SHARING_LEAVES))
    plan = await deliver(site.sink, pooled(nodes))
    assert not (plan.changes or plan.conditions)
    assert plan.warnings == [f"a group of {DOMAIN} crosses {LEAF}, so the scheduler takes it for several"]


@pytest.mark.parametrize("engine", ["kueue", "kai"])
async def test_a_wrong_order_is_replaced_if_nothing_uses_it_and_never_flaps(site, cluster, engine):
    group = made_by_0_2_0(cluster, engine, SPANNING)
    site.start(engine)
    assert not (await site.publish(pooled(SHARING_LEAVES))).conditions
    assert topologies(cluster, group) == {"t": NVLINK}
    await site.publish(pooled(ON_TWO_LEAVES))
    for nodes in (SHARING_LEAVES, ON_TWO_LEAVES):
        plan = await deliver(site.sink, pooled(nodes))
        assert not (plan.changes or plan.conditions)
    assert topologies(cluster, group) == {"t": NVLINK, "t-nvidia-gb200": SPANNING}


async def test_a_pools_own_topology_in_the_wrong_order_needs_attention_until_it_is_let_go(site, cluster):
    site.start("kueue")
    await site.publish(pooled(racks("11") | UNITS))
    cluster.apply(flavor("racks", "t-nvidia-gb200", {PRODUCT: GB200}))
    await site.publish(pooled(racks("11") | UNITS), lambda plan: "lists racks" in " ".join(plan.unchecked))
    plan = await deliver(site.sink, built := pooled(ON_TWO_LEAVES | UNITS))
    assert (plan.changes, [one.kind for one in plan.conditions]) == ([], ["scheduler-config"])
    assert "kubectl delete topologies.kueue.x-k8s.io t-nvidia-gb200" in plan.conditions[0].message
    cluster.request("DELETE", f"{KUEUE}/resourceflavors/racks")
    await site.publish(built, lambda plan: not (plan.changes or plan.conditions or plan.pending))
    assert topologies(cluster, KUEUE) == {"t": FABRIC, "t-nvidia-gb200": SPANNING}


async def test_pools_that_need_opposite_orders_get_both_and_keep_them(site, cluster):
    parts = {"wide": racks("1122", "3344", "5566", kind="u"), "narrow": racks("11", "11")}
    configured = [Pool(name, frozenset(nodes), 2) for name, nodes in parts.items()]
    cluster.apply(schedulers.pod_group("other"))
    site.start("kai")
    await site.publish(pooled(parts["wide"] | parts["narrow"], *configured))
    assert topologies(cluster, KAI) == {"t": SPANNING, "t-narrow": NVLINK}
    for nodes in parts.values():
        plan = await deliver(site.sink, pooled(nodes, *configured))
        assert not (plan.changes or plan.conditions)


async def test_nothing_is_made_beside_one_that_kueue_is_slow_to_let_go(site, cluster):
    made_by_0_2_0(cluster, "kueue", SPANNING)
    cluster.request("PATCH", path := f"{KUEUE}/topologies/t", {"metadata": {"finalizers": ["example.com/in-use"]}})
    site.start("kueue")
    await deliver(site.sink, topology := pooled(SHARING_LEAVES))
    cache = await object_cache(site.sink.engine.context.clients, Scope(KUEUE_TOPOLOGIES[0]))
    await until(lambda: "t" in cache.items and cache.items["t"].deleting)
    plan = await deliver(site.sink, topology)
    assert (plan.changes, plan.pending) == ([], "the Topology t is being replaced")
    cluster.request("PATCH", path, {"metadata": {"finalizers": None}})
    await site.publish(topology, lambda plan: not (plan.changes or plan.pending))
    assert topologies(cluster, KUEUE) == {"t": NVLINK}


@pytest.mark.parametrize("may_look", [False, True])
async def test_nothing_is_replaced_without_leave_to_look_and_delete(site, cluster, monkeypatch, may_look):
    made_by_0_2_0(cluster, "kueue", FABRIC)
    verbs = ["list", "watch", "create", "patch", *["delete"] * (not may_look)]
    kinds = ["topologies", *["resourceflavors", "clusterqueues"] * may_look]
    rules = [{"apiGroups": ["", "kueue.x-k8s.io"], "resources": ["nodes", *kinds], "verbs": verbs}]
    _, kubeconfig = cluster.service_account("limited", rules=rules)
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    site.start("kueue")
    if may_look:
        assert "grant topocast the verb delete" in (await site.sink.deliver(pooled(RACKS))).message
    plan = await site.publish(pooled(RACKS))
    assert topologies(cluster, KUEUE) == {"t": FABRIC, "t-nvidia-gb200": NVLINK}
    assert not plan.conditions
    assert sum("grant topocast list and watch on resourceflavors" in note for note in plan.unchecked) == (not may_look)


async def test_flavors_need_attention_only_where_jobs_suffer(site, cluster):
    async def expect(attention, note):
        def check(plan):
            found = " ".join(one.message for one in plan.conditions)
            return (attention in found if attention else not found) and note in " ".join(plan.unchecked)

        await site.publish(pooled(RACKS | UNITS), check)

    site.start("kueue")
    await expect("", "no ResourceFlavor uses the Topology t;")
    cluster.apply(flavor("plain"), flavor("all", "t-nvidia-gb200"), flavor("units", "t", {PRODUCT: H100}))
    await expect("", "no ClusterQueue lists units")
    cluster.request("DELETE", f"{KUEUE}/resourceflavors/units")
    cluster.apply(cluster_queue("plain"))
    await expect("Kueue places the jobs of plain anywhere", "")
    cluster.apply(cluster_queue("all", "units"))
    await expect(f"give pool {H100} a ResourceFlavor of its own, with topologyName: t", "")
    cluster.apply(flavor("units", "t", {PRODUCT: H100}))
    await expect("", f"3 Nodes (gb4, h1, h2) out of the ResourceFlavor all, for lack of {DOMAIN}")


async def test_a_flavor_or_a_node_that_changes_wakes_the_sink_and_is_no_drift(site, cluster):
    site.start("kueue")
    cluster.apply(flavor("all", "t", {"team": "a"}))
    await site.publish(pooled(RACKS))
    wakes = []
    async with running(site.sink.engine.watch, lambda drift=True: wakes.append(drift)):
        # Each of its three watches asks for a look when it starts.
        await until(lambda: wakes.count(False) == 3)
        cluster.apply(flavor("more"))
        await until(lambda: wakes.count(False) == 4)
        cluster.patch_node("gb4", {"team": "a"})
        await until(lambda: wakes.count(False) == 5)


@pytest.mark.parametrize("engine", ["k8s", "volcano", "graph", "slurm"])
async def test_a_pool_that_is_gone_or_empty_is_no_fault_and_a_misspelt_one_is(site, cluster, clients, tmp_path, engine):
    def sink(pool):
        path = {"topologyConfigPath": str(tmp_path / "out")} if engine in ("graph", "slurm") else {}
        return make_sink(engine, {"pool": pool} | path, clients=clients)

    assert "no pool is called" in (await sink("GB200").deliver(pooled(RACKS))).message
    for pool, configured in ((GB200, []), ("racks", [Pool("racks", frozenset(RACKS))])):
        await deliver(one := sink(pool), pooled(RACKS | UNITS, *configured))
        plan = await deliver(one, pooled(UNITS, *(Pool(pool) for _ in configured)))
        assert not (plan.conditions or plan.attention or plan.pending)
        assert configured or not plan.changes
