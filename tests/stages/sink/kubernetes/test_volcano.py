from collections import Counter

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pipeline.clients.kubernetes.names import name_for
from pipeline.clients.kubernetes.objects import object_cache
from pipeline.clients.kubernetes.schedulers import HYPERNODES
from pipeline.clients.kubernetes.stream import Scope
from pipeline.model.topology import Topology
from pipeline.state.document import REQUEST_PREFIX
from stages.sink.kubernetes.values import label_groups
from stages.sink.kubernetes.volcano.forest import build_forest
from stages.sink.kubernetes.volcano.transition import _wanted
from tests.rig.provision import outside_file
from tests.support.components import make_sink
from tests.support.kube import deliver, refuse_writes_to, unanswered, until, wired
from tests.support.schedulers import volcano_choices

CRD = "crds/topology.volcano.sh_hypernodes.yaml"


def outline(forest):
    values = {name: hypernode.unit.value for name, hypernode in forest.hypernodes.items()}
    return {
        values[name]: (hypernode.tier, " ".join(sorted(values.get(member, member) for _, member in hypernode.members)))
        for name, hypernode in forest.hypernodes.items()
    }


def members(specs):
    return [member["selector"]["exactMatch"]["name"] for spec in specs for member in spec["members"]]


def live(cluster):
    found = cluster.items(HYPERNODES.path())
    return {one["metadata"]["annotations"]["topocast/name"]: members([one["spec"]]) for one in found}


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ({"a": "l1 s c", "b": "l2 c"}, {"l1": (1, "a"), "l2": (1, "b"), "s": (2, "l1"), "c": (3, "l2 s")}),
        ({"a": "l/d1", "b": "l/d2"}, {"d1": (1, "a"), "d2": (1, "b"), "l": (2, "d1 d2")}),
        ({"a": "l1 s/d", "b": "l2 s/d"}, {"l1": (1, "a"), "l2": (1, "b"), "d": (2, "l1 l2"), "s": (3, "d")}),
        ({"a": "/d1/r", "b": "/d2/r"}, {"d1/r": (1, "a"), "d2/r": (1, "b"), "d1": (2, "d1/r"), "d2": (2, "d2/r")}),
        # One that nests nowhere is cut into pieces, since Volcano ignores a limit to a tier that does not exist.
        (
            {"a": "l1/d", "b": "l2/d", "c": "l2"},
            {"l1/d": (1, "a"), "d": (1, "b"), "node/c": (1, "c"), "l1": (2, "l1/d"), "l2": (2, "d node/c")},
        ),
        ({"a": "l/d", "b": "/d"}, {"d": (1, "a"), "l": (2, "d")}),
    ],
)
def test_a_domain_is_a_tier_where_it_nests(nodes, expected):
    assert outline(build_forest(label_groups(wired(**nodes)), {})) == expected


def test_tiers_keep_their_numbers_while_the_domains_are_miswired():
    before = build_forest(label_groups(wired(a="l1/d1", b="l1/d1", c="l2/d2", d="l2/d2")), {})
    after = build_forest(label_groups(wired(a="l1/d1", b="l2/d1", c="l1/d2", d="l2/d2")), before.positions)
    assert {name: tier for name, (tier, _) in outline(after).items() if "/" not in name} == {
        "d1": 1,
        "d2": 1,
        "l1": 2,
        "l2": 2,
    }
    assert after.strays == ["a", "c"]


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        # A tray is cabled to the next rack's leaf.
        (
            {"a": "l1 s/d1", "b": "l1 s/d1", "x": "l2 s/d1", "c": "l2 s/d2"},
            {
                "d1": (1, "a b"),
                "d2": (1, "c"),
                "l2/d1": (1, "x"),
                "l1": (2, "d1"),
                "l2": (2, "d2 l2/d1"),
                "s": (3, "l1 l2"),
            },
        ),
        # Domains span leaves, and a tray has lost its clique.
        (
            {"a": "l1 s/d", "b": "l2 s/d", "c": "l2 s/d", "e": "l1 s/d", "f": "l1 s/d", "x": "l2 s"},
            {"l1": (1, "a e f"), "l2": (1, "b c"), "node/x": (1, "x"), "d": (2, "l1 l2"), "s": (3, "d node/x")},
        ),
        # Neither two trays without a clique nor a leaf of HGX nodes may pass for one domain.
        (
            {"a": "l1/d", "x": "l1", "y": "l1", "h1": "l2", "h2": "l2"},
            {
                "d": (1, "a"),
                "node/x": (1, "x"),
                "node/y": (1, "y"),
                "l1": (2, "d node/x node/y"),
                "node/h1": (1, "h1"),
                "node/h2": (1, "h2"),
                "l2": (2, "node/h1 node/h2"),
            },
        ),
    ],
)
def test_a_stray_node_costs_no_domain_its_hypernode(nodes, expected):
    assert (
        outline(build_forest(label_groups(wired(**nodes)), {"accelerator-domain": 1} if "f" in nodes else {}))
        == expected
    )


PATHS = ["l1 s1 top", "l2 s1 top", "l3 s2 top", "l4 top", "s1 top", "island", ""]
DOMAINS = ["", "d1", "d1/r1", "d1/r2", "d2/r1", "d3"]


