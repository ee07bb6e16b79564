"""Which labels of the real API server's Nodes a request can read and write."""

from tests.support.kube import CLIQUE, DOMAIN, HOSTNAME, tier

ROLE, PRIVATE = "node-role.kubernetes.io/control-plane", "example.com/tenant"
RACK, OWN = "example.com/rack", "example.com/leaf"
PRESET_LEAF = "network.topology.nvidia.com/leaf"
SLINKY = {
    "namespace": "default",
    "podSelector": {"matchLabels": {"app": "slurmd"}},
    "topologyConfigmapName": "slurm",
    "topologyConfigPath": "topology.conf",
    "plugin": "topology/block",
}


def request(provider="kubernetes", params=None, engine="graph", **engine_params):
    return {"provider": {"name": provider, "params": params}, "engine": {"name": engine, "params": engine_params}}


def test_a_request_reads_and_writes_only_topology_labels_and_those_that_the_config_names(cluster, serve):
    labels = {ROLE: "", PRIVATE: "acme", RACK: "r1", CLIQUE: "m.1", "pool": "gpu"}
    cluster.create_nodes({name: labels | {HOSTNAME: name} for name in ("n0", "n1")})
    # A sink that selects by a label does not thereby let it be written.
    elsewhere = {"engine": "k8s", "params": {"fabricLabels": [OWN], "nodeSelector": {"pool": "cpu"}}}
    provider = {"name": "kubernetes", "params": {"topologyLabels": [RACK]}}
    server = serve({"provider": provider, "sinks": [elsewhere]})
    before, gpus = cluster.all_labels(), {"nodeSelector": {"pool": "gpu"}}

    refused = [
        request(engine="k8s", **gpus, **{name: [key] if name == "fabricLabels" else key})
        for name in ("fabricLabels", "acceleratorLabel", "HEALTHLABEL")
        for key in (HOSTNAME, ROLE, RACK, CLIQUE)
    ]
    refused.append(request(engine="k8s", **gpus, fabricLabels=["pool"]))
    for asked in refused:
        code, text = server.generate(asked)
        assert (code, "may not write the label" in text, "engineParams" in text) == (403, True, True), (asked, text)

    selector = {"nodeSelector": {PRIVATE: "acme"}}
    by_label = {"accelerator": {"source": "kubernetes-label", "kubernetesLabel": {"key": f" {PRIVATE} "}}}
    source = {"acceleratorDomainSourceLabel": PRIVATE}
    for asked in (
        request(params={"topologyLabels": [RACK, PRIVATE]}),
        request("k8s-node-labels", {"preset": "eks", "acceleratorLabel": PRIVATE}),
        *(request(name, selector) for name in ("kubernetes", "dra", "infiniband-k8s", "lldp-k8s", "crusoe")),
        *(request(name, by_label) for name in ("dra", "infiniband-k8s")),
        *(request(engine=name, **selector) for name in ("nfd", "volcano")),
        request(engine="k8s", nodeSelector={"pool": "gpu", PRIVATE: "acme"}),
        request(engine="k8s", **gpus, **source),
        *(request(engine="slinky", **SLINKY, **more) for more in (selector, source)),
    ):
        code, text = server.generate(asked)
        assert (code, f"{PRIVATE}" in text, "may not read" in text) == (403, True, True), (asked, text)
    code, text = server.generate(request("dra"))
    assert (code, "m.1" in text, "acme" in text, cluster.all_labels()) == (200, True, False, before)

    for asked, key, value in (
        (request(engine="k8s", **gpus), tier(0), "r1"),
        (request(engine="k8s", **gpus, preset="topograph-0.5"), PRESET_LEAF, "r1"),
        (request(engine="k8s", **gpus, fabricLabels=[OWN]), OWN, "r1"),
        (request(params={"acceleratorLabel": CLIQUE}, engine="k8s", **gpus), DOMAIN, "m.1"),
    ):
        assert (server.generate(asked)[0], cluster.labels("n0").get(key)) == (200, value), asked
    assert cluster.labels("n0").items() >= before["n0"].items()
