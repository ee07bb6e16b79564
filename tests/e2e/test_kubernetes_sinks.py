"""One stream feeds every Kubernetes scheduler, on the real API server with the real CRDs."""

import json
import os
import re
import time

import pytest
import yaml

from tests.rig.provision import outside_file
from tests.support.kube import CLIQUE, DOMAIN, HOSTNAME, refuse_writes_to, tier
from tests.support.models import model, model_config
from tests.support.program import ROOT, eventually, save, topocast

# A minute outlasts two renewals of every watch.
QUIET_SECONDS = float(os.environ.get("TOPOCAST_TEST_QUIET_SECONDS", "3"))
WORKLOADS = ROOT / "config/examples/workloads"

NFD = "/apis/nfd.k8s-sigs.io/v1alpha1/namespaces/nfd"
FEATURE = f"{NFD}/nodefeatures/topograph-node-n3-8721d664"
GROUP = f"{NFD}/nodefeaturegroups/topograph-fabric-tier-0-leaf1-d103cfb5"
KUEUE = "/apis/kueue.x-k8s.io/v1beta2/topologies/fabric"
KAI = "/apis/kai.scheduler/v1alpha1/topologies/fabric"
HYPERNODES = "/apis/topology.volcano.sh/v1alpha1/hypernodes"
HYPERNODE = f"{HYPERNODES}/topocast-domain-nvl2-06d8ee74"
CONFIG_MAP = "/api/v1/namespaces/slurm/configmaps/topology"

LABELS = {"name": "labels", "engine": "k8s"}
SINKS = [
    LABELS,
    {"engine": "nfd"},
    {"engine": "kueue", "params": {"name": "fabric"}},
    {"engine": "kai", "params": {"name": "fabric"}},
    {"engine": "volcano"},
    {
        "engine": "slinky",
        "params": {
            "namespace": "slurm",
            "podSelector": {"matchLabels": {"app": "slurmd"}},
            "topologyConfigmapName": "topology",
            "topologyConfigPath": "topology.conf",
            "plugin": "topology/tree",
        },
    },
]
WRITE = ["get", "list", "watch", "create", "patch"]
# Just what the manual says that these engines need.
RULES = [
    {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch", "patch"]},
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]},
    {"apiGroups": [""], "resources": ["configmaps"], "verbs": WRITE},
    {"apiGroups": ["kueue.x-k8s.io", "kai.scheduler"], "resources": ["topologies"], "verbs": WRITE},
    {"apiGroups": ["kueue.x-k8s.io"], "resources": ["resourceflavors", "clusterqueues"], "verbs": ["list", "watch"]},
    {"apiGroups": ["nfd.k8s-sigs.io"], "resources": ["nodefeatures", "nodefeaturegroups"], "verbs": [*WRITE, "delete"]},
    {"apiGroups": ["topology.volcano.sh"], "resources": ["hypernodes"], "verbs": [*WRITE, "delete"]},
]


@pytest.fixture
def empty_cluster(scheduler_crds, cluster, tmp_path):
    """The environment for a cluster in which nothing is published yet."""
    cluster.create_namespace("nfd")
    for name in (f"n{number}" for number in range(1, 7)):
        cluster.create_node(name)
        cluster.create_pod(f"slurmd-{name}", name, "slurm", {"app": "slurmd"}, spec={"hostname": name})
    cluster.user, kubeconfig = cluster.service_account("topocast", rules=RULES)
    save(tmp_path / "model.yaml", model("n[1-3]", "n[4-6]"))
    return {"KUBECONFIG": str(kubeconfig), "NFD_NAMESPACE": "nfd"}


@pytest.fixture
def six_sinks(empty_cluster, serve):
    server = serve(model_config(*SINKS), empty_cluster)
    server.settled()
    return server


