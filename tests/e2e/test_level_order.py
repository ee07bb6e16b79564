"""A Topology whose order turns out wrong while it is in use, under a running server on the real API server."""

import pytest

from tests.support import schedulers
from tests.support.kube import CLIQUE, DOMAIN, HOSTNAME, tier
from tests.support.program import eventually
from tests.support.schedulers import GB200, KAI, KUEUE, cluster_queue, flavor, gpu_node, level_choices, topologies

OWN = "topocast-nvidia-gb200"


@pytest.mark.usefixtures("scheduler_crds")
def test_a_rack_on_two_leaves_whose_cliques_come_late_needs_attention_until_jobs_have_moved(cluster, serve):
    def attention():
        return sorted(one["message"] for one in server.status()["attention"] if one["kind"] == "scheduler-config")

    cluster.apply(*schedulers.USER_CRDS)
    cluster.apply(flavor("old", "topocast"), cluster_queue("old"), schedulers.pod_group("topocast"))
    leaves = {f"gb{number}": f"leaf{number // 2}" for number in range(4)}
    cluster.create_nodes([gpu_node(name, GB200) for name in leaves])
    for name, leaf in leaves.items():
        cluster.patch_node(name, {"leaf": leaf})
    provider = {"name": "kubernetes", "params": {"topologyLabels": ["leaf"], "acceleratorLabel": CLIQUE}}
    server = serve({"provider": provider, "sinks": [{"engine": one} for one in ("k8s", "kueue", "kai")]}, cluster.env)
    server.settled()
    for name in leaves:
        cluster.patch_node(name, {CLIQUE: "rack.0"})
    kai, kueue = eventually(lambda: len(found := attention()) == 2 and found)
    assert (f"kai.scheduler/topology: {OWN}" in kai, f"topologyName: {OWN}" in kueue) == (True, True)
    for group in (KUEUE, KAI):
        assert topologies(cluster, group) == {"topocast": [tier(0), DOMAIN, HOSTNAME], OWN: [DOMAIN, tier(0), HOSTNAME]}

    cluster.apply(flavor("new", OWN))
    eventually(lambda: any("no ClusterQueue lists new" in message for message in attention()))
    cluster.apply(cluster_queue("new"), schedulers.pod_group(OWN))
    eventually(lambda: not server.status()["attention"])
    assert level_choices(topologies(cluster, KUEUE)[OWN], cluster.all_labels(), DOMAIN) == {frozenset(leaves)}
