import pytest
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.model.problems import Problem
from pipeline.model.topology import Topology, Unknown, Unplaced
from pipeline.state.document import REQUEST_PREFIX
from pipeline.state.store import StateStore
from stages.sink.kubernetes.values import label_groups, label_place
from tests.support.components import make_sink, wiring
from tests.support.kube import CLIQUE, DOMAIN, SUB_DOMAIN, deliver, running, seen, tier, unanswered, wired


async def test_labels_are_written_once_with_their_mark(cluster, clients):
    cluster.create_nodes({"a": {"theirs": "x", tier(7): "stale"}, "b": {}, "c": {tier(0): "not-ours"}})
    sink, topology = make_sink("k8s", name="labels", clients=clients), wired(a="l1 s1/d1/r1", b="l2 s1", ghost="l2 s1")
    plan = await deliver(sink, topology)
    assert cluster.all_labels() == {
        "a": {"theirs": "x", tier(0): "l1", tier(1): "s1", DOMAIN: "d1", SUB_DOMAIN: "r1"},
        "b": {tier(0): "l2", tier(1): "s1"},
        "c": {tier(0): "not-ours"},
    }
    mark = f"{await sink.engine.context.installation()}.topocast/labels"
    assert cluster.annotations("b") == {mark: f"{tier(0)},{tier(1)}"}
    assert "ghost" in plan.warnings[0]
    assert f"- label {tier(7)}=stale" in plan.changes[0].describe()
    assert not (await deliver(sink, topology)).changes
    assert sorted(event.name for event in cluster.writes()) == ["a", "b"]


async def test_our_labels_leave_with_the_node_and_with_the_config(cluster, clients):
    cluster.create_nodes({name: {"pool": "gpu"} for name in "abc"})
    params = {"nodeSelector": {"pool": "gpu"}, "fabricLabels": ["x/leaf"], "acceleratorLabel": "x/domain"}
    await deliver(make_sink("k8s", params, clients=clients), wired(a="l s/d", b="l s/d", c="l s/d"))
    assert cluster.labels("a") == {"pool": "gpu", "x/leaf": "l", "x/domain": "d"}
    cluster.patch_node("a", {"pool": "cpu"})
    await seen(clients, lambda nodes: nodes["a"].labels["pool"] == "cpu")
    topology = Topology(wired(a="l s/d", c="l s/d").nodes, {"b": Unplaced("gone")}, no_topology=True)
    await deliver(make_sink("k8s", params | {"fabricLabels": ["y/leaf"]}, clients=clients), topology)
    assert cluster.all_labels() == {
        "a": {"pool": "cpu"},
        "b": {"pool": "gpu"},
        "c": {"pool": "gpu", "y/leaf": "l", "x/domain": "d"},
    }
    assert cluster.annotations("a") == cluster.annotations("b") == {}


async def test_a_source_label_takes_the_domains_place(cluster, clients):
    cluster.create_nodes({"a": {CLIQUE: "c1", DOMAIN: "old", SUB_DOMAIN: "old"}, "b": {CLIQUE: ""}})
    sink = make_sink("k8s", {"acceleratorDomainSourceLabel": CLIQUE}, clients=clients)
    await deliver(sink, wired(a="l/d/r", b="l/d"))
    assert cluster.all_labels() == {"a": {CLIQUE: "c1", tier(0): "l"}, "b": {CLIQUE: "", tier(0): "l", DOMAIN: "d"}}


async def test_the_old_keys_can_be_kept_beside_the_new_without_a_fight(cluster, clients):
    cluster.create_node("a")
    sinks = [{"name": "new", "engine": "k8s"}, {"name": "old", "engine": "k8s", "params": {"preset": "topograph-0.5"}}]
    feed, topology = wiring(clients, provider="test", sinks=sinks).config_feed(), wired(a="l s c top/d/r")
    for sink in feed.sinks:
        await deliver(sink, topology)
    assert [(await deliver(sink, topology)).changes for sink in feed.sinks] == [[], []]
    old = {key.partition("/")[2]: value for key, value in cluster.labels("a").items() if key.startswith("network.")}
    assert old == {"leaf": "l", "spine": "s", "core": "c", "accelerator": "d"}
    assert cluster.labels("a")[tier(3)] == "top"


