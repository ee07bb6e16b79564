"""Several providers and overrides in a running server, on the real API server."""

import json

import pytest
import yaml

from tests.rig.provision import outside_file
from tests.support.fabrics import Layout
from tests.support.kube import CLIQUE, DOMAIN, tier
from tests.support.program import eventually, in_process, save, topocast

HYPERNODES = "/apis/topology.volcano.sh/v1alpha1/hypernodes"
BLOCKS = {"plugin": "topology/block", "topologyConfigPath": "topology.conf", "slurmVersion": "26.05"}
CAPTURE = {"name": "infiniband-file", "params": {"path": "fabric.txt"}}


@pytest.fixture
def layout(cluster, tmp_path):
    layout = Layout.railed([[4, 4]], rails=2)
    save(tmp_path / "fabric.txt", layout.capture())
    cluster.create_nodes({name: {CLIQUE: f"rack.{index // 4}"} for index, name in enumerate(layout.hosts)})
    return layout


def report(server, name):
    return json.loads(server.call(f"/v1/node?name={name}")[1])


def test_a_capture_and_dra_feed_three_sinks_and_either_may_fail(cluster, layout, serve, tmp_path):
    cluster.apply(outside_file("crds/topology.volcano.sh_hypernodes.yaml"))
    sinks = [{"engine": "k8s"}, {"engine": "volcano"}, {"engine": "slurm", "params": BLOCKS}]
    server = serve({"providers": [CAPTURE, {"name": "dra"}], "sinks": sinks, "guard": {"settle": "0s"}})
    server.settled()
    labels, file = cluster.all_labels(), tmp_path / "topology.conf"
    assert (labels["gpu001"][DOMAIN], labels["gpu001"][tier(0)] == labels["gpu005"][tier(0)]) == ("rack.0", False)
    assert ("Nodes=gpu[001-004]" in file.read_text(), len(cluster.items(HYPERNODES))) == (True, 5)

    def states():
        return {name: one["state"] for name, one in server.status()["discovery"]["providers"].items()}

    save(tmp_path / "fabric.txt", "not a capture")
    eventually(lambda: states() == {"infiniband-file": "failing", "dra": "ok"})
    cluster.patch_node("gpu004", {CLIQUE: "rack.1"})
    eventually(lambda: "Nodes=gpu[004-008]" in file.read_text() and cluster.labels("gpu004")[DOMAIN] == "rack.1")
    assert cluster.labels("gpu004")[tier(0)] == labels["gpu004"][tier(0)]

    server.stop()
    for name in layout.hosts:
        cluster.patch_node(name, {CLIQUE: None})
    for rail in range(2):
        layout.plug(["gpu004"], f"gpu-leaf-u2-r{rail}", f"mlx5_{rail}")
    save(tmp_path / "fabric.txt", layout.capture())
    server.start()
    eventually(lambda: states() == {"infiniband-file": "ok", "dra": "failing"})
    eventually(lambda: report(server, "gpu004")["path"] == report(server, "gpu005")["path"])
    assert (cluster.labels("gpu004")[DOMAIN], "Nodes=gpu[004-008]" in file.read_text()) == ("rack.1", True)


def test_two_pools_on_two_providers(cluster, layout, serve):
    cluster.create_nodes({name: {"pool": "cpu", "example.com/leaf": "eth1"} for name in ("cpu1", "cpu2")})
    by_label = {
        "name": "kubernetes",
        "params": {"topologyLabels": ["example.com/leaf"]},
        "nodeSelector": {"pool": "cpu"},
    }
    server = serve({"providers": [CAPTURE | {"nodes": "gpu[001-008]"}, by_label], "sinks": [{"engine": "k8s"}]})
    server.settled()
    assert (cluster.labels("cpu1")[tier(0)], tier(1) in cluster.labels("gpu001")) == ("eth1", True)
    for name in ("cpu1", "cpu2"):
        cluster.delete_node(name)
    eventually(lambda: (status := server.status())["nodes"] == 8 and status["discovery"]["state"] == "ok")
    code, text = server.generate({"engine": {"name": "slurm"}})
    assert (code, "Nodes=gpu[001-004]" in text) == (200, True)


def test_each_kind_of_override_reaches_every_sink_and_survives_a_restart(cluster, layout, serve, tmp_path):
    overrides = [
        {"nodes": "gpu001", "leafOf": "gpu008", "domainOf": "gpu008", "why": "its adapters carry the wrong name"},
        {"nodes": "gpu[002-003]", "path": ["own-leaf"], "domain": "rack.9"},
        {"nodeSelector": {"quarantine": "true"}, "exclude": True},
    ]
    sinks = [{"engine": "k8s"}, {"engine": "slurm", "params": BLOCKS}]
    server = serve({"providers": [CAPTURE, {"name": "dra"}], "overrides": overrides, "sinks": sinks})
    server.settled()
    cluster.patch_node("gpu007", {"quarantine": "true"})
    revision = server.settled(2)["revision"]
    server.stop()
    assert server.start().settled()["revision"] == revision
    labels, text = cluster.all_labels(), (tmp_path / "topology.conf").read_text()
    assert (labels["gpu001"][tier(0)], labels["gpu001"][DOMAIN]) == (labels["gpu008"][tier(0)], "rack.1")
    assert (labels["gpu002"][tier(0)], labels["gpu002"][DOMAIN], DOMAIN in labels["gpu007"]) == (
        "own-leaf",
        "rack.9",
        False,
    )
    assert ("Nodes=gpu[001,005-006,008]" in text, "Nodes=gpu[002-003]" in text) == (True, True)
    shown = topocast("show", "--server", server.url, "--node", "gpu001").stdout
    for expected in ("by overrides[0]: its adapters carry the wrong name", "domain rack.0", "2 cables, 0 of them"):
        assert expected in shown
    # Slurm's trigger script names one provider.
    assert server.generate({"provider": {"name": "dra"}, "engine": {"name": "slurm", "params": BLOCKS}}) == (
        200,
        "OK\n",
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"providers": [CAPTURE, CAPTURE]}, "providers[1].id: two providers are called infiniband-file"),
        ({"providers": [CAPTURE], "provider": "dra"}, "provider and providers are both set"),
        ({"providers": [CAPTURE | {"facets": ["domains"]}]}, "providers[0].facets: with these parameters"),
        ({"providers": [CAPTURE | {"node": "a"}]}, "did you mean nodes?"),
        ({"providers": [{"name": "draa"}]}, "providers[0]: unsupported provider draa"),
        ({"providers": [CAPTURE | {"credentialsPath": "absent.yaml"}]}, "providers[0].credentialsPath"),
        ({"overrides": [{"domain": "d"}]}, "overrides[0]: say which nodes"),
        ({"overrides": [{"nodes": "a"}]}, "it changes nothing"),
        ({"overrides": [{"nodes": "a", "exclude": True, "domain": "d"}]}, "an excluded node has no place"),
        ({"overrides": [{"nodes": "a[1-", "domain": "d"}]}, "bracket"),
    ],
)
def test_validate_names_the_mistake(tmp_path, config, message):
    done = in_process("validate", "-c", save(tmp_path / "config.yaml", yaml.safe_dump(config)))
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
