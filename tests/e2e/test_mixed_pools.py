"""GB200 racks beside H100 units, on the real API server."""

import json

import pytest
import yaml

from tests.support.kube import CLIQUE, DOMAIN, HOSTNAME, tier
from tests.support.models import file_sink
from tests.support.program import eventually, save
from tests.support.schedulers import GB200, H100, HYPERNODES, KUEUE, PRODUCT, gpu_node, topologies, volcano_choices

RACKS = {"gb1": "rack1.0", "gb2": "rack1.0", "gb3": "rack2.0", "gb4": "rack2.0"}
UNITS = ["h1", "h2"]
DRA = {"provider": "dra", "sinks": [{"engine": "k8s"}]}
BY_LABELS = {"name": "kubernetes", "params": {"topologyLabels": ["x/leaf"], "acceleratorLabel": CLIQUE}}


def create_nodes(cluster, racks=RACKS):
    cluster.create_nodes([gpu_node(name, GB200, clique) for name, clique in racks.items()])
    cluster.create_nodes([gpu_node(name, H100) for name in UNITS])


def config_with_leaves(folder, *sinks, **settings):
    blocks = [{"switch": "leaf1", "nodes": ["gb[1-4]"]}, {"switch": "leaf2", "nodes": ["h[1-2]"]}]
    save(
        folder / "model.yaml",
        yaml.safe_dump({"switches": {"spine": {"switches": ["leaf1", "leaf2"]}}, "blocks": blocks}),
    )
    providers = [{"name": "test", "params": {"modelFileName": "model.yaml"}, "facets": ["fabric"]}, {"name": "dra"}]
    return {"providers": providers, "inventory": "kubernetes", "sinks": list(sinks), **settings}


def attention(server):
    return [one["message"] for one in server.status()["attention"]]


def choices(cluster, tier_name):
    found = volcano_choices({one["metadata"]["name"]: one["spec"] for one in cluster.items(HYPERNODES)}, tier_name)
    return found and sorted(" ".join(sorted(nodes)) for nodes in found)


def test_the_quick_start_is_green_beside_h100s_and_red_for_a_rack_with_no_cliques(cluster, serve):
    create_nodes(cluster, RACKS | {"gb3": "", "gb4": ""})
    server = serve(DRA, cluster.env)
    server.settled()
    eventually(lambda: any("no-nvlink: gb3, gb4" in message for message in attention(server)))
    assert "h1" not in " ".join(attention(server))
    for name in ("gb3", "gb4"):
        cluster.patch_node(name, {CLIQUE: RACKS[name]})
    eventually(lambda: not attention(server) and cluster.labels("gb4").get(DOMAIN))


def test_volcano_is_offered_no_false_domain_even_when_the_racks_are_gone(scheduler_crds, cluster, serve, tmp_path):
    create_nodes(cluster, RACKS | {"gb3": "", "gb4": ""})
    serve(config_with_leaves(tmp_path, {"engine": "volcano"}), cluster.env).settled()
    assert choices(cluster, "accelerator-domain") == ["gb1 gb2", "gb3", "gb4", "h1", "h2"]
    assert {"gb1 gb2 gb3 gb4", "h1 h2"} <= set(choices(cluster, "fabric-tier-0"))
    for name in RACKS:
        cluster.delete_node(name)
    eventually(lambda: choices(cluster, "accelerator-domain") == UNITS)


def test_each_sink_can_be_limited_to_a_pool(scheduler_crds, cluster, serve, tmp_path):
    create_nodes(cluster)
    racks = {"pool": "racks"}
    sinks = [
        {"name": "racks", "engine": "k8s", "params": racks},
        {"name": "units", "engine": "k8s", "params": {"pool": H100, "fabricLabels": ["x/leaf"]}},
        {"engine": "kueue", "params": racks},
        {"engine": "volcano", "params": racks},
        file_sink("slurm", "slurm", tmp_path / "topology.conf", **racks),
        file_sink("graph", "graph", tmp_path / "graph.json", pool=H100),
    ]
    pools = [{"name": "racks", "nodeSelector": {PRODUCT: GB200}}]
    server = serve(config_with_leaves(tmp_path, *sinks, pools=pools), cluster.env)
    server.settled()
    assert topologies(cluster, KUEUE) == {"topocast": [tier(1), tier(0), DOMAIN, HOSTNAME]}
    assert choices(cluster, "fabric-tier-0") == ["gb1 gb2", "gb1 gb2 gb3 gb4", "gb3 gb4"]
    assert [(tier(0) in cluster.labels(name), "x/leaf" in cluster.labels(name)) for name in ("gb1", "h1")] == [
        (True, False),
        (False, True),
    ]
    assert [line for line in (tmp_path / "topology.conf").read_text().splitlines() if "Nodes=" in line] == [
        "SwitchName=leaf1 Nodes=gb[1-4]"
    ]
    assert [one["id"] for one in json.loads((tmp_path / "graph.json").read_text())["instances"]] == ["i-h1", "i-h2"]

    cluster.patch_node("gb4", {PRODUCT: H100, CLIQUE: None})
    eventually(lambda: cluster.labels("gb4").keys() & {tier(0), "x/leaf"} == {"x/leaf"})
    eventually(lambda: choices(cluster, "accelerator-domain") == ["gb1 gb2", "gb3"])


