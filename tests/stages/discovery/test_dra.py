import pytest

from pipeline.errors import InputError, UpstreamError
from pipeline.model.inventory import Identity
from tests.support.components import make_provider, wiring
from tests.support.kube import CLIQUE, open_clients_fixture  # noqa: F401

IDENTITY = {"topograph.run/instance": "i-1", "topograph.run/region": "eu"}


async def discover(clients, params=None, **settings):
    feed = wiring(clients, provider={"name": "dra", "params": params}, **settings).config_feed()
    [entry] = feed.cluster.providers
    answer = await feed.cluster.ask(entry, await feed.cluster.list(), started=1, timeout=60)
    return answer.inventory, (await entry.provider.discover(answer.inventory)).domains


async def test_domains_come_from_the_clique_label_with_or_without_a_broker(cluster, clients):
    cluster.create_node("a", {CLIQUE: "u.1", "pool": "gpu"}, IDENTITY)
    cluster.create_node("b", {CLIQUE: "u.2", "pool": "gpu"}, ready=False)
    cluster.create_nodes({"c": {CLIQUE: "", "pool": "gpu"}, "cpu": {CLIQUE: "u.3"}})
    inventory, found = await discover(clients, {"nodeSelector": {"pool": "gpu"}})
    assert inventory.members == {"a": Identity("i-1", "eu"), "b": Identity("b"), "c": Identity("c")}
    assert inventory.offline == {"b"}
    assert found.domains == {"a": "u.1", "b": "u.2"}
    assert CLIQUE in found.reasons["c"]


async def test_node_metadata_has_no_fallback(cluster, clients):
    cluster.create_node("a", {CLIQUE: "u.1", "id": "i-9"}, {"where": " us "})
    cluster.create_node("b", {CLIQUE: "u.1"}, IDENTITY)
    metadata = {"instanceID": {"type": "label", "key": "id"}, "region": {"type": "annotation", "key": "where"}}
    inventory, _ = await discover(clients, nodeMetadata=metadata)
    assert inventory.members == {"a": Identity("i-9", "us")}
    assert "label id" in inventory.skipped["b"].reason


async def test_no_domain_at_all_names_the_label(cluster, clients):
    cluster.create_node("a", {CLIQUE: "u.1"})
    with pytest.raises(UpstreamError, match=r"example\.com/rack"):
        await discover(
            clients, {"accelerator": {"source": " Kubernetes-Label ", "kubernetesLabel": {"key": "example.com/rack"}}}
        )


@pytest.mark.parametrize(
    "accelerator", [{}, None, "none", {"source": "none"}, {"source": "nvidia-smi"}, {"source": "kubernetes-label"}]
)
def test_only_a_label_can_be_the_source(accelerator):
    with pytest.raises(InputError, match="accelerator"):
        make_provider("dra", {"accelerator": accelerator})


@pytest.mark.parametrize("name", ["dra", "infiniband-k8s"])
def test_an_unknown_key_inside_accelerator_is_collected_like_any_other(name):
    wires = wiring()
    section = {"source": "kubernetes-label", "kubernetesLabel": {"key": CLIQUE, "keys": "x"}}
    wires.provider(name, {"accelerator": section}, "provider.params", None)
    assert wires.unknown_keys == ["provider.params.accelerator.kubernetesLabel.keys: unknown key; did you mean key?"]
