"""`startupTaint`, on the real API server."""

import json
import time

import pytest
from msgspec.structs import replace

from pipeline.clients.kubernetes.client import kube_client
from pipeline.errors import InputError, UpstreamError
from pipeline.model.pools import Pool
from pipeline.model.roster import Roster
from pipeline.model.topology import Unplaced
from tests.rig.kubernetes import node
from tests.support.components import make_sink, wiring
from tests.support.kube import CLIQUE, DOMAIN, deliver, refuse_writes_to, seen, tier, unanswered, wired
from tests.support.program import eventually, topocast
from topocast.cli.origin import Origin
from topocast.cli.scheduling import load_site

KEY = "example.com/no-topology"
OURS = {"key": KEY, "effect": "NoSchedule"}
THEIRS = {"key": "example.com/repair", "value": "fan", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}
PARAMS = {"startupTaint": KEY}


def create(cluster, *names, labels=None, taints=(OURS,), gpus=4):
    cluster.create_nodes([node(name, labels, gpus=gpus) | {"spec": {"taints": taints}} for name in names])


def taints(cluster, name):
    return cluster.get_node(name)["spec"].get("taints", [])


def tainted(cluster):
    return {one["metadata"]["name"] for one in cluster.items("/api/v1/nodes") if OURS in one["spec"].get("taints", [])}


def set_taints(cluster, name, *wanted):
    cluster.request("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": wanted}})


async def test_a_node_waits_for_all_that_its_pool_has_and_for_no_more(cluster, clients):
    pools = {
        Pool("NVIDIA-GB200"): {"whole": "l/d", "no-clique": "l", "no-leaf": "/d"},
        Pool("NVIDIA-GB300"): {"first-tray": "l"},
        Pool("NVIDIA-H100"): {"h100": "l", "uncabled": None},
        Pool("racks", domain_size=18): {"configured": "l"},
        Pool("cpu", domain_size=0): {"cpu": None},
        Pool("NVIDIA-L4"): {"ethernet": None, "in-service": None},
        Pool("NVIDIA-B200"): {"first-of-its-kind": None},
        Pool("gpu"): {"no-product-yet": "l"},
        None: {"no-driver-yet": "l"},
    }
    places = {name: place for members in pools.values() for name, place in members.items()}
    create(cluster, "unlisted", *places.keys() - {"cpu", "no-driver-yet", "in-service"})
    create(cluster, "cpu", "no-driver-yet", gpus=0)
    create(cluster, "in-service", taints=[])
    topology = replace(
        wired(**{name: place for name, place in places.items() if place}),
        unplaced={name: Unplaced("no cable") for name, place in places.items() if not place},
        pools=tuple(replace(pool, nodes=frozenset(members)) for pool, members in pools.items() if pool),
        roster=Roster(by_gpu={"NVIDIA-GB300": frozenset({"first-tray"})}),
    )
    sink, everyone = make_sink("k8s", PARAMS, clients=clients), tainted(cluster)
    await deliver(sink, unanswered("domains", topology))
    assert tainted(cluster) >= everyone - {"cpu", "ethernet"}
    plan = await deliver(sink, topology)
    assert everyone - tainted(cluster) == {"whole", "h100", "cpu", "ethernet"}
    told = {one.subject: one for one in plan.conditions}
    assert told.keys() == tainted(cluster)
    assert ("no accelerator domain" in told["no-clique"].message, "no cable" in told["uncabled"].message) == (True,) * 2
    assert (told["no-leaf"].after, told["no-leaf"].command.words) == (600, "show --node no-leaf")
    assert not (await deliver(sink, topology)).changes


async def test_taints_that_change_between_the_read_and_the_write_are_kept(cluster, clients, monkeypatch):
    later = [{"key": f"example.com/later-{number}", "effect": "NoSchedule"} for number in range(3)]
    create(cluster, "a", taints=[{"key": "example.com/gone", "effect": "NoSchedule"}, OURS, THEIRS])
    client, adding = await kube_client(clients), list(later)
    request = client.request

    async def after_another_writer(verb, *arguments, body=None, **options):
        if body and "spec" in body and adding:
            adding.pop()
            set_taints(cluster, "a", *later[len(adding) :], THEIRS, OURS, OURS | {"effect": "NoExecute"})
        return await request(verb, *arguments, body=body, **options)

    monkeypatch.setattr(client, "request", after_another_writer)
    await deliver(make_sink("k8s", PARAMS, clients=clients), wired(a="l/d"))
    assert taints(cluster, "a") == [*later, THEIRS]
    assert len(cluster.writes(code=409)) == 3


async def test_it_stays_on_a_node_that_was_replaced_or_did_not_get_its_labels(cluster, clients):
    create(cluster, "replaced", "stripped", "refused")
    sink, topology = make_sink("k8s", PARAMS, clients=clients), wired(replaced="l/d", stripped="l/d", refused="l/d")
    await deliver(make_sink("k8s", clients=clients), wired(replaced="l/d", stripped="l/d"))
    plan = await sink.engine.plan(topology)
    assert f"node stripped\n- taint {KEY}" in [change.describe() for change in plan.changes]
    cluster.delete_node("replaced")
    create(cluster, "replaced", labels={tier(0): "l", DOMAIN: "d"})
    cluster.patch_node("stripped", {DOMAIN: None})
    lift = refuse_writes_to(cluster, "nodes", "refused")
    with pytest.raises(UpstreamError, match="frozen"):
        await sink.engine.apply(plan.changes)
    lift()
    assert tainted(cluster) == {"replaced", "stripped", "refused"}