async def test_a_node_deleted_or_replaced_in_mid_run_is_left_alone(cluster, clients):
    cluster.create_nodes({name: {} for name in "abc"})
    engine = make_sink("k8s", clients=clients).engine
    plan = await engine.plan(wired(a="l", b="l", c="l"))
    cluster.delete_node("a")
    cluster.delete_node("b")
    cluster.create_node("b")
    await engine.apply(plan.changes)
    assert cluster.all_labels() == {"b": {}, "c": {tier(0): "l"}}


async def test_drift_wakes_the_sink_and_its_own_writes_do_not(cluster, clients):
    cluster.create_node("a")
    sink, wakes = make_sink("k8s", clients=clients), []
    async with running(sink.engine.watch, lambda drift=True: wakes.append(drift)):
        await deliver(sink, wired(a="l"))
        cluster.patch_node("a", {"unrelated": "x"})
        cluster.patch_node("a", {tier(0): None})
        cluster.create_node("b")
        await seen(clients, lambda nodes: "b" in nodes)
    assert wakes == [True, False]


async def test_a_failed_patch_is_made_by_the_next_try(cluster, proxy, clients):
    cluster.create_nodes({"a": {}, "b": {}})
    sink, topology = make_sink("k8s", clients=clients), wired(a="l", b="l")
    proxy.faults["patch"] = [500]
    failure = await sink.deliver(topology)
    assert failure.transient
    assert "1 of 2 writes were not made" in failure.message
    assert len((await deliver(sink, topology)).changes) == 1


def test_padding_gives_every_switch_one_tier():
    found = label_groups(wired(a="l1 s1 core", b="l2 core", c="s1 core", d="island", e="/domain"), depth=3)
    assert {name: " ".join(place.path) for place, [name] in found.items()} == {
        "a": "l1 s1 core",
        "b": "l2 l2 core",
        "c": "s1 s1 core",
        "d": "island island island",
        "e": "",
    }


def test_no_group_is_named_like_a_host():
    found = label_place("a", wired(a="b/a", b="b/a"))
    assert {*found.path, found.domain}.isdisjoint({"a", "b"})


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"fabricLabels": ["a", "bad key"]}, r"fabricLabels\[1\]"),
        ({"fabricLabels": [""]}, r"fabricLabels\[0\]"),
        ({"fabricLabels": ["a", "a"]}, "more than once"),
        ({"fabricLabels": [SUB_DOMAIN]}, "more than once"),
        ({"acceleratorLabel": tier(0)}, "more than once"),
        ({"acceleratorLabel": "Example.com/a"}, "acceleratorLabel"),
        ({"acceleratorLabel": "a", "acceleratorDomainSourceLabel": "b"}, "keep one"),
        ({"fabricLabels": ["a"], "acceleratorDomainSourceLabel": "a"}, "more than once"),
        ({"nodeSelector": {"a": "b c"}}, "nodeSelector"),
        ({"healthLabel": "a b"}, "healthLabel"),
        ({"healthLabel": DOMAIN}, "a key of its own"),
    ],
)
def test_bad_parameters(params, expected):
    with pytest.raises(InputError, match=expected):
        make_sink("k8s", params)


def test_two_sinks_share_keys_only_on_different_nodes():
    def feed(*pools):
        sinks = [{"name": f"s{i}", "engine": "k8s", "params": {"nodeSelector": p}} for i, p in enumerate(pools)]
        return wiring(provider="test", sinks=sinks).config_feed()

    assert len(feed({"pool": "a"}, {"pool": "b"}).sinks) == 2
    with pytest.raises(InputError, match="both write the Node label"):
        feed({"pool": "a"}, {})


async def test_a_request_unlabels_only_the_nodes_that_it_is_about(cluster, clients):
    cluster.create_nodes({name: {} for name in "abc"})
    sink = make_sink("k8s", name=f"{REQUEST_PREFIX}1", is_request=True, clients=clients)
    await deliver(sink, wired(a="l", b="l", c="l"))
    assert not (await deliver(sink, wired(madeup="l"))).changes
    await deliver(sink, Topology(wired(a="m").nodes, {"b": Unplaced("unplugged")}))
    assert cluster.all_labels() == {"a": {tier(0): "m"}, "b": {}, "c": {tier(0): "l"}}


