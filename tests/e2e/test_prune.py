"""`topocast prune` after real sinks have written, on the real API server."""

import json

import pytest
import yaml

from tests.rig.helm import Release
from tests.rig.provision import outside_file
from tests.support.kube import CLIQUE, DOMAIN
from tests.support.program import eventually, in_process, save, topocast

WIRING = {"leaf": "a", "spine": "b", CLIQUE: "m.0"}
PROVIDERS = [{"name": "kubernetes", "params": {"topologyLabels": ["leaf", "spine"]}}, {"name": "dra"}]


def prune(folder, config, sink, *options, env=None):
    path = save(folder / "pruning.yaml", yaml.safe_dump(config))
    return topocast("prune", "--sink", sink, "-c", path, *options, env=env)


def test_it_removes_only_its_own_installations_labels(cluster, serve, tmp_path):
    pools = {"east": {"pool": "east", CLIQUE: "m.0"}, "west": {"pool": "west", CLIQUE: "m.1"}}
    cluster.create_nodes(pools)
    # What release 0.1.0 leaves, here for some third installation.
    cluster.create_node("old", {DOMAIN: "m.2"}, {"topocast/k8s": DOMAIN})
    configs = {}
    for pool in pools:
        sink = {"engine": "k8s", "params": {"nodeSelector": {"pool": pool}}}
        configs[pool] = {"provider": "dra", "stateConfigMap": pool, "sinks": [sink]}
        server = serve(configs[pool], name=pool)
        server.settled()
        server.stop()
    before, mark, without = cluster.all_labels(), cluster.mark(), configs["east"] | {"sinks": []}

    assert "still has the sink" in prune(tmp_path, configs["east"], "k8s", "--yes").stderr
    listing = prune(tmp_path, without, "k8s").stdout
    assert (f"node east\n- label {DOMAIN}=m.0\n" in listing, "marked 2 objects" in listing) == (True, True)
    assert cluster.writes(mark) == []
    assert prune(tmp_path, without, "k8s", "--yes").returncode == 0
    assert (cluster.all_labels(), cluster.annotations("east")) == (before | {"east": pools["east"]}, {})


def test_a_released_mark_is_understood_and_a_key_that_another_sink_lists_stays(cluster, tmp_path):
    spec = "topology.slinky.slurm.net/spec"
    marks = {"topocast/old": f"{DOMAIN},tier,{spec}", "topocast/new": "tier", spec: "default:block001"}
    cluster.create_node("n", {DOMAIN: "m.0", "tier": "a", "other": "b"}, marks)
    metadata = {"name": "slurm", "labels": {"topocast/sink": "old"}}
    cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    report = json.loads(prune(tmp_path, {"provider": "dra"}, "old", "--yes", "--json").stdout)
    assert [one["target"] for one in report["leftovers"]] == ["node n"]
    assert ("ConfigMap default/slurm stays" in report["notes"][0], "0.1.0" in report["notes"][1]) == (True, True)
    assert (cluster.labels("n"), cluster.annotations("n")) == ({"tier": "a", "other": "b"}, {"topocast/new": "tier"})


def test_under_the_charts_rights_hypernodes_go_from_the_top_and_a_shared_topology_stays(cluster, serve, tmp_path):
    crds = ("kai.scheduler_topologies", "topology.volcano.sh_hypernodes")
    cluster.apply(*(outside_file(f"crds/{name}.yaml") for name in crds))
    cluster.create_nodes({f"n{n}": WIRING | {"leaf": f"leaf{n // 2}", CLIQUE: f"m.{n // 2}"} for n in range(4)})
    cluster.create_node("h100", {"leaf": "leaf2", "spine": "b"})
    sinks = [{"engine": "k8s"}, {"engine": "kai"}, {"engine": "volcano"}]
    pools = [{"name": "racks", "nodes": "n[0-3]", "domainSize": 2}, {"name": "units", "nodes": "h100", "domainSize": 0}]
    release = Release.install({"providers": PROVIDERS, "sinks": sinks, "config": {"pools": pools}})
    user, env = release.identity(cluster)
    server = serve(release.config() | {"http": {}}, env)
    server.settled()
    server.stop()
    hypernodes, topologies = "/apis/topology.volcano.sh/v1alpha1/hypernodes", "/apis/kai.scheduler/v1alpha1/topologies"
    tiers = {one["metadata"]["name"]: one["spec"]["tier"] for one in cluster.items(hypernodes)}

    values = {"providers": PROVIDERS, "sinks": [{"engine": "k8s"}, {"name": "renamed", "engine": "kai"}]}
    config = Release.install(values).config()
    eventually(lambda: not cluster.allowed(user, "list", "hypernodes", "topology.volcano.sh"))
    refused = prune(tmp_path, config, "volcano", env=env)
    assert (refused.returncode, "rbac.prune" in refused.stderr) == (1, True)
    Release.install(values | {"rbac": {"prune": True}})
    eventually(lambda: cluster.allowed(user, "delete", "hypernodes", "topology.volcano.sh"))
    mark = cluster.mark()
    assert [prune(tmp_path, config, sink, "--yes", env=env).returncode for sink in ("volcano", "kai")] == [0, 0]
    order = [tiers[event.name] for event in cluster.writes(mark, user=user)]
    assert (len(set(order)) > 1, order) == (True, sorted(tiers.values(), reverse=True))
    names = [one["metadata"]["name"] for one in cluster.items(topologies)]
    assert (cluster.items(hypernodes), names) == ([], ["topocast", "topocast-racks"])
    assert prune(tmp_path, config | {"sinks": []}, "kai", "--yes", env=env).returncode == 0
    assert cluster.items(topologies) == []