@given(st.lists(st.tuples(st.sampled_from(PATHS), st.sampled_from(DOMAINS)).filter(any), max_size=10))
def test_any_wiring_gives_a_forest_that_holds_every_cabled_node(wiring):
    topology = wired(**{f"n{index}": "/".join(place) for index, place in enumerate(wiring)})
    hypernodes = build_forest(label_groups(topology), {}).hypernodes
    parents = Counter(member for hypernode in hypernodes.values() for member in hypernode.members)
    assert set(parents.values()) <= {1}
    assert all(("Node", name) in parents for name, node in topology.nodes.items() if node.path)
    for hypernode in hypernodes.values():
        assert hypernode.tier == 1 or all(kind == "HyperNode" for kind, _ in hypernode.members)
        assert hypernode.members
        assert all(hypernodes[name].tier < hypernode.tier for kind, name in hypernode.members if kind == "HyperNode")


@given(
    st.lists(st.tuples(st.sampled_from(PATHS), st.sampled_from(DOMAINS)).filter(any), min_size=1, max_size=6), st.data()
)
def test_a_forest_that_is_only_regrouped_equals_one_built_afresh(places, data):
    def groups(wiring):
        return label_groups(wired(**{f"n{index}": "/".join(place) for index, place in enumerate(wiring)}))

    before = build_forest(groups(places * 2), {})
    moved = groups(places + data.draw(st.lists(st.sampled_from(places), max_size=6)))
    if after := before.regrouped(moved):
        assert after.hypernodes == build_forest(moved, before.positions).hypernodes


@given(
    st.lists(st.tuples(st.sampled_from(PATHS[:-1]), st.sampled_from(DOMAINS)), min_size=1, max_size=10),
    st.sampled_from([{}, *({"accelerator-domain": position} for position in range(3))]),
)
def test_a_gang_that_asks_for_one_domain_can_get_nothing_else(wiring, former):
    topology = wired(**{f"n{index}": "/".join(place) for index, place in enumerate(wiring)})
    hypernodes = build_forest(label_groups(topology), former, expects_domains=True).hypernodes
    specs = {name: _wanted(name, one, one.members).spec for name, one in hypernodes.items()}
    for nodes in volcano_choices(specs, "accelerator-domain"):
        assert len({topology.nodes[name].domain or name for name in nodes}) == 1


def test_where_domains_span_leaves_a_leaf_of_other_nodes_goes_above_them():
    forest = build_forest(label_groups(wired(a="l1 s/d", b="l2 s/d", x="l3 s", y="l3 s")), {})
    assert {one.unit.value: (one.tier, one.tier_name) for one in forest.hypernodes.values() if one.tier > 1} == {
        "d": (2, "accelerator-domain"),
        "l3": (3, "fabric-tier-0-without-domain"),
        "s": (4, "fabric-tier-1"),
    }


async def test_no_hypernode_ever_has_two_parents_or_is_deleted_while_listed(cluster, clients):
    cluster.apply(outside_file(CRD))
    sink, faults, deleted = make_sink("volcano", clients=clients), [], []
    # A cache of its own sees the server's order of events, and none of the sink's replies.
    cache = await object_cache(clients, Scope(HYPERNODES, "topocast/sink"))
    await cache.filled()

    def inspect(old, new):
        listed = Counter(members(found.spec for found in cache.items.values()))
        faults.extend(
            name for name, n in listed.items() if name.startswith("topocast") and (n > 1 or name not in cache.items)
        )
        deleted.extend([] if new else [old.annotations["topocast/name"]])

    with cache.subscribed(inspect):
        for topology in (
            wired(a="l1 s1", b="l1 s1", c="l2 s2", d="l2 s2", e="l3 s2"),
            wired(a="l1 s1", b="l2 s2", c="l1 s1", d="l2 s2", e="l3 s1"),
            wired(a="l2 s2", b="l1 s1", c="l2 s2", d="l1 s1", e="l4 s1"),
            wired(a="l2 s1 top", b="l1 s2 top", c="l3 s3 top"),
            wired(a="l2 s2 top", b="l1 s1 top", c="l3 s3 top"),
            wired(a="l2 s2 top/d1", b="l1 s1 top/d2"),
            wired(a="l2 s2 top", b="l1 s2 top"),
            wired(a="s2 l2", b="l1", last="l1"),
        ):
            await deliver(sink, topology)
            assert not (await deliver(sink, topology)).changes
        await until(lambda: len(cache.items) == 3 and "last" in members(found.spec for found in cache.items.values()))
    assert (faults, "l1" in deleted, "s3" in deleted) == ([], False, True)
    assert live(cluster) == {"s2": ["a"], "l2": [name_for("topocast-switch", "s2")], "l1": ["b", "last"]}


