from collections import Counter

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pipeline.clients.kubernetes.names import name_for
from pipeline.clients.kubernetes.objects import object_cache
from pipeline.clients.kubernetes.stream import Scope
from stages.sink.engines.volcano import HYPERNODES
from stages.sink.engines.volcano.forest import build_forest
from stages.sink.kubernetes.values import label_groups
from tests.rig.provision import outside_file
from tests.support.components import make_sink
from tests.support.kube import deliver, refuse_writes_to, until, wired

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
        ({"a": "l1/d", "b": "l2/d", "c": "l2"}, {"l1": (1, "a"), "l2": (1, "b c")}),
        ({"a": "l/d", "b": "/d"}, {"d": (1, "a"), "l": (2, "d")}),
    ],
)
def test_a_domain_is_a_tier_where_it_nests(nodes, expected):
    assert outline(build_forest(label_groups(wired(**nodes)), {})) == expected


def test_tiers_keep_their_numbers_while_the_domains_are_miswired():
    before = build_forest(label_groups(wired(a="l1/d1", b="l1/d1", c="l2/d2", d="l2/d2")), {})
    after = build_forest(label_groups(wired(a="l1/d1", b="l2/d1", c="l1/d2", d="l2/d2")), before.positions)
    assert outline(after) == {"l1": (2, "a c"), "l2": (2, "b d")}
    assert after.crossing == ["d1", "d2"]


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
        assert hypernode.members
        assert all(hypernodes[name].tier < hypernode.tier for kind, name in hypernode.members if kind == "HyperNode")


async def test_no_member_ever_has_two_parents(cluster, clients):
    cluster.apply(outside_file(CRD))
    sink, most = make_sink("volcano", clients=clients), []
    # A cache of its own sees the server's order of events, and none of the sink's replies.
    cache = await object_cache(clients, Scope(HYPERNODES, "topocast/sink"))
    await cache.filled()

    def count_parents(old, new):
        most.append(max(Counter(members(found.spec for found in cache.items.values())).values(), default=0))

    with cache.subscribed(count_parents):
        for topology in (
            wired(a="l1 s1", b="l1 s1", c="l2 s2", d="l2 s2", e="l3 s2"),
            wired(a="l1 s1", b="l2 s2", c="l1 s1", d="l2 s2", e="l3 s1"),
            wired(a="l2 s2", b="l1 s1", c="l2 s2", d="l1 s1", e="l4 s1"),
            wired(a="s2 l2", b="l1", last="l1"),
        ):
            await deliver(sink, topology)
            assert not (await deliver(sink, topology)).changes
        await until(lambda: len(cache.items) == 3 and "last" in members(found.spec for found in cache.items.values()))
    assert max(most) == 1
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
    assert plan.warnings[0].endswith("remove: theirs")
    assert cluster.find(HYPERNODES.path("theirs"))["spec"] == spec