def test_a_topology_that_the_site_made_loses_only_our_marks(cluster, serve, tmp_path):
    cluster.apply(outside_file("crds/kai.scheduler_topologies.yaml"))
    cluster.create_node("a", WIRING)
    path, spec = "/apis/kai.scheduler/v1alpha1/topologies/site", {"levels": [{"nodeLabel": "leaf"}]}
    metadata = {"name": "site", "labels": {"owner": "site"}}
    cluster.apply({"apiVersion": "kai.scheduler/v1alpha1", "kind": "Topology", "metadata": metadata, "spec": spec})
    sinks = [{"engine": "kai", "params": {"name": "site", "levels": ["leaf"]}}]
    config = {"provider": "dra", "stateConfigMap": "state", "sinks": sinks}
    server = serve(config)
    server.settled()
    server.stop()
    assert cluster.find(path)["metadata"]["labels"]["topocast/sink"] == "kai"
    assert "site stays, without its marks" in prune(tmp_path, config | {"sinks": []}, "kai", "--yes").stdout
    left = cluster.find(path)
    assert (left["metadata"]["labels"], left["metadata"].get("annotations"), left["spec"]) == (
        {"owner": "site"},
        None,
        spec,
    )


@pytest.mark.parametrize("state", [{"leaderElection": {"lease": "mine"}, "stateConfigMap": "state"}, {}])
def test_all_waits_for_the_server_to_stop_and_takes_only_this_installations(cluster, serve, tmp_path, state):
    cluster.create_nodes({"a": {CLIQUE: "m.0", "pool": "ours"}})
    cluster.create_node("adopted", {CLIQUE: "m.0", "pool": "ours", DOMAIN: "m.0"}, {"topocast/k8s": DOMAIN})
    cluster.create_node("theirs", {DOMAIN: "m.2"}, {"topocast/k8s": DOMAIN})
    cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "shared"}, "data": {"theirs": "x"}})
    sinks = [{"engine": "k8s", "params": {"nodeSelector": {"pool": "ours"}}}]
    server = serve({"provider": "dra", "sinks": sinks, "statusConfigMap": "shared"} | state)
    server.settled()
    shared = "/api/v1/namespaces/default/configmaps/shared"
    eventually(lambda: "status.yaml" in cluster.find(shared)["data"])
    command, before = ("prune", "--all", "-c", server.config_path), cluster.all_labels()

    refused = topocast(*command, "--yes")
    assert (refused.returncode, "is running" in refused.stderr) == (2, True)
    listing = json.loads(topocast(*command, "--json").stdout)["leftovers"]
    own = ["ConfigMap default/state", "Lease default/mine"] if state else []
    assert [one["target"] for one in listing] == ["node a", "node adopted", "ConfigMap default/shared", *own]
    assert cluster.all_labels() == before

    server.stop()
    assert topocast(*command, "--yes").returncode == 0
    ours = {CLIQUE: "m.0", "pool": "ours"}
    assert cluster.all_labels() == {"a": ours, "adopted": ours, "theirs": {DOMAIN: "m.2"}}
    assert [cluster.annotations(name) for name in before] == [{}, {}, {"topocast/k8s": DOMAIN}]
    assert cluster.find(shared)["data"] == {"theirs": "x"}
    assert "Found nothing" in topocast(*command).stdout


@pytest.mark.parametrize("options", [[], ["--all", "--sink", "k8s"]])
def test_it_takes_a_sink_or_all(options):
    done = in_process("prune", *options)
    assert (done.returncode, "either --sink NAME or --all" in done.stderr) == (2, True)