def test_plan_lists_exactly_the_writes_that_serve_then_makes(empty_cluster, cluster, serve, tmp_path):
    config = model_config(*SINKS, stateFile="state.json")
    path = save(tmp_path / "plan.yaml", yaml.safe_dump(config))
    verbs = set()
    for racks in (["n[1-3]", "n[4-5]", "n6"], ["n[1-2]", "n[3-6]"]):
        save(tmp_path / "model.yaml", model(*racks))
        mark, done = cluster.mark(), topocast("plan", "-c", path, env=empty_cluster)
        assert (done.returncode, cluster.writes(mark)) == (0, []), done.stderr
        text = re.sub("^node ", "patch Node ", done.stdout, flags=re.MULTILINE)
        planned = sorted(re.findall(r"^(create|patch|delete) \w+ (?:\w+/)?(\S+)$", text, re.MULTILINE))
        server = serve(config, empty_cluster)
        server.settled(2 if verbs else 1)
        server.stop()
        eventually(lambda mark=mark, planned=planned: sorted((w.verb, w.name) for w in cluster.writes(mark)) == planned)
        verbs |= {verb for verb, _ in planned}
    assert verbs == {"create", "patch", "delete"}

    said = json.loads(topocast("show", "-c", path, "--node", "n3", "--json", env=empty_cluster).stdout)["sinks"]
    assert said["nfd"].startswith(f"NodeFeature {FEATURE.rpartition('/')[2]}: fabric-tier-0=leaf2, ")
    assert said["volcano"].startswith(f"under {HYPERNODE.rpartition('/')[2]} (tier 1), topocast-switch-leaf2-")


def test_neither_a_dry_run_nor_plan_leaves_anything_of_a_sink_in_the_state(empty_cluster, serve, tmp_path):
    looking = {"name": "only-looking", "engine": "kueue", "params": {"name": "fabric"}, "dryRun": True}
    server = serve(model_config(LABELS, looking, stateFile="state.json"), empty_cluster)
    assert server.settled()["sinks"]["only-looking"]["changes"] == 1
    server.stop()
    saved = {path.name: path.read_bytes() for path in tmp_path.glob("state.json*")}
    save(tmp_path / "model.yaml", model("n[1-2]", "n[3-6]"))
    assert topocast("plan", "-c", server.config_path, "--exit-code", env=empty_cluster).returncode == 3
    assert {path.name: path.read_bytes() for path in tmp_path.glob("state.json*")} == saved
    assert b"only-looking" not in saved["state.json"]


def test_six_sinks_converge_follow_a_move_and_then_rest(six_sinks, cluster, tmp_path):
    for path in (KUEUE, KAI):
        levels = [level["nodeLabel"] for level in cluster.find(path)["spec"]["levels"]]
        assert levels == [tier(1), tier(0), DOMAIN, HOSTNAME]
    mark = cluster.mark()
    save(tmp_path / "model.yaml", model("n[1-2]", "n[3-6]"))
    status = six_sinks.settled(2)
    assert not any(sink["warnings"] for sink in status["sinks"].values())
    assert cluster.labels("n3") == {tier(0): "leaf2", tier(1): "spine", DOMAIN: "nvl2"}
    attributes = cluster.find(FEATURE)["spec"]["features"]["attributes"]
    assert attributes["topograph.network"]["elements"]["fabric-tier-0"] == "leaf2"
    members = [member["selector"]["exactMatch"]["name"] for member in cluster.find(HYPERNODE)["spec"]["members"]]
    assert members == ["n3", "n4", "n5", "n6"]
    assert "SwitchName=leaf2 Nodes=n[3-6]" in cluster.find(CONFIG_MAP)["data"]["topology.conf"]
    expected = ["configmaps", "hypernodes", "hypernodes", "nodefeatures", "nodes"]
    eventually(lambda: sorted(event.resource for event in cluster.writes(mark)) == expected)

    mark = cluster.mark()
    time.sleep(QUIET_SECONDS)
    assert {event.verb for event in cluster.audit(mark)} <= {"watch"}
    assert six_sinks.stop() == 0
    six_sinks.start().settled(2)
    assert not cluster.writes(mark)


def test_every_kind_of_drift_is_put_back_with_no_discovery(six_sinks, cluster):
    def content(path):
        found = cluster.find(path) or {"metadata": {}}
        labels, annotations = (found["metadata"].get(part) for part in ("labels", "annotations"))
        return labels, found.get("spec"), found.get("data"), None if path == CONFIG_MAP else annotations

    paths = ["/api/v1/nodes/n1", "/api/v1/nodes/n2", FEATURE, GROUP, KUEUE, KAI, HYPERNODE, CONFIG_MAP]
    before, runs = [content(path) for path in paths], six_sinks.status()["discovery"]["runs"]

    cluster.patch_node("n1", {tier(0): None})
    cluster.patch_node("n2", {DOMAIN: "wrong", tier(5): "extra"}, dict.fromkeys(cluster.annotations("n2")))
    cluster.request("PATCH", CONFIG_MAP, {"data": {"topology.conf": "edited"}})
    cluster.request("PATCH", FEATURE, {"spec": {"features": {"attributes": {"topograph.network": None}}}})
    cluster.request("PATCH", GROUP, {"metadata": {"labels": {"topograph.run/engine": None}}})
    stolen = {"type": "Node", "selector": {"exactMatch": {"name": "n1"}}}
    cluster.request("PATCH", HYPERNODE, {"spec": {"tier": 9, "members": [stolen]}})
    eventually(lambda: [content(path) for path in paths] == before)

    for path in paths[2:]:
        cluster.request("DELETE", path)
    eventually(lambda: [content(path) for path in paths] == before)
    assert six_sinks.settled()["discovery"]["runs"] == runs


