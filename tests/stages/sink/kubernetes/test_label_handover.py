"""A label belongs to the installation, whichever of its sinks wrote it."""

from itertools import permutations

import pytest
from msgspec.structs import replace

from pipeline.model.pools import Pool
from pipeline.model.topology import Topology, Unplaced
from pipeline.state.store import StateStore
from tests.support.components import wiring
from tests.support.kube import DOMAIN, deliver, running, seen, tier, unanswered, wired

TOPOLOGY = wired(a="l s/d", b="m s/e")
WHOLE = {"engine": "k8s"}


def of_pool(name, pool, **params):
    return {"name": name, "engine": "k8s", "params": {"nodeSelector": {"pool": pool}, **params}}


def sinks_of(clients, *sinks, **options):
    return wiring(clients, provider="test", sinks=list(sinks), **options).config_feed().sinks


def marks(cluster):
    return {name: [mark.partition("/")[2] for mark in cluster.annotations(name)] for name in "ab"}


@pytest.fixture(name="labelled")
async def labelled_nodes(cluster, clients):
    cluster.create_nodes({name: {"pool": name} for name in "ab"})
    await deliver(*sinks_of(clients, WHOLE), TOPOLOGY)
    return cluster.all_labels()


@pytest.mark.parametrize("first", ["k8s", "renamed"])
@pytest.mark.parametrize("order", list(permutations(range(2))))
async def test_a_split_leaves_no_gap_whichever_sink_comes_first(cluster, clients, labelled, first, order):
    sinks, mark = sinks_of(clients, of_pool(first, "a"), of_pool("second", "b")), cluster.mark()
    for index in order:
        await deliver(sinks[index], TOPOLOGY)
        assert cluster.all_labels() == labelled
    assert marks(cluster) == {"a": [first], "b": ["second"]}
    assert sorted(write.name for write in cluster.writes(mark)) == ["a", "b"][first == "k8s" :]


@pytest.mark.parametrize("order", list(permutations(range(2))))
async def test_a_split_by_pool_and_a_node_that_changes_its_pool_leave_no_gap(cluster, clients, labelled, order):
    sinks = sinks_of(clients, *(WHOLE | {"name": name, "params": {"pool": name}} for name in ("k8s", "second")))

    async def pooled(first, second):
        topology = replace(TOPOLOGY, pools=(Pool("k8s", frozenset(first)), Pool("second", frozenset(second))))
        for index in order:
            await deliver(sinks[index], topology)
            yield cluster.all_labels()

    for pools in (("a", "b"), ("b", "a")):
        assert [labels async for labels in pooled(*pools)] == [labelled] * 2
    assert marks(cluster) == {"a": ["second"], "b": ["k8s"]}
    assert [labels async for labels in pooled("b", "")][-1] == labelled | {"a": {"pool": "a"}}


async def test_plans_that_were_made_side_by_side_leave_no_gap_and_wake_each_other(cluster, clients, labelled):
    sinks, wakes = sinks_of(clients, of_pool("k8s", "a"), of_pool("second", "b")), []
    for sink in sinks:
        await deliver(sink, TOPOLOGY)
    cluster.patch_node("b", {"pool": "a"})
    await seen(clients, lambda nodes: nodes["b"].labels["pool"] == "a")
    async with running(sinks[1].engine.watch, lambda drift=True: wakes.append(drift)):
        plans = [await sink.engine.plan(TOPOLOGY) for sink in sinks]
        await sinks[0].engine.apply(plans[0].changes)
    assert (plans[1].changes, wakes) == ([], [False])
    assert cluster.labels("b") == labelled["b"] | {"pool": "a"}
    assert marks(cluster) == {"a": ["k8s"], "b": ["k8s"]}


async def test_the_heir_answers_for_what_it_took_over(cluster, clients, labelled):
    [renamed] = sinks_of(clients, WHOLE | {"name": "renamed"})
    await deliver(renamed, unanswered("fabric", wired(a="/d", b="/e")))
    assert (cluster.all_labels(), marks(cluster)) == (labelled, {"a": ["renamed"], "b": ["renamed"]})
    [again] = sinks_of(clients, WHOLE | {"name": "again"})
    await deliver(again, Topology(wired(a="l s").nodes, {"b": Unplaced("unplugged")}))
    assert cluster.all_labels() == {"a": {"pool": "a", tier(0): "l", tier(1): "s"}, "b": {"pool": "b"}}
    assert marks(cluster) == {"a": ["again"], "b": []}


async def test_only_the_keys_that_the_heir_writes_pass_to_it(cluster, clients, labelled):
    sinks = sinks_of(clients, of_pool("k8s", "a"), of_pool("second", "b", fabricLabels=["x/leaf"]))
    await deliver(sinks[0], TOPOLOGY)
    assert cluster.labels("b") == {"pool": "b", DOMAIN: "e"}
    await deliver(sinks[1], TOPOLOGY)
    assert (cluster.labels("b"), marks(cluster)["b"]) == ({"pool": "b", DOMAIN: "e", "x/leaf": "m"}, ["second"])


async def test_neither_a_dry_run_nor_another_installation_is_an_heir(cluster, clients, labelled):
    before = cluster.annotations("a")
    [foreign] = sinks_of(clients, WHOLE | {"name": "other"}, stateFile="other.json")
    await deliver(foreign, Topology(unplaced={"a": Unplaced("unplugged")}))
    assert (cluster.all_labels(), cluster.annotations("a")) == (labelled, before)
    await deliver(sinks_of(clients, of_pool("k8s", "a"), of_pool("trial", "b") | {"dryRun": True})[0], TOPOLOGY)
    assert cluster.labels("b") == {"pool": "b"}


async def test_an_adopted_legacy_mark_passes_on_too(cluster, clients):
    cluster.create_nodes({"a": {"pool": "a"}})
    cluster.create_node("b", {"pool": "b", tier(0): "m"}, {"topocast/k8s": tier(0)})
    store = StateStore()
    await deliver(*sinks_of(clients, WHOLE, store=store), wired(b="m"))
    for sink in sinks_of(clients, of_pool("k8s", "a"), of_pool("second", "b"), store=store):
        await deliver(sink, wired(b="m"))
        assert cluster.labels("b")[tier(0)] == "m"
    assert marks(cluster)["b"] == ["second"]


async def test_a_renamed_sink_keeps_the_padding_of_a_pool_that_has_left(cluster, clients):
    cluster.create_nodes({"a": {}, "b": {}})
    for name, topology in (("old", wired(a="l", b="m s core")), ("new", wired(a="l"))):
        sinks = sinks_of(clients, WHOLE | {"name": name, "params": {"padTiers": True}}, {"engine": "kueue"})
        await deliver(sinks[0], topology)
        assert cluster.labels("a") == {tier(number): "l" for number in range(3)}


async def test_tiers_that_something_else_wrote_stay_where_only_domains_are_found(cluster, clients):
    theirs = {tier(0): "l", tier(1): "s"}
    cluster.create_node("a", theirs)
    [sink] = wiring(clients, provider="dra", sinks=[WHOLE]).config_feed().sinks
    await deliver(sink, wired(a="/d"))
    assert cluster.labels("a") == theirs | {DOMAIN: "d"}
    await deliver(sink, Topology(unplaced={"a": Unplaced("no clique")}))
    assert cluster.labels("a") == theirs