def test_racks_that_are_scaled_to_zero_need_no_attention(cluster, serve):
    create_nodes(cluster)
    server = serve(DRA | {"stateFile": "state.json"}, cluster.env)
    server.settled()
    for name in RACKS:
        cluster.delete_node(name)
    for _ in range(2):
        eventually(lambda: server.settled(2)["nodes"] == len(UNITS) and not attention(server))
        server.stop()
        server.start()


def test_a_sink_that_is_split_by_pool_never_strips_a_label(cluster, serve, tmp_path):
    create_nodes(cluster)
    server = serve(config_with_leaves(tmp_path, {"engine": "k8s"}, stateFile="state.json"), cluster.env)
    server.settled()
    server.stop()
    labels, mark = cluster.all_labels(), cluster.mark()
    sinks = [{"name": pool.lower(), "engine": "k8s", "params": {"pool": pool}} for pool in (GB200, H100)]
    server.configure(config_with_leaves(tmp_path, *sinks, stateFile="state.json"))
    server.start().settled()
    assert cluster.all_labels() == labels
    eventually(lambda: sorted(write.name for write in cluster.writes(mark, resource="nodes")) == [*RACKS, *UNITS])


def test_a_restart_of_gpu_feature_discovery_takes_no_node_out_of_its_pool(scheduler_crds, cluster, serve, tmp_path):
    create_nodes(cluster)
    sinks = [
        {"name": "racks", "engine": "k8s", "params": {"pool": "racks"}},
        {"name": "units", "engine": "k8s", "params": {"nodeSelector": {PRODUCT: H100}, "fabricLabels": ["x/leaf"]}},
        {"engine": "volcano", "params": {"pool": "racks"}},
    ]
    sinks[1]["params"]["acceleratorLabel"] = "x/domain"
    pools = [{"name": "racks", "nodeSelector": {PRODUCT: GB200}}]
    server = serve(config_with_leaves(tmp_path, *sinks, pools=pools), cluster.env)
    server.settled()
    for name in (*RACKS, *UNITS):
        cluster.patch_node(name, {PRODUCT: None, CLIQUE: None})
    labels = cluster.all_labels()
    # A new machine has no past. Once it is listed, every sink has also seen the labels go.
    cluster.delete_node("h2")
    cluster.create_nodes([gpu_node("h2", ""), gpu_node("last", "")])
    eventually(lambda: server.settled(2)["nodes"] == 7)
    assert [cluster.labels(name) for name in (*RACKS, "h1")] == [labels[name] for name in (*RACKS, "h1")]
    assert (labels["gb1"][DOMAIN], labels["h1"]["x/leaf"]) == ("rack1.0", "leaf2")
    assert "x/leaf" not in cluster.labels("h2")
    assert choices(cluster, "accelerator-domain") == ["gb1 gb2", "gb3 gb4"]


@pytest.mark.parametrize("provider", ["dra", BY_LABELS])
def test_a_first_start_with_the_racks_at_zero_is_green(scheduler_crds, cluster, serve, provider):
    taint = {"key": "example.com/no-topology", "effect": "NoSchedule"}
    pools = [{"name": "racks", "nodeSelector": {PRODUCT: GB200}, "domainSize": 2}]
    if provider == "dra":
        cluster.create_nodes([gpu_node("h1", H100) | {"spec": {"taints": [taint]}}])
        pools.append({"name": "units", "nodeSelector": {PRODUCT: H100}, "domainSize": 0})
    cluster.create_node("cpu")
    sinks = [{"engine": "k8s", "params": {"startupTaint": taint["key"]}}, {"engine": "volcano"}, {"engine": "kueue"}]
    server = serve({"provider": provider, "pools": pools, "sinks": sinks}, cluster.env)
    server.settled()
    eventually(lambda: not attention(server))
    assert not any(taint in one["spec"].get("taints", ()) for one in cluster.items("/api/v1/nodes"))
    cluster.create_nodes([gpu_node(name, GB200, "rack1.0") for name in ("gb1", "gb2")])
    for name in ("gb1", "gb2"):
        cluster.patch_node(name, {"x/leaf": "leaf1"})
    eventually(lambda: choices(cluster, "accelerator-domain") == ["gb1 gb2"] and not attention(server))
    assert DOMAIN in eventually(lambda: topologies(cluster, KUEUE))["topocast"]
