"""The providers that read a cloud's labels, on the real API server."""

import pytest

from pipeline.errors import InputError, TopocastError
from pipeline.model.inventory import Identity, Inventory
from stages.discovery.inventory.kubernetes import KubernetesNodes
from stages.discovery.providers.kubernetes.labels import PRESETS
from tests.support.components import make_provider
from tests.support.kube import CLIQUE, open_clients_fixture  # noqa: F401


async def discover(clients, name, params=None, inventory=None):
    provider = make_provider(name, params, clients=clients)
    nodes = KubernetesNodes(provider.context.clients, None)
    return await provider.discover(inventory or await nodes.inventory(provider, await nodes.roster(), None))


async def test_presets(cluster, clients):
    layers = {f"topology.k8s.aws/network-node-layer-{layer}": f"nn-{layer}" for layer in (1, 2, 3)}
    gke = {f"cloud.google.com/gce-topology-{part}": part for part in ("cluster", "block", "subblock")}
    oke = {f"oci.oraclecloud.com/rdma.{part}_id": part for part in ("hpc_island", "network_block", "local_block")}
    nebius = {f"topology.nebius.com/{part}": part for part in ("gpu-cluster-id", "tier-2", "tier-1", "tier-0")}
    nodes = {
        "p5": layers,
        "p6": layers | {"topology.k8s.aws/network-node-layer-4": "nn-4", "topology.k8s.aws/ultraserver-id": "u"},
        "a4": gke | {"node.kubernetes.io/instance-type": "a4-highgpu-8g", CLIQUE: "c.1"},
        "a4x": gke | {"node.kubernetes.io/instance-type": "a4x-highgpu-4g"},
        "bm": oke | {"oci.oraclecloud.com/host.gpu_memory_fabric_id": "g"},
        "vm": nebius,
    }
    cluster.create_nodes(nodes)
    found = {preset: await discover(clients, "kubernetes", {"preset": preset}) for preset in PRESETS}
    assert {preset: (findings.fabric.paths, findings.domains.domains) for preset, findings in found.items()} == {
        "eks": ({"p5": ("nn-3", "nn-2", "nn-1"), "p6": ("nn-4", "nn-3", "nn-2", "nn-1")}, {"a4": "c.1", "p6": "u"}),
        "gke": (dict.fromkeys(("a4", "a4x"), ("subblock", "block", "cluster")), {"a4x": "subblock"}),
        "oke": ({"bm": ("local_block", "network_block", "hpc_island")}, {"bm": "g"}),
        "nebius": ({"vm": ("tier-1", "tier-2", "gpu-cluster-id")}, {"vm": "tier-0"}),
    }
    chosen = await discover(clients, "kubernetes", {"preset": "gke", "acceleratorLabel": CLIQUE})
    assert chosen.domains.domains == {"a4": "c.1"}
    for params, status in (({"preset": "oke", "onMissingLabel": "fail"}, 400), ({"topologyLabels": ["none"]}, 503)):
        with pytest.raises(TopocastError, match="lacks the label") as raised:
            await discover(clients, "kubernetes", params)
        assert raised.value.status == status


@pytest.mark.parametrize(
    "params",
    [{}, {"topologyLabels": ["a", "a"]}, {"topologyLabels": ["a b"]}, {"topologyLabels": ["a"], "preset": "eks"}],
)
def test_the_label_provider_needs_distinct_keys_or_a_preset(params):
    with pytest.raises(InputError, match="topologyLabels"):
        make_provider("kubernetes", params)


async def test_crusoe(cluster, clients):
    fabric = {"crusoe.ai/pod.id": "pod", "crusoe.ai/ib.partition.id": "partition"}
    cluster.create_node("gpu", fabric | {CLIQUE: "c.1", "pool": "a"}, {"topograph.run/instance": "vm-1"})
    cluster.create_nodes({"cpu": {"crusoe.ai/pod.id": "pod", "pool": "a"}, "outside": fabric})
    params = {"nodeSelector": {"pool": "a"}}
    findings = await discover(clients, "crusoe", params)
    assert findings.fabric.paths == {
        "gpu": ("pod", "partition", "crusoe"),
        "cpu": ("cpu-pod", "cpu-partition", "crusoe"),
    }
    assert findings.domains.domains == {"gpu": "c.1"}
    asked = Inventory.of({"slurm-1": Identity("vm-1"), "outside": Identity("outside")})
    findings = await discover(clients, "crusoe", params | {"trimTiers": 1}, asked)
    assert (findings.fabric.paths, list(findings.fabric.reasons)) == ({"slurm-1": ("pod", "partition")}, ["outside"])
    with pytest.raises(InputError) as raised:
        await discover(clients, "crusoe", params, Inventory.of({"outside": Identity("outside")}))
    assert raised.value.status == 404
