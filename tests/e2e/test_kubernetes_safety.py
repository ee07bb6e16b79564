"""No write hurts a job: a server on the real API server, through bad scans, replaced machines and other releases."""

import time
from collections import Counter

import pytest
import yaml

from tests.e2e.test_kubernetes_sinks import CONFIG_MAP, HYPERNODES, KAI, KUEUE, LABELS, NFD, SINKS, WORKLOADS
from tests.support.fabrics import Layout
from tests.support.kube import CLIQUE, DOMAIN, HOSTNAME, tier
from tests.support.program import eventually, save

NFD_SINK, VOLCANO = {"engine": "nfd"}, {"engine": "volcano"}
ENV = {"NFD_NAMESPACE": "nfd"}


@pytest.fixture(autouse=True)
def schedulers(scheduler_crds, cluster):
    cluster.create_namespace("nfd")


def domains(cluster):
    return {name: labels[DOMAIN] for name, labels in cluster.all_labels().items() if DOMAIN in labels}


def in_hypernodes(cluster):
    """By Node, the HyperNode that lists it."""
    return {
        member["selector"]["exactMatch"]["name"]: found["metadata"]["annotations"]["topocast/name"]
        for found in cluster.items(HYPERNODES)
        for member in found["spec"]["members"]
        if member["type"] == "Node"
    }


def in_features(cluster):
    specs = [found["spec"]["features"]["attributes"] for found in cluster.items(f"{NFD}/nodefeatures")]
    return {spec["system.name"]["elements"]["nodename"]: spec["topograph.network"]["elements"] for spec in specs}


def test_a_first_scan_that_fails_removes_no_tier_and_creates_nothing_immutable(cluster, serve, tmp_path):
    topograph, layout = {tier(0): "leaf1", tier(1): "spine"}, Layout.railed([[4, 4]], rails=2)
    cliques = {name: f"rack.{index // 4}" for index, name in enumerate(layout.hosts)}
    cluster.create_nodes({name: {CLIQUE: clique} | topograph for name, clique in cliques.items()})
    save(tmp_path / "fabric.txt", "not a capture")
    providers = [{"name": "infiniband-file", "params": {"path": "fabric.txt"}}, {"name": "dra"}]
    server = serve({"providers": providers, "sinks": SINKS[:5]}, ENV)

    eventually(lambda: domains(cluster) == in_hypernodes(cluster) == cliques)
    eventually(
        lambda: all("waiting for the fabric" in (s.get("error") or "") for s in server.status()["sinks"].values())
    )
    assert cluster.labels("gpu001").items() >= topograph.items()
    assert (cluster.find(KUEUE), cluster.find(KAI)) == (None, None)

    save(tmp_path / "fabric.txt", layout.capture())
    server.settled()
    for path in (KUEUE, KAI):
        assert [level["nodeLabel"] for level in cluster.find(path)["spec"]["levels"]] == [
            tier(1),
            tier(0),
            DOMAIN,
            HOSTNAME,
        ]


def test_a_node_created_again_under_its_name_gets_no_pod_of_the_old_machines_gang(cluster, serve):
    for name in ("n1", "n2", "n3"):
        cluster.create_node(name, {CLIQUE: "c"}, gpus=4)
    server = serve({"provider": "dra", "sinks": [LABELS, NFD_SINK, VOLCANO], "requestAggregationDelay": "1s"}, ENV)
    server.settled()
    cluster.start_scheduler()
    cluster.delete_node("n3")
    mark = cluster.mark()
    cluster.create_node("n3", gpus=4, ready=False)
    server.settled(2)
    assert domains(cluster) == in_hypernodes(cluster) == {"n1": "c", "n2": "c"}
    assert in_features(cluster).keys() == {"n1", "n2"}
    assert not cluster.writes(mark, resource="nodes")

    cluster.patch_node_status("n3", ready=True)
    text = (WORKLOADS / "affinity-required.yaml").read_text().replace(tier(0), DOMAIN)
    template = yaml.safe_load(text)["spec"]["template"]
    for number in range(3):
        cluster.create_pod(f"p{number}", labels=template["metadata"]["labels"], spec=template["spec"])

    def is_settled():
        pods = cluster.items("/api/v1/namespaces/default/pods")
        return {pod["spec"].get("nodeName") for pod in pods} == {"n1", "n2", None} and "Unschedulable" in str(pods)

    eventually(is_settled, timeout=90)


def test_a_hold_keeps_back_no_new_rack_and_no_replaced_machine_and_deleting_every_node_empties_the_targets(
    cluster, serve
):
    cliques = {f"n{number}": f"c{number // 4}" for number in range(8)}
    cluster.create_nodes({name: {CLIQUE: clique} for name, clique in cliques.items()})
    for name in cliques:
        cluster.create_pod(f"slurmd-{name}", name, "slurm", {"app": "slurmd"}, spec={"hostname": name})
    slinky = SINKS[5] | {"params": SINKS[5]["params"] | {"plugin": "topology/block"}}
    timers = {"requestAggregationDelay": "1s", "guard": {"settle": "0s"}}
    server = serve({"provider": "dra", "sinks": [*SINKS[:5], slinky]} | timers, ENV)
    server.settled()
    for name in ("n0", "n1", "n2", "n3"):
        cluster.patch_node(name, {CLIQUE: None})
    eventually(lambda: server.status()["discovery"]["state"] == "held")

    cluster.delete_node("n0")
    changed = {"n0": "c1", "n8": "c2", "n9": "c2"}
    cluster.create_nodes({name: {CLIQUE: clique} for name, clique in changed.items()})
    eventually(lambda: domains(cluster) == in_hypernodes(cluster) == cliques | changed)
    assert server.status()["discovery"]["state"] == "held"

    cluster.request("DELETE", "/api/v1/nodes")
    eventually(lambda: not cluster.items(HYPERNODES) and not in_features(cluster))
    server.settled()
    assert not cluster.items(f"{NFD}/nodefeaturegroups")
    assert cluster.find(KUEUE)
    assert "BlockName" in cluster.find(CONFIG_MAP)["data"]["topology.conf"]


@pytest.mark.parametrize("selects", ["provider", "sinks"])
def test_two_releases_with_the_same_sink_names_leave_each_others_pool_alone(cluster, serve, selects):
    cluster.create_nodes({f"{pool}{n}": {"pool": pool, "leaf": pool, "spine": "s"} for pool in "ab" for n in (1, 2)})
    servers = []
    for pool in "ab":
        selector = {selects: {"nodeSelector": {"pool": pool}}}
        provider = {
            "name": "kubernetes",
            "params": {"topologyLabels": ["leaf", "spine"], **selector.get("provider", {})},
        }
        sinks = [sink | {"params": selector.get("sinks", {})} for sink in (LABELS, NFD_SINK, VOLCANO)]
        servers.append(serve({"provider": provider, "sinks": [*sinks, SINKS[2]]}, ENV, name=pool))
        servers[-1].settled()
    cluster.delete_node("a2")
    servers[0].settled(2)
    eventually(lambda: in_hypernodes(cluster).keys() == in_features(cluster).keys() == {"a1", "b1", "b2"})
    time.sleep(1)
    assert all(tier(0) in labels for labels in cluster.all_labels().values())
    assert len(cluster.items(HYPERNODES)) == 4
    again = Counter((write.resource, write.name) for write in cluster.writes())
    assert sorted(resource for (resource, _), times in again.items() if times > 1) == ["hypernodes", "nodefeatures"]
