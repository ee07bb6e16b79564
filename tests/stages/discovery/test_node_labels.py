"""Provider `kubernetes` on the labels that managed clusters really set, and as Nodes change."""

from hashlib import sha256

from tests.support.components import wiring
from tests.support.kube import CLIQUE, open_clients_fixture, seen, tier  # noqa: F401

OKE = [f"oci.oraclecloud.com/{key}_id" for key in ("rdma.local_block", "rdma.network_block", "rdma.hpc_island")]
OKE_DOMAIN = "oci.oraclecloud.com/host.gpu_memory_fabric_id"


def discovery(clients, **params):
    cluster = wiring(clients, provider={"name": "kubernetes", "params": params}).config_feed().cluster
    [entry] = cluster.providers

    async def discover():
        answer = await cluster.ask(entry, await cluster.list(), started=1, timeout=60)
        return await entry.provider.discover(answer.inventory)

    return discover


async def test_oracles_stand_ins_for_missing_values_are_no_domain_and_no_tier(cluster, clients):
    tiers = {"old": ("rack", "block", "block"), "vm": ("no-imds-data",) * 3}
    cluster.create_nodes(
        {name: dict(zip(OKE, values, strict=True)) | {OKE_DOMAIN: "no-imds-data"} for name, values in tiers.items()}
    )
    found = await discovery(clients, preset="oke")()
    assert (found.fabric.paths, found.domains.domains) == ({"old": ("rack", "block")}, {})
    assert OKE[0] in found.fabric.reasons["vm"]


async def test_eks_falls_back_to_the_clique(cluster, clients):
    cluster.create_nodes(
        {"hyperpod": {"topology.k8s.aws/ultraserver-id": "u", CLIQUE: "c.1"}, "plain": {CLIQUE: "c.2"}}
    )
    assert (await discovery(clients, preset="eks")()).domains.domains == {"hyperpod": "u", "plain": "c.2"}


async def test_a_provider_that_followed_changes_finds_what_a_new_one_does(cluster, clients):
    params = {"topologyLabels": ["leaf"], "acceleratorLabel": CLIQUE, "requireReady": True}
    cluster.create_nodes({name: {"leaf": "l", CLIQUE: "c"} for name in "abcde"} | {"f": {}})
    discover = discovery(clients, **params)
    first = await discover()
    cluster.delete_node("a")
    cluster.patch_node("b", {"leaf": None})
    cluster.patch_node("c", {CLIQUE: None})
    cluster.patch_node_status("d", ready=False)
    cluster.patch_node("f", {"leaf": "m"})
    cluster.create_node("g", {"leaf": "m"})
    await seen(clients, lambda nodes: "g" in nodes)
    found = await discover()
    assert found == await discovery(clients, **params)()
    assert (sorted(found.fabric.paths), sorted(found.domains.domains)) == (list("cefg"), list("be"))
    assert sorted(first.fabric.paths) == list("abcde")


async def test_a_value_is_hashed_only_if_it_recurs_on_any_node_of_the_cluster(cluster, clients):
    places = {"a": "leaf0 east", "b": "rack east", "c": "east east", "outside": "rack west"}
    cluster.create_nodes(
        {name: dict(zip(("leaf", "zone"), text.split(), strict=True)) for name, text in places.items()}
    )
    found = await discovery(clients, topologyLabels=["leaf", "zone"], nodeSelector={"zone": "east"})()
    assert found.fabric.paths == {
        "a": ("leaf0", "east"),
        "b": (f"rack-{sha256(b'rack/east').hexdigest()[:32]}", "east"),
        "c": (f"east-{sha256(b'east/east').hexdigest()[:32]}", "east"),
    }


def test_labels_are_readable_and_a_switch_keeps_its_id_when_a_namesake_comes_and_goes(cluster, serve):
    def leaves():
        return {name: labels.get(tier(0)) for name, labels in cluster.all_labels().items()}

    cluster.create_node("a", {"leaf": "leaf0", "zone": "east"})
    provider = {"name": "kubernetes", "params": {"topologyLabels": ["leaf", "zone"]}}
    server = serve({"provider": provider, "sinks": [{"engine": "k8s"}]})
    server.settled()
    cluster.create_node("b", {"leaf": "leaf0", "zone": "west"})
    server.settled(2)
    hashed = f"leaf0-{sha256(b'leaf0/west').hexdigest()[:32]}"
    assert leaves() == {"a": "leaf0", "b": hashed}
    cluster.delete_node("a")
    server.settled(3)
    cluster.create_node("c", {"leaf": "leaf0", "zone": "west"})
    server.settled(4)
    assert leaves() == {"b": hashed, "c": hashed}