async def test_it_waits_for_every_sink_that_labels_the_node(cluster, clients):
    create(cluster, "a", labels={"pool": "gpu"})
    create(cluster, "elsewhere")
    configured = [
        {"name": "new", "engine": "k8s", "params": PARAMS | {"nodeSelector": {"pool": "gpu"}}},
        {"name": "old", "engine": "k8s", "params": {"preset": "topograph-0.5", "nodeSelector": {"pool": "gpu"}}},
    ]
    new, old = wiring(clients, provider="test", sinks=configured).config_feed().sinks
    topology = wired(a="l/d", elsewhere="l/d")
    assert "the sink old has not labelled it" in str((await deliver(new, topology)).conditions)
    await deliver(old, topology)
    [waiting] = (await deliver(new, topology)).conditions
    assert (tainted(cluster), "selects it" in waiting.message) == ({"elsewhere"}, True)


async def test_the_wait_counts_from_the_nodes_creation_or_from_when_the_taint_came(cluster, clients):
    for name, own in (("born", [OURS]), ("later", [])):
        manifest = node(name) | {"spec": {"taints": own}}
        manifest["metadata"] |= {"uid": f"uid-of-{name}", "creationTimestamp": "2020-01-01T00:00:00Z"}
        cluster.restore(manifest)
    sink, started = make_sink("k8s", PARAMS, clients=clients), time.time()
    await deliver(sink, wired())
    set_taints(cluster, "later", OURS)
    await seen(clients, lambda nodes: nodes["later"].taints)
    born, later = (await deliver(sink, wired())).conditions
    assert (born.since, later.since >= started) == (1577836800, True)


def test_a_server_lets_a_new_node_in_tells_of_one_that_waits_and_takes_no_taint_from_a_request(cluster, serve):
    cluster.create_node("old", {CLIQUE: "c"})
    server = serve({"provider": "dra", "sinks": [{"engine": "k8s", "params": PARAMS}]})
    server.settled()
    create(cluster, "new", taints=[THEIRS, OURS], gpus=0)
    overdue = node("overdue") | {"spec": {"taints": [OURS]}}
    overdue["metadata"] |= {"uid": "uid-of-overdue", "creationTimestamp": "2020-01-01T00:00:00Z"}
    cluster.restore(overdue)

    def waiting():
        return [one["message"].split()[1] for one in server.status()["attention"] if KEY in one["message"]]

    eventually(lambda: waiting() == ["overdue"])
    for name in ("new", "overdue"):
        cluster.patch_node(name, {CLIQUE: "c"})
    eventually(lambda: not tainted(cluster) and not waiting())
    assert (taints(cluster, "new"), cluster.labels("new")[DOMAIN]) == ([THEIRS], "c")
    set_taints(cluster, "old", OURS)
    eventually(lambda: not tainted(cluster))

    asked = {"startupTaint": THEIRS["key"]}
    assert server.generate({"engine": {"name": "k8s", "params": asked}})[0] == 409
    code, text = server.generate({"engine": {"name": "k8s", "params": asked | {"preset": "topograph-0.5"}}})
    assert (code, "startupTaint" in text, taints(cluster, "new")) == (403, True, [THEIRS])


@pytest.mark.parametrize(
    ("taint", "expected"),
    [(f"{KEY}:NoSchedule", "only the taint's key"), ("a b", "not a valid"), ("node.kubernetes.io/not-ready", "own")],
)
def test_bad_taints(taint, expected):
    with pytest.raises(InputError, match=expected):
        make_sink("k8s", {"startupTaint": taint})


async def test_capacity_learns_the_taint_however_its_key_is_spelt(cluster, clients, tmp_path):
    (tmp_path / "topology.conf").write_text("SwitchName=leaf Nodes=n[1-2]\n")
    config = {
        "provider": {"name": "topology-file", "params": {"path": "topology.conf"}},
        "sinks": [{"engine": "k8s", "params": {"startuptaint": KEY}}],
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    create(cluster, "n1", "n2")
    site = await load_site(Origin(None, tmp_path / "config.yaml", None, None, {}), None, clients)
    assert site.startup_taints == [KEY]


def test_the_page_and_capacity_learn_from_a_server_that_it_keeps_jobs_off_a_pool_that_is_all_new(cluster, serve):
    create(cluster, "n1", "n2", labels={CLIQUE: "c"})
    server = serve({"provider": "dra", "sinks": [{"engine": "k8s", "params": PARAMS, "dryRun": True}]})
    server.settled()
    assert json.loads(server.call("/v1/workload")[1])["withheld"] == {f"tainted {KEY}": ["n1", "n2"]}
    done = topocast("capacity", "--fit", 2, "--scheduler", "kubernetes", "--server", server.url, "--json")
    assert json.loads(done.stdout)["fits"] == []
