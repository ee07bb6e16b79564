"""Cloud and label providers, and KWOK manifests, on the real API server."""

import json
from hashlib import sha256

import anyio
import pytest
import yaml

from tests.support.cloud import started
from tests.support.clouds import aws
from tests.support.kube import DOMAIN, tier
from tests.support.program import ROOT, eventually, topocast

LABELS = [{"name": "labels", "engine": "k8s"}]


def path_of(cluster, name):
    labels = cluster.labels(name)
    return tuple(labels[tier(number)] for number in range(5) if tier(number) in labels)


async def test_aws_labels_nodes_from_their_provider_id_alone(cluster, serve, monkeypatch, tmp_path):
    def scenario():
        first, second, late = cloud.instances[0], cloud.instances[200], cloud.instances[50]
        for item in (first, second, cloud.instances[7]):
            cluster.create_node(item.name, provider_id=f"aws:///{item.region}a/{item.id}")
        cluster.create_node("elsewhere")
        server = serve({"provider": "aws", "sinks": LABELS})
        assert set(server.settled()["unplaced"]) == {"gpu007", "elsewhere"}
        for item in (first, second):
            assert (path_of(cluster, item.name), cluster.labels(item.name)[DOMAIN]) == (item.path, item.domain)
        cluster.create_node(late.name, provider_id=f"aws:///{late.region}b/{late.id}")
        eventually(lambda: path_of(cluster, late.name) == late.path)

    async with started(aws.Fake(), monkeypatch, tmp_path) as cloud:
        await anyio.to_thread.run_sync(scenario)


def test_the_label_provider_follows_the_watch(cluster, serve):
    cluster.create_nodes({"a": {"rack": "r1", "zone": "z1"}, "b": {"rack": "r1", "zone": "z2"}, "c": {"zone": "z1"}})
    params = {"topologyLabels": ["rack", "zone"], "requireReady": True}
    server = serve({"provider": {"name": "k8s-node-labels", "params": params}, "sinks": LABELS})
    assert "lacks the label rack" in server.settled()["unplaced"]["c"]
    assert path_of(cluster, "a") == (f"r1-{sha256(b'r1/z1').hexdigest()[:32]}", "z1")
    assert path_of(cluster, "b")[0] != path_of(cluster, "a")[0]
    cluster.patch_node("c", {"rack": "r1"})
    eventually(lambda: path_of(cluster, "c") == path_of(cluster, "a"))
    cluster.patch_node_status("b", ready=False)
    eventually(lambda: path_of(cluster, "b") == ())


def test_kwok_nodes_are_accepted_and_get_a_simulators_labels(cluster, serve):
    done = topocast("nodes", "medium", "--gpus", 4)
    assert (done.returncode, done.stderr) == (0, "")
    cluster.apply(done.stdout)
    node = cluster.get_node("1201")
    assert node["metadata"]["annotations"]["kwok.x-k8s.io/node"] == "fake"
    assert node["status"]["allocatable"]["nvidia.com/gpu"] == "4"
    example = yaml.safe_load((ROOT / "config/examples/kwok.yaml").read_text())
    serve(example | {"http": {}}).settled()
    assert (path_of(cluster, "1201"), len(cluster.all_labels())) == (("leaf02", "spine1", "core"), 16)


def test_awkward_names_and_values_make_valid_nodes(cluster, serve, tmp_path):
    note = 'a "b"\\\n---\n\u00e9\x85{0}'
    entry = {"switch": "s", "nodes": ["Node_1", "1e3"], "labels": {"on": "no"}, "annotations": {"note": note}}
    model = tmp_path / "model.yaml"
    model.write_text(yaml.safe_dump({"switches": {"s": {}}, "blocks": [entry]}))
    done = topocast("nodes", "-", stdin=model.read_text())
    assert "Node_1" in done.stderr
    cluster.apply(done.stdout)
    assert (cluster.annotations("node-1")["note"], cluster.labels("1e3")["on"]) == (note, "no")
    provider = {"name": "aws-sim", "params": {"modelFileName": str(model)}}
    serve({"provider": provider, "inventory": "kubernetes", "sinks": LABELS}).settled()
    assert path_of(cluster, "node-1") == ("s",)


@pytest.mark.parametrize(
    ("entry", "message"),
    [({"nodes": ["a", "A"]}, "both give the Node a"), ({"nodes": ["a"], "labels": {"k": "a b"}}, "blocks[0].labels")],
)
def test_a_model_that_kubernetes_would_refuse_prints_nothing(entry, message):
    done = topocast("nodes", "-", stdin=json.dumps({"blocks": [entry]}))
    assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True)