async def test_a_member_that_cannot_leave_does_not_join(cluster, clients):
    cluster.apply(outside_file(CRD))
    sink = make_sink("volcano", clients=clients)
    await deliver(sink, wired(a="l1", b="l1", c="l2"))
    refuse_writes_to(cluster, "hypernodes", frozen := name_for("topocast-switch", "l1"), HYPERNODES.group)
    assert frozen in (await sink.deliver(wired(a="l1", b="l2", c="l2", d="l3"))).message
    assert live(cluster) == {"l1": ["a", "b"], "l2": ["c"], "l3": ["d"]}


async def test_an_older_volcano_and_other_peoples_hypernodes_are_left_in_peace(cluster, clients):
    crd = yaml.safe_load(outside_file(CRD).read_text())
    del crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["tierName"]
    spec = {"tier": 1, "members": [{"type": "Node", "selector": {"exactMatch": {"name": "a"}}}]}
    cluster.apply(
        crd, {"apiVersion": HYPERNODES.api_version, "kind": "HyperNode", "metadata": {"name": "theirs"}, "spec": spec}
    )
    sink = make_sink("volcano", clients=clients)
    await deliver(sink, wired(a="l"))
    plan = await deliver(sink, wired(a="l"))
    assert not plan.changes
    assert [(one.kind, one.message.endswith("remove: theirs")) for one in plan.conditions] == [
        ("scheduler-config", True)
    ]
    assert cluster.find(HYPERNODES.path("theirs"))["spec"] == spec
    cluster.request("DELETE", HYPERNODES.path("theirs"))
    cache = await object_cache(clients, Scope(HYPERNODES))
    await until(lambda: "theirs" not in cache.items)
    assert not (await deliver(sink, wired(a="l"))).conditions


async def test_a_renamed_sink_owns_what_the_installation_left_and_a_request_does_not(cluster, clients):
    cluster.apply(outside_file(CRD))
    await deliver(make_sink("volcano", clients=clients), wired(a="l/d", b="l/d"))
    request = make_sink("volcano", name=f"{REQUEST_PREFIX}1", is_request=True, clients=clients)
    await deliver(request, wired(c="m"))
    assert live(cluster).keys() == {"l", "d", "m"}
    renamed, split = make_sink("volcano", name="renamed", clients=clients), wired(a="l/d1", b="l/d2")
    assert not (await deliver(renamed, split)).conditions
    assert live(cluster).keys() == {"l", "d1", "d2"}
    # Otherwise `prune --sink` with the old name would delete what is in use.
    assert {one["metadata"]["labels"]["topocast/sink"] for one in cluster.items(HYPERNODES.path())} == {"renamed"}
    assert not (await deliver(renamed, split)).changes


async def test_a_hypernode_that_someone_elses_lists_is_not_deleted(cluster, clients):
    cluster.apply(outside_file(CRD))
    sink, leaf = make_sink("volcano", clients=clients), name_for("topocast-switch", "l1")
    await deliver(sink, wired(a="l1", b="l2"))
    spec = {"tier": 2, "members": [{"type": "HyperNode", "selector": {"exactMatch": {"name": leaf}}}]}
    cluster.apply(
        {"apiVersion": HYPERNODES.api_version, "kind": "HyperNode", "metadata": {"name": "theirs"}, "spec": spec}
    )
    cache = await object_cache(clients, Scope(HYPERNODES))
    await until(lambda: "theirs" in cache.items)
    plan = await deliver(sink, wired(b="l2"))
    assert (plan.warnings[0].endswith(f"stop listing them: {leaf}"), plan.conditions) == (True, [])
    [rivalry] = (await deliver(sink, wired(a="l2", b="l2"))).conditions
    assert rivalry.message.endswith("remove: theirs")
    cluster.request("DELETE", HYPERNODES.path("theirs"))
    await until(lambda: "theirs" not in cache.items)
    await deliver(sink, wired(b="l2"))
    assert live(cluster) == {"l2": ["b"]}


async def test_a_long_name_costs_only_its_node_and_an_empty_topology_leaves_nothing(cluster, clients):
    cluster.apply(outside_file(CRD))
    sink = make_sink("volcano", clients=clients)
    plan = await deliver(sink, wired(**{"a": "l", "n" * 64: "l"}))
    assert (live(cluster), "n" * 64 in plan.warnings[0]) == ({"l": ["a"]}, True)
    await deliver(sink, Topology())
    assert not live(cluster)


@pytest.mark.parametrize(
    ("facet", "known", "expected"),
    [
        ("fabric", {"a": "/d1", "b": "old/d2", "c": "/d2"}, {"a": "l s/d1", "b": "l s/d2", "c": "l s/d2"}),
        ("domains", {"a": "m s", "b": "m s/old", "c": "l s"}, {"a": "m s/d1", "b": "m s/d1", "c": "l s/d2"}),
    ],
)
async def test_an_unknown_facet_stays_as_it_is_while_the_other_changes(cluster, clients, facet, known, expected):
    cluster.apply(outside_file(CRD))
    await deliver(make_sink("volcano", clients=clients), wired(a="l s/d1", b="l s/d1", c="l s/d2"))
    sink = make_sink("volcano", clients=clients)
    plan = await deliver(sink, unanswered(facet, wired(**known)))
    assert plan.changes
    assert f"waiting for the {facet}" in plan.pending
    assert not (await deliver(sink, wired(**expected))).changes