async def test_what_it_says_of_a_node_heeds_the_selector_and_the_source_label(cluster, clients):
    cluster.create_nodes({"a": {"pool": "gpu", CLIQUE: "c"}, "b": {}})
    params = {"nodeSelector": {"pool": "gpu"}, "acceleratorDomainSourceLabel": CLIQUE}
    sink, topology = make_sink("k8s", params, clients=clients), wired(a="l/d", b="l/d", c="l/d")
    assert "only if the Node has pool=gpu" in sink.engine.explain("b", topology)
    await deliver(sink, topology)
    assert [sink.engine.explain(name, topology) for name in "abc"] == [
        f"{tier(0)}=l",
        "no labels, as the Node is outside nodeSelector",
        "no labels, as Kubernetes has no such Node",
    ]


async def test_the_health_label_follows_faults_although_no_place_changes(cluster, clients):
    cluster.create_nodes({name: {} for name in ("a", "b", "cut", "cpu")})
    sink = make_sink("k8s", {"healthLabel": "x/cables"}, clients=clients)
    sound = replace(wired(a="l", b="l"), unplaced={"cut": Unplaced("no link"), "cpu": Unplaced("no adapter")})
    problems = [Problem("slow-link", "", ("a", "cut")), Problem("slow-link", "", ("b",), severity="note")]

    async def health(topology):
        await deliver(sink, topology)
        return {name: labels["x/cables"] for name, labels in cluster.all_labels().items() if "x/cables" in labels}

    faulty = {"a": "faulty", "b": "ok", "cut": "faulty"}
    assert await health(sound) == {"a": "ok", "b": "ok"}
    assert await health(replace(sound, problems=problems)) == faulty
    assert (await health(unanswered("fabric", sound)))["a"] == "faulty"
    assert (await health(unanswered("domains", sound)))["a"] == "faulty"
    assert await health(sound) == {"a": "ok", "b": "ok"}
    sink.engine.check_facets(["domains"])
    assert (await health(replace(sound, problems=[Problem("no-nvlink", "", ("b",))])))["b"] == "faulty"


async def test_a_legacy_mark_is_adopted_with_no_write_and_only_on_selected_nodes(cluster, clients):
    for name, pool in {"a": "ours", "b": "ours", "other": "theirs"}.items():
        cluster.create_node(name, {"pool": pool, tier(0): "l"}, {"topocast/k8s": tier(0)})
    options = {"params": {"nodeSelector": {"pool": "ours"}}, "clients": clients, "store": StateStore()}
    assert not (await deliver(make_sink("k8s", **options), wired(a="l", b="l", other="l"))).changes
    cluster.patch_node("a", {"pool": "cpu"})
    await seen(clients, lambda nodes: nodes["a"].labels["pool"] == "cpu")
    restarted = make_sink("k8s", **options)
    await deliver(restarted, wired(a="l", b="m", other="l"))
    assert {name: labels.get(tier(0)) for name, labels in cluster.all_labels().items()} == {
        "a": None,
        "b": "m",
        "other": "l",
    }
    mark = f"{await restarted.engine.context.installation()}.topocast/k8s"
    assert [list(cluster.annotations(name)) for name in ("a", "b", "other")] == [[], [mark], ["topocast/k8s"]]


async def test_topographs_leaf_for_unplaced_nodes_goes_once_they_are_known_to_have_none(cluster, clients):
    cluster.create_nodes({name: {tier(0): "no-topology"} for name in ("unplaced", "unlisted")})
    cluster.create_node("named", {tier(0): "theirs"})
    topology = Topology(unplaced=dict.fromkeys(("unplaced", "named"), Unplaced("no cable")))
    sink = make_sink("k8s", clients=clients)
    awaited = Unknown(paths=frozenset(topology.unplaced), providers={"fabric": ("slow",)})
    assert not (await deliver(sink, replace(topology, unknown=awaited))).changes
    await deliver(sink, topology)
    assert cluster.all_labels() == {"unplaced": {}, "unlisted": {tier(0): "no-topology"}, "named": {tier(0): "theirs"}}
    assert cluster.annotations("unplaced") == {}