def test_a_missing_crd_or_permission_fails_that_sink_alone_and_heals(cluster, serve, tmp_path):
    cluster.apply(outside_file("crds/topology.volcano.sh_hypernodes.yaml"))
    cluster.create_node("n1")
    kubeconfig = cluster.service_account("topocast", rules=[*RULES[:-1], RULES[-1] | {"verbs": ["list", "watch"]}])[1]
    save(tmp_path / "model.yaml", model("n1"))
    server = serve(model_config(LABELS, {"engine": "kai"}, {"engine": "volcano"}), {"KUBECONFIG": str(kubeconfig)})

    def sinks():
        return server.status()["sinks"]

    eventually(lambda: [sink["state"] for sink in sinks().values()] == ["ok", "failing", "failing"])
    assert "install the CRD topologies.kai.scheduler" in sinks()["kai"]["error"]
    assert "the verb create on hypernodes.topology.volcano.sh" in sinks()["volcano"]["error"]
    cluster.apply(outside_file("crds/kai.scheduler_topologies.yaml"))
    cluster.service_account("topocast", rules=RULES)
    server.settled()


def test_one_refused_node_leaves_the_others_labelled(cluster, serve):
    cluster.create_nodes({f"n{number}": {CLIQUE: f"c{number // 18}"} for number in range(200)})
    lift = refuse_writes_to(cluster, "nodes", "n100")
    server = serve({"provider": "dra", "sinks": [LABELS]})
    error = eventually(lambda: server.status()["sinks"]["labels"]["error"], timeout=200)
    assert "n100" in error
    assert "this one is frozen" in error
    assert [name for name, labels in cluster.all_labels().items() if DOMAIN not in labels] == ["n100"]
    lift()
    server.settled()
    assert len(cluster.writes(code=200)) == 200


def test_the_scheduler_keeps_a_job_together_and_uses_the_room_that_a_rewiring_makes(cluster, serve, tmp_path):
    for number in range(1, 7):
        cluster.create_node(f"n{number}", gpus=4)
    racks = [{"n1", "n3", "n5"}, {"n2", "n4", "n6"}]
    save(tmp_path / "model.yaml", model("n[1,3,5]", "n[2,4,6]"))
    serve(model_config(LABELS)).settled()
    cluster.start_scheduler()
    text = (WORKLOADS / "affinity-required.yaml").read_text()
    template = yaml.safe_load(text)["spec"]["template"]
    for number in range(4):
        cluster.create_pod(f"p{number}", labels=template["metadata"]["labels"], spec=template["spec"])

    def pods():
        return cluster.items("/api/v1/namespaces/default/pods")

    def bound():
        return {pod["spec"].get("nodeName") for pod in pods()} - {None}

    eventually(lambda: len(bound()) == 3 and "Unschedulable" in str(pods()), timeout=90)
    full = bound()
    racks.remove(full)
    moved = racks[0].pop()
    hostlists = [f"n[{','.join(sorted(name[1:] for name in rack))}]" for rack in (full | {moved}, racks[0])]
    save(tmp_path / "model.yaml", model(*(hostlists if "n1" in full else reversed(hostlists))))
    eventually(lambda: bound() == full | {moved}, timeout=90)


def test_the_api_server_accepts_the_example_workloads_whose_kinds_it_knows(cluster):
    cluster.apply(
        *(outside_file(f"crds/{name}.yaml") for name in ("nfd-api-crds", "resource.nvidia.com_computedomains"))
    )
    known, accepted = ("batch/v1", "nfd.k8s-sigs.io/v1alpha1", "resource.nvidia.com/v1beta1"), 0
    for file in sorted(set(WORKLOADS.glob("*.yaml")) - {WORKLOADS / "podgroup.yaml"}):
        accepted += len(cluster.apply(*(m for m in yaml.safe_load_all(file.read_text()) if m["apiVersion"] in known)))
    assert accepted >= 6
